"""Where a window lies as it slides over the height and width of an NHWC image."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from ..arithmetic import ceil_div
from ..dtypes import Array
from ..errors import require
from ..operator import Attribute, Problem
from .axes import require_rank

MAX_CELLS = 2**24  # of a window, a step or a margin, so that no position overflows
Padding = Literal["valid", "same"] | list[list[int]]
SLIDING = {
    "strides": Attribute(list[int], [1, 1]),
    "dilations": Attribute(list[int], [1, 1]),
    "padding": Attribute(Padding, "valid"),
}


class Slide(NamedTuple):
    """The windows along one axis."""

    extent: int  # of the image
    taps: int
    stride: int
    dilation: int
    before: int  # cells of padding
    after: int  # without what a last window overhangs in ceil mode
    outputs: int

    def cells(self) -> Array:
        """`[outputs, taps]`: the index that each tap reads, which may lie outside the image."""
        starts = np.arange(self.outputs) * self.stride - self.before
        return starts[:, None] + np.arange(self.taps) * self.dilation


def slides(p: Problem, window: Sequence[int], ceil_mode: bool = False) -> tuple[Slide, Slide]:
    """Down and across `input`, by the attributes in `SLIDING`. Raises `Invalid`, naming the rule."""
    require_rank("input", p["input"], 4)
    strides, dilations, padding = (p.attrs[name] for name in SLIDING)
    require(len(window) == 2 and min(window) >= 1, "the window must have two extents of at least 1")
    require(len(strides) == 2 and min(strides) >= 1, "strides must be two steps of at least 1")
    require(len(dilations) == 2 and min(dilations) >= 1, "dilations must be two steps of at least 1")
    require(max(*window, *strides, *dilations) <= MAX_CELLS, "a window or a step must be at most 2^24")
    axes = zip(p["input"].shape[1:3], window, strides, dilations, strict=True)
    if padding == "same":
        down, across = (_same(*axis) for axis in axes)
    else:
        pairs = _margins(padding)
        down, across = (_padded(*axis, pair, ceil_mode) for axis, pair in zip(axes, pairs, strict=True))
    return down, across


def _margins(padding: Padding) -> list[list[int]]:
    """The cells before and after each axis, unless the padding is "same"."""
    pairs = [[0, 0], [0, 0]] if isinstance(padding, str) else padding
    require([len(pair) for pair in pairs] == [2, 2], "padding must be a pair for each spatial axis")
    require(min(map(min, pairs)) >= 0, "padding must not be negative")
    require(max(map(max, pairs)) <= MAX_CELLS, "padding must be at most 2^24")
    return pairs


def _span(taps: int, dilation: int) -> int:
    return (taps - 1) * dilation + 1


def _same(extent: int, taps: int, stride: int, dilation: int) -> Slide:
    outputs = ceil_div(extent, stride)
    missing = max((outputs - 1) * stride + _span(taps, dilation) - extent, 0)
    return Slide(extent, taps, stride, dilation, missing // 2, missing - missing // 2, outputs)


def _padded(extent: int, taps: int, stride: int, dilation: int, pair: list[int], ceil_mode: bool) -> Slide:
    before, after = pair
    room = before + extent + after - _span(taps, dilation)
    outputs = 1 + (ceil_div(room, stride) if ceil_mode else room // stride)
    if ceil_mode and (outputs - 1) * stride >= before + extent:
        outputs -= 1  # as in ONNX and PyTorch, the last window must start before the image ends
    require(outputs >= 1, "the dilated window must fit in the padded image")
    return Slide(extent, taps, stride, dilation, before, after, outputs)
