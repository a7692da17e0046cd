"""Operators that change the dtype."""

from opconform.reference.arithmetic import ceil_div

from ..ir.elements import Element
from ..ir.encodings import code_of, dequantized, nearest, quantized
from ..ir.expression import Expr, Input, Parameter, at_least, at_most, clamp, saturate, where
from ..ir.formula import formula, formula_with, typed_formula
from ..ir.grouped import FindRanges, QuantizeWhole
from ..ir.program import Lowering, Program
from ..ir.view import View
from ..passes import reduce
from .reductions import MAXIMUM, MINIMUM

SHORTEST_SHARE = 4096  # elements, which a GPU's work-group loads at once
ITEMS_PER_SHARE = 256


@typed_formula
def cast(output: Element, x: Input) -> Expr:
    source = x.element
    value = x.differs(0) if source.kind == "bool" else dequantized(x)
    if output.kind == "float":
        return value.to("f32")
    if output.kind == "quantized":
        return quantized(value.to("f32"), output)
    if source.kind == "bool":
        return value
    if output.kind == "bool":
        return value.differs(0)
    return saturate(value, output, may_be_nan=source.kind == "float")


@formula
def dequantize_by_channel(code: Expr, scale: Expr, zero_point: Expr) -> Expr:
    return (code - zero_point).to("f32") * scale


@typed_formula
def quantize_by_channel(output: Element, x: Input, inverse_scale: Input, zero_point: Input) -> Expr:
    return code_of(x * inverse_scale, output, zero_point)


@formula_with(scalar_inputs=2)
def dynamic_scale(least: Expr, greatest: Expr) -> Expr:
    extent = at_least(greatest, 0) - at_most(least, 0)
    return where(extent.equals(0), 1, extent / 255)


@formula_with(scalar_inputs=2)
def dynamic_zero_point(least: Expr, scale: Expr) -> Expr:
    return nearest(clamp(-least / scale, 0, 255))


@formula_with(scalar_inputs=2)
def dynamic_code(x: Expr, scale: Expr, zero_point: Expr) -> Expr:
    return clamp(nearest(x / scale) + zero_point, 0, 255)


@formula
def wrap(x: Expr) -> Expr:
    return x  # storing an integer keeps its low bits


@formula
def scale(x: Expr, factor: Expr) -> Expr:
    return x.to("f32") * factor * Parameter("multiplier")


def _cast_by_channel(p: Program) -> None:
    if p.problem["input"].per_channel:
        conversion = dequantize_by_channel
        factors, zero_points = p.problem["input"].channel_quantization
    else:
        conversion = quantize_by_channel
        scales, zero_points = p.problem["output"].channel_quantization
        factors = 1 / scales
    by_channel = p.constant("f32", factors.astype("f4")), p.constant("s32", zero_points.astype("i4"))
    p.map(conversion, p["output"], p["input"].codes(), *by_channel)


def _cast(p: Program) -> None:
    if p.attrs["overflow"] == "wrap":
        p.map(wrap, p["output"].raw(), p["input"])
    elif p.problem["input"].per_channel or p.problem["output"].per_channel:
        _cast_by_channel(p)
    else:
        p.map(cast, p["output"], p["input"], **p.quantization("input"))


def is_requantized(p: Program, name: str) -> bool:
    return p.problem[name].quantization != p.problem["output"].quantization


def requantizing_copy(p: Program, target: View, name: str) -> View:
    """An input, in the output's quantization if it has one."""
    if is_requantized(p, name):
        return p.map(cast, target, p[name], **p.quantization(name))
    return p.copy(target, p[name])


def _quantize_in_shares(p: Program) -> None:
    """On a GPU, in two launches that each read the input once."""
    size = p["input"].size
    shares = min(ceil_div(size, SHORTEST_SHARE), p.device.parallelism // ITEMS_PER_SHARE)
    output, source = (
        view._replace(shape=(shares, size), strides=(0, view.itemsize)) for view in (p["output"], p["input"])
    )
    ranges = p.add(FindRanges(p.temporary("f32", (shares, 2)).first(1), source))
    scalars = (view.broadcast((shares,)) for view in (ranges.first(0), p["scale"], p["zero_point"]))
    p.add(QuantizeWhole(output, source, *scalars))


def _quantize_dynamic(p: Program) -> None:
    source, axes = p["input"], range(p["input"].rank)
    if p.device.gpu and source.size and not any(p.problem[name].row_padding for name in ("input", "output")):
        _quantize_in_shares(p)
        return
    least, greatest = (reduce(p, end, p.temporary("f32", ()), source, axes) for end in (MINIMUM, MAXIMUM))
    p.map(dynamic_scale, p["scale"], least, greatest)
    p.map(dynamic_zero_point, p["zero_point"], least, p["scale"])
    p.map(dynamic_code, p["output"], source, p["scale"], p["zero_point"])


def _multiply_scale_factor(p: Program) -> None:
    factor = p["scale_factor"]
    per_row = factor.insert(1, 1) if p["input"].rank == 2 else factor
    p.map(scale, p["output"], p["input"], per_row, multiplier=p.attrs["multiplier"])


LOWERINGS: dict[str, Lowering] = {
    "cast": _cast,
    "multiply_scale_factor": _multiply_scale_factor,
    "quantize_dynamic": _quantize_dynamic,
}
