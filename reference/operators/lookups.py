"""Movement that is steered by a tensor of indices."""

from typing import ClassVar, Literal

import numpy as np

from ..conventions import Conventions
from ..dtypes import ANY, INDEX, S32, Array
from ..errors import Rejected, require
from ..expected import Expected
from ..operator import Arrays, Attribute, Operator, Problem
from ..tensor import Tensor
from .axes import axis_of, require_rank

NEGATIVE_INDICES = {"negative_indices": Attribute(Literal["outside", "from_end"], "outside", ("from_end",))}


def _from_start(p: Problem, indices: Array, extent: int) -> Array:
    if p.attrs["negative_indices"] == "outside":
        return indices
    return np.where((-extent <= indices) & (indices < 0), indices.astype("i8") % max(extent, 1), indices)


def _take(table: Array, indices: Array, axis: int) -> Expected:
    extent = table.shape[axis]
    if ((indices < 0) | (indices >= extent)).any():
        raise Rejected(f"an index is outside 0 .. {extent - 1}")
    return Expected.moved(np.take(table, indices, axis))


class _Lookup(Operator):
    family = "lookups"
    constant_inputs: ClassVar[tuple[str, ...]] = ("input",)

    def operands(self, p: Problem, x: Arrays, index: tuple[int, ...]) -> dict[str, Array]:
        (name,) = self.index_inputs
        axis = p.attrs.get("axis", 0) % p["input"].rank
        return {name: x[name][index[axis : axis + x[name].ndim]]}

    def bytes_read(self, p: Problem) -> int:
        unread = max(0, p["input"].nbytes - p["output"].nbytes)
        return super().bytes_read(p) - unread


class EmbeddingLookup(_Lookup):
    """`output[i] = input[lookups[i]]`, for an `input` of rank 2 or more and `lookups` of rank 1. A lookup
    outside the table is rejected at run time."""

    name = "embedding_lookup"
    inputs = {"input": ANY, "lookups": INDEX}
    index_inputs = ("lookups",)
    flat_tensors = ("lookups",)

    def infer(self, p: Problem) -> Tensor:
        require(p["input"].rank >= 2, "input must have rank 2 or more")
        require_rank("lookups", p["lookups"], 1)
        return p["input"].like(p["lookups"].shape + p["input"].shape[1:])

    def golden(self, p: Problem, x: Arrays, conventions: Conventions) -> Expected:
        return _take(x["input"], x["lookups"], 0)


class Gather(_Lookup):
    """`numpy.take` along `axis`. An index outside `0 .. n-1` is rejected at run time. With `"from_end"`, as
    in ONNX, one within `-n .. -1` counts from the end instead."""

    name = "gather"
    inputs = {"input": ANY, "indices": INDEX}
    index_inputs = ("indices",)
    attrs = {"axis": Attribute(int, 0)} | NEGATIVE_INDICES

    def infer(self, p: Problem) -> Tensor:
        shape, axis = p["input"].shape, axis_of(p.attrs["axis"], p["input"].rank)
        return p["input"].like(shape[:axis] + p["indices"].shape + shape[axis + 1 :])

    def golden(self, p: Problem, x: Arrays, conventions: Conventions) -> Expected:
        axis = p.attrs["axis"]
        return _take(x["input"], _from_start(p, x["indices"], p["input"].shape[axis]), axis)


class HashtableLookup(_Lookup):
    """For each lookup, `output` has the row of `input` whose key matches, or else zeros (the zero point
    if quantized), and `hits` (u8) has 1 or 0. `lookups` and `keys` have rank 1. Keys that do not strictly
    ascend are rejected at run time."""

    name = "hashtable_lookup"
    inputs = {"lookups": S32, "keys": S32, "input": ANY}
    outputs = ("output", "hits")
    index_inputs = ("lookups",)
    constant_inputs = ("keys", "input")
    flat_tensors = ("lookups", "keys", "hits")

    def infer(self, p: Problem) -> dict[str, Tensor]:
        require_rank("lookups", p["lookups"], 1)
        require_rank("keys", p["keys"], 1)
        require(p["input"].shape[:1] == p["keys"].shape, "input must have one row for each key")
        count = p["lookups"].shape
        return {"output": p["input"].like(count + p["input"].shape[1:]), "hits": Tensor("u8", count)}

    def golden(self, p: Problem, x: Arrays, conventions: Conventions) -> dict[str, Expected]:
        keys, lookups = x["keys"], x["lookups"]
        if (keys[1:] <= keys[:-1]).any():
            raise Rejected("keys must be strictly ascending")
        hits = np.isin(lookups, keys)
        output = np.full(p["output"].shape, p["input"].quantization[1], x["input"].dtype)
        output[hits] = x["input"][np.searchsorted(keys, lookups[hits])]
        return {"output": Expected.moved(output), "hits": Expected.exactly(hits.astype("u1"))}


class OneHot(Operator):
    """A new axis of extent `depth` holds the scalar `on_value` at each index and `off_value` elsewhere.
    An index out of range gives all off. `negative_indices` is as in `gather`."""

    name = "one_hot"
    family = "lookups"
    inputs = {"indices": INDEX, "on_value": ANY, "off_value": ANY}
    index_inputs = ("indices",)
    constant_inputs = ("on_value", "off_value")
    attrs = {"depth": Attribute(int), "axis": Attribute(int, -1)} | NEGATIVE_INDICES
    flat_tensors = ("on_value", "off_value")

    def infer(self, p: Problem) -> Tensor:
        require_rank("on_value", p["on_value"], 0)
        require_rank("off_value", p["off_value"], 0)
        same_type = p["on_value"].like(()) == p["off_value"].like(())
        require(same_type, "on_value and off_value must share dtype and quantization")
        require(0 <= p.attrs["depth"] < 2**31, "depth must be within 0 .. 2^31 - 1")
        shape, axis = p["indices"].shape, axis_of(p.attrs["axis"], p["indices"].rank + 1)
        return p["on_value"].like((*shape[:axis], p.attrs["depth"], *shape[axis:]))

    def golden(self, p: Problem, x: Arrays, conventions: Conventions) -> Expected:
        indices = _from_start(p, x["indices"], p.attrs["depth"])
        hot = np.moveaxis(indices[..., None] == np.arange(p.attrs["depth"]), -1, p.attrs["axis"])
        return Expected.moved(np.where(hot, x["on_value"], x["off_value"]))


OPERATORS = (EmbeddingLookup(), Gather(), HashtableLookup(), OneHot())
