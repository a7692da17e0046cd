"""Between stored dtypes and the types that arithmetic uses."""

from opconform.reference.dtypes import limits

from ..lowering.view import CODES
from .memory import load
from .target import CONVERTS_HALF
from .vector import Value, at_least, at_most, clamp, where

_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer, ties to even, in the low bits
_HALF_TO_SINGLE_BIAS = (127 - 15) << 23


def storage(dtype: str) -> str:
    """numba has no f16, and a CPU may have none either, so those travel as bits."""
    return "u16" if dtype == "f16" else CODES.get(dtype, dtype)


def read(address: Value, dtype: str, lanes: int = 1, count: Value | None = None) -> Value:
    """Floats arrive as f32, everything else as its stored integer."""
    value = load(address, storage(dtype), lanes, count)
    return _from_half(value) if dtype == "f16" else value


def stored(value: Value, dtype: str) -> Value:
    """Floats are rounded and integers wrap."""
    return _to_half(value) if dtype == "f16" else value.to(storage(dtype))


def _from_half(half: Value) -> Value:
    if CONVERTS_HALF:
        return half.view("f16").to("f32")
    bits = half.to("u32")
    size = (bits & 0x7FFF) << 13
    finite = (size.view("f32") * 2.0**112).view("u32")
    return (where(size >= 0x7C00 << 13, size | 0x7F800000, finite) | ((bits & 0x8000) << 16)).view("f32")


def _to_half(single: Value) -> Value:
    if CONVERTS_HALF:
        return single.to("f16").view("u16")
    bits = single.view("u32")
    size = bits & 0x7FFFFFFF
    normal = at_most((size - _HALF_TO_SINGLE_BIAS + 0xFFF + ((size >> 13) & 1)) >> 13, 0x7C00)
    # Next to 0.5, f32 values are as far apart as f16 subnormals, so the addition does the rounding.
    subnormal = (abs(single) + 0.5).view("u32") & 0x7FF
    half = where(single.is_nan(), 0x7E00, where(abs(single) < 2.0**-14, subnormal, normal))
    return (half | ((bits >> 16) & 0x8000)).to("u16")


def nearest(steps: Value) -> Value:
    """The nearest s32, ties to even, of a float below 2^22 in size."""
    return (steps + _ROUNDER).view("s32") - 0x4B400000


def quantized(steps: Value, dtype: str, zero_point: Value) -> Value:
    low, high = limits(dtype)
    zero = zero_point.to("f32")
    return nearest(clamp(where(steps.is_nan(), 0, steps), -zero + low, -zero + high)) + zero_point


def saturated(x: Value, dtype: str) -> Value:
    """Toward zero, within the limits of an integer dtype; NaN gives 0."""
    low, high = limits(dtype)
    if x.dtype != "f32":
        own_low, own_high = limits(x.dtype)
        return clamp(x, max(low, own_low), min(high, own_high))
    x = at_least(where(x.is_nan(), 0, x), low)
    if high < 2**24:
        return at_most(x, high).to("s32")
    return where(x >= high + 1, high, x.to(dtype))


def ordering_key(x: Value, position: Value, flip: Value | int = 0) -> Value:
    """An s64 that is greatest for NaN, then for the greatest value, then for the first position."""
    if x.dtype == "f32":
        bits = x.view("s32")
        order = where(x.is_nan(), 2**31 - 1, where(bits < 0, -(bits & 0x7FFFFFFF), bits) ^ flip)
    else:
        order = x.to("s32") ^ flip
    return (order.to("s64") << 32) | (position ^ -1).to("u32").to("s64")


def key_position(key: Value) -> Value:
    return key.to("s32") ^ -1
