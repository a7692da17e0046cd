"""Faults of the operators that are steered by indices."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from opconform.reference import Problem, Rejected
from opconform.reference.dtypes import Array, bits
from opconform.reference.operators import find

from ..kernels.device import Body, Call
from . import movement
from .damage import low_half
from .planting import VECTOR, Faults, Planted, correct, mapping, reading


def _extent(p: Problem) -> int:
    """How many good indices there are."""
    return int(p.attrs["depth"] if "depth" in p.attrs else p["input"].shape[p.attrs.get("axis", 0)])


def _unchecked(call: Call) -> None:
    with suppress(Rejected):
        correct(call)


def _checking(name: str, is_bad: Callable[[Problem, Array], object]) -> Body:
    """The kernel rejects only what `is_bad` finds among the indices, which it gets as unsigned."""

    def body(call: Call) -> None:
        if is_bad(call.p, bits(call.x[name].ravel())):
            raise Rejected("an index is out of range")
        _unchecked(call)

    return body


def _wrapping_index(name: str, limit: int) -> Planted:
    low_bits = reading(name, lambda indices: np.where(indices < 0, indices, indices % limit))
    return Planted(
        "index wraps",
        f"{name} at {limit}",
        low_bits,
        lambda p: "input" not in p.inputs or p["input"].size > 256,
    )


def _long_indices(name: str) -> Faults:
    def are_s64(p: Problem) -> bool:
        return p[name].dtype == "s64"

    def as_s32_array(indices: Array) -> Array:
        return np.ascontiguousarray(indices).reshape(-1).view("i4")[: indices.size].reshape(indices.shape)

    yield Planted("index wraps", f"the high half of s64 {name} is dropped", reading(name, low_half), are_s64)
    yield Planted("index wraps", f"s64 {name} are read as s32", reading(name, as_s32_array), are_s64)


def _negative_index(name: str) -> Planted:
    def body(call: Call) -> None:
        reading(name, lambda indices: np.where(indices < 0, indices + _extent(call.p), indices))(call)

    return Planted("bad values accepted", "a negative index counts from the end", body)


def _from_end() -> Faults:
    def counts_from_end(p: Problem) -> bool:
        return bool(p.attrs["negative_indices"] == "from_end")

    def wrapping_twice(call: Call) -> None:
        extent = _extent(call.p)
        reading("indices", lambda indices: np.where(indices < -extent, indices + extent, indices))(call)

    clamped = reading("indices", lambda indices: np.maximum(indices, 0))
    yield Planted("index wraps", "an index from the end is taken as 0", clamped, counts_from_end)
    yield Planted("bad values accepted", "an index wraps around twice", wrapping_twice, counts_from_end)


def _gather(op: str, name: str) -> Faults:
    def as_consecutive(indices: Array) -> Array:
        flat = indices.ravel().astype("i8")
        if flat.size > VECTOR and flat[-1] - flat[0] == flat.size - 1:
            return np.arange(flat[0], flat[-1] + 1).reshape(indices.shape)
        return indices

    yield _negative_index(name)
    yield Planted("bad values accepted", "nothing is checked", _unchecked)
    first_only = _checking(name, lambda p, indices: (indices[:2048] >= _extent(p)).any())
    yield Planted("bad values accepted", "after the first 2048 indices", first_only)
    yield Planted("short cut", "indices are a run if their ends say so", reading(name, as_consecutive))
    if "axis" in find(op).attrs:
        longest = _checking(name, lambda p, indices: (indices >= max(p["input"].shape)).any())
        yield Planted("bad values accepted", "up to the longest axis", longest, lambda p: p["input"].size)


def _hashtable() -> Faults:
    yield from movement.gaps_without_zero_point()
    yield Planted("bad values accepted", "nothing is checked", _unchecked)
    yield Planted("true is 255", "in hits", mapping(lambda hits: hits * 255, output=1))


def faults(op: str) -> Faults:
    operator = find(op)
    (name,) = operator.index_inputs
    yield from movement.lost_bits()
    yield _wrapping_index(name, 256)
    yield _wrapping_index(name, 65536)
    if "s64" in operator.inputs[name]:
        yield from _long_indices(name)
    if "negative_indices" in operator.attrs:
        yield from _from_end()
    if op in ("embedding_lookup", "gather"):
        yield from _gather(op, name)
    elif op == "hashtable_lookup":
        yield from _hashtable()
    elif op == "one_hot":
        yield _negative_index(name)
