"""Operands on which arithmetic, comparison and selection show their faults."""

from collections.abc import Callable
from functools import partial

import numpy as np

from opconform.reference.arithmetic import ceil_div
from opconform.reference.dtypes import FLOAT, STORAGE, Array, bits

from ..matrix import Shape
from ..patterns import PATTERNS, edge_values
from ..sampler import Sampler
from .elementwise import elementwise_data
from .sizes import movable

Operands = dict[str, Array]
_TAIL = 15  # the longest after a vector of 16


def _each_input(sampler: Sampler, make: Callable[[int], Array]) -> Operands:
    return {name: sampler.fill(name, make) for name in sampler.problem.inputs}


def _past_the_corners(sampler: Sampler) -> Operands:
    """Results lie on both sides of 0 and 6. Half of the integers are so large that results wrap."""
    draws, dtype = sampler.draws, sampler.problem["output"].dtype

    def integers(count: int) -> Array:
        return np.where(
            draws.chance(count, 0.5), draws.integers(count, -4, 8), PATTERNS["bits"](draws, count, dtype)
        )

    return _each_input(sampler, partial(draws.uniform, low=-4, high=8) if dtype in FLOAT else integers)


def _with_unequal_ends(sampler: Sampler, values: Array, first: int, last: int) -> Array:
    """A short operand of few values may have only one by chance, so in the first launch its ends differ."""
    if values.size > 1 and not sampler.launch:
        bits(values).flat[[0, -1]] = first, last
    return values


def _nearly_equal(sampler: Sampler) -> Operands:
    """A few values, so that many pairs are equal. Others differ only in the last bit, the sign or a half."""
    draws, dtype = sampler.draws, sampler.problem["x"].dtype
    value = bits(PATTERNS["random"](draws, 1, dtype).astype(STORAGE[dtype]))
    width = 8 * value.itemsize
    flips = np.array([0, 0, 0, 1, 1 << (width // 2 - 1), 1 << (width // 2), 1 << (width - 1)], value.dtype)
    options = value ^ flips
    made = _each_input(sampler, partial(draws.choice, options=options.view(STORAGE[dtype])))
    return {name: _with_unequal_ends(sampler, made[name], options[0], options[-1]) for name in made}


def _powers(sampler: Sampler) -> Operands:
    """Half of the exponents are whole, and so give a number for a negative base too."""
    draws = sampler.draws

    def bases(count: int) -> Array:
        return draws.uniform(count, 0.1, 4) * draws.signs(count)

    def exponents(count: int) -> Array:
        reals = draws.uniform(count, -3, 4)
        return np.where(draws.chance(count, 0.5), np.rint(reals), reals)

    return {"x": sampler.fill("x", bases), "y": sampler.fill("y", exponents)}


def _far_powers(sampler: Sampler) -> Operands:
    """Results of every magnitude, from bases near 1 too. An error in `y * log(x)` then shows most."""
    draws = sampler.draws
    x = sampler.fill("x", lambda n: np.exp2(np.exp2(draws.uniform(n, -22, 6.9)) * draws.signs(n)))
    with np.errstate(divide="ignore"):
        logarithms = np.log2(x.astype("f8")).ravel()
        return {
            "x": x,
            "y": sampler.fill("y", lambda n: draws.uniform(n, -152, 130) / np.resize(logarithms, n)),
        }


def shape_for_edge_pairs(dtype: str) -> Shape:
    count = len(edge_values(dtype))
    return count * ceil_div(count, _TAIL), 16 + _TAIL


def _edge_pairs(sampler: Sampler) -> Operands:
    """In that shape, every pair of edge values comes both in the body of a row and in its tail."""
    edges, width = sampler.edges("x"), sampler.problem["x"].width

    def moving_on(count: int) -> Array:
        row, column = np.divmod(np.arange(count), width)
        return np.asarray(edges[(row // len(edges) * _TAIL + column + sampler.launch) % len(edges)])

    def one_for_each_row(count: int) -> Array:
        return np.asarray(edges[np.arange(count) // width % len(edges)])

    return {"x": sampler.fill("x", moving_on), "y": sampler.fill("y", one_for_each_row)}


_ORDINARY = {"compare": _nearly_equal, "pow": _powers}


def arithmetic_data(sampler: Sampler) -> Operands:
    op = sampler.problem.op
    if op == "select":
        condition = _with_unequal_ends(sampler, sampler.generic("condition", "random"), 0, 1)
        return {"condition": condition, "x": movable(sampler, "x"), "y": movable(sampler, "y")}
    if sampler.pattern == "random":
        return _ORDINARY.get(op, _past_the_corners)(sampler)
    if sampler.pattern == "specials" and "x" in sampler.problem.inputs:
        return _edge_pairs(sampler)
    if sampler.pattern == "binades" and op == "pow":
        return _far_powers(sampler)
    return elementwise_data(sampler)
