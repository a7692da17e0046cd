"""Lookups in LiteRT."""

from functools import partial

from opconform.reference import Problem
from opconform.reference.operator import Arrays

from .. import attributes
from ..peer import only_if
from .common import Adapter, single
from .graph import Graph


def _gather(g: Graph, p: Problem, t: Arrays) -> None:
    only_if(not attributes.counts_from_end(p), "LiteRT's GATHER takes no negative index")
    single("GATHER", g, p, t, options="Gather", axis=p.attrs["axis"])


def _hashtable_lookup(g: Graph, p: Problem, t: Arrays) -> None:
    only_if(not p["input"].zero_point, "LiteRT fills a missing row with code 0, whatever the zero point")
    single("HASHTABLE_LOOKUP", g, p, t)


def _one_hot(g: Graph, p: Problem, t: Arrays) -> None:
    only_if(p["output"].dtype != "s16", "LiteRT's ONE_HOT does not take s16")
    only_if(not attributes.counts_from_end(p), "LiteRT's ONE_HOT takes no negative index")
    operands = ("indices", p.attrs["depth"], "on_value", "off_value")
    single("ONE_HOT", g, p, t, operands, "OneHot", axis=p.attrs["axis"] % p["output"].rank)


ADAPTERS: dict[str, Adapter] = {
    "embedding_lookup": partial(single, "EMBEDDING_LOOKUP", operands=("lookups", "input")),
    "gather": _gather,
    "hashtable_lookup": _hashtable_lookup,
    "one_hot": _one_hot,
}
