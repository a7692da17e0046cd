"""Which case each kind of .tflite node is. An option that a node leaves out is 0."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from opconform.reference.dtypes import QUANTIZED
from opconform.reference.operators.slicing import MASKS

from ..case import Case
from ..literals import spell
from .build import as_rows, bias_for, c_cast, case, matrix_product, pairs, plain
from .graph import QUANTIZED_AS, Node, Translate, Value, need

_ACTIVATIONS = {0: "none", 1: "relu", 3: "relu6"}
_CODES = {quantized: codes for codes, quantized in QUANTIZED_AS.items()}


def _option(node: Node, name: str) -> int:
    first, *rest = name.split("_")
    return int(node.attrs.get(first + "".join(map(str.title, rest)), 0))


def _refuse(node: Node, *options: str) -> None:
    for name in options:
        need(not _option(node, name), f"it sets {name}")


def _activation(node: Node) -> str:
    number = _option(node, "fused_activation_function")
    need(number in _ACTIVATIONS, "its activation is not none, relu or relu6")
    return _ACTIVATIONS[number]


def _codes(value: Value) -> Value:
    return Value(_CODES.get(value.dtype, value.dtype), value.shape)


def _gather(node: Node) -> Case:
    _refuse(node, "batch_dims")
    return case("gather", [node[0], node[1].as_indices()], node.outputs, axis=_option(node, "axis"))


def _one_hot(node: Node) -> Case:
    inputs = [node[0].as_indices(), node[2].shaped(), node[3].shaped()]
    return case("one_hot", inputs, node.outputs, depth=node[1].integer, axis=_option(node, "axis"))


def _strided_slice(node: Node) -> Case:
    begin, end, strides = (node[i].integers for i in (1, 2, 3))
    if _option(node, "offset"):
        end = [start + length for start, length in zip(begin, end, strict=True)]
    masks = {mask: _option(node, mask) for mask in MASKS if _option(node, mask)}
    return case("strided_slice", [node[0]], node.outputs, begin=begin, end=end, strides=strides, **masks)


def _slice(node: Node) -> Case:
    begin = node[1].integers
    axes = zip(begin, node[2].integers, node[0].shape, strict=True)
    end = [extent if size == -1 else start + size for start, size, extent in axes]
    return case("strided_slice", [node[0]], node.outputs, begin=begin, end=end, strides=[1] * len(end))


def _pad(node: Node) -> Case:
    value = 0.0
    if fill := node.optional(2):
        value = (fill.values.item() - (fill.zero_point or 0)) * (fill.scale or 1)
    literal = spell(np.array(value, "f8"))[0]
    return case("pad", [node[0]], node.outputs, paddings=pairs(node[1].integers), value=literal)


def _mirror_pad(node: Node) -> Case:
    mode = ("reflect", "symmetric")[_option(node, "mode")]
    return case("pad", [node[0]], node.outputs, paddings=pairs(node[1].integers), mode=mode)


def _split(node: Node) -> Case:
    axis, count = node[0].integer, len(node.outputs)
    return case("split", [node[1]], node.outputs, sizes=[node[1].shape[axis] // count] * count, axis=axis)


def _split_v(node: Node) -> Case:
    return case("split", [node[0]], node.outputs, sizes=node[1].integers, axis=node[2].integer)


def _unpack(node: Node) -> Case:
    outputs = [replace(output, known_shape=None) for output in node.outputs]
    return case("split", [node[0]], outputs, sizes=[1] * len(outputs), axis=_option(node, "axis"))


def _blocks(op: str, node: Node) -> Case:
    return case(op, [node[0]], node.outputs, block_size=_option(node, "block_size"))


def _batches(op: str, margins: str, node: Node) -> Case:
    return case(
        op, [node[0]], node.outputs, block_shape=node[1].integers, **{margins: pairs(node[2].integers)}
    )


def _div(node: Node) -> Case:
    _refuse(node, "fused_activation_function")
    return case("div", [node[0], node[1]], node.outputs)


def _reduce(op: str, node: Node) -> Case:
    return case(
        op, [node[0]], node.outputs, axes=node[1].integers, keep_dims=bool(_option(node, "keep_dims"))
    )


def _arg_extreme(op: str, node: Node) -> Case:
    return case(op, [node[0]], [node.output.as_indices()], axis=node[1].integer)


def _fully_connected(node: Node) -> list[Case]:
    """A hybrid node gives its three stages too."""
    _refuse(node, "weights_format")
    units, depth = node[1].shape
    inputs, output = [node[0], node[1], node.optional(2) or bias_for(node[0], units)], as_rows(node.output)
    if node[0].dtype != "f32" or node[1].dtype not in QUANTIZED:
        return [case("fully_connected", inputs, [output], activation=_activation(node))]
    _refuse(node, "asymmetric_quantize_inputs")
    rows = math.prod(node[0].shape) // depth
    sums, scales = Value("s32", (rows, units)), Value("f32", (rows,))
    return [
        case("fully_connected_hybrid", inputs, [output], activation=_activation(node)),
        case("quantize_symmetric", [node[0].shaped(rows, depth)]),
        case("matmul_s8", [Value("s8", (rows, depth)), _codes(node[1])]),
        case("multiply_scale_factor", [sums, scales], [output], multiplier=node[1].scale),
    ]


def _batch_matmul(node: Node) -> Case:
    _refuse(node, "adj_x")
    if node.output.dtype == "s32" and not (node[0].zero_point or node[1].zero_point):
        node = replace(node, inputs=[_codes(node[0]), _codes(node[1])])
    return matrix_product(node, transposed=bool(_option(node, "adj_y")))


def _transpose_conv(node: Node) -> Case:
    _refuse(node, "fused_activation_function")
    return case(
        "transpose_conv",
        [node[2], node[1], node.optional(3) or bias_for(node[2], node[1].shape[0])],
        node.outputs,
        strides=[_option(node, "stride_h"), _option(node, "stride_w")],
        padding=("same", "valid")[_option(node, "padding")],
    )


MAPPINGS: dict[str, Translate] = {
    "EMBEDDING_LOOKUP": lambda node: case("embedding_lookup", [node[1], node[0]], node.outputs),
    "GATHER": _gather,
    "HASHTABLE_LOOKUP": plain("hashtable_lookup"),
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
    "CAST": lambda node: c_cast(_codes(node[0]), _codes(node.output)),  # it ignores quantization
    "QUANTIZE": plain("cast"),
    "DEQUANTIZE": plain("cast"),
    "NEG": plain("neg"),
    "PRELU": plain("prelu"),
    "DIV": _div,
    "LOGICAL_AND": plain("logical_and"),
    "LOGICAL_OR": plain("logical_or"),
    "LOGICAL_NOT": plain("logical_not"),
    "MEAN": partial(_reduce, "reduce_mean"),
    "SUM": partial(_reduce, "reduce_sum"),
    "REDUCE_PROD": partial(_reduce, "reduce_prod"),
    "REDUCE_MIN": partial(_reduce, "reduce_min"),
    "REDUCE_MAX": partial(_reduce, "reduce_max"),
    "ARG_MIN": partial(_arg_extreme, "arg_min"),
    "ARG_MAX": partial(_arg_extreme, "arg_max"),
    "TOPK_V2": lambda node: case("top_k", [node[0]], node.outputs, k=node[1].integer),
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _batch_matmul,
    "RNN": lambda node: case("rnn", [node[i] for i in range(5)], node.outputs, activation=_activation(node)),
    "TRANSPOSE_CONV": _transpose_conv,
}
