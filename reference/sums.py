"""How far an f32 sum or dot product may be from the exact one."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .dtypes import F32_MAX, F32_TINY, Array, bits
from .expected import STREAMED_BLOCK
from .precision import precision
from .rounding import gamma

_EXPONENT = _INFINITY = np.uint64(0x7FF << 52)  # of f64
_FEW_TERMS = 3  # along each axis of a sum
_OVERFLOWS = 2 * F32_MAX  # as an error, it marks a sum that a type narrower than f32 may not hold


def granule(magnitudes: Array) -> Array:
    """The largest power of two that divides each f64 value; infinite for zero."""
    pattern = bits(magnitudes)
    without_last_bit = (pattern & (pattern - np.uint64(1))).view("f8")
    last_bit = np.where(pattern << np.uint64(12), magnitudes - without_last_bit, magnitudes)
    return np.where(magnitudes > 0, last_bit, np.inf)


def finest_granule(magnitudes: Array, axes: int | tuple[int, ...]) -> Array:
    """The least `granule` of finite values over `axes`, which it keeps. It takes a third as long."""
    pattern, one = bits(magnitudes), np.uint64(1)
    # As patterns less one, under which a zero is the greatest.
    whole = pattern - one
    last_bit = bits(magnitudes - ((whole | _EXPONENT) & pattern).view("f8"))  # 0 for a power of two
    last_bit -= one
    least = np.minimum(last_bit, whole, out=whole).min(axes, keepdims=True, initial=_INFINITY - one)
    return np.asarray((least + one).view("f8"))


def sum_error(count: int, magnitude: Array, finest: Array, roundings_per_term: int = 0) -> Array:
    """The bound for `count` terms whose absolute values add up to `magnitude`, all multiples of `finest`."""
    held = precision()
    exact = magnitude <= finest * 2.0**held.bits
    error = np.where(exact, 0.0, gamma(held.chain(count, roundings_per_term)) * magnitude)
    return np.where(magnitude + error > held.largest, _OVERFLOWS, error) if held.is_half else error


def error_of_few(count: int, large: Array, magnitude: Array, small: Array) -> Array:
    """Another bound in f16, for `count` terms of which all but `large` add up to only `small`.

    An addition is off by no more than its smaller operand, and a sum of n terms by n roundings at most.
    """
    unit = precision().unit
    lost = small * (1 + 2 * count * unit)
    return np.asarray(np.expm1(np.minimum((large + 1) * unit, 100)) * (magnitude + lost) + lost)


def _blocks(terms: Array) -> Iterator[tuple[tuple[slice, ...], Array]]:
    axis = int(np.argmax(terms.shape))
    step = max(1, STREAMED_BLOCK * terms.shape[axis] // max(terms.size, 1))
    for start in range(0, terms.shape[axis], step):
        where = (*[slice(None)] * axis, slice(start, start + step))
        yield where, terms[where].astype("f8")


def float_sum(terms: Array, axes: tuple[int, ...], flushes: bool = False) -> tuple[Array, Array, Array]:
    """The exact sum over `axes`, its error bound, and where some order overflows. Keeps the axes."""
    terms = np.atleast_1d(terms)
    shape = [1 if axis in axes else extent for axis, extent in enumerate(terms.shape)]
    total, magnitude, finest = np.zeros(shape), np.zeros(shape), np.full(shape, np.inf)
    finite_total = np.zeros(shape)
    for where, block in _blocks(terms):
        if len(where) - 1 in axes:  # every block then adds to all the sums
            where = ()
        block_total = block.sum(axes, keepdims=True)
        total[where] += block_total
        if not np.isfinite(block_total).all():
            block[~np.isfinite(block)] = 0
            block_total = block.sum(axes, keepdims=True)
        finite_total[where] += block_total
        np.abs(block, out=block)
        magnitude[where] += block.sum(axes, keepdims=True)
        # A few terms mostly show that no sum is exact, and then the others need not be looked at.
        few = block[tuple(slice(_FEW_TERMS if axis in axes else None) for axis in range(block.ndim))]
        for looked_at in (few, block) if few.size < block.size // 4 else (block,):
            if flushes or (magnitude[where] <= finest[where] * 2.0**24).any():
                finest[where] = np.minimum(finest[where], finest_granule(looked_at, axes))
    count = math.prod(terms.shape[axis] for axis in axes)
    error = sum_error(count, magnitude, finest)
    if flushes and count > 1:
        # Each term and each partial sum may be lost, unless all are multiples of the least normal value.
        error = error + np.where(finest < F32_TINY, 2 * count * F32_TINY, 0.0)
    larger_side = (magnitude + np.abs(finite_total)) / 2
    return total, error, larger_side + error > F32_MAX


def finite_absolute(values: Array) -> Array:
    """0 for infinity and NaN, which decide a sum whatever its error."""
    absolute: Array = np.abs(values)
    if not absolute.max(initial=0) < np.inf:
        absolute[~np.isfinite(absolute)] = 0
    return absolute


class Factors(NamedTuple):
    """Rows of one side of some dot products, in f64."""

    values: Array
    absolute: Array
    finest: Array  # of each row

    @staticmethod
    def of(rows: Array) -> "Factors":
        values = rows.astype("f8")
        absolute = finite_absolute(values)
        return Factors(values, absolute, finest_granule(absolute, -1))

    def dot(self, other: "Factors") -> tuple[Array, Array, Array]:
        return self.values @ other.values.mT, self.absolute @ other.absolute.mT, self.finest * other.finest.mT


def dot(rows: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Each row against each row of `weights`: the exact sum, the sum of absolute terms, and their granule.

    The granule is a lower bound, so data is never taken for exact when it is not.
    """
    return Factors.of(rows).dot(Factors.of(weights))


def dot_error(count: int, magnitude: Array, finest: Array) -> Array:
    """As `sum_error`, where each term is a product that may round, or underflow."""
    held = precision()
    underflow = np.where(finest < held.least_product, count * held.underflow, 0.0)
    if not held.product_error:
        return np.asarray(sum_error(count, magnitude, finest, roundings_per_term=1) + underflow)
    narrowing = np.where(magnitude <= finest * 2.0**held.product_bits, 0.0, held.product_error * magnitude)
    error = narrowing + sum_error(count, magnitude + narrowing, finest, roundings_per_term=1) + underflow
    return np.where(magnitude + narrowing > held.largest_product, _OVERFLOWS, error)
