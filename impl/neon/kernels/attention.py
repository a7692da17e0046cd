"""The tile kernel of attention. A block of queries meets the keys a block at a time, with an online softmax,
so only the scores of those two blocks are ever held."""

import math
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import NamedTuple

from ...lowering.ir.fused import finite_shift, masked
from ...lowering.ir.normalization import greater, weight
from ..emit.control import Variable, loop, sweep
from ..emit.memory import load, stack, store
from ..emit.printer import apply
from ..emit.target import REGISTER_BYTES, REGISTERS
from ..emit.tile import LANES, Operand, RowReader, Tile
from ..emit.vector import Value, at_most, clamp, constant, intrinsic, lane_numbers, transposed, where

REGISTER_LANES = REGISTER_BYTES // 4
HEIGHT, VECTORS = 6, REGISTERS // 8  # a block of sums, which takes three quarters of the registers
STRIP = VECTORS * REGISTER_LANES  # its columns
QUERIES, KEYS = 8 * HEIGHT, 64  # in a block; with these, a head of 64 fits the first-level cache
CHUNK = 128  # elements of a head at a time; wider values need their scores again


class _Matrix(NamedTuple):
    """Of f32, on the stack."""

    address: Value
    width: int

    @staticmethod
    def of(height: int, width: int) -> "_Matrix":
        return _Matrix(stack(4 * height * width), width)

    def at(self, row: Value, column: Value | int = 0) -> Value:
        return self.address + (row * self.width + column) * 4


def _multiply(
    left: _Matrix, right: _Matrix, rows: Value, columns: Value, depth: Value, take: Callable[..., None]
) -> None:
    """Calls `take(row, column, sums)` for whole blocks of sums, which may reach past the rows and columns."""
    with loop(0, columns, STRIP) as x, loop(0, rows, HEIGHT) as y:
        places = product(range(HEIGHT), range(0, STRIP, REGISTER_LANES))
        totals = {place: Variable(constant(0, "f32", REGISTER_LANES)) for place in places}
        with loop(0, depth) as level:
            scalars = [load(left.at(y + i, level), "f32") for i in range(HEIGHT)]
            vectors = {
                j: load(right.at(level, x + j), "f32", REGISTER_LANES)
                for j in range(0, STRIP, REGISTER_LANES)
            }
            for (i, j), total in totals.items():
                total.set(intrinsic("fmuladd", scalars[i], vectors[j], total.get()))
        for (i, j), total in totals.items():
            take(y + i, x + j, total.get())


def _fill(matrix: _Matrix, rows: Value, columns: Value | int, value: float) -> None:
    with loop(0, rows) as y, loop(0, columns, LANES) as x:
        store(matrix.at(y, x), constant(value, "f32", LANES))


def _widen(
    matrix: _Matrix, operand: Operand, start: Value, stride: Value, rows: Value, columns: Value
) -> None:
    with loop(0, rows) as y:

        def copy(x: Value, count: Value | None) -> None:
            store(matrix.at(y, x), operand.read(start + y * stride + x * operand.itemsize, LANES, count))

        sweep(0, columns, LANES, copy)


def _transpose_keys(matrix: _Matrix, key: Operand, start: Value, keys: Value, depth: Value) -> None:
    def square(x: Value, level: Value, count: Value | None) -> None:
        # Past the end the last key is repeated, and its scores are not read.
        starts = (start + at_most(x + i, keys - 1) * key.depth_stride for i in range(REGISTER_LANES))
        vectors = [key.read(first + level * key.itemsize, REGISTER_LANES, count) for first in starts]
        for i, vector in enumerate(transposed(vectors)):
            store(matrix.at(level + i, x), vector)

    with loop(0, (keys + (STRIP - 1)) & -STRIP, REGISTER_LANES) as x:
        sweep(0, depth, REGISTER_LANES, partial(square, x))


class _QueryBlock:
    """Some queries of one head, with a chunk of their results."""

    def __init__(self, t: Tile, head: Value, first_query: Value, first_column: Value) -> None:
        self._tile = t
        self._starts = {name: x.row(head) + first_query * x.column_stride for name, x in t.operands.items()}
        self._count = at_most(t.columns - first_query, QUERIES)
        self._first_column = first_column
        self._width = at_most(t.parameters["width"] - first_column, CHUNK)
        # Threads may divide the queries, so a query's number comes from the address of its results.
        output, queries = t["output"], t.parameters["queries"]
        row = (self._starts["output"] - output.origin) // output.column_stride
        self._last_key = row - row // queries * queries + t.parameters["diagonal"]  # of the first query
        self.keys = clamp(self._last_key + self._count, 0, t.depth)  # that any of them sees

        self._queries, self._keys = _Matrix.of(QUERIES, CHUNK), _Matrix.of(CHUNK, KEYS)
        self._scores, self._values = _Matrix.of(QUERIES, KEYS), _Matrix.of(KEYS, CHUNK)
        self._sums, self._totals = _Matrix.of(QUERIES, CHUNK), _Matrix.of(QUERIES, LANES)
        self._greatest, self._factors = _Matrix.of(QUERIES, LANES), _Matrix.of(QUERIES, LANES)
        self._whole_rows = (self._count + (HEIGHT - 1)) // HEIGHT * HEIGHT
        # What lies past the edges takes part in the products, so it must be ordinary numbers.
        padded_width = (self._width + (STRIP - 1)) & -STRIP
        _fill(self._queries, self._whole_rows, at_most(t.parameters["head_size"], CHUNK), 0)
        _fill(self._values, at_most(self.keys, KEYS), padded_width, 0)
        _fill(self._sums, self._whole_rows, padded_width, 0)
        _fill(self._factors, self._whole_rows, LANES, 0)
        _fill(self._totals, self._count, LANES, 0)
        _fill(self._greatest, self._count, LANES, -math.inf)

    def score(self, first_key: Value, keys: Value) -> None:
        t, query, key = self._tile, self._tile["query"], self._tile["key"]

        def add(row: Value, column: Value, products: Value) -> None:
            address = self._scores.at(row, column)
            store(address, load(address, "f32", REGISTER_LANES) + products)

        _fill(self._scores, self._whole_rows, KEYS, 0)
        with loop(0, t.parameters["head_size"], CHUNK) as level:
            depth, skipped = at_most(t.parameters["head_size"] - level, CHUNK), level * key.itemsize
            _widen(
                self._queries, query, self._starts["query"] + skipped, query.column_stride, self._count, depth
            )
            _transpose_keys(
                self._keys, key, self._starts["key"] + first_key * key.depth_stride + skipped, keys, depth
            )
            _multiply(self._queries, self._keys, self._count, keys, depth, add)

    def mask(self, first_key: Value, keys: Value) -> None:
        """Scales and masks the scores, and leaves the greatest of each query in `_factors`."""
        t, mask = self._tile, self._tile["mask"]
        start = self._starts["mask"] + first_key * mask.depth_stride
        by_queries = mask._replace(
            address=start, row_stride=mask.column_stride, column_stride=mask.depth_stride
        )
        with loop(0, self._count) as y:
            reader = RowReader(by_queries, y, LANES)
            seen = clamp(self._last_key + y + 1 - first_key, 0, keys).to("s32")
            greatest = Variable(load(self._greatest.at(y), "f32", LANES))

            def hide(x: Value, count: Value | None) -> None:
                scores = load(self._scores.at(y, x), "f32", LANES) * t.parameters["scale"]
                scores = apply(masked, scores, reader.read(x, count))
                scores = where(lane_numbers(LANES) + x.to("s32") < seen, scores, -math.inf)
                store(self._scores.at(y, x), scores)
                greatest.set(apply(greater, greatest.get(), scores))

            sweep(0, keys, LANES, hide)
            store(self._factors.at(y), greatest.get().across(partial(apply, greater)).splat(LANES))

    def weigh(self, keys: Value) -> None:
        """Turns the scores into weights, and leaves in `_factors` what rescales the earlier ones."""
        with loop(0, self._count) as y:
            old, new = (load(matrix.at(y), "f32", LANES) for matrix in (self._greatest, self._factors))
            shift = apply(finite_shift, new)
            factor, total = apply(weight, old - shift), Variable(constant(0, "f32", LANES))
            with loop(0, keys, LANES) as x:
                weights = apply(weight, load(self._scores.at(y, x), "f32", LANES) - shift)
                store(self._scores.at(y, x), weights)
                total.set(total.get() + weights)
            store(self._greatest.at(y), new)
            store(self._factors.at(y), factor)
            store(self._totals.at(y), load(self._totals.at(y), "f32", LANES) * factor + total.get())

    def add_values(self, first_key: Value, keys: Value) -> None:
        value = self._tile["value"]

        def add(row: Value, column: Value, products: Value) -> None:
            address, factor = self._sums.at(row, column), load(self._factors.at(row), "f32")
            store(address, intrinsic("fmuladd", load(address, "f32", REGISTER_LANES), factor, products))

        start = self._starts["value"] + first_key * value.depth_stride + self._first_column * value.itemsize
        _widen(self._values, value, start, value.depth_stride, keys, self._width)
        _multiply(self._scores, self._values, self._count, self._width, keys, add)

    def write(self) -> None:
        t, output = self._tile, self._tile["output"]
        with loop(0, self._count) as y:
            inverse = constant(1, "f32") / load(self._totals.at(y), "f32", LANES).across(Value.__add__)
            row = self._starts["output"] + y * output.column_stride + self._first_column * output.itemsize

            def divide(x: Value, count: Value | None) -> None:
                results = load(self._sums.at(y, x), "f32", LANES) * inverse
                store(row + x * output.itemsize, t.for_output(results), count)

            sweep(0, self._width, LANES, divide)


def attend(t: Tile) -> None:
    with (
        loop(0, t.rows) as head,
        loop(0, t.columns, QUERIES) as first_query,
        loop(0, t.parameters["width"], CHUNK) as first_column,
    ):
        block = _QueryBlock(t, head, first_query, first_column)
        with loop(0, block.keys, KEYS) as first_key:
            keys = at_most(block.keys - first_key, KEYS)
            block.score(first_key, keys)
            block.mask(first_key, keys)
            block.weigh(keys)
            block.add_values(first_key, keys)
        block.write()
