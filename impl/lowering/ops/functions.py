"""Real functions. A formula of the operator's name is all that both backends need."""

import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from opconform.reference.operators import operators_with

from ..ir import expression
from ..ir.expression import Constant, Expr, absolute, clamp, multiply_add, where
from ..ir.formula import FORMULAS, formula
from ..ir.program import Lowering, Program
from .elementwise import by_formula, logistic

_SMALL_TANH = 0.625  # from here on, `1 - 2 / (exp(2x) + 1)` cancels no bits
_LAST_ERFC = 10  # beyond it, erfc is below the least f32


def _fitted(function: Callable[[float], float], low: float, high: float, degree: int, x: Expr) -> Expr:
    """The polynomial through the function's values at Chebyshev's nodes, which is nearly the best there is.

    Each use has the least degree that is within an ulp.
    """
    through_nodes = Chebyshev.interpolate(np.vectorize(function), degree, [low, high])
    *lower, leading = through_nodes.convert(kind=Polynomial).coef.astype(float).tolist()
    total: Expr = Constant(leading, "f32")
    for coefficient in reversed(lower):
        total = multiply_add(total, x, coefficient)
    return total


def _near_zero(odd_function: Callable[[float], float], reach: float, degree: int, x: Expr) -> Expr:
    """x times a polynomial of its square, which keeps the relative accuracy of the least results."""

    def slope(square: float) -> float:
        return odd_function(math.sqrt(square)) / math.sqrt(square)

    return x * _fitted(slope, 0, reach**2, degree, x * x)


def _erfc(x: Expr) -> Expr:
    """Of an x that is not negative: t * exp(-x^2) times a polynomial of t = 2 / (2 + x)."""

    def factor(t: float) -> float:
        argument = 2 / t - 2
        return math.erfc(argument) * math.exp(argument**2) / t

    t = 2 / (2 + x)
    return t * _fitted(factor, 2 / (2 + _LAST_ERFC), 1, 8, t) * expression.exp(-x * x)


def _with_sign_of(x: Expr, magnitude: Expr) -> Expr:
    return where(x < 0, -magnitude, magnitude)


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
    return 1 / expression.sqrt(x)


@formula
def sin(x: Expr) -> Expr:
    return expression.sin(x)


@formula
def cos(x: Expr) -> Expr:
    return expression.cos(x)


@formula
def tanh(x: Expr) -> Expr:
    distance = absolute(x)
    far = _with_sign_of(x, 1 - 2 / (expression.exp(2 * distance) + 1))
    return where(distance < _SMALL_TANH, _near_zero(math.tanh, _SMALL_TANH, 5, x), far)


@formula
def erf(x: Expr) -> Expr:
    distance = absolute(x)
    return where(distance < 1, _near_zero(math.erf, 1, 5, x), _with_sign_of(x, 1 - _erfc(distance)))


@formula
def hard_swish(x: Expr) -> Expr:
    return x * (clamp(x + 3, 0, 6) * (1 / 6))


@formula
def silu(x: Expr) -> Expr:
    return x * logistic(x)


@formula
def gelu(x: Expr) -> Expr:
    tail = 0.5 * _erfc(absolute(x) * math.sqrt(0.5))
    return x * where(x < 0, tail, 1 - tail)


@formula
def gelu_approximate(x: Expr) -> Expr:
    """(1 + tanh(z)) / 2 is the logistic function of 2z."""
    slope = 2 * math.sqrt(2 / math.pi)
    return x * logistic(x * multiply_add(x * x, 0.044715 * slope, slope))


def _gelu(p: Program) -> None:
    p.map(gelu_approximate if p.attrs["approximate"] else gelu, p["output"], p["input"])


LOWERINGS: dict[str, Lowering] = {
    op: by_formula for op in operators_with(family="functions") if op in FORMULAS
}
LOWERINGS["gelu"] = _gelu
