"""A GPU's copies of very short rows, such as RGB pixels, which alone give a work-item too few loads."""

import math

from opconform.reference.arithmetic import ceil_div

from ..lowering.ir.loop import MAX_AXES, Loop
from ..lowering.passes import VECTOR_BYTES
from .tiles import ITEMS_PER_LINE

BATCH = 8  # elements
RESIDENT_ITEMS = 1 << 18  # so many elements fill a GPU with one for each work-item


def in_batches(loop: Loop) -> Loop:
    """An outer axis is cut into equal parts, which become the columns, though they are not contiguous."""
    itemsize, (_, source_stride, *_) = loop.step.output.itemsize, loop.strides[-1]
    has_vectors = source_stride == itemsize and loop.columns * itemsize % VECTOR_BYTES == 0
    if has_vectors or loop.rows * loop.columns <= RESIDENT_ITEMS or len(loop.shape) == MAX_AXES:
        return loop
    parts = [math.gcd(extent, BATCH) for extent in loop.shape[:-1]]
    if max(parts, default=1) <= ceil_div(loop.columns, ITEMS_PER_LINE):
        return loop
    axis = parts.index(max(parts))
    extent = loop.shape[axis] // parts[axis]
    return loop._replace(
        shape=(*loop.shape[:axis], extent, *loop.shape[axis + 1 :], parts[axis]),
        strides=(*loop.strides, tuple(stride * extent for stride in loop.strides[axis])),
    )
