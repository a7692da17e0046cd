"""The choices that a kernel's author makes, and the sets of them that are right."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from opconform.reference import Conventions, Problem
from opconform.reference.arithmetic import ceil_div
from opconform.reference.conventions import EXACT_RULES, Arithmetic, Requantize
from opconform.reference.dtypes import STORAGE, Array, bits, is_float, limits
from opconform.reference.operator import Arrays

from .requantizing import rescaled

F32 = np.float32
_LOG2_E = 1.4426950408889634
Formula = Callable[..., Array]


def blocks(terms: Array, length: int, filler: float = 0) -> Array:
    """The last axis cut into blocks, of which the last is filled up."""
    count = max(1, ceil_div(terms.shape[-1], length))
    if lacking := count * length - terms.shape[-1]:
        terms = np.concatenate([terms, np.full((*terms.shape[:-1], lacking), filler, terms.dtype)], -1)
    return terms.reshape(*terms.shape[:-1], count, length)


def pairwise(combine: np.ufunc, terms: Array) -> Array:
    return np.asarray(combine.reduce(np.ascontiguousarray(terms, F32), -1))


def chained(combine: np.ufunc, terms: Array, length: int = 2048) -> Array:
    """One term after another, in chains of `length`, whose results are chained in turn."""
    chains = blocks(terms.astype(F32), min(length, terms.shape[-1] or 1), combine.identity)
    ends = combine.accumulate(chains, -1)[..., -1]
    return ends[..., 0] if ends.shape[-1] == 1 else chained(combine, ends, length)


def _backwards(combine: np.ufunc, terms: Array) -> Array:
    return chained(combine, terms[..., ::-1])


def _fused_lanes(combine: np.ufunc, terms: Array) -> Array:
    """Each block of 32 terms goes, unrounded, into the eight lanes of a vector accumulator."""
    in_blocks = blocks(terms, 32, combine.identity)
    first, *rest = np.moveaxis(in_blocks, -1, 0).reshape(4, 8, -1)
    lanes = first.astype(F32)
    for vector in rest:
        lanes = combine(lanes, vector, dtype="f8").astype(F32)
    return pairwise(combine, pairwise(combine, lanes.T).reshape(in_blocks.shape[:-1]))


def _two_passes(method: "Method", planes: Array) -> tuple[Array, Array]:
    count = F32(planes.shape[-1])
    mean = method.divide(method.fold(np.add, planes), count)
    return mean, method.divide(method.fold(np.add, np.square(planes - mean[..., None])), count)


def _welford(method: "Method", planes: Array) -> tuple[Array, Array]:
    if planes.shape[-1] > 1024:  # too long a loop for Python
        return _two_passes(method, planes)
    mean, squares = np.zeros((2, *planes.shape[:-1]), F32)
    for count, value in enumerate(np.moveaxis(planes, -1, 0), 1):
        step = value - mean
        mean = mean + method.divide(step, F32(count))
        squares = squares + step * (value - mean)
    return mean, method.divide(squares, F32(planes.shape[-1]))


def saturate(whole: Array, dtype: str) -> Array:
    """`whole` has integers, or floats without a fraction."""
    if is_float(whole):
        # No float holds the greatest s64, so clipping alone cannot reach it.
        wide = np.maximum(whole.astype("f8"), -(2.0**63))
        too_high = wide >= 2.0**63
        whole = np.where(too_high, 2**63 - 1, np.where(too_high, 0, wide).astype("i8"))
    return np.asarray(np.clip(whole.astype("i8"), *limits(dtype)).astype(STORAGE[dtype]))


def _by_reciprocal(a: Array, b: Array | F32) -> Array:
    return np.asarray(a * (F32(1) / b))


def _in_f64(formula: Formula, *operands: Array) -> Array:
    return formula(*(values.astype("f8") for values in operands))


def _loose_exp(x: Array) -> Array:
    """Two ulp above or below the nearest f32, which OpenCL allows."""
    nearest = np.exp(x.astype("f8")).astype(F32)
    toward = np.where(bits(x) & 1, F32(np.inf), F32(0))
    moved = np.asarray(np.nextafter(np.nextafter(nearest, toward), toward))
    return np.where(np.isinf(nearest), nearest, moved)


def _two_sided_logistic(method: "Method", x: Array) -> Array:
    """Its `exp` never overflows."""
    small = method.exp(-np.abs(x))
    return method.divide(np.where(x < 0, small, 1), 1 + small)


@dataclass(frozen=True)
class Method:
    """Floats are f32 throughout, but for products, which reach `fold` unrounded."""

    # Along the last axis.
    fold: Callable[[np.ufunc, Array], Array] = pairwise
    sum_integers: Callable[[Array], Array] = lambda terms: terms.sum(-1, "i8")
    dot_integers: Callable[[Array, Array], Array] = lambda rows, columns: rows @ columns.mT  # held in f64
    moments: Callable[["Method", Array], tuple[Array, Array]] = _two_passes  # the mean and the variance
    # Of a softmax.
    greatest: Callable[[Array], Array] = lambda scores: np.fmax.reduce(scores, -1, keepdims=True)
    shift: Callable[[Array], Array] = lambda greatest: np.where(greatest > -np.inf, greatest, F32(0))
    online_block: int = 0  # scores that it takes at a time, if not all
    scales_first: bool = False  # before it subtracts the maximum, or multiplies queries and keys
    # Where a product with packed weights applies their scales and zero points.
    decodes: Literal["weights", "scale and offset", "block sums", "whole sums"] = "weights"
    # For each element.
    evaluate: Callable[..., Array] = lambda formula, *operands: formula(*operands)
    divide: Callable[[Array, Array | F32], Array] = np.divide
    exp: Callable[[Array], Array] = np.exp
    logistic: Callable[["Method", Array], Array] = lambda method, x: 1 / (1 + method.exp(-x))
    built_ins: Mapping[str, Formula] = field(default_factory=dict)  # by name; others are correctly rounded
    scale: Callable[[Array, Array, Array | F32], Array] = lambda x, first, second: x * first * second
    normalize: Callable[[Array, Array, Array, Array], Array] = lambda x, mean, a, b: (x - mean) * a + b
    # Of a resize: an output's position times the ratio of two extents, and a point between two cells.
    stretch: Callable[[Array, F32, F32], Array] = lambda positions, n, m: positions * (n / m)
    blend: Callable[[Array, Array, Array], Array] = lambda a, b, weight: a * (1 - weight) + b * weight
    # The rule that the kernel declares, and an accumulator's product with a multiplier under a rule.
    requantize: Requantize = "nearest"
    rescale: Callable[[Array, Array, str], Array] = rescaled
    # The arithmetic that it declares, and what it does to each factor of a dot product that is an input.
    arithmetic: Arithmetic = "f32"
    chain: int = 0
    factor: Callable[[Array], Array] = lambda values: values
    # Conversions.
    truth: Callable[[Array], Array] = lambda values: values != 0
    nearest: Callable[[Array], Array] = np.rint
    narrow: Callable[[Array, str], Array] = saturate  # whole numbers to an integer or quantized dtype
    store: Callable[[Array, str], Array] = lambda values, dtype: values.astype(STORAGE[dtype])  # any result

    @property
    def conventions(self) -> Conventions:
        return Conventions(requantize=self.requantize, arithmetic=self.arithmetic, chain=self.chain)


Results = Array | list[Array]
NumpyKernel = Callable[[Problem, Arrays, Method], Results]

PLAIN = Method()
STRUCTURED_METHODS = {
    "long chains, reciprocals, Welford": Method(
        fold=chained,
        divide=_by_reciprocal,
        scale=lambda x, first, second: x * (first * second),
        moments=_welford,
    ),
    "backward sums, folded normalization": Method(
        fold=_backwards,
        scale=lambda x, first, second: x * second * first,
        normalize=lambda x, mean, a, b: x * a + (b - mean * a),
    ),
    "vector lanes, fused multiply-add": Method(
        fold=_fused_lanes,
        divide=_by_reciprocal,
        normalize=lambda x, mean, a, b: ((x - mean).astype("f8") * a + b).astype(F32),
    ),
}
RULE_METHODS = {f"requantize={rule}": Method(requantize=rule) for rule in EXACT_RULES}
ELEMENTWISE_METHODS = {"formula in f64, reciprocals": Method(evaluate=_in_f64, divide=_by_reciprocal)}
FUNCTION_METHODS = {
    "exp off by 2.5 ulp": Method(exp=_loose_exp),
    "exp through exp2": Method(exp=lambda x: np.exp2(x * _LOG2_E)),
    "logistic through tanh": Method(logistic=lambda method, x: 0.5 + 0.5 * np.tanh(x / 2)),
    "two-sided logistic, reciprocals": Method(logistic=_two_sided_logistic, divide=_by_reciprocal),
}
