"""The arithmetic whose roundings the float references allow for.

It is a context, as numpy's `errstate` is, so that it reaches every `Interval` and sum, in plug-ins too.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import NamedTuple

import numpy as np

from .conventions import Arithmetic
from .dtypes import F32_MAX, F32_TINY, Array, half_away, is_float

F16_MAX, F16_TINY = 65504.0, 2.0**-14
HALF_ULPS = 1.0  # of a division or a square root in f16, as OpenCL's embedded profile allows
MAX_DEPTH = 4096  # additions on the longest chain; a longer f32 sum must be blocked or pairwise
_SAFE_EXPONENT = 6  # products of such factors are normal in f16
Conversion = Callable[[Array], Array]


class Precision(NamedTuple):
    storage: str = "f4"  # of sums, and of every other step
    bits: int = 24  # of their significands
    least_exponent: int = -149  # of the least subnormal
    largest: float = F32_MAX
    product_bits: int = 24  # of the factors and the products of dot products
    largest_product: float = math.inf  # where that is less than `largest`
    least_product: float = F32_TINY  # a smaller one may lose bits
    underflow: float = F32_TINY  # how much it may lose
    longest_chain: int = MAX_DEPTH  # of additions; 0 for no limit
    truncates: bool = False  # a step may round toward zero

    @property
    def is_half(self) -> bool:
        return self.storage == "f2"

    @property
    def unit(self) -> float:
        """The relative error of one rounding."""
        return 2.0**-self.bits * (2 if self.truncates else 1)

    @property
    def product_error(self) -> float:
        """Relative, beyond the sum's roundings: both factors may be truncated, and the product rounded."""
        unit = 2.0**-self.product_bits
        return 0.0 if self.product_bits == self.bits else (1 + 2 * unit) ** 2 * (1 + unit) - 1

    def chain(self, count: int, roundings_per_term: int = 0) -> int:
        """The most roundings that a term of so long a sum goes through."""
        return min(count, self.longest_chain + roundings_per_term) if self.longest_chain else count


_F16_PRODUCTS = Precision(
    product_bits=11, largest_product=F16_MAX, least_product=2.0**-24, underflow=2.0**-25
)
PRECISIONS: dict[Arithmetic, Precision] = {
    "f32": Precision(),
    "f16": _F16_PRODUCTS._replace(
        storage="f2", bits=11, least_exponent=-24, largest=F16_MAX, longest_chain=0
    ),
    "f16_products": _F16_PRODUCTS,
    "bf16_products": Precision(product_bits=8),
    "tf32_products": Precision(product_bits=11),
}
_PRECISION = ContextVar("precision", default=PRECISIONS["f32"])


def _changed(x: Mapping[str, Array], convert: Conversion) -> dict[str, Array]:
    """Those of the float operands that a conversion of f32 changes, each still of its own type."""
    with np.errstate(over="ignore"):
        held = {name: convert(v.astype("f4")).astype(v.dtype) for name, v in x.items() if is_float(v)}
    return {name: values for name, values in held.items() if values.tobytes() != x[name].tobytes()}


def in_half(x: Mapping[str, Array]) -> dict[str, Array]:
    """Those of the operands that change when they are held in f16."""
    return _changed(x, lambda values: values.astype("f2").astype("f4"))


def _with_coarse_subnormals(arithmetic: Arithmetic, rounding: Conversion, values: Array) -> Array:
    """A narrow type's subnormals have a fixed step, which no relative error covers."""
    least_normal = F16_TINY if arithmetic == "f16_products" else F32_TINY
    step = least_normal * 2.0 ** (1 - PRECISIONS[arithmetic].product_bits)
    are_small, coarse = np.abs(values) < least_normal, values.copy()
    coarse[are_small] = rounding(values[are_small].astype("f8") / step) * step
    return coarse


def conversions(x: Mapping[str, Array], arithmetic: Arithmetic) -> Iterator[dict[str, Array]]:
    """For each way in which that arithmetic may take its operands, those that change."""
    if arithmetic.startswith("f16"):
        yield in_half(x)
    if not arithmetic.endswith("products"):
        return
    factors = {name: values for name, values in x.items() if name != "bias"}
    truncated, to_even, away = (
        _changed(factors, partial(_with_coarse_subnormals, arithmetic, rounding))
        for rounding in (np.trunc, np.rint, half_away)
    )
    yield from (truncated, to_even)
    if any(away[name].tobytes() != to_even[name].tobytes() for name in away):  # which takes a tie
        yield away


def multiply_exactly(factors: Iterable[Array], arithmetic: Arithmetic) -> bool:
    """Whether the product of any two of these values fits the type of that arithmetic's products."""
    for values in filter(is_float, factors):
        mantissas, exponents = np.frexp(values.astype("f4"))
        whole = np.ldexp(mantissas, PRECISIONS[arithmetic].product_bits // 2)
        if not (np.isfinite(whole) & (whole == np.rint(whole)) & (np.abs(exponents) <= _SAFE_EXPONENT)).all():
            return False
    return True


def precision() -> Precision:
    return _PRECISION.get()


@contextmanager
def computing_in(arithmetic: Arithmetic, chain: int = 0, truncates: bool = False) -> Iterator[None]:
    held = PRECISIONS[arithmetic]
    if truncates:
        held = held._replace(truncates=True, underflow=2 * held.underflow)
    if held.is_half and chain:
        held = held._replace(longest_chain=chain + 1)  # a sum that ends in f32 is rounded once more
    token = _PRECISION.set(held)
    try:
        yield
    finally:
        _PRECISION.reset(token)
