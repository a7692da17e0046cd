"""Matrix products, and the operators that are built on them."""

from typing import Literal

import numpy as np

from ..conventions import Conventions
from ..dtypes import F32_MAX, F32_TINY, FLOAT, Array
from ..errors import require
from ..expected import Expected
from ..operator import Arrays, Attribute, Operator, Problem
from ..rounding import divided, gamma, round_code, to_float, widen
from ..sums import dot, dot_error, granule
from ..tensor import Tensor
from .axes import require_rank, require_shape

ACTIVATION = {"activation": Attribute(Literal["none", "relu", "relu6"], "none")}
_ACTIVATED_RANGE = {"none": (-np.inf, np.inf), "relu": (0, np.inf), "relu6": (0, 6)}
CODE_SLACK = 2.0**-12
MAX_S8_DEPTH = 2**17  # products of -128 overflow s32 from here on


def _activated(p: Problem, total: Array, error: Array) -> Expected:
    bounds = _ACTIVATED_RANGE[p.attrs.get("activation", "none")]
    low, high = widen(total, total, error)
    return to_float(np.clip(low, *bounds), np.clip(high, *bounds), p["output"].dtype)


def _with_bias(p: Problem, count: int, sums: tuple[Array, Array, Array], bias: Array) -> Expected:
    total, magnitude, finest = sums
    bias = bias.astype("f8")
    size = np.nan_to_num(np.abs(bias), nan=0, posinf=0)
    error = dot_error(count + 1, magnitude + size, np.minimum(finest, granule(size)))
    return _activated(p, total + bias, error).unless(magnitude + size + error > F32_MAX)


def _symmetric(rows: Array, conventions: Conventions) -> tuple[Array, Array, Array, Array]:
    """Each row's largest size (127 if zero), the least and greatest right codes, and the unspecified rows."""
    rows = rows.astype("f8")
    largest = np.abs(rows).max(1, keepdims=True)
    largest[largest == 0] = 127
    unspecified = ~np.isfinite(largest) | (largest / 127 < F32_TINY)
    steps = np.where(unspecified, 0, rows / (largest / 127).astype("f4"))
    low, high = (np.clip(round_code(steps + e, conventions), -127, 127) for e in (-CODE_SLACK, CODE_SLACK))
    return largest, low, high, unspecified


class _Whole(Operator):
    def reference_bytes(self, p: Problem) -> int:
        return 48 * sum(tensor.size for tensor in p.tensors.values())


class QuantizeSymmetric(_Whole):
    """For each row, `scale_factor` is `max(abs(row)) / 127`, or 1 for a zero row, and `output` (s8) is the
    row over that f32 scale, to nearest; within 2^-12 of a tie, either neighbour. Rows that are not finite,
    or whose scale is subnormal, are unspecified."""

    name = "quantize_symmetric"
    inputs = {"input": FLOAT}
    outputs = ("output", "scale_factor")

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


class FullyConnected(_Product):
    """`input`, flattened to `[-1, K]`, times the transposed `weights` `[N, K]`, plus `bias` `[N]`, then the
    activation, which propagates NaN."""

    name = "fully_connected"
    inputs = {"input": FLOAT, "weights": FLOAT, "bias": FLOAT}
    attrs = ACTIVATION

    def infer(self, p: Problem) -> Tensor:
        require_rank("weights", p["weights"], 2)
        units, depth = p["weights"].shape
        require_shape("bias", p["bias"], units)
        require(depth and p["input"].size % depth == 0, "input must flatten to rows as long as the weights'")
        return p["input"].like((p["input"].size // depth, units))

    def golden(self, p: Problem, x: Arrays, conventions: Conventions) -> Expected:
        depth = p["weights"].width
        return _with_bias(p, depth, dot(x["input"].reshape(-1, depth), x["weights"]), x["bias"])


class FullyConnectedHybrid(FullyConnected):
    """`fully_connected` with weights whose zero point is 0: `quantize_symmetric` of the input, `matmul_s8`,
    `multiply_scale_factor` by the weights' scale, bias, activation."""

    name = "fully_connected_hybrid"
    inputs = {"input": ("f32",), "weights": ("qasymm8_signed",), "bias": ("f32",)}

    def infer(self, p: Problem) -> Tensor:
        require(p["weights"].zero_point == 0, "weights must have zero point 0")
        require(p["weights"].width < MAX_S8_DEPTH, "rows must be shorter than 2^17")
        return super().infer(p)

    def golden(self, p: Problem, x: Arrays, conventions: Conventions) -> Expected:
        largest, low, high, unspecified = _symmetric(x["input"].reshape(-1, p["weights"].width), conventions)
        weights, scale = x["weights"].astype("f8").T, largest / 127 * p["weights"].quantization[0]
        product = (low + high) / 2 @ weights * scale
        either_code = (high - low) / 2 @ np.abs(weights) * scale
        # The row's scale, the conversion of the sum and two products each round.
        error = either_code + gamma(4 + 2 * conventions.division_ulps) * (np.abs(product) + either_code)
        unspecified = unspecified | (scale < F32_TINY) | (np.abs(product) + error > F32_MAX)
        return _activated(p, product + x["bias"], error).unless(unspecified)


class Rnn(_Whole):
    """One step: the activation of `input @ weights.T + state @ recurrent_weights.T + bias` is the new
    state. `input` is `[B, I]`, `weights` `[U, I]`, `recurrent_weights` `[U, U]` and `state` `[B, U]`."""

    name = "rnn"
    inputs = dict.fromkeys(("input", "weights", "recurrent_weights", "bias", "state"), FLOAT)
    attrs = ACTIVATION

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
        return _with_bias(
            p, rows.shape[1], dot(rows, np.hstack([x["weights"], x["recurrent_weights"]])), x["bias"]
        )

    def operations(self, p: Problem) -> int:
        return 2 * p["output"].size * (p["input"].width + p["state"].width)


class TransposeConv(_Whole):
    """TensorFlow's `conv2d_transpose` of an NHWC `input` with `weights` `[O, H, W, I]`, plus `bias`. An
    output extent is `(n - 1) * stride + kernel` for valid. For same it is `n * stride`, and
    `max(kernel - stride, 0) // 2` are cropped at the start."""

    name = "transpose_conv"
    inputs = {"input": FLOAT, "weights": FLOAT, "bias": FLOAT}
    attrs = {"strides": Attribute(list[int]), "padding": Attribute(Literal["valid", "same"], "valid")}

    def infer(self, p: Problem) -> Tensor:
        require_rank("input", p["input"], 4)
        require_rank("weights", p["weights"], 4)
        (n, *image, depth), (filters, *kernel, _) = p["input"].shape, p["weights"].shape
        strides, same = p.attrs["strides"], p.attrs["padding"] == "same"
        require(len(strides) == 2 and min(strides) >= 1, "strides must be two steps of at least 1")
        require(min(kernel) >= 1, "the kernel must not be empty")
        require(p["weights"].width == depth, "weights must have the input's depth")
        require_shape("bias", p["bias"], filters)
        extents = [e * s if same else (e - 1) * s + k for e, s, k in zip(image, strides, kernel, strict=True)]
        require(min(extents) >= 0, "the output's extents must not be negative")
        return p["input"].like((n, *extents, filters))

    def golden(self, p: Problem, x: Arrays, conventions: Conventions) -> Expected:
        (n, h, w, depth), (filters, kh, kw, _) = p["input"].shape, p["weights"].shape
        (sh, sw), (_, height, width, _) = p.attrs["strides"], p["output"].shape
        canvas = (n, h * sh + kh, w * sw + kw, filters)
        sums = (np.zeros(canvas), np.zeros(canvas), np.full(canvas, np.inf))
        for i, j in np.ndindex(kh, kw):
            tap = dot(x["input"].reshape(n * h * w, depth), x["weights"][:, i, j])
            for whole, part, combine in zip(sums, tap, (np.add, np.add, np.minimum), strict=True):
                reached = whole[:, i : i + h * sh : sh, j : j + w * sw : sw]
                combine(reached, part.reshape(reached.shape), out=reached)
        top, left = (max(kh - sh, 0) // 2, max(kw - sw, 0) // 2) if p.attrs["padding"] == "same" else (0, 0)
        total, magnitude, finest = (whole[:, top : top + height, left : left + width] for whole in sums)
        return _with_bias(p, depth * -(-kh // sh) * -(-kw // sw), (total, magnitude, finest), x["bias"])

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
