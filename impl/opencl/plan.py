"""Shares a loop among work-items, and packs the `Plan` of `kernels/common.cl`."""

import struct
from typing import NamedTuple

from opconform.reference.arithmetic import ceil_div

from ..errors import Unsupported
from ..lowering.ir.loop import MAX_AXES, Loop
from ..lowering.ir.primitives import LONGEST_CHAIN
from .profile import NO_INT64
from .sharing import Row, sharing_of
from .source import Variant, power_of_two_at_least
from .specialized import NormalizeSharedColumns

LINE_BYTES, SECTOR_BYTES = 128, 32  # of a GPU's caches
GROUPS_PER_UNIT = 4  # that keep a GPU busy


class Plan(NamedTuple):
    packed: bytes
    global_size: int
    local_size: int


def is_aligned(loop: Loop, lanes: int) -> bool:
    """Whether every operand that is read or written in vectors starts each of its rows on one."""
    outer = list(loop.strides[:-1])
    if loop.step.along_depth:
        inner = loop.depth_strides
    else:
        inner = loop.strides[-1]
        outer.append(loop.depth_strides)
    for i, view in enumerate(loop.views):
        steps = [view.offset, *(strides[i] for strides in outer)]
        if inner[i] and any(step % (lanes * view.itemsize) for step in steps):
            return False
    return True


def _divisor(extent: int) -> tuple[int, int, int]:
    """An `Axis`: Granlund and Montgomery's multiplier and shift, for dividends below 2^31."""
    shift = (extent - 1).bit_length()
    return extent, (((1 << shift) - extent) << 32) // extent + 1, shift


def _pack(loop: Loop, row: Row, per_row: int, items: int, columns_shift: int, int64: bool) -> bytes:
    body = [row.vectors, ceil_div(row.vectors, per_row)]
    longs = [row.length, ceil_div(row.tail, per_row)]  # tail
    longs += [row.length - row.tail, loop.depth]
    longs += [*(view.offset for view in loop.views), *loop.depth_strides]
    extents = [per_row, *reversed(loop.shape[1:-1])]
    extents += [1] * (MAX_AXES - len(extents))
    words = [max(len(loop.shape) - 1, 1), items, columns_shift]
    words += [word for extent in extents for word in _divisor(extent)]
    strides = [stride for axis in reversed(loop.strides) for stride in axis]
    strides += [0] * (len(loop.views) * (MAX_AXES - len(loop.shape)))

    def around(parameters: bytes, long: str) -> bytes:
        layout = f"2{long}{len(parameters)}s{len(longs)}{long}{len(words)}I{len(strides)}{long}"
        return struct.pack(layout, *body, parameters, *longs, *words, *strides)

    if int64:
        return around(loop.signature.pack_parameters(loop.step), "q")
    types = "".join("f" if slot.type == "f32" else "i" for slot in loop.signature.parameters)
    try:
        return around(struct.pack(types, *loop.signature.parameter_values(loop.step)), "i")
    except struct.error:
        raise Unsupported(f"{NO_INT64}, and a stride or an extent needs them") from None


def least_sharers(loop: Loop, variant: Variant) -> int:
    """Of a column."""
    if not isinstance(loop.step, NormalizeSharedColumns):
        return 1
    return power_of_two_at_least(ceil_div(loop.depth, variant.batch if loop.step.holds else LONGEST_CHAIN))


def _columns_per_group(loop: Loop, variant: Variant, columns: int, compute_units: int) -> int:
    """The fewest that fill a cache line, but with no more sharers than have a batch or fill the device,
    and no fewer than the kernel needs."""
    column_bytes = variant.lanes * loop.views[1].itemsize
    has_many_lines = columns * column_bytes >= LINE_BYTES * compute_units // 2
    coalesced = min((LINE_BYTES if has_many_lines else SECTOR_BYTES) // column_bytes, columns)
    to_fill_device = ceil_div(GROUPS_PER_UNIT * compute_units * variant.group, columns)
    sharers = power_of_two_at_least(min(ceil_div(loop.depth, variant.batch), to_fill_device))
    most = variant.group // least_sharers(loop, variant)
    return min(max(power_of_two_at_least(coalesced), variant.group // sharers), most)


def make_plan(loop: Loop, variant: Variant, compute_units: int) -> Plan:
    sharing = sharing_of(loop, variant)
    length = loop.depth if loop.step.along_depth else loop.columns
    # The body takes whole vectors. The tail has the rest, with any stride or alignment.
    vectors, tail = 0, length
    if sharing.takes_vectors(loop, variant) and (not variant.gpu or is_aligned(loop, variant.lanes)):
        vectors, tail = divmod(length, variant.lanes)
    few_rows = loop.rows < compute_units * variant.group
    row = Row(vectors, tail, length, few_rows, scattered=loop.strides[-1][0] > loop.step.output.itemsize)
    per_row = sharing.per_row(row, variant)
    if sharing.tile_side:
        local_size = sharing.tile_items(variant)
        *batch, rows, columns = loop.shape
        loop = loop._replace(shape=(*batch, ceil_div(rows, sharing.tile_side(variant)), columns))
        items = loop.rows * per_row * local_size
    else:
        local_size = variant.group
        items = ceil_div(loop.rows, variant.rows_each) * per_row
    per_group = local_size
    if sharing.shares_columns:
        per_group = _columns_per_group(loop, variant, items, compute_units)
    if items + local_size > 2**31:
        raise Unsupported("it needs more than 2^31 work-items")
    packed = _pack(loop, row, per_row, items, per_group.bit_length() - 1, variant.dialect.int64)
    return Plan(packed, ceil_div(items, per_group) * local_size, local_size)
