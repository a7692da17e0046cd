"""Attention and rope, each as one fused step."""

import math

import numpy as np

from ..ir.fused import Attend, Rotate
from ..ir.program import Lowering, Program
from ..ir.view import View


def rope(p: Program) -> None:
    pairs, width = p["cos"].shape[-1], p["input"].shape[-1]
    step, gap = (2, 1) if p.attrs["interleaved"] else (1, pairs)
    output, source = (p[name].part(3, 0, pairs, step) for name in ("output", "input"))
    cos, sin = (p[name].insert(p[name].rank - 2, 1).broadcast(output.shape) for name in ("cos", "sin"))
    p.add(Rotate(output, source, cos, sin, gap))
    p.copy(*(p[name].part(3, 2 * pairs, width - 2 * pairs) for name in ("output", "input")))


def attention(p: Program) -> None:
    batch, heads, queries, head_size = p["query"].shape
    _, key_heads, keys, width = p["value"].shape
    if not (p["output"].size and keys):
        return
    group = heads // key_heads
    mask = p["mask"] if "mask" in p.problem.inputs else p.constant("bool", np.ones((), "u1"))
    mask = mask.broadcast((batch, heads, queries, keys)).unfold(1, key_heads, group)
    output, query = (p[name].first(3).unfold(1, key_heads, group) for name in ("output", "query"))
    key, value = (p[name].first(3).insert(2, group, queries) for name in ("key", "value"))
    diagonal = {"none": keys, "first": 0, "last": keys - queries}[p.attrs["causal"]]
    scale = 1 / math.sqrt(head_size) if p.attrs["scale"] is None else p.attrs["scale"]

    def without_queries(view: View) -> View:
        return view.first(3)

    step = Attend(output, query, key, value, mask, head_size, width, diagonal, scale)
    # In a step of decoding, the heads of a group take the place of the queries, and so read their keys once.
    p.add(step.with_views(without_queries) if queries == 1 and diagonal >= keys - 1 else step)


LOWERINGS: dict[str, Lowering] = {"rope": rope, "attention": attention}
