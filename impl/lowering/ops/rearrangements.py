"""Blocks of an image moved to the depth or the batch and back, as strided copies."""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from opconform.reference.arithmetic import round_up

from ..ir.program import Lowering, Program
from ..ir.view import View
from .slicing import filler


def _space_and_depth(space: View, depth: View, size: int, order: str = "dcr") -> tuple[View, View]:
    """Both as [batch, block row, row in block, block column, column in block, channel]."""
    _, rows, columns, _ = depth.shape
    blocks = space.unfold(2, columns, size).unfold(1, rows, size)
    if order == "crd":
        return blocks, depth.unfold(3, space.shape[3], size, size).permute(0, 1, 4, 2, 5, 3)
    return blocks, depth.unfold(3, size, size, space.shape[3]).permute(0, 1, 3, 2, 4, 5)


def space_to_depth(p: Program) -> None:
    space, depth = _space_and_depth(p["input"], p["output"], p.attrs["block_size"])
    p.copy(depth, space)


def depth_to_space(p: Program) -> None:
    p.copy(*_space_and_depth(p["output"], p["input"], p.attrs["block_size"], p.attrs["order"]))


class _Box(NamedTuple):
    """Positions along one axis of the padded image: the same ones of several neighbouring blocks."""

    first: int
    blocks: int
    within: int  # positions in each block


def _boxes(start: int, stop: int, block: int) -> list[_Box]:
    """A range of positions as part of a block, whole blocks, and part of a block."""
    first_whole = min(round_up(start, block), stop)
    past_whole = max(stop // block * block, first_whole)
    boxes = (
        _Box(start, 1, first_whole - start),
        _Box(first_whole, (past_whole - first_whole) // block, block),
        _Box(past_whole, 1, stop - past_whole),
    )
    return [box for box in boxes if box.blocks and box.within]


def _batched(batch: View, block: list[int], rows: _Box, columns: _Box) -> View:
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
        piece = space.restride(2, columns.first - left, (columns.blocks, block[1]), (columns.within, 1))
        piece = piece.restride(1, rows.first - top, (rows.blocks, block[0]), (rows.within, 1))
        yield piece, _batched(batch, block, rows, columns)


def space_to_batch(p: Program) -> None:
    block, paddings = p.attrs["block_shape"], p.attrs["paddings"]
    for space, batch in _space_and_batch(p["input"], p["output"], block, paddings):
        p.copy(batch, space)
    (top, below), (left, beside) = paddings
    bottom, right = top + p["input"].shape[1], left + p["input"].shape[2]
    whole_row = (0, right + beside)
    inner_rows = (top, bottom)
    borders = [
        ((0, top), whole_row),
        ((bottom, bottom + below), whole_row),
        (inner_rows, (0, left)),
        (inner_rows, (right, right + beside)),
    ]
    zero = filler(p, 0.0)
    for row_range, column_range in borders:
        for rows, columns in product(_boxes(*row_range, block[0]), _boxes(*column_range, block[1])):
            p.copy(_batched(p["output"], block, rows, columns), zero)


def batch_to_space(p: Program) -> None:
    for space, batch in _space_and_batch(p["output"], p["input"], p.attrs["block_shape"], p.attrs["crops"]):
        p.copy(space, batch)


LOWERINGS: dict[str, Lowering] = {
    "space_to_depth": space_to_depth,
    "depth_to_space": depth_to_space,
    "space_to_batch": space_to_batch,
    "batch_to_space": batch_to_space,
}
