"""Expressions that encode and decode numbers: quantized codes, narrow floats, and keys for ordering."""

from collections.abc import Callable
from typing import NamedTuple

from opconform.reference.dtypes import limits

from .elements import ELEMENTS, Element
from .expression import (
    Expr,
    Input,
    Parameter,
    Shortcut,
    Variable,
    absolute,
    clamp,
    is_nan,
    multiply_add,
    saturate,
    where,
)

_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer, ties to even, in the low bits
_ROUNDER_BITS = 0x4B400000
_INFINITY_BITS = 0x7F800000
GREATEST_FACTOR = 2.0**100  # a finite one, as `requantized` needs, that saturates as any greater one would
_S32_MAX = 0x7FFFFFFF


def _nearest_in_any_mode(x: Expr) -> Expr:
    """No step of this rounds."""
    whole = saturate(x, ELEMENTS["s32"], may_be_nan=False)
    fraction = x - whole.to("f32")
    away = saturate(fraction * 2, ELEMENTS["s32"], may_be_nan=False)  # -1, 0 or 1
    return whole + where(absolute(fraction).equals(0.5), away * (whole & 1), away)


def nearest(x: Expr) -> Expr:
    """The nearest s32, ties to even, of a float whose absolute value is below 2^22."""
    return Shortcut((x + _ROUNDER).view("s32") - _ROUNDER_BITS, _nearest_in_any_mode(x))


def centered(code: Input) -> Expr:
    """A quantized input's distance from its zero point, in f32."""
    return (code - Parameter(f"{code.name}_zero_point", "s32")).to("f32")


def dequantized(x: Input) -> Expr:
    """The number that an input stands for."""
    if x.element.kind != "quantized":
        return x
    return centered(x) * Parameter(f"{x.name}_scale")


def code_of(steps: Expr, output: Element, zero_point: Expr | None = None) -> Expr:
    """The code that lies so many steps from the output's zero point, saturated. NaN gives the zero point."""
    if zero_point is None:
        zero_point = Parameter("output_zero_point", "s32")
    low, high = ((limit - zero_point).to("f32") for limit in limits(output.name))
    return nearest(clamp(where(is_nan(steps), 0, steps), low, high)) + zero_point


def quantized(real: Expr, output: Element) -> Expr:
    return code_of(real * Parameter("output_inverse_scale"), output)


def requantized(sums: Expr, multiplier: Expr) -> Expr:
    """The codes of sums times a finite multiplier, from `low` to `high` steps off the zero point."""
    low, high, zero_point = Parameter("low"), Parameter("high"), Parameter("output_zero_point", "s32")
    rounded = clamp(multiply_add(sums.to("f32"), multiplier, _ROUNDER), low + _ROUNDER, high + _ROUNDER)
    in_any_mode = _nearest_in_any_mode(clamp(sums.to("f32") * multiplier, low, high)) + zero_point
    return Shortcut(rounded.view("s32") + (zero_point - _ROUNDER_BITS), in_any_mode)


REQUANTIZED = requantized(Variable("sums", "s32"), Variable("multiplier", "f32"))


class Codec(NamedTuple):
    """Between f32 and the bits of a float that no hardware converts. The bits are the low ones of a u32."""

    decode: Callable[[Expr], Expr]
    encode: Callable[[Expr], Expr]  # to the nearest, ties to even
    encode_exact: Callable[[Expr], Expr]  # a value that needs no rounding


def _to_bf16(x: Expr) -> Expr:
    bits = x.view("u32")
    upper = bits >> 16
    rounded = (bits + 0x7FFF + (upper & 1)) >> 16
    # Rounding could turn a NaN into an infinity or a zero, so it is cut short and made quiet.
    return where(is_nan(x), upper | 0x40, rounded)


CODECS = {
    "bf16": Codec(
        decode=lambda bits: (bits << 16).view("f32"),
        encode=_to_bf16,
        encode_exact=lambda x: x.view("u32") >> 16,
    )
}


def ordering(x: Expr, flip: Expr | None = None) -> Expr:
    """An s32 that is greatest for NaN, and then for the greatest value.

    With a `flip` of all ones, the least value takes the place of the greatest.
    """

    def flipped(order: Expr) -> Expr:
        return order if flip is None else order ^ flip

    if x.type == "f32":
        bits = x.view("s32")
        magnitude = bits & _S32_MAX
        return where(magnitude > _INFINITY_BITS, _S32_MAX, flipped(where(bits < 0, -magnitude, magnitude)))
    return flipped(x)


def ordering_key(x: Expr, position: Expr, flip: Expr | None = None) -> Expr:
    """An s64 in that order, in which the first position (a u32) wins a tie."""
    return (ordering(x, flip).to("s64") << 32) | (~position).to("s64")


def key_position(key: Expr) -> Expr:
    return (~key & _S32_MAX).to("s32")
