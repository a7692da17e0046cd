"""The arithmetic of a fused normalization, written once for both backends."""

from functools import cache
from typing import ClassVar, NamedTuple

from .expression import LOG2_E, Constant, Expr, Variable, exp2, where


class Normalization:
    """Three passes over a row: one finds its center, one sums terms into a spread, and one writes results."""

    name: ClassVar[str]
    centers: ClassVar[bool] = True  # if not, there is no first pass, and the center is 0
    identity: ClassVar[float] = 0.0  # of `combine`
    selects: ClassVar[bool] = False  # `combine` gives one of its operands, so an element may come twice
    costly_terms: ClassVar[bool] = False  # computing one takes longer than fetching its element
    scales_terms: ClassVar[bool] = False  # a result is its term times the spread, so terms are worth keeping

    def combine(self, a: Expr, b: Expr) -> Expr:
        return a + b

    def center(self, combined: Expr) -> Expr:
        return combined

    def term(self, x: Expr, center: Expr) -> Expr:
        raise NotImplementedError

    def spread(self, total: Expr) -> Expr:
        raise NotImplementedError

    def result(self, x: Expr, center: Expr, spread: Expr, gamma: Expr, beta: Expr) -> Expr:
        """It may read `gamma` and `beta` only if the step has them."""
        raise NotImplementedError


class NormalizationExpressions(NamedTuple):
    """Each is of the variables that its method's parameters name."""

    identity: Constant
    combine: Expr
    center: Expr
    term: Expr
    spread: Expr
    result: Expr


@cache
def normalization_expressions(steps: Normalization) -> NormalizationExpressions:
    def variables(names: str) -> list[Expr]:
        return [Variable(name, "f32") for name in names.split()]

    return NormalizationExpressions(
        Constant(steps.identity, "f32"),
        steps.combine(*variables("a b")),
        steps.center(*variables("combined")),
        steps.term(*variables("x center")),
        steps.spread(*variables("total")),
        steps.result(*variables("x center spread gamma beta")),
    )


def greater(a: Expr, b: Expr) -> Expr:
    """It may drop a NaN, which a softmax meets again in its sum."""
    return where(a > b, a, b)


def weight(exponent: Expr) -> Expr:
    """The exponential of a score less the greatest one."""
    return exp2(exponent * LOG2_E)
