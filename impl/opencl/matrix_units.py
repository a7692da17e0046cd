"""Which steps run on NVIDIA's matrix units, and in which tiles."""

import math
import re
from typing import NamedTuple

from msgspec import structs

from opconform.reference.arithmetic import ceil_div

from ..lowering.ir.blocks import STRIP, InterleavedBlocks
from ..lowering.ir.fused import Attend
from ..lowering.ir.loop import Loop, flatten
from ..lowering.ir.primitives import (
    FEW_ROWS,
    LONGEST_CHAIN,
    LONGEST_ON_UNITS,
    REREAD_WEIGHTS,
    SHORTEST_ON_UNITS,
    MatMul,
    OuterProducts,
)
from ..lowering.ir.sliding import Convolve, ConvolveBytes, Sliding
from ..lowering.ir.view import View
from ..lowering.passes import VECTOR_BYTES
from .source import power_of_two_at_least
from .specialized import AttendInPieces
from .tiles import AttentionTiling, BlockTiling, ProductTiling, QueryTile, StripTile, TeamTile, Tile, Tiling

SMALLEST_TILE = Tile(16, 32, down=1, across=1, slices=4, slab=256, stages=4)
# The time that each tile takes for an output, against the best. These were measured on an H200.
F32_TILES = {
    SMALLEST_TILE: 1.12,
    Tile(32, 32, down=2, across=1, slices=4, slab=256, stages=3): 1.08,
    Tile(32, 64, down=1, across=2, slices=2, slab=128, stages=4): 1.0,
}
SHALLOW_F32_TILES = {SMALLEST_TILE: 1.6, Tile(32, 64, down=2, across=2, slices=1, slab=128, stages=2): 1.0}
NARROW_TILES = {
    SMALLEST_TILE: 4.0,
    Tile(32, 32, down=1, across=1, slices=4, slab=256, stages=3): 2.55,
    Tile(64, 64, down=2, across=2, slices=1, slab=128, stages=3): 1.6,
    Tile(128, 64, down=2, across=2, slices=1, slab=64, stages=4): 1.22,
    Tile(128, 128, down=2, across=2, slices=1, slab=64, stages=3): 1.0,
}
SHALLOW = 256  # terms, which do not repay adding up slices
MOST_STRIPS = 12  # of packed weights, whose totals fit the local memory of a work-group
HEAD_SIZES = range(32, 129, 8)
MOST_PIECES = 32  # of attention's keys, since one work-group merges them
SHORTEST_PIECE = 128  # keys, which repay that merge
FEW_QUERIES = 8  # in f32, which take less time without the units


def _alignment(view: View, *lengths: int) -> int:
    """Of its rows, which are contiguous, and of these lengths in bytes."""
    strides = (stride for stride in view.strides if stride != view.itemsize)
    return math.gcd(VECTOR_BYTES, view.offset, *strides, *lengths)


def _input_alignment(step: MatMul | Sliding, terms: int) -> int:
    itemsize = step.source.itemsize
    if isinstance(step, Sliding):
        return _alignment(step.source, step.pixel_bytes, step.channels * itemsize)
    along_weights = step.columns if isinstance(step, OuterProducts) else terms
    return min(_alignment(step.source, terms * itemsize), _alignment(step.weights, along_weights * itemsize))


def _is_suited(step: MatMul | Sliding, terms: int) -> bool:
    if isinstance(step, Convolve):
        return terms >= SHORTEST_ON_UNITS or step.source.itemsize == 2  # no other kernel convolves halves
    if step.source.itemsize == 1 and (isinstance(step, MatMul) or _input_alignment(step, terms) < 4):
        return False
    repays_tiles = step.rows > FEW_ROWS or (step.rows - 1) * step.columns * terms >= REREAD_WEIGHTS
    return terms >= SHORTEST_ON_UNITS and repays_tiles


class MatrixUnits(NamedTuple):
    dtypes: frozenset[str]  # that they multiply; none on most devices
    compute_units: int

    @staticmethod
    def of(name: str, compute_capability: int, compute_units: int) -> "MatrixUnits":
        """Before 9.0, they truncate sums by more than f32 may be off. f32 goes through f64, which only some
        GPUs multiply as fast."""
        narrow = ("f16", "bf16", "s8", "u8") if compute_capability >= 90 else ()
        wide = ("f32",) if narrow and re.search(r"H[12]00\b", name) else ()
        return MatrixUnits(frozenset((*narrow, *wide)), compute_units)

    def take(self, loop: Loop) -> tuple[Loop, Tiling] | None:
        """The loop as they run it, if they do."""
        step = loop.step
        if type(step) in (MatMul, OuterProducts, Convolve, ConvolveBytes):
            assert isinstance(step, MatMul | Sliding)
            return self._product(loop, step)
        if isinstance(step, InterleavedBlocks):
            return loop, BlockTiling(self._strip_tile(loop))
        return self._attention(loop, step) if type(step) is Attend else None

    def _product(self, loop: Loop, step: MatMul | Sliding) -> tuple[Loop, Tiling] | None:
        terms = step.terms if isinstance(step, Sliding) else loop.depth
        if step.source.dtype not in self.dtypes or not _is_suited(step, terms):
            return None
        alignment, stored = _input_alignment(step, terms), step.output.itemsize
        stores_vectors = _alignment(step.output, step.columns * stored) >= 4 * stored
        sums_codes = isinstance(step, ConvolveBytes) and not step.symmetric
        if step.source.itemsize == 4:
            tiles = SHALLOW_F32_TILES if terms <= SHALLOW else F32_TILES
        else:  # the largest have no registers to spare
            is_plain = alignment == VECTOR_BYTES and stores_vectors and not sums_codes
            tiles = {tile: time for tile, time in NARROW_TILES.items() if is_plain or tile.rows < 128}
        return loop, ProductTiling(
            self._tile(loop, tiles),
            unit=4 if alignment == 8 else alignment,
            stores_vectors=stores_vectors,
            gathers=isinstance(step, Sliding) and bool(step.row_step or step.column_step),
            adds_rows=isinstance(step, MatMul) and step.addend is not None and step.addend.strides[-2] != 0,
            sums_codes=sums_codes,
        )

    def _tile(self, loop: Loop, tiles: dict[Tile, float]) -> Tile:
        """The one with which the busiest compute unit ends first."""
        *batch, rows, columns = loop.shape
        startup = 0.0 if loop.views[1].itemsize == 4 else 0.5  # in tiles; slower products hide it

        def time(tile: Tile) -> float:
            count = math.prod(batch) * ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns)
            return (ceil_div(count, self.compute_units) + startup) * tile.rows * tile.columns * tiles[tile]

        return min(tiles, key=time)

    def _strip_tile(self, loop: Loop) -> StripTile:
        """A compute unit runs one work-group at a time, so it should get as few as will do."""
        strips = ceil_div(loop.columns, STRIP)
        rounds = ceil_div(strips, self.compute_units * MOST_STRIPS)
        return StripTile(ceil_div(strips, self.compute_units * rounds))

    def _query_tile(self, loop: Loop, step: Attend) -> QueryTile | TeamTile:
        """A warp takes as many keys as fit its registers, and more queries if that still fills the device."""
        if step.query.itemsize == 4 and step.queries <= FEW_QUERIES:
            members = power_of_two_at_least(max(step.head_size, step.width) // 8)
            return TeamTile(min(power_of_two_at_least(step.queries), 4), members)
        is_narrow = max(step.head_size, step.width) <= 64
        keys = (64 if is_narrow else 32) // step.query.itemsize
        if step.query.itemsize == 2 and loop.rows * (step.queries // 64) >= self.compute_units:
            return QueryTile(64, down=2, slices=2, keys=keys)
        has_idle_units = loop.rows * ceil_div(step.queries, 16) <= self.compute_units
        return QueryTile(16, down=1, slices=8 if is_narrow and has_idle_units else 4, keys=keys)

    def _attention(self, loop: Loop, step: Attend) -> tuple[Loop, Tiling] | None:
        is_aligned = all(
            _alignment(view) == VECTOR_BYTES for view in (step.output, step.query, step.key, step.value)
        )
        fits = step.head_size in HEAD_SIZES and step.width in HEAD_SIZES and loop.depth >= SHORTEST_ON_UNITS
        if not (step.query.dtype in self.dtypes and is_aligned and fits):
            return None
        tile = self._query_tile(loop, step)
        tiles = loop.rows * ceil_div(step.queries, tile.queries)
        shortest, longest = tile.slices * tile.keys, tile.slices * LONGEST_ON_UNITS
        if isinstance(tile, TeamTile):
            shortest, longest = SHORTEST_PIECE, tile.slices * LONGEST_CHAIN
        to_fill = min(2 * self.compute_units // tiles, loop.depth // shortest, MOST_PIECES)
        pieces = max(to_fill, ceil_div(loop.depth, longest))
        groups = tiles * pieces if pieces > 1 else 1
        room = 4 * groups * tile.queries * (step.width + 4)
        own_bytes = {f"#partials{room}": room, f"#arrivals{groups}": 4 * groups}
        partials, arrivals = (View.dense(name, "u8", ()).broadcast(step.output.shape) for name in own_bytes)
        in_pieces = AttendInPieces(
            **structs.asdict(step), partials=partials, arrivals=arrivals, pieces=pieces, own_bytes=own_bytes
        )
        has_mask = step.mask.dtype != "bool" or any(step.mask.strides)  # one false would hide everything
        return flatten(in_pieces), AttentionTiling(tile, step.head_size, step.width, has_mask)
