"""Data movement as ONNX nodes."""

from functools import partial

import numpy as np

from opconform.reference import Problem
from opconform.reference.dtypes import Array
from opconform.reference.operator import Arrays

from .. import attributes
from ..peer import only_if
from .common import Adapter
from .graph import Graph

_BEFORE_START = -(2**63)  # -1 would mean the last element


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
        margins = attributes.image_margins(p)
        shape = p["output"].shape
        whole = g("Reshape", moved, g.constant(attributes.margined_shape(shape, margins), "i8"), allowzero=1)
        kept = [range(before, before + extent) for (before, _), extent in zip(margins, shape, strict=True)]
        g.output(_sliced(g, whole, kept), t["output"])
    else:
        g.output(moved, t["output"].reshape(move.result))


def _concat(g: Graph, p: Problem, t: Arrays) -> None:
    g.output(g("Concat", *(g.input(t[name]) for name in p.inputs), axis=p.attrs["axis"]), t["output"])


def _transpose(g: Graph, p: Problem, t: Arrays) -> None:
    # An empty list has no type, and a scalar needs no `perm`.
    g.output(g("Transpose", g.input(t["input"]), perm=attributes.permutation(p) or None), t["output"])


def _to_shape(op: str, g: Graph, p: Problem, t: Arrays, **options: int) -> None:
    g.output(g(op, g.input(t["input"]), g.constant(p.attrs["shape"], "i8"), **options), t["output"])


ADAPTERS: dict[str, Adapter] = {
    "strided_slice": _strided_slice,
    "pad": _pad,
    "split": _split,
    "space_to_depth": _rearrange,
    "depth_to_space": _rearrange,
    "space_to_batch": _rearrange,
    "batch_to_space": _rearrange,
    "concat": _concat,
    "transpose": _transpose,
    "reshape": partial(_to_shape, "Reshape", allowzero=1),
    "broadcast_to": partial(_to_shape, "Expand"),
}
