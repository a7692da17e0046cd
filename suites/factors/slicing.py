"""Factors of strided_slice, pad and split."""

import math
from collections.abc import Iterator
from typing import Any

from opconform.reference.dtypes import QUANTIZED

from ..case import Case
from ..matrices.slicing import subscript
from ..matrix import matrix
from .mixing import moved_data
from .networks import TENSORS, with_networks, with_tensors
from .shapes import AXES, TENSOR, axis_at, spelt, tensor_shape
from .space import Levels, Point, Space
from .tensors import DTYPE_CLASSES, LAYOUTS, case_at, typed

# A number is a step.
_CUTS: Levels = {
    ("whole",): 4,
    (1,): 3,
    (2, 2, 2, 3, 4): 2.5,
    (-1, -1, -1, -2, -3): 2.5,
    ("index", "single"): 1,
}


def _entry(point: Point, cut: str | int, extent: int) -> Any:
    def either_way(position: int) -> int:
        return position - extent if 0 <= position < extent and point.chance(0.25) else position

    if cut == "whole":
        return point.one_of([slice(None), slice(0, extent), slice(0, extent), slice(0, 2**31 - 1)])
    if isinstance(cut, str):
        position = point.between(0, extent - 1)
        return either_way(position) if cut == "index" else slice(either_way(position), position + 1)
    if cut == 1 and extent % 2 == 0 and point.chance(0.2):
        return point.one_of([slice(0, extent // 2), slice(extent // 2, extent)])
    if cut == 1 and extent > 4 and point.chance(0.2):  # whole vectors, from anywhere
        length = 4 * point.between(1, (extent - 1) // 4)
        start = point.between(0, extent - length)
        return slice(start, start + length)
    # Both ends are often kept, but a step of 1 that keeps both is the level "whole".
    first = (
        0 if point.chance(0.3 if cut == 1 else 0.55) else point.between(0, min(extent // 3 + 1, extent - 1))
    )
    last = extent - 1 if point.chance(0.5) else point.between(max(first, extent * 2 // 3 - 1), extent - 1)
    start, stop = (first, last + 1) if cut > 0 else (last, first - 1)
    if cut == -1 and point.chance(0.7 if extent <= 4 or "cut axis" in point else 0):  # a flip, or RGB to BGR
        start, stop = extent - 1, -1
    open_start = start == (0 if cut > 0 else extent - 1) and point.chance(0.4)
    if stop < 0:
        return slice(None if open_start else either_way(start), point.one_of([None, -extent - 1]), cut)
    open_stop = stop == extent and point.chance(0.4)
    return slice(None if open_start else either_way(start), None if open_stop else either_way(stop), cut)


def _cuts(point: Point, rank: int) -> list[str | int]:
    if "cut axis" in point:  # as in a flip, a crop or a choice of channels
        cuts: list[str | int] = ["whole"] * rank
        cuts[max(rank - 3, 0)] = point["height cut"]
        cuts[max(point["cut axis"], -rank)] = point.member("last cut")
        return cuts
    middle = point.member("middle cut")
    cuts = [point.member("first cut"), *(middle if point.chance(0.8) else "whole" for _ in range(rank - 2))]
    return [*cuts[: rank - 1], point.member("last cut")]


def _slice(op: str, point: Point) -> Case:
    shape = tensor_shape(point)
    cuts = _cuts(point, len(shape))
    index = [_entry(point, cut, extent) for cut, extent in zip(cuts, shape, strict=True)]
    if point["entries"] == "fewer" and "whole" in cuts:
        start = stop = cuts.index("whole")
        while cuts[stop:][:1] == ["whole"]:
            stop += 1
        index[start:stop] = [] if stop == len(cuts) and point.chance(0.6) else [...]
    if point["entries"] != "one each" and len(shape) < 6 and point.chance(0.4):
        index.insert(point.between(0, len(index)), None)
    return case_at(point, op, [typed(point, point.member("dtype"))], [shape], subscript(tuple(index)))


MARGINS: Levels = {"equal": 2, "at one end": 2, "equal sums": 1, "unequal": 4}


def margins(point: Point, count: int) -> list[list[int]]:
    """A pair for each of so many axes, by the factor "margins"."""
    if point["margins"] == "equal":
        width = point.one_of([1, 1, 2, 3, 4, 4])
        return [[width, width] for _ in range(count)]
    if point["margins"] == "equal sums":
        pair = [point.between(0, 2), point.between(3, 4)]
        return [pair[:: (-1) ** axis] for axis in range(count)]
    if point["margins"] == "at one end":
        width, at_start = point.one_of([1, 1, 2, 4, 8]), point.chance(0.35)
        return [[width, 0] if at_start else [0, width] for _ in range(count)]
    widths = [1, 1, 2, 2, 3, 4, 0, 5, 9] if count > 1 else [1, 2, 3, 4, 5, 8, 16, 17, 33]
    return [[point.one_of(widths), point.one_of(widths)] for _ in range(count)]


def _pad(op: str, point: Point) -> Case:
    shape, mode = tensor_shape(point), point["mode"]
    axes = list(range(len(shape)))
    choices = {
        "middle": axes[1:-1] or axes[:1],
        "last": axes[-1:],
        "last two": axes[-2:],
        "one": [point.one_of(axes)],
        "most": [axis for axis in axes if point.chance(0.8)][-4:],
    }
    padded = choices.get(point["padded"], [])
    paddings = [[0, 0] for _ in shape]
    if point["padded"] == "to whole vectors":  # such as RGB to RGBX
        lanes = point.one_of([4, 4, 4, 4, 8, 16])
        mode, paddings[-1] = "constant", [0, lanes - shape[-1] % lanes]
    for axis, pair in zip(padded, margins(point, len(padded)), strict=True):
        most = {"reflect": shape[axis] - 1, "symmetric": shape[axis]}.get(mode, 8 * shape[axis])
        grown = math.prod(extent + sum(each) for extent, each in zip(shape, paddings, strict=True))
        # A large tensor may grow by half along an axis, and a small one until it is large.
        affordable = max(shape[axis] // 4, 2**14 * shape[axis] // grown, int(grown < 2**17))
        paddings[axis] = [min(width, most, affordable) for width in pair]
    attrs: dict[str, Any] = {"paddings": paddings}
    if mode != "constant":
        attrs["mode"] = mode
    elif point.chance(0.6):
        attrs["value"] = point.one_of([1.5, -2.7, 1.0, -1.0, -0.0, 300.0, "-inf"])
    return case_at(point, op, [typed(point, point.member("dtype"))], [shape], attrs)


def _split(op: str, point: Point) -> Case:
    shape, count = list(tensor_shape(point)), point.member("pieces")
    axis = axis_at(point, len(shape))
    if shape[axis] <= 4 and count <= 4 and point.chance(0.7):
        shape[axis] = count
    # The extent's class is a piece's where that is cheap, and else the whole's.
    piece = shape[axis] if math.prod(shape) * count <= 2**15 else max(shape[axis] // count, 1)
    if shape[axis] == count:  # such as an image's channels as planes
        piece = 1
    sizes = [piece] * count
    if point["sizes"] == "all but one equal":
        sizes[point.one_of([0, -1, -1])] = point.one_of([0, 1, piece // 2, piece + 1, 2 * piece, 4 * piece])
    elif point["sizes"] == "unequal" and count > 2 and point.chance(0.3):  # the first alone says equal
        sizes[1], sizes[2] = piece // 2, 2 * piece - piece // 2
    elif point["sizes"] == "unequal":
        sizes = [point.one_of([piece, piece // 2, 2 * piece, point.between(1, piece + 2)]) for _ in sizes]
    shape[axis] = sum(sizes)
    if point.chance(0.3):
        sizes[point.between(0, count - 1)] = -1
    attrs = {"sizes": sizes, "axis": spelt(point, axis, len(shape))}
    return case_at(point, op, [typed(point, point.member("dtype"))], [tuple(shape)], attrs)


def _borders(op: str) -> Iterator[Case]:
    """Around a picture, whose pixels a mirror must keep whole, and after channels that fill their vectors."""
    dtypes, pictures = ["f32", "f16", "u8", "qasymm8"], [(1, 9, 37, channels) for channels in (1, 3, 4)]
    borders = [[[0, 0], pair, pair, [0, 0]] for pair in ([1, 1], [3, 3], [2, 5])]
    modes = ("constant", "reflect", "symmetric")
    attrs = [{"paddings": border, "mode": mode} for border in borders for mode in modes]
    yield from matrix(op, dtypes, pictures, attrs, data=["mixed"])
    after = [
        {"paddings": [[0, 0]] * 3 + [[0, more]], "value": value} for more in (8, 24) for value in (0.0, 1.0)
    ]
    yield from matrix(op, dtypes, [(2, 5, 6, 24)], after, data=["mixed"])


def _extremes(op: str) -> Iterator[Case]:
    """A picture's channels, each to a plane of its own; and more pieces than one launch has arguments for."""
    for count, axis in [(33, 1), (70, 1), (70, 2)]:
        sizes = [1 + piece % 3 // 2 for piece in range(count)]
        shape = tuple(sum(sizes) if place == axis else extent for place, extent in enumerate((2, 3, 8)))
        yield from matrix(op, ["f32", "f16"], [shape], [{"sizes": sizes, "axis": axis}], data=["mixed"])
    for channels in (2, 3, 4):
        pictures = [(1, 7, 9, channels), (2, 16, 16, channels)]
        attrs = {"sizes": [1] * channels, "axis": 3}
        yield from matrix(op, ["f32", "f16", "u8", "qasymm8"], pictures, [attrs], data=["mixed"])


_COMMON = {"dtype": DTYPE_CLASSES, "layout": LAYOUTS, **TENSOR}
_SLICE = _COMMON | dict.fromkeys(("first cut", "middle cut", "last cut"), _CUTS)
_SLICE["entries"] = {"one each": 3, "fewer": 1}
_ONE_CUT: dict[str, Levels] = {
    "dtype": {("f32", "f32", "s32"): 1, ("f16",): 1, ("u8", *QUANTIZED): 1},
    "layout": {"dense": 1},
    "cut axis": dict.fromkeys((-1, -2, -3), 1),
    "last cut": {(1,): 1, (2, 2, 3): 1, (-1,): 1, ("index", "single"): 1},
    "height cut": {"whole": 1, 1: 1},
    "entries": {"one each": 1},
}
_PAD: dict[str, Levels] = _COMMON | {
    "mode": {"constant": 2, "reflect": 1, "symmetric": 1},
    "padded": {"middle": 4, "last": 1.5, "last two": 1.5, "one": 1.5, "most": 1.5, "to whole vectors": 0.5},
    "margins": MARGINS,
}
_SPLIT: dict[str, Levels] = _COMMON | {
    "axis": AXES,
    "pieces": {(2,): 3, (3, 4): 4, (1, 5, 8, 9, 17): 1.5},
    "sizes": {"equal": 3, "all but one equal": 1.5, "unequal": 3},
}
_SINGLE_CUTS = with_tensors(Space("strided_slice", _ONE_CUT, _slice, moved_data), TENSORS, "natural", 5)
SPACES = (
    with_networks(Space("strided_slice", _SLICE, _slice, moved_data, 500, regions=_SINGLE_CUTS.regions)),
    with_networks(Space("pad", _PAD, _pad, moved_data, 500, _borders)),
    with_networks(Space("split", _SPLIT, _split, moved_data, listed=_extremes)),
)
