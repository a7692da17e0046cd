"""Finds the wrong elements of an output, and puts them into words."""

import math
from collections.abc import Iterator, Mapping
from operator import itemgetter

import numpy as np

from opconform.reference import Expected, Problem
from opconform.reference.dtypes import Array, bits, comparable, is_float
from opconform.reference.expected import BLOCK
from opconform.reference.operator import Arrays
from opconform.reference.operators import find

EXAMPLES = 5
SHOWN_OPERANDS = 4  # values, of an operand that has many behind one element
SAMPLE = 1024  # elements
PICTURE = (12, 48)  # rows and columns, at most
NARROW_RANGE = 3  # steps from one float to the next; how much of such a range is used says nothing
CLAMPS = (0, 6)  # an activation cuts a range there, and its right result then lies at the very end


def _blocks(expected: Expected, got: Array) -> Iterator[tuple[slice, Expected, Array]]:
    flat, values = expected.map(np.ravel), got.ravel()
    for start in range(0, got.size, BLOCK):
        where = slice(start, start + BLOCK)
        yield where, flat.map(itemgetter(where)), values[where]


def wrong_elements(expected: Expected, got: Array) -> Array | None:
    """A mask, or None if all is right."""
    if got.size <= BLOCK:
        if got.tobytes() == expected.low.tobytes():
            return None
        right = expected.accepts(got)
        return None if right.all() else np.asarray(~right)
    wrong = None
    for where, part, values in _blocks(expected, got):
        if values.tobytes() == part.low.tobytes():
            continue
        right = part.accepts(values)
        if not right.all():
            if wrong is None:
                wrong = np.zeros(got.size, bool)
            wrong[where] = ~right
    return None if wrong is None else wrong.reshape(got.shape)


def is_right(expected: Mapping[str, Expected], outputs: Arrays) -> bool:
    """Element by element, and in the checks of whole outputs."""
    return all(
        wrong_elements(expected[name], got) is None
        and not any(check.complaint(got) for check in expected[name].later)
        for name, got in outputs.items()
    )


def unspecified_count(expected: Expected) -> int:
    """Of the elements that accept anything."""
    free = expected.unspecified
    if expected.high is not expected.low:
        low, high = (-np.inf, np.inf) if is_float(expected.low) else _integer_limits(expected.low)
        if (endless := comparable(expected.low) == low).any():
            endless &= comparable(expected.high) == high
            free = endless if free is None else free | endless
    return 0 if free is None else int(np.count_nonzero(free))


def _integer_limits(values: Array) -> tuple[int, int]:
    return np.iinfo(values.dtype).min, np.iinfo(values.dtype).max


def constrained_share(expected: Expected) -> float:
    """Of a sample of the elements. One does not count if it is unspecified, or if its range is wider than
    both 1 and the largest result that the output is sure to have."""
    if not expected.low.size or (expected.high is expected.low and expected.unspecified is None):
        return 1.0
    step = expected.low.size // SAMPLE | 1

    def sampled(array: Array) -> Array:
        return array.ravel() if step == 1 else array.flat[::step]

    with np.errstate(all="ignore"):
        low, high = sampled(expected.low).astype("f8"), sampled(expected.high).astype("f8")
        certain = np.maximum(low, -high)
        loose = high - low > certain.max(initial=1, where=np.isfinite(certain))
    if expected.unspecified is not None:
        loose |= sampled(expected.unspecified)
    return round(1 - float(np.count_nonzero(loose) / loose.size), 3)


def range_used(expected: Expected, got: Array) -> float | None:
    """How far the first block's elements go from the middle of their ranges (0) toward the ends (1)."""
    if expected.high is expected.low or not is_float(got) or not got.size:
        return None
    low, high, values = (x.ravel()[:BLOCK] for x in (expected.low, expected.high, got))
    wide = np.abs(bits(high).astype("i8") - bits(low)) > NARROW_RANGE
    if not wide.any():
        return None
    with np.errstate(all="ignore"):
        low, high, values = (x[wide].astype("f8") for x in (low, high, values))
        shares = np.abs(2 * values - low - high) / (high - low)
        for bound in CLAMPS:
            shares[(low == bound) | (high == bound)] = np.nan
        used = float(np.fmax.reduce(shares))
    return None if math.isnan(used) else round(min(used, 1.0), 3)


def _spelt(values: Array, with_bits: bool = False) -> str:
    values = np.asarray(values)
    if values.ndim:
        words = [str(value) for value in values.flat[:SHOWN_OPERANDS]]
        if values.size > SHOWN_OPERANDS:
            words.append(f"... {values.size} in all")
        return f"[{', '.join(words)}]"
    if with_bits and is_float(values):
        return f"{values[()]!s} ({int(bits(values)):#x})"
    return str(values[()])


def _channel_axes(problem: Problem) -> dict[str, int]:
    """For each tensor with scales by channel, the axis of the first output along which they run."""
    return {
        name: tensor.quantized_axis if name in ("input", "output") else -1  # those of weights, the last
        for name, tensor in problem.tensors.items()
        if tensor.quantized_axis is not None
    }


def axis_nouns(problem: Problem, rank: int) -> list[str]:
    channels = {axis % rank for axis in _channel_axes(problem).values()}
    return ["channel" if axis in channels else "index" for axis in range(rank)]


def _channel_scales(problem: Problem, index: tuple[int, ...]) -> Iterator[str]:
    """Those that went into this element of the first output."""
    for name, axis in _channel_axes(problem).items() if index else ():
        channel = index[axis]
        scales, zero_points = (values.ravel() for values in problem[name].channel_quantization)
        if channel < scales.size:
            zero_point = f", zero point {zero_points[channel]}" if zero_points[channel] else ""
            yield f"channel {channel} of {name} has scale {np.float32(scales[channel])!s}{zero_point}"


def example(problem: Problem, x: Arrays, expected: Expected, got: Array, index: tuple[int, ...]) -> str:
    moved = expected.compare == "bits"
    low, high = _spelt(expected.low[index], moved), _spelt(expected.high[index], moved)
    # `operands` takes an index into the first output, and knows nothing of where a moved element came from.
    operands = {}
    is_first = got.shape == next(iter(problem.outputs.values())).shape
    if is_first and not (moved and len(x) == 1):
        operands = find(problem.op).operands(problem, x, index)
    words = [f"{name} {_spelt(values)}" for name, values in operands.items()]
    if moved and "input" in x and "input" not in operands:
        words.append(f"input {low}")
    words.append(f"got {_spelt(got[index], moved)}")
    words.append(f"accepted {low}" if low == high else f"accepted {low} .. {high}")
    return "; ".join([", ".join(words), *(_channel_scales(problem, index) if is_first else ())])


def examples(
    problem: Problem, x: Arrays, name: str, expected: Expected, got: Array, wrong: Array
) -> tuple[str, ...]:
    """A line for each of the first wrong elements."""
    lines = []
    for position in np.flatnonzero(wrong)[:EXAMPLES]:
        index = tuple(map(int, np.unravel_index(position, got.shape)))
        lines.append(f"{name}{list(index)}: {example(problem, x, expected, got, index)}")
    return tuple(lines)


def picture(wrong: Array) -> tuple[str, ...]:
    """Rows by columns, shrunk to a grid of digits; see `Result.picture`."""
    counts = wrong.reshape(-1, wrong.shape[-1] if wrong.ndim else 1)
    cell_extents = []
    for axis, most in enumerate(PICTURE):
        extent = counts.shape[axis]
        cells = min(extent, most)
        edges = np.arange(cells) * extent // cells
        counts = np.add.reduceat(counts, edges, axis, dtype="u4")
        cell_extents.append(np.diff(edges, append=extent))
    ninths = np.ceil(9 * counts / np.outer(*cell_extents)).astype(int)
    return tuple("".join(map(str, row)) for row in ninths)
