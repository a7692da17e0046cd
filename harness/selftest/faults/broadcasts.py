"""Faults in telling how an operand is broadcast."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from opconform.reference import Problem
from opconform.reference.operators import find

from ..kernels.device import Body, Call
from .planting import Faults, correct, each, reading


def _taken_for(name: str, kind: str) -> Body:
    """The operand's elements are read as one "row" or "column" of the output, or as the "whole" of it."""

    def body(call: Call) -> None:
        shape = call.p["output"].shape
        mistaken = {"row": shape[-1:], "column": (*shape[:-1], 1), "whole": shape}[kind]
        call.x[name] = np.broadcast_to(np.resize(call.x[name], mistaken), shape)
        correct(call)

    return body


def _by_size(dtypes: Sequence[str], name: str) -> Faults:
    def is_partial(p: Problem) -> bool:
        return 1 < p[name].size < p["output"].size

    def fits_row(p: Problem) -> bool:
        return is_partial(p) and p[name].size == p["output"].width != p[name].width

    def fits_column(p: Problem) -> bool:
        return is_partial(p) and p[name].size * p["output"].width == p["output"].size and p[name].width > 1

    def fits_others(p: Problem) -> bool:
        return is_partial(p) and all(tensor.size == p[name].size for tensor in p.inputs.values())

    for kind, when in (("row", fits_row), ("column", fits_column), ("whole", fits_others)):
        yield from each(
            dtypes, "broadcast by size", f"{name} is taken for a {kind}", _taken_for(name, kind), when
        )


def _has_equal_shapes(rank: int, p: Problem) -> bool:
    return p["output"].rank == rank and all(t.shape == p["output"].shape for t in p.inputs.values())


def _equal_shapes(dtypes: Sequence[str], name: str) -> Faults:
    def has_one_pixel(p: Problem) -> bool:
        return _has_equal_shapes(4, p) and p["output"].shape[2:] == (1, 1)

    first_entry = reading(name, lambda values: values[:1])
    for detail, when in (
        ("row", partial(_has_equal_shapes, 2)),
        ("image", partial(_has_equal_shapes, 4)),
        ("image of one pixel", has_one_pixel),
    ):
        yield from each(
            dtypes, "equal shapes", f"the first {detail} of {name} is broadcast", first_entry, when
        )


def _is_by_channel(name: str, channels: int, p: Problem) -> bool:
    return p[name].size == p[name].width == channels < p["output"].size


def _one_channel_count(name: str) -> Faults:
    last_is_first = reading(name, lambda values: np.append(values.ravel()[:-1], values.flat[0]))
    for channels in (2, 3, 4, 8, 12, 24, 32):
        detail = f"the last of {channels} in a broadcast {name}"
        when = partial(_is_by_channel, name, channels)
        yield from each(["f32"], "one channel count", detail, last_is_first, when)


def _long_operand(name: str) -> Faults:
    def is_long(p: Problem) -> bool:
        return 2**16 < p[name].size < p["output"].size

    wrapping = reading(name, lambda values: np.resize(values.ravel()[: 2**16], values.shape))
    return each(["f32"], "index wraps", f"in a broadcast {name}, at 65536", wrapping, is_long)


def faults(op: str, dtypes: Sequence[str]) -> Faults:
    for name in find(op).inputs:
        yield from _by_size(dtypes, name)
        yield from _equal_shapes(dtypes, name)
        yield from _one_channel_count(name)
        yield from _long_operand(name)
