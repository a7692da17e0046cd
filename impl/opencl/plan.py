"""Shares a loop among work-items, and packs the `Plan` of `kernels/common.cl`."""

import struct
from typing import NamedTuple

from opconform.reference.rounding import f32

from ..errors import Unsupported
from ..lowering.loop import MAX_AXES, MAX_PARAMETERS, Loop
from .source import COLUMN_SLOTS, MOVEMENT, Variant

ALONG_DEPTH = ("rows", "top_k", "matvec")
CPU_RUN = 8192  # elements for one work-item of a CPU
WARP = 32
SECTOR_TEAM = 8  # work-items whose 16-byte loads fill a cache line together


class Plan(NamedTuple):
    packed: bytes
    global_size: int
    local_size: int


def _ceil(count: int, size: int) -> int:
    return -(-count // size)


def _vectors(loop: Loop, variant: Variant, length: int) -> int:
    """How many whole vectors of a row the body takes. The tail has the rest, with any stride or alignment."""
    views, inner = (
        loop.step.views,
        loop.depth_strides if variant.primitive in ALONG_DEPTH else loop.strides[-1],
    )
    moving = [i for i, stride in enumerate(inner) if stride]
    if variant.primitive in ("top_k", "search"):
        return 0
    if variant.primitive in MOVEMENT and (inner[1] != inner[0] or any(inner[2:])):
        return 0
    if variant.primitive == "fold" and variant.gpu and length % variant.lanes:
        return 0  # its taps lie whole rows apart
    for i in moving if variant.gpu else ():
        steps = [views[i].offset, *(strides[i] for strides in loop.strides[:-1])]
        steps += [] if variant.primitive in ALONG_DEPTH else [loop.depth_strides[i]]
        if any(step % (variant.lanes * views[i].itemsize) for step in steps):
            return 0
    return length // variant.lanes


def _team(loop: Loop, variant: Variant, length: int, vectors: int, compute_units: int) -> int:
    """How many work-items share a row."""
    pieces = vectors or length
    if variant.primitive in ALONG_DEPTH:
        # A power of two, for the tree. With few rows there are work-items to spare, so each takes less.
        few_rows = loop.rows < compute_units * variant.group
        share = 32 if few_rows else CPU_RUN
        if variant.gpu:
            share = variant.batch if vectors or few_rows else variant.tail_batch
        if variant.primitive == "top_k":  # every round costs a tree, so teams stay small
            share = 16 if few_rows else 128
        return min(variant.group, 1 << (_ceil(max(pieces, 1), share) - 1).bit_length())
    if not variant.gpu:
        return _ceil(length, COLUMN_SLOTS * variant.lanes if variant.primitive == "columns" else CPU_RUN)
    tail = length - vectors * variant.lanes
    if variant.primitive in ("columns", "fold"):
        team = max(vectors, tail)
    else:
        team = max(_ceil(vectors, variant.batch), _ceil(tail, variant.tail_batch))
    return _ceil(team, WARP) * WARP if team > 8 * WARP else max(team, min(pieces, SECTOR_TEAM))


def _divisor(extent: int) -> tuple[int, int, int]:
    """Granlund and Montgomery's multiplier and shift, for dividends below 2^31."""
    shift = (extent - 1).bit_length()
    return extent, (((1 << shift) - extent) << 32) // extent + 1, shift


def make_plan(loop: Loop, variant: Variant, compute_units: int) -> Plan:
    ints, local_size = loop.step.ints, variant.group
    length = loop.depth if variant.primitive in ALONG_DEPTH else loop.columns
    if variant.primitive == "matmul":
        vectors, ints, local_size = 0, loop.shape, 4 * variant.side**2
        team = _ceil(length, 8 * variant.side)
        items = _ceil(loop.rows, 8 * variant.side) * team * local_size
    else:
        vectors = _vectors(loop, variant, length)
        team = _team(loop, variant, length, vectors, compute_units)
        items = loop.rows * team
    if items + local_size > 2**31:
        raise Unsupported("it needs more than 2^31 work-items")
    body, count, axes = vectors * variant.lanes, len(loop.step.views), len(loop.shape)
    longs = [view.offset for view in loop.step.views]
    for strides in reversed(loop.strides):
        longs += strides
    longs += [*[0] * (count * (MAX_AXES - axes)), *loop.depth_strides, loop.depth]
    longs += [vectors, _ceil(vectors, team), length, _ceil(length - body, team), body]
    longs += ints + (0,) * (MAX_PARAMETERS - len(ints))
    floats = [*map(f32, loop.step.floats), 0, 0, 0, 0][:MAX_PARAMETERS]
    extents = (team, *reversed(loop.shape[1:-1]), *[1] * MAX_AXES)[:MAX_AXES]
    words = [*(word for extent in extents for word in _divisor(extent)), max(axes - 1, 1), items, 0]
    packed = struct.pack(f"{len(longs)}q{len(floats)}f{len(words)}I", *longs, *floats, *words)
    return Plan(packed, _ceil(items, local_size) * local_size, local_size)
