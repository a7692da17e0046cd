"""Fills a problem's inputs with a pattern of values."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from opconform.reference import Problem
from opconform.reference.arithmetic import round_up
from opconform.reference.dtypes import DTYPES, STORAGE, Array, Room, fresh_bytes, repeated

from .draws import Draws
from .patterns import PATTERNS, edge_values

# A larger tensor repeats its first values. The period is prime, so no wrong stride or wrapped index fits it.
PERIOD = 1_048_573


@dataclass(frozen=True)
class Sampler:
    """What an operator's own data maker works with."""

    problem: Problem
    pattern: str
    draws: Draws
    launch: int = 0
    room: Room = fresh_bytes  # for a tensor that repeats its values

    def fill(self, name: str, make: Callable[[int], Array]) -> Array:
        """The tensor, from a function that makes so many numbers."""
        tensor = self.problem[name]
        with np.errstate(over="ignore"):
            values = make(min(tensor.size, PERIOD)).astype(STORAGE[tensor.dtype])
        if values.size < tensor.size:
            values = repeated(values, tensor.size, self.room)
        return values.reshape(tensor.shape)

    def generic(self, name: str, pattern: str = "") -> Array:
        tensor = self.problem[name]
        kind, _, start = (pattern or self.pattern).partition("=")
        if kind == "sweep":
            return PATTERNS[kind](self.draws, tensor.size, tensor.dtype, int(start or 0)).reshape(
                tensor.shape
            )
        if kind == "edges":
            edges = self.edges(name)
            if tensor.size >= len(edges):
                return self.diagonals(name, edges)
            return self.fill(name, lambda count: self.draws.choice(count, edges))
        return self.fill(name, lambda count: PATTERNS[kind](self.draws, count, tensor.dtype))

    def edges(self, name: str) -> Array:
        """They hold the limits of a later dtype only in a problem that has one, so old cases keep theirs."""
        revision = max(DTYPES[tensor.dtype].revision for tensor in self.problem.tensors.values())
        return edge_values(self.problem[name].dtype, revision)

    def diagonals(self, name: str, values: Array) -> Array:
        """With as many rows as values, each value is in every column: in the vector body and in the tail."""
        width, n = self.problem[name].width, len(values)
        # A fresh order for each run of columns, or a kernel could swap columns n apart unseen.
        starts = np.argsort(self.draws.raw(round_up(width, n)).reshape(-1, n), kind="stable").ravel()

        def make(count: int) -> Array:
            row, column = np.divmod(np.arange(count), width)
            return np.asarray(values[(row + starts[column]) % n])

        return self.fill(name, make)


Maker = Callable[[Sampler], dict[str, Array]]  # an input that it leaves out gets the generic pattern
