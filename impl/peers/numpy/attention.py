"""Attention and rope in numpy."""

import numpy as np

from opconform.reference import Problem
from opconform.reference.dtypes import Array

from .. import attributes
from ..copies import Call, Views
from .common import Adapter, accumulator, wide
from .norms import shares, shifted


def _rope(p: Problem, t: Views) -> Call:
    values, result = wide(t["input"]), accumulator(t["output"])
    cos, sin = (np.expand_dims(wide(t[name]), -3) for name in ("cos", "sin"))
    first, second, rest = attributes.rope_parts(p)

    def call() -> Array:
        np.subtract(values[first] * cos, values[second] * sin, out=result[first])
        np.add(values[second] * cos, values[first] * sin, out=result[second])
        result[rest] = values[rest]
        return result

    return call


def _attention(p: Problem, t: Views) -> Call:
    sharing = p["query"].shape[1] // p["key"].shape[1]
    query, result = wide(t["query"]), accumulator(t["output"])
    key, value = (wide(t[name]).repeat(sharing, 1) for name in ("key", "value"))
    scale = query.shape[-1] ** -0.5 if p.attrs["scale"] is None else p.attrs["scale"]
    mask = attributes.whole_mask(p, t.get("mask"))
    if mask is not None:
        mask = wide(np.where(mask, 0, -np.inf) if mask.dtype == bool else mask)

    def call() -> Array:
        scores = query @ key.mT
        scores *= scale
        if mask is not None:
            scores += mask
        return np.matmul(shares(shifted(scores, -1, scores), -1), value, out=result)

    return call


ADAPTERS: dict[str, Adapter] = {
    "rope": _rope,
    "attention": _attention,
}
