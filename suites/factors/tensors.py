"""Factors of a tensor's type and layout, and the case that a point's tensors make."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from opconform.reference.dtypes import FLOAT, QUANTIZED, limits
from opconform.reference.operators import find

from ..case import Case
from ..later_dtypes import own_dtypes
from ..matrix import Shape, matrix
from .mixing import turns
from .shapes import LONG_ROWS
from .space import Levels, Point

# For operators that take any dtype. Their kernels go by the element's size, and fill gaps by its kind.
DTYPE_CLASSES: Levels = {
    ("f32",): 3,
    ("f16",): 1.5,
    QUANTIZED: 2.5,
    ("u8", "u8", "s8", "bool"): 2,
    ("s32", "s32", "u32", "s16", "u16"): 1.5,
}
ELEMENT_SIZES: Levels = {  # for those that only move elements, the later dtypes among them
    ("f32", "f32", "f32", "s32", "u32"): 4,
    ("f16", "f16", "bf16", "bf16", "s16", "u16"): 2,
    (*QUANTIZED, "u8", "s8", "bool"): 3,
    ("s64",): 1,
}
NETWORK_DTYPES = (*FLOAT, *(f"{dtype}=0.05,37" for dtype in QUANTIZED))  # in the form that `matrix` takes
LAYOUTS: Levels = {"dense": 7, "none dense": 1.5, "some dense": 2}
REQUANTIZATIONS: Levels = {"same": 2, "same scale or zero point": 1, "other": 3}
_UNEVEN = ("offset", "padded", "aligned")
_SMALL = 2**13  # elements
_MOST_PADDING = 2 << 20  # bytes
_SCALES = (0.0078125, 0.02, 0.05, 0.1, 0.25, 0.37, 1.0)


def dtype_levels(op: str) -> Levels:
    return {(dtype,): 1.5 if dtype == "f32" else 1 for dtype in own_dtypes(op)}


def zero_point(point: Point, dtype: str) -> int:
    """Mostly a revealing one, and else one that kernels have a path for."""
    low, high = limits(dtype)
    return (
        point.between(low + 20, high - 20) if point.chance(0.6) else point.one_of([0, low, low + 128, high])
    )


def typed(point: Point, dtype: str) -> str:
    """With a quantization, if it needs one, in the form that `matrix` takes."""
    return f"{dtype}={point.one_of(_SCALES)},{zero_point(point, dtype)}" if dtype in QUANTIZED else dtype


def requantized(point: Point, source: str, dtype: str, ratios: Sequence[float]) -> str:
    """An output for the input `source`, by the factor "output". A new scale is one of `ratios` times its."""
    scale, zero = source.partition("=")[2].split(",")
    level = point["output"]
    keeps_scale = level == "same" or (level != "other" and point.chance(0.5))
    keeps_zero = level == "same" or (level != "other" and not keeps_scale)
    if not keeps_scale:
        scale = f"{float(scale) * point.one_of(ratios):.6g}"
    low, high = limits(dtype)
    if not keeps_zero or not low <= int(zero) <= high:
        zero = str(zero_point(point, dtype))
    return f"{dtype}={scale},{zero}"


def long_rows(op: str, attrs: Mapping[str, Any], kinds: int) -> Iterator[Case]:
    """Few long rows in each dtype, with each of the operator's kinds of data."""
    for shape in LONG_ROWS:
        yield from matrix(op, own_dtypes(op), [shape], [attrs], data=turns(shape[0], kinds))


def _layout(point: Point, op: str) -> str:
    if point["layout"] in ("dense", "padded"):
        return str(point["layout"])
    if point["layout"] == "none dense":
        return point.one_of(_UNEVEN)
    operator = find(op)
    count = len(operator.inputs) + (len(operator.outputs) or 2)
    layouts = [point.one_of(_UNEVEN) if point.chance(0.2) else "dense" for _ in range(count)]
    layouts[point.one_of([0, count - 1, point.between(0, count - 1)])] = point.one_of(_UNEVEN)
    return ",".join(layouts)


def case_at(
    point: Point,
    op: str,
    dtypes: Sequence[str],
    shapes: Sequence[Shape | None],
    attrs: Mapping[str, Any] | None = None,
    data: str = "mixed",
) -> Case:
    """In the layout of the factor "layout". `dtypes` is as in `matrix`."""

    def laid_out(layout: str) -> Case:
        return next(matrix(op, [dtypes], [list(shapes)], [attrs or {}], [layout], [data]))

    case = laid_out(_layout(point, op))
    if point["layout"] != "dense" and max(math.prod(shape or ()) for shape in shapes) > _SMALL:
        padding = sum(t.span - t.nbytes for t in case.resolve()[0].tensors.values())
        if padding > _MOST_PADDING:  # of very many short rows
            return laid_out("offset")
    return case
