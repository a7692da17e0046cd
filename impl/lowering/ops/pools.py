"""Pooling. Each window is cut to the image beforehand, so no kernel looks for padding."""

from functools import partial
from typing import NamedTuple

import numpy as np

from opconform.reference.arithmetic import ceil_div
from opconform.reference.dtypes import Array, limits

from ..ir.elements import Element
from ..ir.encodings import requantized
from ..ir.expression import Expr, Input, Parameter, at_least, clamp
from ..ir.formula import Reduction
from ..ir.pixels import SHARE, Pool, pixels_as_depth, tap_table
from ..ir.program import Lowering, Program
from ..ir.view import View
from ..passes import reduce
from .conversions import is_requantized
from .products import ACTIVATIONS, UNBOUNDED
from .reductions import MAXIMUM, SUM, Maximum, Sum, signed

# A larger window is reduced in pieces first, which keeps its sum accurate and gives work to many threads.
MOST_CELLS, PIECE_CELLS = 128, 64
WIDE_PIXEL = 128  # channels, from which a global pool is better read a whole pixel at a time


def _finished(value: Expr, output: Element) -> Expr:
    """Of a float or, for a quantized output, of a distance from the input's zero point."""
    if output.kind == "quantized":
        return requantized(value, Parameter("factor"))
    return clamp(value, Parameter("low"), Parameter("high"))


class WindowMaximum(Maximum):
    """Like the mean, it gets codes as plain integers, and hands integers to a later pass as they are."""

    name = "max"

    def finish(self, total: Expr, output: Element) -> Expr:
        if output.kind == "integer":  # a piece may have no cell, and then the identity must fit a byte
            return at_least(total, limits(output.name)[0])
        if output.kind == "quantized":
            total = (total - Parameter("zero_point", "s32")).to("f32")
        return _finished(total, output)


class WindowMean(Sum):
    name = "mean"

    def term(self, x: Input, extra: Expr | None, position: Expr) -> Expr:
        return x - Parameter("zero_point", "s32") if x.element.itemsize == 1 else x

    def finish(self, total: Expr, output: Element) -> Expr:
        return total if output.kind == "integer" else _finished(signed(total).to("f32") * SHARE, output)

    def partial_dtype(self, source: Element) -> str:
        return "f32" if source.kind == "float" else "s64"


class _Windows(NamedTuple):
    """Along one axis. Each has `counts` cells, which lie `step` apart from its entry of `firsts` on."""

    firsts: Array
    counts: Array
    divisors: Array
    step: int

    @property
    def longest(self) -> int:
        return int(self.counts.max())

    def cut(self, length: int) -> tuple["_Windows", "_Windows"]:
        """Pieces of at most `length` cells, and the windows of those that make up the same wholes."""
        outputs, each = len(self.firsts), ceil_div(self.longest, length)
        skipped = np.arange(each) * length
        firsts = (self.firsts[:, None] + skipped * self.step).ravel()
        counts = np.clip(self.counts[:, None] - skipped, 0, length).ravel()
        pieces = _Windows(firsts, counts, np.ones_like(counts), self.step)
        return pieces, _Windows(np.arange(outputs) * each, np.full(outputs, each), self.divisors, 1)


def _windows(p: Program, axis: int) -> _Windows:
    extent, outputs = p["input"].shape[1 + axis], p["output"].shape[1 + axis]
    taps, stride, dilation = (p.attrs[name][axis] for name in ("window", "strides", "dilations"))
    if p.attrs["padding"] == "same":
        margin = max((outputs - 1) * stride + (taps - 1) * dilation + 1 - extent, 0)
        before, after = margin // 2, ceil_div(margin, 2)
    else:
        before, after = (0, 0) if p.attrs["padding"] == "valid" else p.attrs["padding"][axis]
    starts = np.arange(outputs) * stride - before

    def first_tap_from(cell: int) -> Array:
        return np.asarray(np.clip((cell - starts + dilation - 1) // dilation, 0, taps))

    skipped = first_tap_from(0)
    counts = first_tap_from(extent) - skipped
    divisors = first_tap_from(extent + after) if p.attrs.get("count_padding") else counts
    return _Windows(starts + skipped * dilation, counts, divisors, dilation)


def _add_pass(
    p: Program,
    reduction: Reduction,
    output: View,
    image: View,
    windows: tuple[_Windows, _Windows],
    bounds: tuple[float, float],
) -> View:
    row_taps, column_taps = (
        tap_table(p, output, axis, each.firsts * image.strides[axis], each.counts, each.divisors)
        for axis, each in enumerate(windows, 1)
    )
    down, across = windows
    low, high = p.output_steps(bounds)
    parameters = p.rescaling("input") | {"low": low, "high": high}
    parameters |= {"row_step": down.step * image.strides[1], "column_step": across.step * image.strides[2]}
    source, cells = pixels_as_depth(image, output), down.longest * across.longest
    return p.add(Pool(output, source, row_taps, column_taps, reduction, parameters, cells))


def _reduce_only_window(p: Program, reduction: Reduction, down: _Windows, across: _Windows) -> None:
    cells = p["input"]
    for axis, window in enumerate((down, across), 1):
        cells = cells.part(axis, int(window.firsts[0]), window.longest, window.step)
    output, parameters = p["output"].first(2).first(1), p.rescaling("input")
    if reduction.selects:
        reduce(p, MAXIMUM, output.codes(), cells.codes(), [1, 2])
        return
    parameters["factor"] /= int(down.divisors[0] * across.divisors[0])
    parameters["zero_point_sum"] = parameters["zero_point"] * down.longest * across.longest
    reduce(p, SUM, output, cells, [1, 2], None, **parameters)


def _pool(reduction: Reduction, p: Program) -> None:
    image, output = p["input"].codes(), p["output"]
    if not output.size:
        return
    down, across = _windows(p, 0), _windows(p, 1)
    is_plain = p.attrs["activation"] == "none" and not (reduction.selects and is_requantized(p, "input"))
    if output.shape[1:3] == (1, 1) and (p.device.gpu or output.shape[3] >= WIDE_PIXEL) and is_plain:
        _reduce_only_window(p, reduction, down, across)
        return
    while down.longest * across.longest > MOST_CELLS:
        width = min(across.longest, PIECE_CELLS)
        (rows, down), (columns, across) = down.cut(PIECE_CELLS // width), across.cut(width)
        shape = (output.shape[0], len(rows.firsts), len(columns.firsts), output.shape[3])
        partials = p.temporary(p.partial_dtype(reduction, image.element), shape)
        image = _add_pass(p, reduction, partials, image, (rows, columns), UNBOUNDED)
    if reduction.selects and is_plain:
        output = output.codes()
    _add_pass(p, reduction, output, image, (down, across), ACTIVATIONS[p.attrs["activation"]])


LOWERINGS: dict[str, Lowering] = {
    "max_pool2d": partial(_pool, WindowMaximum()),
    "average_pool2d": partial(_pool, WindowMean()),
}
