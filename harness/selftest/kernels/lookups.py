"""Kernels that are steered by a tensor of indices."""

import numpy as np

from opconform.reference import Problem, Rejected
from opconform.reference.dtypes import Array, bits
from opconform.reference.operator import Arrays

from .methods import Method, NumpyKernel, Results


def _counted(p: Problem, indices: Array, extent: int) -> Array:
    from_end = p.attrs.get("negative_indices") == "from_end"
    return np.asarray(indices + (indices < 0) * extent, indices.dtype) if from_end else indices


def _gather(p: Problem, x: Arrays, method: Method) -> Results:
    table, indices = x.values()
    axis = p.attrs.get("axis", 0) % table.ndim
    indices = _counted(p, indices, table.shape[axis])
    if (bits(indices) >= table.shape[axis]).any():  # as unsigned, a negative index is too large
        raise Rejected("an index is out of range")
    return np.asarray(table[(slice(None),) * axis + (indices,)])


def _hashtable_lookup(p: Problem, x: Arrays, method: Method) -> Results:
    if (np.diff(x["keys"].astype("i8")) <= 0).any():
        raise Rejected("the keys do not ascend")
    row_of = {key: row for row, key in enumerate(x["keys"].tolist())}
    # A miss takes row -1, which is the blank one.
    rows = np.array([row_of.get(key, -1) for key in x["lookups"].tolist()], int)
    blank = np.full((1, *x["input"].shape[1:]), p["input"].zero_point or 0, x["input"].dtype)
    return [np.concatenate([x["input"], blank])[rows], rows >= 0]


def _one_hot(p: Problem, x: Arrays, method: Method) -> Results:
    axis = p.attrs["axis"]
    indices = _counted(p, x["indices"], p.attrs["depth"])
    hot = np.indices(p["output"].shape, sparse=True)[axis] == np.expand_dims(indices, axis)
    return np.asarray(np.stack([x["off_value"], x["on_value"]])[hot.astype(int)])


KERNELS: dict[str, NumpyKernel] = {
    "embedding_lookup": _gather,
    "gather": _gather,
    "hashtable_lookup": _hashtable_lookup,
    "one_hot": _one_hot,
}
