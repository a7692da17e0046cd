"""Random numbers that are the same on every machine and in every numpy version."""

import hashlib

import numpy as np

from opconform.reference.dtypes import Array


class Draws:
    """Built on PCG64's raw bits, which numpy keeps stable; it does not promise that of its distributions."""

    def __init__(self, *key: object) -> None:
        self._bits = np.random.PCG64(int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:16]))

    def raw(self, count: int) -> Array:
        return self._bits.random_raw(count)

    def uniform(self, count: int, low: float = 0.0, high: float = 1.0) -> Array:
        return (self.raw(count) >> np.uint64(11)) * ((high - low) * 2.0**-53) + low

    def integers(self, count: int, low: int, high: int) -> Array:
        """Both ends included."""
        return np.asarray((self.raw(count) % np.uint64(high - low + 1)).view("i8") + low)

    def choice(self, count: int, options: Array) -> Array:
        return options[self.integers(count, 0, len(options) - 1)]

    def chance(self, count: int, probability: float) -> Array:
        return self.uniform(count) < probability

    def signs(self, count: int) -> Array:
        """Mostly positive, so that sums are far from zero."""
        return np.where(self.chance(count, 0.25), -1, 1)

    def permutation(self, count: int) -> Array:
        return np.argsort(self.raw(count), kind="stable")
