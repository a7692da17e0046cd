"""The .tflite nodes that join tensors, or give one another shape."""

from functools import partial

from ..build import bind, to_output_shape
from ..graph import Binding, Node, Translate

# The converter has worked out the output's shape from these.
_reshape = partial(to_output_shape, "reshape", ("input 1", "new_shape", "squeeze_dims"))


def _pack(node: Node) -> Binding:
    node.ignore("values_count")  # it has so many inputs
    axis, piece = node.attr("axis"), list(node.output.shape)
    piece[axis] = 1
    return bind("concat", [value.shaped(*piece) for value in node.every_input()], node.output, axis=axis)


def _fill(node: Node) -> Binding:
    node.ignore("input 0")
    return bind("broadcast_to", [node[1]], node.output, shape=list(node.output.shape))


NODES: dict[str, Translate] = {
    "CONCATENATION": lambda node: bind("concat", node.every_input(), node.output, axis=node.attr("axis")),
    "PACK": _pack,
    "TRANSPOSE": lambda node: bind("transpose", [node[0]], node.output, axes=node[1].integers),
    **dict.fromkeys(("RESHAPE", "SQUEEZE", "EXPAND_DIMS"), _reshape),
    "BROADCAST_TO": partial(to_output_shape, "broadcast_to", ("input 1",)),
    "FILL": _fill,
}
