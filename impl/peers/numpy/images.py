"""Convolutions, pools and resizing in numpy."""

import math
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from opconform.reference import Problem
from opconform.reference.dtypes import Array

from .. import attributes, windows
from ..copies import Call, Views
from ..peer import without_empty
from .common import Adapter, accumulator, activated, wide, wide_bias, with_bias


def _transpose_conv(p: Problem, t: Views) -> Call:
    n, h, w, depth = p["input"].shape
    _, height, width, filters = p["output"].shape
    kh, kw = p["weights"].shape[1:3]
    sh, sw = p.attrs["strides"]
    top, left = attributes.convolution_margins(p)[0]
    pixels = wide(t["input"]).reshape(n * h * w, depth)
    taps = np.ascontiguousarray(t["weights"].transpose(1, 2, 3, 0), "f4")
    bias = wide(t["bias"]) if "bias" in t else 0
    canvas = np.empty((n, h * sh + kh, w * sw + kw, filters), "f4")
    result = accumulator(t["output"])

    def call() -> Array:
        canvas.fill(0)
        for i, j in np.ndindex(kh, kw):
            products = (pixels @ taps[i, j]).reshape(n, h, w, filters)
            canvas[:, i : i + h * sh : sh, j : j + w * sw : sw] += products
        return np.add(canvas[:, top : top + height, left : left + width], bias, out=result)

    return call


def _windows(p: Problem, t: Views, fill: float) -> tuple[Call, Array]:
    """The call that pads the image, and the result seen as `[N, H, W, C, window height, window width]`."""
    without_empty(p, "numpy")
    image = wide(t["input"])
    margins = [[0, 0], *windows.margins_with_overhang(p), [0, 0]]
    padded = np.pad(image, margins, constant_values=fill) if np.any(margins) else image
    (top, _), (left, _) = margins[1:3]
    inside = padded[:, top : top + image.shape[1], left : left + image.shape[2]]
    (sh, sw), (dh, dw) = p.attrs["strides"], p.attrs["dilations"]
    _, height, width, _ = p["output"].shape
    view = sliding_window_view(padded, windows.spans(p), (1, 2))[:, ::sh, ::sw, :, ::dh, ::dw]
    # numpy does nothing to copy a view onto itself.
    return partial(np.copyto, inside, image), view[:, :height, :width]


def _convolution(p: Problem, t: Views) -> Call:
    pad, view = _windows(p, t, 0)
    weights, groups = windows.filters(p, wide(t["weights"]))
    *pixels, channels, kh, kw = view.shape
    patches = view.reshape(*pixels, groups, channels // groups, kh, kw).transpose(3, 0, 1, 2, 5, 6, 4)
    columns = np.ascontiguousarray(weights.reshape(groups, len(weights) // groups, -1).mT)
    bias = wide_bias(t)

    def call() -> Array:
        pad()
        total = patches.reshape(groups, math.prod(pixels), -1) @ columns
        return with_bias(p, total.swapaxes(0, 1).reshape(p["output"].shape), bias)

    return call


def _max_pool(p: Problem, t: Views) -> Call:
    pad, view = _windows(p, t, -np.inf)
    result = accumulator(t["output"])

    def call() -> Array:
        pad()
        return activated(p, view.max((4, 5), out=result))

    return call


def _average_pool(p: Problem, t: Views) -> Call:
    pad, view = _windows(p, t, 0)
    result = accumulator(t["output"])
    divisors = windows.counted_cells(p)[..., None].astype("f4")

    def call() -> Array:
        pad()
        return activated(p, np.divide(view.sum((4, 5), out=result), divisors, out=result))

    return call


ADAPTERS: dict[str, Adapter] = {
    "transpose_conv": _transpose_conv,
    "conv2d": _convolution,
    "depthwise_conv2d": _convolution,
    "max_pool2d": _max_pool,
    "average_pool2d": _average_pool,
}
