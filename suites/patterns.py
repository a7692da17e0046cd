"""Patterns of values that suit any operator. Each gives `count` numbers for a dtype."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from opconform.reference.dtypes import DTYPES, FLOAT, INTEGER, STORAGE, Array, bits, float_info, limits

from .draws import Draws
from .later_dtypes import as_of


@cache
def edge_values(dtype: str, revision: int = 1) -> Array:
    """Limits of that revision's types and their neighbours, ties, subnormals, zeros, infinities and NaN."""
    revision = max(revision, DTYPES[dtype].revision)
    ends = {end for other in as_of(revision, INTEGER) for end in limits(other)}
    if dtype == "bool":
        return np.array([0, 1, 2, 0, 128, 254, 0, 255], "u1")
    return _float_edges(dtype, ends, revision) if dtype in FLOAT else _integer_edges(dtype, ends, revision)


def _integer_edges(dtype: str, ends: set[int], revision: int) -> Array:
    magnitudes = [end + step for end in ends for step in (-1, 0, 1)]
    # Integers that f16 and f32 must round, to even, up and down; and the last before f16's infinity.
    magnitudes += [2049, 2051, 65519, 65520, 2**24 + 1, 2**24 + 3, 2**25 + 3, 2**31 + 129, 2**31 - 64]
    if revision > 1:
        # Ties of bf16; a low half that looks harmless; and what f64 rounds, in the last case to a tie of f32.
        magnitudes += [257, 259, 2**32 + 5, 2**53 + 1, 2**62 + 2**38 + 1]
    low, high = limits(dtype)
    values = {sign * n for n in magnitudes for sign in (1, -1)}
    return np.array(sorted(n for n in values if low <= n <= high), STORAGE[dtype])


def _float_edges(dtype: str, ends: set[int], revision: int) -> Array:
    info, half = float_info(STORAGE[dtype]), np.finfo("f2")
    magnitudes = [abs(end) + step for end in ends for step in (0, 0.5, 0.75, 1)]
    magnitudes += [1.5, 2.5, 3.5, 0.49999997, 1e10, 2**31 - 128, 2**32 - 256, 2**23 + 1]
    # Where f16 overflows, ties and underflows.
    magnitudes += [65504, 65519.996, 65520, 1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-11 + 2**-23]
    magnitudes += [2**-25, 1.0000001 * 2**-25, 3 * 2**-25, float(half.tiny) - 2**-25]
    tiny, least = float(info.tiny), float(info.smallest_subnormal)
    magnitudes += [float(info.max), tiny, least, tiny - least, np.inf]
    if revision > 1:
        # The same for bf16, and the last f32 and bf16 that s64 holds.
        overflow = 2.0**128 - 2.0**119
        magnitudes += [overflow, overflow - 2.0**104, 1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-8 + 2**-23]
        magnitudes += [2**-134, 3 * 2**-134, 2**63 - 2**39, 2**63 - 2**55]
    with np.errstate(over="ignore"):
        distinct = np.unique(bits(np.array(magnitudes, "f8").astype(STORAGE[dtype])))
    infinity, quiet_nan = bits(np.array([np.inf, np.nan], STORAGE[dtype]))
    signalling_nan = infinity + 1
    positive = np.append(distinct, [quiet_nan, signalling_nan])
    sign = bits(np.array(-0.0, STORAGE[dtype]))
    return np.concatenate([positive, positive | sign]).view(STORAGE[dtype])


def _bits(draws: Draws, count: int, dtype: str) -> Array:
    storage = STORAGE[dtype]
    return draws.raw(count).astype(f"u{storage.itemsize}").view(storage)


def _random(draws: Draws, count: int, dtype: str) -> Array:
    """Full mantissas, both signs, and not centred on zero."""
    if dtype == "bool":
        return draws.integers(count, 1, 255) * draws.chance(count, 0.5)
    return draws.uniform(count, -1, 3) if dtype in FLOAT else _bits(draws, count, dtype)


def _exact(draws: Draws, count: int, dtype: str) -> Array:
    """Small multiples of one power of two, none zero, so that every term counts and no sum rounds."""
    return (
        draws.integers(count, 1, 4) * draws.signs(count) / 4 if dtype in FLOAT else _bits(draws, count, dtype)
    )


def _one_side(draws: Draws, count: int, dtype: str, sign: int) -> Array:
    if dtype in FLOAT:
        return sign * draws.uniform(count, 0.5, 4)
    low, high = limits(dtype)
    middle = (low + high + 1) // 2
    return draws.integers(count, middle + 1, high) if sign > 0 else draws.integers(count, low, middle - 1)


def _small_positive(draws: Draws, count: int, dtype: str) -> Array:
    """f16 holds a sum of 2^16 of them."""
    return draws.uniform(count, 1 / 16, 1 / 4) if dtype in FLOAT else _one_side(draws, count, dtype, 1)


def _extreme(draws: Draws, count: int, dtype: str, sign: int) -> Array:
    """For floats, values whose sum f16 cannot hold."""
    if dtype in FLOAT:
        return draws.integers(count, 24, 31) * (1024 * sign)
    low, high = limits(dtype)
    return np.full(count, high if sign > 0 else low)


def _few(draws: Draws, count: int, dtype: str) -> Array:
    """Many ties, the two zeros among them."""
    if dtype in FLOAT:
        return draws.choice(count, np.array([-1.5, -0.0, 0.0, -0.0, 0.0, 2.0]))
    low, high = limits(dtype)
    return draws.choice(count, np.array([low, low + 1, high - 1, high]))


def _tiny(draws: Draws, count: int, dtype: str, top: float = 2) -> Array:
    """Subnormals, and the first normal values up to `top` times the least."""
    if dtype not in FLOAT:
        return draws.integers(count, 0, 3)
    return draws.uniform(count, -1, top) * float(float_info(STORAGE[dtype]).tiny)


def _wide(draws: Draws, count: int, dtype: str) -> Array:
    """Magnitudes spread over many binades."""
    if dtype in FLOAT:
        return np.ldexp(draws.uniform(count, 1, 2), draws.integers(count, -7, 6)) * draws.signs(count)
    return _bits(draws, count, dtype) >> draws.integers(count, 0, 8 * STORAGE[dtype].itemsize - 1)


def _close(draws: Draws, count: int, dtype: str) -> Array:
    """Four neighbouring values, which only their last bits tell apart."""
    start = np.array(1.5 if dtype in FLOAT else limits(dtype)[1] // 8 * 4, STORAGE[dtype])
    codes: Array = bits(start) + draws.integers(count, 0, 3).astype(bits(start).dtype)
    return codes.view(start.dtype)


def _sweep(draws: Draws, count: int, dtype: str, start: int = 0) -> Array:
    """Consecutive bit patterns."""
    storage = STORAGE[dtype]
    return np.arange(start, start + count, dtype="u8").astype(f"u{storage.itemsize}").view(storage)


PATTERNS: dict[str, Callable[..., Array]] = {
    "random": _random,
    "exact": _exact,
    "half-exact": _exact,  # operators with long sums have their own
    "bits": _bits,
    "edges": lambda draws, count, dtype: draws.choice(count, edge_values(dtype)),
    "positive": partial(_one_side, sign=1),
    "small-positive": _small_positive,
    "negative": partial(_one_side, sign=-1),
    "high": partial(_extreme, sign=1),
    "low": partial(_extreme, sign=-1),
    "few": _few,
    "tiny": _tiny,
    "subnormal": partial(_tiny, top=0.5),
    "wide": _wide,
    "close": _close,
    "sorted": lambda draws, count, dtype: np.sort(_random(draws, count, dtype)),
    "tenths": lambda draws, count, dtype: np.full(count, 0.1 if dtype in FLOAT else 1),
    "sweep": _sweep,
    # These mean something only to the operators whose matrices use them, and are random data otherwise.
    **dict.fromkeys(
        ("ties", "specials", "peaks", "offset", "cancelling", "sparse", "zero", "binades", "mixed"), _random
    ),
}
