"""Tile kernels that move data: copy, gather, and the search that steers a gather."""

from functools import partial

from ..emit.control import Variable, either, loop, when
from ..emit.memory import AHEAD, LINE, elements_to_alignment, prefetch, store, write_row
from ..emit.tile import Tile
from ..emit.vector import Value, at_most, clamp, constant, intrinsic, lane_numbers, where


def _copy_row(t: Tile, target: Value, source: Value, upcoming: Value) -> None:
    itemsize = t["output"].itemsize
    lanes = LINE // itemsize

    def produce(x: Value, count: Value | None) -> Value:
        if t.stream:
            prefetch(upcoming + x * itemsize)
        return t["source"].load(source + x * itemsize, lanes, count)

    write_row(target, t.columns, itemsize, lanes, t.stream, produce)


def _rows_ahead(t: Tile) -> Value:
    """How far to prefetch: the processor cannot guess where the next rows are."""
    return at_most(constant(AHEAD * 2) // (t.columns * t["output"].itemsize) + 1, 32)


def _fill_row(t: Tile, target: Value, value: Value) -> None:
    itemsize = t["output"].itemsize
    lanes = LINE // itemsize
    write_row(target, t.columns, itemsize, lanes, t.stream, lambda x, count: value.splat(lanes))


def _strided_row(t: Tile, y: Value, start: Value | int = 0) -> None:
    output, source = t["output"], t["source"]
    with loop(start, t.columns) as x:
        store(output.row(y) + x * output.itemsize, source.load(source.row(y) + x * source.column_stride))


def _permuted_row(t: Tile, y: Value, step: int) -> None:
    """Steps of -1 and 2, by whole loads and a shuffle that never reach past the last element."""
    source, itemsize = t["source"], t["source"].itemsize
    lanes = LINE // itemsize
    target, row = t["output"].row(y), source.row(y)
    head = at_most(elements_to_alignment(target, itemsize, LINE), t.columns) if t.stream else constant(0)
    end = t.columns - ((t.columns - head) & (lanes - 1))
    with loop(0, head) as x:
        store(target + x * itemsize, source.load(row + x * (step * itemsize)))
    with loop(head, end, lanes) as position:
        x = position if step > 0 else head + end - lanes - position  # the source is always read upward
        first = row + x * (step * itemsize)
        if t.stream:
            for line in range(abs(step)):
                prefetch(first + (AHEAD * abs(step) + line * LINE))
        if step < 0:
            vector = source.load(first - (lanes - 1) * itemsize, lanes).shuffle(reversed(range(lanes)))
        else:
            # The second load starts on the last element of the first, so its odd lanes are wanted.
            second = source.load(first + (lanes - 1) * itemsize, lanes)
            wanted = [*range(0, lanes, 2), *range(lanes + 1, 2 * lanes, 2)]
            vector = source.load(first, lanes).shuffle(wanted, second)
        store(target + x * itemsize, vector, stream=t.stream)
    _strided_row(t, y, end)


def copy(t: Tile) -> None:
    output, source = t["output"], t["source"]
    step = source.column_stride // source.itemsize
    ahead = where(t.rows > 1, _rows_ahead(t) * source.row_stride, AHEAD)
    with when(step.equals(1)), loop(0, t.rows) as y:
        _copy_row(t, output.row(y), source.row(y), source.row(y) + ahead)
    with when(step.equals(0)), loop(0, t.rows) as y:
        _fill_row(t, output.row(y), source.load(source.row(y)))
    for permuted in (-1, 2):
        with when(step.equals(permuted)), loop(0, t.rows) as y:
            _permuted_row(t, y, permuted)
    with when((step < -1) | (step > 2)), loop(0, t.rows) as y:
        _strided_row(t, y)


def gather(t: Tile) -> None:
    output, source, indices = t["output"], t["source"], t["indices"]
    fill = t.parameters["fill"].to(output.element.stored)
    missed = Variable(constant(0, "u1"))

    def index_at(address: Value) -> tuple[Value, Value]:
        """And whether it is outside the table."""
        index = indices.load(address).to("s64")
        outside = (index < 0) | (index >= t.depth)
        missed.set(missed.get() | outside)
        return index, outside

    rows_ahead = _rows_ahead(t)
    whole_rows = indices.column_stride.equals(0) & source.column_stride.equals(source.itemsize)
    with either(whole_rows) as (by_row, by_element):
        with by_row, loop(0, t.rows) as y:
            later = at_most(y + rows_ahead, t.rows - 1)
            upcoming = source.row(later) + indices.load(indices.row(later)).to("s64") * source.depth_stride
            prefetch(upcoming + t.columns * source.itemsize - 1)
            prefetch(upcoming)
            index, outside = index_at(indices.row(y))
            with either(outside) as (absent, present):
                with absent:
                    _fill_row(t, output.row(y), fill)
                with present:
                    _copy_row(t, output.row(y), source.row(y) + index * source.depth_stride, upcoming)
        with by_element, loop(0, t.rows) as y, loop(0, t.columns) as x:
            index, outside = index_at(indices.row(y) + x * indices.column_stride)
            value = Variable(fill)
            with when(outside.equals(0)):
                value.set(source.load(source.row(y) + index * source.depth_stride + x * source.column_stride))
            store(output.row(y) + x * output.itemsize, value.get())
    if "status" in t.operands:
        with when(missed.get()):
            store(t["status"].address, constant(1, "u32"))


def search(t: Tile) -> None:
    """Halves the range without branches until one vector holds it, then compares all of that at once."""
    keys, lookups = t["keys"], t["lookups"]
    lanes = LINE // keys.itemsize
    halvings = Variable(constant(0))
    with loop(0, 32) as bit:
        halvings.set(halvings.get() + (t.depth > constant(lanes) << bit).to("s64"))
    with loop(0, t.rows) as y:
        wanted = lookups.load(lookups.row(y))
        first, length = Variable(constant(0)), Variable(t.depth)
        with loop(0, halvings.get()):
            half = length.get() >> 1
            middle = first.get() + half
            first.set(where(keys.load(keys.row(y) + middle * keys.itemsize) <= wanted, middle, first.get()))
            length.set(length.get() - half)
        count = clamp(length.get(), 0, lanes)
        matches = keys.load(keys.row(y) + first.get() * keys.itemsize, lanes, count).equals(wanted)
        matches &= lane_numbers(lanes) < count.to("s32")
        positions = where(matches, lane_numbers(lanes) + first.get().to("s32"), -1)
        found = positions.across(partial(intrinsic, "smax"))
        store(t["output"].row(y), found)
        store(t["hits"].row(y), (found >= 0).to("u8"))
