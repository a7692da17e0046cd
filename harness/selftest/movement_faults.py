"""Faults of the operators that move data."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from opconform.reference import Problem, Rejected
from opconform.reference.dtypes import ANY, FLOAT, QUANTIZED, Array, bits
from opconform.reference.operators import find

from .families import (
    LOOKUPS,
    MOVEMENT,
    family_of,
    flushed_to_zero,
    retyped,
    through,
)
from .kernels import subscript
from .planting import (
    Planted,
    correct,
    each,
    mapping,
    reading,
    with_attrs,
)
from .subject import Body, Call


def _low_bits(limit: int, values: Array) -> Array:
    return np.where(values < 0, values, values % limit)


@family_of(*MOVEMENT)
def _movement(op: str) -> Iterator[Planted]:
    yield from each(FLOAT, "bits lost", "-0 becomes 0", mapping(lambda v: np.where(v == 0, 0, v)))
    yield from each(FLOAT, "bits lost", "NaN payloads", mapping(lambda v: np.where(v != v, np.nan, v)))
    yield from each(FLOAT, "bits lost", "subnormals", mapping(flushed_to_zero))
    through_f32 = mapping(lambda v: np.clip(through("f4")(v), np.iinfo(v.dtype).min, np.iinfo(v.dtype).max))
    yield from each(("s32", "u32"), "bits lost", "integers pass through f32", through_f32)
    if op in ("hashtable_lookup", "space_to_batch"):
        yield from each(QUANTIZED, "zero point", "gaps are filled with 0", retyped("input", zero_point=0))


@family_of(*LOOKUPS)
def _lookups(op: str) -> Iterator[Planted]:
    name = "lookups" if "lookups" in find(op).inputs else "indices"
    for limit in (256, 65536):
        low_bits = reading(name, partial(_low_bits, limit))
        yield Planted(
            "index wraps", f"{name} at {limit}", low_bits, lambda p: op == "one_hot" or p["input"].size > 256
        )

    def unchecked(call: Call) -> None:
        with suppress(Rejected):
            correct(call)

    def from_the_end(call: Call) -> None:
        extent = (
            call.p.attrs["depth"] if op == "one_hot" else call.p["input"].shape[call.p.attrs.get("axis", 0)]
        )
        reading(name, lambda v: np.where(v < 0, v + extent, v))(call)

    if op != "one_hot":
        yield Planted("bad values accepted", "nothing is checked", unchecked)
    if op != "hashtable_lookup":
        yield Planted("bad values accepted", "a negative index counts from the end", from_the_end)
    else:
        yield Planted("true is 255", "in hits", mapping(lambda v: v * 255, 1))


def _slicing(change: Callable[[Any], Any]) -> Body:
    """The kernel fills its output from the slice whose entries it has changed."""

    def body(call: Call) -> None:
        picked = np.asarray(call.x["input"][tuple(map(change, subscript(call.p.attrs)))]).ravel()
        call.outputs[0].flat[: picked.size] = picked[: call.outputs[0].size]

    return body


def _bounds_in(bit_count: int, field: str) -> Body:
    def change(entry: Any) -> Any:
        if not isinstance(entry, slice) or getattr(entry, field) is None:
            return entry
        half, fields = 1 << bit_count - 1, {name: getattr(entry, name) for name in ("start", "stop", "step")}
        fields[field] = (fields[field] + half) % (2 * half) - half
        return slice(fields["start"], fields["stop"], fields["step"] or 1)

    return _slicing(change)


def _one_more(call: Call) -> None:
    correct(call)
    output = call.p["output"]
    call.memory["output"][output.span : output.span + output.itemsize] = bits(
        call.x["input"].ravel()[-1:]
    ).view("u1")


@family_of("strided_slice")
def _slices(op: str) -> Iterator[Planted]:
    def begins_at_end(p: Problem) -> bool:
        ends = zip(subscript(p.attrs), p["input"].shape, strict=False)
        return p["input"].size > 0 and any(entry == slice(n, n, 1) for entry, n in ends)

    def count_overflows(entry: Any) -> Any:
        # As when the count is (end - begin + stride - 1) / stride in 32 bits.
        return slice(0, 0) if isinstance(entry, slice) and abs(entry.step) > 2**31 - 3 else entry

    def step_overflows(p: Problem) -> bool:
        return 10**9 in p.attrs["strides"]

    for field in ("start", "stop", "step"):
        yield Planted("slice bounds", f"the {field} is kept in 16 bits", _bounds_in(16, field))
    yield Planted("slice bounds", "x[4:4] is not empty", _one_more, begins_at_end)
    shrunk_open = lambda p: p.attrs["shrink_axis_mask"] & p.attrs["end_mask"]  # noqa: E731
    yield Planted("slice bounds", "shrink with end_mask overruns", _one_more, shrunk_open)
    yield Planted("slice bounds", "the count overflows", _slicing(count_overflows))
    yield Planted("slice bounds", "a stride of 10^9 overflows", mapping(np.zeros_like), step_overflows)


@family_of("pad")
def _padding(op: str) -> Iterator[Planted]:
    edge_twice = with_attrs(lambda attrs: {"mode": "symmetric"})
    yield from each(
        ANY, "attribute", "reflect repeats the edge", edge_twice, lambda p: p.attrs["mode"] == "reflect"
    )
    yield from each(ANY, "attribute", "value is ignored", with_attrs(lambda attrs: {"value": 0.0}))
    yield from each(QUANTIZED, "zero point", "is not added to value", retyped("output", zero_point=0))
