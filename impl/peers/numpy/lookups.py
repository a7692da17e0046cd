"""Lookups in numpy."""

from functools import partial

import numpy as np

from opconform.reference import Problem
from opconform.reference.operators import find

from .. import attributes
from ..copies import Call, Views
from ..peer import only_if
from .common import Adapter


def _take(p: Problem, t: Views) -> Call:
    indices = t[find(p.op).index_inputs[0]].astype(np.intp)
    # The default mode works in a copy of the output.
    mode = "wrap" if attributes.counts_from_end(p) else "clip"
    return partial(np.take, t["input"], indices, p.attrs.get("axis", 0), t["output"], mode)


def _hashtable_lookup(p: Problem, t: Views) -> Call:
    keys, lookups, hits = t["keys"], t["lookups"], t["hits"].view(bool)
    only_if(keys.size, "numpy cannot take from an empty table")
    fill = attributes.fill_value(p)

    def call() -> None:
        rows = np.searchsorted(keys, lookups)
        np.equal(keys.take(rows, mode="clip"), lookups, out=hits)
        np.take(t["input"], rows, 0, t["output"], "clip")
        t["output"][~hits] = fill

    return call


def _one_hot(p: Problem, t: Views) -> Call:
    depth = p.attrs["depth"]
    indices = t["indices"][None]  # `nonzero` takes no scalar
    output = np.moveaxis(t["output"], p.attrs["axis"], -1)[None]
    least = -depth if attributes.counts_from_end(p) else 0

    def call() -> None:
        output[...] = t["off_value"]
        inside = np.nonzero((indices >= least) & (indices < depth))
        output[(*inside, indices[inside])] = t["on_value"]

    return call


ADAPTERS: dict[str, Adapter] = {
    "embedding_lookup": _take,
    "gather": _take,
    "hashtable_lookup": _hashtable_lookup,
    "one_hot": _one_hot,
}
