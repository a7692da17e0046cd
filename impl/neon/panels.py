"""The f32 matrix product of many rows, which repay turning a panel of the weights on its side."""

from functools import partial
from itertools import product

from .control import Variable, loop, sweep
from .memory import load, stack, store
from .target import REGISTER_BYTES, REGISTERS
from .tile import Tile
from .vector import Value, at_most, clamp, constant, intrinsic

LANES = REGISTER_BYTES // 4
HEIGHT, VECTORS = 6, REGISTERS // 8  # a block of sums, which takes three quarters of the registers
PANEL_WIDTH = VECTORS * LANES
PITCH = 4 * PANEL_WIDTH
DEEPEST_PANEL = 2048  # it lies on the stack, and each sum is one chain of additions


def _transposed(vectors: list[Value]) -> list[Value]:
    half = LANES // 2
    for _ in range(half.bit_length()):
        vectors = [
            a.shuffle([first + i + side for i in range(half) for side in (0, LANES)], b)
            for a, b in zip(vectors[:half], vectors[half:], strict=True)
            for first in (0, half)
        ]
    return vectors


def _pack(t: Tile, panel: Value, first_column: Value) -> None:
    def turn(x: Value, level: Value, count: Value | None) -> None:
        # Past the edge the last column is repeated, and its results are not stored.
        columns = (at_most(first_column + x + i, t.columns - 1) for i in range(LANES))
        starts = (t.addresses[2] + column * t.column_strides[2] for column in columns)
        square = [load(start + level * 4, "f32", LANES, count) for start in starts]
        for i, vector in enumerate(_transposed(square)):
            store(panel + (level + i) * PITCH + x * 4, vector)

    with loop(0, PANEL_WIDTH, LANES) as x:
        sweep(0, t.depth, LANES, partial(turn, x))


def _multiply(t: Tile, sums: Value, panel: Value, y: Value) -> None:
    rows = [t.addresses[1] + at_most(y + i, t.rows - 1) * t.row_strides[1] for i in range(HEIGHT)]
    totals = {place: Variable(constant(0, "f32", LANES)) for place in product(range(HEIGHT), range(VECTORS))}
    with loop(0, t.depth) as level:
        left = [load(row + level * 4, "f32") for row in rows]
        right = [load(panel + level * PITCH + j * REGISTER_BYTES, "f32", LANES) for j in range(VECTORS)]
        for (i, j), total in totals.items():
            total.set(intrinsic("fmuladd", left[i], right[j], total.get()))
    for (i, j), total in totals.items():
        store(sums + (i * PITCH + j * REGISTER_BYTES), total.get())


def matmul_by_panels(t: Tile) -> None:
    panel, sums = stack(DEEPEST_PANEL * PITCH), stack(HEIGHT * PITCH)
    with loop(0, t.columns, PANEL_WIDTH) as first_column:
        _pack(t, panel, first_column)
        with loop(0, t.rows, HEIGHT) as y:
            _multiply(t, sums, panel, y)
            with loop(y, at_most(y + HEIGHT, t.rows)) as row:
                output, addend = (t.addresses[i] + row * t.row_strides[i] + first_column * 4 for i in (0, 3))

                def finish(x: Value, count: Value | None) -> None:
                    total = load(sums + (row - y) * PITCH + x * 4, "f32", LANES)
                    total += load(addend + x * 4, "f32", LANES, count)
                    store(output + x * 4, clamp(total, t.floats[0], t.floats[1]), count)

                sweep(0, at_most(t.columns - first_column, PANEL_WIDTH), LANES, finish)
