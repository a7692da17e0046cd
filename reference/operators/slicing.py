"""Movement that cuts a tensor or extends it."""

from dataclasses import replace
from types import EllipsisType
from typing import Any, Literal

import numpy as np

from ..conventions import Conventions
from ..dtypes import ANY, INTEGER, limits
from ..errors import Invalid, require
from ..expected import Expected
from ..operator import Arrays, Attribute, Operator, Problem
from ..tensor import Tensor
from .axes import axis_of, require_pairs
from .conversions import convert

MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
SECTOR = 32  # bytes: memory serves no less at a time, so smaller gaps between elements are read too


def python_index(attrs: dict[str, Any]) -> tuple[EllipsisType | int | slice | None, ...]:
    """A strided slice's attributes as the subscript that they stand for."""
    begin, end, strides = attrs["begin"], attrs["end"], attrs["strides"]
    require(len(begin) == len(end) == len(strides), "begin, end and strides must have one length")
    require(all(-(2**31) <= n < 2**31 for n in begin + end + strides), "bounds and strides must fit s32")
    require(0 not in strides, "a stride must not be zero")
    index: list[EllipsisType | int | slice | None] = []
    for i, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
        open_start, open_stop, ellipsis, new_axis, shrink = (attrs[mask] >> i & 1 for mask in MASKS)
        if ellipsis or new_axis:
            index.append(... if ellipsis else None)
        elif shrink:
            require(step > 0, "a shrunk entry must not have a negative stride")
            index.append(start)
        else:
            index.append(slice(None if open_start else start, None if open_stop else stop, step))
    require(index.count(...) <= 1, "there must be at most one ellipsis")
    return tuple(index) if ... in index else (*index, ...)


def _sliced(p: Problem) -> Any:
    """The slice of an array that has the input's shape and strides, but no memory."""
    tensor, index = p["input"], python_index(p.attrs)
    entries = sum(entry is not None for entry in index) - 1
    require(entries <= tensor.rank, f"too many entries for rank {tensor.rank}")
    try:
        return np.lib.stride_tricks.as_strided(np.empty(1, "u1"), tensor.shape, tensor.strides)[index]
    except IndexError as error:
        raise Invalid(f"a shrunk entry must be in range: {error}") from None


class _Slicing(Operator):
    family = "slicing"
    inputs = {"input": ANY}


class StridedSlice(_Slicing):
    """Python indexing, as in TensorFlow. Bit i of each mask belongs to entry i, which is the first of:
    an ellipsis, a new axis, the index `begin[i]`, or the slice `begin[i]:end[i]:strides[i]` with masked
    bounds left open. A zero stride, two ellipses, too many entries, and a shrunk entry that is out of
    range or has a negative stride are invalid."""

    name = "strided_slice"
    attrs = {name: Attribute(list[int]) for name in ("begin", "end", "strides")} | dict.fromkeys(
        MASKS, Attribute(int, 0)
    )

    def infer(self, p: Problem) -> Tensor:
        return p["input"].like(_sliced(p).shape)

    def golden(self, p: Problem, x: Arrays, conventions: Conventions) -> Expected:
        return Expected.moved(x["input"][python_index(p.attrs)])

    def bytes_read(self, p: Problem) -> int:
        view, itemsize = _sliced(p), p["input"].itemsize
        steps = [abs(step) for step, extent in zip(view.strides, view.shape, strict=True) if extent > 1]
        return int(view.size * min(min(steps, default=itemsize), SECTOR))


def _fill(value: float, output: Tensor, conventions: Conventions) -> Expected:
    if output.dtype not in INTEGER:
        literal = np.array([float(value)], "f4")
    elif isinstance(value, int):
        low, high = limits("s64")
        literal = np.array([min(max(value, low), high)], "i8")
    else:
        literal = np.array([value], "f8")
    return convert(literal, Tensor("f32", ()), output, conventions)


class Pad(_Slicing):
    """`numpy.pad`, with a pair of `paddings` for each axis. `value` is converted as in `cast`: from
    f32, or for an integer tensor exactly, so that it can be any of that dtype's values. A padding
    must be less than the extent for reflect, and at most the extent for symmetric."""

    name = "pad"
    attrs = {
        "paddings": Attribute(list[list[int]]),
        "mode": Attribute(Literal["constant", "reflect", "symmetric"], "constant"),
        "value": Attribute(float, 0.0),
    }

    def infer(self, p: Problem) -> Tensor:
        require_pairs("paddings", p.attrs["paddings"], p["input"].rank)
        axes, mode = list(zip(p["input"].shape, p.attrs["paddings"], strict=True)), p.attrs["mode"]
        for extent, pair in axes:
            widest = max(pair)
            require(mode != "reflect" or widest < max(extent, 1), "reflect needs padding < extent")
            require(mode != "symmetric" or widest <= extent, "symmetric needs padding <= extent")
        return p["input"].like(tuple(extent + sum(pair) for extent, pair in axes))

    def golden(self, p: Problem, x: Arrays, conventions: Conventions) -> Expected:
        values, paddings, output = x["input"], p.attrs["paddings"], p["output"]
        if not paddings:
            return Expected.moved(values)
        if p.attrs["mode"] != "constant":
            return Expected.moved(np.pad(values, paddings, p.attrs["mode"]))
        fill = _fill(p.attrs["value"], output, conventions)
        low = Expected.moved(np.pad(values, paddings, constant_values=fill.low[0]))
        if fill.high.tobytes() == fill.low.tobytes():
            return low
        return replace(low, also=(Expected.moved(np.pad(values, paddings, constant_values=fill.high[0])),))


def split_sizes(p: Problem) -> list[int]:
    sizes, extent = p.attrs["sizes"], p["input"].shape[axis_of(p.attrs["axis"], p["input"].rank)]
    require(sizes and min(sizes) >= -1, "sizes must be one or more extents, or -1")
    require(sizes.count(-1) <= 1, "at most one size may be -1")
    rest = extent - sum(size for size in sizes if size > 0)
    require(rest >= 0 if -1 in sizes else rest == 0, f"sizes must add up to {extent}")
    return [rest if size == -1 else size for size in sizes]


class Split(_Slicing):
    """Consecutive pieces `output0`, `output1`, ... along `axis`. One size may be -1, for the rest."""

    name = "split"
    outputs = ()
    attrs = {"sizes": Attribute(list[int]), "axis": Attribute(int, 0)}

    def infer(self, p: Problem) -> dict[str, Tensor]:
        shape, axis = p["input"].shape, axis_of(p.attrs["axis"], p["input"].rank)
        return {
            f"output{i}": p["input"].like((*shape[:axis], size, *shape[axis + 1 :]))
            for i, size in enumerate(split_sizes(p))
        }

    def golden(self, p: Problem, x: Arrays, conventions: Conventions) -> dict[str, Expected]:
        pieces = np.split(x["input"], np.cumsum(split_sizes(p))[:-1], p.attrs["axis"])
        return {f"output{i}": Expected.moved(piece) for i, piece in enumerate(pieces)}


OPERATORS = (StridedSlice(), Pad(), Split())
