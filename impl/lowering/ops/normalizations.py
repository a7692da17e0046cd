"""Normalizations, as reductions and then a map."""

import math

from opconform.reference.arithmetic import ceil_div

from ..ir.expression import Expr, Input, Parameter, sqrt
from ..ir.formula import Reduction, formula
from ..ir.grouped import Moments, Standardize
from ..ir.program import Lowering, Program
from ..ir.view import View
from ..passes import LONGEST_ROW, LONGEST_SHARED_COLUMN, reduce
from .reductions import SUM, Sum

WIDE_ROW = 1024  # elements, over which the work of starting a row is spread thin
PIXELS_PER_CHUNK = 512  # at the least, of a small image on a GPU
SHARERS = 32  # work-items of a GPU that take one channel of a chunk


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


def _by_moments(p: Program) -> None:
    """On a GPU, in one launch. For a large image, another first finds the moments of each chunk."""
    batch, height, width, channels = p["input"].shape
    pixels, columns = height * width, batch * channels
    is_small = pixels <= LONGEST_SHARED_COLUMN
    if is_small:  # each chunk's work-group reads the whole image, so only a few repay that
        chunks = max(min(p.device.parallelism // (PIXELS_PER_CHUNK * columns), pixels // PIXELS_PER_CHUNK), 1)
    else:  # it reads the moments of all chunks, which should be fewer than its pixels
        to_fill_device = min(p.device.parallelism // (SHARERS * columns), math.isqrt(pixels // 2))
        chunks = max(to_fill_device, ceil_div(pixels, LONGEST_ROW))
    depth = ceil_div(pixels, chunks)
    full = pixels - (depth - 1) * chunks

    def in_chunks(name: str) -> View:
        return p[name].first(1).restride(1, 0, (chunks, 1), (depth, chunks)).to_end(2)

    source = in_chunks("input")
    image = means = squares = None
    if is_small:
        image = p["input"].first(1).restride(1, 0, (chunks, 0), (pixels, 1)).to_end(2)
    else:
        means, squares = (p.temporary("f32", (batch, chunks, channels)) for _ in range(2))
        p.add(Moments(means, source, chunks, full, squares))
        means, squares = (view.to_end(1).insert(1, chunks) for view in (means, squares))
    gamma, beta = (p[name].insert(0, batch, chunks) for name in ("gamma", "beta"))
    output, epsilon = in_chunks("output"), p.attrs["epsilon"]
    p.add(Standardize(output, source, chunks, full, gamma, beta, epsilon, pixels, image, means, squares))


def instance_norm(p: Program) -> None:
    image = p["input"]
    if not image.size:
        return
    if p.device.gpu:
        _by_moments(p)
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
