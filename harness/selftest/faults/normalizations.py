"""Faults of the operators that scale their input by its own statistics."""

import numpy as np

from opconform.reference.dtypes import FLOAT, Array

from ..kernels.methods import F32, PLAIN, Method, blocks
from . import rounding, terms
from .planting import VECTOR, Faults, Planted, each, with_attr, with_method


def one_pass(method: Method, planes: Array) -> tuple[Array, Array]:
    count = F32(planes.shape[-1])
    mean = method.fold(np.add, planes) / count
    mean_square = method.fold(np.add, planes * planes) / count
    return mean, np.maximum(mean_square - mean * mean, 0)


def unbiased(method: Method, planes: Array) -> tuple[Array, Array]:
    count = planes.shape[-1]
    mean, variance = PLAIN.moments(method, planes)
    return mean, variance * F32(count / max(count - 1, 1))


def _with_padding_lanes(method: Method, planes: Array) -> tuple[Array, Array]:
    return PLAIN.moments(method, blocks(planes, VECTOR).reshape(*planes.shape[:-1], -1))


def faults(op: str) -> Faults:
    # Flushed operands are not planted: beside epsilon, a subnormal changes nothing.
    yield from rounding.float_results(op)
    yield from rounding.bf16_arithmetic(op)
    yield from rounding.bf16_through_f16(op)
    yield from terms.half_accumulators(op)
    yield from terms.half_sums(op)
    yield terms.one_long_chain()
    yield Planted("variance", "E[x^2] - E[x]^2", with_method(moments=one_pass), dtype="f32")
    yield from each(FLOAT, "variance", "divides by n - 1", with_method(moments=unbiased))
    padded = with_method(moments=_with_padding_lanes)
    yield from each(FLOAT, "padding lanes", "hold zeros", padded, lambda p: p["input"].size)
    yield from each(FLOAT, "attribute", "epsilon is ignored", with_attr("epsilon", lambda epsilon: 1e-5))
    unset = with_attr("epsilon", lambda epsilon: epsilon or 0.01)
    yield from each(FLOAT, "attribute", "an epsilon of 0 counts as unset", unset)
