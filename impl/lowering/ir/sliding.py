"""The primitives that weigh a window of an image for each output pixel."""

import numpy as np

from .primitives import Tiled
from .view import View

PANEL = 16  # filters whose packed weights lie side by side
# The bytes from the image's start to a window's first tap, and the rows and columns of taps that lie in the
# image. `bottom` and `right` are past the last ones.
WINDOW = np.dtype([("corner", "i8"), ("top", "i2"), ("bottom", "i2"), ("left", "i2"), ("right", "i2")])


class Sliding(Tiled, frozen=True):
    """The bias plus the products of a window, clamped. Rows are output pixels, and columns are filters.

    `source` stays at the image's start from row to row, and an element of `windows` is the start of a
    `WINDOW`. `weights` and `bias` are f32, with zeros up to a whole `PANEL` of filters. Each sum is one
    chain of additions, so it has at most `LONGEST_CHAIN` products.
    """

    source: View
    weights: View
    bias: View
    windows: View
    pixel_bytes: int  # of which every `corner` and step is a multiple
    row_step: int  # bytes from one tap to the next
    column_step: int
    window_height: int
    window_width: int
    channels: int  # that a filter reads at each tap
    low: float
    high: float

    parameter_types = (
        Tiled.parameter_types
        | dict.fromkeys(("pixel_bytes", "row_step", "column_step"), "s64")
        | dict.fromkeys(("window_height", "window_width", "channels"), "s32")
        | dict.fromkeys(("low", "high"), "f32")
    )

    @property
    def terms(self) -> int:
        return self.window_height * self.window_width * self.channels


class Convolve(Sliding, frozen=True):
    """Every filter reads the same channels of an f32 image. `weights` are `[panels, terms, PANEL]`, so their
    stride from column to column holds only for whole panels."""

    name = "convolve"


class Depthwise(Sliding, frozen=True):
    """Each filter reads the channel of its own column. `weights` are `[terms, filters]`, with the terms as
    their depth."""

    name = "depthwise"
