"""A GPU's copies of very short rows, such as RGB pixels, which give no work-item a batch of loads."""

import math

from ..lowering.ir.loop import MAX_AXES, Loop

BATCH = 8  # elements
VECTOR_BYTES = 16
SHORT_ROW = 64  # elements
RESIDENT_ITEMS = 1 << 18  # so many elements fill a GPU with one for each work-item


def in_batches(loop: Loop) -> Loop:
    """An outer axis is cut into equal parts, which become the columns: one work-item takes all of those."""
    itemsize, (_, source_stride, *_) = loop.step.output.itemsize, loop.strides[-1]
    has_vectors = source_stride == itemsize and loop.columns * itemsize % VECTOR_BYTES == 0
    is_worth = loop.columns < SHORT_ROW and loop.rows * loop.columns > RESIDENT_ITEMS and not has_vectors
    parts = [math.gcd(extent, BATCH) for extent in loop.shape[:-1]]
    if not is_worth or len(loop.shape) == MAX_AXES or max(parts, default=1) == 1:
        return loop
    axis = parts.index(max(parts))
    extent = loop.shape[axis] // parts[axis]
    return loop._replace(
        shape=(*loop.shape[:axis], extent, *loop.shape[axis + 1 :], parts[axis]),
        strides=(*loop.strides, tuple(stride * extent for stride in loop.strides[axis])),
    )
