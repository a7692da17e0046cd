"""Faults of the operators that cut a tensor or put a border around it."""

import math
from collections.abc import Callable

import numpy as np

from opconform.reference import Problem
from opconform.reference.dtypes import ANY, FLOAT, QUANTIZED, bits

from ..kernels.device import Body, Call
from ..kernels.methods import F32
from ..kernels.slicing import subscript
from . import movement
from .planting import BLOCK, Faults, Planted, correct, each, mapping, with_attr, with_tensor

_BOUNDS = ("start", "stop", "step")


def _with_slices(change: Callable[[slice], slice]) -> Body:
    """The kernel changes each slice of its subscript, and fills its output from what that picks."""

    def body(call: Call) -> None:
        entries = [change(entry) if isinstance(entry, slice) else entry for entry in subscript(call.p.attrs)]
        picked = np.asarray(call.x["input"][tuple(entries)]).ravel()
        call.outputs[0].flat[: picked.size] = picked[: call.outputs[0].size]

    return body


def _in_16_bits(bound: str) -> Body:
    def change(entry: slice) -> slice:
        bounds = {name: getattr(entry, name) for name in _BOUNDS}
        if bounds[bound] is not None:
            bounds[bound] = (bounds[bound] + 2**15) % 2**16 - 2**15
        return slice(bounds["start"], bounds["stop"], bounds["step"] or 1)

    return _with_slices(change)


def _one_element_more(call: Call) -> None:
    correct(call)
    output, last = call.p["output"], call.x["input"].ravel()[-1:]
    call.memory["output"][output.span : output.span + output.itemsize] = bits(last).view("u1")


def _strided_slice() -> Faults:
    def begins_at_end(p: Problem) -> bool:
        axes = zip(subscript(p.attrs), p["input"].shape, strict=False)
        return p["input"].size > 0 and any(entry == slice(extent, extent, 1) for entry, extent in axes)

    def shrinks_open_end(p: Problem) -> bool:
        return bool(p.attrs["shrink_axis_mask"] & p.attrs["end_mask"])

    def has_huge_stride(p: Problem) -> bool:
        return 10**9 in p.attrs["strides"]

    def count_overflows(entry: slice) -> slice:
        # As when the count is (end - begin + stride - 1) / stride in 32 bits.
        return slice(0, 0) if abs(entry.step) > 2**31 - 3 else entry

    for bound in _BOUNDS:
        yield Planted("slice bounds", f"the {bound} is kept in 16 bits", _in_16_bits(bound))
    yield Planted("slice bounds", "x[4:4] is not empty", _one_element_more, begins_at_end)
    yield Planted("slice bounds", "shrink with end_mask overruns", _one_element_more, shrinks_open_end)
    yield Planted("slice bounds", "the count overflows", _with_slices(count_overflows))
    yield Planted("slice bounds", "a stride of 10^9 overflows", mapping(np.zeros_like), has_huge_stride)


def _value_as_f16(call: Call) -> None:
    pattern = np.array(call.p.attrs["value"], "f2").view(call.outputs[0].dtype)
    with_attr("value", lambda value: float(pattern))(call)


def _pad() -> Faults:
    def reflects(p: Problem) -> bool:
        return bool(p.attrs["mode"] == "reflect")

    def taking(change: Callable[[float], float]) -> Body:
        return with_attr("value", change)

    symmetric = with_attr("mode", lambda mode: "symmetric")
    yield from each(ANY, "attribute", "reflect repeats the edge", symmetric, reflects)
    yield from each(ANY, "attribute", "value is ignored", taking(lambda value: 0.0))
    yield from each(QUANTIZED, "zero point", "is not added to value", with_tensor("output", zero_point=0))
    yield from each(FLOAT, "short cut", "a value of -0 is 0", taking(lambda value: value + 0.0))
    yield from each(
        FLOAT, "NaN dropped", "as the value", taking(lambda value: 0 if math.isnan(value) else value)
    )
    yield from each(
        ["u32", "s64"], "wraps", "the value is an s32", taking(lambda value: min(value, 2**31 - 1))
    )
    yield Planted("bits lost", "the value is an f32", taking(lambda value: float(F32(value))), dtype="s32")
    yield Planted("bits lost", "the value is an f64", taking(float), dtype="s64")
    yield Planted("taken for f16", "the value", _value_as_f16, dtype="bf16")


def _split() -> Faults:
    def first_pieces_only(call: Call) -> None:
        for output, values in zip(call.outputs[:BLOCK], call.results(), strict=False):
            output[...] = values

    yield Planted("index wraps", f"only {BLOCK} pieces are written", first_pieces_only)


_BY_OPERATOR = {"strided_slice": _strided_slice, "pad": _pad, "split": _split}


def faults(op: str) -> Faults:
    yield from movement.lost_bits()
    if op in _BY_OPERATOR:
        yield from _BY_OPERATOR[op]()
