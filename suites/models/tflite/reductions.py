"""The .tflite nodes that reduce along axes, or normalize by such a reduction."""

from functools import partial

from ..build import bind, plain
from ..graph import Binding, Node, Translate


def _reduce(op: str, node: Node) -> Binding:
    return bind(op, [node[0]], node.output, axes=node[1].integers, keep_dims=bool(node.attr("keep_dims")))


def _arg_extreme(op: str, node: Node) -> Binding:
    node.ignore("output_type")  # the output has it
    return bind(op, [node[0]], node.output.narrowed(), axis=node[1].integer)


NODES: dict[str, Translate] = {
    "MEAN": partial(_reduce, "reduce_mean"),
    "SUM": partial(_reduce, "reduce_sum"),
    "REDUCE_PROD": partial(_reduce, "reduce_prod"),
    "REDUCE_MIN": partial(_reduce, "reduce_min"),
    "REDUCE_MAX": partial(_reduce, "reduce_max"),
    "ARG_MIN": partial(_arg_extreme, "arg_min"),
    "ARG_MAX": partial(_arg_extreme, "arg_max"),
    "TOPK_V2": lambda node: bind("top_k", [node[0]], *node.every_output(), k=node[1].integer),
    "SOFTMAX": lambda node: bind("softmax", [node[0]], node.output, beta=node.attr("beta")),
    "LOG_SOFTMAX": plain("log_softmax"),
}
