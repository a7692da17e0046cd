"""Normalizations, as reductions and then a map."""

from ..ir.expression import Expr, Input, Parameter, sqrt
from ..ir.formula import Reduction, formula
from ..ir.program import Lowering, Program
from ..passes import reduce
from .reductions import SUM, Sum


class SquaredDeviation(Sum):
    """The sum of squared distances from the extra operand."""

    name = "deviation"

    def term(self, x: Input, extra: Expr | None, position: Expr) -> Expr:
        assert extra is not None
        distance = x - extra
        return distance * distance

    def next_pass(self) -> Reduction:
        return SUM


SQUARED_DEVIATION = SquaredDeviation()


@formula
def norm_factor(variance: Expr, gamma: Expr) -> Expr:
    return gamma / sqrt(variance + Parameter("epsilon"))


@formula
def normalize(x: Expr, mean: Expr, factor: Expr, beta: Expr) -> Expr:
    return (x - mean) * factor + beta


def instance_norm(p: Program) -> None:
    image = p["input"]
    if not image.size:
        return
    batch, height, width, channels = image.shape
    mean, variance, factor = (p.temporary("f32", (batch, channels)) for _ in range(3))
    reduce(p, SUM, mean, image, [1, 2], factor=1 / (height * width))
    reduce(p, SQUARED_DEVIATION, variance, image, [1, 2], extra=mean, factor=1 / (height * width))
    p.map(norm_factor, factor, variance, p["gamma"], epsilon=p.attrs["epsilon"])
    p.map(normalize, p["output"], image, mean.insert(1, 1, 1), factor.insert(1, 1, 1), p["beta"])


LOWERINGS: dict[str, Lowering] = {"instance_norm": instance_norm}
