"""Makes a case's input values, which depend only on its id and the seed."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from opconform.reference import Problem
from opconform.reference.dtypes import STORAGE, Array, repeated

from .case import Case
from .draws import Draws
from .literals import parse
from .patterns import PATTERNS, edge_values

# A larger tensor repeats its first values. The period is prime, so no wrong stride or wrapped index fits it.
PERIOD = 1_048_573


@dataclass(frozen=True)
class Sampler:
    """What an operator's own data maker works with."""

    problem: Problem
    pattern: str
    draws: Draws

    def fill(self, name: str, make: Callable[[int], Array]) -> Array:
        """The tensor, from a function that makes so many numbers."""
        tensor = self.problem[name]
        with np.errstate(over="ignore"):
            values = make(min(tensor.size, PERIOD)).astype(STORAGE[tensor.dtype])
        return (values if values.size == tensor.size else repeated(values, tensor.size)).reshape(tensor.shape)

    def generic(self, name: str, pattern: str = "") -> Array:
        tensor = self.problem[name]
        kind, _, start = (pattern or self.pattern).partition("=")
        if kind == "sweep":
            return PATTERNS[kind](self.draws, tensor.size, tensor.dtype, int(start or 0)).reshape(
                tensor.shape
            )
        if kind == "edges" and tensor.size >= len(edges := edge_values(tensor.dtype)):
            return self.diagonals(name, edges)
        return self.fill(name, lambda count: PATTERNS[kind](self.draws, count, tensor.dtype))

    def diagonals(self, name: str, values: Array) -> Array:
        """With as many rows as values, each value is in every column: in the vector body and in the tail."""
        width, n = self.problem[name].width, len(values)
        # A fresh order for each run of columns, or a kernel could swap columns n apart unseen.
        starts = np.argsort(self.draws.raw(width + -width % n).reshape(-1, n), kind="stable").ravel()

        def make(count: int) -> Array:
            row, column = np.divmod(np.arange(count), width)
            return np.asarray(values[(row + starts[column]) % n])

        return self.fill(name, make)


Maker = Callable[[Sampler], dict[str, Array]]
MAKERS: dict[str, Maker] = {}  # by operator; an input that a maker leaves out gets the generic pattern


def makes_data(*ops: str) -> Callable[[Maker], Maker]:
    def register(maker: Maker) -> Maker:
        MAKERS.update(dict.fromkeys(ops, maker))
        return maker

    return register


def input_values(case: Case, problem: Problem, seed: int, launch: int = 0) -> dict[str, Array]:
    """The first launch gets the values that the case gives; a later one gets fresh values throughout."""
    given = {
        name: parse(tensor.values, problem[name])
        for name, tensor in case.inputs.items()
        if tensor.values is not None and not launch
    }
    if len(given) == len(problem.inputs):
        return {name: given[name] for name in problem.inputs}
    pattern = "random" if launch and case.data.startswith(("sweep", "tenths", "high", "low")) else case.data
    sampler = Sampler(problem, pattern, Draws(case.id, seed, launch))
    made = (MAKERS[case.op](sampler) if case.op in MAKERS else {}) | given
    return {name: made[name] if name in made else sampler.generic(name) for name in problem.inputs}
