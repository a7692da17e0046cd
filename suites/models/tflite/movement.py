"""The .tflite nodes that only move data."""

from collections.abc import Sequence
from functools import partial

from opconform.reference.operators.slicing import MASKS

from ..build import bind, pad_value
from ..graph import Binding, Node, Translate
from ..value import need


def _pairs(numbers: Sequence[int]) -> list[list[int]]:
    return [[before, after] for before, after in zip(numbers[::2], numbers[1::2], strict=True)]


def _hashtable_lookup(node: Node) -> Binding:
    need(not node[2].zero_point, "it fills a miss with code 0, not with the zero point")
    return bind("hashtable_lookup", node.every_input(), *node.every_output())


def _one_hot(node: Node) -> Binding:
    inputs = [node[0], node[2].shaped(), node[3].shaped()]
    return bind("one_hot", inputs, node.output, depth=node[1].integer, axis=node.attr("axis"))


def _strided_slice(node: Node) -> Binding:
    begin, end, strides = (node[i].integers for i in (1, 2, 3))
    if node.attr("offset"):
        end = [start + length for start, length in zip(begin, end, strict=True)]
    # LiteRT takes the first element there, and TensorFlow the one at `begin`.
    opened = node.attr("begin_mask") & node.attr("shrink_axis_mask")
    need(not any(start for i, start in enumerate(begin) if opened >> i & 1), "it masks a shrunk axis's index")
    masks = {mask: node.attr(mask) for mask in MASKS if node.attr(mask)}
    return bind("strided_slice", [node[0]], node.output, begin=begin, end=end, strides=strides, **masks)


def _slice(node: Node) -> Binding:
    begin = node[1].integers
    axes = zip(begin, node[2].integers, node[0].shape, strict=True)
    end = [extent if size == -1 else start + size for start, size, extent in axes]
    return bind("strided_slice", [node[0]], node.output, begin=begin, end=end, strides=[1] * len(end))


def _pad(node: Node) -> Binding:
    value = 0.0
    if fill := node.optional(2):
        need(fill.quantized_axis is None, "its value has a scale for each channel")
        value = (fill.values.item() - (fill.zero_point or 0)) * (fill.scale or 1)
    paddings = _pairs(node[1].integers)
    return bind("pad", [node[0]], node.output, paddings=paddings, value=pad_value(value, node[0]))


def _mirror_pad(node: Node) -> Binding:
    mode = {0: "reflect", 1: "symmetric"}[node.attr("mode")]
    return bind("pad", [node[0]], node.output, paddings=_pairs(node[1].integers), mode=mode)


def _split(node: Node) -> Binding:
    node.ignore("num_splits")  # it has so many outputs
    axis, count = node[0].integer, len(node.outputs)
    sizes = [node[1].shape[axis] // count] * count
    return bind("split", [node[1]], *node.every_output(), sizes=sizes, axis=axis)


def _split_v(node: Node) -> Binding:
    node.ignore("num_splits")
    return bind("split", [node[0]], *node.every_output(), sizes=node[1].integers, axis=node[2].integer)


def _unpack(node: Node) -> Binding:
    node.ignore("num")
    axis, piece = node.attr("axis"), list(node[0].shape)
    piece[axis] = 1
    outputs = [output.shaped(*piece) for output in node.every_output()]
    return bind("split", [node[0]], *outputs, sizes=[1] * len(outputs), axis=axis)


def _blocks(op: str, node: Node) -> Binding:
    return bind(op, [node[0]], node.output, block_size=node.attr("block_size"))


def _batches(op: str, margins: str, node: Node) -> Binding:
    attrs = {"block_shape": node[1].integers, margins: _pairs(node[2].integers)}
    return bind(op, [node[0]], node.output, **attrs)


NODES: dict[str, Translate] = {
    "EMBEDDING_LOOKUP": lambda node: bind("embedding_lookup", [node[1], node[0]], node.output),
    "GATHER": lambda node: bind("gather", [node[0], node[1]], node.output, axis=node.attr("axis")),
    "HASHTABLE_LOOKUP": _hashtable_lookup,
    "ONE_HOT": _one_hot,
    "STRIDED_SLICE": _strided_slice,
    "SLICE": _slice,
    "PAD": _pad,
    "PADV2": _pad,
    "MIRROR_PAD": _mirror_pad,
    "SPLIT": _split,
    "SPLIT_V": _split_v,
    "UNPACK": _unpack,
    "SPACE_TO_DEPTH": partial(_blocks, "space_to_depth"),
    "DEPTH_TO_SPACE": partial(_blocks, "depth_to_space"),
    "SPACE_TO_BATCH_ND": partial(_batches, "space_to_batch", "paddings"),
    "BATCH_TO_SPACE_ND": partial(_batches, "batch_to_space", "crops"),
}
