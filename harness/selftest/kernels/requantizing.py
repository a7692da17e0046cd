"""Integer accumulators times a multiplier, as runtimes compute that under each rule."""

import numpy as np

from opconform.reference.dtypes import Array


def split(multiplier: Array) -> tuple[Array, Array]:
    """Into a mantissa of 31 bits and a shift to the left."""
    fraction, shift = np.frexp(np.minimum(multiplier, 2.0**30 - 1, dtype="f8"))
    mantissa = np.floor(fraction * 2**31 + 0.5).astype("i8")
    is_full, is_tiny = mantissa == 2**31, shift < -31
    return np.where(is_full, 2**30, mantissa) * ~is_tiny, (shift.astype("i8") + is_full) * ~is_tiny


def high_product(values: Array, mantissa: Array) -> Array:
    """gemmlowp's, which nudges the product and then divides toward zero."""
    product = values * mantissa
    nudged = product + np.where(product < 0, 1 - 2**30, 2**30)
    return np.asarray(np.sign(nudged) * (np.abs(nudged) // 2**31))


def divided_by_power(values: Array, power: Array, ties_up: bool = False) -> Array:
    quotient, remainder = np.divmod(values, 2**power)
    is_tie = 2 * remainder == 2**power
    return np.asarray(quotient + (2 * remainder > 2**power) + (is_tie & (ties_up | (values >= 0))))


def in_fixed_point(values: Array, mantissa: Array, shift: Array, rule: str) -> Array:
    if rule == "one_step":
        return divided_by_power(values * mantissa, 31 - shift, ties_up=True)
    shifted = (values * 2 ** np.maximum(shift, 0)).astype("i4")  # which wraps
    product = high_product(shifted.astype("i8"), mantissa)
    return divided_by_power(product, np.maximum(-shift, 0), ties_up=rule == "two_step_half_up")


def rescaled(values: Array, multiplier: Array, rule: str) -> Array:
    """Whole numbers in s64. Under "nearest" it multiplies in f32, as most such kernels do."""
    values = values.astype("i8")
    multiplier = np.minimum(multiplier, 2.0**30)  # which saturates as any larger one does, and fits s64
    if rule in ("nearest", "f32"):
        return np.asarray(np.rint(values.astype("f4") * np.asarray(multiplier, "f4")).astype("i8"))
    if rule == "f64_half_away":
        fraction, whole = np.modf(values * multiplier)
        return np.asarray(whole.astype("i8") + (fraction >= 0.5) - (fraction <= -0.5))
    return in_fixed_point(values, *split(multiplier), rule)
