"""Normalizations, as reductions and then a map."""

from ..ir.expression import Expr, Input, Parameter, sqrt
from ..ir.formula import Reduction, formula
from ..ir.program import Lowering, Program
from ..passes import reduce
from .reductions import SUM, Sum

WIDE_ROW = 1024  # elements, over which the work of starting a row is spread thin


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
    # A few pixels side by side make a long row, along which the statistics are repeated.
    abreast = next(n for n in range(max(WIDE_ROW // channels, 1), 0, -1) if width % n == 0)
    rows, target = (view.unfold(2, width // abreast, abreast) for view in (image, p["output"]))
    mean, variance = (p.temporary("f32", (batch, channels)) for _ in range(2))
    means, squares, factors = (p.temporary("f32", (batch, abreast, channels)) for _ in range(3))
    reduce(p, SUM, mean, image, [1, 2], factor=1 / (height * width))
    p.copy(means, mean.insert(1, 1))
    reduce(p, SQUARED_DEVIATION, squares, rows, [1, 2], extra=means)
    reduce(p, SUM, variance, squares, [1], factor=1 / (height * width))
    p.map(norm_factor, factors, variance.insert(1, 1), p["gamma"], epsilon=p.attrs["epsilon"])
    betas = p.copy(p.temporary(p["beta"].dtype, (abreast, channels)), p["beta"])
    p.map(normalize, target, rows, means.insert(1, 1, 1), factors.insert(1, 1, 1), betas)


LOWERINGS: dict[str, Lowering] = {"instance_norm": instance_norm}
