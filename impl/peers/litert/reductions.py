"""Reductions and selections in LiteRT."""

from functools import partial

from ai_edge_litert import schema_py_generated as schema

from opconform.reference import Problem
from opconform.reference.operator import Arrays

from ..peer import without_nan
from .common import Adapter, single
from .graph import Graph


def _reduce(op: str, g: Graph, p: Problem, t: Arrays) -> None:
    single(op, g, p, t, ("input", p.attrs["axes"]), "Reducer", keepDims=p.attrs["keep_dims"])


def _extreme(op: str, g: Graph, p: Problem, t: Arrays) -> None:
    without_nan(t["input"])
    _reduce(op, g, p, t)


def _arg_extreme(op: str, options: str, g: Graph, p: Problem, t: Arrays) -> None:
    without_nan(t["input"])
    single(op, g, p, t, ("input", p.attrs["axis"]), options, outputType=schema.TensorType.INT32)


def _top_k(g: Graph, p: Problem, t: Arrays) -> None:
    without_nan(t["input"])
    single("TOPK_V2", g, p, t, ("input", p.attrs["k"]))


ADAPTERS: dict[str, Adapter] = {
    "reduce_mean": partial(_reduce, "MEAN"),
    "reduce_sum": partial(_reduce, "SUM"),
    "reduce_prod": partial(_reduce, "REDUCE_PROD"),
    "reduce_min": partial(_extreme, "REDUCE_MIN"),
    "reduce_max": partial(_extreme, "REDUCE_MAX"),
    "arg_min": partial(_arg_extreme, "ARG_MIN", "ArgMin"),
    "arg_max": partial(_arg_extreme, "ARG_MAX", "ArgMax"),
    "top_k": _top_k,
}
