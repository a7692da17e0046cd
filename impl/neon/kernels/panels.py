"""The float matrix product of many rows. Its weights come in panels, or repay being copied into such."""

from collections.abc import Callable
from functools import partial

from ...lowering.ir.primitives import LONGEST_CHAIN
from ...lowering.ir.sliding import PANEL
from ..emit.control import loop, sweep
from ..emit.memory import LINE, prefetch, stack, store
from ..emit.tile import Operand, Tile
from ..emit.vector import Value, at_most, constant, transposed
from .outer import (
    HEIGHT,
    PITCH,
    SLAB_BYTES,
    SUM_LANES,
    WIDTH,
    NextSlab,
    Rows,
    Sums,
    across_columns,
    bands_of_rows,
    down_rows,
    in_panels,
    slab_columns,
    store_block,
)

DEEPEST_PANEL = LONGEST_CHAIN  # which is also as much as should lie on the stack
SLAB_ROOM = max(SLAB_BYTES, 4 * DEEPEST_PANEL * max(WIDTH, PANEL))
LEVELS_AHEAD = 16  # by which weights are prefetched, where each level lies far from the last
_WIDENED_PITCH = 4 * (DEEPEST_PANEL + SUM_LANES)
Pack = Callable[[Operand, Value, "Slab"], None]


class Slab:
    """The panels of the columns from `first` to `end`."""

    def __init__(self, address: Value, column_bytes: Value, first: Value, end: Value) -> None:
        self._address, self._column_bytes = address, column_bytes
        self.first, self.end = first, end

    def vectors(self, columns: list[Value]) -> list[Value]:
        return in_panels(self._address, self._column_bytes, [x - self.first for x in columns])


def padded_column_bytes(depth: Value) -> Value:
    """Of a slab for `pack_transposing`, which writes whole squares."""
    return (depth + (SUM_LANES - 1) & -SUM_LANES) * 4


def pack_transposing(weights: Operand, depth: Value, slab: Slab) -> None:
    """From weights whose columns are contiguous along the depth."""

    def pack_square(x: Value, level: Value, count: Value | None) -> None:
        # Past the edge the last column is repeated, and its results are not stored.
        columns = (at_most(x + i, slab.end - 1) for i in range(SUM_LANES))
        starts = (weights.address + column * weights.column_stride for column in columns)
        square = [weights.read(start + level * weights.itemsize, SUM_LANES, count) for start in starts]
        (panel,) = slab.vectors([x])
        for i, vector in enumerate(transposed(square)):
            store(panel + (level + i) * PITCH, vector)

    with loop(slab.first, slab.end, SUM_LANES) as x:
        sweep(0, depth, SUM_LANES, partial(pack_square, x))


def pack_levels(weights: Operand, depth: Value, slab: Slab) -> None:
    """From weights whose levels are contiguous."""
    with loop(0, depth) as level:

        def pack(x: Value, count: Value | None) -> None:
            address = weights.address + level * weights.depth_stride + x * weights.itemsize
            prefetch(address + weights.depth_stride * LEVELS_AHEAD)
            (panel,) = slab.vectors([x])
            store(panel + level * PITCH, weights.read(address, SUM_LANES, count))

        sweep(slab.first, slab.end, SUM_LANES, pack, short=True)


def _in_f32(t: Tile, rows: Rows, room: Value) -> list[Value]:
    """The addresses of a block's rows. Narrower floats are widened beforehand, a vector at a time."""
    source = t["source"]
    if source.element.name == "f32":
        return rows.of(source)
    with loop(0, rows.height, short=True) as i:
        row = source.row(at_most(rows.top + i, t.rows - 1))

        def widen(level: Value, count: Value | None) -> None:
            vector = source.read(row + level * source.itemsize, SUM_LANES, count)
            store(room + i * _WIDENED_PITCH + level * 4, vector)

        sweep(0, t.depth, SUM_LANES, widen)
    return [room + i * _WIDENED_PITCH for i in range(rows.height)]


def _fetch_next_rows(t: Tile, rows: Rows) -> None:
    """The processor does not foresee short rows that are read side by side."""
    source = t["source"]
    with loop(0, t.depth * source.itemsize, LINE, short=True) as byte:
        for row in rows.of(source):
            prefetch(row + source.row_stride * HEIGHT + byte)


def _multiply(t: Tile, first_row: Value, count: Value, slab: Slab, next_slab: NextSlab | None) -> None:
    widened = stack(HEIGHT * _WIDENED_PITCH)

    def of_rows(rows: Rows) -> None:
        starts = _in_f32(t, rows, widened)
        if t.stream:
            _fetch_next_rows(t, rows)

        def block(columns: list[Value]) -> None:
            sums = Sums.zeros(rows.height, len(columns))
            sums.add_levels(starts, slab.vectors(columns), t.depth, next_slab)
            store_block(t, rows, columns, sums)

        across_columns(slab.first, slab.end, block)

    down_rows(first_row, count, of_rows)


def _by_packing(t: Tile, pack: Pack, fetches_next: bool) -> None:
    """Where columns follow each other in memory, so does the next slab, be it of the batch's next product."""
    room, column_bytes = stack(SLAB_ROOM), padded_column_bytes(t.depth)
    width = slab_columns(column_bytes)
    with loop(0, t.columns, width) as first:
        slab = Slab(room, column_bytes, first, at_most(first + width, t.columns))
        pack(t["weights"], t.depth, slab)
        next_slab = NextSlab(t["weights"], first, slab.end - first) if fetches_next else None
        _multiply(t, constant(0), t.rows, slab, next_slab)


def matmul_by_panels(t: Tile) -> None:
    _by_packing(t, pack_transposing, fetches_next=True)


def outer_by_panels(t: Tile) -> None:
    _by_packing(t, pack_levels, fetches_next=False)


def panel_products(t: Tile) -> None:
    weights = t["weights"]
    width = slab_columns(weights.column_stride)
    with bands_of_rows(t) as (first_row, count), loop(0, t.columns, width) as first:
        address, end = weights.address + first * weights.column_stride, at_most(first + width, t.columns)
        slab = Slab(address, weights.column_stride, first, end)
        _multiply(t, first_row, count, slab, NextSlab(weights, first, width))
