"""Primitives that save a GPU launches, as a work-group can share its results. `cpu` has the first too."""

from .primitives import ReduceRows, Step
from .view import View


class QuantizeRows(ReduceRows, frozen=True):
    """The output is a row's scale, and `codes` are the nearest integers to the row over that, in s8."""

    codes: View

    name = "quantize_rows"
    other_outputs = ("codes",)


class TwoProducts(Step, frozen=True):
    """As `MatMul` of a few rows, with a second dot product, whose depth is no greater, in each sum."""

    source: View
    weights: View
    second_source: View
    second_weights: View
    addend: View
    low: float
    high: float

    name = "matvec"
    parameter_types = {"low": "f32", "high": "f32", "second_depth": "s32"}
    along_depth = True

    @property
    def second_depth(self) -> int:
        return self.second_source.shape[-1]


class FindRanges(Step, frozen=True):
    """The depth is a whole tensor, of which each position takes a share. Its output is the first of two f32:
    how far that share reaches below 0, and above."""

    source: View

    name = "quantize_whole"
    along_depth = True
    starts_anywhere = False


class QuantizeWhole(FindRanges, frozen=True):
    """`quantize_dynamic` of those shares. `ranges` is the first of all that `FindRanges` wrote."""

    ranges: View
    scale: View
    zero_point: View

    other_outputs = ("scale", "zero_point")
    writes_depth = True


class _OfChunks(Step, frozen=True):
    """The columns are channels, the rows are `chunks` of an image, and the depth is a chunk's pixels.

    All but the first `full_chunks` lack the last of those.
    """

    source: View
    chunks: int
    full_chunks: int

    parameter_types = {"chunks": "s32", "full_chunks": "s32"}
    keeps_axes = True
    starts_anywhere = False


class Moments(_OfChunks, frozen=True):
    """The output is each chunk's mean, and `squares` the sum of the squared distances from it."""

    squares: View

    name = "moments"
    other_outputs = ("squares",)


class Standardize(_OfChunks, frozen=True):
    """An instance norm. Along their depth, `means` and `squares` have the `Moments` of all chunks, or else
    `image` has all `pixels`."""

    gamma: View
    beta: View
    epsilon: float
    pixels: int
    image: View | None = None
    means: View | None = None
    squares: View | None = None

    name = "standardize"
    parameter_types = _OfChunks.parameter_types | {"epsilon": "f32", "pixels": "s32"}
    writes_depth = True
