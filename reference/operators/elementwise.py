"""Operators that work on each element alone."""

from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np

from ..conventions import Conventions
from ..dtypes import ANY, F32_TINY, FLOAT, INTEGER, QUANTIZED, S32, STORAGE, Array
from ..errors import require
from ..expected import Expected, elementwise
from ..operator import Arrays, Attribute, Operator, Problem
from ..rounding import (
    TIE_SLACK,
    UNIT_ROUNDOFF,
    dequantize,
    f32,
    is_power_of_two,
    leaves_f32,
    to_float,
    to_integer,
    to_quantized,
    ulp,
    widen,
)
from ..tensor import Tensor
from .axes import broadcast_shape, require_shape


def convert(values: Array, source: Tensor, target: Tensor, conventions: Conventions) -> Expected:
    """A saturating cast."""
    if source.dtype in QUANTIZED:
        values = dequantize(values, source).astype("f4")
    elif source.dtype == "bool":
        values = (values != 0).astype("u1")
    if target.dtype == "bool":
        return Expected.exactly((values != 0).astype("u1"))
    if target.dtype in FLOAT:
        rounded = values.astype("f4").astype(STORAGE[target.dtype])
        return Expected(rounded, rounded, "signed" if source.dtype in FLOAT else "value")
    if target.dtype in INTEGER:
        return to_integer(np.trunc(values.astype("f8")), target.dtype, conventions)
    exact = is_power_of_two(source.quantization[0]) and is_power_of_two(target.quantization[0])
    return to_quantized(values.astype("f4").astype("f8"), target, conventions, 0 if exact else TIE_SLACK)


class _Broadcasting(Operator):
    def operands(self, p: Problem, x: Arrays, index: tuple[int, ...]) -> dict[str, Array]:
        return {name: np.broadcast_to(values, p["output"].shape)[index] for name, values in x.items()}


class Cast(Operator):
    """Converts to the output's dtype; a quantized input is first dequantized in f32. To a float: nearest,
    ties to even. To an integer: toward zero, then saturate, and NaN gives 0; `"wrap"` keeps the low bits,
    between integers only. To bool: 1 unless zero. To quantized: `x / scale` to nearest, ties to even, plus
    the zero point, saturated; NaN gives the zero point."""

    name = "cast"
    inputs = {"input": ANY}
    attrs = {"overflow": Attribute(Literal["saturate", "wrap"], "saturate")}
    chosen_output = "type"

    def infer(self, p: Problem) -> Tensor:
        return p["input"].like(p["input"].shape)

    def check_outputs(self, p: Problem) -> None:
        integers = p["input"].dtype in INTEGER and p["output"].dtype in INTEGER
        require(integers or p.attrs["overflow"] != "wrap", "wrap is valid only from integer to integer")

    def golden(self, p: Problem, x: Arrays, conventions: Conventions) -> Expected:
        output = p["output"]
        if p.attrs["overflow"] == "wrap":
            mask, storage = 256**output.itemsize - 1, STORAGE[output.dtype]
            low_bits = f"u{output.itemsize}"
            return elementwise(
                lambda v: Expected.exactly((v.astype("i8") & mask).astype(low_bits).view(storage)), x["input"]
            )
        return elementwise(lambda values: convert(values, p["input"], output, conventions), x["input"])


class MultiplyScaleFactor(Operator):
    """`output[r, c] = input[r, c] * scale_factor[r] * multiplier`, in `scale_factor`'s dtype. The products
    are taken in f32, in any order. An `input` of rank 1 is one row."""

    name = "multiply_scale_factor"
    inputs = {"input": S32, "scale_factor": FLOAT}
    attrs = {"multiplier": Attribute(float, 1.0)}

    def infer(self, p: Problem) -> Tensor:
        shape = p["input"].shape
        require(len(shape) in (1, 2), "input must have rank 1 or 2")
        require_shape("scale_factor", p["scale_factor"], shape[0] if len(shape) == 2 else 1)
        return p["scale_factor"].like(shape)

    def golden(self, p: Problem, x: Arrays, conventions: Conventions) -> Expected:
        multiplier = f32(p.attrs["multiplier"])
        first_product = 0 if is_power_of_two(multiplier) else UNIT_ROUNDOFF * (1 + 2 * UNIT_ROUNDOFF)
        # Whole numbers up to 2^31 cannot take factors of moderate size out of f32's range.
        sizes = np.abs(np.append(x["scale_factor"].astype("f8"), multiplier))
        extreme = ((sizes > 2.0**40) | (sizes < 2.0**-40)).any()

        def scaled(values: Array, scale: Array) -> Expected:
            values, scale = values.astype("f8"), scale.astype("f8")
            exact = values * scale * multiplier
            conversion = np.where(values.astype("f4") == values, 0, UNIT_ROUNDOFF)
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


class Neg(Operator):
    """`-x`. Integers wrap, and floats flip their sign, that of zero too."""

    name = "neg"
    inputs = {"input": (*FLOAT, "s16", "s32")}

    def infer(self, p: Problem) -> Tensor:
        return p["input"].like(p["input"].shape)

    def golden(self, p: Problem, x: Arrays, conventions: Conventions) -> Expected:
        negated = np.asarray(np.negative(x["input"]))
        return Expected(negated, negated, "signed" if p["input"].dtype in FLOAT else "value")


class Prelu(_Broadcasting):
    """`x if x >= 0 else alpha * x`, broadcast. A quantized output may have its own quantization."""

    name = "prelu"
    inputs = {"input": FLOAT + QUANTIZED, "alpha": FLOAT + QUANTIZED}
    chosen_output = "quantization"

    def infer(self, p: Problem) -> Tensor:
        alike = (p["input"].dtype in FLOAT) == (p["alpha"].dtype in FLOAT)
        require(alike, "input and alpha must both be float or both be quantized")
        return p["input"].like(broadcast_shape(p["input"], p["alpha"]))

    def golden(self, p: Problem, x: Arrays, conventions: Conventions) -> Expected:
        def activated(values: Array, alpha: Array) -> Expected:
            real = dequantize(values, p["input"])
            real = np.where(real >= 0, real, real * dequantize(alpha, p["alpha"]))
            if p["output"].dtype in FLOAT:
                return to_float(real, real, p["output"].dtype)
            return to_quantized(real, p["output"], conventions).unless(leaves_f32(real))

        result = elementwise(activated, x["input"], x["alpha"])
        if conventions.flush_subnormals and p["input"].dtype == "f32":
            # A subnormal then compares as zero, and so may be selected as it is.
            kept = np.where(np.abs(x["input"]) < F32_TINY, x["input"], result.low)
            return replace(result, also=(Expected.exactly(kept),))
        return result


class Div(_Broadcasting):
    """`x / y`, broadcast, and correctly rounded unless the device declares otherwise."""

    name = "div"
    inputs = {"x": FLOAT, "y": FLOAT}

    def infer(self, p: Problem) -> Tensor:
        return p["x"].like(broadcast_shape(p["x"], p["y"]))

    def golden(self, p: Problem, x: Arrays, conventions: Conventions) -> Expected:
        def quotient(a: Array, b: Array) -> Expected:
            low = high = a.astype("f8") / b.astype("f8")
            if conventions.division_ulps > 0.5:
                # Rounding the ends adds the last half ulp.
                low, high = widen(low, high, ulp(low) * (conventions.division_ulps - 0.5))
            return replace(to_float(low, high, p["output"].dtype), compare="signed")

        return elementwise(quotient, x["x"], x["y"])


class _Logical(_Broadcasting):
    function: ClassVar[np.ufunc]
    inputs = {"x": ("bool",), "y": ("bool",)}

    def infer(self, p: Problem) -> Tensor:
        first, last = (list(p.inputs.values())[i] for i in (0, -1))
        return Tensor("bool", broadcast_shape(first, last))

    def golden(self, p: Problem, x: Arrays, conventions: Conventions) -> Expected:
        truth = self.function(*(values != 0 for values in x.values()))
        return Expected.exactly(np.asarray(truth).view("u1"))


class LogicalAnd(_Logical):
    """1 where both bytes are non-zero, else 0; broadcast."""

    name = "logical_and"
    function = np.logical_and


class LogicalOr(_Logical):
    """1 where either byte is non-zero, else 0; broadcast."""

    name = "logical_or"
    function = np.logical_or


class LogicalNot(_Logical):
    """1 where the byte is zero, else 0."""

    name = "logical_not"
    inputs = {"input": ("bool",)}
    function = np.logical_not


OPERATORS = (Cast(), MultiplyScaleFactor(), Neg(), Prelu(), Div(), LogicalAnd(), LogicalOr(), LogicalNot())
