"""Convolutions as implicit products: a table says where each pixel's window lies, and nothing is unrolled."""

import math
from functools import partial

import numpy as np

from opconform.reference.arithmetic import round_up
from opconform.reference.dtypes import Array

from ..ir.primitives import LONGEST_ON_UNITS, SHORTEST_ON_UNITS, ReduceColumns
from ..ir.program import Lowering, Program
from ..ir.sliding import PANEL, WINDOW, Convolve, ConvolveBytes, Depthwise, DepthwiseBytes, Grid, Sliding
from ..ir.view import View
from ..panels import in_panels
from ..passes import LONGEST_COLUMN, reduce
from ..pieces import Pieces, Reach, cut
from .byte_products import quantized_coding, reach_of_rows, slide_bytes
from .products import ACTIVATIONS, CLAMPED_SUM, UNBOUNDED, bias_or_zeros, float_matmul, widened
from .reductions import SUM


def _margin(p: Program, axis: int) -> int:
    """The padding before the image."""
    padding = p.attrs["padding"]
    if padding != "same":
        return 0 if padding == "valid" else int(padding[axis][0])
    extent, kernel, outputs = (p[name].shape[1 + axis] for name in ("input", "weights", "output"))
    last_cell: int = (outputs - 1) * p.attrs["strides"][axis] + (kernel - 1) * p.attrs["dilations"][axis]
    return max(last_cell + 1 - extent, 0) // 2


def _along_axis(p: Program, axis: int, taps: range) -> tuple[Array, Array, Array]:
    """For each output, the cell under the first of `taps`, and from where to where they lie in the image."""
    stride, dilation = p.attrs["strides"][axis], p.attrs["dilations"][axis]
    extent, outputs = (p[name].shape[1 + axis] for name in ("input", "output"))
    cells = np.arange(outputs, dtype="i8") * stride + (taps.start * dilation - _margin(p, axis))
    begin, end = (np.clip((edge - cells + dilation - 1) // dilation, 0, len(taps)) for edge in (0, extent))
    return cells, begin, end


def _windows(p: Program, image: View, pieces: Pieces) -> View:
    table = np.empty(p["output"].shape[:3], WINDOW)
    y, table["top"], table["bottom"] = (part[:, None] for part in _along_axis(p, 0, pieces.rows))
    x, table["left"], table["right"] = _along_axis(p, 1, pieces.columns)
    number = np.arange(len(table), dtype="i8")[:, None, None]
    table["corner"] = number * image.strides[0] + y * image.strides[1] + x * image.strides[2]
    return p.constant("s64", table.reshape(-1, 1).view("i8")).part(1, 0, 1)


def _grid(p: Program, pieces: Pieces) -> Grid | None:
    if max(p.attrs["dilations"]) > 1 or (len(pieces.rows), len(pieces.columns)) != p["weights"].shape[1:3]:
        return None
    images, height, width, _ = p["input"].shape
    _, output_height, output_width, _ = p["output"].shape
    top, left = _margin(p, 0), _margin(p, 1)
    return Grid(images, height, width, output_height, output_width, top, left, tuple(p.attrs["strides"]))


def _is_pointwise(p: Program) -> bool:
    keeps_pixels = p["output"].shape[:3] == p["input"].shape[:3] and max(p.attrs["strides"]) == 1
    return keeps_pixels and p["weights"].shape[1:3] == (1, 1)


def _as_pixels(image: View) -> View:
    """`[pixels, channels]`. Only rows are padded, so the pixels follow each other evenly."""
    return image._replace(shape=(math.prod(image.shape[:3]), image.shape[3]), strides=image.strides[2:])


def _cleared(p: Program, *shape: int) -> View:
    return p.copy(p.packed("f32", shape), p.zeros("f32", [1]))


def _packed_bias(p: Program, pieces: Pieces, groups: int, filters: int) -> View:
    """`[pieces, groups, 1, filters]`, where only the very first piece has any."""
    packed = _cleared(p, pieces.number, groups, round_up(filters, PANEL)).part(2, 0, filters)
    if "bias" in p.problem.inputs and pieces.come_first:
        p.copy(packed.first(0), widened(p, p["bias"]).unfold(0, groups, filters))
    return packed.insert(2, 1)


def _by_taps(p: Program, weights: View) -> View:
    """`[1, 1, filters, height, width, 1]` as `Depthwise` takes them."""
    filters, height, width = weights.shape[2:5]
    packed = _cleared(p, height * width, round_up(filters, PANEL)).part(1, 0, filters)
    p.copy(packed.unfold(0, height, width), weights.first(5).first(1).first(0).to_end(0))
    return packed.to_end(0)


def _reach(p: Program, image: View, groups: int, depth: int, by_channel: bool, pieces: Pieces) -> Reach:
    source = image.first(2).first(1).first(0)
    if not by_channel:
        source = pieces.of_channels(source.unfold(0, groups, depth)).first(2).insert(2, 1, 1)
    down, across = p.attrs["dilations"]
    return Reach(
        source,
        _windows(p, image, pieces),
        pixel_bytes=image.strides[2],
        row_step=down * image.strides[1],
        column_step=across * image.strides[2],
        window_height=len(pieces.rows),
        window_width=len(pieces.columns),
        channels=pieces.channels,
        grid=_grid(p, pieces) if by_channel else None,
    )


def _add_step(
    p: Program,
    primitive: type[Sliding],
    sums: View,
    weights: View,
    pieces: Pieces,
    reach: Reach,
    bounds: tuple[float, float],
) -> None:
    """`sums` are `[pieces, groups, pixels, filters]`."""
    shape, (_, groups, _, filters) = sums.shape, sums.shape
    box = pieces.of_weights(weights)
    if primitive is Depthwise:
        packed = _by_taps(p, box).broadcast((*shape, reach.window_height * reach.window_width))
    else:
        packed = in_panels(p, box, 2).insert(2, 1).broadcast(shape)
    bias = _packed_bias(p, pieces, groups, filters).broadcast(shape)
    p.add(primitive(sums, weights=packed, bias=bias, low=bounds[0], high=bounds[1], **reach.fields(shape)))


def _slide(p: Program, primitive: type[Sliding], image: View, weights: View) -> None:
    """`weights` are `[groups, filters, height, width, depth]`."""
    groups, filters, height, width, depth = weights.shape
    output, (low, high) = _as_pixels(p["output"]), ACTIVATIONS[p.attrs["activation"]]

    def grouped(sums: View) -> View:
        return sums.unfold(2, groups, filters).permute(0, 2, 1, 3)

    reach_of = partial(_reach, p, image.codes(), groups, depth, primitive is Depthwise)
    if image.element.kind == "quantized":
        coding = quantized_coding(p, "input", "weights", groups * filters, (low, high))
        coding = coding.with_views(lambda view: view.unfold(0, groups, filters))
        if _is_pointwise(p) and primitive is Convolve:
            rows = _as_pixels(image.codes())
            reach_of = partial(reach_of_rows, p, rows.unfold(1, groups, depth).permute(1, 0, 2))
        on_bytes = DepthwiseBytes if primitive is Depthwise else ConvolveBytes
        slide_bytes(p, on_bytes, grouped(output.insert(0, 1)).first(0), weights.codes(), coding, reach_of)
        return
    longest = (
        LONGEST_ON_UNITS
        if primitive is Convolve and image.dtype in p.device.matrix_dtypes
        else primitive.longest
    )
    cuts = list(cut(height, width, depth, longest, p.pieces_to_fill(output.size, image.dtype)))
    count, done = sum(pieces.number for pieces in cuts), 0
    if count == 1:
        _add_step(
            p, primitive, grouped(output.insert(0, 1)), weights, cuts[0], reach_of(cuts[0]), (low, high)
        )
        return
    partials = p.temporary("f32", (count, *output.shape))
    for pieces in cuts:
        sums = grouped(partials.part(0, done, pieces.number))
        _add_step(p, primitive, sums, weights, pieces, reach_of(pieces), UNBOUNDED)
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
    weights, groups = p["weights"], p.attrs["groups"]
    on_matrix_units = weights.dtype in p.device.matrix_dtypes and weights.shape[3] >= SHORTEST_ON_UNITS
    if (
        (p.device.takes_panels or on_matrix_units)
        and _is_pointwise(p)
        and groups == 1
        and weights.element.kind == "float"
    ):
        output, image, weights = (_as_pixels(p[name]) for name in ("output", "input", "weights"))
        float_matmul(p, output, image, weights, bias_or_zeros(p, "f32"), ACTIVATIONS[p.attrs["activation"]])
        return
    filters = weights.shape[0] // groups
    if weights.shape[3] == 1 and groups > 1 and filters < PANEL:
        _by_channel(p, widened(p, p["weights"]).first(3))
    elif on_matrix_units:
        _slide(p, Convolve, p["input"], weights.unfold(0, groups, filters))
    else:  # a narrower image is widened once, instead of for each tap and each panel
        _slide(p, Convolve, widened(p, p["input"]), widened(p, p["weights"]).unfold(0, groups, filters))


def depthwise_conv2d(p: Program) -> None:
    if p["output"].size:
        _by_channel(p, widened(p, p["weights"]).first(0).permute(2, 0, 1))


LOWERINGS: dict[str, Lowering] = {"conv2d": conv2d, "depthwise_conv2d": depthwise_conv2d}
