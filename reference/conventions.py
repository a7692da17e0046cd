"""Ways in which a device may differ from the operators' default meaning, on purpose."""

from collections.abc import Iterable
from numbers import Integral, Real
from typing import Literal, get_args

from msgspec import Struct, structs

from .errors import unknown

Arithmetic = Literal["f32", "f16", "f16_products", "bf16_products", "tf32_products"]
Rounding = Literal["half_even", "half_away", "truncate"]
Requantize = Literal["nearest", "two_step", "two_step_half_up", "one_step", "f64_half_away", "f32", "any"]
EXACT_RULES: tuple[Requantize, ...] = ("two_step", "two_step_half_up", "one_step", "f64_half_away", "f32")
# The suite's revision that brought each convention after the first.
_REVISIONS = {
    **dict.fromkeys(("function_ulps", "function_absolute", "function_codes", "winograd", "arithmetic"), 2),
    **dict.fromkeys(("input_in_8_bits", "requantize", "f32_scale_product", "truncates_f16", "chain"), 2),
    **dict.fromkeys(("rounds_toward_zero", "finite_only"), 2),
}


class Conventions(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """What a device declares. The reference then holds it to that instead."""

    rounding: Rounding = "half_even"  # when quantizing
    zero_point_first: bool = False  # the zero point is added in f32, before that rounding
    flush_subnormals: bool = False  # f32 operands and results of arithmetic may become zero
    nan_unspecified: bool = False  # NaN to an integer or quantized type gives anything
    overflow_unspecified: bool = False  # a value outside such a type's range gives anything
    trusted_indices: bool = False  # indices are not checked, so bad ones are never passed
    tie_order_unspecified: bool = False  # top_k may list equal elements in any order
    division_ulps: float = 0.5
    sqrt_ulps: float = 0.5
    # For functions such as sigmoid, in place of the operator's own bounds where these are wider.
    function_ulps: float = 0.0
    function_absolute: float = 0.0  # times the greater of 1 and the result's absolute value
    function_codes: int = 0  # steps by which a quantized result may be off, as a table's may
    winograd: int = 0  # a convolution may transform tiles with up to so many outputs along each axis
    arithmetic: Arithmetic = "f32"  # of every step on floats, or only of the products that f32 then sums
    chain: int = 0  # the most additions in f16 that a term of a sum goes through; 0 for no limit
    truncates_f16: bool = False  # an f16 result may be rounded toward zero when it is stored
    rounds_toward_zero: bool = False  # so may every step of the arithmetic
    finite_only: bool = False  # the arithmetic has no infinity or NaN
    input_in_8_bits: bool = False  # matmul_blocks may round each block of its input to 8 bits
    requantize: Requantize = "nearest"  # how an integer accumulator meets its multiplier
    f32_scale_product: bool = False  # that multiplier's two scales are multiplied in f32, not in f64

    def __post_init__(self) -> None:
        for field in _FIELDS:
            value = getattr(self, field.name)
            if value is field.default:
                continue
            if choices := get_args(field.type):
                if value not in choices:
                    raise ValueError(unknown(field.name, str(value), choices))
            elif field.type is bool:
                if value not in (False, True):
                    raise ValueError(f"{field.name} must be True or False, not {value!r}")
            elif not (isinstance(value, Integral if field.type is int else Real) and float(value) >= 0):
                number = "a whole number" if field.type is int else "a number"
                raise ValueError(f"{field.name} must be {number} of at least 0, not {value!r}")
        if self.chain and self.arithmetic != "f16":
            raise ValueError(f"chain needs arithmetic='f16', not {self.arithmetic!r}")

    def allowances(self) -> list[str]:
        """One word for each difference from the default."""
        values = {field.name: (getattr(self, field.name), field.default) for field in _FIELDS}
        return [
            name if value is True else f"{name}={value}"
            for name, (value, default) in values.items()
            if value != default
        ]

    def neighbours(self) -> list["Conventions"]:
        """Conventions that differ in one respect, and so might explain wrong values."""
        changes: list[dict[str, object]] = [{"rounding": rounding} for rounding in get_args(Rounding)]
        changes += [{name: True} for name in ("flush_subnormals", "nan_unspecified", "overflow_unspecified")]
        changes += [{"nan_unspecified": True, "overflow_unspecified": True}, {"division_ulps": 2.5}]
        changes += [{"zero_point_first": True}]
        changes += [{"input_in_8_bits": True}]
        if self.arithmetic == "f32":  # narrower, or with larger tiles, it would explain real faults
            changes += [{"winograd": 2}]
        return [other for change in changes if (other := structs.replace(self, **change)) != self]


_FIELDS = structs.fields(Conventions)  # once, as it takes longer than a small case's reference


def allowance_revisions(words: Iterable[str]) -> dict[str, int]:
    """Of those words of `Conventions.allowances` that came after the suite's first revision."""
    return {word: _REVISIONS[name] for word in words if (name := word.partition("=")[0]) in _REVISIONS}
