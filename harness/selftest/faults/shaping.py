"""Faults of concat, transpose, reshape and broadcast_to."""

from collections.abc import Callable
from functools import partial

import numpy as np

from opconform.reference import Problem
from opconform.reference.dtypes import ANY

from ..kernels.device import Body, Call
from . import movement
from .common import ONE_OF_EACH_SIZE
from .planting import BLOCK, VECTOR, Faults, Planted, correct, each, editing, reading, spoil, with_attr

_last_wrong = editing(lambda rows: spoil(rows[-1:, -1:]))


def _taking_inputs(choose: Callable[[list[str]], list[str]]) -> Body:
    def body(call: Call) -> None:
        call.x = {name: call.x[name] for name in choose(list(call.x))}
        correct(call)

    return body


def _one_after_another(call: Call) -> None:
    call.outputs[0].flat[:] = np.concatenate([values.ravel() for values in call.x.values()])


def _second_is_dense(call: Call) -> None:
    """Only the first input's description is looked at."""
    tensor = call.p["input1"]
    call.x["input1"] = tensor.like(tensor.shape).view(call.memory["input1"])
    correct(call)


def _concat() -> Faults:
    def has_inputs(count: int, p: Problem) -> bool:
        return len(p.inputs) == count

    def up_to_an_empty_one(call: Call) -> None:
        sizes = [values.size for values in call.x.values()]
        _taking_inputs(lambda names: names[: sizes.index(0, 1)] if 0 in sizes[1:] else names)(call)

    def second_has_gaps(p: Problem) -> bool:
        return "input1" in p.inputs and not p["input1"].dense

    yield from each(ANY, "attribute", "axis is ignored", _one_after_another)
    yield Planted("input order", "input10 comes before input2", _taking_inputs(sorted))
    yield Planted("index wraps", f"only {BLOCK} inputs are read", _taking_inputs(lambda names: names[:BLOCK]))
    yield Planted("short cut", "an empty input ends the list", up_to_an_empty_one)
    yield Planted("offset", "of input1 is ignored", _second_is_dense, second_has_gaps, layout=True)
    for count in (1, 2, 3, 4, 5):
        yield Planted("one path", f"for {count} inputs", _last_wrong, partial(has_inputs, count))


def _keeps_shape_backwards(p: Problem) -> bool:
    """Then no check of the shape betrays a kernel that applies the inverse permutation."""
    inverse = np.argsort([axis % p["input"].rank for axis in p.attrs["axes"]])
    return tuple(p["input"].shape[axis] for axis in inverse) == p["output"].shape


def _transpose() -> Faults:
    def moves_channels(count: int, side: str, p: Problem) -> bool:
        moves_rows = p["input"].rank > 1 and p.attrs["axes"][-1] not in (-1, p["input"].rank - 1)
        return moves_rows and p[side].width == count and p[side].size > VECTOR * count

    def has_whole_tiles(p: Problem) -> bool:
        return p["input"].width % 64 == p["output"].width % 64 == 0 and p["input"].width != p["output"].width

    backwards = with_attr("axes", lambda axes: np.argsort([axis % len(axes) for axis in axes]).tolist())
    yield from each(ANY, "attribute", "axes are applied backwards", backwards, _keeps_shape_backwards)
    yield from each(ANY, "short cut", "an unchanged shape is copied", _one_after_another, _keeps_shape)
    yield from each(ONE_OF_EACH_SIZE, "one path", "for whole tiles", _last_wrong, has_whole_tiles)
    for side in ("input", "output"):
        for count in (2, 3, 4, 8):
            detail, when = f"for an {side} of {count} channels", partial(moves_channels, count, side)
            yield from each(ONE_OF_EACH_SIZE, "one path", detail, _last_wrong, when)
    for rank in range(1, 7):
        yield Planted("one path", f"for rank {rank}", _last_wrong, partial(_has_rank, rank))


def _keeps_shape(p: Problem) -> bool:
    return p["input"].shape == p["output"].shape


def _has_rank(rank: int, p: Problem) -> bool:
    return p["input"].rank == rank


def _reshape() -> Faults:
    def by_columns(call: Call) -> None:
        call.write([call.x["input"].reshape(call.p["output"].shape, order="F")])

    def both_have_gaps(p: Problem) -> bool:
        return (
            all(tensor.row_padding for tensor in p.tensors.values()) and p["input"].width != p["output"].width
        )

    yield from each(ANY, "element order", "the first axis is the fastest", by_columns)
    yield Planted("one path", "for padded rows of two widths", _last_wrong, both_have_gaps, layout=True)


def _broadcast_to() -> Faults:
    def tiling(call: Call) -> None:
        call.write([np.resize(call.x["input"], call.p["output"].shape)])

    def is_as_large_as_a_row(p: Problem) -> bool:
        return p["input"].size == p["output"].width

    first = reading("input", lambda values: values.flat[:1])
    yield from each(ANY, "short cut", "the input is taken for a scalar", first, lambda p: p["input"].size > 1)
    yield from each(ANY, "short cut", "a row is recognised by its size", tiling, is_as_large_as_a_row)
    yield Planted("short cut", "inner axes are tiled like outer ones", tiling, lambda p: p["input"].width > 1)
    yield Planted("one path", "for equal shapes", _last_wrong, _keeps_shape)


_BY_OPERATOR = {
    "concat": _concat,
    "transpose": _transpose,
    "reshape": _reshape,
    "broadcast_to": _broadcast_to,
}


def faults(op: str) -> Faults:
    yield from movement.lost_bits()
    yield from _BY_OPERATOR[op]()
