"""Convolutions as implicit products: a table says where each pixel's window lies, and nothing is unrolled."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from opconform.reference.arithmetic import ceil_div, round_up
from opconform.reference.dtypes import Array

from ..ir.primitives import LONGEST_CHAIN, ReduceColumns
from ..ir.program import Lowering, Program
from ..ir.sliding import PANEL, WINDOW, Convolve, Depthwise, Sliding
from ..ir.view import View
from ..passes import LONGEST_COLUMN, reduce
from ..transposition import transposing_copy
from .conversions import cast
from .products import ACTIVATIONS, CLAMPED_SUM, UNBOUNDED
from .reductions import SUM

SHORTEST_PIECE = 256  # terms; fewer do not repay writing a partial sum


class _Pieces(NamedTuple):
    """Parts of each sum: a box of taps, with each of `number` consecutive runs of channels."""

    rows: range
    columns: range
    first_channel: int
    channels: int
    number: int

    def of_channels(self, view: View) -> View:
        """The last axis is cut to one run, and a new first axis counts the runs."""
        last = view.rank - 1
        runs = view.restride(last, self.first_channel, (self.number, self.channels), (self.channels, 1))
        return runs.permute(last, *range(last), last + 1)


def _runs(extent: int, longest: int) -> list[range]:
    return [range(extent)[start : start + longest] for start in range(0, extent, longest)]


def _cut(height: int, width: int, depth: int, wanted: int) -> Iterator[_Pieces]:
    """So that no chain is too long, and into about `wanted` pieces if the sums are long enough for that."""
    box_width = min(width, LONGEST_CHAIN)
    for rows, columns in product(_runs(height, LONGEST_CHAIN // box_width), _runs(width, box_width)):
        taps = len(rows) * len(columns)
        most = min(max(ceil_div(depth, wanted), ceil_div(SHORTEST_PIECE, taps)), LONGEST_CHAIN // taps)
        if depth <= most:
            yield _Pieces(rows, columns, 0, depth, 1)
            continue
        channels = 1 << (most.bit_length() - 1)  # the likeliest divisor, and it keeps vectors aligned
        number, rest = divmod(depth, channels)
        yield _Pieces(rows, columns, 0, channels, number)
        if rest:
            yield _Pieces(rows, columns, depth - rest, rest, 1)


def _along_axis(p: Program, axis: int, taps: range) -> tuple[Array, Array, Array]:
    """For each output, the cell under the first of `taps`, and from where to where they lie in the image."""
    stride, dilation, padding = p.attrs["strides"][axis], p.attrs["dilations"][axis], p.attrs["padding"]
    extent, kernel, outputs = (p[name].shape[1 + axis] for name in ("input", "weights", "output"))
    if padding == "same":
        last_cell = (outputs - 1) * stride + (kernel - 1) * dilation
        margin = max(last_cell + 1 - extent, 0) // 2
    else:
        margin = 0 if padding == "valid" else padding[axis][0]
    cells = np.arange(outputs, dtype="i8") * stride + (taps.start * dilation - margin)
    begin, end = (np.clip((edge - cells + dilation - 1) // dilation, 0, len(taps)) for edge in (0, extent))
    return cells, begin, end


def _windows(p: Program, image: View, pieces: _Pieces) -> View:
    table = np.empty(p["output"].shape[:3], WINDOW)
    y, table["top"], table["bottom"] = (part[:, None] for part in _along_axis(p, 0, pieces.rows))
    x, table["left"], table["right"] = _along_axis(p, 1, pieces.columns)
    number = np.arange(len(table), dtype="i8")[:, None, None]
    table["corner"] = number * image.strides[0] + y * image.strides[1] + x * image.strides[2]
    return p.constant("s64", table.reshape(-1, 1).view("i8")).part(1, 0, 1)


def _cleared(p: Program, *shape: int) -> View:
    return p.copy(p.packed("f32", shape), p.zeros("f32", [1]))


def _in_f32(p: Program, name: str) -> View:
    view = p[name]
    if view.dtype == "f32":
        return view
    room = p.temporary if name == "input" else p.packed
    return p.map(cast, room("f32", view.shape), view)


def _packed_bias(p: Program, pieces: _Pieces, groups: int, filters: int) -> View:
    """`[pieces, groups, 1, filters]`, where only the very first piece has any."""
    packed = _cleared(p, pieces.number, groups, round_up(filters, PANEL)).part(2, 0, filters)
    if "bias" in p.problem.inputs and not (pieces.rows.start or pieces.columns.start or pieces.first_channel):
        p.copy(packed.first(0), _in_f32(p, "bias").unfold(0, groups, filters))
    return packed.insert(2, 1)


def _in_panels(p: Program, weights: View) -> View:
    """`[pieces, groups, filters, height, width, channels]` as `Convolve` takes them."""
    number, groups, filters, height, width, channels = weights.shape
    packed = _cleared(p, number, groups, ceil_div(filters, PANEL), height, width, channels, PANEL)
    whole, rest = divmod(filters, PANEL)
    for first, panels, lanes in ((0, whole, PANEL), (whole, 1, rest)):
        source = weights.restride(2, first * PANEL, (panels, PANEL), (lanes, 1)).to_end(3)
        transposing_copy(p, packed.part(2, first, panels).part(6, 0, lanes), source)
    by_piece, by_group, by_panel, *_ = packed.strides
    shape, strides = (number, groups, 1, filters), (by_piece, by_group, 0, by_panel // PANEL)
    return packed._replace(shape=shape, strides=strides)


def _by_taps(p: Program, weights: View) -> View:
    """`[1, 1, filters, height, width, 1]` as `Depthwise` takes them."""
    filters, height, width = weights.shape[2:5]
    packed = _cleared(p, height * width, round_up(filters, PANEL)).part(1, 0, filters)
    p.copy(packed.unfold(0, height, width), weights.first(5).first(1).first(0).to_end(0))
    return packed.to_end(0)


def _add_step(
    p: Program,
    primitive: type[Sliding],
    sums: View,
    image: View,
    weights: View,
    pieces: _Pieces,
    bounds: tuple[float, float],
) -> None:
    """`sums` are `[pieces, groups, pixels, filters]`."""
    shape, (_, groups, _, filters) = sums.shape, sums.shape
    height, width = len(pieces.rows), len(pieces.columns)
    box = pieces.of_channels(weights.part(2, pieces.rows.start, height).part(3, pieces.columns.start, width))
    source = image.first(2).first(1).first(0)
    if primitive is Depthwise:
        packed = _by_taps(p, box).broadcast((*shape, height * width))
    else:
        packed = _in_panels(p, box).broadcast(shape)
        source = pieces.of_channels(source.unfold(0, groups, weights.shape[-1])).first(2).insert(2, 1, 1)
    down, across = p.attrs["dilations"]
    step = primitive(
        sums,
        source.broadcast(shape),
        packed,
        _packed_bias(p, pieces, groups, filters).broadcast(shape),
        _windows(p, image, pieces).broadcast(shape),
        pixel_bytes=image.strides[2],
        row_step=down * image.strides[1],
        column_step=across * image.strides[2],
        window_height=height,
        window_width=width,
        channels=pieces.channels,
        low=bounds[0],
        high=bounds[1],
    )
    p.add(step)


def _slide(p: Program, primitive: type[Sliding], image: View, weights: View) -> None:
    """`weights` are `[groups, filters, height, width, depth]`."""
    groups, filters, height, width, depth = weights.shape
    output, (low, high) = p["output"], ACTIVATIONS[p.attrs["activation"]]
    pixels = output.size // output.shape[3]
    output = output._replace(shape=(pixels, output.shape[3]), strides=output.strides[2:])

    def grouped(sums: View) -> View:
        return sums.unfold(2, groups, filters).permute(0, 2, 1, 3)

    cuts = list(_cut(height, width, depth, wanted=ceil_div(2 * p.parallelism, output.size)))
    count, done = sum(pieces.number for pieces in cuts), 0
    if count == 1:
        _add_step(p, primitive, grouped(output.insert(0, 1)), image, weights, cuts[0], (low, high))
        return
    partials = p.temporary("f32", (count, *output.shape))
    for pieces in cuts:
        sums = grouped(partials.part(0, done, pieces.number))
        _add_step(p, primitive, sums, image, weights, pieces, UNBOUNDED)
        done += pieces.number
    if count > LONGEST_COLUMN:
        partials = reduce(p, SUM, p.temporary("f32", output.shape), partials, [0]).insert(0, 1)
    p.add(ReduceColumns(output, CLAMPED_SUM, partials.to_end(0), None, {"low": low, "high": high}))


def _by_channel(p: Program, weights: View) -> None:
    """`weights` are `[filters, height, width]`. A channel that several filters read is first repeated."""
    image, filters = p["input"], weights.shape[0]
    *pixels, channels = image.shape
    if filters > channels:
        repeated = p.temporary(image.dtype, (*pixels, filters))
        p.copy(repeated.unfold(3, channels, filters // channels), image.insert(4, 1))
        image = repeated
    _slide(p, Depthwise, image, weights.insert(3, 1).insert(0, 1))


def conv2d(p: Program) -> None:
    if not p["output"].size:
        return
    weights, groups = _in_f32(p, "weights"), p.attrs["groups"]
    filters = weights.shape[0] // groups
    if weights.shape[3] == 1 and groups > 1 and filters < PANEL:
        _by_channel(p, weights.first(3))
    else:  # a narrower image is widened once, instead of for each tap and each panel
        _slide(p, Convolve, _in_f32(p, "input"), weights.unfold(0, groups, filters))


def depthwise_conv2d(p: Program) -> None:
    if p["output"].size:
        _by_channel(p, _in_f32(p, "weights").first(0).permute(2, 0, 1))


LOWERINGS: dict[str, Lowering] = {"conv2d": conv2d, "depthwise_conv2d": depthwise_conv2d}
