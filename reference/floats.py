"""Widens and rounds real-valued bounds, which are held in f64."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from .dtypes import F32_TINY, FLOAT, STORAGE, Array, bits
from .errors import unknown
from .precision import precision

_FLUSHES_FIRST = ContextVar("flushes_first", default=False)


@contextmanager
def flushing_before_rounding() -> Iterator[None]:
    token = _FLUSHES_FIRST.set(True)
    try:
        yield
    finally:
        _FLUSHES_FIRST.reset(token)


def widen(low: Array, high: Array, error: Array) -> tuple[Array, Array]:
    """Infinite and NaN results have no error, and a zero without one keeps its sign."""
    keep = ~np.isfinite(error) | (error == 0)
    if not keep.any():
        return np.asarray(low - error), np.asarray(high + error)
    return np.where(keep, low, low - error), np.where(keep, high, high + error)


def nearest(values: Array, dtype: str) -> Array:
    """f64 values rounded once to a float type, with ties to even."""
    storage = STORAGE[dtype]
    if storage.kind == "f":
        return np.asarray(values, storage)
    # ml_dtypes would round to f32 first. That is harmless if an inexact f32 is made odd, and so is no tie.
    single = np.asarray(values, "f4")
    toward_exact = np.where(values > single, np.float32(np.inf), np.float32(-np.inf))
    even_and_inexact = (bits(single) & 1 == 0) & (single != values)
    return np.where(even_and_inexact, np.nextafter(single, toward_exact), single).astype(storage)


def or_rounded(low: Array, high: Array, storage: str) -> tuple[Array, Array]:
    """The range of values that may or may not have been held in that type."""
    least, most = low.astype(storage), high.astype(storage)
    if precision().truncates:
        # An infinity may be an overflow of f64, which such arithmetic makes its greatest finite value.
        least = np.where((low > 0) & ((least > low) | (low == np.inf)), np.nextafter(least, 0), least)
        most = np.where((high < 0) & ((most < high) | (high == -np.inf)), np.nextafter(most, 0), most)
    return np.minimum(low, least), np.maximum(high, most)


def round_ends(low: Array, high: Array, dtype: str) -> tuple[Array, Array]:
    """A type narrower than f32 may be reached through f32 or, with wider arithmetic, directly."""
    if dtype not in FLOAT:
        raise ValueError(unknown("float dtype", dtype, FLOAT))
    low, high = np.asarray(low), np.asarray(high)
    if _FLUSHES_FIRST.get():
        low, high = (np.where(np.abs(end) < F32_TINY, np.copysign(0.0, end), end) for end in (low, high))
    if precision().is_half:  # the result may have been held in f16
        low, high = or_rounded(low, high, "f2")
    if dtype != "f32" or precision().truncates:
        # Rounding is monotonic, so the outer of the two ways can be chosen before it.
        low, high = or_rounded(low, high, "f4")
    return nearest(low, dtype), nearest(high, dtype)


def from_integers(values: Array) -> Array:
    """As f64 values that round to any narrower float just as the integers do."""
    if values.itemsize < 8:
        return values.astype("f8")
    # Past 2^53, the bits that f64 cannot hold are replaced by one that says whether any was set.
    spare = 0x7FF
    sticky = np.where(values & spare, values & ~spare | spare + 1, values)
    return np.where((values > 2**53) | (values < -(2**53)), sticky, values).astype("f8")
