"""A reduction over any axes as passes that each reduce one, and none of them too long.

Formulas: sum, prod, min, max, absmax; "deviation", the sum of squared distances from the extra operand;
"arg", the greatest 64-bit key of value and position, where the extra operand is the first position and
ints are (all ones to seek the least, the step between positions).
A sum's result is multiplied by floats[0]; a quantized one has ints (zero point, the inputs' zero points
added up).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opconform.reference.dtypes import FLOAT, QUANTIZED

from .loop import merge
from .program import Program
from .view import View

# These keep every chain of additions well under the 4096 that a sum may be deep, and 8-bit sums in 32 bits.
LONGEST_ROW, ROW_CHUNK = 16384, 8192
LONGEST_COLUMN, SHORTEST_COLUMN = 512, 16
AFTER_FIRST_PASS = {"absmax": "max", "deviation": "sum", "arg": "max"}


class _Chunks(NamedTuple):
    """`number` chunks of `length` elements: chunk j starts at `start + j * pitch` and goes by `step`."""

    number: int
    length: int
    start: int
    pitch: int
    step: int


def accumulator(formula: str, source: str) -> str:
    """The type in which one pass combines its elements."""
    if formula == "arg" or source == "s64":
        return "s64"
    return "f32" if source in FLOAT else "s32"


def _partial_type(formula: str, source: str) -> str:
    if formula in ("min", "max"):
        return source
    return "s64" if source in QUANTIZED else accumulator(formula, source)


def _cut(source: View, parallelism: int) -> list[_Chunks]:
    length = source.shape[-1]
    if source.strides[-1] == source.itemsize:
        if length <= LONGEST_ROW:
            return [_Chunks(1, length, 0, 0, 1)]
        whole, rest = divmod(length, ROW_CHUNK)
        return [_Chunks(whole, ROW_CHUNK, 0, ROW_CHUNK, 1), _Chunks(rest > 0, rest, length - rest, 0, 1)]
    # Interleaved chunks lie side by side in memory, so narrow rows join into wide ones.
    wanted = parallelism * length // max(source.size, 1) if length > 8 * SHORTEST_COLUMN else 1
    wanted = 1 << max(wanted.bit_length() - 1, 0)  # the likeliest divisor
    fewest = max(-(-length // LONGEST_COLUMN), min(wanted, length // SHORTEST_COLUMN), 1)
    count = next((n for n in range(fewest, fewest + min(fewest, 256)) if length % n == 0), fewest)
    each, rest = divmod(length, count)
    return [_Chunks(count, each, 0, 1, count), _Chunks(rest, 1, length - rest, 1, 1)]


def reduce(
    p: Program,
    formula: str,
    output: View,
    source: View,
    axes: Sequence[int],
    *,
    extra: View | None = None,
    ints: Sequence[int] = (),
    factor: float = 1.0,
) -> View:
    """`output` has the source's shape without `axes`, and so has `extra`."""
    kept = [axis for axis in range(source.rank) if axis not in axes]
    reduced = merge([(source.shape[axis], (source.strides[axis],)) for axis in sorted(axes)])
    reduced = [(0, (0,))] if not source.size else sorted(reduced, key=lambda axis: axis[0]) or [(1, (0,))]
    source = source.permute(*kept)
    source = source._replace(
        shape=(*source.shape, *(extent for extent, _ in reduced)),
        strides=(*source.strides, *(stride for _, (stride,) in reduced)),
    )
    while output.size:
        cuts = [cut for cut in _cut(source, p.parallelism) if cut.number]
        count, axis = sum(cut.number for cut in cuts), source.rank - 1
        last = count == 1 and axis == output.rank
        target = output.insert(axis, 1) if last else _partials(p, formula, source, count)
        done = 0
        for cut in cuts:
            part = target.part(axis, done, cut.number)
            chunks = source.restride(axis, cut.start, (cut.number, cut.pitch), (cut.length, cut.step))
            views, pass_ints = [part, chunks], ints if last else ()
            if formula == "arg":
                origins = cut.start + cut.pitch * np.arange(cut.number, dtype="i4")
                views.append(p.constant("s32", origins).broadcast(part.shape))
                pass_ints = (ints[0], cut.step)
            elif extra:
                views.append(extra.insert(extra.rank, *part.shape[extra.rank :]))
            # Only rows of one element could bring absmax to the columns, which is not worth a kernel.
            primitive = "rows" if chunks.strides[-1] == chunks.itemsize or formula == "absmax" else "columns"
            p.add(primitive, formula, *views, ints=pass_ints, floats=[factor if last else 1.0])
            done += cut.number
        if last:
            break
        source = target if count > 1 else target.restride(axis, 0)
        formula, extra = AFTER_FIRST_PASS.get(formula, formula), None
    return output


def _partials(p: Program, formula: str, source: View, count: int) -> View:
    """Room for a pass's results, with its axes in the order that they have in the source's memory."""
    shape, strides = (*source.shape[:-1], count), source.strides
    order = sorted(range(source.rank), key=lambda axis: -strides[axis])
    room = p.temporary(_partial_type(formula, source.dtype), [shape[axis] for axis in order])
    return room.permute(*(order.index(axis) for axis in range(source.rank)))
