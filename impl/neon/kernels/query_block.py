"""The online softmax of attention: what a block of queries keeps from one block of keys to the next."""

import math
from functools import partial
from typing import NamedTuple

from ...lowering.ir.fused import finite_shift, masked
from ...lowering.ir.normalization import greater, weight
from ..emit.control import Variable, loop, sweep
from ..emit.memory import first_lanes, load, stack, store
from ..emit.printer import apply
from ..emit.tile import LANES, RowReader, Tile
from ..emit.vector import Value, at_most, clamp, constant, intrinsic, where
from .outer import HEIGHT, WIDTH, Sums

QUERIES, KEYS = 32 * HEIGHT, 256  # in a block, at most
WIDEST = 256  # elements of the values at a time; wider ones need their scores again


class Matrix(NamedTuple):
    """Of f32, on the stack."""

    address: Value
    width: Value | int

    @staticmethod
    def of(height: int, width: int) -> "Matrix":
        return Matrix(stack(4 * height * width), width)

    def at(self, row: Value | int, column: Value | int = 0) -> Value:
        return self.address + (constant(0) + row) * self.width * 4 + column * 4

    def fill(self, rows: Value, value: float) -> None:
        with loop(0, rows * self.width, LANES) as position:
            store(self.address + position * 4, constant(value, "f32", LANES))


class QueryBlock:
    """Some queries of one head, with some columns of their results. They go `height` at a time, and past the
    end the last is repeated."""

    def __init__(self, t: Tile, head: Value, first_query: Value, first_column: Value, height: int) -> None:
        self._tile, self.height = t, height
        self.starts = {name: x.row(head) + first_query * x.column_stride for name, x in t.operands.items()}
        for name in ("value", "output"):
            self.starts[name] += first_column * t[name].itemsize
        self.count = at_most(t.columns - first_query, QUERIES)
        self.width = at_most(t.parameters["width"] - first_column, WIDEST)
        # Threads may divide the queries, so a query's number comes from the address of its results.
        output, queries = t["output"], t.parameters["queries"]
        row = (output.row(head) - output.origin) // output.column_stride + first_query
        self._keys_of_first = row - row // queries * queries + t.parameters["diagonal"] + 1

        self.scores, self._factors = Matrix.of(height, KEYS), Matrix.of(height, 1)
        unit = max(WIDTH, LANES)
        self._sums = Matrix(stack(4 * QUERIES * WIDEST), self.width + (unit - 1) & -unit)
        self._totals, self._greatest = Matrix.of(QUERIES, LANES), Matrix.of(QUERIES, LANES)
        whole_rows = (self.count + (height - 1)) // height * height
        self._sums.fill(whole_rows, 0)
        self._totals.fill(whole_rows, 0)
        self._greatest.fill(whole_rows, -math.inf)

    def keys_seen(self, y: Value) -> Value:
        """By that query, before any mask. It is more than any query before it sees."""
        return clamp(self._keys_of_first + at_most(y, self.count - 1), 0, self._tile.depth)

    def widen(self, queries: Matrix, top: Value, first_level: Value, levels: Value) -> None:
        query = self._tile["query"]
        with loop(0, self.height, short=True) as i:
            row = self.starts["query"] + at_most(top + i, self.count - 1) * query.column_stride

            def copy(x: Value, count: Value | None) -> None:
                store(queries.at(i, x), query.read(row + (first_level + x) * query.itemsize, LANES, count))

            sweep(0, levels, LANES, copy, short=True)

    def _mask(self, i: Value, y: Value, first_key: Value, keys: Value) -> Value:
        """Scales and masks a row of the scores, and returns the greatest that its query has met."""
        t, mask = self._tile, self._tile["mask"]
        start = self.starts["mask"] + first_key * mask.depth_stride
        by_queries = mask._replace(
            address=start, row_stride=mask.column_stride, column_stride=mask.depth_stride
        )
        reader = RowReader(by_queries, at_most(y, self.count - 1), LANES)
        greatest = Variable(load(self._greatest.at(y), "f32", LANES))

        def hide(x: Value, count: Value | None) -> None:
            scores = load(self.scores.at(i, x), "f32", LANES) * t.parameters["scale"]
            scores = apply(masked, scores, reader.read(x, count))
            if count is not None:
                scores = where(first_lanes(count, LANES), scores, -math.inf)
            store(self.scores.at(i, x), scores)
            greatest.set(apply(greater, greatest.get(), scores))

        sweep(0, keys, LANES, hide)
        return greatest.get().across(partial(apply, greater))

    def weigh(self, top: Value, first_key: Value, keys: Value) -> None:
        """Turns the scores into weights, and notes what rescales the earlier ones."""
        with loop(0, self.height, short=True) as i:
            y = top + i
            seen = clamp(self.keys_seen(y) - first_key, 0, keys)
            old, new = load(self._greatest.at(y), "f32"), self._mask(i, y, first_key, seen)
            shift, total = apply(finite_shift, new), Variable(constant(0, "f32", LANES))
            with loop(0, seen, LANES) as x:
                weights = apply(weight, load(self.scores.at(i, x), "f32", LANES) - shift)
                store(self.scores.at(i, x), weights)
                total.set(total.get() + weights)
            with loop(seen + (LANES - 1) & -LANES, keys, LANES, short=True) as x:
                store(self.scores.at(i, x), constant(0, "f32", LANES))
            factor = apply(weight, (old - shift).splat(LANES)).shuffle([0])
            store(self._greatest.at(y), new.splat(LANES))
            store(self._factors.at(i), factor)
            store(self._totals.at(y), load(self._totals.at(y), "f32", LANES) * factor + total.get())

    def add(self, top: Value, columns: list[Value], weighed: Sums) -> None:
        """The values that the latest weights have weighed, in vectors that start at these columns."""
        for i, j, total in weighed:
            address, factor = self._sums.at(top + i, columns[j]), load(self._factors.at(i), "f32")
            earlier = load(address, "f32", total.get().lanes)
            store(address, intrinsic("fmuladd", earlier, factor, total.get()))

    def write(self) -> None:
        t, output = self._tile, self._tile["output"]
        with loop(0, self.count) as y:
            inverse = constant(1, "f32") / load(self._totals.at(y), "f32", LANES).across(Value.__add__)
            row = self.starts["output"] + y * output.column_stride

            def divide(x: Value, count: Value | None) -> None:
                results = load(self._sums.at(y, x), "f32", LANES) * inverse
                store(row + x * output.itemsize, t.for_output(results), count)

            sweep(0, self.width, LANES, divide, short=True)
