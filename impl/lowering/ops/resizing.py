"""Resizing, from coordinates that are worked out beforehand as exact fractions."""

import numpy as np

from opconform.reference.dtypes import Array

from ..ir.elements import Element
from ..ir.encodings import requantized
from ..ir.expression import Expr, Input, Parameter
from ..ir.pixels import Blend, pixels_as_depth, tap_table
from ..ir.primitives import Gather
from ..ir.program import Lowering, Program
from ..ir.view import View
from .conversions import is_requantized, requantizing_copy
from .products import UNBOUNDED
from .reductions import Sum


class Weighted(Sum):
    """Codes are blended by their distances from the zero point."""

    name = "weighted"

    def total_type(self, source: Element) -> str:
        return "f32"

    def term(self, x: Input, extra: Expr | None, position: Expr) -> Expr:
        return x - Parameter("zero_point", "s32") if x.element.kind == "quantized" else x

    def finish(self, total: Expr, output: Element) -> Expr:
        return requantized(total, Parameter("factor")) if output.kind == "quantized" else total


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


def _blended_cells(p: Program, axis: int) -> View:
    numerators, whole = _coordinates(p, axis)
    cells, remainders = np.divmod(numerators, whole)
    weights, step = (remainders / whole).astype("f4"), p["input"].strides[axis]
    return tap_table(
        p, p["output"], axis, cells * step, (cells + (remainders > 0)) * step, weights.view("i4")
    )


def resize(p: Program) -> None:
    if p.attrs["mode"] == "nearest":
        _nearest(p)
    else:
        output, taps = p["output"], (_blended_cells(p, 1), _blended_cells(p, 2))
        parameters = p.rescaling("input")
        if output.element.kind == "quantized":
            parameters["low"], parameters["high"] = p.output_steps(UNBOUNDED)
        p.add(Blend(output, pixels_as_depth(p["input"], output), *taps, WEIGHTED, parameters))


LOWERINGS: dict[str, Lowering] = {"resize": resize}
