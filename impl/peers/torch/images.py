"""Convolutions, pools and resizing in PyTorch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from opconform.reference import Problem

from .. import attributes, windows
from ..copies import Call, Views
from ..peer import only_if, without_empty
from .common import Adapter, activated

_INTERPOLATIONS: dict[
    tuple[str, str, str | None], dict[str, Any]
] = {  # by mode, coordinates and nearest's rounding
    ("nearest", "asymmetric", "floor"): {"mode": "nearest"},
    ("nearest", "half_pixel", "half_up"): {"mode": "nearest-exact"},
    ("bilinear", "half_pixel", None): {"mode": "bilinear", "align_corners": False},
    ("bilinear", "align_corners", None): {"mode": "bilinear", "align_corners": True},
}


def _transpose_conv(p: Problem, t: Views) -> Call:
    without_empty(p, "PyTorch")
    image = _channels_last(t["input"])
    weights = t["weights"].permute(3, 0, 1, 2).contiguous(memory_format=torch.channels_last)
    starts, ends, added = attributes.convolution_margins(p)
    # PyTorch cuts both ends alike, so the rest is cut from its result.
    cut = [min(start, end) for start, end in zip(starts, ends, strict=True)]
    top, left = (start - both for start, both in zip(starts, cut, strict=True))
    _, height, width, _ = p["output"].shape
    bias = t.get("bias")
    convolve = partial(functional.conv_transpose2d, image, weights, bias, p.attrs["strides"], cut, added)
    return lambda: convolve().permute(0, 2, 3, 1)[:, top : top + height, left : left + width]


def _channels_last(nhwc: Any) -> Any:
    return nhwc.permute(0, 3, 1, 2).contiguous(memory_format=torch.channels_last)


def _padded_first(function: Callable[..., Any], image: Any, margins: list[list[int]], fill: float) -> Call:
    """For margins that the function's own `padding` cannot express."""
    down, across = margins
    return lambda: function(functional.pad(image, (*across, *down), value=fill))


def _finished(p: Problem, compute: Call) -> Call:
    _, height, width, _ = p["output"].shape
    return lambda: activated(p, compute()).permute(0, 2, 3, 1)[:, :height, :width]


def _convolution(p: Problem, t: Views) -> Call:
    without_empty(p, "PyTorch")
    weights, groups = windows.filters(p, t["weights"])
    geometry = {"stride": p.attrs["strides"], "dilation": p.attrs["dilations"], "groups": groups}
    convolve = partial(functional.conv2d, weight=_channels_last(weights), bias=t.get("bias"), **geometry)
    image, margins = _channels_last(t["input"]), windows.margins(p)
    before, after = zip(*margins, strict=True)
    if before == after:
        return _finished(p, partial(convolve, image, padding=before))
    return _finished(p, _padded_first(convolve, image, margins, 0))


def _pool_padding(p: Problem) -> tuple[int, ...] | None:
    """As PyTorch's pools take it, if they can: alike at both ends, and at most half of the window."""
    before, after = zip(*windows.margins(p), strict=True)
    fits = all(2 * cells <= taps for cells, taps in zip(before, p.attrs["window"], strict=True))
    return before if before == after and fits else None


def _pool(function: Callable[..., Any], p: Problem, **options: Any) -> Callable[..., Any]:
    without_empty(p, "PyTorch")
    geometry = {"kernel_size": p.attrs["window"], "stride": p.attrs["strides"]}
    return partial(function, **geometry, ceil_mode=p.attrs["ceil_mode"], **options)


def _max_pool(p: Problem, t: Views) -> Call:
    pool = _pool(functional.max_pool2d, p, dilation=p.attrs["dilations"])
    image = _channels_last(t["input"])
    if padding := _pool_padding(p):
        return _finished(p, partial(pool, image, padding=padding))
    return _finished(p, _padded_first(pool, image, windows.margins(p), -torch.inf))


def _average_pool(p: Problem, t: Views) -> Call:
    only_if(not windows.is_dilated(p), "PyTorch's avg_pool2d has no dilation")
    pool = _pool(functional.avg_pool2d, p, count_include_pad=p.attrs["count_padding"])
    image = _channels_last(t["input"])
    if padding := _pool_padding(p):
        return _finished(p, partial(pool, image, padding=padding))
    only_if(p.attrs["count_padding"], "PyTorch's avg_pool2d pads both ends alike, by half a window at most")
    return _finished(p, _padded_first(pool, image, windows.margins(p), 0))


def _resize(p: Problem, t: Views) -> Call:
    without_empty(p, "PyTorch")
    options = _INTERPOLATIONS.get(attributes.sampling(p), {})
    only_if(options, "PyTorch's interpolate has no such coordinates or rounding")
    resize = partial(functional.interpolate, _channels_last(t["input"]), p.attrs["size"], **options)
    return lambda: resize().permute(0, 2, 3, 1)


ADAPTERS: dict[str, Adapter] = {
    "transpose_conv": _transpose_conv,
    "conv2d": _convolution,
    "depthwise_conv2d": _convolution,
    "max_pool2d": _max_pool,
    "average_pool2d": _average_pool,
    "resize": _resize,
}
