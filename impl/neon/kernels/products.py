"""Tile kernels of the matrix product, and the fold that makes one a transposed convolution."""

from collections.abc import Sequence
from functools import partial
from itertools import product

from ..emit.control import Variable, loop, sweep, when
from ..emit.dots import LEFT_BYTE, dot_bytes
from ..emit.memory import load, prefetch, stack, store
from ..emit.target import REGISTER_BYTES, REGISTERS
from ..emit.tile import LANES, Tile
from ..emit.vector import Value, at_least, at_most, clamp, constant, intrinsic
from .outer import SUM_LANES

WEIGHT_BYTES = 256 * 1024  # reused by every row before moving on, so they should fit the second-level cache
ROW_AHEAD = 512  # bytes by which each stream of a one-row product is prefetched
STREAMS = min(8, SUM_LANES)  # that a product of one row or one column reads side by side
FEW_ROWS = 16  # which do not repay packing weights that come from memory
SUMS = 16384  # of so few rows, which stay in the cache
LEVELS = 8  # that are added to them at a time
# x86 multiplies unsigned by signed bytes, so the weights get 128 added and the sums are put right afterwards.
BIASED = LEFT_BYTE == "u8"


def _dot_bytes(total: Value, row: Value, weights: Value) -> Value:
    return dot_bytes(total, weights ^ -128 if BIASED else weights, row)


def lane_sums(vectors: list[Value]) -> Value:
    """A vector of each vector's sum, for four or more. They share their shuffles, of which the first stay
    within fours of lanes, where x86 is quickest."""
    count, lanes = len(vectors), vectors[0].lanes

    def in_pairs(vectors: list[Value], firsts: list[int], gap: int) -> list[Value]:
        pairs = zip(vectors[::2], vectors[1::2] or vectors, strict=True)
        return [a.shuffle(firsts, b) + a.shuffle([lane + gap for lane in firsts], b) for a, b in pairs]

    evens = [four + side + lane for four in range(0, lanes, 4) for side in (0, lanes) for lane in (0, 2)]
    even_fours = [lane for lane in range(2 * lanes) if not lane & 4]
    vectors = in_pairs(in_pairs(vectors, evens, 1), evens, 1)
    for _ in range((lanes // 4).bit_length() - 1):
        vectors = in_pairs(vectors, even_fours, 4)
    return vectors[0].shuffle(range(count))


def _dots(
    t: Tile, rows: list[Value], columns: list[Value] | None, streams: Sequence[Value] = ()
) -> list[Value]:
    """For each row and column, a vector whose lanes add up to their dot product.

    Without columns, it is that with weights of zero: what `BIASED` adds to each sum of the row.
    `streams` are those of the rows or columns to prefetch.
    """
    source = t["source"]
    integer = source.element.kind == "integer"
    lanes = REGISTER_BYTES if integer else SUM_LANES
    zero = constant(0, source.element.register, SUM_LANES)
    totals = [Variable(zero) for _ in range(len(rows) * (len(columns) if columns else 1))]

    def add(position: Value, count: Value | None) -> None:
        def vector(start: Value) -> Value:
            address = start + position * source.itemsize
            return source.load(address, lanes, count) if integer else source.read(address, lanes, count)

        for stream in streams:
            prefetch(stream + position * source.itemsize + ROW_AHEAD, cache_level=1)
        left = [vector(row) for row in rows]
        right = [vector(column) for column in columns] if columns else [constant(0, "s8", lanes)]
        for total, (a, b) in zip(totals, product(left, right), strict=True):
            total.set(_dot_bytes(total.get(), a, b) if integer else intrinsic("fmuladd", a, b, total.get()))

    sweep(0, t.depth, lanes, add)
    return [total.get() for total in totals]


def store_products(t: Tile, sums: Value, y: Value, x: Value, count: Value | None) -> None:
    """Neighbours in one row, with the addend and the activation if they are floats."""
    if "addend" in t.operands:
        addend = t["addend"]
        sums += addend.read(addend.row(y) + x * addend.itemsize, sums.lanes, count)
        sums = clamp(sums, t.parameters["low"], t.parameters["high"])
    store(t["output"].row(y) + x * t["output"].itemsize, t.for_output(sums), count)


def _by_dot_products(t: Tile, height: int, width: int) -> None:
    """Both operands are contiguous along the depth, so a block of dot products needs no packing."""
    source, weights = t["source"], t["weights"]
    biased = BIASED and source.element.kind == "integer"
    columns_in_cache = constant(WEIGHT_BYTES) // at_least(t.depth * weights.itemsize, 1)
    block = at_least(columns_in_cache & -width, width)
    with loop(0, t.columns, block) as first_column, loop(0, t.rows, height) as y:
        # Past an edge the last row or column is repeated, and its results are not stored.
        rows = [source.row(at_most(y + i, t.rows - 1)) for i in range(height)]
        excess = [total.across(Value.__add__) for total in _dots(t, rows, None)] if biased else []
        with loop(first_column, at_most(first_column + block, t.columns), width) as x:
            columns = [
                weights.address + at_most(x + j, t.columns - 1) * weights.column_stride for j in range(width)
            ]
            totals = _dots(t, rows, columns, rows if width == 1 else ())
            sums = [lane_sums(totals[i : i + SUM_LANES]) for i in range(0, len(totals), SUM_LANES)]
            count = at_most(t.columns - x, width) if width > 1 else None
            for i in range(height):
                with when(y + i < t.rows):
                    register, lane = divmod(i * width, SUM_LANES)
                    result = sums[register].shuffle(range(lane, lane + width))
                    store_products(t, result - excess[i] if biased else result, y + i, x, count)


def matmul(t: Tile) -> None:
    _by_dot_products(t, height=REGISTERS // 8, width=4)


def matvec(t: Tile) -> None:
    """A product of one row, whose weights lie in a near cache."""
    _by_dot_products(t, height=1, width=STREAMS)


def matvec_by_streams(t: Tile) -> None:
    """The same for weights that come from afar. Memory is quickest with a few long streams, so each of the
    dot products that are formed together has a section of the columns to itself."""
    row, weights = [t["source"].address], t["weights"]
    is_biased = BIASED and weights.element.kind == "integer"
    excess = _dots(t, row, None)[0].across(Value.__add__) if is_biased else None
    section = (t.columns + (STREAMS - 1)) // STREAMS
    with loop(0, section) as first:
        # Past the edge the last column is repeated, and stored again.
        numbers = [at_most(first + section * j, t.columns - 1) for j in range(STREAMS)]
        columns = [weights.address + x * weights.column_stride for x in numbers]
        sums = lane_sums(_dots(t, row, columns, streams=columns))
        sums = sums - excess if excess else sums
        for j, x in enumerate(numbers):
            store_products(t, sums.shuffle([j]), constant(0), x, None)


def matrix_by_column(t: Tile) -> None:
    """A product of one column, which reads each row once."""
    _by_dot_products(t, height=STREAMS, width=1)


def _add_levels(t: Tile, sums: Value, place: tuple[Value, ...], levels: int, first: Value) -> None:
    """`place` is the top, left, height and width of the part of the output that `sums` holds."""
    source, weights, (top, left, height, width) = t["source"], t["weights"], place
    factors = stack(4 * FEW_ROWS * levels)
    with loop(0, height) as y:
        row = source.row(top + y) + first * source.itemsize
        store(factors + y * (4 * levels), source.read(row, levels))

    def add(x: Value, count: Value | None) -> None:
        start = weights.address + first * weights.depth_stride + (left + x) * weights.itemsize
        vectors = [weights.read(start + weights.depth_stride * i, LANES, count) for i in range(levels)]
        with loop(0, height) as y:
            slot = sums + (x * height + y * LANES) * 4
            total = load(slot, "f32", LANES)
            for i, vector in enumerate(vectors):
                total = intrinsic("fmuladd", load(factors + (y * levels + i) * 4, "f32"), vector, total)
            store(slot, total)

    sweep(0, width, LANES, add)


def _by_levels(t: Tile, most_rows: int) -> None:
    """The weights are contiguous along the columns, and are read in that order."""
    sums = stack(4 * SUMS)
    segment = constant(SUMS) // at_most(t.rows, most_rows) & -LANES
    with loop(0, t.rows, most_rows) as top, loop(0, t.columns, segment) as left:
        height, width = clamp(t.rows - top, 1, most_rows), at_most(t.columns - left, segment)
        add_levels = partial(_add_levels, t, sums, (top, left, height, width))

        def finish(x: Value, count: Value | None) -> None:
            with loop(0, height) as y:
                total = load(sums + (x * height + y * LANES) * 4, "f32", LANES)
                store_products(t, total, top + y, left + x, count)

        with loop(0, ((width + LANES - 1) & -LANES) * height, LANES) as x:
            store(sums + x * 4, constant(0, "f32", LANES))
        with loop(0, t.depth & -LEVELS, LEVELS) as level:
            add_levels(LEVELS, level)
        with loop(t.depth & -LEVELS, t.depth) as level:
            add_levels(1, level)
        sweep(0, width, LANES, finish)


def vecmat(t: Tile) -> None:
    _by_levels(t, 1)


def few_rows_by_matrix(t: Tile) -> None:
    _by_levels(t, FEW_ROWS)


def fold(t: Tile) -> None:
    output, products, bias = t["output"], t["products"], t["bias"]
    with loop(0, t.rows) as y:
        row_taps, column_taps = t["row_taps"].row(y), t["column_taps"].row(y)

        def channels(x: Value, count: Value | None) -> None:
            first = products.row(y) + load(row_taps, "s64") + load(column_taps, "s64") + x * products.itemsize
            total = Variable(bias.read(bias.row(y) + x * bias.itemsize, LANES, count))
            with loop(0, load(row_taps + 8, "s64")) as i, loop(0, load(column_taps + 8, "s64")) as j:
                address = first + i * t.parameters["row_step"] + j * t.parameters["column_step"]
                total.set(total.get() + products.read(address, LANES, count))
            store(output.row(y) + x * output.itemsize, t.for_output(total.get()), count)

        sweep(0, t.columns, LANES, channels)
