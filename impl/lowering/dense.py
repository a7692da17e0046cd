"""Operators that are built on the matrix product."""

import math

import numpy as np

from .loop import merge
from .program import Program
from .reducing import reduce
from .view import View

UNBOUNDED = (-math.inf, math.inf)
ACTIVATIONS = {"none": UNBOUNDED, "relu": (0.0, math.inf), "relu6": (0.0, 6.0)}
LONGEST_PRODUCT = 8192  # with four lanes or more, this keeps a float sum under 4096 additions deep


def _as_matrix(p: Program, view: View, rows: int, depth: int) -> View:
    """Reshaped, which takes a copy only if row padding is in the way."""
    axes = merge([(extent, (stride,)) for extent, stride in zip(view.shape, view.strides, strict=True)])
    if len(axes) == 2 and axes[1] == (depth, (view.itemsize,)):
        return view._replace(shape=(rows, depth), strides=(axes[0][1][0], view.itemsize))
    if len(axes) > 1 or (axes and axes[0][1] != (view.itemsize,)):
        view = p.copy(p.temporary(view.dtype, view.shape), view)
    return view._replace(shape=(rows, depth), strides=(depth * view.itemsize, view.itemsize))


def _in_f32(p: Program, view: View) -> View:
    return view if view.dtype == "f32" else p.map("cast", p.temporary("f32", view.shape), view)


def _matmul(
    p: Program,
    output: View,
    rows: View,
    weights: View,
    addend: View | None = None,
    bounds: tuple[float, float] = UNBOUNDED,
) -> View:
    (m, n), depth = output.shape, rows.shape[1]
    if rows.dtype == "s8":
        p.add("matmul", "", output, rows.insert(1, n), weights.insert(0, m))
        return output
    addend = _in_f32(p, addend) if addend else p.constant("f32", np.zeros(n, "f4"))
    for start in range(0, max(depth, 1), LONGEST_PRODUCT):
        length = min(depth - start, LONGEST_PRODUCT)
        last = start + length == depth
        target = output if last else p.temporary("f32", (m, n))
        operands = rows.part(1, start, length).insert(1, n), weights.part(1, start, length).insert(0, m)
        p.add("matmul", "", target, *operands, addend.broadcast((m, n)), floats=bounds if last else UNBOUNDED)
        addend = target
    return output


def _quantize_rows(p: Program, codes: View, rows: View) -> View:
    """Returns each row's scale, in f32."""
    largest = reduce(p, "absmax", p.temporary("f32", rows.shape[:1]), rows, [1])
    scale = p.map("row_scale", p.temporary("f32", largest.shape), largest)
    p.map("quantize", codes, rows, scale.insert(1, 1))
    return scale


def quantize_symmetric(p: Program) -> None:
    p.map("cast", p["scale_factor"], _quantize_rows(p, p["output"], p["input"]))


def matmul_s8(p: Program) -> None:
    _matmul(p, p["output"], p["input"], p["weights"])


def _flattened_input(p: Program) -> View:
    return _as_matrix(p, p["input"], p["output"].shape[0], p["weights"].shape[1])


def fully_connected(p: Program) -> None:
    _matmul(p, p["output"], _flattened_input(p), p["weights"], p["bias"], ACTIVATIONS[p.attrs["activation"]])


def fully_connected_hybrid(p: Program) -> None:
    rows = _flattened_input(p)
    codes = p.temporary("s8", rows.shape)
    scale = _quantize_rows(p, codes, rows)
    sums = _matmul(p, p.temporary("s32", p["output"].shape), codes, p["weights"].codes())
    floats = (*ACTIVATIONS[p.attrs["activation"]], p.problem["weights"].quantization[0])
    p.map("rescale", p["output"], sums, scale.insert(1, 1), p["bias"], floats=floats)


def rnn(p: Program) -> None:
    fed = _matmul(p, p.temporary("f32", p["output"].shape), p["input"], p["weights"], p["bias"])
    _matmul(p, p["output"], p["state"], p["recurrent_weights"], fed, ACTIVATIONS[p.attrs["activation"]])


def _taps(p: Program, axis: int, products: View) -> tuple[View, int]:
    """For each output position along an axis, (bytes to the first product that lands on it, how many do);
    and the bytes from one such product to the next, which is a pixel back and a stride on in the kernel."""
    pixels, kernel, stride = products.shape[1 + axis], products.shape[3 + axis], p.attrs["strides"][axis]
    pixel_bytes, tap_bytes = products.strides[1 + axis], products.strides[3 + axis]
    crop = max(kernel - stride, 0) // 2 if p.attrs["padding"] == "same" else 0
    position = np.arange(p["output"].shape[1 + axis], dtype="i8") + crop
    pixel = np.minimum(position // stride, pixels - 1)
    tap = position - pixel * stride
    count = np.maximum(np.minimum(pixel + 1, -((tap - kernel) // stride)), 0)
    table = p.constant("s64", np.stack([pixel * pixel_bytes + tap * tap_bytes, count], 1))
    return table.restride(1, 0), stride * tap_bytes - pixel_bytes


def transpose_conv(p: Program) -> None:
    """Every pixel times every tap in one product; then each output pixel adds up those that reach it."""
    batch, height, width, depth = p["input"].shape
    filters, *kernel, _ = p["weights"].shape
    pixels, taps = batch * height * width, math.prod(kernel) * filters
    products = p.temporary("f32", (pixels, taps))
    weights = _as_matrix(p, p["weights"].permute(1, 2, 0, 3), taps, depth)
    _matmul(p, products, _as_matrix(p, p["input"], pixels, depth), weights)
    products = products.unfold(1, *kernel, filters).unfold(0, batch, height, width)
    (row_taps, row_step), (column_taps, column_step) = _taps(p, 0, products), _taps(p, 1, products)
    origin = products.restride(4, 0).restride(3, 0).part(1, 0, 1).part(2, 0, 1)
    operands = (origin, p["bias"], row_taps.insert(1, 1, 1), column_taps.insert(1, 1))
    output = p["output"]
    p.add(
        "fold", "", output, *(view.broadcast(output.shape) for view in operands), ints=(row_step, column_step)
    )


LOWERINGS = {
    lowering.__name__: lowering
    for lowering in (
        quantize_symmetric,
        matmul_s8,
        fully_connected,
        fully_connected_hybrid,
        rnn,
        transpose_conv,
    )
}
