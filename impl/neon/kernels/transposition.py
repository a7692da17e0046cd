"""The tile kernel that transposes: squares change places in registers, and gather in a block in the cache."""

from collections.abc import Callable
from itertools import product

from ..emit.control import Variable, either, loop, when
from ..emit.memory import AHEAD, LINE, elements_to_alignment, prefetch, stack, store, write_row
from ..emit.target import REGISTER_BYTES
from ..emit.tile import Tile
from ..emit.vector import Value, at_most, constant, joined, transposed, where

STRIP_BYTES = 512  # of each output row at a time; memory is slow to take shorter runs
PITCH = STRIP_BYTES + LINE
UPCOMING_LINES = 2048  # of the source. With those in use, they fit a second-level cache
COLLIDING_STRIDE = 1024  # bytes; lines a multiple of this apart fall into too few sets of a cache
SQUARE_BYTES = 16  # every processor shuffles fastest within so many
FEW_CHANNELS = (2, 3, 4)  # as in an RGB image


def _pixels_at_once(t: Tile) -> int:
    return min(REGISTER_BYTES // t["source"].itemsize, 16)


def _stage(
    t: Tile,
    block: Value,
    pitch: Value,
    corner: Value,
    rows: Value,
    columns: Value,
    meanwhile: Callable[[Value], None] = lambda column: None,
) -> None:
    """Transposes the source from `corner` on into the block. `meanwhile` gets each column of the squares."""
    source = t["source"]
    side, register = SQUARE_BYTES // source.itemsize, REGISTER_BYTES // source.itemsize

    def turn_squares(x: Value, y: Value, lanes: int) -> None:
        first = corner + x * source.column_stride + y * source.itemsize
        vectors = transposed([source.load(first + source.column_stride * i, lanes) for i in range(side)])
        for square, i in product(range(0, lanes, side), range(side)):
            row = vectors[i].shuffle(range(square, square + side))
            store(block + (y + square + i) * pitch + x * source.itemsize, row)

    def by_squares(lanes: int) -> None:
        with loop(0, columns, side) as x:
            for i in range(side):
                meanwhile(x + i)
            with loop(0, rows, lanes) as y:
                # At the edges the last squares overlap those before them.
                turn_squares(at_most(x, columns - side), at_most(y, rows - lanes), lanes)

    with when((columns >= side) & (rows >= register)):
        by_squares(register)
    with when((columns >= side) & (rows >= side) & (rows < register)):
        by_squares(side)
    with when((columns < side) | (rows < side)), loop(0, rows) as y, loop(0, columns) as x:
        element = source.load(corner + x * source.column_stride + y * source.itemsize)
        store(block + y * pitch + x * source.itemsize, element)


def _write_staged(
    t: Tile, target: Value, staged: Value, length: Value, meanwhile: Callable[[Value], None]
) -> None:
    """`meanwhile` gets the number of each line. If it prefetches, memory works both ways at once."""
    source = t["source"]
    lanes = LINE // source.itemsize

    def produce(x: Value, count: Value | None) -> Value:
        meanwhile(x >> lanes.bit_length() - 1)
        return source.load(staged + x * source.itemsize, lanes)

    write_row(target, length, source.itemsize, lanes, t.stream, produce)


def _in_one_run(t: Tile) -> None:
    """The output's rows are short and touch one another, so a block of them is written as one."""
    output, source = t["output"], t["source"]
    lanes = LINE // source.itemsize
    block = stack(lanes * PITCH)
    with loop(0, t.rows, lanes) as top:
        rows = at_most(t.rows - top, lanes)
        _stage(t, block, output.row_stride, source.row(top), rows, t.columns)

        def ask_for_line(column: Value) -> None:
            prefetch(source.row(top) + column * source.column_stride + 2 * LINE)

        _write_staged(t, output.row(top), block, rows * t.columns, ask_for_line)


def _by_strips(t: Tile) -> None:
    """Goes down each strip of the output by blocks that take one cache line of each column."""
    output, source, itemsize = t["output"], t["source"], t["source"].itemsize
    lanes, width = LINE // itemsize, STRIP_BYTES // itemsize
    run_lines = UPCOMING_LINES // width
    run_rows = run_lines * lanes
    block = stack((lanes + 1) * PITCH)
    # Only whole lines can be streamed. So each row's share of a strip is shifted to begin with a line,
    # and the block has to reach further.
    is_shifted = ((output.address | output.row_stride) & (LINE - 1 if t.stream else 0)).differs(0)
    reach = where(is_shifted, width + lanes, width)
    with loop(0, t.columns, width) as left, loop(0, t.rows, lanes) as top:
        rows, columns = at_most(t.rows - top, lanes), at_most(t.columns - left, reach)
        strip, run_top = left * source.column_stride, top & -run_rows
        next_top = run_top + run_rows
        next_strip = source.address + at_most(left + width, t.columns) * source.column_stride
        upcoming = where(next_top < t.rows, source.row(next_top) + strip, next_strip)
        asked = Variable((top - run_top) // lanes * columns)

        def ask_for_line(number: Value) -> None:
            """Of the next run of rows, in the source's own order, which memory serves fastest. Half are asked
            for while the block is filled, and half while it is written."""
            if t.stream:
                with when((number & 1).equals(0) | (number >= width)):
                    column, line = asked.get() // run_lines, asked.get() & run_lines - 1
                    prefetch(upcoming + column * source.column_stride + line * LINE)
                    asked.set(asked.get() + 1)

        _stage(t, block, constant(PITCH), source.row(top) + strip, rows, columns, ask_for_line)
        with loop(0, rows) as y:
            target = output.row(top + y) + left * itemsize
            shift = where(is_shifted, elements_to_alignment(target, itemsize, LINE), 0)
            start, end = where(left > 0, at_most(shift, columns), 0), at_most(shift + width, columns)
            staged = block + y * PITCH + start * itemsize
            _write_staged(t, target + start * itemsize, staged, end - start, ask_for_line)


def _directly(t: Tile) -> None:
    """An output that stays in the cache needs no block in between."""
    output, source, itemsize = t["output"], t["source"], t["source"].itemsize
    width, lanes = STRIP_BYTES // itemsize, LINE // itemsize
    with loop(0, t.columns, width) as left, loop(0, t.rows, lanes) as top:
        rows, columns = at_most(t.rows - top, lanes), at_most(t.columns - left, width)
        corner = source.row(top) + left * source.column_stride
        _stage(t, output.row(top) + left * itemsize, output.row_stride, corner, rows, columns)


def _interleave(t: Tile, channels: int) -> None:
    """Planes become pixels."""
    output, source, lanes = t["output"], t["source"], _pixels_at_once(t)
    with loop(0, t.rows, lanes) as wanted:
        y = at_most(wanted, t.rows - lanes)
        starts = [source.row(y) + source.column_stride * i for i in range(channels)]
        planes = joined([source.load(start, lanes) for start in starts])
        order = [channel * lanes + pixel for pixel in range(lanes) for channel in range(channels)]
        if not t.stream or lanes * source.itemsize < REGISTER_BYTES:
            store(output.row(y), planes.shuffle(order))
            return
        with either((output.row(y) & REGISTER_BYTES - 1).equals(0)) as (aligned, unaligned):
            with aligned:
                for i, start in enumerate(starts):
                    prefetch(start + AHEAD)
                    part = planes.shuffle(order[i * lanes : (i + 1) * lanes])
                    store(output.row(y) + i * REGISTER_BYTES, part, stream=True)
            with unaligned:
                store(output.row(y), planes.shuffle(order))


def _separate(t: Tile, channels: int) -> None:
    """Pixels become planes."""
    output, source, lanes = t["output"], t["source"], _pixels_at_once(t)
    with loop(0, t.columns, lanes) as wanted:
        x = at_most(wanted, t.columns - lanes)
        pixels = source.load(source.address + x * source.column_stride, channels * lanes)
        for i in range(channels):
            plane = pixels.shuffle(range(i, pixels.lanes, channels))
            store(output.address + output.row_stride * i + x * output.itemsize, plane)


def transpose(t: Tile) -> None:
    output, source, most = t["output"], t["source"], max(FEW_CHANNELS)
    rows_touch = output.row_stride.equals(t.columns * output.itemsize)
    to_pixels = (t.columns > 1) & (t.columns <= most) & rows_touch
    to_planes = (t.rows > 1) & (t.rows <= most) & source.column_stride.equals(t.rows * source.itemsize)
    to_pixels &= t.rows >= _pixels_at_once(t)
    to_planes &= t.columns >= _pixels_at_once(t)
    for channels in FEW_CHANNELS:
        with when(to_pixels & t.columns.equals(channels)):
            _interleave(t, channels)
        with when(to_planes & t.rows.equals(channels)):
            _separate(t, channels)
    if t.stream:
        simpler, suits = _in_one_run, rows_touch & (output.row_stride <= STRIP_BYTES)
    else:
        simpler, suits = _directly, (output.row_stride & COLLIDING_STRIDE - 1).differs(0)
    with when((to_pixels | to_planes).equals(0)), either(suits) as (then, otherwise):
        with then:
            simpler(t)
        with otherwise:
            _by_strips(t)
