"""Tile kernels that make each pixel from a few others. A tile's rows are pixels, and its columns channels."""

from collections.abc import Callable
from functools import reduce
from itertools import product

from ..emit.control import Variable, either, loop, when
from ..emit.memory import LINE, load, prefetch, store, stream_if_aligned
from ..emit.target import REGISTER_BYTES
from ..emit.tile import Tile
from ..emit.vector import Value, at_most, constant, intrinsic, joined

# Four registers or more, so that their chains overlap, and whole cache lines of any float.
WIDE_LANES = max(REGISTER_BYTES, LINE // 2)
CELL_AHEAD = 512  # bytes by which each cell is prefetched; there is a stream for each
UNROLLED_SIDES = (2, 3)  # of square windows
Cells = list[tuple[Value, Value]]  # the bytes to each, and its weight
Read = Callable[[Value], Value]  # some channels of the pixel that lies so many bytes into the image
Produce = Callable[[Read, int], Value]  # from what reads the same channels of other pixels, and their number


def _words(t: Tile, y: Value) -> list[list[Value]]:
    """Of the row and of the column, or of the one that the step has."""
    tables = (t[name] for name in ("row_taps", "column_taps") if name in t.operands)
    return [[load(table.row(y) + 8 * i, "s64") for i in range(3)] for table in tables]


def _write_wide(t: Tile, y: Value, produce: Produce) -> None:
    """The last vector overlaps the one before it."""
    output, source = t["output"], t["source"]
    with loop(0, t.columns, WIDE_LANES, short=True) as wanted:
        x = at_most(wanted, t.columns - WIDE_LANES)

        def read(offset: Value) -> Value:
            address = source.row(y) + x * source.itemsize + offset
            for line in range(0, WIDE_LANES * source.itemsize, LINE):
                prefetch(address + (CELL_AHEAD + line), cache_level=1)
            return source.read(address, WIDE_LANES)

        write = stream_if_aligned if t.stream and WIDE_LANES * output.itemsize >= LINE else store
        write(output.row(y) + x * output.itemsize, t.for_output(produce(read, WIDE_LANES)))


def _write_narrow(t: Tile, y: Value, produce: Produce, half: int) -> None:
    """The first and the last `half` channels are all of them, and go through one vector without a mask."""
    output, source = t["output"], t["source"]
    starts = (constant(0), t.columns - half)

    def read(offset: Value) -> Value:
        return joined([source.read(source.row(y) + x * source.itemsize + offset, half) for x in starts])

    result = t.for_output(produce(read, 2 * half))
    for i, x in enumerate(starts):
        store(output.row(y) + x * output.itemsize, result.shuffle(range(i * half, (i + 1) * half)))


def _write_pixels(t: Tile, producer: Callable[[Value], Produce]) -> None:
    with when(t.columns >= WIDE_LANES), loop(0, t.rows, short=True) as y:
        _write_wide(t, y, producer(y))
    for half in (1 << bit for bit in range(WIDE_LANES.bit_length() - 1)):
        fewest, most = half + (half > 1), min(2 * half, WIDE_LANES - 1)
        with when((t.columns >= fewest) & (t.columns <= most)), loop(0, t.rows, short=True) as y:
            _write_narrow(t, y, producer(y), half)


def pool(t: Tile) -> None:
    identity, term, combine, finish = t.signature.reduction

    def producer(y: Value) -> Produce:
        (top, rows, row_divisor), (left, columns, column_divisor) = _words(t, y)
        share = constant(1, "f32") / (row_divisor * column_divisor).to("f32")

        def produce(read: Read, lanes: int) -> Value:
            total = Variable(constant(identity.value, identity.type, lanes))

            def take(i: Value | int, j: Value | int) -> None:
                cell = read(top + left + t.parameters["row_step"] * i + t.parameters["column_step"] * j)
                total.set(t.evaluate(combine, a=t.evaluate(term, x=cell), b=total.get()))

            def take_all(sides: tuple[int, ...]) -> None:
                if not sides:
                    with loop(0, rows, short=True) as i, loop(0, columns, short=True) as j:
                        take(i, j)
                    return
                with either(rows.equals(sides[0]) & columns.equals(sides[0])) as (unrolled, otherwise):
                    with unrolled:
                        for cell in product(range(sides[0]), repeat=2):
                            take(*cell)
                    with otherwise:
                        take_all(sides[1:])

            take_all(UNROLLED_SIDES)
            return t.evaluate(finish, total=total.get(), share=share)

        return produce

    _write_pixels(t, producer)


def _weighted_cells(before: Value, after: Value, weight_bits: Value) -> Cells:
    weight = weight_bits.to("u32").view("f32")
    return [(before, constant(1, "f32") - weight), (after, weight)]


def _corners(rows: Cells, columns: Cells) -> Cells:
    return [(row + column, a * b) for (row, a), (column, b) in product(rows, columns)]


def blend(t: Tile) -> None:
    _, term, _, finish = t.signature.reduction

    def producer(y: Value) -> Produce:
        (first, first_weight), *others = reduce(_corners, (_weighted_cells(*words) for words in _words(t, y)))

        def produce(read: Read, lanes: int) -> Value:
            total = t.evaluate(term, x=read(first)) * first_weight
            for offset, weight in others:
                total = intrinsic("fmuladd", t.evaluate(term, x=read(offset)), weight, total)
            return t.evaluate(finish, total=total)

        return produce

    _write_pixels(t, producer)
