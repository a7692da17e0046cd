"""The fast paths of convolutions and pools, as factors.

A path needs a window, a stride and often more at once, so all of that is one level here. It goes wrong within
itself, at a size where it splits its work, or by taking a case that is just outside it.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opconform.reference.arithmetic import round_up
from opconform.reference.dtypes import Array

from ..matrices.convolution_layers import Pair
from ..sampler import Sampler
from .shapes import ONE
from .space import Builder, Levels, Point, Region, Space

# What a path or a size fixes, with the options for each. The rest is left to the factor of the same name.
Traits = Mapping[str, Sequence[Any]]
WHOLE = 0  # a window's extent that is the image's, or a stride that is the window's
TILED = ((WHOLE, WHOLE),)

CHANNELS: Levels = {(16, 32, 32, 64): 3, (4, 8, 8, 12, 20, 24, 40): 1.5, (9, 17, 19, 22, 35, 39, 67): 2}
_ANY_CHANNELS: Levels = {**CHANNELS, (1, 1, 2, 3, 3, 4, 5, 6): 1, (48, 72, 80, 96, 100, 130): 0.7}
_FACTORS: dict[str, Levels] = {
    "layout": {"dense": 1},
    "channels": CHANNELS,
    "batch": {ONE: 1, (2, 2, 3): 1},
    "padding": {("valid",): 1, ("same",): 1, ("both ends",): 1},
    "left over": {((0, 0),): 1, ((1, 1),): 1, ((0, 1), (1, 0)): 1},  # by the stride, or else by 2
    "activation": {("none",): 2, ("relu", "relu6"): 1},
}
_USUAL: Traits = {"strides": [(1, 1)], "dilations": [(1, 1)], "groups": ONE, "multiplier": ONE}


def _size(height: Sequence[int], width: Sequence[int], channels: Sequence[int], **more: Any) -> Traits:
    return {"height": height, "width": width, "channels": channels, **more}


_SMALL: dict[str, Traits] = {
    "small": {"height": range(4, 11), "width": range(4, 17)},
    "tiny": {"height": (1, 2, 3), "width": (1, 2, 3, 3, 9)},
    "within a window": {"height": (4,), "width": (4,)},  # which `_side` fits to the window
    "wide": {"height": (2, 3, 4), "width": range(32, 80)},
}
# From these sizes on, kernels work in blocks or bands, or on several threads.
_LARGE = {
    "tall": _size(range(32, 140), (3, 4, 8), (8, 16, 19), filters=(8, 16, 19)),
    "many rows and columns": _size(range(46, 60), range(46, 60), (16, 16, 20), filters=(8, 16), batch=ONE),
    "a middle layer": _size(range(12, 20), range(14, 24), (32, 64, 64, 72), filters=(32, 64, 64, 72)),
    "a late layer": _size((4, 6), (6, 8), (128, 132, 256), filters=(64, 128, 132)),
    "deep": _size((3, 4), (4, 5), (264, 515, 576, 1040, 1100, 2056), filters=(8, 16, 17, 32)),
    "many filters": _size((3, 4), (4, 7), (8, 16, 32), filters=(136, 259, 528, 1028)),
    "many images": _size((3, 4), (4, 5, 7), (8, 16, 19), batch=(5, 8, 9, 17, 33)),
    "long rows": _size((1, 2), (1100, 2100, 4200, 4200), (1, 3, 4, 8), filters=(2, 4, 8), batch=(1, 1, 2)),
}
# All but the first are past what 16 bits can count.
_SLIM: Traits = {"batch": ONE, "filters": (1, 2, 4, 8)}
_HUGE = {
    "an early layer": _size(range(100, 132), range(100, 132), (4, 8, 8), **_SLIM),
    "many pixels": _size(range(258, 270), range(258, 280), (4,), **_SLIM),
    "longest row": _size(ONE, range(65600, 66000), (1, 2, 4), **_SLIM),
    "longest column": _size(range(65600, 66000), ONE, (1, 2), **_SLIM),
}
_SIZES = _SMALL | _LARGE | _HUGE
# One thing, along one axis, that the test for a path may forget.
DEPARTURES = [
    (what, axis) for what in ("window", "strides", "dilations", "before", "after") for axis in (0, 1)
]


def squares(*sides: int) -> list[Pair]:
    return [(side, side) for side in sides]


def rows(*widths: int) -> list[Pair]:
    return [(1, width) for width in widths]


class Geometry(NamedTuple):
    sides: Pair
    window: Pair
    strides: Pair
    dilations: Pair
    padding: str | list[list[int]]


def trait(point: Point, name: str) -> Any:
    fixed = {**_USUAL, **_SIZES[point["size"]], **point["path"].traits}
    return point.one_of(fixed[name] if name in fixed else point[name])


class Path:
    """Its traits hold at any size."""

    def __init__(self, **traits: Sequence[Any]) -> None:
        self.traits: Traits = traits


# Kernels unroll a window, or take it in passes or by doubling, so each length has its own remainder.
_EACH_SIDE = [Path(window=squares(side)) for side in range(4, 16)] + [
    Path(window=[(1, side), (side, 1)], strides=squares(1, 1, 2)) for side in range(4, 18)
]


# A window as large as the image, or one output, is not enough for a dense layer or a global pool.
_NEARLY_GLOBAL = [
    Path(window=squares(WHOLE), strides=strides, height=(3, 5, 7), width=(3, 5, 7), padding=[padding])
    for strides in (TILED, squares(1, 2))
    for padding in ("same", "both ends", "uneven")
]


def _side(point: Point, side: int, span: int, stride: int, is_left_over: bool) -> int:
    """Room for a few windows, unless the image is to be thinner than that."""
    if side <= 3:
        return side
    if point["size"] == "within a window":  # both borders are padded at once, but differently for each output
        return point.between(span // 2 + 1, max(span - 1, 2))
    step = max(stride, 2)
    return round_up(max(side, span + stride), step) + is_left_over * point.between(1, step - 1)


def _margins(point: Point, padding: str, span: int) -> list[int]:
    if padding == "uneven":
        return [point.between(0, span - 1), point.between(0, span - 1)]
    return {"valid": [0, 0], "causal": [span - 1, 0]}.get(padding, [span // 2] * 2)


def geometry(point: Point, meets_image: bool) -> Geometry:
    """With `meets_image`, no window lies wholly in the padding."""
    sides = [trait(point, "height"), trait(point, "width")]
    if min(sides) > 3 and max(sides) < 2 * min(sides) and point.chance(0.4):
        sides = [max(sides)] * 2
    form = {name: list(trait(point, name)) for name in ("window", "strides", "dilations")}
    window, strides, dilations = form.values()
    padding, left_over, margins = trait(point, "padding"), trait(point, "left over"), []
    for axis in (0, 1):
        span = (window[axis] - 1) * dilations[axis] + 1
        sides[axis] = _side(point, sides[axis], span, strides[axis] or window[axis], left_over[axis])
        window[axis] = window[axis] or sides[axis]
        strides[axis] = strides[axis] or window[axis]
        what = point["departure"][0] if point["departure"][1] == axis else ""
        if what in form:
            form[what][axis] += point.one_of([1, -1] if form[what][axis] > 1 else [1, 1, 2])
        span = (window[axis] - 1) * dilations[axis] + 1
        pair = _margins(point, padding, span)
        if what in ("before", "after"):
            end = int(what == "after")
            pair[end] += point.one_of([1, -1]) if pair[end] else 1
        if meets_image:
            pair = [min(margin, span - 1) for margin in pair]
            sides[axis] = max(sides[axis], dilations[axis] if span > 1 else 1)
        sides[axis] = max(sides[axis], span - sum(pair))
        margins.append(pair)
    is_named = padding in ("valid", "same") and point["departure"][0] not in ("before", "after")
    pairs = {name: (down, across) for name, (down, across) in (form | {"sides": sides}).items()}
    return Geometry(**pairs, padding=padding if is_named else margins)


def with_outliers(sampler: Sampler, image: Array, terms: int) -> Array:
    """In later launches, about a third of the windows of so many terms get a NaN, an infinity or a value
    that swamps the others. A kernel must neither lose it nor let it reach another output."""
    if not sampler.launch:
        return image
    draws, huge = sampler.draws, 2.0**15 if sampler.problem["input"].dtype == "f16" else 2.0**40
    pool = np.array([np.nan, np.nan, np.nan, np.inf, -np.inf, huge], image.dtype)
    where = draws.chance(image.size, 1 / (2 * terms + 1)).reshape(image.shape)
    image[where] = draws.choice(int(where.sum()), pool)
    return image


def with_paths(
    space: Space,
    build: Builder,
    paths: Sequence[Path],
    departures: Sequence[Any],
    each: int,
    **own: Levels,
) -> Space:
    """With regions for `paths`, which `build` turns into cases. A path gets about `each` small
    cases, or more, and a few for every departure and every large size."""

    def levels(names: Iterable[Any]) -> Levels:
        return dict.fromkeys(names, 1)

    base = _FACTORS | {"dtype": space.factors["dtype"], "path": levels(paths)} | own
    base |= {"departure": {("", None): 1}, "size": {"small": 1}}
    extents = [name for name in ("channels", "filters") if name in base]
    within: dict[str, Levels] = {
        "layout": {"dense": 5, "some dense": 1},
        "size": {"small": 4, "tiny": 1, "wide": 1, "within a window": 0.7},
        "padding": {**base["padding"], ("uneven",): 0.7},
        "activation": {("none",): 3, ("relu",): 1, ("relu6",): 1},
        **dict.fromkeys(extents, _ANY_CHANNELS),
    }
    each_side = {"path": levels(_EACH_SIDE), "size": levels(["small", "within a window"])}
    each_side["channels"] = {(4, 8, 16, 19): 1}
    # Whole vectors suit every path.
    outside = {"departure": levels(departures)} | {name: {(32, 32, 32, 64): 1} for name in extents}
    large = levels(name for name in _LARGE if "filters" in base or name != "many filters")
    ungrouped = levels(path for path in paths if not path.traits.keys() & {"groups", "multiplier"})
    return space.with_regions(
        Region(base | within, build, 3, each * len(paths)),
        Region(base | each_side, build, 2),
        Region(base | outside, build, 3),
        Region(base | {"size": large, "batch": {ONE: 3, (2,): 1}}, build, 3),
        Region(base | {"size": levels(_HUGE), "path": ungrouped}, build, 2),
        Region(base | {"path": levels(_NEARLY_GLOBAL)}, build, 2),
    )
