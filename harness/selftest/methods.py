"""The choices that a kernel's author makes, and the sets of them that are right."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from opconform.reference.dtypes import STORAGE, Array, limits

F32 = np.float32


def blocks(terms: Array, length: int, filler: float = 0) -> Array:
    """The last axis cut into blocks, of which the last is filled up."""
    count = max(1, -(-terms.shape[-1] // length))
    whole = np.full((*terms.shape[:-1], count * length), filler, terms.dtype)
    whole[..., : terms.shape[-1]] = terms
    return whole.reshape(*terms.shape[:-1], count, length)


def pairwise(combine: np.ufunc, terms: Array) -> Array:
    return np.asarray(combine.reduce(np.ascontiguousarray(terms, F32), -1))


def chained(combine: np.ufunc, terms: Array, length: int = 2048) -> Array:
    """One after another, in runs of `length`."""
    runs = blocks(terms.astype(F32), min(length, terms.shape[-1] or 1), combine.identity)
    ends = combine.accumulate(runs, -1)[..., -1]
    return ends[..., 0] if ends.shape[-1] == 1 else chained(combine, ends, length)


def _backwards(combine: np.ufunc, terms: Array) -> Array:
    return chained(combine, terms[..., ::-1])


def _fused_lanes(combine: np.ufunc, terms: Array) -> Array:
    """Eight interleaved accumulators, which take in their terms unrounded."""
    first, *rest = np.moveaxis(blocks(terms, 32, combine.identity), -1, 0).reshape(4, 8, -1)
    lanes = first.astype(F32)
    for vector in rest:
        lanes = combine(lanes, vector, dtype="f8").astype(F32)
    count = max(1, -(-terms.shape[-1] // 32))
    return pairwise(combine, pairwise(combine, lanes.T).reshape(*terms.shape[:-1], count))


def _two_passes(m: "Method", planes: Array) -> tuple[Array, Array]:
    count = F32(planes.shape[-1])
    mean = m.divide(m.fold(np.add, planes), count)
    return mean, m.divide(m.fold(np.add, np.square(planes - mean[..., None])), count)


def _welford(m: "Method", planes: Array) -> tuple[Array, Array]:
    if planes.shape[-1] > 1024:  # too long a loop for Python
        return _two_passes(m, planes)
    mean, squares = np.zeros((2, *planes.shape[:-1]), F32)
    for count, value in enumerate(np.moveaxis(planes, -1, 0), 1):
        step = value - mean
        mean = mean + m.divide(step, F32(count))
        squares = squares + step * (value - mean)
    return mean, m.divide(squares, F32(planes.shape[-1]))


def saturate(whole: Array, dtype: str) -> Array:
    return np.asarray(np.clip(whole.astype("f8"), *limits(dtype)).astype(STORAGE[dtype]))


def _by_reciprocal(a: Array, b: Array | F32) -> Array:
    return np.asarray(a * (F32(1) / b))


@dataclass(frozen=True)
class Method:
    """Floats are f32 throughout, but for products, which reach `fold` unrounded."""

    fold: Callable[[np.ufunc, Array], Array] = pairwise  # along the last axis
    divide: Callable[[Array, Array | F32], Array] = np.divide
    scale: Callable[[Array, Array, F32], Array] = lambda values, factor, multiplier: (
        values * factor * multiplier
    )
    moments: Callable[["Method", Array], tuple[Array, Array]] = _two_passes
    normalize: Callable[[Array, Array, Array, Array], Array] = lambda x, mean, a, b: (x - mean) * a + b
    nearest: Callable[[Array], Array] = np.rint
    narrow: Callable[[Array, str], Array] = saturate
    count: Callable[[Array], Array] = lambda terms: terms.sum(-1, "i8")  # sums integers
    truth: Callable[[Array], Array] = lambda values: values != 0


PLAIN = Method()
RIGHT = {
    "pairwise sums, division": PLAIN,
    "long chains, reciprocals, Welford": Method(
        chained, _by_reciprocal, lambda v, factor, multiplier: v * (factor * multiplier), _welford
    ),
    "backward sums, folded normalization": Method(
        _backwards,
        scale=lambda v, factor, multiplier: v * multiplier * factor,
        normalize=lambda x, mean, a, b: x * a + (b - mean * a),
    ),
    "vector lanes, fused multiply-add": Method(
        _fused_lanes,
        _by_reciprocal,
        normalize=lambda x, mean, a, b: ((x - mean).astype("f8") * a + b).astype(F32),
    ),
}
