"""Interval arithmetic, from which an operator's accepted range is composed step by step."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np
import numpy.typing as npt

from .dtypes import F32_MAX, Array
from .expected import Expected
from .floats import or_rounded, widen
from .precision import precision
from .rounding import gamma, to_float, ulp
from .sums import dot, dot_error, error_of_few, float_sum

Axes = int | tuple[int, ...]


class Interval:
    """For each element, every value that a correct f32 implementation can have at some step.

    Each operation may round to f32 or, as in a fused or wider one, not round. Operands broadcast, and a
    number or an array stands for exactly its values. NaN at both ends asks for a NaN. An element that may or
    may not be NaN, or whose divisor may or may not be zero, is unspecified from then on.
    """

    __array_ufunc__ = None  # so that `array * interval` comes here

    def __init__(self, low: npt.ArrayLike, high: npt.ArrayLike | None = None) -> None:
        self.low = np.asarray(low, "f8")
        self.high = self.low if high is None else np.asarray(high, "f8")

    def __neg__(self) -> "Interval":
        return Interval(-self.high, -self.low)

    def __add__(self, other: "Operand") -> "Interval":
        right = _interval(other)
        total = self._combined(np.add, right)
        # A term that f64 loses can still decide a tie in a fused multiply-add.
        low = np.where(_lost(self.low, right.low) < 0, np.nextafter(total.low, -np.inf), total.low)
        high = np.where(_lost(self.high, right.high) > 0, np.nextafter(total.high, np.inf), total.high)
        return Interval(low, high)._rounded()

    def __sub__(self, other: "Operand") -> "Interval":
        return self + -_interval(other)

    def __mul__(self, other: "Operand") -> "Interval":
        return self._combined(np.multiply, other)._rounded()

    def __truediv__(self, other: "Operand") -> "Interval":
        return self.divide(other)

    def __radd__(self, other: npt.ArrayLike) -> "Interval":
        return self + other

    def __rsub__(self, other: npt.ArrayLike) -> "Interval":
        return Interval(other) - self

    def __rmul__(self, other: npt.ArrayLike) -> "Interval":
        return self * other

    def __rtruediv__(self, other: npt.ArrayLike) -> "Interval":
        return Interval(other) / self

    def divide(self, other: "Operand", ulps: float = 0.5) -> "Interval":
        divisor = _interval(other)
        may_be_zero = (divisor.low <= 0) & (divisor.high >= 0) & (divisor.low < divisor.high)
        return self._combined(np.divide, divisor)._within(ulps)._unless(may_be_zero)

    def square(self) -> "Interval":
        """Unlike a product with itself, this is never negative."""
        product = self * self
        return Interval(np.maximum(product.low, 0), product.high)

    def exp(self, ulps: float = 3.0) -> "Interval":
        """The default is what OpenCL allows."""
        return self._increasing(np.exp)._within(ulps)

    def sqrt(self, ulps: float = 0.5) -> "Interval":
        return self._increasing(np.sqrt)._within(ulps)

    def sum(self, axis: Axes = -1) -> "Interval":
        """In any order at most 4096 additions deep. The axes are kept, with extent 1."""
        axes = np.lib.array_utils.normalize_axis_tuple(axis, self.low.ndim)
        low, error, overflows = float_sum(self.low, axes)
        if self.high is self.low:
            return Interval(low).widened(error)._unless(overflows)
        # Values between the ends can be anything, so no sum of them is known to be exact.
        magnitude = self._magnitude.sum(axes, keepdims=True)
        count = math.prod(self.low.shape[each] for each in axes)
        error = gamma(precision().chain(count)) * magnitude
        if precision().is_half:
            large, small = self._large_and_small(axes)
            error = np.fmin(error, error_of_few(count, large, magnitude, small.sum(axes, keepdims=True)))
        total = Interval(low, self.high.sum(axes, keepdims=True))
        overflows = np.isfinite(magnitude) & (magnitude + error > precision().largest)
        return total.widened(error)._unless(overflows)

    def dot(self, other: "Operand") -> "Interval":
        """`[..., M, K]` times `[..., K, N]`, as `numpy.matmul`, and summed as in `sum`."""
        right = _interval(other)
        total, magnitude, finest = dot(self._middle, np.swapaxes(right._middle, -1, -2))
        spread = self._radius @ right._magnitude + np.abs(self._middle) @ right._radius
        spread = np.where(np.isfinite(total), spread, 0.0)
        error = dot_error(self.low.shape[-1], magnitude + spread, np.where(spread > 0, 0.0, finest))
        if (held := precision()).is_half:
            count, (large, small) = self.low.shape[-1], self._large_and_small((-1,))
            few = error_of_few(count, large, magnitude + spread, small @ right._magnitude)
            few = few + count * held.underflow
            error = np.where(magnitude + spread + few <= held.largest, np.minimum(error, few), error)
        vague = self._is_vague.any(-1, keepdims=True) | right._is_vague.any(-2, keepdims=True)
        return Interval(total).widened(spread + error)._unless(vague | (magnitude + spread + error > F32_MAX))

    def widened(self, error: npt.ArrayLike) -> "Interval":
        """By an absolute error at each end."""
        return Interval(*widen(self.low, self.high, np.asarray(error, "f8")))

    def expected(self, dtype: str) -> Expected:
        """Stored as a float type."""
        return to_float(self.low, self.high, dtype).unless(self._is_unspecified)

    def _large_and_small(self, axes: tuple[int, ...]) -> tuple[Array, Array]:
        """How many terms of each sum exceed a rounding of it, and the absolute values of the others."""
        sizes = self._magnitude
        is_small = sizes <= precision().unit * sizes.sum(axes, keepdims=True)
        return (~is_small).sum(axes, keepdims=True), np.where(is_small, sizes, 0)

    @property
    def _magnitude(self) -> Array:
        return np.asarray(np.maximum(np.abs(self.low), np.abs(self.high)))

    @property
    def _middle(self) -> Array:
        return np.asarray((self.low + self.high) / 2)

    @property
    def _radius(self) -> Array:
        return np.where(self.low < self.high, (self.high - self.low) / 2, 0.0)

    @property
    def _is_vague(self) -> Array:
        return np.asarray(np.isinf(self._radius) | self._is_unspecified)

    @property
    def _is_unspecified(self) -> Array:
        """Held as NaN at one end only."""
        return np.asarray(np.isnan(self.low) != np.isnan(self.high))

    def _unless(self, unspecified: Array) -> "Interval":
        if not unspecified.any():
            return self
        return Interval(np.where(unspecified, np.nan, self.low), np.where(unspecified, np.inf, self.high))

    def _combined(self, operation: np.ufunc, other: "Operand") -> "Interval":
        """Exactly. Sums, products and quotients have their extremes at the corners."""
        right = _interval(other)
        corners = [operation(a, b) for a in (self.low, self.high) for b in (right.low, right.high)]
        low, high = reduce(np.fmin, corners), reduce(np.fmax, corners)
        may_be_nan = reduce(np.logical_or, map(np.isnan, corners)) & ~np.isnan(low)
        return Interval(low, high)._unless(may_be_nan | self._is_unspecified | right._is_unspecified)

    def _increasing(self, function: Callable[[Array], Array]) -> "Interval":
        return Interval(function(self.low), function(self.high))

    def _within(self, ulps: float) -> "Interval":
        slack = ulps - 0.5  # rounding adds the last half
        return Interval(self.low - slack * ulp(self.low), self.high + slack * ulp(self.high))._rounded()

    def _rounded(self) -> "Interval":
        return Interval(*or_rounded(self.low, self.high, precision().storage))


Operand = Interval | npt.ArrayLike


def _interval(operand: Operand) -> Interval:
    return operand if isinstance(operand, Interval) else Interval(operand)


def _lost(a: Array, b: Array) -> Array:
    """What the sum in f64 lacks of the real one (Knuth's two-sum), or NaN if it is not finite."""
    with np.errstate(invalid="ignore"):
        total = a + b
        from_b = total - a
        return np.asarray((a - (total - from_b)) + (b - from_b))
