"""Operators that pick rows by index."""

import numpy as np

from opconform.reference.dtypes import STORAGE

from ..ir.expression import Expr, where
from ..ir.formula import formula_with
from ..ir.primitives import Gather, Search
from ..ir.program import Lowering, Program
from ..ir.view import View


@formula_with(one_row=True)
def unordered(key: Expr, following: Expr) -> Expr:
    return key >= following


@formula_with(scalar_inputs=2)
def one_hot(index: Expr, position: Expr, on: Expr, off: Expr) -> Expr:
    return where(index.equals(position.to(index.type)), on, off)


@formula_with(scalar_inputs=1)
def from_start(index: Expr, extent: Expr) -> Expr:
    return index + where(index < 0, extent, 0)


def _indices(p: Program, extent: int) -> View:
    """Counted from the start. One that is too negative stays negative."""
    indices = p["indices"]
    if p.attrs["negative_indices"] == "outside":
        return indices
    limit = p.constant(indices.dtype, np.array(extent, STORAGE[indices.dtype]))
    return p.map(from_start, p.temporary(indices.dtype, indices.shape), indices, limit)


def _aligned(output: View, table: View, indices: View, axis: int) -> tuple[View, View, View]:
    """The operands of a gather along an axis of the table, which becomes the depth."""
    table = table.to_end(axis).insert(axis, *indices.shape)
    indices = indices.insert(indices.rank, *output.shape[axis + indices.rank :])
    return output.raw(), table.raw(), indices.broadcast(output.shape)


def _gather_or_reject(p: Program, indices: View, axis: int) -> None:
    output, table = p["output"], p["input"]
    rows = table.shape[axis]
    status = p.status(f"an index is outside 0 .. {rows - 1}")
    if not output.size:
        # There is nothing to copy, but the indices must still be looked at.
        output = p.temporary("u8", indices.shape)
        table = p.zeros("u8", ()).insert(0, rows)
        axis = 0
    p.add(Gather(*_aligned(output, table, indices, axis), status=status.broadcast(output.shape)))


def _embedding_lookup(p: Program) -> None:
    _gather_or_reject(p, p["lookups"], 0)


def _gather(p: Program) -> None:
    axis = p.attrs["axis"] % p["input"].rank
    _gather_or_reject(p, _indices(p, p["input"].shape[axis]), axis)


def _reject_unordered(p: Program, keys: View) -> None:
    """Only once, since keys are constants. A pair out of order gives an index past a table of one row."""
    pairs = keys.size - 1
    wrong = p.map(unordered, p.packed("s32", [pairs]), keys.part(0, 0, pairs), keys.part(0, 1, pairs))
    status = p.status("keys must be strictly ascending").broadcast(wrong.shape)
    p.add(Gather(*_aligned(p.packed("u8", [pairs]), p.zeros("u8", [1]), wrong, 0), status=status))


def _hashtable_lookup(p: Program) -> None:
    keys, lookups = p["keys"], p["lookups"]
    if keys.size > 1:
        _reject_unordered(p, keys)
    positions = p.temporary("s32", lookups.shape)
    p.add(Search(positions, keys.insert(0, lookups.size), lookups, p["hits"]))
    _, zero_point = p.problem["input"].quantization
    p.add(Gather(*_aligned(p["output"], p["input"], positions, 0), fill=zero_point))


def _one_hot(p: Program) -> None:
    output = p["output"].raw()
    if not output.size:
        return
    axis = p.attrs["axis"] % output.rank
    classes = p.constant("s32", np.arange(p.attrs["depth"], dtype="i4")).insert(1, *output.shape[axis + 1 :])
    indices = _indices(p, p.attrs["depth"]).insert(axis, 1)
    p.map(one_hot, output, indices, classes, p["on_value"].raw(), p["off_value"].raw())


LOWERINGS: dict[str, Lowering] = {
    "embedding_lookup": _embedding_lookup,
    "gather": _gather,
    "hashtable_lookup": _hashtable_lookup,
    "one_hot": _one_hot,
}
