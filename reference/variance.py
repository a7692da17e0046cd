"""The limit on the errors of many sums together, as in TOSA.

Each sum's own range allows for every rounding going the same way, which is so wide on long sums that products
in TF32 fit. Roundings that go either way add up to far less.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .dtypes import F32_TINY, Array, float_info
from .expected import Expected, LaterCheck
from .narrow_variance import LIMIT_PER_TERM, allowed_variance, least_variance, worst_case
from .precision import MAX_DEPTH, Precision, precision
from .rounding import UNIT_ROUNDOFF

FEWEST_SUMS = 1000  # with distinct results; the mean of fewer is too noisy
RARITY = 20  # right sums pass their bound by chance once in e^20
MOST_SUMS = 4000  # whose terms are looked at
MOST_TERMS = 1 << 20  # that are held at a time
_IS_NODE = ContextVar("is_node", default=False)


@contextmanager
def judging_a_node() -> Iterator[None]:
    """Nobody can choose a node's size or data, so sums that are few or have tiny terms get an allowance,
    where a case would leave them out."""
    token = _IS_NODE.set(True)
    try:
        yield
    finally:
        _IS_NODE.reset(token)


@dataclass(frozen=True)
class Sums:
    """The sums behind an output's elements. Arrays have one entry for each, in the output's order."""

    exact: Array
    bound: Array  # the worst-case error; 0 for a sum that is exact, or that does not count
    count: int  # of terms in each
    terms: Callable[[Array], Array]  # a row of terms for each of some flat positions
    last_ulps: float = 0.5  # the error of what follows the sum: the output's rounding, or a division

    def limit(self, expected: Expected) -> Expected:
        is_node, held = _IS_NODE.get(), precision()
        if self.exact.size < _fewest(is_node) or held.truncates:  # those errors all go one way
            return expected
        complaint = self._complaint if held == Precision() else partial(self._narrow_complaint, held)
        return replace(expected, later=(LaterCheck(2, "variance", partial(complaint, is_node)),))

    def _errors(self, got: Array, last_type: np.dtype) -> Array:
        """As shares of the bound, less what the steps after the sum explain."""
        exact, info = self.exact.ravel(), float_info(last_type)
        # A relative step is at least an ulp, and a flushed result is off by less than the least normal.
        last = self.last_ulps * float(info.eps) * np.abs(exact) + float(info.tiny)
        return np.asarray(np.maximum(np.abs(got.ravel() - exact) - last, 0) / self.bound.ravel())

    def _complaint(self, is_node: bool, got: Array) -> str:
        with np.errstate(all="ignore"):
            squares = np.square(self._errors(got, got.dtype) * min(self.count, MAX_DEPTH))
        positions = np.flatnonzero(np.isfinite(squares))
        limit = LIMIT_PER_TERM * self.count
        if positions.size < _fewest(is_node) or _mean(squares[positions]) <= limit:
            return ""
        positions, one_way = self._sample(positions, is_node)
        mean = _mean(np.square(np.maximum(np.sqrt(squares[positions]) - one_way, 0)))
        if positions.size < _fewest(is_node) or mean <= limit:
            return ""
        return _words(positions.size, mean / limit, "f32")

    def _narrow_complaint(self, held: Precision, is_node: bool, got: Array) -> str:
        last_type = np.dtype("f2") if held.is_half and got.dtype == "f4" else got.dtype
        with np.errstate(all="ignore"):
            squares = np.square(self._errors(got, last_type) * worst_case(held, self.count))
            positions = np.flatnonzero(np.isfinite(squares))
            least = least_variance(held, self.count)
            if positions.size < _fewest(is_node) or _mean(squares[positions] / least) <= 1:
                return ""
            pieces = self._distinct(positions)
            allowed = np.concatenate([self._allowed(held, self.terms(piece)) for piece in pieces])
            ratios = (squares[np.concatenate(pieces)] / allowed)[np.isfinite(allowed)]
        if ratios.size < _fewest(is_node) or (mean := _mean(ratios)) <= 1:
            return ""
        return _words(ratios.size, mean, "the declared arithmetic")

    def _allowed(self, held: Precision, terms: Array) -> Array:
        allowed = allowed_variance(held, self.count, terms)
        return allowed if held.is_half else allowed + _one_way_error(terms, is_node=False)

    def _distinct(self, positions: Array) -> list[Array]:
        """Some of those with distinct results, in pieces whose terms can be held."""
        positions = positions[np.unique(self.exact.ravel()[positions], return_index=True)[1]]
        positions = positions[:: positions.size // MOST_SUMS + 1]
        return np.array_split(positions, min(positions.size * self.count // MOST_TERMS + 1, positions.size))

    def _sample(self, positions: Array, is_node: bool) -> tuple[Array, Array]:
        """Some distinct sums that count, and how much of each one's error may go one way."""
        pieces = self._distinct(positions)
        one_way = np.concatenate([_one_way_error(self.terms(piece), is_node) for piece in pieces])
        counts = np.isfinite(one_way)
        return np.concatenate(pieces)[counts], one_way[counts]


def _words(count: int, ratio: float, arithmetic: str) -> str:
    return (
        f"each is in its range, but together the errors of {count} sums have {ratio:.3g} "
        f"times the variance that {arithmetic} allows, as with narrower products or accumulators"
    )


def _fewest(is_node: bool) -> int:
    return 1 if is_node else FEWEST_SUMS


def _mean(squares: Array) -> float:
    """The squares of few errors are given room for chance, by Laurent and Massart's bound on chi-square."""
    count = squares.size
    by_chance = count + 2 * (count * RARITY) ** 0.5 + 2 * RARITY
    return float(squares.sum() / min(by_chance, max(count, FEWEST_SUMS)))


def _one_way_error(terms: Array, is_node: bool) -> Array:
    """Of each row's sum, in units of `u * sum|term|`; infinite for one that is left out.

    Equal terms round alike. Those near the sum's last place are all lost, as are flushed subnormals.
    """
    ordered = np.sort(np.abs(terms.astype("f8")), 1)
    nonzero = ordered > 0
    # The ways of choosing two equal terms: each term pairs with the equal ones before it.
    index = np.arange(ordered.shape[1])
    run_start = np.maximum.accumulate(np.where(np.diff(ordered, axis=1, prepend=-1) > 0, index, 0), 1)
    equal_pairs = ((index - run_start) * nonzero).sum(1)
    unit = UNIT_ROUNDOFF * ordered.sum(1, keepdims=True)
    is_lost = nonzero & (ordered < np.maximum(8 * unit, F32_TINY))
    losses = np.minimum(ordered, np.maximum(unit, F32_TINY)) * is_lost
    with np.errstate(all="ignore"):
        allowance = losses.sum(1) / unit[:, 0] if is_node else np.inf
    # Errors that go one way grow with their number, and the limit with the root of the terms'.
    error = np.where(is_lost.sum(1) ** 2 <= terms.shape[1], 0.0, allowance)
    return np.where(equal_pairs <= terms.shape[1] / 2, error, np.inf)
