"""Factors of concat, reshape and broadcast_to."""

import math
from collections.abc import Iterator

from opconform.reference.dtypes import Array

from ..case import Case
from ..matrix import Shape, matrix
from ..sampler import Sampler
from .codes import with_codes
from .mixing import movable
from .networks import with_networks
from .shapes import AXES, TENSOR, axis_at, spelt, tensor_shape
from .space import Levels, Point, Region, Space
from .tensors import ELEMENT_SIZES, LAYOUTS, case_at, typed


def _dtype(point: Point) -> list[str]:
    return [typed(point, point.member("dtype"))]


def _concat(op: str, point: Point) -> Case:
    shape, count = tensor_shape(point), point.member("pieces")
    axis = axis_at(point, len(shape))
    # The extent's class is a piece's where that is cheap, and else the whole's.
    piece = shape[axis] if math.prod(shape) * count <= 2**14 else max(shape[axis] // count, 1)
    sizes = [piece] * count
    if point["sizes"] == "all but one equal":
        sizes[point.one_of([0, -1, point.between(0, count - 1)])] = point.one_of(
            [0, 1, piece // 2, piece + 1, 2 * piece]
        )
    elif point["sizes"] == "ends equal" and count > 2:
        shift = point.between(1, piece)
        sizes[1] += shift
        if count > 3:  # the whole is as long as that of equal pieces
            sizes[-2] -= shift
    elif point["sizes"] == "unequal":
        sizes = [point.one_of([piece, piece // 2, 2 * piece, point.between(1, piece + 2)]) for _ in sizes]
    shapes = [(*shape[:axis], size, *shape[axis + 1 :]) for size in sizes]
    return case_at(point, op, _dtype(point), shapes, {"axis": spelt(point, axis, len(shape))})


def _regrouped(point: Point, shape: Shape) -> Shape:
    """The same number of elements, by the factor "change"."""
    if point["change"] == "rows kept":
        return (math.prod(shape[:-1]), *[1] * point.between(0, 2), shape[-1])
    if point["change"] == "rows joined":
        kept = point.between(0, max(len(shape) - 2, 0))
        return (*shape[:kept], math.prod(shape[kept:]))
    return tuple(point.shuffled(shape))


def _reshape(op: str, point: Point) -> Case:
    shape = tensor_shape(point)
    source, target = point.one_of([(shape, other := _regrouped(point, shape)), (other, shape)])
    extents = list(target)
    if point.chance(0.4):
        extents[point.between(0, len(extents) - 1)] = -1
    return case_at(point, op, _dtype(point), [source], {"shape": extents})


def _broadcast_to(op: str, point: Point) -> Case:
    shape = tensor_shape(point)
    axes = list(range(len(shape)))
    repeated = {
        "all": axes,
        "last": axes[-1:],
        "all but the last": axes[:-1],
        "one": [point.one_of(axes)],
        "some": [axis for axis in axes if point.chance(0.5)],
    }[point["repeated"]]
    source = [1 if axis in repeated else extent for axis, extent in enumerate(shape)]
    while source[:1] == [1] and point.chance(0.6):
        del source[0]
    return case_at(point, op, _dtype(point), [tuple(source)], {"shape": list(shape)})


def _tiling(op: str, point: Point) -> Case:
    outer, copies, block = (point.member(name) for name in ("outer", "copies", "block"))
    return case_at(point, op, _dtype(point), [(outer, 1, block)], {"shape": [outer, copies, block]})


def _joins(op: str) -> Iterator[Case]:
    """Planes into a picture, pieces so large that threads share each, and too many for one launch."""
    sizes = ["f32", "f16", "u8"]
    planes: list[list[Shape]] = [[(2, 7, 9, 1)] * count for count in (2, 3, 4)]
    yield from matrix(op, sizes, planes, [{"axis": 3}], data=["mixed"])
    many: list[list[Shape]] = [[(2, 1 + piece % 3 // 2, 8) for piece in range(count)] for count in (33, 70)]
    yield from matrix(op, sizes, many, [{"axis": 1}], data=["mixed"])
    for axis in range(3):
        large = (2, 2051, 67)
        small = tuple(3 if place == axis else extent for place, extent in enumerate(large))
        yield from matrix(op, sizes, [[large, small]], [{"axis": axis}], data=["mixed"])


def _data(sampler: Sampler) -> dict[str, Array]:
    return {name: movable(sampler, name) for name in sampler.problem.inputs}


_COMMON = {"dtype": ELEMENT_SIZES, "layout": LAYOUTS, **TENSOR}
_CONCAT: dict[str, Levels] = {
    "axis": AXES,
    "pieces": {(2,): 4, (3,): 2, (4,): 2, (1, 5, 6, 9): 1},
    "sizes": {"equal": 3, "all but one equal": 1.5, "ends equal": 1, "unequal": 3},
}
_CHANGES = {"rows kept": 1, "rows joined": 1.5, "other rows": 1}
_REPEATED = {"all": 1, "last": 2, "all but the last": 2, "one": 2, "some": 2}
# Kernels copy a block by doubling or in unrolled groups, so each count has its own remainder.
_TILING: dict[str, Levels] = {
    "dtype": ELEMENT_SIZES,
    "layout": {"dense": 1},
    "outer": {(1,): 1, (2, 3): 1},
    "copies": {(count,): 1 for count in range(2, 18)} | {(23, 31, 47, 63): 1, (32, 64): 1, (197, 1023): 1},
    "block": {(1,): 1, (2, 3, 4, 7): 1, (16, 32, 64): 1, (67, 130, 260): 1},
}
SPACES = (
    with_codes(with_networks(Space("concat", _COMMON | _CONCAT, _concat, _data, listed=_joins))),
    Space("reshape", _COMMON | {"change": _CHANGES}, _reshape, _data, 150),
    Space("broadcast_to", _COMMON | {"repeated": _REPEATED}, _broadcast_to, _data, 200).with_regions(
        Region(_TILING, _tiling, 3)
    ),
)
