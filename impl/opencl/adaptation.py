"""What some kernels take from the loop that they run, beyond its signature, when they are built."""

from opconform.reference.arithmetic import ceil_div, round_up

from ..lowering.ir.blocks import BlockProducts
from ..lowering.ir.fused import NormalizeColumns, NormalizeRows
from ..lowering.ir.grouped import FindRanges, QuantizeRows
from ..lowering.ir.loop import Loop
from ..lowering.ir.primitives import Copy, Map, ReduceRows, Search, TopK
from ..lowering.ir.sliding import Depthwise, DepthwiseBytes, Sliding
from .depthwise import LANES, DepthwiseByteTiles, DepthwiseTiles, stencil_of
from .plan import SECTOR_BYTES, is_aligned, least_sharers
from .sharing import SHARING
from .source import USUAL_GROUP, Variant, power_of_two_at_least
from .specialized import NormalizeShort, NormalizeShortColumns, SharedColumns
from .tiles import ITEMS_PER_LINE, LARGE, WARP

LARGE_GROUP = 1024  # work-items, where the device allows so many
STREAMED = 1 << 23  # elements. More come from memory, not the cache, and need more loads in flight
LONGEST_DENSE_ROW = 1 << 21  # elements, of which a work-item takes only one vector
FILLING_ITEMS = 1 << 16  # work-items, past which more of them only wait
LONGEST_FOR_A_WARP = 384  # scalars of a row. More warps would have to meet at barriers
FEW_ROWS = 256  # that leave a GPU room for a whole work-group each
HELD_LEVELS = 8  # of a short column, for one work-item
COLUMNS_EACH = 4  # vectors that a work-group takes of each level, if it can
LONG_STRIP = 4096  # levels of packed weights, which repay a larger work-group where strips are few
PIXELS_EACH, TAPS_IN_FLIGHT, TAPS_WITH_PIXELS = 4, 9, 3  # of a depthwise convolution
_SELDOM_DEEP = (
    BlockProducts,
    FindRanges,
    NormalizeRows,
    NormalizeColumns,
    QuantizeRows,
    Search,
    SharedColumns,
    TopK,
)


def _has_whole_vectors(loop: Loop, variant: Variant) -> bool:
    length = loop.depth if loop.step.along_depth else loop.columns
    return variant.gpu and length % variant.lanes == 0 and is_aligned(loop, variant.lanes)


def _is_dense(loop: Loop, variant: Variant) -> bool:
    """A small layer's time goes to fetching instructions and the plan, of which its kernel needs few."""
    if type(loop.step) not in (Map, Copy) or len(loop.shape) > 1 or loop.columns > LONGEST_DENSE_ROW:
        return False
    takes_vectors = SHARING[type(loop.step)].takes_vectors(loop, variant)
    return takes_vectors and _has_whole_vectors(loop, variant) and not any(view.offset for view in loop.views)


def is_flat(loop: Loop) -> bool:
    """Only steps that seldom have a second outer axis get a kernel without any, so few are built twice."""
    if isinstance(loop.step, Map):
        is_seldom_deep = len(loop.step.inputs) - loop.step.formula.scalar_inputs == 1
    else:
        is_seldom_deep = isinstance(loop.step, _SELDOM_DEEP)
    return is_seldom_deep and len(loop.shape) <= 2


def least_group(loop: Loop, variant: Variant) -> int:
    """A short norm's work-item holds one batch. Columns are worth holding only by whole sectors."""
    if isinstance(loop.step, NormalizeShortColumns):
        in_a_sector = min(SECTOR_BYTES // loop.step.source.itemsize, loop.columns)
        return least_sharers(loop, variant) * power_of_two_at_least(ceil_div(in_a_sector, variant.lanes))
    if isinstance(loop.step, NormalizeShort):
        return power_of_two_at_least(ceil_div(loop.depth, variant.lanes * variant.batch))
    return least_sharers(loop, variant)


def _holding(loop: Loop, variant: Variant, largest_group: int) -> Variant:
    """A long row takes more registers before it takes more work-items. A small layer does the reverse."""
    is_large = loop.rows * loop.depth > LARGE
    suits_a_warp = variant.lanes == 1 and WARP < loop.depth <= LONGEST_FOR_A_WARP
    if variant.dialect.ptx and suits_a_warp and not is_large:
        batch = ceil_div(loop.depth, WARP)
        return variant._replace(batch=batch, group=max(variant.group, WARP), row_items=WARP)
    if least_group(loop, variant) > USUAL_GROUP:
        variant = variant._replace(batch=2 * variant.batch)
    if is_large:
        # A place that stays empty costs as much arithmetic as any other.
        items = least_group(loop, variant._replace(batch=variant.batch + 1))
        to_coalesce = min(ceil_div(loop.depth, ITEMS_PER_LINE), ITEMS_PER_LINE)  # in a very short row
        items = max(items, power_of_two_at_least(to_coalesce))
        variant = variant._replace(batch=ceil_div(loop.depth, variant.lanes * items))
    else:
        vectors = loop.depth // variant.lanes
        to_fit_a_group = ceil_div(vectors, min(largest_group, USUAL_GROUP))
        wanted = max(ceil_div(loop.rows * vectors, FILLING_ITEMS), to_fit_a_group)
        variant = variant._replace(batch=min(variant.batch, power_of_two_at_least(wanted)))
    return variant._replace(group=max(variant.group, least_group(loop, variant)))


def _holding_columns(loop: Loop, variant: Variant) -> Variant:
    variant = variant._replace(batch=HELD_LEVELS)
    sharers = least_sharers(loop, variant)
    group = min(max(sharers * COLUMNS_EACH, least_group(loop, variant), variant.group), LARGE_GROUP)
    return variant._replace(group=group, batch=round_up(ceil_div(loop.depth, sharers), 2))


def _sliding(step: Sliding, variant: Variant) -> Variant:
    """Its batch is how many taps a work-item loads before it uses any."""
    if not variant.gpu:
        return variant._replace(rows_each=PIXELS_EACH)
    if step.output.size <= LARGE:
        return variant._replace(batch=TAPS_IN_FLIGHT)
    return variant._replace(rows_each=PIXELS_EACH, batch=TAPS_WITH_PIXELS, width=min(variant.width, 4))


def adapted(loop: Loop, variant: Variant, largest_group: int) -> Variant:
    """`variant` has the default or tuned settings, which some loops replace.

    The device may yet shrink the work-group.
    """
    sharing = SHARING[type(loop.step)]
    variant = variant._replace(flat=is_flat(loop))
    if sharing.shares_columns and loop.rows * loop.columns * loop.depth > STREAMED:
        variant = variant._replace(batch=2 * variant.batch)
    if isinstance(loop.step, NormalizeShortColumns):  # wider vectors would not fit the registers
        variant = variant._replace(width=min(variant.width, 4))
    if not sharing.has_tail and not _has_whole_vectors(loop, variant):
        variant = variant._replace(width=1, batch=variant.tail_batch)
    has_long_rows = variant.gpu and loop.depth > variant.group * variant.batch * variant.lanes
    match loop.step:
        case _ if _is_dense(loop, variant):
            return variant._replace(
                dense=True, broadcasts=not all(loop.strides[-1]), batch=1, group=USUAL_GROUP
            )
        case Map() if variant.gpu and loop.step.output.size > LONGEST_DENSE_ROW and loop.step.is_of_one_code:
            return variant._replace(by_table=True, batch=2 * variant.batch)
        case NormalizeShort():
            return _holding(loop, variant, largest_group)
        case NormalizeShortColumns():
            return _holding_columns(loop, variant)
        case NormalizeRows() if has_long_rows:  # fewer rows at a time stay in the cache
            return variant._replace(group=LARGE_GROUP, batch=ceil_div(variant.batch, 2))
        case ReduceRows() if has_long_rows and loop.rows <= FEW_ROWS:
            return variant._replace(group=max(variant.group, USUAL_GROUP))
        case BlockProducts(rows=1) if variant.gpu and loop.depth > max(loop.columns, LONG_STRIP):
            return variant._replace(group=max(variant.group, 2 * USUAL_GROUP))
        case DepthwiseTiles() | DepthwiseByteTiles():
            return variant._replace(width=LANES, stencil=stencil_of(loop.step))
        case Depthwise() | DepthwiseBytes():
            return _sliding(loop.step, variant)
    return variant
