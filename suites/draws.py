"""Random numbers that are the same on every machine and in every numpy version."""

import hashlib
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISeedSequence

from opconform.reference.arithmetic import ceil_div
from opconform.reference.dtypes import Array


class _HashedSeed(ISeedSequence):
    """A hash needs none of the mixing that makes numpy's own seeding slow."""

    def __init__(self, key: object) -> None:
        self._digest = hashlib.sha256(repr(key).encode()).digest()

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Array:
        return np.frombuffer(self._digest, dtype, n_words)


class Draws:
    """Built on PCG64's raw bits, which numpy keeps stable; it does not promise that of its distributions."""

    def __init__(self, *key: object) -> None:
        self._bits = np.random.PCG64(_HashedSeed(key))  # type: ignore[arg-type]

    def raw(self, count: int) -> Array:
        return self._bits.random_raw(count)

    def _words(self, count: int) -> Array:
        return self.raw(ceil_div(count, 2)).view("u4")[:count]

    def uniform(self, count: int, low: float = 0.0, high: float = 1.0) -> Array:
        drawn = self.raw(count)
        drawn >>= 11
        values: Array = drawn.view("i8") * ((high - low) * 2.0**-53)
        values += low
        return values

    def integers(self, count: int, low: int, high: int) -> Array:
        """Both ends included."""
        span = int(high) - int(low) + 1
        assert span > 0
        if span > 2**32:
            # Unsigned arithmetic wraps, so this is right for any range of s64 but the whole.
            return (self.raw(count) % np.uint64(span) + np.uint64(low % 2**64)).view("i8")
        # Scaling 32 bits takes half as many draws, and no division.
        values = np.multiply(self._words(count), span, dtype="u8")
        values >>= 32
        signed: Array = values.view("i8")
        signed += low
        return signed

    def choice(self, count: int, options: Array) -> Array:
        return options[self.integers(count, 0, len(options) - 1)]

    def chance(self, count: int, probability: float) -> Array:
        return self._words(count) < probability * 2**32

    def signs(self, count: int) -> Array:
        """Mostly positive, so that sums are far from zero."""
        return np.asarray(1 - 2 * self.chance(count, 0.25).view("i1"))

    def permutation(self, count: int) -> Array:
        return np.argsort(self.raw(count), kind="stable")
