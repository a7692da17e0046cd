"""Attention and rope as ONNX nodes."""

import numpy as np

from opconform.reference import Problem
from opconform.reference.operator import Arrays

from .. import attributes
from ..peer import only_if, without_empty
from .common import Adapter
from .graph import TRANSFORMER_OPSET, Graph


def _rope(g: Graph, p: Problem, t: Arrays) -> None:
    g.opset = TRANSFORMER_OPSET
    (batch, _, tokens, _), pairs = p["input"].shape, p["cos"].width
    only_if(pairs, "to ONNX, a rotation of no elements means one of all")
    angles = (g.input(np.broadcast_to(t[name], (batch, tokens, pairs))) for name in ("cos", "sin"))
    options = {"interleaved": p.attrs["interleaved"], "rotary_embedding_dim": 2 * pairs}
    g.output(g("RotaryEmbedding", g.input(t["input"]), *angles, **options), t["output"])


def _attention(g: Graph, p: Problem, t: Arrays) -> None:
    g.opset = TRANSFORMER_OPSET
    without_empty(p, "ONNX Runtime")
    scale = p.attrs["scale"]
    only_if(scale is None or scale > 0, "ONNX Runtime's Attention needs a positive scale")
    is_causal = attributes.is_only_causal(p)
    mask = None if is_causal else attributes.whole_mask(p, t.get("mask"))
    operands = [g.input(values) for values in (t["query"], t["key"], t["value"], mask) if values is not None]
    options = {} if scale is None else {"scale": float(scale)}
    g.output(g("Attention", *operands, is_causal=is_causal, **options), t["output"])


ADAPTERS: dict[str, Adapter] = {
    "rope": _rope,
    "attention": _attention,
}
