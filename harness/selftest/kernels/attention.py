"""Kernels of attention and rope."""

import numpy as np

from opconform.reference import Problem
from opconform.reference.dtypes import Array
from opconform.reference.operator import Arrays

from .methods import F32, Method, NumpyKernel, Results
from .row_norms import online_steps


def _rope(p: Problem, x: Arrays, method: Method) -> Results:
    values, pairs = x["input"].astype(F32), p["cos"].width
    cos, sin = (x[name].astype(F32)[..., None, :, :] for name in ("cos", "sin"))
    if p.attrs["interleaved"]:
        a, b = values[..., 0 : 2 * pairs : 2], values[..., 1 : 2 * pairs : 2]
    else:
        a, b = values[..., :pairs], values[..., pairs : 2 * pairs]
    first = method.evaluate(lambda a, b, cos, sin: a * cos - b * sin, a, b, cos, sin)
    second = method.evaluate(lambda a, b, cos, sin: b * cos + a * sin, a, b, cos, sin)
    a[...], b[...] = first, second
    return values


def causally_seen(p: Problem) -> Array:
    """For each query and key, whether `causal` lets the one see the other."""
    queries, keys = p["query"].shape[2], p["key"].shape[2]
    diagonal = {"none": keys, "first": 0, "last": keys - queries}[p.attrs["causal"]]
    return np.tri(queries, keys, diagonal, bool)


def _products(method: Method, left: Array, right: Array) -> Array:
    """Of each row of `left` with each row of `right`."""
    return method.fold(np.add, left[:, None].astype("f8") * right)


def _head(p: Problem, method: Method, query: Array, key: Array, value: Array, mask: Array) -> Array:
    scale = F32(1 / np.sqrt(query.shape[1]) if p.attrs["scale"] is None else p.attrs["scale"])
    scores = (
        _products(method, query * scale, key)
        if method.scales_first
        else _products(method, query, key) * scale
    )
    scores = (
        np.where(method.truth(mask), scores, -np.inf) if mask.dtype == "u1" else scores + mask.astype(F32)
    )
    scores = np.where(causally_seen(p), scores, -np.inf)
    total, sums = np.zeros(1, F32), np.zeros((len(query), value.shape[1]), F32)
    for where, _, terms, factor in online_steps(method, scores, F32(1)):
        total = total * factor + method.fold(np.add, terms)[:, None]
        sums = sums * factor + _products(method, terms, value[where].T)
    return method.divide(sums, total)


def _attention(p: Problem, x: Arrays, method: Method) -> Results:
    query, key, value = (x[name].astype(F32) for name in ("query", "key", "value"))
    results = np.zeros(p["output"].shape, F32)
    if not (results.size and key.size):
        return results
    key, value = (each.repeat(query.shape[1] // each.shape[1], 1) for each in (key, value))
    mask = np.broadcast_to(x.get("mask", np.ones((), "u1")), (*query.shape[:3], key.shape[2]))
    for head in np.ndindex(query.shape[:2]):
        results[head] = _head(p, method, query[head], key[head], value[head], mask[head])
    return results


KERNELS: dict[str, NumpyKernel] = {"rope": _rope, "attention": _attention}
