"""A GPU's depthwise convolutions of the usual small windows, which need no table of them."""

import math
from typing import NamedTuple

from opconform.reference.arithmetic import ceil_div

from ..lowering.ir.loop import Loop, recast
from ..lowering.ir.sliding import Depthwise, DepthwiseBytes, Grid, Sliding
from .tiles import LARGE

LANES = 4
SIDES, STRIDES = (3, 5, 7), (1, 2)
_PARAMETERS = {
    **dict.fromkeys(("height", "width", "output_height", "output_width", "top", "left"), "s32"),
    **dict.fromkeys(("low", "high"), "f32"),
}


class DepthwiseTiles(Depthwise, frozen=True):
    """Its loop's axes are the images, the tiles down and across, and the channels. Strides are of pixels."""

    name = "depthwise_tiles"
    parameter_types = _PARAMETERS


class DepthwiseByteTiles(DepthwiseBytes, frozen=True):
    name = "depthwise_tiles"
    parameter_types = _PARAMETERS | dict.fromkeys(("zero_point", "output_zero_point"), "s32")


class Stencil(NamedTuple):
    """A square window, and the tile of pixels that one work-item takes."""

    side: int
    stride: int
    rows: int
    columns: int


def stencil_of(step: Sliding) -> Stencil:
    """The tiles were measured on an H200."""
    assert step.grid
    side, (stride, _) = step.window_width, step.grid.strides
    is_large = step.output.size > LARGE
    if side > 3:
        return Stencil(side, stride, rows=2, columns=4 if is_large and stride == 1 else 1)
    if not is_large:
        return Stencil(side, stride, rows=2, columns=2)
    return Stencil(side, stride, rows=8 if step.source.itemsize == 2 else 4, columns=2)


def _has_whole_vectors(step: Sliding) -> bool:
    output, source = step.output, step.source
    pixels = (output.strides[-2] // output.itemsize, step.pixel_bytes // source.itemsize)
    offsets = (view.offset // view.itemsize for view in (output, source, step.weights, step.bias))
    return math.gcd(step.columns, *pixels, *offsets) % LANES == 0


def _suits(step: Sliding, grid: Grid) -> bool:
    is_square = step.window_height == step.window_width and grid.strides[0] == grid.strides[1]
    is_usual = is_square and step.window_width in SIDES and grid.strides[0] in STRIDES
    is_whole = step.rows == grid.images * grid.output_height * grid.output_width  # and not a box of it
    image_bytes = grid.height * grid.width * step.pixel_bytes
    fits_32_bits = max(image_bytes, step.terms * step.weights.strides[-1]) < 2**31
    return is_usual and is_whole and image_bytes > 0 and fits_32_bits and _has_whole_vectors(step)


def in_tiles(loop: Loop) -> Loop | None:
    """The loop of a kernel that takes tiles, if the step has one."""
    step = loop.step
    if not (isinstance(step, Depthwise | DepthwiseBytes) and step.grid and _suits(step, step.grid)):
        return None
    primitive = DepthwiseTiles if isinstance(step, Depthwise) else DepthwiseByteTiles
    grid, stencil, pixel = step.grid, stencil_of(step), step.output.strides[-2]
    line = pixel * grid.output_width
    # Each has an extent, and the strides of the output and the source. The other operands have none.
    axes = [
        (grid.images, line * grid.output_height, step.row_step * grid.height),
        (ceil_div(grid.output_height, stencil.rows), line, step.row_step),
        (ceil_div(grid.output_width, stencil.columns), pixel, step.column_step),
    ]
    return recast(loop, primitive)._replace(
        shape=(*(extent for extent, _, _ in axes), step.columns),
        strides=(*((output, source, 0, 0, 0) for _, output, source in axes), loop.strides[-1]),
    )
