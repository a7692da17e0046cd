"""Finds the wrong elements of an output, and puts them into words."""

from collections.abc import Iterator

import numpy as np

from opconform.reference import Expected, Problem
from opconform.reference.dtypes import Array, bits
from opconform.reference.expected import BLOCK
from opconform.reference.operator import Arrays
from opconform.reference.operators import find

EXAMPLES = 5
PICTURE = (12, 48)  # cells at most


def _blocks(expected: Expected, got: Array) -> Iterator[tuple[slice, Expected, Array]]:
    flat, values = expected.map(np.ravel), got.ravel()
    for start in range(0, got.size, BLOCK):
        where = slice(start, start + BLOCK)
        yield where, flat.map(lambda array: array[where]) if got.size > BLOCK else flat, values[where]  # noqa: B023


def wrong_elements(expected: Expected, got: Array) -> Array | None:
    """A mask, or None if all is right."""
    wrong = None
    for where, part, values in _blocks(expected, got):
        if values.tobytes() == part.low.tobytes():
            continue
        right = part.accepts(values)
        if not right.all():
            wrong = np.zeros(got.size, bool) if wrong is None else wrong
            wrong[where] = ~right
    return None if wrong is None else wrong.reshape(got.shape)


def range_used(expected: Expected, got: Array) -> float | None:
    """How far the first block goes toward the ends of its ranges, where those hold more than a few values."""
    if expected.high is expected.low or got.dtype.kind != "f" or not got.size:
        return None
    low, high, values = (x.ravel()[:BLOCK] for x in (expected.low, expected.high, got))
    roomy = np.abs(bits(high).astype("i8") - bits(low)) > 3
    if not roomy.any():
        return None
    with np.errstate(all="ignore"):
        low, high, values = (x[roomy].astype("f8") for x in (low, high, values))
        used = float(np.fmax.reduce(np.abs(2 * values - low - high) / (high - low)))
    return round(min(used, 1.0), 3) if used == used else None


def _spelt(values: Array, with_bits: bool = False) -> str:
    values = np.asarray(values)
    if values.ndim:
        return f"[{', '.join(map(str, values.flat[:4]))}{f', ... {values.size} in all' * (values.size > 4)}]"
    return str(values[()]) + (f" ({int(bits(values)):#x})" if with_bits and values.dtype.kind == "f" else "")


def examples(
    problem: Problem, x: Arrays, name: str, expected: Expected, got: Array, wrong: Array
) -> tuple[str, ...]:
    lines = []
    moved = expected.compare == "bits"
    for position in np.flatnonzero(wrong)[:EXAMPLES]:
        index = tuple(map(int, np.unravel_index(position, got.shape)))
        low, high = _spelt(expected.low[index], moved), _spelt(expected.high[index], moved)
        operands = {}
        if got.shape == next(iter(problem.outputs.values())).shape and not (moved and len(x) == 1):
            operands = find(problem.op).operands(problem, x, index)
        words = [f"{operand} {_spelt(values)}" for operand, values in operands.items()]
        words += [f"input {low}"] * (moved and "input" in x and "input" not in operands)
        words += [f"got {_spelt(got[index], moved)}", f"accepted {low}" + f" .. {high}" * (low != high)]
        lines.append(f"{name}{list(index)}: {', '.join(words)}")
    return tuple(lines)


def picture(wrong: Array) -> tuple[str, ...]:
    """Rows by columns, shrunk to a grid of digits; see `Result.picture`."""
    counts = wrong.reshape(-1, wrong.shape[-1] if wrong.ndim else 1)
    sizes = []
    for axis, most in enumerate(PICTURE):
        extent = counts.shape[axis]
        edges = np.arange(min(extent, most)) * extent // min(extent, most)
        counts = np.add.reduceat(counts, edges, axis, dtype="u4")
        sizes.append(np.diff(edges, append=extent))
    return tuple("".join(map(str, row)) for row in np.ceil(9 * counts / np.outer(*sizes)).astype(int))
