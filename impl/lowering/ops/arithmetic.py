"""Broadcasting arithmetic, comparison and selection. Attributes are parameters, so they compile nothing."""

import math
import operator
from collections.abc import Callable

from opconform.reference.dtypes import INTEGER, limits

from ..few_channels import map_by_channel
from ..ir.elements import Element, bit_width
from ..ir.encodings import centered, requantized
from ..ir.expression import Expr, Input, Parameter, clamp, is_nan, multiply_add, power, where
from ..ir.formula import FORMULAS, formula, typed_formula
from ..ir.program import Lowering, Program
from .elementwise import by_formula
from .products import ACTIVATIONS

_OUTCOMES = ("less", "equal", "greater", "unordered")
_TRUE_OUTCOMES = {
    "eq": ("equal",),
    "ne": ("less", "greater", "unordered"),
    "lt": ("less",),
    "le": ("less", "equal"),
    "gt": ("greater",),
    "ge": ("greater", "equal"),
}


def _limited(x: Expr) -> Expr:
    return clamp(x, Parameter("low", x.type), Parameter("high", x.type))


def _wrapping(operate: Callable[[Expr, Expr], Expr], x: Expr, y: Expr) -> Expr:
    if x.type == "f32":
        return operate(x, y)
    unsigned = f"u{bit_width(x.type)}"
    return operate(x.view(unsigned), y.view(unsigned)).view(x.type)


@formula
def add(x: Expr, y: Expr) -> Expr:
    return _limited(_wrapping(operator.add, x, y))


@formula
def sub(x: Expr, y: Expr) -> Expr:
    return _limited(_wrapping(operator.sub, x, y))


@formula
def mul(x: Expr, y: Expr) -> Expr:
    return _limited(_wrapping(operator.mul, x, y))


@typed_formula
def add_codes(output: Element, x: Input, y: Input) -> Expr:
    return requantized(multiply_add(centered(y), Parameter("y_factor"), centered(x)), Parameter("factor"))


@typed_formula
def multiply_codes(output: Element, x: Input, y: Input) -> Expr:
    return requantized(centered(x) * centered(y), Parameter("factor"))


@formula
def minimum(x: Expr, y: Expr) -> Expr:
    return where((x < y) | is_nan(x), x, y)


@formula
def maximum(x: Expr, y: Expr) -> Expr:
    return where((x > y) | is_nan(x), x, y)


@formula
def squared_difference(x: Expr, y: Expr) -> Expr:
    difference = x - y
    return difference * difference


@formula
def pow_(x: Expr, y: Expr) -> Expr:
    return power(x, y)


@formula
def compare(x: Expr, y: Expr) -> Expr:
    less, equal, greater, unordered = (Parameter(f"if_{outcome}", "s32") for outcome in _OUTCOMES)
    otherwise = where(x.equals(y), equal, unordered) if x.type == "f32" else equal
    return where(x < y, less, where(x > y, greater, otherwise))


@formula
def select(condition: Expr, x: Expr, y: Expr) -> Expr:
    return where(condition.differs(0), x, y)


@formula
def clamp_(x: Expr) -> Expr:
    return _limited(x)


@formula
def leaky_relu(x: Expr) -> Expr:
    return where(x >= 0, x, x * Parameter("alpha"))


def _has_moderate_scales(p: Program) -> bool:
    """Such that no ratio of them overflows."""
    scales = (tensor.scale for tensor in p.problem.tensors.values())
    return all(isinstance(scale, (int, float)) and 2**-30 < scale < 2**30 for scale in scales)


def _on_codes(p: Program) -> None:
    """With the scales folded together, which halves the work."""
    x_scale, y_scale, scale = (p.problem[name].quantization[0] for name in ("x", "y", "output"))
    if p.problem.op == "mul":
        on_codes, factors = multiply_codes, {"factor": x_scale * y_scale / scale}
    else:
        sign = -1 if p.problem.op == "sub" else 1
        on_codes, factors = add_codes, {"factor": x_scale / scale, "y_factor": sign * y_scale / x_scale}
    low, high = p.output_steps(ACTIVATIONS[p.attrs["activation"]])
    parameters = factors | {"low": low, "high": high} | p.quantization("x", "y")
    map_by_channel(p, on_codes, p["output"], p["x"], p["y"], **parameters)


def _activated(p: Program) -> None:
    if _has_moderate_scales(p):
        _on_codes(p)
        return
    low, high = ACTIVATIONS[p.attrs["activation"]]
    dtype = p["output"].dtype
    if dtype in INTEGER:
        least, greatest = limits(dtype)
        low, high = least if math.isinf(low) else int(low), greatest if math.isinf(high) else int(high)
    parameters = {"low": low, "high": high, **p.quantization("x", "y")}
    map_by_channel(p, FORMULAS[p.problem.op], p["output"], p["x"], p["y"], **parameters)


def _compare(p: Program) -> None:
    results = {f"if_{outcome}": int(outcome in _TRUE_OUTCOMES[p.attrs["relation"]]) for outcome in _OUTCOMES}
    p.map(compare, p["output"], p["x"], p["y"], **results)


def _select(p: Program) -> None:
    p.map(select, p["output"].raw(), p["condition"], p["x"].raw(), p["y"].raw())


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(("add", "sub", "mul"), _activated),
    **dict.fromkeys(("minimum", "maximum", "squared_difference", "pow", "clamp", "leaky_relu"), by_formula),
    "compare": _compare,
    "select": _select,
}
