"""The primitives that weigh a window of an image for each output pixel."""

from typing import ClassVar, NamedTuple

import numpy as np

from .primitives import LONGEST_CHAIN, Tiled
from .view import View

PANEL = 16  # filters whose packed weights lie side by side
# The bytes from the image's start to a window's first tap, and the rows and columns of taps that lie in the
# image. `bottom` and `right` are past the last ones.
WINDOW = np.dtype([("corner", "i8"), ("top", "i2"), ("bottom", "i2"), ("left", "i2"), ("right", "i2")])
WORD = 4  # bytes, whose products the hardware adds to one sum at once
TERM_MULTIPLE = 16  # to which zeros fill up each filter of bytes
# The depth of `bias` in a step on bytes. The zero point is the weights', and the sum is that of their
# distances from it.
BIAS, MULTIPLIER, ZERO_POINT, WEIGHT_SUM = FILTER_FIELDS = range(4)


class Grid(NamedTuple):
    """How whole, undilated windows lie on the images. `top` and `left` are the padding."""

    images: int
    height: int
    width: int
    output_height: int
    output_width: int
    top: int
    left: int
    strides: tuple[int, int]


class Sliding(Tiled, frozen=True):
    """The bias plus the products of a window, clamped. Rows are output pixels, and columns are filters.

    An element of `windows` is the start of a `WINDOW`, which counts from that row's `source`.
    `weights` and `bias` have room for a whole `PANEL` of filters, and in floats they are f32. A sum
    has at most `longest` products: in floats it is one chain of additions.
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
    grid: Grid | None  # of a depthwise step; it says the same as `windows`
    low: float
    high: float

    longest: ClassVar[int] = LONGEST_CHAIN
    parameter_types = (
        Tiled.parameter_types
        | dict.fromkeys(("pixel_bytes", "row_step", "column_step"), "s64")
        | dict.fromkeys(("window_height", "window_width", "channels"), "s32")
        | dict.fromkeys(("low", "high"), "f32")
    )

    def parameter(self, name: str) -> float:
        value: float = getattr(self.grid if name in Grid._fields else self, name)
        return value

    @property
    def terms(self) -> int:
        return self.window_height * self.window_width * self.channels


class Convolve(Sliding, frozen=True):
    """Every filter reads the same channels of an f32 image. `weights` are `[panels, terms, PANEL]`, so their
    stride from column to column holds only for whole panels. For matrix units, both may be 16-bit floats, and
    a sum may have `LONGEST_ON_UNITS` terms."""

    name = "convolve"


class Depthwise(Sliding, frozen=True):
    """Each filter reads the channel of its own column. `weights` are `[terms, filters]`, with the terms as
    their depth."""

    name = "depthwise"


class SlidingBytes(Sliding, frozen=True):
    """The same for an image of u8 or s8, whose padding is `zero_point`. The sums are s32, and wrap.

    An output of s32 takes them as they are. One of bytes takes them `requantized`, by the `MULTIPLIER` in
    f32; `low` and `high` then count steps from `output_zero_point`.
    """

    zero_point: int
    output_zero_point: int

    parameter_types = Sliding.parameter_types | dict.fromkeys(("zero_point", "output_zero_point"), "s32")


class ConvolveBytes(SlidingBytes, frozen=True):
    """As `Convolve`, with s8 `weights` `[panels, terms / WORD, PANEL, WORD]`.

    A sum is `BIAS + sum(code * (weight - ZERO_POINT))`, so `BIAS` allows for the image's zero point.
    """

    symmetric: bool  # every `ZERO_POINT` is 0

    name = "convolve_bytes"
    longest = WORD * LONGEST_CHAIN
    parameter_types = SlidingBytes.parameter_types | {"symmetric": "s32"}


class DepthwiseBytes(SlidingBytes, frozen=True):
    """As `Depthwise`, with `weights` in s32, as distances from their zero point.

    A sum is `BIAS + sum((code - zero_point) * weight)`.
    """

    name = "depthwise_bytes"
