"""Tile kernels that reduce: along contiguous rows, down columns, and to the k greatest."""

import math
from functools import partial, reduce

from opconform.reference.dtypes import FLOAT, QUANTIZED

from ..lowering.reducing import accumulator
from ..lowering.view import ITEMSIZE
from .control import Variable, loop, sweep
from .conversions import key_position, ordering_key, quantized, read, storage, stored
from .memory import AHEAD, first_lanes, load, prefetch, stack, store
from .tile import LANES, RowReader, Tile
from .vector import Value, at_least, at_most, constant, intrinsic, lane_numbers, where

UNROLL = 4  # independent accumulators, or rows in flight, to hide the latency of an addition
SEGMENT_BYTES = 16384  # of column accumulators, which should stay in the first-level cache
MAX_BLOCKS = 256  # of a top-k row
LEAST_KEY = -(2**63)


class _Reducer:
    """A formula of `lowering.reducing`, in the three parts that every reduction has."""

    def __init__(self, t: Tile) -> None:
        self.t, self.dtype = t, accumulator(t.formula, t.dtypes[1])
        least = {"f32": -math.inf, "s32": -(2**31), "s64": LEAST_KEY}[self.dtype]
        greatest = math.inf if self.dtype == "f32" else -least - 1
        neutral = {"prod": 1, "min": greatest, "max": least, "arg": least}.get(t.formula, 0)
        self.identity = constant(neutral, self.dtype, LANES)

    def term(self, x: Value, extra: Value | None, position: Value) -> Value:
        if self.t.formula == "absmax":
            return abs(x)
        if extra is None:
            return x.to(self.dtype)
        if self.t.formula == "deviation":
            return (x - extra) * (x - extra)
        return ordering_key(x, position * self.t.ints[1] + extra, self.t.ints[0])

    def combine(self, a: Value, b: Value) -> Value:
        if self.t.formula in ("sum", "deviation"):
            return a + b
        if self.t.formula == "prod":
            return a * b
        better = b < a if self.t.formula == "min" else b > a
        return where(better | b.is_nan(), b, a)

    def finish(self, total: Value) -> Value:
        t, target = self.t, self.t.dtypes[0]
        if target in QUANTIZED:
            total = quantized((total - t.longs[1].to(self.dtype)).to("f32") * t.floats[0], target, t.ints[0])
        elif target in FLOAT:
            total *= t.floats[0]
        elif (self.dtype, target) == ("s64", "s32"):
            total = key_position(total)
        return stored(total, target)


def rows(t: Tile) -> None:
    reducer = _Reducer(t)
    with t.each_row() as (output, source, *rest):
        extra = read(rest[0], t.dtypes[2]) if rest else None
        totals = [Variable(reducer.identity) for _ in range(UNROLL)]

        def add(total: Variable, position: Value, count: Value | None) -> None:
            prefetch(source + position * t.sizes[1] + AHEAD)
            x = read(source + position * t.sizes[1], t.dtypes[1], LANES, count)
            term = reducer.term(x, extra, lane_numbers(LANES) + position.to("s32"))
            if count is not None:
                term = where(first_lanes(count, LANES), term, reducer.identity)
            total.set(reducer.combine(total.get(), term))

        unrolled = t.depth & -(UNROLL * LANES)
        with loop(0, unrolled, UNROLL * LANES) as position:
            for i, total in enumerate(totals):
                add(total, position + i * LANES, None)
        total = Variable(reduce(reducer.combine, (total.get() for total in totals)))
        sweep(unrolled, t.depth, LANES, partial(add, total))
        store(output, reducer.finish(total.get().across(reducer.combine)))


def columns(t: Tile) -> None:
    reducer = _Reducer(t)
    size = ITEMSIZE[reducer.dtype]
    totals = stack(SEGMENT_BYTES)
    with t.each_row() as (output, source, *rest), loop(0, t.columns, SEGMENT_BYTES // size) as start:
        stop = at_most(start + SEGMENT_BYTES // size, t.columns)
        extras = RowReader(t, 2, rest[0], LANES) if rest else None

        def slot(x: Value) -> Value:
            return totals + (x - start) * size

        def add(levels: list[Value], x: Value, count: Value | None) -> None:
            total, extra = load(slot(x), reducer.dtype, LANES), extras.read(x, count) if extras else None
            for level in levels:
                value = read(source + level * t.depth_strides[1] + x * t.sizes[1], t.dtypes[1], LANES, count)
                total = reducer.combine(total, reducer.term(value, extra, level.to("s32")))
            store(slot(x), total)

        def finish(x: Value, count: Value | None) -> None:
            store(output + x * t.sizes[0], reducer.finish(load(slot(x), reducer.dtype, LANES)), count)

        with loop(start, stop, LANES) as x:
            store(slot(x), reducer.identity)
        unrolled = t.depth & -UNROLL
        with loop(0, unrolled, UNROLL) as level:
            sweep(start, stop, LANES, partial(add, [level + i for i in range(UNROLL)]))
        with loop(unrolled, t.depth) as level:
            sweep(start, stop, LANES, partial(add, [level]))
        sweep(start, stop, LANES, finish)


def top_k(t: Tile) -> None:
    """Keeps the best key of each block of the row. Taking a winner costs one look at those, and one block."""
    greater = partial(intrinsic, "smax")
    balanced = intrinsic("sqrt", (t.depth * 4).to("f32")).to("s64")
    block = (at_least(balanced, t.depth // MAX_BLOCKS + 1) + (LANES - 1)) & -LANES
    blocks, bests = (t.depth + block - 1) // block, stack(8 * MAX_BLOCKS)
    with loop(0, blocks, LANES) as first:
        store(bests + first * 8, constant(LEAST_KEY, "s64", LANES))
    with t.each_row() as (values, source, indices):

        def scan(number: Value, below: Value | None) -> None:
            best = Variable(constant(LEAST_KEY, "s64", LANES))

            def look(position: Value, count: Value | None) -> None:
                x = read(source + position * t.sizes[1], t.dtypes[1], LANES, count)
                key = ordering_key(x, lane_numbers(LANES) + position.to("s32"))
                if count is not None:
                    key = where(first_lanes(count, LANES), key, LEAST_KEY)
                best.set(greater(best.get(), key if below is None else where(key < below, key, LEAST_KEY)))

            sweep(number * block, at_most((number + 1) * block, t.depth), LANES, look)
            store(bests + number * 8, best.get().across(greater))

        with loop(0, blocks) as number:
            scan(number, None)
        with loop(0, t.longs[0]) as rank:
            best = Variable(constant(LEAST_KEY, "s64", LANES))
            with loop(0, blocks, LANES) as first:
                best.set(greater(best.get(), load(bests + first * 8, "s64", LANES)))
            winner = best.get().across(greater)
            position = key_position(winner).to("s64")
            store(indices + rank * 4, position.to("s32"))
            store(values + rank * t.sizes[0], load(source + position * t.sizes[0], storage(t.dtypes[0])))
            scan(position // block, winner)
