"""From real-valued bounds, held in f64, to the accepted values of an output type."""

import ctypes
import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from .conventions import Conventions
from .dtypes import F32_MAX, F32_TINY, STORAGE, Array, is_float, limits
from .expected import Expected
from .floats import round_ends
from .precision import precision
from .tensor import Tensor

UNIT_ROUNDOFF = 2.0**-24
TIE_SLACK = 2.0**-21
CODE_SLACK = 2.0**-12  # in steps, where the scale is computed too


def gamma(roundings: float) -> float:
    """The relative error that so many roundings can add up to."""
    held = precision()
    if held.is_half:  # where the usual bound has no meaning from 2,048 roundings on
        return math.expm1(min(roundings * held.unit, 100))
    return roundings * held.unit / (1 - roundings * held.unit)


def f32(value: float) -> float:
    return ctypes.c_float(value).value  # as numpy rounds, but silent on overflow, and far quicker


def scale_in_f32(scale: float | Iterable[float]) -> float | tuple[float, ...]:
    return tuple(map(f32, scale)) if isinstance(scale, Iterable) else f32(scale)


def is_power_of_two(value: float) -> bool:
    return bool(abs(np.frexp(value)[0]) == 0.5)


def ulp(values: Array) -> Array:
    """The spacing of the arithmetic's values at each magnitude; 0 at zero, infinity and NaN."""
    spacing = np.ldexp(1.0, np.maximum(np.frexp(values)[1] - precision().bits, precision().least_exponent))
    return np.where(np.isfinite(values) & (values != 0), spacing, 0.0)


def divided(low: Array, high: Array, count: int | Array, conventions: Conventions) -> tuple[Array, Array]:
    """Bounds, before the last rounding, of one division by `count` or one product with 1/count."""
    unrounded = 1 / np.array([count, np.asarray(count, "f8").astype(precision().storage)], "f8")
    reciprocals = np.concatenate([unrounded, unrounded.astype(precision().storage)])
    least, most = reciprocals.min(0), reciprocals.max(0)
    if conventions.division_ulps > 0.5:
        slack = 2 * precision().unit * conventions.division_ulps
        least, most = np.minimum(least, (1 - slack) / count), np.maximum(most, (1 + slack) / count)
    return (
        np.minimum(np.minimum(low * least, low * most), low / count),
        np.maximum(np.maximum(high * least, high * most), high / count),
    )


def to_float(low: Array, high: Array, dtype: str) -> Expected:
    return Expected(*round_ends(low, high, dtype))


def leaves_f32(values: Array) -> Array:
    """Where holding an intermediate in f32 overflows, or underflows and so loses bits."""
    magnitude = np.abs(values)
    overflows = (magnitude > F32_MAX) & (magnitude < np.inf)
    underflows = (magnitude < F32_TINY) & (values.astype("f4") != values)
    return np.asarray(overflows | underflows)


def to_integer(values: Array, dtype: str, conventions: Conventions, nan: int | Array = 0) -> Expected:
    """Saturates integers or whole floats. None out of range reaches `astype`, whose result varies by CPU."""
    low, high = limits(dtype)
    missing = np.isnan(values)
    # f64 cannot hold the greatest s64, but it can hold the power of two after any greatest integer.
    below, above = values < low, values >= high + 1
    codes = np.where(missing | below | above, nan, values).astype(STORAGE[dtype])
    codes[below], codes[above] = low, high
    result = Expected.exactly(codes)
    if conventions.nan_unspecified:
        result = result.unless(missing)
    if conventions.overflow_unspecified:
        result = result.unless(below | above)
    if conventions.nan_unspecified or conventions.overflow_unspecified:
        # Devices keep the low bits, of the value or of its saturated s32, or they give 0 or a limit.
        numbers = np.where(missing, 0, values)
        wide = (
            [np.clip(numbers, -reach, reach - 1) for reach in (2.0**62, 2.0**31)]
            if is_float(values)
            else [values]
        )
        low_bits = [each.astype("i8").astype(codes.dtype) for each in wide]
        return result.or_typically(*low_bits, *(np.array(end, codes.dtype) for end in (low, high, 0)))
    return result


def round_code(steps: Array, conventions: Conventions) -> Array:
    if conventions.rounding == "half_away":
        steps = np.trunc(steps + np.copysign(0.5, steps))
    return np.asarray(np.trunc(steps) if conventions.rounding == "truncate" else np.rint(steps))


def to_quantized(real: Array, output: Tensor, conventions: Conventions, slack: float = TIE_SLACK) -> Expected:
    """Codes of real values; within `slack` of a tie, relatively, both neighbours are right."""
    scale, zero_point = output.quantization
    return rounded_codes(real / scale, zero_point, output.dtype, conventions, slack)


def rounded_codes(
    steps: Array, zero_point: int | Array, dtype: str, conventions: Conventions, slack: float
) -> Expected:
    """The same, of values that are already in units of the scale."""

    def codes(factor: float) -> Expected:
        if conventions.zero_point_first:
            rounded = round_code((steps * factor + zero_point).astype("f4").astype("f8"), conventions)
        else:
            rounded = round_code(steps * factor, conventions) + zero_point
        return to_integer(rounded, dtype, conventions, zero_point)

    if not slack:
        return codes(1.0)
    inner, outer = codes(1 - slack), codes(1 + slack)
    low, high = np.minimum(inner.low, outer.low), np.maximum(inner.low, outer.low)
    return replace(outer, low=np.asarray(low), high=np.asarray(high))


def dequantize(codes: Array, tensor: Tensor) -> Array:
    """Exactly, in f64."""
    scale, zero_point = tensor.channel_quantization if tensor.per_channel else tensor.quantization
    return np.asarray((codes.astype("f8") - zero_point) * scale)
