"""The float matrix product of many rows, which repay copying a panel of the weights."""

from collections.abc import Callable
from functools import partial
from itertools import product

from ...lowering.ir.primitives import LONGEST_CHAIN
from ..emit.control import Variable, either, loop, sweep
from ..emit.memory import LINE, load, prefetch, stack, store
from ..emit.target import REGISTER_BYTES, REGISTERS
from ..emit.tile import Tile
from ..emit.vector import Value, at_most, constant, intrinsic, transposed
from .products import SUM_LANES, store_products

HEIGHT, VECTORS = 6, REGISTERS // 8  # a block of sums, which takes three quarters of the registers
PANEL_WIDTH = VECTORS * SUM_LANES
PITCH = 4 * PANEL_WIDTH  # bytes
DEEPEST_PANEL = LONGEST_CHAIN  # which is also as much as should lie on the stack
LEVELS_AHEAD = 16  # by which weights are prefetched, where each level lies far from the last


def _pack_transposing(t: Tile, panel: Value, first_column: Value) -> None:
    weights = t["weights"]

    def pack_square(x: Value, level: Value, count: Value | None) -> None:
        # Past the edge the last column is repeated, and its results are not stored.
        columns = (at_most(first_column + x + i, t.columns - 1) for i in range(SUM_LANES))
        starts = (weights.address + column * weights.column_stride for column in columns)
        square = [weights.read(start + level * weights.itemsize, SUM_LANES, count) for start in starts]
        for i, vector in enumerate(transposed(square)):
            store(panel + (level + i) * PITCH + x * 4, vector)

    with loop(0, PANEL_WIDTH, SUM_LANES) as x:
        sweep(0, t.depth, SUM_LANES, partial(pack_square, x))


def _pack_levels(t: Tile, panel: Value, first_column: Value) -> None:
    weights = t["weights"]
    width = at_most(t.columns - first_column, PANEL_WIDTH)
    with loop(0, t.depth) as level:
        line = weights.address + level * weights.depth_stride + first_column * weights.itemsize

        def pack(x: Value, count: Value | None) -> None:
            address = line + x * weights.itemsize
            prefetch(address + weights.depth_stride * LEVELS_AHEAD)
            store(panel + level * PITCH + x * 4, weights.read(address, SUM_LANES, count))

        # Past the edge, what the stack held could be subnormal, and so slow to multiply.
        with loop(width & -SUM_LANES, PANEL_WIDTH, SUM_LANES) as x:
            store(panel + level * PITCH + x * 4, constant(0, "f32", SUM_LANES))
        sweep(0, width, SUM_LANES, pack)


def _rows_in_f32(t: Tile, y: Value) -> list[Value]:
    """The addresses of a block's rows. Narrower floats are widened beforehand, a vector at a time."""
    source = t["source"]
    if source.element.name == "f32":
        return [source.row(at_most(y + i, t.rows - 1)) for i in range(HEIGHT)]
    pitch = 4 * (DEEPEST_PANEL + SUM_LANES)
    widened = stack(HEIGHT * pitch)
    with loop(0, HEIGHT) as i:
        row = source.row(at_most(y + i, t.rows - 1))

        def widen(level: Value, count: Value | None) -> None:
            store(
                widened + i * pitch + level * 4, source.read(row + level * source.itemsize, SUM_LANES, count)
            )

        sweep(0, t.depth, SUM_LANES, widen)
    return [widened + i * pitch for i in range(HEIGHT)]


def _multiply(t: Tile, panel: Value, y: Value, vectors: int) -> dict[tuple[int, int], Value]:
    """The sums of each of a block's rows and vectors."""
    rows = _rows_in_f32(t, y)
    places = product(range(HEIGHT), range(vectors))
    totals = {place: Variable(constant(0, "f32", SUM_LANES)) for place in places}
    with loop(0, t.depth) as level:
        left = [load(row + level * 4, "f32") for row in rows]
        right = [load(panel + level * PITCH + j * REGISTER_BYTES, "f32", SUM_LANES) for j in range(vectors)]
        for (i, j), total in totals.items():
            total.set(intrinsic("fmuladd", left[i], right[j], total.get()))
    return {place: total.get() for place, total in totals.items()}


def _block(t: Tile, panel: Value, y: Value, first_column: Value, vectors: int) -> None:
    output = t["output"]
    # The output is written down its columns, which the processor does not foresee.
    for i, line in product(range(HEIGHT), range(0, PANEL_WIDTH * output.itemsize, LINE)):
        prefetch(output.row(y + i) + (first_column + 2 * PANEL_WIDTH) * output.itemsize + line)
    sums, spilled = _multiply(t, panel, y, vectors), stack(HEIGHT * PITCH)
    width = at_most(t.columns - first_column, vectors * SUM_LANES)
    with either(width.equals(vectors * SUM_LANES) & (y + HEIGHT <= t.rows)) as (whole, at_edge):
        with whole:
            for (i, j), total in sums.items():
                store_products(t, total, y + i, first_column + j * SUM_LANES, None)
        with at_edge:
            for (i, j), total in sums.items():
                store(spilled + (i * PITCH + j * REGISTER_BYTES), total)
            with loop(y, at_most(y + HEIGHT, t.rows)) as row:

                def finish(x: Value, count: Value | None) -> None:
                    total = load(spilled + (row - y) * PITCH + x * 4, "f32", SUM_LANES)
                    store_products(t, total, row, first_column + x, count)

                sweep(0, width, SUM_LANES, finish)


def _by_panels(t: Tile, pack: Callable[[Tile, Value, Value], None]) -> None:
    panel = stack(DEEPEST_PANEL * PITCH)
    with loop(0, t.columns, PANEL_WIDTH) as first_column:
        pack(t, panel, first_column)
        is_wide = t.columns - first_column > PANEL_WIDTH // 2
        with loop(0, t.rows, HEIGHT) as y, either(is_wide) as (wide, narrow):
            with wide:
                _block(t, panel, y, first_column, VECTORS)
            with narrow:
                _block(t, panel, y, first_column, VECTORS // 2)


def matmul_by_panels(t: Tile) -> None:
    _by_panels(t, _pack_transposing)


def outer_by_panels(t: Tile) -> None:
    _by_panels(t, _pack_levels)
