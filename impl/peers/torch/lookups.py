"""Lookups in PyTorch."""

from typing import Any

import torch

from opconform.reference import Problem, Rejected
from opconform.reference.operators import find

from .. import attributes
from ..copies import Call, Views
from ..peer import only_if
from .common import LIBRARY, Adapter

_BAD_INDEX = ("out of range", "out of DATA bounds", "should be positive")


def _index_select(p: Problem, t: Views) -> Call:
    only_if(not attributes.counts_from_end(p), "PyTorch's index_select takes no negative index")
    table = t["input"]
    indices = t[find(p.op).index_inputs[0]].flatten()
    axis = p.attrs.get("axis", 0) % table.dim()
    output = t["output"].reshape(*table.shape[:axis], len(indices), *table.shape[axis + 1 :])

    def call() -> Any:
        try:
            return torch.index_select(table, axis, indices, out=output)
        except (IndexError, RuntimeError) as error:
            if any(words in str(error) for words in _BAD_INDEX):
                raise Rejected(str(error)) from None
            raise

    return call


def _hashtable_lookup(p: Problem, t: Views) -> Call:
    keys, lookups, hits = t["keys"], t["lookups"], t["hits"].view(torch.bool)
    only_if(len(keys), "PyTorch cannot select from an empty table")
    # The table is a constant, so it can have a last row for misses.
    missing = LIBRARY.scalar(t["input"], attributes.fill_value(p)).expand(1, *t["input"].shape[1:])
    table = torch.cat([t["input"], missing])

    def call() -> None:
        rows = torch.searchsorted(keys, lookups).clamp_(max=len(keys) - 1)
        torch.eq(keys[rows], lookups, out=hits)
        torch.index_select(table, 0, rows.masked_fill_(~hits, len(keys)), out=t["output"])

    return call


def _one_hot(p: Problem, t: Views) -> Call:
    axis, depth = p.attrs["axis"], p.attrs["depth"]
    only_if(depth, "PyTorch cannot scatter along an empty axis")
    only_if(not attributes.counts_from_end(p), "PyTorch's scatter takes no negative index")
    indices = t["indices"].long().unsqueeze(axis)
    on, off = t["on_value"], t["off_value"]

    def call() -> Any:
        inside = indices.clamp(0, depth - 1)
        return t["output"].copy_(off).scatter_(axis, inside, torch.where(inside == indices, on, off))

    return call


ADAPTERS: dict[str, Adapter] = {
    "embedding_lookup": _index_select,
    "gather": _index_select,
    "hashtable_lookup": _hashtable_lookup,
    "one_hot": _one_hot,
}
