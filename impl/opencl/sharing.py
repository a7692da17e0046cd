"""How each primitive shares a row among work-items."""

from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

from opconform.reference.arithmetic import ceil_div, round_up

from ..lowering.ir.blocks import STRIP, BlockProducts
from ..lowering.ir.fused import Attend, NormalizeColumns, NormalizeRows, Rotate
from ..lowering.ir.grouped import FindRanges, Moments, QuantizeRows, QuantizeWhole, Standardize, TwoProducts
from ..lowering.ir.loop import Loop
from ..lowering.ir.pixels import Pool
from ..lowering.ir.primitives import (
    Copy,
    Fold,
    Gather,
    Map,
    MatMul,
    OuterProducts,
    ReduceColumns,
    ReduceRows,
    Search,
    Step,
    TopK,
    Transpose,
)
from ..lowering.ir.sliding import PANEL, Convolve, ConvolveBytes, Depthwise, DepthwiseBytes, Sliding
from .depthwise import DepthwiseByteTiles, DepthwiseTiles
from .source import COLUMN_SLOTS, SMALLEST_SQUARES, Variant, power_of_two_at_least
from .specialized import (
    AttendInPieces,
    BlendDown,
    ConvolveAlone,
    ConvolveBytesAlone,
    Copies,
    Interleave,
    MatVec,
    MatVecBytes,
    NormalizeSharedColumns,
    NormalizeShort,
    NormalizeShortColumns,
    SharedColumns,
    TopKNarrow,
    VecMat,
)
from .tiles import ITEMS_PER_LINE, WARP, AttentionTiling, BlockTiling, ProductTiling, WarpgroupTiling

CPU_RUN = 8192  # elements for one work-item of a CPU


class Row(NamedTuple):
    """What the work-items of one row have to do."""

    vectors: int  # in the body
    tail: int  # elements after those
    length: int  # elements in all
    few_rows: bool  # too few to fill the device, so that there are work-items to spare
    scattered: bool  # its elements lie far apart in the output, so that neighbours gain nothing by sharing it

    @property
    def loads(self) -> int:
        """Of the body, or of the tail if that is all."""
        return self.vectors or self.length


def _always(loop: Loop, variant: Variant) -> bool:
    return True


def _never(loop: Loop, variant: Variant) -> bool:
    return False


def _if_plain_copy(loop: Loop, variant: Variant) -> bool:
    output_stride, source_stride, *index_strides = loop.strides[-1]
    return source_stride == output_stride == loop.step.output.itemsize and not any(index_strides)


def _if_pixels_align(loop: Loop, variant: Variant) -> bool:
    assert isinstance(loop.step, Sliding)
    return not variant.gpu or loop.step.pixel_bytes % (variant.lanes * loop.step.source.itemsize) == 0


def _if_taps_align(loop: Loop, variant: Variant) -> bool:
    """A fold's taps lie whole rows apart."""
    return not variant.gpu or loop.columns % variant.lanes == 0


def _if_partners_align(loop: Loop, variant: Variant) -> bool:
    assert isinstance(loop.step, Rotate)
    return not variant.gpu or loop.step.gap == 1 or loop.step.gap % variant.lanes == 0


def _for_coalescing(items: int, row: Row) -> int:
    """Whole warps for a long row, and enough for a cache line in a short one."""
    if items > 8 * WARP:
        return round_up(items, WARP)
    return items if row.scattered else max(items, min(row.loads, ITEMS_PER_LINE))


def _a_batch_each(row: Row, variant: Variant) -> int:
    if not variant.gpu:
        return ceil_div(row.length, CPU_RUN)
    items = max(ceil_div(row.vectors, variant.batch), ceil_div(row.tail, variant.tail_batch))
    return _for_coalescing(items, row)


def _a_batch_or_a_scalar(row: Row, variant: Variant) -> int:
    """For a row that is one pixel, and so seldom has a batch of scalars for each work-item."""
    if not variant.gpu:
        return ceil_div(row.length, CPU_RUN)
    return _for_coalescing(max(ceil_div(row.vectors, variant.batch), row.tail), row)


def _one_load_each(row: Row, variant: Variant, cpu_run: int = CPU_RUN) -> int:
    if not variant.gpu:
        return ceil_div(row.length, cpu_run)
    return _for_coalescing(max(row.vectors, row.tail), row)


def _whole_columns(row: Row, variant: Variant) -> int:
    return _one_load_each(row, variant, cpu_run=COLUMN_SLOTS * variant.lanes)


def _tree(row: Row, variant: Variant, loads_each: int) -> int:
    """A power of two within one work-group, since they join their results in local memory."""
    items = ceil_div(max(row.loads, 1), loads_each)
    return min(variant.group, power_of_two_at_least(items))


def _one_tree(row: Row, variant: Variant) -> int:
    if variant.gpu:
        return _tree(row, variant, variant.batch if row.vectors or row.few_rows else variant.tail_batch)
    return _tree(row, variant, 32 if row.few_rows else CPU_RUN)


def _many_trees(row: Row, variant: Variant) -> int:
    """Every winner of a top-k costs a join, so it stays small."""
    if variant.gpu:
        return _tree(row, variant, 2 * variant.batch)
    return _tree(row, variant, 16 if row.few_rows else 128)


def _one_holding_tree(row: Row, variant: Variant) -> int:
    return _tree(row, variant, variant.batch)


def _one_column_each(row: Row, variant: Variant) -> int:
    return row.vectors


def _tile_side(variant: Variant) -> int:
    return 8 * variant.side


def _a_group_for_each_tile(row: Row, variant: Variant) -> int:
    return ceil_div(row.length, _tile_side(variant))


def _one_group(row: Row, variant: Variant) -> int:
    return 1


def _a_group_for_each_strip(row: Row, variant: Variant) -> int:
    return ceil_div(row.length, variant.vecmat_columns)


def _a_group_for_each_panel(row: Row, variant: Variant) -> int:
    return ceil_div(row.length, PANEL)


def _a_group_for_each_packed_strip(row: Row, variant: Variant) -> int:
    return ceil_div(row.length, variant.packed_columns)


def _a_group_for_each_square(row: Row, variant: Variant) -> int:
    return ceil_div(row.length, variant.transposed_side)


def _a_group_for_each_block_of_queries(row: Row, variant: Variant) -> int:
    return ceil_div(row.length, variant.attention_block.queries) * variant.group


class Sharing(NamedTuple):
    """With the default work-group size and loads in flight; a GPU's were measured on an H200."""

    takes_vectors: Callable[[Loop, Variant], bool]
    per_row: Callable[[Row, Variant], int]  # work-items, or work-groups if it is tiled
    gpu_group: int = 128
    gpu_batch: int = 2
    cpu_group: int = 16
    tile_side: Callable[[Variant], int] | None = None  # rows, if a work-group takes a tile of outputs
    tile_items: Callable[[Variant], int] = attrgetter("tile_items")  # of such a work-group
    has_tail: bool = True  # or else it is built for scalars, unless rows are whole and aligned vectors
    shares_columns: bool = False  # several work-items take the place of each, and share its depth


class Fallback(NamedTuple):
    """`primitive` does the work where a work-group cannot have `least_group` work-items."""

    primitive: type[Step]
    least_group: int = SMALLEST_SQUARES


_ALONE = Sharing(_never, _a_group_for_each_panel, tile_side=lambda variant: 1, tile_items=lambda variant: 1)
_SHARED_COLUMNS = Sharing(
    _always, _one_column_each, gpu_group=256, gpu_batch=4, has_tail=False, shares_columns=True
)
_WHOLE_GROUPS = Sharing(_always, lambda row, variant: variant.group, gpu_group=256, gpu_batch=4)
SHARING: dict[type[Step], Sharing] = {
    Copy: Sharing(_if_plain_copy, _a_batch_each),
    Copies: Sharing(_if_plain_copy, _a_batch_each),
    Transpose: Sharing(
        _never, _a_group_for_each_square, gpu_group=256, cpu_group=64, tile_side=attrgetter("transposed_side")
    ),
    Interleave: Sharing(
        _never, _one_group, gpu_group=256, gpu_batch=1, cpu_group=64, tile_side=attrgetter("interleaved_rows")
    ),
    Gather: Sharing(_if_plain_copy, _a_batch_each),
    Pool: Sharing(_always, _a_batch_or_a_scalar),
    BlendDown: Sharing(_always, _a_batch_or_a_scalar, gpu_batch=1),
    Search: Sharing(_never, _a_batch_each),
    Map: Sharing(_always, _a_batch_each),
    ReduceRows: Sharing(_always, _one_tree, gpu_group=64, gpu_batch=8),
    ReduceColumns: Sharing(_always, _whole_columns, gpu_batch=4),
    SharedColumns: _SHARED_COLUMNS,
    Moments: _SHARED_COLUMNS,
    Standardize: _SHARED_COLUMNS,
    QuantizeRows: Sharing(_always, _one_tree, gpu_batch=4),
    FindRanges: _WHOLE_GROUPS,
    QuantizeWhole: _WHOLE_GROUPS,
    TopK: Sharing(_always, _many_trees, gpu_group=256, gpu_batch=8, has_tail=False),
    TopKNarrow: Sharing(_never, _many_trees),
    MatMul: Sharing(_never, _a_group_for_each_tile, gpu_group=256, cpu_group=64, tile_side=_tile_side),
    OuterProducts: Sharing(_never, _a_group_for_each_tile, gpu_group=256, cpu_group=64, tile_side=_tile_side),
    Convolve: Sharing(_never, _a_group_for_each_tile, gpu_group=256, cpu_group=64, tile_side=_tile_side),
    Depthwise: Sharing(_if_pixels_align, _one_load_each),
    ConvolveBytes: Sharing(_never, _a_group_for_each_tile, gpu_group=256, cpu_group=64, tile_side=_tile_side),
    DepthwiseBytes: Sharing(_if_pixels_align, _one_load_each),
    DepthwiseTiles: Sharing(_always, _one_column_each),
    DepthwiseByteTiles: Sharing(_always, _one_column_each),
    MatVecBytes: Sharing(_never, _a_group_for_each_panel, gpu_group=256, tile_side=lambda variant: 1),
    ConvolveAlone: _ALONE,
    ConvolveBytesAlone: _ALONE,
    VecMat: Sharing(
        _never,
        _a_group_for_each_strip,
        cpu_group=64,
        tile_side=lambda variant: 1,
        tile_items=attrgetter("group"),
    ),
    MatVec: Sharing(_always, _one_tree, gpu_batch=8),
    TwoProducts: Sharing(_always, _one_tree, gpu_batch=4),
    BlockProducts: Sharing(
        _never,
        _a_group_for_each_packed_strip,
        gpu_group=256,
        cpu_group=8,
        tile_side=attrgetter("signature.arithmetic.height"),
        tile_items=attrgetter("group"),
    ),
    Fold: Sharing(_if_taps_align, _one_load_each),
    NormalizeRows: Sharing(_always, _one_tree, gpu_group=256, gpu_batch=4),
    NormalizeShort: Sharing(_always, _one_holding_tree, gpu_batch=4, has_tail=False),
    NormalizeColumns: Sharing(_always, _one_load_each),
    NormalizeSharedColumns: _SHARED_COLUMNS,
    NormalizeShortColumns: _SHARED_COLUMNS,
    Rotate: Sharing(_if_partners_align, _one_load_each),
    Attend: Sharing(_never, _a_group_for_each_block_of_queries, cpu_group=64),
}
GPU_BATCH_EXCEPTIONS = {"columns-arg": 6}  # by a signature's family
FALLBACKS: dict[type[Step], Fallback] = {
    Transpose: Fallback(Copy),
    Interleave: Fallback(Copy),
    MatMul: Fallback(MatVec),
    OuterProducts: Fallback(VecMat),
    Convolve: Fallback(ConvolveAlone),
    ConvolveBytes: Fallback(ConvolveBytesAlone),
    MatVecBytes: Fallback(ConvolveBytesAlone),
    NormalizeShort: Fallback(NormalizeRows, least_group=1),
    NormalizeShortColumns: Fallback(NormalizeSharedColumns, least_group=1),
    NormalizeSharedColumns: Fallback(NormalizeColumns, least_group=1),
}


def sharing_of(loop: Loop, variant: Variant) -> Sharing:
    """On matrix units it follows from the tiling, and elsewhere from the primitive."""
    match variant.tiling, loop.step:
        case ProductTiling(tile) | WarpgroupTiling(tile), _:
            groups = ceil_div(loop.columns, tile.columns)
            return Sharing(
                _never, lambda *_: groups, tile_side=lambda _: tile.rows, tile_items=attrgetter("group")
            )
        case BlockTiling(strip_tile), _:
            groups = ceil_div(loop.columns, strip_tile.strips * STRIP)
            return SHARING[BlockProducts]._replace(per_row=lambda *_: groups)
        case AttentionTiling(block), AttendInPieces(pieces=pieces):
            items = ceil_div(loop.columns, block.queries) * pieces * block.items
            return Sharing(_never, lambda *_: items)
    return SHARING[type(loop.step)]
