"""Reductions and selections as ONNX nodes."""

from functools import partial

from opconform.reference import Problem
from opconform.reference.dtypes import QUANTIZED
from opconform.reference.operator import Arrays

from .. import attributes
from ..peer import only_if, without_nan
from .common import Adapter
from .graph import Graph


def _reduced(op: str, g: Graph, p: Problem, value: str) -> str:
    axes = g.constant(attributes.reduced_axes(p), "i8")
    return g(op, value, axes, keepdims=p.attrs["keep_dims"], noop_with_empty_axes=1)


def _accumulate(op: str, g: Graph, p: Problem, t: Arrays) -> None:
    only_if(p["input"].dtype not in QUANTIZED, "ONNX has no quantized reductions")
    g.output(_reduced(op, g, p, g.input(t["input"])), t["output"])


def _extreme(op: str, g: Graph, p: Problem, t: Arrays) -> None:
    without_nan(t["input"])
    g.output(_reduced(op, g, p, g.input(t["input"])), t["output"])


def _arg_extreme(op: str, g: Graph, p: Problem, t: Arrays) -> None:
    without_nan(t["input"])
    g.output(g(op, g.input(t["input"]), axis=p.attrs["axis"], keepdims=0), t["output"], "i8")


def _top_k(g: Graph, p: Problem, t: Arrays) -> None:
    without_nan(t["input"])
    values, indices = g.results("TopK", 2, g.input(t["input"]), g.constant([p.attrs["k"]], "i8"))
    g.output(values, t["values"])
    g.output(indices, t["indices"], "i8")


ADAPTERS: dict[str, Adapter] = {
    "reduce_mean": partial(_accumulate, "ReduceMean"),
    "reduce_sum": partial(_accumulate, "ReduceSum"),
    "reduce_prod": partial(_accumulate, "ReduceProd"),
    "reduce_min": partial(_extreme, "ReduceMin"),
    "reduce_max": partial(_extreme, "ReduceMax"),
    "arg_min": partial(_arg_extreme, "ArgMin"),
    "arg_max": partial(_arg_extreme, "ArgMax"),
    "top_k": _top_k,
}
