"""Softmax and the norms as ONNX nodes."""

from functools import partial

import numpy as np

from opconform.reference import Problem
from opconform.reference.operator import Arrays

from .. import attributes
from ..peer import only_if
from .common import TO_NCHW, Adapter, narrow_output, wide_input
from .graph import TRANSFORMER_OPSET, Graph


def _instance_norm(g: Graph, p: Problem, t: Arrays) -> None:
    operands = g.input(t["input"].transpose(TO_NCHW)), g.constant(t["gamma"]), g.constant(t["beta"])
    result = g("InstanceNormalization", *operands, epsilon=float(p.attrs["epsilon"]))
    g.output(result, t["output"].transpose(TO_NCHW))


def _exponential(op: str, g: Graph, p: Problem, t: Arrays) -> None:
    axis, beta = p.attrs["axis"], p.attrs["beta"]
    if beta == 1:
        g.output(g(op, g.input(t["input"]), axis=axis), t["output"])
    else:
        scaled = g("Mul", wide_input(g, t["input"]), g.constant(beta, "f4"))
        narrow_output(g, g(op, scaled, axis=axis), t["output"])


def _row_norm(op: str, g: Graph, p: Problem, t: Arrays) -> None:
    g.opset = TRANSFORMER_OPSET
    shape = attributes.normalized_shape(p)
    only_if(all(shape), "ONNX Runtime normalizes no empty rows")
    gamma = t["gamma"] if "gamma" in t else np.ones(shape, t["input"].dtype)  # ONNX's is not optional
    operands = [g.input(t["input"]), g.constant(gamma), *([g.constant(t["beta"])] if "beta" in t else [])]
    g.output(g(op, *operands, axis=p.attrs["axis"], epsilon=float(p.attrs["epsilon"])), t["output"])


ADAPTERS: dict[str, Adapter] = {
    "instance_norm": _instance_norm,
    "softmax": partial(_exponential, "Softmax"),
    "log_softmax": partial(_exponential, "LogSoftmax"),
    "layer_norm": partial(_row_norm, "LayerNormalization"),
    "rms_norm": partial(_row_norm, "RMSNormalization"),
}
