"""Tile kernels that move data: copy, gather, and the search that steers a gather."""

from collections.abc import Callable

from ..emit.control import Variable, either, loop, sweep, when
from ..emit.memory import (
    AHEAD,
    LINE,
    elements_to_alignment,
    load,
    move_bytes,
    prefetch,
    prefetch_partial_line,
    stack,
    store,
    write_row,
)
from ..emit.tile import Tile
from ..emit.vector import Value, at_most, constant, joined, where

SHORT_ROW = 512  # bytes; such a row is mostly head and tail
STAGED_ROWS = 16
PERMUTED_STEPS = (-1, 2, 3, 4)
TINY_PIECES = (1, 2, 4, 8)  # bytes
SEARCHES = 32  # that go side by side
RowAddress = Callable[[Value], Value]  # of the source, for a row of the output


def _row_bytes(t: Tile) -> Value:
    return t.columns * t["output"].itemsize


def _moves_rows_in_pieces(t: Tile) -> Value:
    """Short ones, unless they are whole lines, which are streamed as long rows are."""
    output, size = t["output"], _row_bytes(t)
    are_lines = ((output.address | output.row_stride | size) & LINE - 1).equals(0) & t.stream
    return (size < SHORT_ROW) & are_lines.equals(0)


def _rows_ahead(t: Tile) -> Value:
    """How far to prefetch: the processor cannot guess where the next rows are."""
    return at_most(constant(AHEAD * 2) // _row_bytes(t) + 1, 32)


def _write_run(t: Tile, target: Value, length: Value, source: Value, upcoming: Value | None = None) -> None:
    itemsize = t["output"].itemsize
    lanes = LINE // itemsize

    def produce(x: Value, count: Value | None) -> Value:
        if t.stream and upcoming is not None:
            prefetch(upcoming + x * itemsize)
        return t["source"].load(source + x * itemsize, lanes, count)

    write_row(target, length, itemsize, lanes, t.stream, produce)


def _fill_row(t: Tile, target: Value, value: Value) -> None:
    itemsize = t["output"].itemsize
    lanes = LINE // itemsize
    write_row(target, t.columns, itemsize, lanes, t.stream, lambda x, count: value.splat(lanes))


def _copy_long_row(t: Tile, y: Value, source: Value, upcoming: Value) -> None:
    if t.stream:
        prefetch_partial_line(t["output"].row(y + 2) + _row_bytes(t))
    _write_run(t, t["output"].row(y), t.columns, source, upcoming)


def _copy_short_rows(t: Tile, source_of: RowAddress, upcoming: RowAddress | None) -> None:
    """To be streamed, rows that touch gather in the cache, and go out as one run."""
    output, size = t["output"], _row_bytes(t)

    def copy_row(y: Value, target: Value) -> None:
        if upcoming:
            later = upcoming(y)
            prefetch(later + size - 1)
            with loop(later, later + size - 1, LINE, short=True) as line:
                prefetch(line)
        move_bytes(target, source_of(y), size)

    is_staged = output.row_stride.equals(size) & t.stream
    staged = stack(STAGED_ROWS * SHORT_ROW)
    with loop(0, t.rows, STAGED_ROWS) as top:
        rows, first = at_most(t.rows - top, STAGED_ROWS), where(is_staged, staged, output.row(top))
        with loop(0, rows, short=True) as i:
            copy_row(top + i, first + i * output.row_stride)
        with when(is_staged):
            prefetch_partial_line(output.row(top + 2 * STAGED_ROWS))
            _write_run(t, output.row(top), rows * t.columns, staged)


def _copy_tiny_rows(t: Tile) -> None:
    """Each as its first and its last piece. The size of those is chosen once for all rows."""
    output, source, size = t["output"], t["source"], _row_bytes(t)
    for piece in (piece for piece in TINY_PIECES if piece >= output.itemsize):
        with when((size >= piece) & (size < 2 * piece)), loop(0, t.rows, short=True) as y:
            for offset in (0, size - piece):
                store(output.row(y) + offset, load(source.row(y) + offset, "u8", piece))


def _strided_row(t: Tile, y: Value, start: Value | int = 0) -> None:
    output, source = t["output"], t["source"]
    with loop(start, t.columns) as x:
        store(output.row(y) + x * output.itemsize, source.load(source.row(y) + x * source.column_stride))


def _permuted_row(t: Tile, y: Value, step: int) -> None:
    """One of the `PERMUTED_STEPS`, by whole loads and a shuffle that never reach past the last element."""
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
            # The second half's load is moved back, so that it ends on the last element.
            half = step * lanes // 2
            second = source.load(first + (half - step + 1) * itemsize, half)
            wanted = [*range(0, half, step), *range(half + step - 1, 2 * half, step)]
            vector = source.load(first, half).shuffle(wanted, second)
        store(target + x * itemsize, vector, stream=t.stream)
    _strided_row(t, y, end)


def copy(t: Tile) -> None:
    output, source = t["output"], t["source"]
    step = source.column_stride // source.itemsize
    ahead = where(t.rows > 1, _rows_ahead(t) * source.row_stride, AHEAD)
    is_tiny = _row_bytes(t) < 2 * max(TINY_PIECES)
    with when(step.equals(1) & is_tiny):
        _copy_tiny_rows(t)
    with when(step.equals(1) & is_tiny.equals(0)), either(_moves_rows_in_pieces(t)) as (short, long):
        with short:
            _copy_short_rows(t, source.row, (lambda y: source.row(y) + ahead) if t.stream else None)
        with long, loop(0, t.rows) as y:
            _copy_long_row(t, y, source.row(y), source.row(y) + ahead)
    with when(step.equals(0)), loop(0, t.rows) as y:
        _fill_row(t, output.row(y), source.load(source.row(y)))
    for permuted in PERMUTED_STEPS:
        with when(step.equals(permuted)), loop(0, t.rows) as y:
            _permuted_row(t, y, permuted)
    with when((step < -1) | (step > max(PERMUTED_STEPS))), loop(0, t.rows) as y:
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

    def upcoming(y: Value) -> Value:
        later = at_most(y + rows_ahead, t.rows - 1)
        return source.row(later) + indices.load(indices.row(later)).to("s64") * source.depth_stride

    def short_row(y: Value) -> Value:
        index, outside = index_at(indices.row(y))
        return where(outside, filled, source.row(y) + index * source.depth_stride)

    whole_rows = indices.column_stride.equals(0) & source.column_stride.equals(source.itemsize)
    with either(whole_rows) as (by_row, by_element):
        with by_row, either(_moves_rows_in_pieces(t)) as (short, long):
            with short:
                filled = stack(SHORT_ROW)
                store(filled, fill.splat(SHORT_ROW // output.itemsize))
                _copy_short_rows(t, short_row, upcoming)
            with long, loop(0, t.rows) as y:
                prefetch(upcoming(y) + _row_bytes(t) - 1)
                prefetch(upcoming(y))
                index, outside = index_at(indices.row(y))
                with either(outside) as (absent, present):
                    with absent:
                        _fill_row(t, output.row(y), fill)
                    with present:
                        _copy_long_row(t, y, source.row(y) + index * source.depth_stride, upcoming(y))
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
    """Each lane halves its own range without branches, so their waits for memory overlap."""
    keys, lookups = t["keys"], t["lookups"]
    halvings = Variable(constant(0))
    with loop(0, 32) as bit:
        halvings.set(halvings.get() + (t.depth > constant(1) << bit).to("s64"))

    def keys_at(positions: Value) -> Value:
        offsets = [positions.shuffle([lane]).to("u32").to("s64") * keys.itemsize for lane in range(SEARCHES)]
        return joined([keys.load(keys.address + offset) for offset in offsets])

    def find(y: Value, count: Value | None) -> None:
        wanted = lookups.load(lookups.row(y), SEARCHES, count)
        first, length = Variable(constant(0, "s32", SEARCHES)), Variable(t.depth)
        with loop(0, halvings.get(), short=True):
            half = length.get() >> 1
            middle = first.get() + half.to("s32")
            first.set(where(keys_at(middle) <= wanted, middle, first.get()))
            length.set(length.get() - half)
        found = Variable(constant(-1, "s32", SEARCHES))
        with when(t.depth > 0):
            found.set(where(keys_at(first.get()).equals(wanted), first.get(), -1))
        store(t["output"].row(y), found.get(), count)
        store(t["hits"].row(y), (found.get() >= 0).to("u8"), count)

    sweep(0, t.rows, SEARCHES, find)
