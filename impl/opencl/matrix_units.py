"""Which steps run on NVIDIA's matrix units, and in which tiles."""

import re
from typing import NamedTuple

from msgspec import structs

from opconform.reference.arithmetic import ceil_div

from ..lowering.ir.blocks import STRIP, InterleavedBlocks
from ..lowering.ir.fused import Attend
from ..lowering.ir.loop import Loop, flatten
from ..lowering.ir.primitives import LONGEST_CHAIN, LONGEST_ON_UNITS, SHORTEST_ON_UNITS, MatMul, OuterProducts
from ..lowering.ir.sliding import Convolve, ConvolveBytes, Sliding
from ..lowering.ir.view import View
from ..lowering.passes import VECTOR_BYTES
from .product_tiling import product_tiling, row_alignment
from .source import power_of_two_at_least
from .specialized import AttendInPieces
from .tiles import AttentionTiling, BlockTiling, QueryTile, StripTile, TeamTile, Tiling

MOST_STRIPS = 12  # of packed weights, whose totals fit the local memory of a work-group
HEAD_SIZES = range(32, 129, 8)
MOST_PIECES = 32  # of attention's keys, since one work-group merges them
SHORTEST_PIECE = 128  # keys, which repay that merge
FEW_QUERIES = 8  # in f32, which take less time without the units


class MatrixUnits(NamedTuple):
    dtypes: frozenset[str]  # that they multiply; none on most devices
    compute_units: int
    has_warpgroups: bool = False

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
            if step.source.dtype not in self.dtypes:
                return None
            tiling = product_tiling(loop, step, self.compute_units, self.has_warpgroups)
            return (loop, tiling) if tiling else None
        if isinstance(step, InterleavedBlocks):
            return loop, BlockTiling(self._strip_tile(loop))
        return self._attention(loop, step) if type(step) is Attend else None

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
            row_alignment(view) == VECTOR_BYTES for view in (step.output, step.query, step.key, step.value)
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
