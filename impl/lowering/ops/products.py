"""Operators that are built on the matrix product."""

import math

import numpy as np

from opconform.reference.arithmetic import ceil_div, round_up

from ..ir.elements import Element
from ..ir.encodings import nearest
from ..ir.expression import Expr, Input, Parameter, absolute, clamp, where
from ..ir.formula import Reduction, formula, formula_with
from ..ir.grouped import QuantizeRows, TwoProducts
from ..ir.loop import merge
from ..ir.primitives import (
    FEW_ROWS,
    LONGEST_CHAIN,
    LONGEST_ON_UNITS,
    REREAD_WEIGHTS,
    Fold,
    MatMul,
    OuterProducts,
    PanelProducts,
    ReduceColumns,
)
from ..ir.program import Lowering, Program
from ..ir.view import View
from ..panels import in_panels
from ..passes import LONGEST_COLUMN, LONGEST_ROW, reduce
from .byte_products import Coding, byte_matmul, quantized_coding
from .conversions import cast
from .reductions import MAXIMUM, Sum

UNBOUNDED = (-math.inf, math.inf)
ACTIVATIONS = {"none": UNBOUNDED, "relu": (0.0, math.inf), "relu6": (0.0, 6.0)}
LONGEST_PRODUCT = 8192  # with four lanes or more, this keeps a float sum under 4096 additions deep
MANY_ROWS = 1024  # which repay packing weights in memory at each launch
FEW_UNITS = 8  # columns of a product, which one vector holds
DEEPEST_PACKED = 1024  # levels of a panel, so that it and the next fit a second-level cache
# For a product that is too small to fill a GPU. These were measured on an H200.
TILE = 64  # rows and columns of one work-group
OVERFILL = 6  # partial sums, for each element that the device wants to work on
FEWEST_PIECES, SHORTEST_PIECE = 4, 64  # less does not repay the step that adds the pieces
SHORTEST_PIECE_ON_UNITS = 512
# For a deep product of 16-bit floats on matrix units: as many pieces as give each compute unit one such tile.
LARGEST_TILE = (256, 192)
OUTPUTS_PER_ELEMENT = 24  # that tile's, over the 2,048 elements that a compute unit wants to work on
SHORTEST_OF_DEEP_PIECES = 1024


class AbsoluteMaximum(Reduction):
    name = "absmax"
    selects = True
    rows_only = True  # only rows of one element could come as columns

    def identity(self, total_type: str) -> float:
        return 0

    def term(self, x: Input, extra: Expr | None, position: Expr) -> Expr:
        return absolute(x)

    def combine(self, a: Expr, b: Expr) -> Expr:
        return where(b > a, b, a)

    def next_pass(self) -> Reduction:
        return MAXIMUM


class RowScale(AbsoluteMaximum):
    name = "row_scale"
    selects = False

    def finish(self, total: Expr, output: Element) -> Expr:
        return _scale_for(total)


class ClampedSum(Sum):
    name = "clamped_sum"

    def finish(self, total: Expr, output: Element) -> Expr:
        return clamp(total, Parameter("low"), Parameter("high"))


class BiasedSum(ClampedSum):
    """`extra` is one more term."""

    name = "biased_sum"

    def term(self, x: Input, extra: Expr | None, position: Expr) -> Expr:
        assert extra is not None
        return where(position.equals(0), x + extra, x)


ABSOLUTE_MAXIMUM, CLAMPED_SUM, BIASED_SUM = AbsoluteMaximum(), ClampedSum(), BiasedSum()
ROW_SCALE = RowScale()


def _scale_for(largest: Expr) -> Expr:
    return where(largest.equals(0), 1, largest / 127)


@formula_with(one_row=True)
def row_scale(largest: Expr) -> Expr:
    return _scale_for(largest)


@formula
def quantize(x: Expr, scale: Expr) -> Expr:
    return nearest(x / scale)


def _rescaled(sums: Expr, scale: Expr, bias: Expr) -> Expr:
    return clamp(sums.to("f32") * scale + bias, Parameter("low"), Parameter("high"))


@formula
def rescale(sums: Expr, scale: Expr, bias: Expr) -> Expr:
    return _rescaled(sums, scale * Parameter("weight_scale"), bias)


@formula
def rescale_channels(sums: Expr, scale: Expr, weight_scale: Expr, bias: Expr) -> Expr:
    return _rescaled(sums, scale * weight_scale, bias)


def _as_matrix(p: Program, view: View, rows: int, depth: int) -> View:
    """Reshaped, which takes a copy only if row padding is in the way."""
    axes = merge((extent, (stride,)) for extent, stride in zip(view.shape, view.strides, strict=True))
    extents = [extent for extent, _ in axes]
    strides = [stride for _, (stride,) in axes]
    if extents[1:] == [depth] and strides[1:] == [view.itemsize]:
        return view._replace(shape=(rows, depth), strides=tuple(strides))
    is_dense = strides in ([], [view.itemsize])
    if not is_dense:
        view = p.copy(p.room_for_form(view, view.dtype, view.shape), view)
    return view._replace(shape=(rows, depth), strides=(depth * view.itemsize, view.itemsize))


def bias_or_zeros(p: Program, dtype: str) -> View:
    """An absent one is zeros of `dtype`."""
    return p["bias"] if "bias" in p.problem.inputs else p.zeros(dtype, p["output"].shape[-1:])


def _integer_matmul(p: Program, output: View, rows: View, weights: View) -> View:
    """Of s8. A few rows do not repay packing the weights."""
    m, n = output.shape
    if m > FEW_ROWS:
        coding = Coding(p.zeros("s32", [1]), symmetric=True, is_constant=True)
        return byte_matmul(p, output, rows, weights, coding)
    return p.add(MatMul(output, rows.insert(1, n), weights.insert(0, m)))


def widened(p: Program, view: View) -> View:
    """Floats in f32, and codes as they are."""
    if view.dtype == "f32" or view.element.kind == "quantized":
        return view
    return p.map(cast, p.room_for_form(view, "f32", view.shape), view)


def _longest_step(p: Program, output: View, weights: View) -> int:
    """The depth that one step may have. With few rows, at least four lanes or warps share each sum."""
    has_few_rows = output.shape[-2] <= FEW_ROWS
    if weights.dtype in p.device.matrix_dtypes:
        return 4 * LONGEST_ON_UNITS if has_few_rows else LONGEST_ON_UNITS
    return LONGEST_PRODUCT if has_few_rows and weights.strides[-1] == weights.itemsize else LONGEST_CHAIN


def _chained_products(
    p: Program, output: View, rows: View, weights: View, addend: View, bounds: tuple[float, float]
) -> None:
    """A long depth goes in pieces, each of which is the addend of the next."""
    m, n = output.shape[-2:]
    depth, last = rows.shape[-1], rows.rank - 1
    by_dots = weights.strides[-1] == weights.itemsize
    primitive: type[MatMul] = MatMul if by_dots else OuterProducts
    longest = _longest_step(p, output, weights)
    repays_packing = m > FEW_ROWS if p.is_constant(weights.buffer) else m >= MANY_ROWS
    if p.device.takes_panels and repays_packing and weights.size and weights.rank == 2:
        primitive, longest = PanelProducts, ceil_div(depth, ceil_div(depth, DEEPEST_PACKED))
        weights = widened(p, weights) if by_dots else widened(p, weights.to_end(0)).to_end(0)
    for start in range(0, max(depth, 1), longest):
        length = min(depth - start, longest)
        left = rows.part(last, start, length).insert(last, n)
        right = weights.part(weights.rank - 1, start, length)
        if primitive is PanelProducts:
            right = in_panels(p, right, 0).insert(1, length)
        right = right.insert(right.rank - 2, m).broadcast(left.shape)
        addend = addend.broadcast(output.shape)
        if start + length < depth:
            addend = p.add(primitive(p.temporary("f32", output.shape), left, right, addend))
        else:
            p.add(primitive(output, left, right, addend, *bounds))


def _pieces_of_deep_halves(p: Program, output: View, weights: View) -> int:
    """Adding the pieces is repaid only where the depth would take several steps anyway."""
    *batch, m, n = output.shape
    depth, (rows, columns) = weights.shape[-1], LARGEST_TILE
    has_halves_on_units = weights.itemsize == 2 and weights.dtype in p.device.matrix_dtypes
    if not (has_halves_on_units and output.size and m > FEW_ROWS and depth > LONGEST_ON_UNITS):
        return 1
    tiled = math.prod(batch) * round_up(m, rows) * round_up(n, columns)
    most = min(OUTPUTS_PER_ELEMENT * p.device.parallelism // tiled, depth // SHORTEST_OF_DEEP_PIECES)
    return next((count for count in range(most, 1, -1) if depth % (8 * count) == 0), 1)  # of whole vectors


def _pieces_at_once(p: Program, output: View, weights: View) -> int:
    """Into how many equal pieces to cut the depth, where the outputs alone would not fill the device."""
    *batch, m, n = output.shape
    depth = weights.shape[-1]
    in_one_step = weights.strides[-1] == weights.itemsize or depth <= _longest_step(p, output, weights)
    if not output.size or (m <= FEW_ROWS and in_one_step):  # such a step shares out the depth by itself
        return 1
    tiled = math.prod(batch) * round_up(m, TILE) * round_up(n, TILE)
    most = min(OVERFILL * p.device.parallelism // tiled, depth // SHORTEST_PIECE, LONGEST_COLUMN)
    if weights.dtype in p.device.matrix_dtypes and m > FEW_ROWS:
        most = min(most, p.pieces_to_fill(output.size, weights.dtype), depth // SHORTEST_PIECE_ON_UNITS)
    counts = range(most, FEWEST_PIECES - 1, -1)
    return next((count for count in counts if depth % (4 * count) == 0), 1)  # of whole vectors


def float_matmul(
    p: Program, output: View, rows: View, weights: View, addend: View, bounds: tuple[float, float] = UNBOUNDED
) -> View:
    """`rows` `[..., M, K]` are contiguous along the depth, and `weights` `[..., N, K]` along either axis."""
    addend = widened(p, addend)
    count = max(_pieces_at_once(p, output, weights), _pieces_of_deep_halves(p, output, weights))
    if count == 1:
        _chained_products(p, output, rows, weights, addend, bounds)
        return output

    def in_pieces(view: View) -> View:
        last = view.rank - 1
        return view.unfold(last, count, view.shape[last] // count).permute(last, *range(last), last + 1)

    partials, zeros = p.temporary("f32", (count, *output.shape)), p.zeros("f32", output.shape[-1:])
    _chained_products(p, partials, in_pieces(rows), in_pieces(weights), zeros, UNBOUNDED)
    limits = {"low": bounds[0], "high": bounds[1]}
    return p.add(
        ReduceColumns(output, BIASED_SUM, partials.to_end(0), addend.broadcast(output.shape), limits)
    )


def _quantize_rows(p: Program, codes: View, scales: View, rows: View) -> View:
    if (p.device.gpu or p.device.takes_panels) and rows.shape[1] <= LONGEST_ROW:
        return p.add(QuantizeRows(scales, ROW_SCALE, rows, None, {}, codes))
    largest = reduce(p, ABSOLUTE_MAXIMUM, p.temporary("f32", scales.shape), rows, [1])
    exact = p.map(row_scale, scales if scales.dtype == "f32" else p.temporary("f32", scales.shape), largest)
    p.map(quantize, codes, rows, exact.insert(1, 1))
    return scales if exact == scales else p.map(cast, scales, exact)


def quantize_symmetric(p: Program) -> None:
    _quantize_rows(p, p["output"], p["scale_factor"], p["input"])


def matmul_s8(p: Program) -> None:
    _integer_matmul(p, p["output"], p["input"], p["weights"])


def _flattened_input(p: Program) -> View:
    return _as_matrix(p, p["input"], p["output"].shape[0], p["weights"].shape[1])


def fully_connected(p: Program) -> None:
    output, rows, bounds = p["output"], _flattened_input(p), ACTIVATIONS[p.attrs["activation"]]
    if output.element.kind == "quantized":
        coding = quantized_coding(p, "input", "weights", output.shape[1], bounds)
        byte_matmul(p, output, rows, p["weights"], coding)
    else:
        float_matmul(p, output, rows, p["weights"], bias_or_zeros(p, "f32"), bounds)


def fully_connected_hybrid(p: Program) -> None:
    output, rows = p["output"], _flattened_input(p)
    codes = p.temporary("s8", rows.shape)
    scale = _quantize_rows(p, codes, p.temporary("f32", rows.shape[:1]), rows).insert(1, 1)
    sums = _integer_matmul(p, p.temporary("s32", output.shape), codes, p["weights"].codes())
    bias = bias_or_zeros(p, output.dtype)
    low, high = ACTIVATIONS[p.attrs["activation"]]
    weights = p.problem["weights"]
    if weights.per_channel:
        weight_scales = p.constant("f32", np.array(weights.scale, "f4"))
        p.map(rescale_channels, output, sums, scale, weight_scales, bias, low=low, high=high)
    else:
        weight_scale, _ = weights.quantization
        p.map(rescale, output, sums, scale, bias, weight_scale=weight_scale, low=low, high=high)


def rnn(p: Program) -> None:
    output, bounds = p["output"], ACTIVATIONS[p.attrs["activation"]]
    (m, n), depth = output.shape, p["input"].shape[1] + p["state"].shape[1]
    pairs = [(p["input"], p["weights"]), (p["state"], p["recurrent_weights"])]
    if p.device.gpu and m <= FEW_ROWS and depth <= LONGEST_PRODUCT and (m - 1) * n * depth < REREAD_WEIGHTS:
        pairs.sort(key=lambda pair: -pair[0].shape[1])
        first, second = ((rows.insert(1, n), weights.insert(0, m)) for rows, weights in pairs)
        p.add(TwoProducts(output, *first, *second, widened(p, p["bias"]).insert(0, m), *bounds))
    else:
        fed = float_matmul(p, p.temporary("f32", output.shape), *pairs[0], p["bias"])
        float_matmul(p, output, *pairs[1], fed, bounds)


def _taps(p: Program, axis: int, products: View) -> tuple[View, int]:
    """`Fold`'s taps and step along one axis of the image.

    From one product that lands on a position, the next is a pixel back and a stride on in the kernel.
    """
    pixels, pixel_bytes = products.shape[1 + axis], products.strides[1 + axis]
    kernel, tap_bytes = products.shape[3 + axis], products.strides[3 + axis]
    stride, padding = p.attrs["strides"][axis], p.attrs["padding"]
    if padding == "same":
        crop = max(kernel - stride, 0) // 2
    else:
        crop = 0 if padding == "valid" else padding[axis][0]
    position = np.arange(p["output"].shape[1 + axis], dtype="i8") + crop
    pixel = np.minimum(position // stride, pixels - 1)
    tap = position - pixel * stride
    taps_left = (kernel - tap + stride - 1) // stride
    count = np.maximum(np.minimum(pixel + 1, taps_left), 0)
    table = p.constant("s64", np.stack([pixel * pixel_bytes + tap * tap_bytes, count], 1))
    return table.first(1), stride * tap_bytes - pixel_bytes


def _tiles_the_output(p: Program) -> bool:
    """Whether exactly one tap reaches each output pixel, and the pixels have no gaps between them."""
    output, kernel = p["output"], p["weights"].shape[1:3]
    tiled = tuple(pixels * taps for pixels, taps in zip(p["input"].shape[1:3], kernel, strict=True))
    padding = p.attrs["padding"]
    is_whole = output.shape[1:3] == tiled and (padding in ("same", "valid") or not np.any(padding))
    is_dense = output.strides[2] == output.shape[3] * output.itemsize
    return output.size > 0 and tuple(p.attrs["strides"]) == kernel and is_whole and is_dense


def _into_tiles(p: Program, weights: View) -> None:
    """A product for each row of taps, straight into the output. `weights` are `[taps * filters, depth]`."""
    output, (height, width) = p["output"], p["input"].shape[1:3]
    filters, down, across, _ = p["weights"].shape
    units = across * filters
    bias = p.packed("f32", [down * units])
    p.map(cast, bias.unfold(0, down * across, filters), bias_or_zeros(p, output.dtype))
    tiles = output.unfold(1, height, down).part(3, 0, width, across).part(4, 0, units).permute(0, 1, 3, 2, 4)
    if down * units <= FEW_UNITS:  # all rows of taps together take no longer than one
        products = p.temporary(output.dtype, (*p["input"].shape[:3], down * units))
        p.copy(tiles, float_matmul(p, products, p["input"], weights, bias).unfold(3, down, units))
        return
    for i in range(down):
        row_of_taps = weights.part(0, i * units, units)
        float_matmul(p, tiles.restride(3, i), p["input"], row_of_taps, bias.part(0, 0, units))


def transpose_conv(p: Program) -> None:
    """Every pixel times every tap in one product; then each output pixel adds up those that reach it."""
    output = p["output"]
    batch, height, width, depth = p["input"].shape
    filters, *kernel, _ = p["weights"].shape
    pixels, taps = batch * height * width, math.prod(kernel) * filters
    weights = _as_matrix(p, p["weights"].permute(1, 2, 0, 3), taps, depth)
    if p.device.takes_panels and _tiles_the_output(p):
        _into_tiles(p, weights)
        return
    products = p.temporary("f32", (pixels, taps))
    float_matmul(p, products, _as_matrix(p, p["input"], pixels, depth), weights, p.zeros("f32", [taps]))
    products = products.unfold(1, *kernel, filters).unfold(0, batch, height, width)
    row_taps, row_step = _taps(p, 0, products)
    column_taps, column_step = _taps(p, 1, products)
    first_products = products.first(4).first(3).part(1, 0, 1).part(2, 0, 1)
    fold = Fold(
        output,
        first_products,
        bias_or_zeros(p, output.dtype),
        row_taps.insert(1, 1, 1),
        column_taps.insert(1, 1),
        row_step,
        column_step,
    )
    p.add(fold.with_views(lambda view: view.broadcast(output.shape)))


LOWERINGS: dict[str, Lowering] = {
    "quantize_symmetric": quantize_symmetric,
    "matmul_s8": matmul_s8,
    "fully_connected": fully_connected,
    "fully_connected_hybrid": fully_connected_hybrid,
    "rnn": rnn,
    "transpose_conv": transpose_conv,
}
