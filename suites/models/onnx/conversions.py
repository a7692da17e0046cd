"""The .onnx nodes that change the type of each element."""

import math
from dataclasses import replace

from ..build import bind, c_cast, later
from ..graph import Binding, Node, Translate
from ..value import QUANTIZED_AS, Value, need
from .shapes import DTYPES

_FOR_8_BIT_FLOATS = ("saturate", "round_mode")


def _cast(node: Node) -> Binding:
    node.ignore("to", *_FOR_8_BIT_FLOATS)  # the output has that type
    return c_cast(node[0], node.output)


def _cast_like(node: Node) -> Binding:
    node.ignore("input 1")
    return later(_cast(node))


def _quantized(codes: Value, node: Node) -> Value:
    need(math.prod(node[1].shape) == 1, "it has a scale for each channel or block")
    node.ignore("axis", "block_size", "output_dtype", *_FOR_8_BIT_FLOATS)
    if codes.dtype not in QUANTIZED_AS:
        return replace(codes, dtype=f"{codes.dtype} with a scale")
    zero_point = node[2].integer if node.optional(2) else 0
    return replace(codes, dtype=QUANTIZED_AS[codes.dtype], scale=node[1].values.item(), zero_point=zero_point)


def _quantize(node: Node) -> Binding:
    precision = DTYPES.get(node.attr("precision"), node[1].dtype)
    need(precision == "f32", f"it divides in {precision}, not in f32")
    return bind("cast", [node[0]], _quantized(node.output, node))


def _dequantize(node: Node) -> Binding:
    """It multiplies in the output's type. That is one rounding, as in `cast`, if the type holds the scale."""
    need(node.output.dtype in ("f32", node[1].dtype), f"it rounds its scale to {node.output.dtype}")
    return bind("cast", [_quantized(node[0], node)], node.output)


NODES: dict[str, Translate] = {
    "Cast": _cast,
    "CastLike": _cast_like,
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
}
