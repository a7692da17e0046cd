"""Which case each kind of .onnx node is. Images are NCHW there, and become NHWC."""

from dataclasses import replace
from functools import partial

import numpy as np

from ..case import Case
from ..literals import spell
from .build import bias_for, c_cast, case, matrix_product, plain
from .graph import QUANTIZED_AS, Node, Translate, Value, need


def _require(node: Node, **defaults: object) -> None:
    """These attributes must have their defaults."""
    for name, default in defaults.items():
        need(node.attrs.get(name, default) == default, f"its {name} is not {default}")


def _integers(node: Node, position: int, name: str) -> list[int]:
    """Later operator sets take as an input what earlier ones have as an attribute."""
    operand = node.optional(position)
    return operand.integers if operand else np.ravel(node.attrs.get(name, [])).tolist()


def _channels_last(image: Value) -> Value:
    """A signal, `[N, C, L]`, is an image of one row."""
    if len(image.shape) == 3:
        image = image.shaped(*image.shape[:2], 1, image.shape[2])
    return image.transposed(0, 2, 3, 1)


def _gather(node: Node) -> Case:
    return case("gather", [node[0], node[1].as_indices()], node.outputs, axis=node.attrs.get("axis", 0))


def _one_hot(node: Node) -> Case:
    inputs = [node[0].as_indices(), node[2].shaped(), node[2].shaped()]
    return case("one_hot", inputs, node.outputs, depth=node[1].integer, axis=node.attrs.get("axis", -1))


def _slice(node: Node) -> Case:
    starts, ends, shape = _integers(node, 1, "starts"), _integers(node, 2, "ends"), node[0].shape
    axes, steps = _integers(node, 3, "axes") or range(len(starts)), _integers(node, 4, "steps")
    entries = [(0, extent, 1) for extent in shape]
    for axis, start, end, step in zip(axes, starts, ends, steps or [1] * len(starts), strict=True):
        # ONNX clamps a start before the first element to that element, whichever way it steps.
        entries[axis] = max(start, -shape[axis]), end, step
    begin, stop, strides = np.clip(np.array(entries, "i8").reshape(-1, 3).T, -(2**31), 2**31 - 1).tolist()
    return case("strided_slice", [node[0]], node.outputs, begin=begin, end=stop, strides=strides)


def _pad(node: Node) -> Case:
    mode, pads, fill = node.attrs.get("mode", "constant"), _integers(node, 1, "pads"), node.optional(2)
    need(mode in ("constant", "reflect"), f"its mode is {mode}")
    paddings, count = [[0, 0] for _ in node[0].shape], len(pads) // 2
    axes = _integers(node, 3, "axes") or range(count)
    for axis, *pair in zip(axes, pads[:count], pads[count:], strict=True):
        paddings[axis] = pair
    value = spell(np.array(fill.values.item() if fill else node.attrs.get("value", 0), "f8"))[0]
    return case("pad", [node[0]], node.outputs, paddings=paddings, mode=mode, value=value)


def _split(node: Node) -> Case:
    axis, count = node.attrs.get("axis", 0), len(node.outputs)
    extent = node[0].shape[axis]
    piece = -(-extent // count)
    sizes = _integers(node, 1, "split") or [piece] * (count - 1) + [extent - piece * (count - 1)]
    return case("split", [node[0]], node.outputs, sizes=sizes, axis=axis)


def _blocks(op: str, node: Node) -> Case:
    _require(node, mode="DCR")
    return case(
        op, [_channels_last(node[0])], [_channels_last(node.output)], block_size=node.attrs["blocksize"]
    )


def _quantized(codes: Value, node: Node) -> Value:
    need(np.prod(node[1].shape) == 1, "it has a scale for each channel or block")
    if codes.dtype not in QUANTIZED_AS:
        return replace(codes, dtype=f"{codes.dtype} with a scale")
    zero_point = node[2].integer if node.optional(2) else 0
    return replace(codes, dtype=QUANTIZED_AS[codes.dtype], scale=node[1].values.item(), zero_point=zero_point)


def _reduce(op: str, node: Node) -> Case:
    everything = [] if node.attrs.get("noop_with_empty_axes") else list(range(len(node[0].shape)))
    axes = _integers(node, 1, "axes") or everything
    return case(op, [node[0]], node.outputs, axes=axes, keep_dims=bool(node.attrs.get("keepdims", 1)))


def _global_pool(op: str, node: Node) -> Case:
    return case(op, [node[0]], node.outputs, axes=list(range(2, len(node[0].shape))), keep_dims=True)


def _arg_extreme(op: str, node: Node) -> Case:
    _require(node, select_last_index=0)
    return case(op, [node[0]], axis=node.attrs.get("axis", 0))


def _top_k(node: Node) -> Case:
    _require(node, largest=1)
    need(node.attrs.get("axis", -1) in (-1, len(node[0].shape) - 1), "its axis is not the last")
    (k,) = _integers(node, 1, "k")
    return case("top_k", [node[0]], [output.as_indices() for output in node.outputs], k=k)


def _instance_norm(node: Node) -> Case:
    inputs = [_channels_last(node[0]), node[1], node[2]]
    return case("instance_norm", inputs, epsilon=node.attrs.get("epsilon", 1e-5))


def _gemm(node: Node) -> Case:
    _require(node, transA=0, alpha=1)
    if addend := node.optional(2):
        _require(node, beta=1)
        need(np.prod(addend.shape[:-1]) == 1, "its addend differs from row to row")
    return matrix_product(node, transposed=bool(node.attrs.get("transB")))


def _matmul_integer(node: Node) -> Case:
    for zero_point in filter(None, node.inputs[2:]):
        need(zero_point.known_values is not None and not zero_point.values.any(), "it has zero points")
    return matrix_product(node, transposed=False)


def _rnn(node: Node) -> Case:
    """One step of the sequence."""
    _require(node, direction="forward", clip=None)
    need(node.attrs.get("activations") == ["Relu"], "its activation is not Relu")
    batch, (_, units, depth) = node[0].shape[0 if node.attrs.get("layout") else 1], node[1].shape
    shapes = (batch, depth), (units, depth), (units, units), (units,), (batch, units)
    return case("rnn", [node[0].shaped(*shape) for shape in shapes], activation="relu")


def _conv_transpose(node: Node) -> Case:
    """Valid if nothing is cropped, and same if the crop and the output are those of TensorFlow."""
    _require(node, group=1)
    need(set(node.attrs.get("dilations", [1])) == {1}, "it is dilated")
    image, weights = _channels_last(node[0]), _channels_last(node[1]).transposed(3, 1, 2, 0)
    output, axes = _channels_last(node.output), len(node[0].shape) - 2
    strides = [1, 1, *node.attrs.get("strides", [1] * axes)][-2:]
    excess = [max(kernel - stride, 0) for kernel, stride in zip(weights.shape[1:3], strides, strict=True)]
    crops = [0, 0, *node.attrs.get("pads", [0] * axes)[:axes]][-2:]
    automatic = node.attrs.get("auto_pad", "NOTSET")
    if automatic.startswith("SAME") or "output_shape" in node.attrs:
        geometry = zip(image.shape[1:3], strides, weights.shape[1:3], output.shape[1:3], strict=True)
        extra = [0, 0, *node.attrs.get("output_padding", [])][-2:]
        totals = [(n - 1) * s + k + more - out for (n, s, k, out), more in zip(geometry, extra, strict=True)]
        crops = [max(total + (automatic != "SAME_UPPER"), 0) // 2 for total in totals]
    same = output.shape[1:3] == tuple(n * stride for n, stride in zip(image.shape[1:3], strides, strict=True))
    same = same and crops == [n // 2 for n in excess]
    need(same or not any(crops), "its padding is neither valid nor same")
    inputs = [image, weights, node.optional(2) or bias_for(image, weights.shape[0])]
    return case("transpose_conv", inputs, [output], strides=strides, padding="same" if same else "valid")


MAPPINGS: dict[str, Translate] = {
    "Gather": _gather,
    "OneHot": _one_hot,
    "Slice": _slice,
    "Pad": _pad,
    "Split": _split,
    "SpaceToDepth": partial(_blocks, "space_to_depth"),
    "DepthToSpace": partial(_blocks, "depth_to_space"),
    "Cast": lambda node: c_cast(node[0], node.output),
    "QuantizeLinear": lambda node: case("cast", [node[0]], [_quantized(node.output, node)]),
    "DequantizeLinear": lambda node: case("cast", [_quantized(node[0], node)], node.outputs),
    "Neg": plain("neg"),
    "PRelu": plain("prelu"),
    "Div": plain("div"),
    "And": plain("logical_and"),
    "Or": plain("logical_or"),
    "Not": plain("logical_not"),
    "ReduceMean": partial(_reduce, "reduce_mean"),
    "ReduceSum": partial(_reduce, "reduce_sum"),
    "ReduceProd": partial(_reduce, "reduce_prod"),
    "ReduceMin": partial(_reduce, "reduce_min"),
    "ReduceMax": partial(_reduce, "reduce_max"),
    "GlobalAveragePool": partial(_global_pool, "reduce_mean"),
    "GlobalMaxPool": partial(_global_pool, "reduce_max"),
    "ArgMin": partial(_arg_extreme, "arg_min"),
    "ArgMax": partial(_arg_extreme, "arg_max"),
    "TopK": _top_k,
    "InstanceNormalization": _instance_norm,
    "Gemm": _gemm,
    "MatMul": partial(matrix_product, transposed=False),
    "MatMulInteger": _matmul_integer,
    "RNN": _rnn,
    "ConvTranspose": _conv_transpose,
}
