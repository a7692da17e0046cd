"""The elementary functions as vector code. LLVM's own would call the C library for each lane."""

import math
from collections.abc import Sequence

from .control import Variable, when
from .vector import Value, clamp, constant, intrinsic, where

# Adding one of these rounds to the nearest integer, and leaves that in the low bits.
_ROUNDER = 1.5 * 2**23
_WIDE_ROUNDER = 1.5 * 2**52

_LN2_HIGH = 0.693359375  # so few bits that its product with an exponent is exact
_EXP_RANGE = (-104, 89)  # beyond it, the result is zero or infinite
_EXP_SERIES = [1 / math.factorial(k) for k in range(8)]  # the next term is below a tenth of an ulp
_SINE_SERIES = [(-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(7)]

# 1 / pi in pieces of 28 bits, so that the product of an f32 with each is exact in f64.
_INVERSE_PI_DIGITS = (0x517CC1B, 0x727220A, 0x94FE13A, 0xBE8FA9A, 0x6EE06DB, 0x14ACC9E, 0x21C820F)
_INVERSE_PI = [math.ldexp(digits, -28 * place) for place, digits in enumerate(_INVERSE_PI_DIGITS, 1)]
_LARGE_ANGLE = 2**22  # below it, the first piece and the rounded sum of the others are enough


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant term comes first."""
    total = constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = intrinsic("fmuladd", total, x, coefficient)
    return total


def _power_of_two(exponent: Value) -> Value:
    return ((exponent + 127) << 23).view("f32")


def _times_power_of_two(x: Value, exponent: Value) -> Value:
    """The power need not be a normal f32, but its two factors are."""
    half = exponent >> 1
    return x * _power_of_two(half) * _power_of_two(exponent - half)


def _exp_in_parts(x: Value) -> tuple[Value, Value]:
    """e^r and n, where r = x - n ln 2 is at most ln 2 / 2 in absolute value."""
    shifted = intrinsic("fmuladd", x, 1 / math.log(2), _ROUNDER)
    n = shifted - _ROUNDER
    r = intrinsic("fmuladd", n, -_LN2_HIGH, x)
    r = intrinsic("fmuladd", n, _LN2_HIGH - math.log(2), r)
    exponent = shifted.view("s32") - constant(_ROUNDER, "f32").view("s32")
    return _polynomial(r, _EXP_SERIES), exponent


def exp(x: Value) -> Value:
    return _times_power_of_two(*_exp_in_parts(clamp(x, *_EXP_RANGE)))


def normal_exp(x: Value) -> Value:
    mantissa, exponent = _exp_in_parts(x)
    return mantissa * _power_of_two(exponent)


def _split(x: Value) -> tuple[Value, Value]:
    """n and f, for which a positive x is 2^n * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).

    For zero, infinity, NaN and a negative x, n is the logarithm itself.
    """
    is_subnormal = x < 2.0**-126
    bits = where(is_subnormal, x * 2**23, x).view("s32")
    exponent = (bits - constant(math.sqrt(0.5), "f32").view("s32")) >> 23
    fraction = (bits - (exponent << 23)).view("f32") - 1
    n = where(is_subnormal, exponent - 23, exponent).to("f32")
    n = where(x > 0, where(x < math.inf, n, x), where(x.equals(0), constant(-math.inf, "f32"), math.nan))
    return n, fraction


def _log_of_one_plus(f: Value, terms: int) -> Value:
    """2 atanh(s), where s = f / (2 + f). Its first term is written f - s f, as f is exact and s is not."""
    s = f / (f + 2)
    square = s * s
    series = _polynomial(square, [2 / (2 * k + 3) for k in range(terms)])
    return intrinsic("fmuladd", s, intrinsic("fmuladd", square, series, -f), f)


def log(x: Value) -> Value:
    n, fraction = _split(x)
    ln2_high = 45426 / 2**16  # exact as `_LN2_HIGH` is, but below ln 2, so that infinities do not cancel
    small = intrinsic("fmuladd", n, math.log(2) - ln2_high, _log_of_one_plus(fraction, terms=4))
    return intrinsic("fmuladd", n, ln2_high, small)


def _power_of_positive(x: Value, y: Value) -> Value:
    """e^(y ln x). The product is formed in f64, because its rounding is magnified a hundredfold."""
    n, fraction = (part.to("f64") for part in _split(x))
    logarithm = intrinsic("fmuladd", n, math.log(2), _log_of_one_plus(fraction, terms=5))
    product = clamp(logarithm * y.to("f64"), *_EXP_RANGE)
    shifted = intrinsic("fmuladd", product, 1 / math.log(2), _WIDE_ROUNDER)
    r = intrinsic("fmuladd", shifted - _WIDE_ROUNDER, -math.log(2), product).to("f32")
    return _times_power_of_two(_polynomial(r, _EXP_SERIES), shifted.view("s64").to("s32"))


def power(x: Value, y: Value) -> Value:
    """With the special cases of C's `pow`."""
    base, reach = intrinsic("fabs", x), intrinsic("fabs", y)
    result = where(base.equals(1) | y.equals(0), 1, _power_of_positive(base, y))
    small = where(reach < 2**24, reach, 0)  # a greater power is even
    whole = small.to("s32")
    has_fraction = whole.to("f32").differs(small) | y.is_nan()
    sign = where(has_fraction, 0, x.view("s32") & (whole << 31))
    signed = (result.view("s32") | sign).view("f32")
    return where(has_fraction & (x < 0) & (x > -math.inf), math.nan, signed)


def _modulo_two(x: Value) -> Value:
    """Exactly, into -1 .. 1, for an f64 of at most 52 bits."""
    even = (x + 2 * _WIDE_ROUNDER) - 2 * _WIDE_ROUNDER
    return where(intrinsic("fabs", x) >= 2**52, 0, x - even)


def _sine_of_half_turns(x: Value, phase: float) -> Value:
    """sin(x + phase * pi), as (-1)^n sin(pi t), where x / pi + phase = n + t."""
    wide = x.to("f64")
    shifted = intrinsic("fmuladd", wide, 1 / math.pi, phase) + _WIDE_ROUNDER
    leading = intrinsic("fmuladd", wide, _INVERSE_PI[0], -(shifted - _WIDE_ROUNDER - phase))
    rest = Variable(intrinsic("fmuladd", wide, math.fsum(_INVERSE_PI[1:]), leading))
    parity = Variable(shifted.view("s64"))

    is_large = intrinsic("fabs", x) >= _LARGE_ANGLE
    with when(is_large.view(f"u{x.lanes}").differs(0)):
        # Whole half turns are taken off after each piece, so the sum stays exact where it ends up small.
        t, count = constant(phase, "f64"), constant(0)
        for piece in _INVERSE_PI:
            t = t + _modulo_two(wide * piece)
            shifted = t + _WIDE_ROUNDER
            t, count = t - (shifted - _WIDE_ROUNDER), count + shifted.view("s64")
        t = t + wide * 0  # an infinity gives NaN
        # The other lanes keep their result, which then does not depend on their neighbours.
        rest.set(where(is_large, t, rest.get()))
        parity.set(where(is_large, count, parity.get()))

    t = rest.get()
    sine = t * _polynomial(t * t, _SINE_SERIES)
    return (sine.view("s64") ^ (parity.get() << 63)).view("f64").to("f32")


def sin(x: Value) -> Value:
    return _sine_of_half_turns(x, 0)


def cos(x: Value) -> Value:
    return _sine_of_half_turns(x, 0.5)
