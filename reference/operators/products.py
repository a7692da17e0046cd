"""Matrix products, and the operators that are built on them."""

import math
from collections.abc import Callable
from typing import ClassVar, Literal

import numpy as np

from ..arithmetic import ceil_div
from ..conventions import Conventions
from ..dtypes import F32_MAX, F32_TINY, FLOAT, Array
from ..errors import require
from ..expected import Expected
from ..floats import widen
from ..operator import EXPLICIT, Arrays, Attribute, Operator, Problem
from ..requantize import ACTIVATED_RANGE
from ..rounding import CODE_SLACK, divided, gamma, round_code, to_float
from ..sums import Factors, dot, dot_error, finite_absolute, granule
from ..tensor import Tensor
from ..variance import Sums
from .axes import require_rank, require_shape
from .quantized_products import BIAS, FACTOR, Quantizable
from .windows import Padding

ACTIVATION = {"activation": Attribute(Literal["none", "relu", "relu6"], "none")}
Products = Callable[..., Array]  # a row of them for each of some outputs, given by an index for each axis
MAX_S8_DEPTH = 2**17  # products of -128 overflow s32 from here on


def _activated(p: Problem, total: Array, error: Array) -> Expected:
    bounds = ACTIVATED_RANGE[p.attrs.get("activation", "none")]
    low, high = widen(total, total, error)
    return to_float(np.clip(low, *bounds), np.clip(high, *bounds), p["output"].dtype)


def _bias(x: Arrays) -> Array:
    return x["bias"].astype("f8") if "bias" in x else np.zeros(1)


def require_bias(p: Problem, channels: int) -> None:
    if "bias" in p.inputs:
        require_shape("bias", p["bias"], channels)


def with_bias(
    p: Problem, x: Arrays, count: int, sums: tuple[Array, Array, Array], products: Products
) -> Expected:
    """`count` products and the bias, then the activation."""
    total, magnitude, finest = sums
    bias = _bias(x)
    absolute = finite_absolute(bias)
    total, magnitude = total + bias, magnitude + absolute
    error = dot_error(count + 1, magnitude, np.minimum(finest, granule(absolute)))
    overflows = magnitude + error > F32_MAX

    def terms(positions: Array) -> Array:
        index = np.unravel_index(positions, total.shape)
        return np.column_stack([products(*index), np.broadcast_to(bias, total.shape)[index]])

    low, high = ACTIVATED_RANGE[p.attrs.get("activation", "none")]
    shows = (low < total) & (total < high) & ~overflows
    return Sums(total, error * shows, count + 1, terms).limit(_activated(p, total, error).unless(overflows))


def _dense(p: Problem, x: Arrays, rows: Array, weights: Array) -> Expected:
    def products(row: Array, unit: Array) -> Array:
        return np.asarray(rows[row].astype("f8") * weights[unit].astype("f8"))

    return with_bias(p, x, weights.shape[1], dot(rows, weights), products)


def _symmetric(rows: Array, conventions: Conventions) -> tuple[Array, Array, Array, Array]:
    """Each row's absolute maximum (127 if zero), the least and greatest right codes, the unspecified rows."""
    rows = rows.astype("f8")
    largest = np.abs(rows).max(1, keepdims=True)
    largest[largest == 0] = 127
    unspecified = ~np.isfinite(largest) | (largest / 127 < F32_TINY)
    steps = np.where(unspecified, 0, rows / (largest / 127).astype("f4"))
    low, high = (np.clip(round_code(steps + e, conventions), -127, 127) for e in (-CODE_SLACK, CODE_SLACK))
    return largest, low, high, unspecified


class _Whole(Operator):
    """The reference holds whole tensors in f64."""

    family = "products"

    def reference_bytes(self, p: Problem) -> int:
        return 48 * sum(tensor.size for tensor in p.tensors.values())


class QuantizeSymmetric(_Whole):
    """For each row of a matrix, `scale_factor` (`[rows]`, of the input's dtype) is `max(abs(row)) / 127`, or
    1 for a zero row, and `output` (s8) is the row over that f32 scale, to nearest; within 2^-12 of a tie,
    either neighbour. Rows must not be empty. Those that are not finite, or whose scale is subnormal, are
    unspecified."""

    name = "quantize_symmetric"
    inputs = {"input": FLOAT}
    outputs = ("output", "scale_factor")
    flat_tensors = ("scale_factor",)

    def infer(self, p: Problem) -> dict[str, Tensor]:
        require_rank("input", p["input"], 2)
        require(p["input"].width >= 1, "rows must not be empty")
        return {
            "output": Tensor("s8", p["input"].shape),
            "scale_factor": p["input"].like(p["input"].shape[:1]),
        }

    def golden(self, p: Problem, x: Arrays, conventions: Conventions) -> dict[str, Expected]:
        largest, low, high, unspecified = _symmetric(x["input"], conventions)
        zero = ~x["input"].any(1, keepdims=True)
        least, most = (np.where(zero, 1, end) for end in divided(largest, largest, 127, conventions))
        return {
            "output": Expected(low.astype("i1"), high.astype("i1")).unless(unspecified),
            "scale_factor": to_float(least, most, p["input"].dtype).unless(unspecified),
        }


class _Product(_Whole):
    constant_inputs: ClassVar[tuple[str, ...]] = ("weights",)

    def operands(self, p: Problem, x: Arrays, index: tuple[int, ...]) -> dict[str, Array]:
        return {
            "input": x["input"].reshape(p["output"].shape[0], -1)[index[0]],
            "weights": x["weights"][index[1]],
        }

    def operations(self, p: Problem) -> int:
        return 2 * p["output"].size * p["weights"].width


class MatmulS8(_Product):
    """`input` `[M, K]` times the transposed `weights` `[N, K]`, exactly, in s32. K is below 2^17."""

    name = "matmul_s8"
    inputs = {"input": ("s8",), "weights": ("s8",)}

    def infer(self, p: Problem) -> Tensor:
        require_rank("input", p["input"], 2)
        require_rank("weights", p["weights"], 2)
        require(p["input"].width == p["weights"].width, "input and weights must have rows of one length")
        require(p["input"].width < MAX_S8_DEPTH, "rows must be shorter than 2^17")
        return Tensor("s32", (p["input"].shape[0], p["weights"].shape[0]))

    def golden(self, p: Problem, x: Arrays, conventions: Conventions) -> Expected:
        return Expected.exactly((x["input"].astype("f8") @ x["weights"].astype("f8").T).astype("i4"))


class _Dense(_Product):
    optional_inputs = ("bias",)
    constant_inputs = ("weights", "bias")
    attrs = ACTIVATION
    flat_tensors = ("bias",)

    def infer(self, p: Problem) -> Tensor:
        require_rank("weights", p["weights"], 2)
        units, depth = p["weights"].shape
        require_bias(p, units)
        require(depth and p["input"].size % depth == 0, "input must flatten to rows as long as the weights'")
        return p["input"].like((p["input"].size // depth, units))


class FullyConnected(_Dense, Quantizable):
    """`input`, flattened to `[-1, K]`, times the transposed `weights` `[N, K]`, plus `bias` `[N]`, then the
    activation, which propagates NaN. The output is always a matrix, and K must not be 0. Quantized operands
    are as in `conv2d`."""

    name = "fully_connected"
    inputs = {"input": FACTOR, "weights": FACTOR, "bias": BIAS}
    per_channel_inputs = ("weights",)

    def golden(self, p: Problem, x: Arrays, conventions: Conventions) -> Expected:
        depth = p["weights"].width
        if self.is_quantized(p):
            rows, weights = self.centred(p, x, depth).values()
            return self.codes(p, x, rows.reshape(-1, depth) @ weights.T, conventions)
        return _dense(p, x, x["input"].reshape(-1, depth), x["weights"])


class FullyConnectedHybrid(_Dense):
    """`fully_connected` with weights whose zero point is 0: `quantize_symmetric` of the input, `matmul_s8`,
    `multiply_scale_factor` by the weights' scale, bias, activation. Each row of the weights may have a
    scale of its own."""

    name = "fully_connected_hybrid"
    inputs = {"input": ("f32",), "weights": ("qasymm8_signed",), "bias": ("f32",)}
    per_channel_inputs = ("weights",)

    def infer(self, p: Problem) -> Tensor:
        weights = p["weights"]
        require(not weights.channel_quantization[1].any(), "weights must have zero point 0")
        require(weights.quantized_axis in (None, 0, -2), "weights must have one scale, or one for each row")
        require(weights.width < MAX_S8_DEPTH, "rows must be shorter than 2^17")
        return super().infer(p)

    def golden(self, p: Problem, x: Arrays, conventions: Conventions) -> Expected:
        largest, low, high, unspecified = _symmetric(x["input"].reshape(-1, p["weights"].width), conventions)
        weights, weight_scales = x["weights"].astype("f8").T, p["weights"].channel_quantization[0].T
        scale = largest / 127 * weight_scales
        product = (low + high) / 2 @ weights * scale
        either_code = (high - low) / 2 @ np.abs(weights) * scale
        # The row's scale, the conversion of the sum and two products each round.
        error = either_code + gamma(4 + 2 * conventions.division_ulps) * (np.abs(product) + either_code)
        underflows = (scale < F32_TINY) & (weight_scales > 0)
        unspecified = unspecified | underflows | (np.abs(product) + error > F32_MAX)
        return _activated(p, product + _bias(x), error).unless(unspecified)


class Rnn(_Whole):
    """One step: the activation of `input @ weights.T + state @ recurrent_weights.T + bias` is the new
    state. `input` is `[B, I]`, `weights` `[U, I]`, `recurrent_weights` `[U, U]` and `state` `[B, U]`."""

    name = "rnn"
    inputs = dict.fromkeys(("input", "weights", "recurrent_weights", "bias", "state"), FLOAT)
    constant_inputs = ("weights", "recurrent_weights", "bias")
    attrs = ACTIVATION
    flat_tensors = ("bias",)

    def infer(self, p: Problem) -> Tensor:
        require_rank("input", p["input"], 2)
        require_rank("weights", p["weights"], 2)
        (batch, depth), units = p["input"].shape, p["weights"].shape[0]
        require_shape("weights", p["weights"], units, depth)
        require_shape("recurrent_weights", p["recurrent_weights"], units, units)
        require_shape("bias", p["bias"], units)
        require_shape("state", p["state"], batch, units)
        return p["input"].like((batch, units))

    def golden(self, p: Problem, x: Arrays, conventions: Conventions) -> Expected:
        rows = np.hstack([x["input"], x["state"]])
        return _dense(p, x, rows, np.hstack([x["weights"], x["recurrent_weights"]]))

    def operations(self, p: Problem) -> int:
        return 2 * p["output"].size * (p["input"].width + p["state"].width)


def _crops(p: Problem) -> list[list[int]]:
    """The cells that a transposed convolution loses before and after each axis."""
    padding, strides = p.attrs["padding"], p.attrs["strides"]
    if padding == "same":
        totals = [taps - stride for taps, stride in zip(p["weights"].shape[1:3], strides, strict=True)]
        return [[max(total, 0) // 2, total - max(total, 0) // 2] for total in totals]
    pairs: list[list[int]] = [[0, 0], [0, 0]] if padding == "valid" else padding
    require([len(pair) for pair in pairs] == [2, 2], "padding must be a pair for each spatial axis")
    for (before, after), stride in zip(pairs, strides, strict=True):
        require(before >= 0, "padding must not be negative at the start")
        require(after > -stride, "padding must add less than a stride at the end")
    return pairs


def _canvas(p: Problem) -> tuple[int, ...]:
    """A shape that holds a transposed convolution before any crop."""
    (n, h, w, _), (filters, kh, kw, _), (sh, sw) = p["input"].shape, p["weights"].shape, p.attrs["strides"]
    return (n, h * sh + kh, w * sw + kw, filters)


class TransposeConv(_Whole):
    """TensorFlow's `conv2d_transpose` of an NHWC `input` with `weights` `[O, H, W, I]`, plus `bias`. An
    output extent is `(n - 1) * stride + kernel` for valid. For same it is `n * stride`, and
    `max(kernel - stride, 0) // 2` are cropped at the start. `padding` may also be
    `[[top, bottom], [left, right]]`: the cells to crop from the valid output. `bottom` and `right` may be
    negative by less than the stride, which adds cells that hold only the bias, as `output_padding` does in
    ONNX and PyTorch."""

    name = "transpose_conv"
    inputs = {"input": FLOAT, "weights": FLOAT, "bias": FLOAT}
    optional_inputs = ("bias",)
    constant_inputs = ("weights", "bias")
    attrs = {"strides": Attribute(list[int]), "padding": Attribute(Padding, "valid", (EXPLICIT,))}
    flat_tensors = ("bias",)

    def infer(self, p: Problem) -> Tensor:
        require_rank("input", p["input"], 4)
        require_rank("weights", p["weights"], 4)
        (n, *image, depth), (filters, *kernel, _) = p["input"].shape, p["weights"].shape
        strides = p.attrs["strides"]
        require(len(strides) == 2 and min(strides) >= 1, "strides must be two steps of at least 1")
        require(min(kernel) >= 1, "the kernel must not be empty")
        require(p["weights"].width == depth, "weights must have the input's depth")
        require_bias(p, filters)
        axes = zip(image, strides, kernel, _crops(p), strict=True)
        extents = [(extent - 1) * stride + taps - sum(pair) for extent, stride, taps, pair in axes]
        require(min(extents) >= 0, "the output's extents must not be negative")
        return p["input"].like((n, *extents, filters))

    def golden(self, p: Problem, x: Arrays, conventions: Conventions) -> Expected:
        (n, h, w, depth), (_, kh, kw, _) = p["input"].shape, p["weights"].shape
        (sh, sw), (_, height, width, _) = p.attrs["strides"], p["output"].shape
        canvas = _canvas(p)
        sums = (np.zeros(canvas), np.zeros(canvas), np.full(canvas, np.inf))
        pixels = Factors.of(x["input"].reshape(n * h * w, depth))
        filters = Factors.of(np.moveaxis(x["weights"], 0, 2).copy())
        for i, j in np.ndindex(kh, kw):
            tap = pixels.dot(Factors(*(each[i, j] for each in filters)))
            for whole, part, combine in zip(sums, tap, (np.add, np.add, np.minimum), strict=True):
                reached = whole[:, i : i + h * sh : sh, j : j + w * sw : sw]
                combine(reached, part.reshape(reached.shape), out=reached)
        (top, _), (left, _) = _crops(p)
        total, magnitude, finest = (whole[:, top : top + height, left : left + width] for whole in sums)

        def products(image: Array, row: Array, column: Array, channel: Array) -> Array:
            taps = []
            for i, j in np.ndindex(kh, kw):
                (y, y_rest), (z, z_rest) = np.divmod(row + top - i, sh), np.divmod(column + left - j, sw)
                reaches = (y_rest == 0) & (z_rest == 0) & (y >= 0) & (y < h) & (z >= 0) & (z < w)
                pixels = x["input"][image, y % h, z % w].astype("f8")
                taps.append(np.where(reaches[:, None], pixels * x["weights"][channel, i, j].astype("f8"), 0))
            return np.hstack(taps)

        return with_bias(
            p, x, depth * ceil_div(kh, sh) * ceil_div(kw, sw), (total, magnitude, finest), products
        )

    def reference_bytes(self, p: Problem) -> int:
        cropped = math.prod(_canvas(p)) - p["output"].size
        return super().reference_bytes(p) + 24 * cropped

    def operations(self, p: Problem) -> int:
        n, h, w, _ = p["input"].shape
        return 2 * n * h * w * p["weights"].size


OPERATORS = (
    QuantizeSymmetric(),
    MatmulS8(),
    FullyConnected(),
    FullyConnectedHybrid(),
    Rnn(),
    TransposeConv(),
)
