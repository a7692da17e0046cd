"""The quantized operators that have no matrix product, as formulas of codes under each rule of `requantize`.

A step is one unit of the output's scale, counted from its zero point.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .conventions import Conventions
from .dtypes import STORAGE, Array, bits, half_away, limits
from .expected import Expected
from .requantize import (
    MANTISSA_RULES,
    MAX_MULTIPLIER,
    fixed_point_product,
    mantissa_and_shift,
    nearest_codes,
    scaled,
    to_codes,
    under_each_rule,
    union,
)
from .rounding import TIE_SLACK, f32
from .tensor import Tensor

ADD_SHIFT = 20  # bits by which the operands of a sum are widened
OVERFLOWING_STEPS = 2.0**30  # from here on, the left shift of a rule with a mantissa may leave s32
# Steps by which a runtime may stray for each unit of a multiplier: it folds the zero points into one f32
# constant, or keeps 20 bits of the multiplier, and codes reach 2^8.
FOLDED_ZERO_POINTS = 2.0**-12


class Rescaling(NamedTuple):
    """A result in steps."""

    real: Array
    whole: Callable[[str], Sequence[Array]]  # what one of the exact rules may give
    error: Array | float = 0.0  # of f32 arithmetic, besides the tie slack of the result itself
    drift: Array | float = 0.0  # of runtimes that follow no rule, which "any" accepts too

    def expected(self, output: Tensor, conventions: Conventions, activation: str = "none") -> Expected:
        error = (
            self.error + self.drift + FOLDED_ZERO_POINTS if conventions.requantize == "any" else self.error
        )

        def golden(one: Conventions) -> Expected:
            if one.requantize == "nearest":
                return codes_between(self.real - error, self.real + error, output, one, activation)
            results = (to_codes(steps, output, activation) for steps in self.whole(one.requantize))
            result = union([Expected.exactly(codes) for codes in results])
            if one.requantize in MANTISSA_RULES:
                return result.unless(np.abs(self.real) >= OVERFLOWING_STEPS)
            return result

        return under_each_rule(conventions, golden)


def codes_between(
    low: Array, high: Array, output: Tensor, conventions: Conventions, activation: str = "none"
) -> Expected:
    """The nearest codes of a range of real steps."""
    return union([nearest_codes(end, output, activation, conventions) for end in (low, high)])


def centered(codes: Array, tensor: Tensor) -> Array:
    return np.asarray(codes.astype("i8") - tensor.quantization[1])


def ratio(source: Tensor, output: Tensor) -> float:
    return source.quantization[0] / output.quantization[0]


def by_table(golden: Callable[[Array], Expected], codes: Array) -> Expected:
    """For a result that follows from one code: `golden` sees each of the 256 once."""
    table = golden(np.arange(256, dtype="u1").view(codes.dtype))
    return table.map(lambda entries: entries[bits(codes)])


def product(values: Array, scales: Array | float, output: Tensor) -> Rescaling:
    """Integers in units of `scales`. LiteRT forms the multiplier in f32, and LiteRT Micro in f64."""
    output_scale, _ = output.quantization
    multipliers = np.divide(scales, output_scale), np.asarray(np.float32(scales) / np.float32(output_scale))

    def whole(rule: str) -> list[Array]:
        return [scaled(values, multiplier.astype("f8"), rule) for multiplier in multipliers]

    return Rescaling(values * multipliers[0], whole)


def leaky(codes: Array, source: Tensor, slopes: Array | int, slope_scale: float, output: Tensor) -> Rescaling:
    """Negative values are multiplied by `slopes`, which are integers in units of `slope_scale`."""
    values, (scale, _) = centered(codes, source), source.quantization
    is_negative = values < 0
    scales = np.where(is_negative, scale * slope_scale, scale)
    return product(np.where(is_negative, values * slopes, values), scales, output)


def limited(steps: Rescaling, low: float, high: float, output: Tensor) -> Rescaling:
    """Within real bounds. The exact rules divide those by the scale in f32, and round half away from zero."""
    bounds = np.clip(np.array([low, high]) / output.quantization[0], -512, 512)
    whole_bounds = half_away(bounds.astype("f4").astype("f8"))

    def whole(rule: str) -> list[Array]:
        return [np.clip(each, *whole_bounds) for each in steps.whole(rule)]

    return steps._replace(real=np.clip(steps.real, *bounds), whole=whole)


def converted(codes: Array, source: Tensor, output: Tensor) -> Rescaling:
    """To another quantization."""
    values, multiplier = centered(codes, source), ratio(source, output)
    return Rescaling(values * multiplier, lambda rule: [scaled(values, multiplier, rule)])


def in_quantization(
    codes: Array, source: Tensor, output: Tensor, conventions: Conventions, activation: str = "none"
) -> Expected:
    """The accepted results of `converted`."""
    return by_table(
        lambda each: converted(each, source, output).expected(output, conventions, activation), codes
    )


def with_short_multiplier(steps: Rescaling, values: Array) -> Rescaling:
    """XNNPACK's unary kernels multiply the centred `values` by a whole number of 256ths."""
    in_256ths = 256 * steps.real / np.where(values == 0, 1, values)
    return steps._replace(drift=np.abs(values * (np.rint(in_256ths) - in_256ths)) / 256)


def joined(codes: Array, source: Tensor, output: Tensor) -> Rescaling:
    """The same for an input of `concat`, which LiteRT rescales in f32 whatever its rule is elsewhere."""
    plain, (scale, zero_point) = converted(codes, source, output), source.quantization
    multiplier = np.float32(min(scale * f32(1 / output.quantization[0]), MAX_MULTIPLIER))

    def whole(rule: str) -> Sequence[Array]:
        if rule not in MANTISSA_RULES:
            return plain.whole(rule)
        return [half_away(codes.astype("f4") * multiplier - np.float32(zero_point) * multiplier)]

    return plain._replace(whole=whole)


def total(terms: Sequence[tuple[Array, float]], output: Tensor) -> Rescaling:
    """Of centred codes, each with its scale."""
    output_scale, _ = output.quantization
    multipliers = [scale / output_scale for _, scale in terms]
    parts = [values * multiplier for (values, _), multiplier in zip(terms, multipliers, strict=True)]
    real = np.asarray(sum(parts))

    def whole(rule: str) -> list[Array]:
        if rule == "f64_half_away":
            return [half_away(real)]
        if rule == "f32":
            in_f32 = (values.astype("f4") * np.float32(scale / output_scale) for values, scale in terms)
            return [np.rint(np.nan_to_num(sum(in_f32)))]
        common = 2 * max(scale for _, scale in terms)
        aligned = sum(scaled(values << ADD_SHIFT, scale / common, rule) for values, scale in terms)
        return [scaled(np.asarray(aligned), common / (output_scale * 2**ADD_SHIFT), rule)]

    # Terms may cancel, so their own roundings count.
    error = TIE_SLACK * (sum(map(np.abs, parts)) - np.abs(real))
    return Rescaling(real, whole, error, FOLDED_ZERO_POINTS * sum(multipliers))


def mean(sums: Array, counts: Array | int, source: Tensor, output: Tensor) -> Rescaling:
    """Of centred codes."""
    multiplier = ratio(source, output)

    def whole(rule: str) -> list[Array]:
        if rule not in MANTISSA_RULES:
            return [scaled(sums, np.asarray(multiplier / counts), rule)]
        # The mantissa itself is divided, after as long a left shift as keeps it within 31 bits.
        mantissa, shift = mantissa_and_shift(multiplier)
        room = np.minimum(np.frexp(counts)[1].astype("i8") - 1, np.minimum(31 + shift, 32))
        return [fixed_point_product(sums, (mantissa << room) // counts, shift - room, rule)]

    return Rescaling(sums * multiplier / counts, whole)


def with_whole_bias(steps: Rescaling, count: int, source: Tensor, output: Tensor) -> Rescaling:
    """LiteRT's optimized mean of planes rescales the stored codes and the zero point, and rounds each."""
    multiplier = ratio(source, output)
    bias = source.quantization[1] * multiplier
    first_of_two_steps = min(multiplier / count, 0.25)
    return steps._replace(drift=abs(round(bias) - bias) + first_of_two_steps)


def window_mean(sums: Array, counts: Array, source: Tensor, output: Tensor) -> Rescaling:
    """As `mean`, but under one quantization the rules with a mantissa divide the codes as they are stored."""
    plain, (_, zero_point) = mean(sums, counts, source, output), source.quantization
    if source.quantization != output.quantization:
        return plain

    def whole(rule: str) -> Sequence[Array]:
        if rule not in MANTISSA_RULES:
            return plain.whole(rule)
        return [half_away((sums + zero_point * counts) / counts) - zero_point]

    return plain._replace(whole=whole)


def with_function_codes(result: Expected, output: Tensor, conventions: Conventions) -> Expected:
    """Widened by the codes that a table-driven kernel declares."""
    steps, (least, most) = conventions.function_codes, limits(output.dtype)
    low, high = result.low.astype("i8") - steps, result.high.astype("i8") + steps
    low, high = (np.clip(end, least, most).astype(STORAGE[output.dtype]) for end in (low, high))
    return replace(result, low=low, high=high)
