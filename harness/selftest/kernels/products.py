"""Kernels of matrix products, and of the operators that are built on them."""

import numpy as np

from opconform.reference import Problem
from opconform.reference.dtypes import FLOAT, QUANTIZED, Array
from opconform.reference.operator import Arrays

from .methods import F32, Method, NumpyKernel, Results

ACTIVATED_RANGE = {"none": (-np.inf, np.inf), "relu": (0, np.inf), "relu6": (0, 6)}
CACHED_PRODUCTS = 1 << 16  # that are made at a time, so that they stay in the cache


def _codes_and_scales(rows: Array, method: Method) -> list[Array]:
    rows = rows.astype(F32)
    largest = np.abs(rows).max(1, keepdims=True)
    scales = np.where(largest == 0, F32(1), method.divide(largest, F32(127)))
    steps = method.nearest(method.divide(rows, scales))
    return [np.clip(np.nan_to_num(steps), -127, 127), scales]


def _integer_dot(rows: Array, weights: Array, method: Method) -> Array:
    return method.sum_integers(rows.astype("i2")[:, None] * weights)


def _dot(rows: Array, weights: Array, method: Method) -> Array:
    return method.fold(np.add, rows.astype("f8")[..., None, :] * weights.astype("f8"))


def with_bias_and_activation(p: Problem, x: Arrays, sums: Array) -> Array:
    if "bias" in x:
        sums = sums + x["bias"].astype(F32)
    return np.asarray(np.clip(sums, *ACTIVATED_RANGE[p.attrs.get("activation", "none")]))


def centred(p: Problem, x: Arrays, name: str) -> Array:
    """In f64, and less any zero points."""
    tensor, values = p[name], x[name].astype("f8")
    if tensor.dtype not in QUANTIZED:
        return values
    axis = tensor.channel_axis or 0
    return np.asarray(values - np.reshape(tensor.zero_point or 0, (-1,) + (1,) * (tensor.rank - 1 - axis)))


def _float_dots(rows: Array, columns: Array, method: Method) -> Array:
    columns = columns[..., None, :, :]
    products = np.broadcast(rows[..., None, :], columns).size
    pieces = np.array_split(rows, max(1, min(products // CACHED_PRODUCTS, rows.shape[-2])), -2)
    return np.concatenate([method.fold(np.add, piece[..., None, :] * columns) for piece in pieces], -2)


def dots(p: Problem, rows: Array, columns: Array, method: Method) -> Array:
    """`[..., M, K]` and `[..., N, K]` give `[..., M, N]`."""
    if p["output"].dtype in FLOAT:
        return _float_dots(rows, columns, method)
    return method.dot_integers(rows, columns)


def finished(p: Problem, x: Arrays, sums: Array, method: Method) -> Array:
    """The output, from sums of products of the first two inputs that have the channels as their last axis."""
    output = p["output"]
    if output.dtype in FLOAT:
        return with_bias_and_activation(p, x, sums.astype(F32))
    source, weights, *_ = p.inputs.values()
    scale, zero_point = output.quantization
    multipliers = source.quantization[0] * np.array(weights.scale) / scale
    steps = method.rescale(sums.astype("i8") + x.get("bias", 0), multipliers, method.requantize)
    bounds = np.array(ACTIVATED_RANGE[p.attrs.get("activation", "none")], F32) / F32(scale)
    return method.narrow(np.clip(steps, *np.floor(bounds.astype("f8") + 0.5)) + zero_point, output.dtype)


def _fully_connected(p: Problem, x: Arrays, method: Method) -> Results:
    rows = centred(p, x, "input").reshape(-1, p["weights"].width)
    return finished(p, x, dots(p, rows, centred(p, x, "weights"), method), method)


def _fully_connected_hybrid(p: Problem, x: Arrays, method: Method) -> Results:
    codes, row_scales = _codes_and_scales(x["input"].reshape(-1, p["weights"].width), method)
    sums = _integer_dot(codes, x["weights"], method).astype(F32)
    weight_scales = np.array(p["weights"].scale, F32)  # one, or one for each column of `sums`
    return with_bias_and_activation(p, x, method.scale(sums, row_scales, weight_scales))


def _rnn(p: Problem, x: Arrays, method: Method) -> Results:
    sums = _dot(x["input"], x["weights"], method) + _dot(x["state"], x["recurrent_weights"], method)
    return with_bias_and_activation(p, x, sums)


def _transpose_conv(p: Problem, x: Arrays, method: Method) -> Results:
    strides, padding, kernel = p.attrs["strides"], p.attrs["padding"], p["weights"].shape[1:3]
    sums = np.zeros(p["output"].shape, F32)

    def reach(axis: int, tap: int) -> tuple[Array, Array]:
        """The input positions whose products with this tap land in the output, and where they land."""
        named = {"valid": 0, "same": max(kernel[axis] - strides[axis], 0) // 2}
        crop = named[padding] if isinstance(padding, str) else padding[axis][0]
        targets = np.arange(p["input"].shape[axis + 1]) * strides[axis] + tap - crop
        inside = (targets >= 0) & (targets < sums.shape[axis + 1])
        return np.flatnonzero(inside), targets[inside]

    for i, j in np.ndindex(*kernel):
        rows, output_rows = reach(0, i)
        columns, output_columns = reach(1, j)
        pixels = x["input"][:, rows[:, None], columns]
        sums[:, output_rows[:, None], output_columns] += _dot(pixels, x["weights"][:, i, j], method)
    return with_bias_and_activation(p, x, sums)


KERNELS: dict[str, NumpyKernel] = {
    "quantize_symmetric": lambda p, x, method: _codes_and_scales(x["input"], method),
    "matmul_s8": lambda p, x, method: _integer_dot(x["input"], x["weights"], method),
    "fully_connected": _fully_connected,
    "fully_connected_hybrid": _fully_connected_hybrid,
    "rnn": _rnn,
    "transpose_conv": _transpose_conv,
}
