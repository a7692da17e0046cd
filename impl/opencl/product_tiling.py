"""The tile in which NVIDIA's matrix units take a product or a convolution."""

import math

from opconform.reference.arithmetic import ceil_div

from ..lowering.ir.loop import Loop
from ..lowering.ir.primitives import FEW_ROWS, REREAD_WEIGHTS, SHORTEST_ON_UNITS, MatMul, OuterProducts
from ..lowering.ir.sliding import Convolve, ConvolveBytes, Sliding
from ..lowering.ir.view import View
from ..lowering.passes import VECTOR_BYTES
from .tiles import ProductTiling, Tile, WarpgroupTile, WarpgroupTiling

Product = MatMul | Sliding
Times = dict[Tile | WarpgroupTile, float]

SMALLEST_TILE = Tile(16, 32, down=1, across=1, slices=4, slab=256, stages=4)
# The time that each tile takes for an output, against the best that needs no warpgroups. Measured on an H200.
F32_TILES: Times = {
    SMALLEST_TILE: 1.12,
    Tile(32, 32, down=2, across=1, slices=4, slab=256, stages=3): 1.08,
    Tile(32, 64, down=1, across=2, slices=2, slab=128, stages=4): 1.0,
}
SHALLOW_F32_TILES: Times = {
    SMALLEST_TILE: 1.6,
    Tile(32, 64, down=2, across=2, slices=1, slab=128, stages=2): 1.0,
}
NARROW_TILES: Times = {
    SMALLEST_TILE: 4.0,
    Tile(32, 32, down=1, across=1, slices=4, slab=256, stages=3): 2.55,
    Tile(64, 64, down=2, across=2, slices=1, slab=128, stages=3): 1.6,
    Tile(128, 64, down=2, across=2, slices=1, slab=64, stages=4): 1.22,
    Tile(128, 128, down=2, across=2, slices=1, slab=64, stages=3): 1.0,
}
# For 16-bit floats. Each has a compute unit to itself.
ROOMY_TILES: Times = {
    Tile(128, 64, down=2, across=2, slices=2, slab=128, stages=4): 1.25,
    WarpgroupTile(256, 64, warps=16): 1.1,
    WarpgroupTile(128, 128, warps=8): 1.0,
    WarpgroupTile(192, 96, warps=12): 0.97,
    WarpgroupTile(128, 160, warps=8): 0.92,
    WarpgroupTile(128, 192, warps=8): 0.86,
    WarpgroupTile(192, 128, warps=12): 0.86,
    WarpgroupTile(256, 128, warps=16): 0.74,
    WarpgroupTile(192, 192, warps=12): 0.72,
    WarpgroupTile(256, 160, warps=8): 0.7,
    WarpgroupTile(256, 192, warps=8): 0.67,
}
SHALLOW = 256  # terms, which do not repay adding up slices, nor filling a long ring
# Warpgroups keep a window's rows and columns as bits, and the offsets within a tile in 32 bits.
WIDEST_WINDOW, LONGEST_STRIDE = 16, 1 << 23


def row_alignment(view: View, *lengths: int) -> int:
    """Of its rows, which are contiguous, and of these lengths in bytes."""
    strides = (stride for stride in view.strides if stride != view.itemsize)
    return math.gcd(VECTOR_BYTES, view.offset, *strides, *lengths)


def _input_alignment(step: Product, terms: int) -> int:
    itemsize = step.source.itemsize
    if isinstance(step, Sliding):
        return row_alignment(step.source, step.pixel_bytes, step.channels * itemsize)
    along_weights = step.columns if isinstance(step, OuterProducts) else terms
    return min(
        row_alignment(step.source, terms * itemsize), row_alignment(step.weights, along_weights * itemsize)
    )


def _is_suited(step: Product, terms: int) -> bool:
    if isinstance(step, Convolve):
        return terms >= SHORTEST_ON_UNITS or step.source.itemsize == 2  # no other kernel convolves halves
    if step.source.itemsize == 1 and (isinstance(step, MatMul) or _input_alignment(step, terms) < 4):
        return False
    repays_tiles = step.rows > FEW_ROWS or (step.rows - 1) * step.columns * terms >= REREAD_WEIGHTS
    return terms >= SHORTEST_ON_UNITS and repays_tiles


def _suits_warpgroups(loop: Loop, step: Product, tile: WarpgroupTile) -> bool:
    if row_alignment(step.output, step.columns * step.output.itemsize) < VECTOR_BYTES:
        return False
    if max(*loop.strides[-2], *loop.strides[-1], *loop.depth_strides) >= LONGEST_STRIDE:
        return False
    has_whole_strips = tile.columns % 64 == 0
    if isinstance(step, Sliding):
        has_spare_registers = tile.rows == 16 * tile.warps  # with more rows, a warp's sums take them all
        fits = max(step.window_height, step.window_width) <= WIDEST_WINDOW
        return has_whole_strips and has_spare_registers and fits
    if _adds_rows(step) and step.addend and row_alignment(step.addend) < 8:
        return False
    return has_whole_strips or not isinstance(step, OuterProducts)


def _adds_rows(step: Product) -> bool:
    return isinstance(step, MatMul) and step.addend is not None and step.addend.strides[-2] != 0


def _fastest(loop: Loop, tiles: Times, compute_units: int) -> Tile | WarpgroupTile:
    """The one with which the busiest compute unit ends first."""
    *batch, rows, columns = loop.shape
    startup = 0.0 if loop.views[1].itemsize == 4 else 0.5  # in tiles; slower products hide it

    def time(tile: Tile | WarpgroupTile) -> float:
        count = math.prod(batch) * ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns)
        rounds = ceil_div(count, compute_units) + (0.0 if tile.is_roomy else startup)
        return rounds * tile.rows * tile.columns * tiles[tile]

    return min(tiles, key=time)


def product_tiling(
    loop: Loop, step: Product, compute_units: int, has_warpgroups: bool
) -> ProductTiling | WarpgroupTiling | None:
    """None for a step that the portable kernels do better."""
    terms = step.terms if isinstance(step, Sliding) else loop.depth
    if not _is_suited(step, terms):
        return None
    alignment, stored = _input_alignment(step, terms), step.output.itemsize
    stores_vectors = row_alignment(step.output, step.columns * stored) >= 4 * stored
    sums_codes = isinstance(step, ConvolveBytes) and not step.symmetric
    is_plain = alignment == VECTOR_BYTES and stores_vectors and not sums_codes
    if step.source.itemsize == 4:
        tiles = SHALLOW_F32_TILES if terms <= SHALLOW else F32_TILES
    else:  # the largest have no registers to spare
        tiles = {tile: time for tile, time in NARROW_TILES.items() if is_plain or tile.rows < 128}
    if has_warpgroups and step.source.itemsize == 2 and is_plain and terms >= SHALLOW:
        tiles = tiles | {
            tile: time
            for tile, time in ROOMY_TILES.items()
            if isinstance(tile, Tile) or _suits_warpgroups(loop, step, tile)
        }
    tile = _fastest(loop, tiles, compute_units)
    gathers = isinstance(step, Sliding) and bool(step.row_step or step.column_step)
    if isinstance(tile, WarpgroupTile):
        clamps = math.isfinite(step.low) or math.isfinite(step.high)
        return WarpgroupTiling(tile, gathers, _adds_rows(step), clamps)
    unit = 4 if alignment == 8 else alignment
    return ProductTiling(tile, unit, stores_vectors, gathers, _adds_rows(step), sums_codes)
