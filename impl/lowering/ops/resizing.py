"""Resizing, from coordinates that are worked out beforehand as exact fractions."""

import numpy as np

from opconform.reference.dtypes import Array

from ..ir.elements import Element
from ..ir.encodings import requantized
from ..ir.expression import Expr, Parameter
from ..ir.pixels import Blend, pixels_as_depth, tap_table
from ..ir.primitives import Gather
from ..ir.program import Lowering, Program
from ..ir.view import View
from .conversions import is_requantized, requantizing_copy
from .products import UNBOUNDED
from .reductions import Sum

BETWEEN_PASSES = range(1 << 12, 1 << 20)  # elements; fewer do not repay a step, and more leave the caches


class Weighted(Sum):
    """Codes are blended as they are stored. The weights add up to 1, so the zero point comes off once."""

    name = "weighted"

    def total_type(self, source: Element) -> str:
        return "f32"

    def finish(self, total: Expr, output: Element) -> Expr:
        if output.kind != "quantized":
            return total
        return requantized(total - Parameter("zero_point", "s32").to("f32"), Parameter("factor"))


WEIGHTED = Weighted()


def _coordinates(p: Program, axis: int) -> tuple[Array, int]:
    """Each output's numerator, and the denominator, which is even."""
    source, target = p["input"].shape[axis], p["output"].shape[axis]
    positions = np.arange(target, dtype="i8")
    if p.attrs["coordinates"] == "align_corners":
        return 2 * positions * (source - 1), 2 * max(target - 1, 1)
    shift = source - target if p.attrs["coordinates"] == "half_pixel" else 0
    return np.clip(2 * positions * source + shift, 0, 2 * target * (source - 1)), 2 * target


def _nearest_cells(p: Program, axis: int) -> Array:
    numerators, whole = _coordinates(p, axis)
    lift = {"floor": 0, "half_down": whole // 2 - 1, "half_up": whole // 2, "ceil": whole - 1}
    return np.asarray((numerators + lift[p.attrs["rounding"]]) // whole)


def _nearest(p: Program) -> None:
    output, image = p["output"].raw(), p["input"]
    if is_requantized(p, "input"):
        image = requantizing_copy(p, p.temporary(image.dtype, image.shape), "input")
    source = pixels_as_depth(image.raw(), output)
    pixels = _nearest_cells(p, 1)[:, None] * image.shape[2] + _nearest_cells(p, 2)
    indices = (
        p.constant("s32", pixels.astype("i4")) if source.shape[-1] < 2**31 else p.constant("s64", pixels)
    )
    p.add(Gather(output, source, indices.insert(2, 1).broadcast(output.shape)))


def _blended_cells(p: Program, output: View, image: View, axis: int) -> View:
    numerators, whole = _coordinates(p, axis)
    cells, remainders = np.divmod(numerators, whole)
    weights, step = (remainders / whole).astype("f4"), image.strides[axis]
    return tap_table(p, output, axis, cells * step, (cells + (remainders > 0)) * step, weights.view("i4"))


def _repays_two_passes(p: Program) -> bool:
    """Where a row of codes serves more than one row of the output, and stays in a cache as floats."""
    output, height = p["output"], p["input"].shape[1]
    is_dense = output.element.kind == "quantized" and output.strides[2] == output.shape[3]
    shares_rows = 3 * output.shape[1] >= 2 * height  # each of the output's reads two
    between = output.size // output.shape[1] * height
    return p.device.takes_panels and is_dense and shares_rows and between in BETWEEN_PASSES


def _by_axes(p: Program, parameters: dict[str, float]) -> None:
    """Across each row of the image, and then between two of those, each as if it were one wide pixel."""
    image, (batch, height, width, channels) = p["input"], p["output"].shape
    rows = p.temporary("f32", (batch, image.shape[1], width, channels))
    across = _blended_cells(p, rows, image, 2)
    p.add(Blend(rows, image.to_end(2).insert(2, width), None, across, WEIGHTED, parameters))
    rows, output = (view.part(2, 0, 1).part(3, 0, width * channels) for view in (rows, p["output"]))
    down = _blended_cells(p, output, rows, 1)
    p.add(Blend(output, rows.to_end(1).insert(1, height), down, None, WEIGHTED, parameters))


def _bilinear(p: Program) -> None:
    output, image, (low, high) = p["output"], p["input"], p.output_steps(UNBOUNDED)
    parameters = p.rescaling("input") | {"low": low, "high": high}
    if _repays_two_passes(p):
        _by_axes(p, parameters)
        return
    down, across = (_blended_cells(p, output, image, axis) for axis in (1, 2))
    p.add(Blend(output, pixels_as_depth(image, output), down, across, WEIGHTED, parameters))


def resize(p: Program) -> None:
    if p.attrs["mode"] == "nearest":
        _nearest(p)
    else:
        _bilinear(p)


LOWERINGS: dict[str, Lowering] = {"resize": resize}
