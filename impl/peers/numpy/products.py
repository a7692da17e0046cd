"""Matrix products in numpy."""

from functools import partial

import numpy as np

from opconform.reference import Problem
from opconform.reference.dtypes import Array

from .. import attributes
from ..copies import Call, Views
from .common import Adapter, accumulator, wide, wide_bias, with_bias
from .conversions import symmetric


def _exact_float(depth: int) -> str:
    """numpy has BLAS only for floats. This one holds any sum of so many s8 products."""
    return "f4" if depth * 128 * 128 <= 2**24 else "f8"


def _matmul_s8(p: Problem, t: Views) -> Call:
    dtype = _exact_float(p["input"].width)
    total = np.empty(p["output"].shape, dtype)
    return partial(np.matmul, t["input"].astype(dtype), t["weights"].astype(dtype).T, out=total)


def _fully_connected(p: Problem, t: Views) -> Call:
    rows = wide(t["input"]).reshape(-1, p["weights"].width)
    weights, bias = wide(t["weights"]), wide_bias(t)
    total = accumulator(t["output"])
    return lambda: with_bias(p, np.matmul(rows, weights.T, out=total), bias)


def _fully_connected_hybrid(p: Problem, t: Views) -> Call:
    rows = t["input"].reshape(-1, p["weights"].width)
    dtype = _exact_float(p["weights"].width)
    steps = np.empty(rows.shape, dtype)
    weights, bias = t["weights"].astype(dtype).T, wide_bias(t)
    weight_scales = attributes.weight_scales(p)

    def call() -> Array:
        scale = symmetric(rows, steps) * weight_scales
        np.multiply(np.rint(steps, out=steps) @ weights, scale, out=t["output"])
        return with_bias(p, t["output"], bias)

    return call


def _rnn(p: Problem, t: Views) -> Call:
    rows, weights, recurrent, bias, state = (wide(t[name]) for name in p.inputs)
    total = accumulator(t["output"])
    return lambda: with_bias(p, np.add(rows @ weights.T, state @ recurrent.T, out=total), bias)


def _matmul(p: Problem, t: Views) -> Call:
    x, y = (wide(t[name]).mT if p.attrs[f"transpose_{name}"] else wide(t[name]) for name in p.inputs)
    return partial(np.matmul, x, y, out=accumulator(t["output"]))


ADAPTERS: dict[str, Adapter] = {
    "matmul_s8": _matmul_s8,
    "fully_connected": _fully_connected,
    "fully_connected_hybrid": _fully_connected_hybrid,
    "rnn": _rnn,
    "matmul": _matmul,
}
