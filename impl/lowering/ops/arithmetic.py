"""Broadcasting arithmetic, comparison and selection. Attributes are parameters, so they compile nothing."""

import math
import operator
from collections.abc import Callable

from opconform.reference.dtypes import INTEGER, limits

from ..few_channels import map_by_channel
from ..ir.elements import bit_width
from ..ir.expression import Expr, Parameter, clamp, is_nan, power, where
from ..ir.formula import FORMULAS, formula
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


def _activated(p: Program) -> None:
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
