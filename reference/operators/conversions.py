"""Operators that change the type of each element."""

from dataclasses import replace
from typing import Literal

import numpy as np

from ..conventions import Conventions
from ..dtypes import ANY, F32_MAX, F32_TINY, FLOAT, INTEGER, QUANTIZED, S32, STORAGE, Array
from ..errors import require
from ..expected import Expected, elementwise
from ..floats import from_integers, round_ends, widen
from ..operator import Arrays, Attribute, Operator, Problem
from ..rescaling import centered, converted, with_short_multiplier
from ..rounding import (
    CODE_SLACK,
    TIE_SLACK,
    UNIT_ROUNDOFF,
    dequantize,
    f32,
    gamma,
    is_power_of_two,
    leaves_f32,
    round_code,
    rounded_codes,
    to_float,
    to_integer,
    to_quantized,
)
from ..tensor import Tensor
from .axes import require_shape


def _tie_slack(conventions: Conventions, *scales: float) -> float:
    """Powers of two round nothing, but runtimes still differ on ties."""
    return 0 if all(map(is_power_of_two, scales)) and conventions.requantize != "any" else TIE_SLACK


def convert(values: Array, source: Tensor, target: Tensor, conventions: Conventions) -> Expected:
    """A saturating cast."""
    if source.dtype in QUANTIZED and target.dtype in QUANTIZED and conventions.requantize != "nearest":
        steps = with_short_multiplier(converted(values, source, target), centered(values, source))
        return steps.expected(target, conventions)
    if source.dtype in QUANTIZED:
        return _from_product(dequantize(values, source), source, target, conventions)
    return _from_numbers(values, source, target, conventions)


def _from_product(exact: Array, source: Tensor, target: Tensor, conventions: Conventions) -> Expected:
    """Of dequantized values, which are first rounded to f32."""
    result = _from_numbers(exact.astype("f4"), source, target, conventions)
    if not conventions.rounds_toward_zero:
        return result
    ends = (_from_numbers(end, source, target, conventions) for end in round_ends(exact, exact, "f32"))
    return replace(result, also=(*result.also, *ends))


def _from_numbers(values: Array, source: Tensor, target: Tensor, conventions: Conventions) -> Expected:
    if source.dtype == "bool":
        values = (values != 0).astype("u1")
    is_integer = values.dtype.kind in "iu"
    if target.dtype == "bool":
        return Expected.exactly((values != 0).astype("u1"))
    if target.dtype in INTEGER:
        return to_integer(values if is_integer else np.trunc(values.astype("f8")), target.dtype, conventions)
    if target.dtype in FLOAT and is_integer and values.itemsize > 2:  # f32 may not hold it
        real = from_integers(values)
        return to_float(real, real, target.dtype)
    if target.dtype in FLOAT:
        rounded = values.astype("f4").astype(STORAGE[target.dtype])
        return Expected(rounded, rounded, "signed" if source.dtype in FLOAT else "value")
    slack = _tie_slack(conventions, source.quantization[0], target.quantization[0])
    return to_quantized(values.astype("f4").astype("f8"), target, conventions, slack)


def _convert_by_channel(values: Array, source: Tensor, target: Tensor, conventions: Conventions) -> Expected:
    scales, zero_points = (source if source.per_channel else target).channel_quantization
    slack = _tie_slack(conventions, *scales.flat)

    def dequantized(codes: Array, scale: Array, zero_point: Array) -> Expected:
        return _from_product((codes - zero_point) * scale, source, target, conventions)

    def quantized(real: Array, scale: Array, zero_point: Array) -> Expected:
        return rounded_codes(real.astype("f8") / scale, zero_point, target.dtype, conventions, slack)

    return elementwise(dequantized if source.per_channel else quantized, values, scales, zero_points)


class _Conversion(Operator):
    family = "conversions"


class Cast(_Conversion):
    """Converts to the output's dtype; a quantized input is first dequantized in f32. To a float: nearest,
    ties to even, directly or through f32. To an integer: toward zero, then saturate, and NaN gives 0;
    `"wrap"` keeps the low bits, and is valid only between integers. To bool: 1 unless zero. To quantized:
    `x / scale` to nearest, ties to even, plus the zero point, saturated; NaN gives the zero point. A tensor
    with scales by channel converts only to or from a float, and as the output it has no scale of 0."""

    name = "cast"
    inputs = {"input": ANY}
    attrs = {"overflow": Attribute(Literal["saturate", "wrap"], "saturate")}
    chosen_output = "type"
    per_channel_inputs = ("input",)
    per_channel_outputs = ("output",)

    def infer(self, p: Problem) -> Tensor:
        return p["input"].like(p["input"].shape)

    def check_outputs(self, p: Problem) -> None:
        integers = p["input"].dtype in INTEGER and p["output"].dtype in INTEGER
        require(integers or p.attrs["overflow"] != "wrap", "wrap is valid only from integer to integer")
        source, target = p["input"], p["output"]
        if source.per_channel or target.per_channel:
            has_float = source.dtype in FLOAT or target.dtype in FLOAT
            require(has_float, "a tensor with scales by channel converts only to or from a float")
            require(target.channel_quantization[0].all(), "output must have no scale of 0")

    def golden(self, p: Problem, x: Arrays, conventions: Conventions) -> Expected:
        output = p["output"]

        def low_bits(values: Array) -> Expected:
            # Unlike a conversion to a signed type, one to an unsigned type is modular on every CPU.
            return Expected.exactly(values.astype(f"u{output.itemsize}").view(STORAGE[output.dtype]))

        if p.attrs["overflow"] == "wrap":
            return elementwise(low_bits, x["input"])
        if p["input"].per_channel or output.per_channel:
            return _convert_by_channel(x["input"], p["input"], output, conventions)
        return elementwise(lambda values: convert(values, p["input"], output, conventions), x["input"])


class MultiplyScaleFactor(_Conversion):
    """`output[r, c] = input[r, c] * scale_factor[r] * multiplier`, in `scale_factor`'s dtype. The products
    are taken in f32, in any order. `scale_factor` is `[rows]`, and an `input` of rank 1 is one row."""

    name = "multiply_scale_factor"
    inputs = {"input": S32, "scale_factor": FLOAT}
    attrs = {"multiplier": Attribute(float, 1.0)}
    flat_tensors = ("scale_factor",)

    def infer(self, p: Problem) -> Tensor:
        shape = p["input"].shape
        require(len(shape) in (1, 2), "input must have rank 1 or 2")
        require_shape("scale_factor", p["scale_factor"], shape[0] if len(shape) == 2 else 1)
        return p["scale_factor"].like(shape)

    def golden(self, p: Problem, x: Arrays, conventions: Conventions) -> Expected:
        multiplier = f32(p.attrs["multiplier"])
        unit = UNIT_ROUNDOFF * (2 if conventions.rounds_toward_zero else 1)
        first_product = 0 if is_power_of_two(multiplier) else unit * (1 + 2 * unit)
        # Whole numbers up to 2^31 cannot take factors of moderate magnitude out of f32's range.
        factors = np.abs(np.append(x["scale_factor"].astype("f8"), multiplier))
        extreme = ((factors > 2.0**40) | (factors < 2.0**-40)).any()

        def scaled(values: Array, scale: Array) -> Expected:
            values, scale = values.astype("f8"), scale.astype("f8")
            exact = values * scale * multiplier
            conversion = np.where(values.astype("f4") == values, 0, unit)
            error = np.abs(exact) * (conversion + first_product)
            result = to_float(*widen(exact, exact, error), p["output"].dtype)
            if not extreme:
                return result
            products = (values * scale, values * multiplier, scale * multiplier)
            return result.unless(np.logical_or.reduce([leaves_f32(product) for product in products]))

        return elementwise(scaled, x["input"], x["scale_factor"][:, None])

    def operands(self, p: Problem, x: Arrays, index: tuple[int, ...]) -> dict[str, Array]:
        return {
            "input": x["input"][index],
            "scale_factor": x["scale_factor"][index[0] if len(index) == 2 else 0],
        }


class QuantizeDynamic(_Conversion):
    """ONNX's `DynamicQuantizeLinear`. With `low .. high` as the range of the input and 0, `scale` (f32) is
    `(high - low) / 255`, `zero_point` (u8) is `-low / scale` to nearest, and `output` (u8) is `x / scale` to
    nearest, plus the zero point, saturated. The first two have rank 0. Within 2^-12 of a tie, either
    neighbour is right. Where `low` is `high`, the zero point is 0 and the scale is 1, or as ONNX has it,
    1/255 or 0. An input whose range is not finite, or whose scale is subnormal, is unspecified."""

    name = "quantize_dynamic"
    revision = 2
    inputs = {"input": ("f32",)}
    outputs = ("output", "scale", "zero_point")
    flat_tensors = ("scale", "zero_point")

    def infer(self, p: Problem) -> dict[str, Tensor]:
        return {
            "output": Tensor("u8", p["input"].shape),
            "scale": Tensor("f32", ()),
            "zero_point": Tensor("u8", ()),
        }

    def golden(self, p: Problem, x: Arrays, conventions: Conventions) -> dict[str, Expected]:
        low, high = float(x["input"].min(initial=0)), float(x["input"].max(initial=0))
        scale = (high - low) / 255 or 1.0
        if not (scale >= F32_TINY and high - low <= F32_MAX):
            anything = {name: np.zeros(t.shape, STORAGE[t.dtype]) for name, t in p.outputs.items()}
            return {name: Expected.exactly(zeros).unless(np.array(True)) for name, zeros in anything.items()}

        def nearest(values: Array, zero_points: Expected) -> Expected:
            steps = values.astype("f8") / scale
            least = round_code(steps - CODE_SLACK, conventions) + zero_points.low
            most = round_code(steps + CODE_SLACK, conventions) + zero_points.high
            least, most = (np.asarray(np.clip(end, 0, 255).astype("u1")) for end in (least, most))
            return Expected(least, most)

        zero_points = nearest(np.array(-low), Expected.exactly(np.array(0)))
        # The difference may be rounded, and so may 1/255.
        error = (gamma(2) + 2 * UNIT_ROUNDOFF * (conventions.division_ulps - 0.5)) * scale
        scales = Expected.around(np.array(scale), error, "f32")
        if low == high:
            scales = Expected.exactly(np.array(1, "f4"))
            scales = replace(scales, also=tuple(Expected.exactly(np.array(s, "f4")) for s in (1 / 255, 0)))
        codes = elementwise(lambda values: nearest(values, zero_points), x["input"])
        return {"output": codes, "scale": scales, "zero_point": zero_points}


OPERATORS = (Cast(), MultiplyScaleFactor(), QuantizeDynamic())
