"""The .tflite nodes of broadcasting arithmetic, comparison and selection, and the simple activations."""

from functools import partial

from ..build import bind, plain, with_its_exponent
from ..graph import Binding, Node, Translate
from .options import activation

_RELATIONS = {
    "EQUAL": "eq",
    "NOT_EQUAL": "ne",
    "LESS": "lt",
    "LESS_EQUAL": "le",
    "GREATER": "gt",
    "GREATER_EQUAL": "ge",
}


def _activated(op: str, node: Node) -> Binding:
    node.ignore("pot_scale_int16")  # only for quantized s16, which has no case
    return bind(op, [node[0], node[1]], node.output, activation=activation(node))


def _select(node: Node) -> Binding:
    """A condition of rank 1 chooses along the first axis."""
    condition, rank = node[0], len(node[1].shape)
    if len(condition.shape) == 1 and rank > 1:
        condition = condition.shaped(*condition.shape, *[1] * (rank - 1))
    return bind("select", [condition, node[1], node[2]], node.output)


NODES: dict[str, Translate] = {
    "ADD": partial(_activated, "add"),
    "SUB": partial(_activated, "sub"),
    "MUL": partial(_activated, "mul"),
    "SQUARE": lambda node: bind("mul", [node[0], node[0]], node.output),
    "MINIMUM": plain("minimum"),
    "MAXIMUM": plain("maximum"),
    "SQUARED_DIFFERENCE": plain("squared_difference"),
    "POW": lambda node: with_its_exponent(bind("pow", [node[0], node[1]], node.output)),
    **{kind: plain("compare", relation=relation) for kind, relation in _RELATIONS.items()},
    "SELECT": _select,
    "SELECT_V2": plain("select"),
    "RELU": plain("clamp", low=0.0),
    "RELU6": plain("clamp", low=0.0, high=6.0),
    "RELU_0_TO_1": plain("clamp", low=0.0, high=1.0),
    "RELU_N1_TO_1": plain("clamp", low=-1.0, high=1.0),
    "LEAKY_RELU": lambda node: bind("leaky_relu", [node[0]], node.output, alpha=node.attr("alpha")),
}
