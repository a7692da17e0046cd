"""What a device may give if it flushes subnormal f32 values to zero."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from .conventions import Conventions
from .dtypes import F32_TINY, FLOAT, STORAGE, Array, comparable, float_info
from .expected import STREAMED_BLOCK, Expected, LaterCheck

# The subnormals of f16 are normal in f32, but those of bf16 are not.
_FLUSHABLE = {STORAGE[name] for name in FLOAT if float(float_info(STORAGE[name]).tiny) == F32_TINY}


def is_flushable(values: Array) -> bool:
    return values.dtype in _FLUSHABLE


def below_normal(values: Array) -> Array:
    return np.asarray(np.abs(comparable(values)) < F32_TINY)


def flushed(operand: Array) -> Array:
    if not is_flushable(operand):
        return operand
    return np.where(below_normal(operand), np.copysign(operand.dtype.type(0), operand), operand)


def flushings(x: Mapping[str, Array]) -> Iterator[dict[str, Array]]:
    """The inputs with one, all but one, or all of those that have subnormals flushed.

    A device need not flush them alike: bf16 dot products flush their factors, but not a bias that is added
    afterwards. Up to three inputs, these are all the choices.
    """
    names = [name for name, values in x.items() if _has_subnormals(values)]
    for count in range(1, len(names) + 1):
        if count == 1 or count >= len(names) - 1:
            for chosen in combinations(names, count):
                yield {**x, **{name: flushed(x[name]) for name in chosen}}


def may_have_rounded_to_normal(results: Expected) -> bool:
    """A result just below the least normal value rounds up to it, unless it is flushed first."""
    return is_flushable(results.low) and any(
        (np.abs(comparable(block)) == F32_TINY).any() for end in _ends(results) for block in _blocks(end)
    )


def extreme(results: Array, conventions: Conventions) -> Expected:
    """Elements that comparisons chose. To a device that flushes, all subnormals equal zero, yet it may store
    the one that it chose as it is."""
    if not (conventions.flush_subnormals and is_flushable(results)):
        return Expected.exactly(results)
    reach, ties = np.asarray(F32_TINY, results.dtype), below_normal(results)
    return Expected(np.where(ties, -reach, results), np.where(ties, reach, results))


def or_passed(result: Expected, values: Array, conventions: Conventions) -> Expected:
    """For `x if x >= 0 else ...`. To a device that flushes, a negative subnormal is not below zero, so it
    may be passed on as it is."""
    if not (conventions.flush_subnormals and is_flushable(values)):
        return result
    return replace(result, also=(Expected.exactly(np.where(below_normal(values), values, result.low)),))


def or_flushed(kept: Expected, from_flushed: Sequence[Expected]) -> Expected:
    """Accepts what follows from the operands as they are or flushed, and each result flushed in turn."""
    if kept.compare == "bits":
        return kept
    # OpenCL leaves the sign of a flushed result open. A true zero still has to keep its own.
    results = [
        Expected(_zeroed(one.low, zero), _zeroed(one.high, zero), one.compare)
        for one in (kept, *from_flushed)
        if any(map(_has_subnormals, _ends(one)))
        for zero in (0.0, -0.0)
    ]
    later = tuple(unless_explained(check, from_flushed) for check in kept.later)
    return replace(kept, also=(*kept.also, *from_flushed, *results), later=later)


def unless_explained(check: LaterCheck, others: Sequence[Expected]) -> LaterCheck:
    """`others` follow from the operands as a device may have changed them."""

    def complaint(got: Array) -> str:
        words = check.complaint(got)
        fits = (not any(other.complaint(got) for other in one.later) for one in others)
        return "" if not words or any(fits) else words

    return check._replace(complaint=complaint)


def _ends(results: Expected) -> tuple[Array, ...]:
    return (results.low,) if results.high is results.low else (results.low, results.high)


def _blocks(values: Array) -> Iterator[Array]:
    flat = np.ravel(values)
    return (flat[start : start + STREAMED_BLOCK] for start in range(0, flat.size, STREAMED_BLOCK))


def _has_subnormals(values: Array) -> bool:
    return is_flushable(values) and any(_subnormal(block).any() for block in _blocks(values))


def _subnormal(values: Array) -> Array:
    return np.asarray(below_normal(values) & (comparable(values) != 0))


def _zeroed(values: Array, zero: float) -> Array:
    return np.where(_subnormal(values), values.dtype.type(zero), values)
