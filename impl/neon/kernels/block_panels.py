"""Many rows times packed weights, which repay decoding a small slab of those into the cache."""

from ...lowering.ir.blocks import RUN, STRIP
from ..emit.control import either, loop, when
from ..emit.memory import load, stack, store
from ..emit.tile import Tile
from ..emit.vector import Value, at_most
from .blocks import Columns, block_number, centered, decoding_of
from .outer import HEIGHT, PITCH, SUM_LANES, Rows, Sums, across_columns, down_rows, store_block
from .panels import Slab

LEVELS, COLUMNS = 1024, 2 * STRIP  # of a slab
ROWS = 256  # that meet it, and whose sums wait on the stack for the next levels


def _decode(t: Tile, slab: Slab, first_level: Value, levels: Value) -> None:
    decoding = decoding_of(t)
    with (
        loop(slab.first, slab.end, STRIP) as strip,
        loop(0, levels, RUN, short=True) as run,
        loop(0, STRIP, SUM_LANES, short=True) as x,
    ):
        columns, block = Columns(t, strip, x, 1), block_number(t, first_level + run)
        (scales,), (zero_points,) = columns.scales(block), columns.zero_points(block)
        (panel,) = slab.vectors([strip + x])
        for first in range(0, RUN, decoding.per_word):
            (words,) = columns.words(first_level + run, decoding.per_word, first)
            for level, codes in enumerate(centered(decoding, words, zero_points), first):
                store(panel + run * PITCH + level * PITCH, codes * scales)


def _multiply(
    t: Tile, slab: Slab, first_row: Value, first_level: Value, levels: Value, waiting: Value
) -> None:
    source = t["source"]

    def of_rows(rows: Rows) -> None:
        starts = rows.addresses(source.address + first_level * 4, source.row_stride)

        def block(columns: list[Value]) -> None:
            sums = Sums.zeros(rows.height, len(columns))
            sums.add_levels(starts, slab.vectors(columns), levels)
            corner = waiting + ((rows.place - first_row) * COLUMNS + columns[0] - slab.first) * 4

            def slot(i: int, j: int) -> Value:
                return corner + (i * COLUMNS + j * SUM_LANES) * 4

            with when(first_level > 0):
                for i, j, total in sums:
                    total.set(total.get() + load(slot(i, j), "f32", SUM_LANES))
            with either(first_level + levels < t.depth) as (unfinished, finished):
                with unfinished:
                    for i, j, total in sums:
                        store(slot(i, j), total.get())
                with finished:
                    store_block(t, rows, columns, sums)

        across_columns(slab.first, slab.end, block)

    down_rows(first_row, at_most(t.rows - first_row, ROWS), of_rows)


def blocks_by_panels(t: Tile) -> None:
    room, waiting = stack(4 * LEVELS * COLUMNS), stack(4 * (ROWS + HEIGHT) * COLUMNS)
    with loop(0, t.rows, ROWS) as y, loop(0, t.columns, COLUMNS) as x, loop(0, t.depth, LEVELS) as level:
        levels = at_most(t.depth - level, LEVELS)
        slab = Slab(room, levels * 4, x, at_most(x + COLUMNS, t.columns))
        _decode(t, slab, level, levels)
        _multiply(t, slab, y, level, levels, waiting)
