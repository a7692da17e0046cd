"""Operators that change the dtype."""

from ..ir.elements import Element
from ..ir.encodings import dequantized, quantized
from ..ir.expression import Expr, Input, Parameter, saturate
from ..ir.formula import formula, typed_formula
from ..ir.program import Lowering, Program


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
def wrap(x: Expr) -> Expr:
    return x  # storing an integer keeps its low bits


@formula
def scale(x: Expr, factor: Expr) -> Expr:
    return x.to("f32") * factor * Parameter("multiplier")


def _cast(p: Program) -> None:
    if p.attrs["overflow"] == "wrap":
        p.map(wrap, p["output"].raw(), p["input"])
    else:
        p.map(cast, p["output"], p["input"], **p.quantization("input"))


def _multiply_scale_factor(p: Program) -> None:
    factor = p["scale_factor"]
    per_row = factor.insert(1, 1) if p["input"].rank == 2 else factor
    p.map(scale, p["output"], p["input"], per_row, multiplier=p.attrs["multiplier"])


LOWERINGS: dict[str, Lowering] = {"cast": _cast, "multiply_scale_factor": _multiply_scale_factor}
