"""From exact integer accumulators to codes, under each rule of `Conventions.requantize`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
from msgspec import structs

from .conventions import EXACT_RULES, Conventions
from .dtypes import STORAGE, Array, half_away, limits
from .expected import Expected, by_blocks
from .rounding import TIE_SLACK, f32, round_code
from .tensor import Tensor

ACTIVATED_RANGE = {"none": (-np.inf, np.inf), "relu": (0, np.inf), "relu6": (0, 6)}
MANTISSA_RULES = ("two_step", "two_step_half_up", "one_step")
MAX_MULTIPLIER = 2.0**30 - 0.5  # the greatest mantissa at the greatest shift; any accumulator but 0 saturates
S32_MIN, S32_MAX = limits("s32")
REQUANTIZED_BLOCK = 1 << 16  # elements, whose temporaries stay in the cache


def mantissa_and_shift(multiplier: Array | float) -> tuple[Array, Array]:
    """`multiplier` is about `mantissa * 2^(shift - 31)`. One below 2^-32 becomes 0."""
    fraction, exponent = np.frexp(np.minimum(multiplier, MAX_MULTIPLIER))
    mantissa = half_away(fraction * 2.0**31).astype("i8")
    carry = mantissa >> 31
    mantissa, shift = mantissa >> carry, exponent + carry
    return np.where(shift < -31, 0, mantissa), np.where(shift < -31, 0, shift)


def shift_half_up(values: Array, shift: Array | int) -> Array:
    return np.asarray((values + ((1 << shift) >> 1)) >> shift)


def shift_half_away(values: Array, shift: Array | int) -> Array:
    return shift_half_up(values - ((values < 0) & (shift > 0)), shift)


def fixed_point_product(values: Array, mantissa: Array, shift: Array, rule: str) -> Array:
    """Of s32 values held in s64, under one of `MANTISSA_RULES`. A left shift saturates."""
    if rule == "one_step":
        return shift_half_up(values * mantissa, 31 - shift)
    if np.any(shift > 0):
        values = np.clip(values << np.maximum(shift, 0), S32_MIN, S32_MAX)
    high_product = shift_half_up(values * mantissa, 31)
    shift_right = shift_half_away if rule == "two_step" else shift_half_up
    return shift_right(high_product, np.maximum(-shift, 0))


def scaled(values: Array, multiplier: Array | float, rule: str) -> Array:
    """s32 values times f64 multipliers, as the whole numbers in s64 that one of `EXACT_RULES` gives."""
    if rule in MANTISSA_RULES:
        return fixed_point_product(values.astype("i8", copy=False), *mantissa_and_shift(multiplier), rule)
    multiplier = np.minimum(multiplier, MAX_MULTIPLIER)
    if rule == "f32":
        return np.asarray(np.rint(values.astype("f4") * multiplier.astype("f4")).astype("i8"))
    return half_away(values * multiplier).astype("i8")


def leaves_s32(values: Array) -> Array:
    return np.asarray((values < S32_MIN) | (values > S32_MAX))


def code_range(output: Tensor, activation: str = "none") -> tuple[int, int]:
    """The least and greatest code after the activation, whose bounds are divided by the scale in f32."""
    (scale, zero_point), (least, most) = output.quantization, limits(output.dtype)
    steps = [min(max(f32(bound / scale), -256), 256) for bound in ACTIVATED_RANGE[activation]]
    low, high = half_away(np.array(steps)) + zero_point
    return max(int(low), least), min(int(high), most)


def to_codes(steps: Array, output: Tensor, activation: str = "none") -> Array:
    """Whole steps of the output's scale, plus its zero point, held within `code_range`."""
    codes = np.clip(steps + output.quantization[1], *code_range(output, activation))
    return np.asarray(codes.astype(STORAGE[output.dtype]))


def nearest_codes(steps: Array, output: Tensor, activation: str, conventions: Conventions) -> Expected:
    """For real steps of the output's scale. Near a tie, both neighbours are right."""
    scale, zero_point = output.quantization
    steps = np.clip(steps, *(np.clip(bound / scale, -512, 512) for bound in ACTIVATED_RANGE[activation]))
    slack = np.abs(steps) * TIE_SLACK

    def codes(end: Array) -> Array:
        if conventions.zero_point_first:
            rounded = round_code((end + zero_point).astype("f4").astype("f8"), conventions)
        else:
            rounded = round_code(end, conventions) + zero_point
        return np.asarray(np.clip(rounded, *limits(output.dtype)).astype(STORAGE[output.dtype]))

    return Expected(codes(steps - slack), codes(steps + slack))


def union(alternatives: Sequence[Expected]) -> Expected:
    """Of ranges of codes. Rules give neighbouring codes, so the range that spans them holds no other."""
    low = reduce(np.minimum, (one.low for one in alternatives))
    high = reduce(np.maximum, (one.high for one in alternatives))
    masks = (one.unspecified for one in alternatives if one.unspecified is not None)
    return reduce(Expected.unless, masks, replace(alternatives[0], low=low, high=high))


def under_each_rule(
    conventions: Conventions, golden: Callable[[Conventions], Expected], one_scale_product: bool = False
) -> Expected:
    """`golden` under the declared rule. For "any", under every other rule and, if the multiplier holds just
    one product of two scales, with that product in f64 and in f32."""
    if conventions.requantize != "any":
        return golden(conventions)
    products = {conventions.f32_scale_product, False, one_scale_product}
    choices = [
        structs.replace(conventions, requantize=rule, f32_scale_product=in_f32)
        for rule in EXACT_RULES
        for in_f32 in products
    ]
    return union([golden(one) for one in (structs.replace(conventions, requantize="nearest"), *choices)])


def multiplier_of(scale_product: Array | float, output: Tensor, conventions: Conventions) -> Array:
    """`scale_product` is that of two f32 scales, which f64 holds exactly."""
    product = np.asarray(scale_product, "f8")
    if conventions.f32_scale_product and conventions.requantize != "nearest":
        product = product.astype("f4").astype("f8")
    return np.asarray(product / output.quantization[0])


def requantized(
    accumulators: Array,
    scale_product: Array | float,
    output: Tensor,
    activation: str,
    conventions: Conventions,
) -> Expected:
    """The codes of s64 accumulators in units of `scale_product`: one number, or one for each column.

    An element is unspecified if its accumulator leaves s32 or, under a rule with a mantissa, if it does so
    when it is shifted left. Kernels wrap or saturate there.
    """
    products = np.ravel(scale_product)

    def block(rows: Array) -> Expected:
        def golden(one: Conventions) -> Expected:
            multiplier = multiplier_of(products, output, one)
            if one.requantize == "nearest":
                return nearest_codes(rows * multiplier, output, activation, one)
            result = Expected.exactly(to_codes(scaled(rows, multiplier, one.requantize), output, activation))
            if one.requantize in MANTISSA_RULES and (shift := mantissa_and_shift(multiplier)[1]).max() > 0:
                return result.unless(leaves_s32(rows << np.maximum(shift, 0)))
            return result

        return under_each_rule(conventions, golden, products.size == 1)

    if not accumulators.size:
        return Expected.exactly(np.empty(accumulators.shape, STORAGE[output.dtype]))
    rows = np.clip(accumulators, S32_MIN, S32_MAX).reshape(-1, products.size)
    result = by_blocks(lambda some: block(rows[some]), len(rows), products.size, REQUANTIZED_BLOCK)
    return result.map(lambda array: array.reshape(accumulators.shape)).unless(leaves_s32(accumulators))
