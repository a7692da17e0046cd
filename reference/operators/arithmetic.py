"""Broadcasting arithmetic, comparison and selection, and the activations that are made of those."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Literal

import numpy as np

from .. import rescaling
from ..conventions import Conventions
from ..dtypes import ANY, FLOAT, INDEX, QUANTIZED, Array, bits, comparable, float_info, limits
from ..errors import require
from ..expected import Expected
from ..floats import widen
from ..flushing import below_normal, is_flushable, or_passed
from ..interval import Interval
from ..operator import Arrays, Attribute, Problem
from ..rescaling import Rescaling, centered
from ..rounding import f32, to_float
from ..tensor import Tensor
from .axes import broadcast_shape
from .bases import Binary, Elementwise, Unary, function_error
from .products import ACTIVATION

_ACTIVATED_RANGE = {"relu": (0, None), "relu6": (0, 6)}  # no infinity, which would make integers floats
_RELATIONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def _rounded(p: Problem, exact: Array) -> Expected:
    return to_float(exact, exact, p["output"].dtype)


def _activated(p: Problem, values: Array) -> Array:
    activation = p.attrs["activation"]
    return values if activation == "none" else np.clip(values, *_ACTIVATED_RANGE[activation])


def _or_subnormal(result: Expected, conventions: Conventions, *operands: Array) -> Expected:
    """A device that flushes takes a subnormal for zero when it compares, but may then select it as it is."""
    if not (conventions.flush_subnormals and is_flushable(result.low)):
        return result
    is_zero = below_normal(result.low)
    selected = (np.where(is_zero & below_normal(values), values, result.low) for values in operands)
    return replace(result, also=tuple(map(Expected.exactly, selected)))


class _Pair(Binary):
    family = "arithmetic"
    revision = 2

    def check_dtypes(self, p: Problem) -> None:
        require(p["x"].dtype == p["y"].dtype, "x and y must have one dtype")


class _Activated(_Pair):
    inputs = dict.fromkeys(("x", "y"), FLOAT + INDEX + QUANTIZED)
    later_dtypes = QUANTIZED
    attrs = ACTIVATION
    chosen_output = "quantization"
    operation: ClassVar[Callable[..., Any]]  # on arrays, and on intervals

    def of_codes(self, p: Problem, x: Array, y: Array) -> Rescaling:
        """The operands are centred."""
        signed_y = self.operation(0, y)
        return rescaling.total([(x, p["x"].quantization[0]), (signed_y, p["y"].quantization[0])], p["output"])

    def accepted(self, p: Problem, conventions: Conventions, *operands: Array) -> Expected:
        if p["output"].dtype in QUANTIZED:
            steps = self.of_codes(p, *map(centered, operands, p.inputs.values()))
            return steps.expected(p["output"], conventions, p.attrs["activation"])
        if p["output"].dtype in FLOAT and conventions.rounds_toward_zero:
            # A term that f64 loses still takes a truncated sum a step down.
            ends = self.operation(*map(Interval, operands))
            return to_float(_activated(p, ends.low), _activated(p, ends.high), p["output"].dtype)
        # f64 has more than twice the bits of f32, so its own rounding changes no float result.
        real = self.operation(*(values.astype("f8") for values in operands))
        if p["output"].dtype in FLOAT:
            return _rounded(p, _activated(p, real))
        wrapped = self.operation(*operands)
        result = Expected.exactly(_activated(p, wrapped))
        if not conventions.overflow_unspecified:
            return result
        least, greatest = (np.array(end, wrapped.dtype) for end in limits(p["output"].dtype))
        overflows = np.abs(real - wrapped) > greatest
        return result.unless(overflows).or_typically(_activated(p, np.where(real < 0, least, greatest)))


class Add(_Activated):
    """`x + y`, broadcast, then the activation, which propagates NaN. Integers wrap before it. Quantized
    tensors share their dtype, and each has its own scale and zero point."""

    name = "add"
    operation = operator.add


class Sub(_Activated):
    """`x - y`, and otherwise as `add`."""

    name = "sub"
    operation = operator.sub


class Mul(_Activated):
    """`x * y`, and otherwise as `add`."""

    name = "mul"
    operation = operator.mul

    def of_codes(self, p: Problem, x: Array, y: Array) -> Rescaling:
        return rescaling.product(x * y, p["x"].quantization[0] * p["y"].quantization[0], p["output"])


class _Extreme(_Pair):
    operation: ClassVar[np.ufunc]

    def accepted(self, p: Problem, conventions: Conventions, *operands: Array) -> Expected:
        extreme = self.operation(*map(comparable, operands)).astype(operands[0].dtype)
        return _or_subnormal(Expected.exactly(extreme), conventions, *operands)


class Minimum(_Extreme):
    """The lesser of `x` and `y`, broadcast. NaN in either gives NaN."""

    name = "minimum"
    operation = np.minimum


class Maximum(_Extreme):
    """The greater of `x` and `y`, broadcast. NaN in either gives NaN."""

    name = "maximum"
    operation = np.maximum


class SquaredDifference(_Pair):
    """`(x - y)^2`, broadcast. The difference comes first."""

    name = "squared_difference"

    def accepted(self, p: Problem, conventions: Conventions, *operands: Array) -> Expected:
        x, y = operands
        return (Interval(x) - y).square().expected(p["output"].dtype)


def _is_signalling(values: Array) -> Array:
    quiet_bit = 1 << (float_info(values.dtype).nmant - 1)
    return np.asarray(np.isnan(values) & (bits(values) & quiet_bit == 0))


class Pow(_Pair):
    """`x` to the power `y`, broadcast, with the special cases of C's `pow`. It is 1 if `x` is 1 or `y` is 0,
    even beside NaN, though a signalling one may give NaN. A finite negative `x` gives NaN unless `y` is whole
    or infinite."""

    name = "pow"
    ulps = 16  # as OpenCL allows

    def accepted(self, p: Problem, conventions: Conventions, *operands: Array) -> Expected:
        x, y = (values.astype("f8") for values in operands)
        is_one = (x == 1) | (y == 0) | ((x == -1) & np.isinf(y))
        # The signs are settled here, because numpy may take a square root for a power of 0.5.
        exact = np.power(np.abs(x), y)
        exact = np.where(np.signbit(x) & (np.floor(y / 2) * 2 + 1 == y) & (np.abs(y) < 2**24), -exact, exact)
        exact = np.where((x < 0) & np.isfinite(x) & (np.floor(y) != y), np.nan, exact)
        exact = np.where(is_one, 1.0, exact)
        error = np.where(is_one, 0.0, function_error(exact, self.ulps, conventions))
        result = to_float(*widen(exact, exact, error), p["output"].dtype)
        signalled = result.low.copy()
        signalled[_is_signalling(operands[0]) | _is_signalling(operands[1])] = np.nan
        return replace(result, also=(Expected.exactly(signalled),))


class Compare(_Pair):
    """A bool: whether `x` has that relation to `y`, broadcast. With NaN, only `"ne"` holds. The two zeros
    are equal."""

    name = "compare"
    inputs = dict.fromkeys(("x", "y"), FLOAT + INDEX)
    attrs = {"relation": Attribute(Literal["eq", "ne", "lt", "le", "gt", "ge"], "eq")}

    def infer(self, p: Problem) -> Tensor:
        return Tensor("bool", broadcast_shape(p["x"], p["y"]))

    def accepted(self, p: Problem, conventions: Conventions, *operands: Array) -> Expected:
        return Expected.exactly(_RELATIONS[p.attrs["relation"]](*map(comparable, operands)).view("u1"))


class Select(Elementwise):
    """`x` where `condition` is true, and else `y`; all three broadcast. It moves data, so every bit is kept,
    and `x` and `y` share their dtype and quantization."""

    name = "select"
    family = "arithmetic"
    revision = 2
    inputs = {"condition": ("bool",), "x": ANY, "y": ANY}
    main_input = "x"
    moves_data = True

    def check_dtypes(self, p: Problem) -> None:
        require(p["x"].like(()) == p["y"].like(()), "x and y must have one dtype and quantization")

    def golden(self, p: Problem, x: Arrays, conventions: Conventions) -> Expected:
        return Expected.moved(np.where(x["condition"] != 0, x["x"], x["y"]))


class _Rectifier(Unary):
    family = "arithmetic"
    revision = 2
    inputs = {"input": FLOAT + QUANTIZED}
    later_dtypes = QUANTIZED
    chosen_output = "quantization"


class Clamp(_Rectifier):
    """The input, limited to `low .. high`. The bounds are f32, and `low` is at most `high`. NaN stays NaN.
    ReLU has `low` = 0. A quantized output may have its own quantization."""

    name = "clamp"
    attrs = {"low": Attribute(float, -math.inf), "high": Attribute(float, math.inf)}

    def infer(self, p: Problem) -> Tensor:
        require(p.attrs["low"] <= p.attrs["high"], "low must be at most high, and neither may be NaN")
        return super().infer(p)

    def accepted(self, p: Problem, conventions: Conventions, *operands: Array) -> Expected:
        source, output, bounds = p["input"], p["output"], (f32(p.attrs["low"]), f32(p.attrs["high"]))
        if output.dtype in QUANTIZED:
            steps = rescaling.product(centered(operands[0], source), source.quantization[0], output)
            return rescaling.limited(steps, *bounds, output).expected(output, conventions)
        limited = np.clip(operands[0].astype("f8"), *bounds)
        return _or_subnormal(_rounded(p, limited), conventions, *operands)


class LeakyRelu(_Rectifier):
    """`x if x >= 0 else alpha * x`. `alpha` is a finite f32, and may be negative or above 1. A quantized
    output may have its own quantization."""

    name = "leaky_relu"
    attrs = {"alpha": Attribute(float, 0.01)}

    def infer(self, p: Problem) -> Tensor:
        require(math.isfinite(f32(p.attrs["alpha"])), "alpha must be finite")
        return super().infer(p)

    def accepted(self, p: Problem, conventions: Conventions, *operands: Array) -> Expected:
        source, output, alpha = p["input"], p["output"], f32(p.attrs["alpha"])
        if output.dtype in QUANTIZED:
            steps = rescaling.leaky(operands[0], source, int(np.sign(alpha)), abs(alpha), output)
            steps = rescaling.with_short_multiplier(steps, centered(operands[0], source))
            return steps.expected(output, conventions)
        x = operands[0].astype("f8")
        result = _rounded(p, np.where(x >= 0, x, x * alpha))
        return or_passed(result, operands[0], conventions)


OPERATORS = (
    Add(),
    Sub(),
    Mul(),
    Minimum(),
    Maximum(),
    SquaredDifference(),
    Pow(),
    Compare(),
    Select(),
    Clamp(),
    LeakyRelu(),
)
