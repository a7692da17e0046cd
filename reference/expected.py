"""The accepted values of one output."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from .dtypes import Array, bits, comparable, is_float
from .floats import round_ends, widen

BLOCK = 1 << 18  # elements worked on at a time, so that temporaries stay small
STREAMED_BLOCK = 1 << 16  # of a large tensor, whose few temporaries then stay in the cache
CACHED_BLOCK = 1 << 13  # the same for a long chain of intervals


class LaterCheck(NamedTuple):
    """A check of a whole output that came after the first release. It gates only under a baseline as late."""

    revision: int
    kind: str
    complaint: Callable[[Array], str]  # empty if the output is right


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
    later: tuple[LaterCheck, ...] = ()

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
        return Expected(*round_ends(*widen(exact, exact, np.asarray(error)), dtype))

    def unless(self, unspecified: Array) -> "Expected":
        if not unspecified.any():
            return self
        mask = np.broadcast_to(unspecified, self.low.shape)
        return replace(self, unspecified=mask if self.unspecified is None else mask | self.unspecified)

    def or_typically(self, *others: Array) -> "Expected":
        """What real devices give where it is unspecified. A hint names a convention only for those."""
        if self.unspecified is None:
            typical = [self.low] * len(others)
        else:
            typical = [np.where(self.unspecified, other, self.low) for other in others]
        return replace(self, also=(*self.also, *map(Expected.exactly, typical)))

    def map(self, change: Callable[[Array], Array]) -> "Expected":
        """The same rearrangement applied to every array."""
        low = change(self.low)
        return Expected(
            low,
            low if self.high is self.low else change(self.high),
            self.compare,
            None if self.unspecified is None else change(self.unspecified),
            tuple(other.map(change) for other in self.also),
            self.later,
        )

    def accepts(self, got: Array) -> Array:
        """Which elements of `got` are right."""
        right: Array
        if self.compare == "bits":
            right = bits(got) == bits(self.low)
        else:
            low, high, values = comparable(self.low), comparable(self.high), comparable(got)
            right = (low <= values) & (values <= high)
            if self.compare == "signed":
                sign = np.signbit(values)
                right &= (sign == np.signbit(low)) | (sign == np.signbit(high))
            if is_float(got) and not right.all():
                right |= np.isnan(low) & np.isnan(values)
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
    spare = np.uint8(0)  # with it, the iterator yields tuples even for one operand
    blocks = np.nditer(
        [*operands, spare], ["external_loop", "buffered"], order="C", buffersize=STREAMED_BLOCK
    )
    whole, start = None, 0
    for *block, _ in blocks:
        part = golden(*block)
        whole = _pasted(whole or part.map(lambda array: np.zeros(size, array.dtype)), part, start)
        start += part.low.size
    assert whole
    return whole.map(lambda array: array.reshape(shape))


def _pasted(whole: Expected, part: Expected, start: int) -> Expected:
    """`whole`, written in place where it can be. Every part must have the same number of alternatives."""
    where = slice(start, start + part.low.size)
    high, unspecified = whole.high, whole.unspecified
    if high is whole.low and part.high is not part.low:
        high = high.copy()
    whole.low[where], high[where] = part.low, part.high
    if part.unspecified is not None:
        unspecified = np.zeros(high.size, bool) if unspecified is None else unspecified
        unspecified[where] = part.unspecified
    also = tuple(_pasted(*pair, start) for pair in zip(whole.also, part.also, strict=True))
    return Expected(whole.low, high, whole.compare, unspecified, also)


def by_blocks(
    golden: Callable[[slice], Expected], count: int, cost: int, block: int = CACHED_BLOCK
) -> Expected:
    """`golden` of a few of `count` items at a time, each of `cost` elements, joined along the first axis."""
    step = max(1, block // cost)
    parts = [golden(slice(start, start + step)) for start in range(0, count, step)]
    if len(parts) == 1:
        return parts[0]
    unspecified = [np.zeros(p.low.shape, bool) if p.unspecified is None else p.unspecified for p in parts]
    low, high = np.concatenate([p.low for p in parts]), np.concatenate([p.high for p in parts])
    return Expected(low, high).unless(np.concatenate(unspecified))
