"""Each operator as ONNX nodes. A row gets dense arrays, and binds them in the shapes that its nodes use."""

from collections.abc import Callable
from functools import partial

import numpy as np

from opconform.reference import Problem, Tensor
from opconform.reference.dtypes import QUANTIZED, STORAGE, Array
from opconform.reference.operator import Arrays

from . import attributes
from .onnx_graph import Graph, element_type
from .peer import only_if, without_nan

_TO_NCHW = (0, 3, 1, 2)
_BEFORE_START = -(2**63)  # -1 would mean the last element


def _quantization(g: Graph, tensor: Tensor) -> tuple[str, str]:
    scale, zero_point = tensor.quantization
    return g.constant(scale, "f4"), g.constant(zero_point, STORAGE[tensor.dtype])


def _real(g: Graph, tensor: Tensor, values: Array) -> str:
    name = g.input(values)
    return g("DequantizeLinear", name, *_quantization(g, tensor)) if tensor.dtype in QUANTIZED else name


def _stored(g: Graph, tensor: Tensor, real: str) -> str:
    return g("QuantizeLinear", real, *_quantization(g, tensor)) if tensor.dtype in QUANTIZED else real


def _gather(g: Graph, p: Problem, t: Arrays) -> None:
    g.output(g("Gather", *(g.input(t[name]) for name in p.inputs), axis=p.attrs.get("axis", 0)), t["output"])


def _hashtable_lookup(g: Graph, p: Problem, t: Arrays) -> None:
    count = t["keys"].size
    only_if(count, "ONNX's LabelEncoder needs at least one key")
    table = np.concatenate([t["input"], np.full((1, *t["input"].shape[1:]), attributes.fill_value(p))])
    keys = {"keys_int64s": t["keys"].tolist(), "values_int64s": range(count), "default_int64": count}
    rows = g("LabelEncoder", g.input(t["lookups"].astype("i8")), domain="ai.onnx.ml", **keys)
    g.output(g("Gather", g.input(table), rows), t["output"])
    g.output(g("Less", rows, g.constant(count, "i8")), t["hits"].view(bool))


def _one_hot(g: Graph, p: Problem, t: Arrays) -> None:
    only_if(p.attrs["depth"], "ONNX's OneHot needs a depth of 1 or more")
    only_if(t["indices"].ndim, "ONNX's OneHot needs indices of rank 1 or more")
    indices, depth = g.input(t["indices"]), g.constant(p.attrs["depth"], "i4")
    # ONNX counts a negative index from the end.
    indices = g("Where", g("Less", indices, g.constant(0, "i4")), depth, indices)
    values = g.input(np.stack([t["off_value"], t["on_value"]]))
    g.output(g("OneHot", indices, depth, values, axis=p.attrs["axis"]), t["output"])


def _sliced(g: Graph, value: str, ranges: list[range]) -> str:
    bounds = [(r.start, r.stop if r.stop >= 0 else _BEFORE_START, r.step) if r else (0, 0, 1) for r in ranges]
    starts, ends, steps = (g.constant(column, "i8") for column in zip(*bounds, strict=True))
    return g("Slice", value, starts, ends, "", steps)


def _strided_slice(g: Graph, p: Problem, t: Arrays) -> None:
    ranges = attributes.slice_ranges(p)
    only_if(ranges, "ONNX Runtime slices no scalars")
    g.output(_sliced(g, g.input(t["input"]), ranges), t["output"].reshape([len(r) for r in ranges]))


def _padded(g: Graph, p: Problem, values: Array, margins: list[list[int]]) -> str:
    mode = p.attrs.get("mode", "constant")
    only_if(mode != "symmetric", "ONNX's Pad has no symmetric mode")
    only_if(margins, "ONNX Runtime pads no scalars")
    pads = g.constant(np.transpose(margins).ravel(), "i8")
    return g("Pad", g.input(values), pads, g.constant(attributes.fill_value(p)), mode=mode)


def _pad(g: Graph, p: Problem, t: Arrays) -> None:
    g.output(_padded(g, p, t["input"], p.attrs["paddings"]), t["output"])


def _split(g: Graph, p: Problem, t: Arrays) -> None:
    sizes = g.constant(attributes.piece_sizes(p), "i8")
    pieces = g.results("Split", len(p.outputs), g.input(t["input"]), sizes, axis=p.attrs["axis"])
    for piece, name in zip(pieces, p.outputs, strict=True):
        g.output(piece, t[name])


def _rearrange(g: Graph, p: Problem, t: Arrays) -> None:
    """As a transposition, since ONNX's own SpaceToDepth is only for NCHW."""
    move = attributes.transposition(p)
    if np.any(p.attrs.get("paddings", 0)):
        padded = _padded(g, p, t["input"], attributes.image_margins(p))
        blocks = g("Reshape", padded, g.constant(move.shape, "i8"), allowzero=1)
    else:
        blocks = g.input(t["input"].reshape(move.shape))
    moved = g("Transpose", blocks, perm=move.order)
    if np.any(p.attrs.get("crops", 0)):
        margins, shape = attributes.image_margins(p), p["output"].shape
        whole = g("Reshape", moved, g.constant(attributes.margined_shape(shape, margins), "i8"), allowzero=1)
        kept = [range(before, before + extent) for (before, _), extent in zip(margins, shape, strict=True)]
        g.output(_sliced(g, whole, kept), t["output"])
    else:
        g.output(moved, t["output"].reshape(move.result))


def _cast(g: Graph, p: Problem, t: Arrays) -> None:
    value = _real(g, p["input"], t["input"])
    source, target = ("f4" if p[name].dtype in QUANTIZED else t[name].dtype for name in ("input", "output"))
    if p["input"].dtype in QUANTIZED or p["output"].dtype in QUANTIZED:
        g.output(_stored(g, p["output"], g.cast(value, source, target)), t["output"])
    else:
        g.output(g("Cast", value, to=element_type(target)), t["output"])


def _multiply_scale_factor(g: Graph, p: Problem, t: Arrays) -> None:
    column = t["scale_factor"].reshape(*p["input"].shape[:-1], 1)
    scale = g("Mul", g.cast(g.input(column), column.dtype, "f4"), g.constant(p.attrs["multiplier"], "f4"))
    product = g("Mul", g.cast(g.input(t["input"]), "i4", "f4"), scale)
    g.output(g.cast(product, "f4", column.dtype), t["output"])


def _elementwise(op: str, g: Graph, p: Problem, t: Arrays) -> None:
    result = g(op, *(_real(g, tensor, t[name]) for name, tensor in p.inputs.items()))
    g.output(_stored(g, p["output"], result), t["output"])


def _prelu(g: Graph, p: Problem, t: Arrays) -> None:
    only_if(p["input"].shape == p["output"].shape, "ONNX's PRelu broadcasts only the slope")
    _elementwise("PRelu", g, p, t)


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


def _instance_norm(g: Graph, p: Problem, t: Arrays) -> None:
    operands = g.input(t["input"].transpose(_TO_NCHW)), g.constant(t["gamma"]), g.constant(t["beta"])
    result = g("InstanceNormalization", *operands, epsilon=float(p.attrs["epsilon"]))
    g.output(result, t["output"].transpose(_TO_NCHW))


def _symmetric(g: Graph, rows: Array, zero_point: Array) -> tuple[str, str]:
    """The codes, and each row's scale."""
    values = g.cast(g.input(rows), rows.dtype, "f4")
    largest = g("ReduceMax", g("Abs", values), g.constant([1], "i8"), keepdims=0)
    zero, one, most = (g.constant(number, "f4") for number in (0, 1, 127))
    scale = g("Where", g("Equal", largest, zero), one, g("Div", largest, most))
    return g("QuantizeLinear", values, scale, g.constant(np.full(len(rows), zero_point)), axis=0), scale


def _quantize_symmetric(g: Graph, p: Problem, t: Arrays) -> None:
    codes, scale = _symmetric(g, t["input"], np.array(0, "i1"))
    g.output(codes, t["output"])
    g.output(g.cast(scale, "f4", t["input"].dtype), t["scale_factor"])


# On x86-64, the fast kernels are for u8 times s8.
_UNSIGNED_ZERO = np.array(128, "u1")


def _integer_product(g: Graph, codes: str, weights: Array) -> str:
    return g("MatMulInteger", codes, g.constant(weights.T), g.constant(_UNSIGNED_ZERO))


def _matmul_s8(g: Graph, p: Problem, t: Arrays) -> None:
    g.output(_integer_product(g, g.input(t["input"].view("u1") ^ _UNSIGNED_ZERO), t["weights"]), t["output"])


def _activated(g: Graph, p: Problem, total: str, output: Array) -> None:
    if p.attrs["activation"] == "relu":
        total = g("Relu", total)
    elif p.attrs["activation"] == "relu6":
        total = g("Clip", total, g.constant(0, output.dtype), g.constant(6, output.dtype))
    g.output(total, output)


def _fully_connected(g: Graph, p: Problem, t: Arrays) -> None:
    rows = g.input(t["input"].reshape(-1, p["weights"].width))
    _activated(g, p, g("Gemm", rows, g.constant(t["weights"]), g.constant(t["bias"]), transB=1), t["output"])


def _fully_connected_hybrid(g: Graph, p: Problem, t: Arrays) -> None:
    codes, scale = _symmetric(g, t["input"].reshape(-1, p["weights"].width), _UNSIGNED_ZERO)
    column = g("Mul", scale, g.constant(p["weights"].quantization[0], "f4"))
    column = g("Unsqueeze", column, g.constant([1], "i8"))
    product = g("Mul", g.cast(_integer_product(g, codes, t["weights"]), "i4", "f4"), column)
    _activated(g, p, g("Add", product, g.constant(t["bias"])), t["output"])


def _rnn(g: Graph, p: Problem, t: Arrays) -> None:
    rows = g("Concat", g.input(t["input"]), g.input(t["state"]), axis=1)
    weights = g.constant(np.hstack([t["weights"], t["recurrent_weights"]]))
    _activated(g, p, g("Gemm", rows, weights, g.constant(t["bias"]), transB=1), t["output"])


def _transpose_conv(g: Graph, p: Problem, t: Arrays) -> None:
    only_if(all(tensor.size for tensor in p.tensors.values()), "ONNX Runtime convolves no empty tensors")
    start, end, added = attributes.convolution_margins(p)
    image, weights = g.input(t["input"].transpose(_TO_NCHW)), g.constant(t["weights"].transpose(3, 0, 1, 2))
    geometry = {"strides": p.attrs["strides"], "pads": start + end, "output_padding": added}
    g.output(
        g("ConvTranspose", image, weights, g.constant(t["bias"]), **geometry), t["output"].transpose(_TO_NCHW)
    )


TABLE: dict[str, Callable[[Graph, Problem, Arrays], None]] = {
    "embedding_lookup": _gather,
    "gather": _gather,
    "hashtable_lookup": _hashtable_lookup,
    "one_hot": _one_hot,
    "strided_slice": _strided_slice,
    "pad": _pad,
    "split": _split,
    "space_to_depth": _rearrange,
    "depth_to_space": _rearrange,
    "space_to_batch": _rearrange,
    "batch_to_space": _rearrange,
    "cast": _cast,
    "multiply_scale_factor": _multiply_scale_factor,
    "neg": partial(_elementwise, "Neg"),
    "prelu": _prelu,
    "div": partial(_elementwise, "Div"),
    "logical_and": partial(_elementwise, "And"),
    "logical_or": partial(_elementwise, "Or"),
    "logical_not": partial(_elementwise, "Not"),
    "reduce_mean": partial(_accumulate, "ReduceMean"),
    "reduce_sum": partial(_accumulate, "ReduceSum"),
    "reduce_prod": partial(_accumulate, "ReduceProd"),
    "reduce_min": partial(_extreme, "ReduceMin"),
    "reduce_max": partial(_extreme, "ReduceMax"),
    "arg_min": partial(_arg_extreme, "ArgMin"),
    "arg_max": partial(_arg_extreme, "ArgMax"),
    "top_k": _top_k,
    "instance_norm": _instance_norm,
    "quantize_symmetric": _quantize_symmetric,
    "matmul_s8": _matmul_s8,
    "fully_connected": _fully_connected,
    "fully_connected_hybrid": _fully_connected_hybrid,
    "rnn": _rnn,
    "transpose_conv": _transpose_conv,
}
