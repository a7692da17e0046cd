"""Tells the nodes that compute on data from those that only compute shapes, which runtimes fold away."""

import math

from opconform.reference.tensor import MAX_RANK

from .graph import Graph, Node
from .value import MAX_CONSTANT, Value

_INDEX_TYPES = ("s32", "s64", "bool")


def computing_nodes(graph: Graph) -> list[Node]:
    shapes: set[str] = set()  # the names of the tensors that folded nodes give
    computing = []
    for node in graph.nodes:
        if node.kind in graph.measures or (node.kind in graph.shape_arithmetic and _on_shapes(node, shapes)):
            shapes.update(value.name for value in node.outputs)
        else:
            computing.append(node)
    return computing


def _is_small(value: Value) -> bool:
    """Floats come up in shapes only as a factor for each axis. More of them are a mask or weights."""
    limit = MAX_CONSTANT if value.dtype in _INDEX_TYPES else MAX_RANK
    return math.prod(value.known_shape or ()) <= limit


def _on_shapes(node: Node, shapes: set[str]) -> bool:
    """Whether it makes small tensors from shapes and constants, or from constant indices alone."""
    inputs = [value for value in node.inputs if value]
    constants = [value for value in inputs if value.name not in shapes]
    if not inputs or not all(value.load for value in constants):
        return False
    about_shapes = len(constants) < len(inputs) or all(value.dtype in _INDEX_TYPES for value in inputs)
    return about_shapes and all(map(_is_small, [*inputs, *node.outputs]))
