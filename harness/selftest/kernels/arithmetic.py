"""Kernels of broadcasting arithmetic, comparison and selection, and of `clamp` and `leaky_relu`."""

import numpy as np

from opconform.reference import Problem
from opconform.reference.dtypes import Array
from opconform.reference.operator import Arrays

from .elementwise import kernel_of
from .functions import call
from .methods import F32, Formula, Method, NumpyKernel, Results

_RELATIONS: dict[str, Formula] = {
    "eq": lambda x, y: x == y,
    "ne": lambda x, y: ~(x == y),
    "lt": lambda x, y: x < y,
    "le": lambda x, y: (x < y) | (x == y),
    "gt": lambda x, y: y < x,
    "ge": lambda x, y: (y < x) | (x == y),
}


def _activated(values: Array, activation: str) -> Array:
    if activation != "none":
        values = np.where(values < 0, 0, values)
    return np.where(values > 6, 6, values) if activation == "relu6" else values


def _clamp(method: Method, x: Array, low: float, high: float) -> Array:
    return np.where(x < F32(low), F32(low), np.where(x > F32(high), F32(high), x))


def _minimum(method: Method, x: Array, y: Array) -> Array:
    return np.where(np.isnan(y) | (y < x), y, x)


def _select(p: Problem, x: Arrays, method: Method) -> Results:
    truth, if_true, if_false = np.broadcast_arrays(method.truth(x["condition"]), x["x"], x["y"])
    chosen = if_false.copy()
    chosen[truth] = if_true[truth]
    return chosen


_FORMULAS: dict[str, Formula] = {
    "add": lambda method, x, y, activation: _activated(x + y, activation),
    "sub": lambda method, x, y, activation: _activated(x - y, activation),
    "mul": lambda method, x, y, activation: _activated(x * y, activation),
    "minimum": _minimum,
    "maximum": lambda method, x, y: -_minimum(method, -x, -y),
    "squared_difference": lambda method, x, y: (x - y) * (x - y),
    "pow": lambda method, x, y: call(method, "pow", x, y),
    "compare": lambda method, x, y, relation: _RELATIONS[relation](x, y),
    "clamp": _clamp,
    "leaky_relu": lambda method, x, alpha: np.where(x < 0, x * F32(alpha), x),
}
KERNELS: dict[str, NumpyKernel] = {op: kernel_of(formula) for op, formula in _FORMULAS.items()}
KERNELS["select"] = _select
