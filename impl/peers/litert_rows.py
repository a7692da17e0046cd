"""Each operator in LiteRT: one built-in operator where there is one, and else a few."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from opconform.reference import Problem, Tensor
from opconform.reference.dtypes import QUANTIZED
from opconform.reference.operator import Arrays

from . import attributes
from .litert_graph import Graph
from .peer import only_if, without_nan

_CODES = Tensor("qasymm8_signed", (), 1.0, 0)


def _single(
    op: str, g: Graph, p: Problem, t: Arrays, operands: Sequence[Any] = (), options: str = "", **fields: Any
) -> None:
    """An operand is an input's name, or s32 constants. By default they are the inputs, in their order."""
    inputs = [
        g.input(t[x], p[x]) if isinstance(x, str) else g.constant(x, "i4") for x in operands or p.inputs
    ]
    g(op, inputs, *(g.output(t[name], p[name]) for name in p.outputs), options=options, **fields)


def _gather(g: Graph, p: Problem, t: Arrays) -> None:
    _single("GATHER", g, p, t, options="Gather", axis=p.attrs["axis"])


def _hashtable_lookup(g: Graph, p: Problem, t: Arrays) -> None:
    only_if(not p["input"].zero_point, "LiteRT fills a missing row with code 0, whatever the zero point")
    _single("HASHTABLE_LOOKUP", g, p, t)


def _one_hot(g: Graph, p: Problem, t: Arrays) -> None:
    only_if(p["output"].dtype != "s16", "LiteRT's ONE_HOT does not take s16")
    operands = ("indices", p.attrs["depth"], "on_value", "off_value")
    _single("ONE_HOT", g, p, t, operands, "OneHot", axis=p.attrs["axis"] % p["output"].rank)


def _strided_slice(g: Graph, p: Problem, t: Arrays) -> None:
    a = p.attrs
    only_if(a["begin"], "a LiteRT model cannot hold empty bounds")
    masks = {f"{m}Mask": a[f"{m}_mask"] for m in ("begin", "end", "ellipsis")}
    masks |= {"newAxisMask": a["new_axis_mask"], "shrinkAxisMask": a["shrink_axis_mask"]}
    masks = {name: mask % 2 ** len(a["begin"]) for name, mask in masks.items()}
    _single("STRIDED_SLICE", g, p, t, ("input", a["begin"], a["end"], a["strides"]), "StridedSlice", **masks)


def _pad(g: Graph, p: Problem, t: Arrays) -> None:
    mode, paddings, fill = p.attrs["mode"], p.attrs["paddings"], attributes.fill_value(p)
    only_if(paddings, "LiteRT pads no scalars")
    if mode != "constant":
        mirror = getattr(schema.MirrorPadMode, mode.upper())
        _single("MIRROR_PAD", g, p, t, ("input", paddings), "MirrorPad", mode=mirror)
    elif fill.tobytes() == np.array(p["input"].quantization[1], fill.dtype).tobytes():
        _single("PAD", g, p, t, ("input", paddings))
    else:
        inputs = [
            g.input(t["input"], p["input"]),
            g.constant(paddings, "i4"),
            g.constant(fill, like=p["input"]),
        ]
        g("PADV2", inputs, g.output(t["output"], p["output"]))


def _split(g: Graph, p: Problem, t: Arrays) -> None:
    _single(
        "SPLIT_V", g, p, t, ("input", p.attrs["sizes"], p.attrs["axis"]), "SplitV", numSplits=len(p.outputs)
    )


def _with_depth(op: str, options: str, g: Graph, p: Problem, t: Arrays) -> None:
    _single(op, g, p, t, options=options, blockSize=p.attrs["block_size"])


def _with_batch(op: str, g: Graph, p: Problem, t: Arrays) -> None:
    _single(op, g, p, t, ("input", p.attrs["block_shape"], attributes.image_margins(p)[1:3]))


def _cast(g: Graph, p: Problem, t: Arrays) -> None:
    dtypes = p["input"].dtype, p["output"].dtype
    if not set(dtypes) & set(QUANTIZED):
        return _single("CAST", g, p, t)
    only_if(set(dtypes) <= {"f32", *QUANTIZED}, "LiteRT converts quantized tensors only to and from f32")
    return _single("DEQUANTIZE" if dtypes[1] == "f32" else "QUANTIZE", g, p, t)


def _only_f32(p: Problem) -> None:
    only_if(
        all(x.dtype != "f16" for x in p.inputs.values()), f"LiteRT's operators for {p.op} would round to f16"
    )


def _multiply_scale_factor(g: Graph, p: Problem, t: Arrays) -> None:
    shape, column = p["input"].shape, t["scale_factor"].astype("f4").reshape(*p["input"].shape[:-1], 1)
    scale = g("MUL", [g.input(column), g.constant(p.attrs["multiplier"], "f4")], g.temporary(column.shape))
    operands = [g("CAST", [g.input(t["input"])], g.temporary(shape)), scale]
    if p["output"].dtype == "f32":
        g("MUL", operands, g.output(t["output"]))
    else:
        g("CAST", [g("MUL", operands, g.temporary(shape))], g.output(t["output"]))


def _prelu(g: Graph, p: Problem, t: Arrays) -> None:
    only_if(p["input"].dtype == p["alpha"].dtype, "LiteRT's PRELU needs input and alpha of one type")
    inputs = [g.input(t["input"], p["input"]), g.constant(t["alpha"], like=p["alpha"])]
    g("PRELU", inputs, g.output(t["output"], p["output"]))


def _reduce(op: str, g: Graph, p: Problem, t: Arrays) -> None:
    _single(op, g, p, t, ("input", p.attrs["axes"]), "Reducer", keepDims=p.attrs["keep_dims"])


def _extreme(op: str, g: Graph, p: Problem, t: Arrays) -> None:
    without_nan(t["input"])
    _reduce(op, g, p, t)


def _arg_extreme(op: str, options: str, g: Graph, p: Problem, t: Arrays) -> None:
    without_nan(t["input"])
    _single(op, g, p, t, ("input", p.attrs["axis"]), options, outputType=schema.TensorType.INT32)


def _top_k(g: Graph, p: Problem, t: Arrays) -> None:
    without_nan(t["input"])
    _single("TOPK_V2", g, p, t, ("input", p.attrs["k"]))


def _instance_norm(g: Graph, p: Problem, t: Arrays) -> None:
    _only_f32(p)
    n, _, _, channels = p["input"].shape
    whole, each = partial(g.temporary, p["input"].shape), partial(g.temporary, (n, 1, 1, channels))

    def mean(values: int) -> int:
        return g("MEAN", [values, g.constant([1, 2], "i4")], each(), options="Reducer", keepDims=True)

    image = g.input(t["input"])
    centre = mean(image)
    variance = mean(g("SQUARED_DIFFERENCE", [image, centre], whole()))
    spread = g("RSQRT", [g("ADD", [variance, g.constant(p.attrs["epsilon"], "f4")], each())], each())
    factor = g("MUL", [spread, g.constant(t["gamma"])], each())
    shift = g("SUB", [g.constant(t["beta"]), g("MUL", [centre, factor], each())], each())
    g("ADD", [g("MUL", [image, factor], whole()), shift], g.output(t["output"]))


def _quantize_symmetric(g: Graph, p: Problem, t: Arrays) -> None:
    _only_f32(p)
    whole, each = partial(g.temporary, p["input"].shape), partial(g.temporary, (len(t["input"]), 1))
    rows, zero, one, most = g.input(t["input"]), *(g.constant(number, "f4") for number in (0, 1, 127))
    sizes = g("ABS", [rows], whole())
    largest = g("REDUCE_MAX", [sizes, g.constant([1], "i4")], each(), options="Reducer", keepDims=True)
    choice = [g("EQUAL", [largest, zero], each(bool)), one, g("DIV", [largest, most], each())]
    scale = g("SELECT_V2", choice, g.output(t["scale_factor"][:, None]))
    g("QUANTIZE", [g("DIV", [rows, scale], whole())], g.output(t["output"], _CODES))


def _matmul_s8(g: Graph, p: Problem, t: Arrays) -> None:
    inputs = [g.input(t["input"], _CODES), g.constant(t["weights"], like=_CODES)]
    g("BATCH_MATMUL", inputs, g.output(t["output"]), options="BatchMatMul", adjY=True)


def _dense(g: Graph, p: Problem, t: Arrays, rows: int, weights: int) -> None:
    activation = getattr(schema.ActivationFunctionType, p.attrs["activation"].upper())
    inputs, output = [rows, weights, g.constant(t["bias"])], g.output(t["output"])
    g("FULLY_CONNECTED", inputs, output, options="FullyConnected", fusedActivationFunction=activation)


def _fully_connected(g: Graph, p: Problem, t: Arrays) -> None:
    rows = g.input(t["input"].reshape(-1, p["weights"].width))
    _dense(g, p, t, rows, g.constant(t["weights"], like=p["weights"]))


def _fully_connected_hybrid(g: Graph, p: Problem, t: Arrays) -> None:
    only_if(t["weights"].min() > -128, "LiteRT's weights lie within -127 .. 127")
    g.delegated = False  # XNNPACK quantizes the input asymmetrically, which is another operator
    _fully_connected(g, p, t)


def _rnn(g: Graph, p: Problem, t: Arrays) -> None:
    """LiteRT's RNN overwrites its state, so its launch could not be repeated."""
    weights = np.hstack([t["weights"], t["recurrent_weights"]])
    rows = g.temporary((len(t["input"]), weights.shape[1]), weights.dtype)
    g("CONCATENATION", [g.input(t["input"]), g.input(t["state"])], rows, options="Concatenation", axis=1)
    _dense(g, p, t, rows, g.constant(weights))


def _transpose_conv(g: Graph, p: Problem, t: Arrays) -> None:
    shape, (rows, columns) = g.constant(p["output"].shape, "i4"), p.attrs["strides"]
    inputs = [shape, g.constant(t["weights"]), g.input(t["input"]), g.constant(t["bias"])]
    geometry = {
        "padding": getattr(schema.Padding, p.attrs["padding"].upper()),
        "strideH": rows,
        "strideW": columns,
    }
    g("TRANSPOSE_CONV", inputs, g.output(t["output"]), options="TransposeConv", **geometry)


TABLE: dict[str, Callable[[Graph, Problem, Arrays], None]] = {
    "embedding_lookup": partial(_single, "EMBEDDING_LOOKUP", operands=("lookups", "input")),
    "gather": _gather,
    "hashtable_lookup": _hashtable_lookup,
    "one_hot": _one_hot,
    "strided_slice": _strided_slice,
    "pad": _pad,
    "split": _split,
    "space_to_depth": partial(_with_depth, "SPACE_TO_DEPTH", "SpaceToDepth"),
    "depth_to_space": partial(_with_depth, "DEPTH_TO_SPACE", "DepthToSpace"),
    "space_to_batch": partial(_with_batch, "SPACE_TO_BATCH_ND"),
    "batch_to_space": partial(_with_batch, "BATCH_TO_SPACE_ND"),
    "cast": _cast,
    "multiply_scale_factor": _multiply_scale_factor,
    "neg": partial(_single, "NEG"),
    "prelu": _prelu,
    "div": partial(_single, "DIV"),
    "logical_and": partial(_single, "LOGICAL_AND"),
    "logical_or": partial(_single, "LOGICAL_OR"),
    "logical_not": partial(_single, "LOGICAL_NOT"),
    "reduce_mean": partial(_reduce, "MEAN"),
    "reduce_sum": partial(_reduce, "SUM"),
    "reduce_prod": partial(_reduce, "REDUCE_PROD"),
    "reduce_min": partial(_extreme, "REDUCE_MIN"),
    "reduce_max": partial(_extreme, "REDUCE_MAX"),
    "arg_min": partial(_arg_extreme, "ARG_MIN", "ArgMin"),
    "arg_max": partial(_arg_extreme, "ARG_MAX", "ArgMax"),
    "top_k": _top_k,
    "instance_norm": _instance_norm,
    "quantize_symmetric": _quantize_symmetric,
    "matmul_s8": _matmul_s8,
    "fully_connected": _fully_connected,
    "fully_connected_hybrid": _fully_connected_hybrid,
    "rnn": _rnn,
    "transpose_conv": _transpose_conv,
}
