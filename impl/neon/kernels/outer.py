"""What the float products of many rows share: a block of sums that stays in the registers, and to which each
level of the depth adds the outer product of a few scalars and a few vectors."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from ...lowering.ir.sliding import PANEL
from ..emit.control import Variable, either, loop, when
from ..emit.memory import LINE, load, prefetch, store
from ..emit.target import INSTRUCTION_SET, REGISTER_BYTES, REGISTERS
from ..emit.tile import Operand, Tile
from ..emit.vector import Value, at_least, at_most, clamp, constant, intrinsic

SUM_LANES = REGISTER_BYTES // 4  # sums in one register
HEIGHT, VECTORS = 6, REGISTERS // 8  # a block of sums, which takes three quarters of the registers
WIDTH = VECTORS * SUM_LANES
PITCH = 4 * PANEL  # bytes from one level of a panel to the next
# Of the weights that all rows meet before moving on. They and the next should fit the second-level cache.
SLAB_BYTES = 128 * 1024
BAND = 40 * HEIGHT  # rows, at most, that meet a slab of packed weights
UNROLLED = 4  # levels
AHEAD_PER_LEVEL = WIDTH // 2  # bytes, so that eight blocks of rows fetch as much as each of them reads


class Rows:
    """Those of one block. If there are too few, the last is repeated.

    It starts at `top`. The last block may be moved up over the one before, and `place` is where it would be.
    """

    def __init__(self, place: Value, top: Value, height: int, count: Value) -> None:
        self.place, self.top, self.height = place, top, height
        self._below_top = [at_most(constant(i), count - 1) for i in range(height)]

    def addresses(self, first_row: Value, stride: Value | int) -> list[Value]:
        start = first_row + self.top * stride
        return [start + i * stride for i in self._below_top]

    def of(self, operand: Operand) -> list[Value]:
        return self.addresses(operand.address, operand.row_stride)


def down_rows(first: Value, count: Value, body: Callable[[Rows], None]) -> None:
    """Blocks of `HEIGHT` rows and of one less add up to any count from 20 on. For fewer they may overlap."""
    short = HEIGHT - 1
    end, end_of_tall = first + count, first + at_least(count - (count + short) // HEIGHT * short, 0) * HEIGHT
    with loop(first, end_of_tall, HEIGHT, short=True) as y:
        body(Rows(y, y, HEIGHT, constant(HEIGHT)))
    with loop(end_of_tall, end, short, short=True) as y:
        body(Rows(y, at_least(at_most(y, end - short), first), short, count))


@contextmanager
def bands_of_rows(t: Tile) -> Iterator[tuple[Value, Value]]:
    """A loop over equal bands, each of which stays in a cache for all slabs: its first row and its count."""
    bands = (t.rows + (BAND - 1)) // BAND
    height = (t.rows + bands * HEIGHT - 1) // (bands * HEIGHT) * HEIGHT
    with loop(0, t.rows, height) as first:
        yield first, at_most(t.rows - first, height)


def across_columns(start: Value, end: Value, body: Callable[[list[Value]], None]) -> None:
    """`body` gets the first column of each vector of a block. Only the last vector may reach past the end."""
    vectors = (end - start + (SUM_LANES - 1)) >> SUM_LANES.bit_length() - 1
    rest = start + (vectors & -VECTORS) * SUM_LANES
    with loop(start, rest, WIDTH, short=True) as x:
        body([x + j * SUM_LANES for j in range(VECTORS)])
    for count in range(1, VECTORS):
        with when((vectors & VECTORS - 1).equals(count)):
            body([rest + j * SUM_LANES for j in range(count)])


def slab_columns(column_bytes: Value) -> Value:
    """A whole number of blocks and of panels."""
    multiple = max(WIDTH, PANEL)
    return at_least(constant(SLAB_BYTES) // at_least(column_bytes, 1) & -multiple, multiple)


def in_panels(first_panel: Value, column_bytes: Value, columns: list[Value]) -> list[Value]:
    """Where each vector of a block lies, at the first level."""
    if WIDTH <= PANEL:
        first = first_panel + (columns[0] & -PANEL) * column_bytes + (columns[0] & PANEL - 1) * 4
        return [first + j * REGISTER_BYTES for j in range(len(columns))]
    return [first_panel + x * column_bytes for x in columns]


class NextSlab:
    """Is fetched bit by bit while the present one is multiplied, so that no block waits for memory."""

    def __init__(self, weights: Operand, first_column: Value, columns: Value) -> None:
        self._next = Variable(weights.address + (first_column + columns) * weights.column_stride)
        self._end = self._next.get() + columns * weights.column_stride

    def take(self, levels: Value) -> Value:
        """Where the part begins that so many levels should fetch."""
        start = self._next.get()
        self._next.set(at_most(start + levels * AHEAD_PER_LEVEL, self._end))
        return start


class Sums:
    def __init__(self, height: int, initial: Sequence[Value]) -> None:
        self._totals = [[Variable(vector) for vector in initial] for _ in range(height)]

    @staticmethod
    def zeros(height: int, vectors: int) -> "Sums":
        return Sums(height, [constant(0, "f32", SUM_LANES)] * vectors)

    def add(self, scalars: Sequence[Value], vectors: Sequence[Value]) -> None:
        """`scalars` are addresses, so that each is loaded only when it is needed."""
        for address, row in zip(scalars, self._totals, strict=True):
            left = load(address, "f32")
            for vector, total in zip(vectors, row, strict=True):
                total.set(intrinsic("fmuladd", left, vector, total.get()))

    def add_levels(
        self, rows: list[Value], panels: list[Value], depth: Value, slab: NextSlab | None = None
    ) -> None:
        ahead = slab.take(depth) if slab else None

        def add_level(level: Value, later: int = 0) -> None:
            scalars = [row + level * 4 + later * 4 for row in rows]
            self.add(scalars, [load(at + level * PITCH + later * PITCH, "f32", SUM_LANES) for at in panels])

        with loop(0, depth & -UNROLLED, UNROLLED, short=True) as level:
            if ahead:
                for line in range(0, UNROLLED * AHEAD_PER_LEVEL, LINE):
                    prefetch(ahead + level * AHEAD_PER_LEVEL + line)
            for later in range(UNROLLED):
                add_level(level, later)
        with loop(depth & -UNROLLED, depth, short=True) as level:
            add_level(level)

    def __iter__(self) -> Iterator[tuple[int, int, Variable]]:
        """Each with the numbers of its row and its vector."""
        return ((i, j, total) for i, row in enumerate(self._totals) for j, total in enumerate(row))


def store_block(t: Tile, rows: Rows, columns: list[Value], sums: Sums) -> None:
    """With the step's addend and bounds, if it has any."""
    output, rest = t["output"], t.columns - columns[-1]

    def store_all(last_count: Value | None) -> None:
        for i, j, variable in sums:
            total, x, count = variable.get(), columns[j], last_count if j == len(columns) - 1 else None
            if addend := t.operands.get("addend"):
                total += addend.read(rows.of(addend)[i] + x * addend.itemsize, SUM_LANES, count)
            if "low" in t.parameters:
                total = clamp(total, t.parameters["low"], t.parameters["high"])
            store(rows.of(output)[i] + x * output.itemsize, t.for_output(total), count)

    if INSTRUCTION_SET == "AVX-512":  # whose masks cost nothing
        store_all(at_most(rest, SUM_LANES))
        return
    with either(rest >= SUM_LANES) as (whole, ragged):
        with whole:
            store_all(None)
        with ragged:
            store_all(rest)
