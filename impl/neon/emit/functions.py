"""The elementary functions as vector code. LLVM's own would call the C library for each lane."""

import math
from collections.abc import Callable, Sequence

from .control import Variable, when
from .target import INSTRUCTION_SET, REGISTER_BYTES
from .vector import Value, at_least, call, clamp, constant, intrinsic, joined, where

# Adding one of these rounds to the nearest integer, and leaves that in the low bits.
_ROUNDER = 1.5 * 2**23
_WIDE_ROUNDER = 1.5 * 2**52
_BIAS = 127  # of an f32's exponent

# Minimax fits, with their relative errors in units of 2^-24.
_EXP = (1, 1, 0.49999994, 0.16666521, 0.041668266, 0.008368676, 0.0013820744)  # 0.05, within ln 2 / 2 of 0
_EXP2 = (1, 0.693147, 0.24022247, 0.055507112, 0.009671294, 0.0013269406)  # 1.6, within 1 / 2 of 0
_ATANH = (0.66666776, 0.39977583, 0.2987083)  # 0.01, of 2 atanh(s) = 2 s + s^3 p(s^2) up to 0.172
_SINE = (-0.16666658, 0.00833303, -0.00019806842, 2.5994661e-06)  # 0.13, of x + x^3 p(x^2) up to 1.59
_RSQRT = (1, -0.4999983, 0.37500027, -0.31395155, 0.27412057)  # 0.4, of 1 / sqrt(1 + e) within 0.069 of 0

_RSQRT_BITS = 0x5F3759DF  # less half the bits of a number, these are within 3.5% of its inverse root
_LN2_HIGH = 0.693359375  # so few bits that its product with an exponent is exact
_EXP_RANGE = (-104, 89)  # beyond it, the result is zero or infinite
_PI_HIGH, _PI_MIDDLE = 201 / 2**6, 127 / 2**17  # likewise, with a number of half turns
_LARGE_ANGLE = 2**16  # from here on, those products would round

# 1 / pi in pieces of 28 bits, so that the product of an f32 with each is exact in f64.
_INVERSE_PI_DIGITS = (0x517CC1B, 0x727220A, 0x94FE13A, 0xBE8FA9A, 0x6EE06DB, 0x14ACC9E, 0x21C820F)
_INVERSE_PI = [math.ldexp(digits, -28 * place) for place, digits in enumerate(_INVERSE_PI_DIGITS, 1)]


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant term comes first."""
    total = constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = intrinsic("fmuladd", total, x, coefficient)
    return total


def _unless(is_rare: Value, usual: Value, rare: Callable[[], Value]) -> Value:
    """`rare` runs only if some lane needs it. The others keep their result, whatever their neighbours are."""
    result = Variable(usual)
    with when(is_rare.any(), likely=False):
        result.set(where(is_rare, rare(), usual))
    return result.get()


def _power_of_two(biased_exponent: Value) -> Value:
    """Only the low nine bits count."""
    return (biased_exponent << 23).view("f32")


def _times_power_of_two(x: Value, twice_biased: Value) -> Value:
    """The power need not be a normal f32, but its two factors are."""
    half = twice_biased >> 1
    return x * _power_of_two(half) * _power_of_two(twice_biased - half)


def _registers(x: Value) -> list[Value]:
    lanes = REGISTER_BYTES // 4
    return [x.shuffle(range(lane, lane + lanes)) for lane in range(0, x.lanes, lanes)]


def _scaled(x: Value, exponent: Value) -> Value:
    """One register times those powers of two, by AVX-512."""
    every_lane, usual_rounding = constant(-1, "s16"), constant(4, "s32")
    arguments = (x.ir, exponent.ir, x.ir, every_lane.ir, usual_rounding.ir)
    return Value(call("llvm.x86.avx512.mask.scalef.ps.512", x.ir.type, *arguments), "f32")


def exp(x: Value) -> Value:
    """2^n e^r, where r = x - n ln 2."""
    x, rounder = clamp(x, *_EXP_RANGE), _ROUNDER + 2 * _BIAS
    shifted = intrinsic("fmuladd", x, 1 / math.log(2), rounder)
    n = shifted - rounder
    r = intrinsic("fmuladd", n, -_LN2_HIGH, x)
    r = intrinsic("fmuladd", n, _LN2_HIGH - math.log(2), r)
    if INSTRUCTION_SET == "AVX-512":
        return joined(list(map(_scaled, _registers(_polynomial(r, _EXP)), _registers(n))))
    return _times_power_of_two(_polynomial(r, _EXP), shifted.view("u32"))


def exp2(x: Value) -> Value:
    x, rounder = at_least(x, -_BIAS), _ROUNDER + _BIAS  # the least exponent's bits are those of 0
    shifted = x + rounder
    return _polynomial(x - (shifted - rounder), _EXP2) * _power_of_two(shifted.view("u32"))


def _is_unusual(x: Value) -> Value:
    """Whether it is anything but a positive normal number."""
    return x.view("s32") + (1 << 23) < 2 << 23


def _rsqrt_from_bits(x: Value) -> Value:
    guess = (-(x.view("s32") >> 1) + _RSQRT_BITS).view("f32")
    return guess * _polynomial(intrinsic("fmuladd", x * guess, guess, -1), _RSQRT)


def _estimate(x: Value) -> Value:
    """Of one register's inverse roots."""
    if INSTRUCTION_SET == "AVX2":
        return Value(call("llvm.x86.avx.rsqrt.ps.256", x.ir.type, x.ir), "f32")
    every_lane = constant(-1, "s16")
    return Value(call("llvm.x86.avx512.rsqrt14.ps.512", x.ir.type, x.ir, x.ir, every_lane.ir), "f32")


def _rsqrt_from_estimate(x: Value) -> Value:
    """Any maker's estimate is within 1.5 * 2^-12. Newton's step leaves 3.4 * 2^-24, and rounding adds 2."""
    guess = joined(list(map(_estimate, _registers(x))))
    return intrinsic("fmuladd", guess * -0.5, intrinsic("fmuladd", x * guess, guess, -1), guess)


def rsqrt(x: Value) -> Value:
    usual = _rsqrt_from_estimate(x) if INSTRUCTION_SET.startswith("AVX") else _rsqrt_from_bits(x)
    return _unless(_is_unusual(x), usual, lambda: constant(1, "f32") / intrinsic("sqrt", x))


def _split_normal(x: Value) -> tuple[Value, Value]:
    """n and f, for which x is 2^n * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2)."""
    bits = x.view("s32")
    exponent = (bits - constant(math.sqrt(0.5), "f32").view("s32")) >> 23
    return exponent.to("f32"), (bits - (exponent << 23)).view("f32") - 1


def _split(x: Value) -> tuple[Value, Value]:
    """The same of any x. For zero, infinity, NaN and a negative x, n is the logarithm itself."""
    is_subnormal = x < 2.0**-126
    n, fraction = _split_normal(where(is_subnormal, x * 2**23, x))
    n = where(is_subnormal, n - 23, n)
    n = where(x > 0, where(x < math.inf, n, x), where(x.equals(0), constant(-math.inf, "f32"), math.nan))
    return n, fraction


def _log_of_one_plus(f: Value) -> Value:
    """2 atanh(s), where s = f / (2 + f). Its first term is written f - s f, as f is exact and s is not."""
    s = f / (f + 2)
    square = s * s
    return intrinsic("fmuladd", s, intrinsic("fmuladd", square, _polynomial(square, _ATANH), -f), f)


def _log_of_parts(n: Value, fraction: Value) -> Value:
    ln2_high = 45426 / 2**16  # exact as `_LN2_HIGH` is, but below ln 2, so that infinities do not cancel
    small = intrinsic("fmuladd", n, math.log(2) - ln2_high, _log_of_one_plus(fraction))
    return intrinsic("fmuladd", n, ln2_high, small)


def log(x: Value) -> Value:
    return _unless(_is_unusual(x), _log_of_parts(*_split_normal(x)), lambda: _log_of_parts(*_split(x)))


def _power_of_parts(n: Value, fraction: Value, y: Value) -> Value:
    """2^(y log2 x). The product is formed in f64, because its rounding is magnified a hundredfold."""
    logarithm = intrinsic("fmuladd", _log_of_one_plus(fraction.to("f64")), 1 / math.log(2), n.to("f64"))
    product, rounder = clamp(logarithm * y.to("f64"), -151, 129), _WIDE_ROUNDER + 2 * _BIAS
    shifted = product + rounder
    r = (product - (shifted - rounder)).to("f32")
    return _times_power_of_two(_polynomial(r, _EXP2), shifted.view("u64").to("u32"))


def _power_of_magnitude(base: Value, y: Value) -> Value:
    def with_special_cases() -> Value:
        return where(base.equals(1) | y.equals(0), 1, _power_of_parts(*_split(base), y))

    is_special = _is_unusual(base) | (intrinsic("fabs", y) < math.inf).equals(0)
    return _unless(is_special, _power_of_parts(*_split_normal(base), y), with_special_cases)


def _any_power(x: Value, y: Value) -> Value:
    """With the special cases of C's `pow`."""
    result, reach = _power_of_magnitude(intrinsic("fabs", x), y), intrinsic("fabs", y)
    small = where(reach < 2**24, reach, 0)  # a greater power is even
    whole = small.to("s32")
    has_fraction = whole.to("f32").differs(small) | y.is_nan()
    sign = where(has_fraction, 0, x.view("s32") & (whole << 31))
    signed = (result.view("s32") | sign).view("f32")
    return where(has_fraction & (x < 0) & (x > -math.inf), math.nan, signed)


def power(x: Value, y: Value) -> Value:
    """Networks mostly ask for squares."""
    return _unless(y.differs(2), x * x, lambda: _any_power(x, y))


def _modulo_two(x: Value) -> Value:
    """Exactly, into -1 .. 1, for an f64 of at most 52 bits."""
    even = (x + 2 * _WIDE_ROUNDER) - 2 * _WIDE_ROUNDER
    return where(intrinsic("fabs", x) >= 2**52, 0, x - even)


def _negated_if_odd(x: Value, count: Value) -> Value:
    return (x.view("u32") ^ (count << 31)).view("f32")


def _reduced_angle(x: Value, phase: float) -> Value:
    """An angle within about pi / 2 of 0, whose sine is that of x + phase * pi."""
    half_turns = intrinsic("fmuladd", x, 1 / math.pi, phase) if phase else x * (1 / math.pi)
    shifted = half_turns + _ROUNDER
    n, rest = shifted - _ROUNDER - phase, x
    for piece in (_PI_HIGH, _PI_MIDDLE, math.pi - _PI_HIGH - _PI_MIDDLE):
        rest = intrinsic("fmuladd", n, -piece, rest)
    return _negated_if_odd(rest, shifted.view("u32"))


def _reduced_large_angle(x: Value, phase: float) -> Value:
    """Whole half turns are taken off after each piece, so the sum stays exact where it ends up small."""
    wide, rest, count = x.to("f64"), constant(phase, "f64"), constant(0)
    for piece in _INVERSE_PI:
        rest = rest + _modulo_two(wide * piece)
        shifted = rest + _WIDE_ROUNDER
        rest, count = rest - (shifted - _WIDE_ROUNDER), count + shifted.view("s64")
    angle = (rest * math.pi).to("f32") + x * 0  # an infinity gives NaN
    return _negated_if_odd(angle, count.to("u32"))


def _shifted_sine(x: Value, phase: float) -> Value:
    is_large = intrinsic("fabs", x) >= _LARGE_ANGLE
    angle = _unless(is_large, _reduced_angle(x, phase), lambda: _reduced_large_angle(x, phase))
    square = angle * angle
    return intrinsic("fmuladd", angle * square, _polynomial(square, _SINE), angle)


def sin(x: Value) -> Value:
    return _shifted_sine(x, 0)


def cos(x: Value) -> Value:
    return _shifted_sine(x, 0.5)
