"""Tile kernels that move data: copy, gather, and the search that steers a gather."""

from .control import Variable, either, loop, when
from .memory import AHEAD, LINE, load, prefetch, store, write_row
from .tile import Tile
from .vector import Value, at_most, clamp, constant, intrinsic, lane_numbers, where


def _copy_row(t: Tile, output: Value, source: Value, upcoming: Value) -> None:
    size, lanes = t.sizes[0], LINE // t.sizes[0]

    def produce(x: Value, count: Value | None) -> Value:
        if t.stream:
            prefetch(upcoming + x * size)
        return load(source + x * size, t.dtypes[0], lanes, count)

    write_row(output, t.columns, size, lanes, t.stream, produce)


def _rows_ahead(t: Tile) -> Value:
    """How far to prefetch: the processor cannot guess where the next rows are."""
    return at_most(constant(AHEAD * 2) // (t.columns * t.sizes[0]) + 1, 32)


def _fill_row(t: Tile, output: Value, value: Value) -> None:
    lanes = LINE // t.sizes[0]
    write_row(output, t.columns, t.sizes[0], lanes, t.stream, lambda x, n: value.splat(lanes))


def _strided_row(t: Tile, output: Value, source: Value, start: Value | int = 0) -> None:
    with loop(start, t.columns) as x:
        store(output + x * t.sizes[0], load(source + x * t.column_strides[1], t.dtypes[0]))


def _permuted_row(t: Tile, output: Value, source: Value, step: int) -> None:
    """Steps of -1 and 2, by whole loads and a shuffle that never reach past the last element."""
    dtype, size, lanes = t.dtypes[0], t.sizes[0], LINE // t.sizes[0]

    def single(x: Value) -> None:
        store(output + x * size, load(source + x * (step * size), dtype))

    head = at_most((-output & (LINE - 1)) // size, t.columns) if t.stream else constant(0)
    end = t.columns - ((t.columns - head) & (lanes - 1))
    with loop(0, head) as x:
        single(x)
    with loop(head, end, lanes) as turn:
        x = turn if step > 0 else head + end - lanes - turn  # the source is always read upward
        first = source + x * (step * size)
        for line in range(abs(step) * t.stream):
            prefetch(first + (AHEAD * abs(step) + line * LINE))
        if step < 0:
            vector = load(first - (lanes - 1) * size, dtype, lanes).shuffle(reversed(range(lanes)))
        else:
            rest = load(first + (lanes - 1) * size, dtype, lanes)
            vector = load(first, dtype, lanes).shuffle(
                [*range(0, lanes, 2), *range(lanes + 1, 2 * lanes, 2)], rest
            )
        store(output + x * size, vector, stream=t.stream)
    _strided_row(t, output, source, end)


def copy(t: Tile) -> None:
    step = t.column_strides[1] // t.sizes[0]
    ahead = where(t.rows > 1, _rows_ahead(t) * t.row_strides[1], AHEAD)
    with when(step.equals(1)), t.each_row() as (output, source):
        _copy_row(t, output, source, source + ahead)
    with when(step.equals(0)), t.each_row() as (output, source):
        _fill_row(t, output, load(source, t.dtypes[0]))
    for permuted in (-1, 2):
        with when(step.equals(permuted)), t.each_row() as (output, source):
            _permuted_row(t, output, source, permuted)
    with when((step < -1) | (step > 2)), t.each_row() as (output, source):
        _strided_row(t, output, source)


def gather(t: Tile) -> None:
    dtype, pitch, fill = t.dtypes[0], t.depth_strides[1], t.ints[0].to(t.dtypes[0])
    missed = Variable(constant(0, "u1"))

    def index_at(address: Value) -> tuple[Value, Value]:
        index = load(address, "s32").to("s64")
        outside = (index < 0) | (index >= t.depth)
        missed.set(missed.get() | outside)
        return index, outside

    rows_ahead = _rows_ahead(t)
    whole_rows = t.column_strides[2].equals(0) & t.column_strides[1].equals(t.sizes[0])
    with either(whole_rows) as (by_row, by_element):
        with by_row, t.each_row() as (output, table, indices, *_):
            ahead = at_most(t.rows - t.row - 1, rows_ahead)
            next_index = load(indices + ahead * t.row_strides[2], "s32").to("s64")
            upcoming = table + ahead * t.row_strides[1] + next_index * pitch
            prefetch(upcoming + t.columns * t.sizes[0] - 1)
            prefetch(upcoming)
            index, outside = index_at(indices)
            with either(outside) as (absent, present):
                with absent:
                    _fill_row(t, output, fill)
                with present:
                    _copy_row(t, output, table + index * pitch, upcoming)
        with by_element, t.each_row() as (output, table, indices, *_), loop(0, t.columns) as x:
            index, outside = index_at(indices + x * t.column_strides[2])
            value = Variable(fill)
            with when(outside.equals(0)):
                value.set(load(table + index * pitch + x * t.column_strides[1], dtype))
            store(output + x * t.sizes[0], value.get())
    if t.formula == "reject":
        with when(missed.get()):
            store(t.addresses[3], constant(1, "u32"))


def search(t: Tile) -> None:
    """Halves the range without branches until one vector holds it, then compares all of that at once."""
    lanes = LINE // 4
    halvings = Variable(constant(0))
    with loop(0, 32) as bit:
        halvings.set(halvings.get() + (t.depth > constant(lanes) << bit).to("s64"))
    with t.each_row() as (position, keys, lookup, hit):
        wanted, first, length = load(lookup, "s32"), Variable(constant(0)), Variable(t.depth)
        with loop(0, halvings.get()):
            half = length.get() >> 1
            middle = first.get() + half
            first.set(where(load(keys + middle * 4, "s32") <= wanted, middle, first.get()))
            length.set(length.get() - half)
        count = clamp(length.get(), 0, lanes)
        matches = load(keys + first.get() * 4, "s32", lanes, count).equals(wanted)
        matches &= lane_numbers(lanes) < count.to("s32")
        found = where(matches, lane_numbers(lanes) + first.get().to("s32"), -1).across(
            lambda a, b: intrinsic("smax", a, b)
        )
        store(position, found)
        store(hit, (found >= 0).to("u8"))
