"""A sliding window's attributes in the terms that runtimes use, worked out apart from the reference."""

from typing import Any

import numpy as np

from opconform.reference import Problem
from opconform.reference.arithmetic import ceil_div
from opconform.reference.dtypes import Array


def _taps(p: Problem) -> list[int]:
    return list(p["weights"].shape[1:3] if "weights" in p.inputs else p.attrs["window"])


def spans(p: Problem) -> list[int]:
    """The height and width that the dilated window covers."""
    return [(taps - 1) * step + 1 for taps, step in zip(_taps(p), p.attrs["dilations"], strict=True)]


def is_dilated(p: Problem) -> bool:
    return spans(p) != _taps(p)


def _cells_outside(p: Problem) -> list[int]:
    """Along each axis, by how much all the windows together are longer than the image."""
    axes = zip(p["input"].shape[1:3], p["output"].shape[1:3], p.attrs["strides"], spans(p), strict=True)
    return [max((outputs - 1) * stride + span - extent, 0) for extent, outputs, stride, span in axes]


def _halves(p: Problem) -> list[list[int]]:
    return [[cells // 2, cells - cells // 2] for cells in _cells_outside(p)]


def margins(p: Problem) -> list[list[int]]:
    """The padding before and after the height, and the width."""
    padding = p.attrs["padding"]
    if padding == "same":
        return _halves(p)
    return [[0, 0], [0, 0]] if padding == "valid" else padding


def margins_with_overhang(p: Problem) -> list[list[int]]:
    """Enough for the last window of ceil mode too."""
    axes = zip(margins(p), _cells_outside(p), strict=True)
    return [[before, max(after, cells - before)] for (before, after), cells in axes]


def overhangs(p: Problem) -> bool:
    return margins_with_overhang(p) != margins(p)


def is_same(p: Problem) -> bool:
    """Whether the windows lie where "same" puts them, however the padding is spelled."""
    outputs = tuple(map(ceil_div, p["input"].shape[1:3], p.attrs["strides"]))
    starts_alike = all(own[0] == same[0] for own, same in zip(margins(p), _halves(p), strict=True))
    return starts_alike and outputs == p["output"].shape[1:3]


def counted_cells(p: Problem) -> Array:
    """`[height, width]`: the divisors of an average."""
    counts = []
    for axis, (before, after) in enumerate(margins(p)):
        starts = np.arange(p["output"].shape[axis + 1]) * p.attrs["strides"][axis] - before
        cells = starts[:, None] + np.arange(0, spans(p)[axis], p.attrs["dilations"][axis])
        extent = p["input"].shape[axis + 1]
        first, end = (-before, extent + after) if p.attrs["count_padding"] else (0, extent)
        counts.append(((cells >= first) & (cells < end)).sum(1))
    return np.asarray(np.outer(*counts))


def filters(p: Problem, weights: Any) -> tuple[Any, int]:
    """Either convolution's weights as `[O, H, W, I / groups]`, and the number of groups."""
    if p.op == "depthwise_conv2d":
        return weights.swapaxes(0, 3), p["input"].width
    return weights, p.attrs["groups"]
