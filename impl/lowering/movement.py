"""Data movement as strided copies and gathers."""

import math
from collections.abc import Iterator
from itertools import product

import numpy as np

from opconform.reference import Tensor
from opconform.reference.dtypes import FLOAT, QUANTIZED, STORAGE, limits

from .program import Program
from .reducing import reduce
from .view import View


def _gather_rows(p: Program, output: View, table: View, indices: View, axis: int, fill: int | None) -> None:
    """With no `fill`, an index outside the table rejects the launch."""
    rows = table.shape[axis]
    status = [p.status(f"an index is outside 0 .. {rows - 1}")] if fill is None else []
    if not output.size and fill is None:
        # There is nothing to copy, but the indices must still be looked at.
        output, axis = p.temporary("u8", indices.shape), 0
        table = p.constant("u8", np.zeros((), "u1")).insert(0, rows)
    shape = output.shape
    table = table.to_end(axis).insert(axis, *indices.shape)
    indices = indices.insert(indices.rank, *shape[axis + indices.rank :]).broadcast(shape)
    views = output.raw(), table.raw(), indices, *(word.broadcast(shape) for word in status)
    p.add("gather", "reject" if status else "fill", *views, ints=[fill or 0])


def embedding_lookup(p: Program) -> None:
    _gather_rows(p, p["output"], p["input"], p["lookups"], 0, fill=None)


def gather(p: Program) -> None:
    _gather_rows(p, p["output"], p["input"], p["indices"], p.attrs["axis"] % p["input"].rank, fill=None)


def hashtable_lookup(p: Program) -> None:
    keys, lookups = p["keys"], p["lookups"]
    pairs = keys.size - 1
    if pairs > 0:
        unordered = p.map(
            "unordered", p.temporary("u8", [pairs]), keys.part(0, 0, pairs), keys.part(0, 1, pairs)
        )
        reduce(p, "max", p.status("keys must be strictly ascending")._replace(dtype="u8"), unordered, [0])
    positions = p.temporary("s32", lookups.shape)
    p.add("search", "", positions, keys.insert(0, lookups.size), lookups, p["hits"])
    _gather_rows(p, p["output"], p["input"], positions, 0, fill=p.problem["input"].quantization[1])


def one_hot(p: Program) -> None:
    output = p["output"].raw()
    if not output.size:
        return
    axis = p.attrs["axis"] % output.rank
    classes = p.constant("s32", np.arange(p.attrs["depth"], dtype="i4")).insert(1, *output.shape[axis + 1 :])
    p.map("one_hot", output, p["indices"].insert(axis, 1), classes, p["on_value"].raw(), p["off_value"].raw())


def _bound(value: int, extent: int, step: int) -> int:
    """Where a slice starts or stops: counted from the end if negative, then kept next to the axis."""
    value += extent if value < 0 else 0
    return min(max(value, 0), extent) if step > 0 else min(max(value, -1), extent - 1)


def strided_slice(p: Program) -> None:
    source, attrs, axis = p["input"], p.attrs, 0
    entries = len(attrs["strides"])
    for i, (begin, end, step) in enumerate(zip(attrs["begin"], attrs["end"], attrs["strides"], strict=True)):
        if attrs["ellipsis_mask"] >> i & 1:
            axis = source.rank - sum(not attrs["new_axis_mask"] >> j & 1 for j in range(i + 1, entries))
        elif attrs["new_axis_mask"] >> i & 1:
            source, axis = source.insert(axis, 1), axis + 1
        elif attrs["shrink_axis_mask"] >> i & 1:
            source = source.restride(axis, begin % source.shape[axis])
        else:
            extent = source.shape[axis]
            first, past = (0, extent) if step > 0 else (extent - 1, -1)
            start = first if attrs["begin_mask"] >> i & 1 else _bound(begin, extent, step)
            stop = past if attrs["end_mask"] >> i & 1 else _bound(end, extent, step)
            source, axis = source.part(axis, start, max(0, -((start - stop) // step)), step), axis + 1
    p.copy(p["output"], source)


def _filler(p: Program, tensor: Tensor, value: float) -> View:
    """A scalar of the tensor's type, made while configuring."""
    with np.errstate(over="ignore"):
        single = np.float32(value)
        if tensor.dtype in FLOAT:
            return p.constant(tensor.dtype, np.array(single).astype(STORAGE[tensor.dtype]))
    scale, zero_point = tensor.quantization
    if tensor.dtype == "bool":
        value = single != 0
    elif tensor.dtype in QUANTIZED:
        value = np.rint(float(single) / scale) + zero_point
    low, high = limits(tensor.dtype)
    code = zero_point if math.isnan(value) else int(min(max(value, low), high))
    return p.constant(tensor.dtype, np.array(code, STORAGE[tensor.dtype]))


def pad(p: Program) -> None:
    source, paddings, mode = p["input"], p.attrs["paddings"], p.attrs["mode"]
    # Each slab is whole along the axes before its own, and has the input's extent along the others.
    slabs = [p["output"]]
    for axis in reversed(range(source.rank)):
        slabs.append(slabs[-1].part(axis, paddings[axis][0], source.shape[axis]))
    p.copy(slabs.pop(), source)
    filler = _filler(p, p.problem["output"], p.attrs["value"])
    skip = mode == "reflect"
    for axis, (before, after) in enumerate(paddings):
        slab, end = slabs.pop(), before + source.shape[axis]
        for start, extent, mirror in ((0, before, 2 * before - 1 + skip), (end, after, end - 1 - skip)):
            border = slab.part(axis, start, extent)
            p.copy(border, filler if mode == "constant" else slab.part(axis, mirror, extent, -1))


def split(p: Program) -> None:
    axis, start = p.attrs["axis"] % p["input"].rank, 0
    for name in p.problem.outputs:
        extent = p[name].shape[axis]
        p.copy(p[name], p["input"].part(axis, start, extent))
        start += extent


def _space_and_depth(space: View, depth: View, size: int) -> tuple[View, View]:
    """Both as [batch, block row, row in block, block column, column in block, channel]."""
    _, rows, columns, _ = depth.shape
    return (
        space.unfold(2, columns, size).unfold(1, rows, size),
        depth.unfold(3, size, size, space.shape[3]).permute(0, 1, 3, 2, 4, 5),
    )


def space_to_depth(p: Program) -> None:
    space, depth = _space_and_depth(p["input"], p["output"], p.attrs["block_size"])
    p.copy(depth, space)


def depth_to_space(p: Program) -> None:
    p.copy(*_space_and_depth(p["output"], p["input"], p.attrs["block_size"]))


Box = tuple[int, int, int]  # first position, blocks, positions in each block


def _boxes(start: int, stop: int, block: int) -> Iterator[Box]:
    """A range of positions as part of a block, whole blocks, and part of a block."""
    first_whole = min(-(-start // block) * block, stop)
    past_whole = max(stop // block * block, first_whole)
    boxes = (start, 1, first_whole - start), (first_whole, (past_whole - first_whole) // block, block)
    return (box for box in (*boxes, (past_whole, 1, stop - past_whole)) if box[1] and box[2])


def _batched(batch: View, block: list[int], rows: Box, columns: Box) -> View:
    """Boxes of the padded image, with the axes that `_space_and_depth` gives."""
    view = batch.unfold(0, *block, batch.shape[0] // math.prod(block)).permute(2, 3, 0, 4, 1, 5)
    for axis, (first, blocks, within), size in ((1, rows, block[0]), (3, columns, block[1])):
        view = view.part(axis, first // size, blocks).part(axis + 1, first % size, within)
    return view


def _space_and_batch(
    space: View, batch: View, block: list[int], margins: list[list[int]]
) -> Iterator[tuple[View, View]]:
    (top, _), (left, _) = margins
    _, height, width, _ = space.shape
    for rows, columns in product(_boxes(top, top + height, block[0]), _boxes(left, left + width, block[1])):
        piece = space.restride(2, columns[0] - left, (columns[1], block[1]), (columns[2], 1))
        piece = piece.restride(1, rows[0] - top, (rows[1], block[0]), (rows[2], 1))
        yield piece, _batched(batch, block, rows, columns)


def space_to_batch(p: Program) -> None:
    block, paddings = p.attrs["block_shape"], p.attrs["paddings"]
    for space, batch in _space_and_batch(p["input"], p["output"], block, paddings):
        p.copy(batch, space)
    (top, below), (left, beside) = paddings
    bottom, right = top + p["input"].shape[1], left + p["input"].shape[2]
    whole_row, inner_rows = (0, right + beside), (top, bottom)
    borders = [((0, top), whole_row), ((bottom, bottom + below), whole_row)]
    borders += [(inner_rows, (0, left)), (inner_rows, (right, right + beside))]
    zero = _filler(p, p.problem["output"], 0.0)
    for row_range, column_range in borders:
        for rows, columns in product(_boxes(*row_range, block[0]), _boxes(*column_range, block[1])):
            p.copy(_batched(p["output"], block, rows, columns), zero)


def batch_to_space(p: Program) -> None:
    for space, batch in _space_and_batch(p["output"], p["input"], p.attrs["block_shape"], p.attrs["crops"]):
        p.copy(space, batch)


LOWERINGS = {
    lowering.__name__: lowering
    for lowering in (
        *(embedding_lookup, gather, hashtable_lookup, one_hot, strided_slice, pad, split),
        *(space_to_depth, depth_to_space, space_to_batch, batch_to_space),
    )
}
