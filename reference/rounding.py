"""From real-valued bounds, held in f64, to the accepted values of an output type."""

from dataclasses import replace

import numpy as np

from .conventions import Conventions
from .dtypes import F32_MAX, F32_TINY, STORAGE, Array, limits
from .expected import Expected
from .tensor import Tensor

UNIT_ROUNDOFF = 2.0**-24
TIE_SLACK = 2.0**-21


def gamma(roundings: float) -> float:
    """The relative error that so many f32 roundings can add up to."""
    return roundings * UNIT_ROUNDOFF / (1 - roundings * UNIT_ROUNDOFF)


def f32(value: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.float32(value))


def is_power_of_two(value: float) -> bool:
    return bool(abs(np.frexp(value)[0]) == 0.5)


def widen(low: Array, high: Array, error: Array) -> tuple[Array, Array]:
    """Infinite and NaN results have no error, and a zero without one keeps its sign."""
    keep = ~np.isfinite(error) | (error == 0)
    return np.where(keep, low, low - error), np.where(keep, high, high + error)


def ulp(values: Array) -> Array:
    """The spacing of f32 values at each magnitude; 0 at zero, infinity and NaN."""
    spacing = np.ldexp(1.0, np.maximum(np.frexp(values)[1] - 24, -149))
    return np.where(np.isfinite(values) & (values != 0), spacing, 0.0)


def divided(low: Array, high: Array, count: int, conventions: Conventions) -> tuple[Array, Array]:
    """Bounds, before the last rounding, of one division by `count` or one product with 1/count."""
    least, most = sorted((1 / count, 1 / f32(count), f32(1 / count), f32(1 / f32(count))))[::3]
    if conventions.division_ulps > 0.5:
        slack = 2 * UNIT_ROUNDOFF * conventions.division_ulps
        least, most = min(least, (1 - slack) / count), max(most, (1 + slack) / count)
    return (
        np.minimum(np.minimum(low * least, low * most), low / count),
        np.maximum(np.maximum(high * least, high * most), high / count),
    )


def to_float(low: Array, high: Array, dtype: str) -> Expected:
    """Round the ends of a range. f16 is reached through f32 or, with wider arithmetic, directly."""
    low, high = np.asarray(low), np.asarray(high)
    if dtype == "f32":
        return Expected(low.astype("f4"), high.astype("f4"))
    # Rounding is monotonic, so the outer of the two ways can be chosen before it.
    low, high = np.minimum(low, low.astype("f4")), np.maximum(high, high.astype("f4"))
    return Expected(np.asarray(low, "f2"), np.asarray(high, "f2"))


def leaves_f32(values: Array) -> Array:
    """Where holding an intermediate in f32 overflows, or underflows and so loses bits."""
    size = np.abs(values)
    lost = ((size > F32_MAX) & (size < np.inf)) | ((size < F32_TINY) & (values.astype("f4") != values))
    return np.asarray(lost)


def to_integer(values: Array, dtype: str, conventions: Conventions, nan: int = 0) -> Expected:
    """Saturate whole numbers. Nothing out of range reaches `astype`, whose result varies by CPU."""
    missing = np.isnan(values)
    clipped = np.clip(values, *limits(dtype))
    result = Expected.exactly(np.where(missing, nan, clipped).astype(STORAGE[dtype]))
    if conventions.nan_unspecified:
        result = result.unless(missing)
    if conventions.overflow_unspecified:
        result = result.unless((clipped != values) & ~missing)
    return result


def round_code(steps: Array, conventions: Conventions) -> Array:
    if conventions.rounding == "half_away":
        steps = np.trunc(steps + np.copysign(0.5, steps))
    return np.asarray(np.trunc(steps) if conventions.rounding == "truncate" else np.rint(steps))


def to_quantized(real: Array, output: Tensor, conventions: Conventions, slack: float = TIE_SLACK) -> Expected:
    """Codes of real values; within `slack` of a tie, relatively, both neighbours are right."""
    scale, zero_point = output.quantization
    steps = real / scale

    def codes(factor: float) -> Expected:
        if conventions.zero_point_first:
            rounded = round_code((steps * factor + zero_point).astype("f4").astype("f8"), conventions)
        else:
            rounded = round_code(steps * factor, conventions) + zero_point
        return to_integer(rounded, output.dtype, conventions, zero_point)

    if not slack:
        return codes(1.0)
    inner, outer = codes(1 - slack), codes(1 + slack)
    low, high = np.minimum(inner.low, outer.low), np.maximum(inner.low, outer.low)
    return replace(outer, low=np.asarray(low), high=np.asarray(high))


def dequantize(codes: Array, tensor: Tensor) -> Array:
    """Exactly, in f64."""
    scale, zero_point = tensor.quantization
    return np.asarray((codes.astype("f8") - zero_point) * scale)
