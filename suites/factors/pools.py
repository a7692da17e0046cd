"""Factors of max_pool2d and average_pool2d."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from opconform.reference.dtypes import Array
from opconform.reference.operators import find

from ..case import Case
from ..matrix import Shape, matrix
from ..sampler import Sampler
from .codes import with_codes
from .mixing import Kind, Rows, by_rows, pattern
from .networks import IMAGES, with_networks
from .shapes import MANY_CHANNELS, ONE, SMALL_IMAGE, tensor_shape
from .space import Levels, Point, Space
from .tensors import LAYOUTS, NETWORK_DTYPES, case_at, dtype_levels
from .windows import DEPARTURES, TILED, WHOLE, Path, geometry, rows, squares, trait, with_outliers, with_paths


def _margins(point: Point, span: int) -> list[int]:
    """Fewer cells than the window spans, so that each window reaches the image."""
    most = min(span - 1, 3)
    if point["padding"] == "symmetric":
        return [min(span // 2, most)] * 2
    if point["padding"] == "uneven":
        some = point.between(min(most, 1), most)
        return point.one_of([[some, 0], [0, some], [some // 2, some]])
    return [0, 0]


def _geometry(point: Point, shape: Shape) -> dict[str, Any]:
    extents, is_whole = shape[1:3], point["window"] == WHOLE
    wanted = extents if is_whole else point.member("window")
    window, dilations, padding = [], [], []
    for extent, taps, dilation in zip(extents, wanted, point.member("dilations"), strict=True):
        step = dilation if dilation < extent else 1
        padding.append(_margins(point, (taps - 1) * step + 1))
        fits = (
            taps
            if point["padding"] == "same" and not is_whole
            else (extent + sum(padding[-1]) - 1) // step + 1
        )
        window.append(min(taps, fits))
        dilations.append(step)
    tiles = point["strides"] == "window" or (is_whole and point["padding"] == "same")
    attrs: dict[str, Any] = {"window": window, "strides": window if tiles else list(point.member("strides"))}
    if dilations != [1, 1]:
        attrs["dilations"] = dilations
    if point["padding"] != "valid":
        attrs["padding"] = "same" if point["padding"] == "same" else padding
    return attrs


def _pool(op: str, point: Point) -> Case:
    shape = tensor_shape(point, 4)
    return _finished(op, point, shape, _geometry(point, shape), point["ceil_mode"])


def _on_path(op: str, point: Point) -> Case:
    sides, window, strides, dilations, padding = geometry(point, meets_image=True)
    attrs = {
        "window": list(window),
        "strides": list(strides),
        "dilations": list(dilations),
        "padding": padding,
    }
    attrs = {name: value for name, value in attrs.items() if value != find(op).attrs[name].default}
    shape = (trait(point, "batch"), *sides, trait(point, "channels"))
    return _finished(op, point, shape, attrs, trait(point, "ceil_mode"))


def _finished(op: str, point: Point, shape: Shape, attrs: dict[str, Any], ceil_mode: bool) -> Case:
    flags = {"ceil_mode": ceil_mode, "count_padding": "count_padding" in point and point["count_padding"]}
    attrs |= {flag: True for flag, is_set in flags.items() if is_set}
    if (activation := point.member("activation")) != "none":
        attrs["activation"] = activation
    return case_at(point, op, [point.member("dtype")], [shape], attrs)


def about_a_level(rows: Rows) -> Array:
    """Each plane has its own, so that results lie on both sides of every activation's corners."""
    return rows.uniform(-2, 2) + rows.draws.uniform(rows.count, -5, 8)[:, None]


def with_specials(rows: Rows) -> Array:
    marks = rows.draws.choice(rows.count, np.array([np.nan, np.nan, np.inf, -np.inf]))
    return rows.planted(rows.of("random"), marks, times=2)


def _with_spikes(rows: Rows) -> Array:
    """One cell decides even the largest window's result, in 16 bits too."""
    return rows.planted(rows.of("exact"), 4096)


def _below_zero(rows: Rows) -> Array:
    """A zero from anywhere wins, and of the cells, often the first or the last."""
    return rows.planted(rows.of("negative"), -0.25)


_PLANES: list[Kind] = [
    about_a_level,
    with_specials,
    _with_spikes,
    lambda rows: rows.uniform(999, 1001),
    lambda rows: np.where(rows.uniform(0, 1) < 0.9, -np.inf, rows.of("random")),  # as masked scores are
    Rows.constant,
    *map(pattern, ("negative", "exact", "wide", "high", "low", "tiny", "close")),
]


def _planes(sampler: Sampler) -> dict[str, Array]:
    problem, kinds = sampler.problem, _PLANES
    if problem.op == "max_pool2d" and problem.attrs["activation"] == "none":
        kinds = [_below_zero, *kinds]
    image = by_rows(sampler, "input", kinds, (1, 2))
    return {"input": with_outliers(sampler, image, math.prod(problem.attrs["window"]))}


_FACTORS: dict[str, Levels] = {
    "dtype": dtype_levels("max_pool2d"),
    "layout": LAYOUTS,
    "window": {
        ((2, 2),): 3,
        ((3, 3),): 3,
        ((1, 1), (4, 4), (5, 5), (7, 7), (1, 2), (1, 3), (3, 1), (2, 3), (3, 2), (2, 5), (9, 4)): 3,
        WHOLE: 1.5,
    },
    "strides": {((1, 1),): 2, ((2, 2),): 3, "window": 1, ((3, 3), (4, 4), (1, 2), (2, 1), (2, 3), (3, 1)): 2},
    "dilations": {((1, 1),): 4, ((2, 2), (2, 2), (3, 3), (1, 2), (2, 1), (2, 3)): 1},
    "padding": {"valid": 3, "same": 3, "symmetric": 2, "uneven": 2},
    "ceil_mode": {False: 3, True: 1},
    "activation": {("none",): 3, ("relu", "relu6"): 1},
    **SMALL_IMAGE,
}
_GLOBAL: dict[str, Any] = {"strides": [(1, 1), *TILED], "padding": ["valid"]}
_PATHS = [
    Path(window=squares(2), strides=squares(2)),
    Path(window=squares(3), strides=squares(2)),
    Path(
        window=squares(2, 3, 3), strides=squares(2), ceil_mode=[True], padding=["valid", "valid", "both ends"]
    ),
    Path(window=squares(3)),
    Path(window=squares(1, 2, 2), strides=squares(1, 1, 2)),
    Path(window=squares(5, 5, 7, 8, 9, 13)),  # separable, cascaded or by running sums
    Path(window=squares(3, 4, 4, 7, 8), strides=TILED),
    Path(window=[*squares(4, 5, 5, 6), (3, 4), (2, 5)], strides=squares(2, 3)),  # in several passes
    Path(window=squares(2, 3), dilations=squares(2, 2, 3), strides=squares(1, 2)),
    Path(window=rows(2, 3, 4), height=ONE, strides=[(1, 1), (1, 2), *TILED]),
    Path(window=[*rows(7, 8, 16, 25), (7, 1), (12, 1)]),
    Path(window=squares(WHOLE), **_GLOBAL),
    Path(window=[(1, WHOLE), (WHOLE, 1)], **_GLOBAL),  # whole rows or columns
]


def _deep_pixels(op: str) -> Iterator[Case]:
    yield from matrix(op, NETWORK_DTYPES, [MANY_CHANNELS], [{"window": [2, 2]}], data=["mixed"])


def _space(op: str, each: int, **more: Levels) -> Space:
    general = with_networks(Space(op, _FACTORS | more, _pool, _planes, 100, _deep_pixels), IMAGES)
    space = with_paths(
        general, _on_path, _PATHS, DEPARTURES, each, ceil_mode={(False,): 2, (True,): 1}, **more
    )
    return with_codes(space)


SPACES = (_space("max_pool2d", 90), _space("average_pool2d", 70, count_padding={False: 3, True: 2}))
