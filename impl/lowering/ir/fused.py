"""The primitives that do a whole layer of a transformer in one launch."""

from collections.abc import Mapping

from .expression import Expr, where
from .normalization import Normalization
from .primitives import Step
from .view import View


class Normalize(Step, frozen=True):
    """A normalization along the depth, which every operand has."""

    normalization: Normalization
    source: View
    gamma: View | None
    beta: View | None
    parameters: Mapping[str, float]

    writes_depth = True

    @property
    def arithmetic(self) -> Normalization:
        return self.normalization

    def parameter(self, name: str) -> float:
        return self.parameters[name]


class NormalizeRows(Normalize, frozen=True):
    """The depth is contiguous."""

    name = "normalize_rows"
    along_depth = True


class NormalizeColumns(Normalize, frozen=True):
    """The depth is strided, and each lane has its own column. There is no `gamma` or `beta`."""

    name = "normalize_columns"

    def can_be_columns(self, strides: Mapping[str, int]) -> bool:
        return strides["output"] == strides["source"] == 1


class Rotate(Step, frozen=True):
    """Rotates pairs. An element of `output` or `source` is the first of a pair, and the second lies `gap`
    elements after it. With a gap of 1 the pairs are interleaved, and the columns are every other element."""

    source: View
    cosines: View
    sines: View
    gap: int

    name = "rotate_pairs"  # `rotate` is a function of OpenCL C
    parameter_types = {"gap": "s64"}

    def can_be_columns(self, strides: Mapping[str, int]) -> bool:
        step = 2 if self.gap == 1 else 1
        return strides == {"output": step, "source": step, "cosines": 1, "sines": 1}


class Attend(Step, frozen=True):
    """Attention. The columns are the queries, and the depth is the keys.

    An element of `query` or `key` is the first of `head_size` contiguous ones, and one of `value` or `output`
    the first of `width`. Query i sees the keys up to `i + diagonal`, and of those what `mask` leaves.
    """

    query: View
    key: View
    value: View
    mask: View
    head_size: int
    width: int
    diagonal: int
    scale: float

    name = "attend"
    parameter_types = {
        "queries": "s64",
        "head_size": "s64",
        "width": "s64",
        "diagonal": "s64",
        "scale": "f32",
    }
    keeps_axes = True

    @property
    def queries(self) -> int:
        return self.output.shape[-1]


def masked(score: Expr, mask: Expr) -> Expr:
    """A float mask is added, and a bool one hides the score where it is false."""
    return score + mask if mask.type == "f32" else where(mask.differs(0), score, float("-inf"))


def finite_shift(greatest: Expr) -> Expr:
    """What to subtract from scores. While all are hidden, -inf would turn them into NaN."""
    return where(greatest > float("-inf"), greatest, 0)
