"""Kernels that cut a tensor or put a border around it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opconform.reference import Problem
from opconform.reference.dtypes import Array
from opconform.reference.operator import Arrays

from .conversions import convert
from .methods import Method, NumpyKernel, Results


def subscript(attrs: dict[str, Any]) -> list[Any]:
    """The attributes of `strided_slice` as the entries of a numpy index."""

    def entry(i: int) -> Any:
        def masked(name: str) -> bool:
            return bool(attrs[f"{name}_mask"] >> i & 1)

        if masked("ellipsis"):
            return ...
        if masked("new_axis"):
            return None
        if masked("shrink_axis"):
            return attrs["begin"][i]
        start = None if masked("begin") else attrs["begin"][i]
        stop = None if masked("end") else attrs["end"][i]
        return slice(start, stop, attrs["strides"][i])

    return [entry(i) for i in range(len(attrs["begin"]))]


def _strided_slice(p: Problem, x: Arrays, method: Method) -> Results:
    return np.asarray(x["input"][tuple(subscript(p.attrs))])


def padded(values: Array, paddings: Sequence[Sequence[int]], fill: Any) -> Array:
    axes = list(zip(values.shape, paddings, strict=True))
    whole = np.full([before + extent + after for extent, (before, after) in axes], fill, values.dtype)
    whole[tuple(slice(before, before + extent) for extent, (before, _) in axes)] = values
    return whole


def _pad(p: Problem, x: Arrays, method: Method) -> Results:
    values, mode = x["input"], p.attrs["mode"]
    if mode == "constant":
        value = p.attrs["value"]
        fits_s64 = isinstance(value, int) and -(2**63) <= value < 2**63
        fill = convert(np.array(value, "i8" if fits_s64 else "f8"), p["output"], method)
        return padded(values, p.attrs["paddings"], fill)
    edge_repeats = 1 if mode == "symmetric" else 0
    for axis, (before, after) in enumerate(p.attrs["paddings"]):
        extent = values.shape[axis]
        at = np.arange(-before, extent + after)
        mirrored = [-at - edge_repeats, 2 * (extent - 1) - at + edge_repeats]
        values = values.take(np.select([at < 0, at >= extent], mirrored, at), axis)
    return values


def _split(p: Problem, x: Arrays, method: Method) -> Results:
    axis = p.attrs["axis"]
    pieces, start = [], 0
    for tensor in p.outputs.values():
        end = start + tensor.shape[axis]
        pieces.append(x["input"].take(np.arange(start, end), axis))
        start = end
    return pieces


KERNELS: dict[str, NumpyKernel] = {"strided_slice": _strided_slice, "pad": _pad, "split": _split}
