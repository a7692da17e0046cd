"""Real functions. A formula of the operator's name is all that both backends need."""

import math
from collections.abc import Sequence

from opconform.reference.operators import operators_with

from ..ir import expression
from ..ir.expression import Expr, at_most, clamp, multiply_add, polynomial
from ..ir.formula import FORMULAS, formula
from ..ir.program import Lowering, Program
from .elementwise import by_formula, logistic

# These are minimax fits, whose errors are given in units of 2^-24.
# tanh(x) / x as a ratio of polynomials of x^2, up to 8.7. Its relative error is 0.3.
_TANH_NUMERATOR = (1.0, 0.13403216, 0.003521939, 2.1043767e-05, 1.3962088e-08)
_TANH_DENOMINATOR = (1.0, 0.4673654, 0.025977226, 0.00033287573, 8.023897e-07)
# The same for erf, up to 3.85. Its relative error is 4.
_ERF_NUMERATOR = (1.1283792, 0.29531467, 0.06470739, 0.0077166436, 0.00027814816)
_ERF_DENOMINATOR = (1.0, 0.59504443, 0.15572236, 0.022990534, 0.0019406057, 1.6484197e-05)


def _saturating(x: Expr, reach: float, numerator: Sequence[float], denominator: Sequence[float]) -> Expr:
    """An odd function that has all but risen to 1 at `reach`. From there a straight line takes it to 1."""
    square = at_most(x * x, reach**2)
    return clamp(x * polynomial(square, numerator) / polynomial(square, denominator), -1, 1)


def _tanh(x: Expr) -> Expr:
    return _saturating(x, 8.7, _TANH_NUMERATOR, _TANH_DENOMINATOR)


def _erf(x: Expr) -> Expr:
    return _saturating(x, 3.85, _ERF_NUMERATOR, _ERF_DENOMINATOR)


def _gated(x: Expr, opening: Expr) -> Expr:
    """The gate is shut at -1, and open at 1."""
    return x * multiply_add(opening, 0.5, 0.5)


@formula
def exp(x: Expr) -> Expr:
    return expression.exp(x)


@formula
def log(x: Expr) -> Expr:
    return expression.log(x)


@formula
def sqrt(x: Expr) -> Expr:
    return expression.sqrt(x)


@formula
def rsqrt(x: Expr) -> Expr:
    return expression.rsqrt(x)


@formula
def sin(x: Expr) -> Expr:
    return expression.sin(x)


@formula
def cos(x: Expr) -> Expr:
    return expression.cos(x)


@formula
def tanh(x: Expr) -> Expr:
    return _tanh(x)


@formula
def erf(x: Expr) -> Expr:
    return _erf(x)


@formula
def hard_swish(x: Expr) -> Expr:
    return x * (clamp(x + 3, 0, 6) * (1 / 6))


@formula
def silu(x: Expr) -> Expr:
    return x * logistic(x)


@formula
def gelu(x: Expr) -> Expr:
    return _gated(x, _erf(x * math.sqrt(0.5)))


@formula
def gelu_approximate(x: Expr) -> Expr:
    slope = math.sqrt(2 / math.pi)
    return _gated(x, _tanh(x * multiply_add(x * x, 0.044715 * slope, slope)))


def _gelu(p: Program) -> None:
    p.map(gelu_approximate if p.attrs["approximate"] else gelu, p["output"], p["input"])


LOWERINGS: dict[str, Lowering] = {
    op: by_formula for op in operators_with(family="functions") if op in FORMULAS
}
LOWERINGS["gelu"] = _gelu
