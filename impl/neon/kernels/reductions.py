"""Tile kernels that reduce: along contiguous rows, down columns, and to the k greatest."""

from functools import partial, reduce

from ...lowering.ir.elements import bit_width
from ...lowering.ir.encodings import key_position, nearest, ordering, ordering_key
from ..emit.control import Variable, loop, sweep, when
from ..emit.memory import AHEAD, first_lanes, load, prefetch, repays_sections, side_by_side, stack, store
from ..emit.printer import apply
from ..emit.target import IS_EARLY_ZEN
from ..emit.tile import LANES, Operand, RowReader, Tile
from ..emit.vector import Value, at_least, at_most, constant, intrinsic, lane_numbers, where

UNROLL = 4  # independent accumulators, or rows in flight, to hide the latency of an addition
SEGMENT_BYTES = 16384  # of column accumulators, which should stay in the first-level cache
ARG_BLOCK = 128  # terms
MAX_BLOCKS = 256  # of a top-k row
LEAST_KEY, GREATEST_KEY = -(2**63), 2**63 - 1


class _Reducer:
    """The expressions of the tile's reduction, as functions of values."""

    def __init__(self, t: Tile) -> None:
        self._tile = t
        self._expressions = t.signature.reduction
        self.type = self._expressions.identity.type
        self.identity = constant(self._expressions.identity.value, self.type, LANES)

    def term(self, x: Value, extra: Value | None, position: Value) -> Value:
        optional = {"extra": extra} if extra else {}
        return self._tile.evaluate(self._expressions.term, x=x, position=position, **optional)

    def combine(self, a: Value, b: Value) -> Value:
        return self._tile.evaluate(self._expressions.combine, a=a, b=b)

    def finish(self, total: Value) -> Value:
        return self._tile.for_output(self._tile.evaluate(self._expressions.finish, total=total))


def _positions(first: Value) -> Value:
    return lane_numbers(LANES, "u32") + first.to("u32")


def _best_order(source: Operand, address: Value, length: Value, *flip: Value) -> Value:
    """The greatest `ordering` of whole vectors.

    Among the bits of floats, the greatest and the least value and any NaN are each the greatest or the least
    signed integer, or the greatest unsigned one. Those are far quicker to find.
    """
    first = source.read(address, LANES)
    names = ("smax", "smin", "umax") if first.dtype == "f32" else ("smax", "smin") if flip else ("smax",)
    extremes = {name: Variable(first.view("s32")) for name in names}
    with loop(address, address + length * source.itemsize, LANES * source.itemsize) as vector:
        prefetch(vector + AHEAD)
        bits = source.read(vector, LANES).view("s32")
        for name, extreme in extremes.items():
            extreme.set(intrinsic(name, extreme.get(), bits))
    orders = (apply(ordering, extreme.get().view(first.dtype), *flip) for extreme in extremes.values())
    return reduce(partial(intrinsic, "smax"), orders).across(partial(intrinsic, "smax"))


def _block_of_the_winner(t: Tile, row: Value) -> tuple[Value, Value]:
    """From where to where an `arg` reduction must look at positions too. The last block overlaps."""
    source, best, start = t["source"], Variable(constant(LEAST_KEY)), Variable(constant(0))
    is_long = t.depth >= 2 * ARG_BLOCK
    with when(is_long), loop(0, t.depth, ARG_BLOCK, short=True) as wanted:
        first = at_most(wanted, t.depth - ARG_BLOCK)
        address = row + first * source.itemsize
        order = _best_order(source, address, constant(ARG_BLOCK), t.parameters["flip"]).to("s64")
        start.set(where(order > best.get(), first, start.get()))
        best.set(at_least(best.get(), order))
    return start.get(), where(is_long, start.get() + ARG_BLOCK, t.depth)


def _total_of_row(t: Tile, reducer: _Reducer, y: Value) -> Value:
    source, row = t["source"], t["source"].row(y)
    extra = t["extra"].read(t["extra"].row(y)) if "extra" in t.operands else None
    totals = [Variable(reducer.identity) for _ in range(UNROLL)]
    start, end = _block_of_the_winner(t, row) if "flip" in t.parameters else (constant(0), t.depth)
    unrolled = end - start & -(UNROLL * LANES)
    apart = repays_sections(unrolled * source.itemsize, UNROLL)

    def add(total: Variable, position: Value, count: Value | None) -> None:
        address = row + position * source.itemsize
        if not IS_EARLY_ZEN:  # whose own prefetcher does better without hints
            prefetch(address + AHEAD)
        term = reducer.term(source.read(address, LANES, count), extra, _positions(position))
        if count is not None:
            term = where(first_lanes(count, LANES), term, reducer.identity)
        total.set(reducer.combine(total.get(), term))

    with side_by_side(start, unrolled, LANES, UNROLL, apart) as positions:
        for total, position in zip(totals, positions, strict=True):
            add(total, position, None)
    total = Variable(reduce(reducer.combine, (total.get() for total in totals)))
    sweep(start + unrolled, end, LANES, partial(add, total))
    return total.get().across(reducer.combine)


def rows(t: Tile) -> None:
    reducer = _Reducer(t)
    with loop(0, t.rows) as y:
        store(t["output"].row(y), reducer.finish(_total_of_row(t, reducer, y)))


def quantize_rows(t: Tile) -> None:
    """A row is still in the cache when its scale is known, and the next arrives while it is divided."""
    reducer, source, codes = _Reducer(t), t["source"], t["codes"]
    with loop(0, t.rows) as y:
        scale = t.evaluate(t.signature.reduction.finish, total=_total_of_row(t, reducer, y))
        store(t["output"].row(y), t.for_output(scale))

        def quantize(x: Value, count: Value | None) -> None:
            address = source.row(y) + x * source.itemsize
            prefetch(address + source.row_stride)
            steps = source.read(address, LANES, count) / scale
            store(codes.row(y) + x, apply(nearest, steps).to("s8"), count)

        sweep(0, t.depth, LANES, quantize, short=True)


def columns(t: Tile) -> None:
    reducer = _Reducer(t)
    output, source = t["output"], t["source"]
    total_bytes = bit_width(reducer.type) // 8
    segment = SEGMENT_BYTES // total_bytes
    totals = stack(SEGMENT_BYTES)
    with loop(0, t.rows) as y, loop(0, t.columns, segment) as start:
        row = source.row(y)
        stop = at_most(start + segment, t.columns)
        extras = RowReader(t["extra"], y, LANES) if "extra" in t.operands else None

        def slot(x: Value) -> Value:
            return totals + (x - start) * total_bytes

        def add(levels: list[Value], x: Value, count: Value | None) -> None:
            total = load(slot(x), reducer.type, LANES)
            extra = extras.read(x, count) if extras else None
            for level in levels:
                value = source.read(row + level * source.depth_stride + x * source.itemsize, LANES, count)
                total = reducer.combine(total, reducer.term(value, extra, level.to("u32")))
            store(slot(x), total)

        def finish(x: Value, count: Value | None) -> None:
            total = load(slot(x), reducer.type, LANES)
            store(output.row(y) + x * output.itemsize, reducer.finish(total), count)

        with loop(start, stop, LANES) as x:
            store(slot(x), reducer.identity)
        unrolled = t.depth & -UNROLL
        with loop(0, unrolled, UNROLL) as level:
            sweep(start, stop, LANES, partial(add, [level + i for i in range(UNROLL)]))
        with loop(unrolled, t.depth) as level:
            sweep(start, stop, LANES, partial(add, [level]))
        sweep(start, stop, LANES, finish)


def top_k(t: Tile) -> None:
    """Keeps the best key of each block of the row. Taking a winner costs one look at those, and one block.

    At first a key has its block's start in place of its own position, which orders the blocks just as well.
    """
    output, source, indices = t["output"], t["source"], t["indices"]
    greater = partial(intrinsic, "smax")
    balanced = intrinsic("sqrt", (t.depth * 4).to("f32")).to("s64")
    block = (at_least(balanced, t.depth // MAX_BLOCKS + 1) + (LANES - 1)) & -LANES
    blocks = (t.depth + block - 1) // block
    bests = stack(8 * MAX_BLOCKS)
    with loop(0, blocks, LANES) as first:
        store(bests + first * 8, constant(LEAST_KEY, "s64", LANES))
    with loop(0, t.rows) as y:
        row = source.row(y)

        def best_key(number: Value, limit: Value) -> Value:
            """Of a block, among those up to `limit`."""
            best = Variable(constant(LEAST_KEY, "s64", LANES))

            def look(position: Value, count: Value | None) -> None:
                x = source.read(row + position * source.itemsize, LANES, count)
                key = apply(ordering_key, x, _positions(position))
                if count is not None:
                    key = where(first_lanes(count, LANES), key, LEAST_KEY)
                best.set(greater(best.get(), where(key <= limit, key, LEAST_KEY)))

            sweep(number * block, at_most((number + 1) * block, t.depth), LANES, look, short=True)
            return best.get().across(greater)

        limit = Variable(constant(GREATEST_KEY))
        with loop(0, blocks - 1) as number:
            order = _best_order(source, row + number * block * source.itemsize, block)
            store(bests + number * 8, apply(ordering_key, order, (number * block).to("u32")))
        store(bests + (blocks - 1) * 8, best_key(blocks - 1, limit.get()))
        with loop(0, t.parameters["k"]) as rank:
            best = Variable(constant(LEAST_KEY, "s64", LANES))
            with loop(0, blocks, LANES) as first:
                best.set(greater(best.get(), load(bests + first * 8, "s64", LANES)))
            winner = Variable(best.get().across(greater))
            position = apply(key_position, winner.get()).to("s64")
            number = position // block
            with when(position.equals(number * block)):
                winner.set(best_key(number, limit.get()))
            index = apply(key_position, winner.get())
            store(indices.row(y) + rank * indices.itemsize, index)
            store(
                output.row(y) + rank * output.itemsize, source.load(row + index.to("s64") * source.itemsize)
            )
            limit.set(winner.get() - 1)
            with when(rank + 1 < t.parameters["k"]):
                store(bests + number * 8, best_key(number, limit.get()))
