"""A reduction over any axes as passes that each reduce one, and none of them too long."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opconform.reference.arithmetic import ceil_div

from .ir.formula import Reduction
from .ir.loop import merge
from .ir.primitives import LONGEST_CHAIN, ReduceColumns, ReduceRows
from .ir.program import Program
from .ir.view import View

# These keep every chain of additions well under the 4096 that a sum may be deep, and 8-bit sums in 32 bits.
LONGEST_ROW, ROW_CHUNK = 16384, 8192
LONGEST_COLUMN, SHORTEST_COLUMN = 512, 16
VECTOR_BYTES = 16  # of a GPU
LONGEST_SHARED_COLUMN = 4096  # which a GPU's work-group reduces in less time than a launch takes
DIVISORS_TRIED = 256  # in search of a number of chunks that leaves no remainder


class _Chunks(NamedTuple):
    """`number` chunks of `length` elements: chunk j starts at `start + j * pitch` and goes by `step`."""

    number: int
    length: int
    start: int = 0
    pitch: int = 0
    step: int = 1


def _cut_row(length: int) -> list[_Chunks]:
    if length <= LONGEST_ROW:
        return [_Chunks(1, length)]
    whole, rest = divmod(length, ROW_CHUNK)
    cuts = [_Chunks(whole, ROW_CHUNK, pitch=ROW_CHUNK)]
    if rest:
        cuts.append(_Chunks(1, rest, start=length - rest))
    return cuts


def _cut_column(length: int, elements: int, parallelism: int) -> list[_Chunks]:
    """Into interleaved chunks. They lie side by side in memory, so narrow rows join into wide ones."""
    wanted = 1
    if length > 8 * SHORTEST_COLUMN:
        to_fill_device = max(parallelism * length // elements, 1)
        wanted = 1 << (to_fill_device.bit_length() - 1)  # a power of two is the likeliest divisor
    fewest = max(ceil_div(length, LONGEST_COLUMN), min(wanted, length // SHORTEST_COLUMN), 1)
    candidates = range(fewest, fewest + min(fewest, DIVISORS_TRIED))
    count = next((n for n in candidates if length % n == 0), fewest)
    each, rest = divmod(length, count)
    cuts = [_Chunks(count, each, pitch=1, step=count)]
    if rest:
        cuts.append(_Chunks(rest, 1, start=length - rest, pitch=1))
    return cuts


def _divisors_near(length: int, wanted: int, longest: int) -> list[int]:
    """Numbers of equal chunks of at most `longest`, the nearest to `wanted` first."""
    fewest = ceil_div(length, longest)
    wanted = max(wanted, fewest)
    near = range(max(wanted // 2, fewest), wanted + DIVISORS_TRIED)
    return sorted((n for n in near if length % n == 0), key=lambda n: abs(n - wanted))


def _cut_evenly(source: View, parallelism: int) -> list[_Chunks]:
    """For a GPU, which shares a long chunk among work-items, but takes a launch for each cut and each pass.

    The list is empty if no fair number of chunks divides the length.
    """
    length, is_row = source.shape[-1], source.strides[-1] == source.itemsize
    if length <= (LONGEST_ROW if is_row else LONGEST_SHARED_COLUMN):
        return [_Chunks(1, length, pitch=1)]
    if is_row:
        counts = _divisors_near(length, ceil_div(length, ROW_CHUNK), LONGEST_ROW)
        aligned = [n for n in counts if length // n * source.itemsize % VECTOR_BYTES == 0]
        return [_Chunks(n, length // n, pitch=length // n) for n in (aligned or counts)[:1]]
    wanted = min(parallelism * length // source.size, LONGEST_COLUMN, length // SHORTEST_COLUMN)
    return [
        _Chunks(n, length // n, pitch=1, step=n) for n in _divisors_near(length, wanted, LONGEST_CHAIN)[:1]
    ]


def _cut(p: Program, source: View) -> list[_Chunks]:
    if p.device.gpu and (cuts := _cut_evenly(source, p.device.parallelism)):
        return cuts
    if source.strides[-1] == source.itemsize:
        return _cut_row(source.shape[-1])
    return _cut_column(source.shape[-1], source.size, p.device.parallelism)


def _reduced_axes_last(source: View, axes: Sequence[int]) -> View:
    """Merged where they can be, and with the longest at the very end, where the first pass takes it."""
    reduced = merge((source.shape[axis], (source.strides[axis],)) for axis in sorted(axes))
    reduced.sort(key=lambda axis: axis[0])
    if not source.size:
        reduced = [(0, (0,))]
    elif not reduced:
        reduced = [(1, (0,))]
    kept = source.permute(*(axis for axis in range(source.rank) if axis not in axes))
    return kept._replace(
        shape=(*kept.shape, *(extent for extent, _ in reduced)),
        strides=(*kept.strides, *(stride for _, (stride,) in reduced)),
    )


def _partials(p: Program, reduction: Reduction, source: View, count: int, is_packed: bool) -> View:
    """Room for a pass's results, with its axes in the order that they have in the source's memory."""
    shape = (*source.shape[:-1], count)
    order = sorted(range(source.rank), key=lambda axis: -source.strides[axis])
    allocate = p.packed if is_packed else p.temporary
    room = allocate(p.partial_dtype(reduction, source.element), [shape[axis] for axis in order])
    return room.permute(*(order.index(axis) for axis in range(source.rank)))


def _add_pass(
    p: Program,
    reduction: Reduction,
    target: View,
    source: View,
    cuts: list[_Chunks],
    extra: View | None,
    parameters: dict[str, float],
) -> None:
    """The last axis of `target` takes a total for each chunk of the last axis of `source`."""
    axis, done = source.rank - 1, 0
    for cut in cuts:
        totals = target.part(axis, done, cut.number)
        chunks = source.restride(axis, cut.start, (cut.number, cut.pitch), (cut.length, cut.step))
        operand = None
        if reduction.uses_positions:
            starts = cut.start + cut.pitch * np.arange(cut.number, dtype="i4")
            operand = p.constant("s32", starts).broadcast(totals.shape)
        elif extra:
            operand = extra.insert(extra.rank, *totals.shape[extra.rank :])
        by_rows = chunks.strides[-1] == chunks.itemsize or reduction.rows_only
        primitive = ReduceRows if by_rows else ReduceColumns
        p.add(primitive(totals, reduction, chunks, operand, parameters | {"position_step": cut.step}))
        done += cut.number


def reduce(
    p: Program,
    reduction: Reduction,
    output: View,
    source: View,
    axes: Sequence[int],
    extra: View | None = None,
    **parameters: float,
) -> View:
    """`output` has the source's shape without `axes`, and so has `extra`. The last pass applies `factor`."""
    if not output.size:
        return output
    source = _reduced_axes_last(source, axes)
    while True:
        cuts = _cut(p, source)
        count, axis = sum(cut.number for cut in cuts), source.rank - 1
        if count == 1 and axis == output.rank:
            _add_pass(p, reduction, output.insert(axis, 1), source, cuts, extra, {"factor": 1.0} | parameters)
            return output
        partials = _partials(p, reduction, source, count, output.buffer in p.packed_buffers)
        _add_pass(p, reduction, partials, source, cuts, extra, parameters | {"factor": 1.0})
        source = partials if count > 1 else partials.first(axis)
        reduction, extra = reduction.next_pass(), None
