"""The accepted values of one output."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from .dtypes import Array, bits

BLOCK = 1 << 18  # elements worked on at a time, so that temporaries stay small


@dataclass(frozen=True)
class Expected:
    """Each element must lie in `low .. high`, two arrays of the output's storage type.

    NaN in `low` asks for a NaN. `compare` is "value", "signed" if the sign of zero counts too, or
    "bits". Elements that `unspecified` marks may be anything, and those that match one of `also`
    are right as well.
    """

    low: Array
    high: Array
    compare: Literal["value", "signed", "bits"] = "value"
    unspecified: Array | None = None
    also: tuple["Expected", ...] = ()

    @staticmethod
    def exactly(values: Array) -> "Expected":
        values = np.asarray(values)
        return Expected(values, values)

    @staticmethod
    def moved(values: Array) -> "Expected":
        """The result of data movement, which keeps every bit."""
        values = np.asarray(values)
        return Expected(values, values, "bits")

    @staticmethod
    def around(exact: Array, error: Array | float, dtype: str) -> "Expected":
        """Within `error` of real values, and then rounded to the float type `dtype`."""
        from .rounding import to_float, widen  # which import this module

        return to_float(*widen(exact, exact, np.asarray(error)), dtype)

    def unless(self, unspecified: Array) -> "Expected":
        if not unspecified.any():
            return self
        mask = np.broadcast_to(unspecified, self.low.shape)
        return replace(self, unspecified=mask if self.unspecified is None else mask | self.unspecified)

    def map(self, change: Callable[[Array], Array]) -> "Expected":
        """The same rearrangement applied to every array."""
        low = change(self.low)
        return Expected(
            low,
            low if self.high is self.low else change(self.high),
            self.compare,
            None if self.unspecified is None else change(self.unspecified),
            tuple(other.map(change) for other in self.also),
        )

    def accepts(self, got: Array) -> Array:
        """Which elements of `got` are right."""
        right: Array
        if self.compare == "bits":
            right = bits(got) == bits(self.low)
        else:
            right = (self.low <= got) & (got <= self.high)
            if self.compare == "signed":
                sign = np.signbit(got)
                right &= (sign == np.signbit(self.low)) | (sign == np.signbit(self.high))
            if got.dtype.kind == "f" and not right.all():
                right |= np.isnan(self.low) & np.isnan(got)
        if self.unspecified is not None:
            right |= self.unspecified
        for other in self.also:
            right |= other.accepts(got)
        return right


def elementwise(golden: Callable[..., Expected], *operands: Array) -> Expected:
    """`golden` of the broadcast operands, worked out a block at a time."""
    broadcast = np.broadcast(*operands)
    shape, size = broadcast.shape, broadcast.size
    if size <= BLOCK:
        flat = [(x if x.shape == shape else np.broadcast_to(x, shape)).ravel() for x in operands]
        return golden(*flat).map(lambda array: array.reshape(shape))
    blocks = np.nditer(
        [*operands, np.uint8(0)], ["external_loop", "buffered"], order="C", buffersize=BLOCK
    )  # the spare operand makes it yield tuples even for one input
    whole, start = None, 0
    for *block, _ in blocks:
        part = golden(*block)
        whole = whole or part.map(lambda array: np.zeros(size, array.dtype))
        where = slice(start, start := start + part.low.size)
        if whole.high is whole.low and part.high is not part.low:
            whole = replace(whole, high=whole.low.copy())
        whole.low[where], whole.high[where] = part.low, part.high
        if part.unspecified is not None:
            mask = np.zeros(size, bool) if whole.unspecified is None else whole.unspecified
            mask[where] = part.unspecified
            whole = replace(whole, unspecified=mask)
    assert whole
    return whole.map(lambda array: array.reshape(shape))
