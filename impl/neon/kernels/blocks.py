"""The product with packed weights. Each lane is a column, and no weight leaves the registers decoded."""

from collections.abc import Iterator
from functools import reduce
from itertools import product

from ...lowering.ir.blocks import RUN, STRIP
from ...lowering.ir.decoding import Decoding
from ..emit.control import Variable, loop
from ..emit.memory import LINE, load, prefetch, stack, store
from ..emit.target import REGISTERS
from ..emit.tile import Operand, Tile
from ..emit.vector import Value, at_most, clamp, constant, intrinsic
from .outer import SUM_LANES

WORDS_AHEAD = 32  # by which each column's weights are prefetched
BLOCKS_AHEAD = 16  # the same for scales and zero points
CACHE_LEVEL = 1


def decoding_of(t: Tile) -> Decoding:
    assert isinstance(t.signature.arithmetic, Decoding)
    return t.signature.arithmetic


def block_number(t: Tile, level: Value) -> Value:
    """The block is a power of two, and so its exponent as a float is the shift."""
    return level >> (t.parameters["block"].to("f32").view("s32") >> 23).to("s64") - 127


class Columns:
    """Some vectors of neighbouring columns, from the `first` of the strip that starts at column `strip`."""

    def __init__(self, t: Tile, strip: Value, first: Value, vectors: int) -> None:
        self.vectors = vectors
        self._t, self._strip, self._first = t, strip, first

    def _entries(self, operand: Operand, offset: Value, entries_ahead: int) -> Iterator[Value]:
        """For each vector, the entry that lies `offset` bytes along the depth."""
        start = (
            operand.address + self._strip * operand.column_stride + self._first * operand.itemsize + offset
        )
        for place in range(0, self.vectors * SUM_LANES * operand.itemsize, SUM_LANES * operand.itemsize):
            if place % LINE == 0:
                prefetch(start + (place + entries_ahead * STRIP * operand.itemsize), CACHE_LEVEL)
            yield operand.read(start + place, SUM_LANES)

    def words(self, level: Value, per_word: int, later: int = 0) -> Iterator[Value]:
        """Those that begin `later` levels after `level`."""
        level_bytes = 4 * STRIP // per_word
        return self._entries(self._t["weights"], level * level_bytes + later * level_bytes, WORDS_AHEAD)

    def scales(self, block: Value) -> list[Value]:
        scales = self._t["scales"]
        return list(self._entries(scales, block * (STRIP * scales.itemsize), BLOCKS_AHEAD))

    def zero_points(self, block: Value) -> list[Value]:
        decoding = decoding_of(self._t)
        if "zero_points" not in self._t.operands:
            return [constant(decoding.middle, "s32", SUM_LANES)] * self.vectors
        bit = block * decoding.bits
        packed = self._entries(self._t["zero_points"], (bit >> 3) * STRIP, BLOCKS_AHEAD)
        return [each >> (bit & 7).to("s32") & decoding.mask(0) for each in packed]


def store_results(t: Tile, y: Value, x: Value, totals: Value) -> None:
    """Those that lie before the last column's end."""
    address = t["output"].row(y) + x * t["output"].itemsize
    store(address, t.for_output(totals), clamp(t.columns - x, 0, SUM_LANES))


def centered(decoding: Decoding, words: Value, zero_points: Value) -> Iterator[Value]:
    """The words' codes, in turn."""
    places = range(0, 8, decoding.bits)  # more would take fewer shifts, but too many registers
    offsets = [(zero_points << place | decoding.exponent(place)).view("f32") for place in places]
    for shift, (place, offset) in product(range(0, 32, 8), zip(places, offsets, strict=True)):
        yield (words >> shift & decoding.mask(place) | decoding.exponent(place)).view("f32") - offset


def _block_sums(t: Tile, rows: list[Value], columns: Columns, block: Value) -> list[Value]:
    """For each row and then each vector."""
    decoding, start = decoding_of(t), block * t.parameters["block"]
    zero_points, zero = columns.zero_points(block), constant(0, "f32", SUM_LANES)
    # A single row has two chains of sums, or it would wait for its own multiply-adds.
    chains, step = (2, RUN) if len(rows) == 1 else (1, decoding.per_word)
    sums = [[Variable(zero) for _ in product(rows, zero_points)] for _ in range(chains)]
    with loop(start, at_most(start + t.parameters["block"], t.depth), step) as level:
        for first in range(0, step, decoding.per_word):
            words = columns.words(level, decoding.per_word, first)
            codes = [centered(decoding, *each) for each in zip(words, zero_points, strict=True)]
            for k, vectors in enumerate(zip(*codes, strict=True), first):
                factors = [load(row + level * 4 + k * 4, "f32") for row in rows]
                for total, (factor, vector) in zip(sums[k % chains], product(factors, vectors), strict=True):
                    total.set(intrinsic("fmuladd", factor, vector, total.get()))
    return [reduce(Value.__add__, map(Variable.get, each)) for each in zip(*sums, strict=True)]


def block_products(t: Tile) -> None:
    height = min(decoding_of(t).height, REGISTERS // 4)
    vectors = min(REGISTERS // 8, STRIP // SUM_LANES) if height == 1 else 2
    width, blocks = vectors * SUM_LANES, (t.depth + t.parameters["block"] - 1) // t.parameters["block"]
    totals = stack(4 * height * width)  # the registers are for the sums of a block
    with loop(0, t.columns, width) as x, loop(0, t.rows, height) as y:
        # Past the edge the last row is repeated too.
        rows = [t["source"].row(at_most(y + i, t.rows - 1)) for i in range(height)]
        columns = Columns(t, x & -STRIP, x & STRIP - 1, vectors)
        store(totals, constant(0, "f32", height * width))
        with loop(0, blocks) as block:
            sums = _block_sums(t, rows, columns, block)
            for i, (factor, total) in enumerate(zip(columns.scales(block) * height, sums, strict=True)):
                slot = totals + 4 * i * SUM_LANES
                store(slot, intrinsic("fmuladd", factor, total, load(slot, "f32", SUM_LANES)))
        with (
            loop(0, at_most(t.rows - y, height)) as row,
            loop(0, at_most(t.columns - x, width), SUM_LANES) as j,
        ):
            store_results(t, y + row, x + j, load(totals + (row * width + j) * 4, "f32", SUM_LANES))
