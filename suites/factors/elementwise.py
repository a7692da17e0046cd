"""Factors of the element-wise operators. Each gets them from its base and its dtypes."""

import math
from collections.abc import Iterator
from itertools import cycle, dropwhile, permutations, product

from opconform.reference.dtypes import FLOAT, QUANTIZED, STORAGE, limits
from opconform.reference.operators import find, operators_with
from opconform.reference.operators.bases import Binary

from ..case import Case
from ..later_dtypes import own_dtypes
from ..matrices.elementwise import with_output
from ..matrix import Shape, matrix
from .elementwise_data import PAIRS, mixed_data
from .networks import with_networks
from .shapes import TENSOR, tensor_shape
from .space import Levels, Point, Space
from .streams import with_rows, with_streams
from .tensors import LAYOUTS, REQUANTIZATIONS, case_at, dtype_levels, requantized, typed, zero_point

_BROADCASTS: Levels = {
    "none": 2,
    "scalar": 1.5,
    "last axis": 2.5,
    "all but the last": 1.5,
    "one axis": 2,
    "some axes": 2.5,
    "both": 2,
}
_NAMED_BROADCASTS = (
    "each image and channel",
    "all but the first",
    "all but the second",
    "first two",
    "pairs of rows",
)
OPERANDS: dict[str, Levels] = {
    "broadcast": {**_BROADCASTS, **dict.fromkeys(_NAMED_BROADCASTS, 1)},
    "smaller": {"second": 3, "first": 1},
}
STREAMED: dict[str, Levels] = {"broadcast": {"none": 3, "scalar": 1}, "smaller": {"second": 1}}


def operand_shapes(point: Point, shape: Shape) -> list[Shape]:
    axes = range(len(shape))
    some = {axis for axis in axes if point.chance(0.5)}
    kept = {
        "none": set(axes),
        "scalar": set(),
        "last axis": {axes[-1]},
        "all but the last": set(axes[:-1]),
        "one axis": {point.one_of(axes[:-1] or axes)},
        # For each image and channel, for all images alike, for each image, or anything.
        "some axes": point.one_of(
            [{0, axes[-1]}, {0, axes[-1]}, set(axes[1:]), set(axes[-2:]), set(axes[:2]), some, some]
        ),
        "each image and channel": {0, axes[-1]},
        "all but the first": set(axes[1:]),
        "all but the second": set(axes) - {1},
        "first two": set(axes[:2]),
        "pairs of rows": set(axes) - {len(shape) - 3},
        "both": point.one_of([set(axes[:-2]) | {axes[-1]}, {axes[-1]}, some]),
    }[point["broadcast"]]
    others = set(axes)
    if point["broadcast"] == "both" and kept:
        others -= {max(kept)} if point.chance(0.6) else kept
    elif point["broadcast"] == "pairs of rows":  # as for distances, or the overlaps of boxes
        others -= {len(shape) - 2}

    def along(chosen: set[int]) -> Shape:
        leading = min(chosen, default=len(shape))
        dropped = point.one_of([0, leading, leading, point.between(0, leading)])
        return tuple(shape[axis] if axis in chosen else 1 for axis in axes[dropped:])

    whole, part = along(others), along(kept)
    return [whole, part] if point["smaller"] == "second" else [part, whole]


def _binary(op: str, point: Point) -> Case:
    dtype = point.member("dtype")
    dtypes = [typed(point, dtype)]
    if dtype in QUANTIZED:
        second = dtype if point.chance(0.8) else point.one_of(QUANTIZED)
        scale = point.one_of([0.002, 0.0039062, 0.0078125, 0.01])  # so that a product fits the output
        dtypes.append(f"{second}={scale},{typed(point, second).partition(',')[2]}")
        dtypes.append(requantized(point, dtypes[0], dtype, [0.5, 0.8, 1.4, 2]))
    return case_at(point, op, dtypes, operand_shapes(point, tensor_shape(point)))


def _unary(op: str, point: Point) -> Case:
    dtype = point.member("dtype")
    dtypes = [typed(point, dtype)]
    if dtype in QUANTIZED:
        fitted = with_output(op, dtype)[1]
        scale, zero = fitted.partition("=")[2].split(",")
        # Runtimes fix the output's scale at a power of two, and have a path for it.
        usual = f"{dtype}={2.0 ** round(math.log2(float(scale)))}"
        dtypes.append(point.one_of([f"{usual},{zero}", f"{usual},{zero_point(point, dtype)}", fitted]))
    return case_at(point, op, dtypes, [tensor_shape(point)])


def every_broadcast(op: str) -> Iterator[Case]:
    """Along each axis, both operands, either one alone, or neither. Kernels tell such patterns apart by the
    shapes, so there are extents that differ and extents that are equal."""
    dtypes = cycle(["f32", *own_dtypes(op)] if "f32" in own_dtypes(op) else own_dtypes(op))
    for shape in [(11, 37), (16, 16), (3, 9, 20), (8, 8, 8), (17, 18, 20), (2, 5, 6, 16), (2, 4, 4, 4)]:
        neither = [(1, 1)] if len(set(shape)) == len(shape) and shape[0] < 8 else []
        for pairs in product(*([(n, n), (n, 1), (1, n), *neither] for n in shape)):
            first, second = zip(*pairs, strict=True)
            shorter = tuple(dropwhile(lambda extent: extent == 1, second))
            shapes: list[list[Shape]] = [[first, second if len(set(shape)) > 1 else shorter]]
            yield from matrix(op, [next(dtypes)], shapes, data=["mixed"])
    for shape in [(2, 3, 2, 4, 5), (2, 3, 2, 3, 2, 5)]:  # in which no two axes merge
        even, odd = (tuple(n if axis % 2 == kept else 1 for axis, n in enumerate(shape)) for kept in (0, 1))
        unmerged: list[list[Shape]] = [list(pair) for pair in permutations([shape, even, odd], 2)]
        yield from matrix(op, own_dtypes(op)[:2], unmerged, data=["mixed"])


def _sweeps(op: str) -> Iterator[Case]:
    """Every broadcast, every pair of 8-bit codes, and so many floats that a rare wrong rounding shows."""
    yield from every_broadcast(op)
    square: list[list[Shape]] = [[(256, 256), (256, 256)]]
    floats = [dtype for dtype in own_dtypes(op) if dtype in FLOAT and STORAGE[dtype].itemsize == 2]
    yield from matrix(
        op, floats, [[(2048, 64), other] for other in [(2048, 64), (64,), (2048, 1)]], data=["mixed"]
    )
    if "bool" in own_dtypes(op):
        yield from matrix(op, ["bool"], square, data=[PAIRS])
    codes = [dtype for dtype in own_dtypes(op) if dtype in QUANTIZED]
    for first, second, output in product(codes, codes, ["0.05,100", "0.037,61", "0.25,0"]):
        dtypes = [(f"{first}=0.05,100", f"{second}=0.0093,20", f"{first}={output}")]
        yield from matrix(op, dtypes, square, data=[PAIRS])
        yield from matrix(op, dtypes, [[(256, 257), (257,)]], data=["sweep"])
    # With zero points at the ends, the product of two centred codes does not fit 16 bits.
    for dtype, end in product(codes, (0, 1)):
        source = f"{dtype}=0.05,{limits(dtype)[1]}"
        dtypes = [(source, f"{dtype}=0.0039,{limits(dtype)[end]}", source)]
        yield from matrix(op, dtypes, [[(2, 8, 8, 32), other] for other in [(32,), (2, 8, 8, 32)]])


def _space(op: str) -> Space:
    factors = {"dtype": dtype_levels(op), "layout": LAYOUTS, **TENSOR}
    if not isinstance(find(op), Binary):
        return with_rows(with_streams(Space(op, factors, _unary, mixed_data, 100)))
    factors |= {"broadcast": _BROADCASTS, "smaller": {"second": 3, "first": 1}}
    if find(op).chosen_output == "quantization":
        factors["output"] = REQUANTIZATIONS
    space = with_networks(Space(op, factors, _binary, mixed_data, 100 * len(own_dtypes(op)), _sweeps))
    return with_streams(space, **STREAMED)


SPACES = tuple(map(_space, operators_with(family="elementwise")))
