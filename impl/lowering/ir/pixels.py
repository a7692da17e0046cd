"""The primitives that make each pixel of an NHWC image from a few pixels of another."""

from collections.abc import Mapping

import numpy as np

from opconform.reference.dtypes import Array

from .expression import Variable
from .formula import Reduction
from .primitives import Step
from .program import Program
from .view import View

SHARE = Variable("share", "f32")  # the inverse of a window's divisor


class _FromPixels(Step, frozen=True):
    """The depth of `source` is all pixels of one image.

    An element of `row_taps` or `column_taps` is the first of a few s64 words, which say what an output's row
    or column reads.
    """

    source: View
    row_taps: View | None
    column_taps: View | None
    reduction: Reduction
    parameters: Mapping[str, float]

    @property
    def arithmetic(self) -> Reduction:
        return self.reduction

    def parameter(self, name: str) -> float:
        return self.parameters[name]

    def can_be_columns(self, strides: Mapping[str, int]) -> bool:
        contiguous = strides["output"] == strides["source"] == 1
        return contiguous and not strides.get("row_taps") and not strides.get("column_taps")


class Pool(_FromPixels, frozen=True):
    """A reduction of a window of at most `cells` pixels. Its `finish` may read `SHARE`.

    The words are the bytes to the window's first cell, its number of cells, and a factor of the divisor of a
    sum. The parameters `row_step` and `column_step` are the bytes from one cell to the next.
    """

    cells: int

    name = "pool"
    parameter_types = {"row_step": "s64", "column_step": "s64"}


class Blend(_FromPixels, frozen=True):
    """Bilinear interpolation of the reduction's terms, which it then finishes.

    The words are the bytes to two cells, and the second's weight as f32 bits. For a device that
    `takes_panels`, a step may have the taps of only one axis.
    """

    name = "blend"

    @property
    def cells(self) -> int:
        return 4


def pixels_as_depth(image: View, output: View) -> View:
    """For each element of the output, its channel of all the pixels of its image."""
    _, height, width, _ = image.shape
    pixels = image.first(1).restride(1, 0, (height * width, 1))  # only the channels can be padded
    return pixels.to_end(1).insert(1, *output.shape[1:3])


def tap_table(p: Program, output: View, axis: int, *words: Array) -> View:
    """Each array has a word for every index along the output's `axis`."""
    table = p.constant("s64", np.stack(words, 1).astype("i8")).first(1)
    return table.insert(1, *output.shape[axis + 1 :]).broadcast(output.shape)
