"""Faults of the real functions, beyond those that every `Function` gets from its domain."""

import math
from collections.abc import Callable

import numpy as np

from opconform.reference import Problem
from opconform.reference.dtypes import FLOAT, Array

from ..kernels.device import Body
from ..kernels.methods import F32, Formula
from . import elementwise
from .damage import flushed_to_zero
from .planting import Faults, each, each_part, mapping, with_attr, with_method

_TURN = 2 * np.pi
_WIDE_RANGE = ("f32", "bf16")


def _computing(wrong: Callable[[Formula, Array], Array]) -> Body:
    """`wrong` gets the right formula and the operand."""
    return with_method(evaluate=wrong)


def _nan_where(condition: Callable[[Array], Array]) -> Body:
    return _computing(lambda right, x: np.where(condition(x), np.nan, right(x)))


def _exp() -> Faults:
    through_exp2 = _computing(lambda right, x: np.exp2(x / math.log(2)))
    early = _computing(lambda right, x: np.where(x > 88.38, np.inf, right(x)))
    yield from each_part(["f32"], "crude approximation", "the rounded x / ln 2 goes to exp2", through_exp2)
    yield from each_part(["f32"], "exp overflows", "as soon as 2^n does", early)
    yield from each(FLOAT, "bits lost", "subnormal results", mapping(flushed_to_zero))


def _of_absolute_value() -> Faults:
    return each_part(
        FLOAT, "NaN dropped", "the sign is ignored", _computing(lambda right, x: right(np.abs(x)))
    )


def _log() -> Faults:
    cancelling = _computing(
        lambda right, x: np.where(np.abs(x - 1) < 0.25, right(2 * x) - right(F32(2)), right(x))
    )
    finite_at_zero = _computing(lambda right, x: right(np.where(x == 0, F32(2.0**-127), x)))
    yield from _of_absolute_value()
    yield from each_part(["f32"], "crude approximation", "it cancels near 1", cancelling)
    yield from each_part(FLOAT, "special value", "0 gives a finite result", finite_at_zero)


def _root() -> Faults:
    """A Newton step multiplies zero by infinity."""
    yield from _of_absolute_value()
    yield from each_part(FLOAT, "special value", "0 gives NaN", _nan_where(lambda x: x == 0))
    yield from each_part(FLOAT, "special value", "infinity gives NaN", _nan_where(np.isinf))


def _periodic() -> Faults:
    def in_f32(right: Formula, x: Array) -> Array:
        return right(np.fmod(x, F32(_TURN)))

    def in_f64(right: Formula, x: Array) -> Array:
        return right(np.fmod(x.astype("f8"), _TURN))

    def unless_huge(right: Formula, x: Array) -> Array:
        """The careful path is taken for a whole row, and too late."""
        magnitudes = np.abs(np.atleast_1d(x))
        is_careful = ~(magnitudes < 2**20).all(-1, keepdims=True) | (magnitudes < 2**10)
        return np.where(is_careful.reshape(x.shape), right(x), in_f32(right, x))

    yield from each_part(FLOAT, "large argument", "is reduced by an f32 period", _computing(in_f32))
    yield from each_part(_WIDE_RANGE, "large argument", "is reduced by an f64 period", _computing(in_f64))
    yield from each(["f32"], "large argument", "is right only beside a huge one", _computing(unless_huge))


def _is_approximate(p: Problem) -> bool:
    return bool(p.attrs["approximate"])


def _is_exact(p: Problem) -> bool:
    return not _is_approximate(p)


def _gelu() -> Faults:
    low = _nan_where(lambda x: np.isfinite(x) & (x < -13))
    high = _nan_where(lambda x: np.isfinite(x) & (x > 10.1))
    other_form = with_attr("approximate", lambda approximate: not approximate)
    by_sigmoid = _computing(lambda right, x: x / (1 + np.exp(-1.702 * x)))
    for form, when in (("exact", _is_exact), ("approximate", _is_approximate)):
        yield from each_part(FLOAT, "exp overflows", f"below -13, {form}", low, when)
        yield from each_part(FLOAT, "exp overflows", f"above 10, {form}", high, when)
        yield from each(FLOAT, "attribute", f"the other form for the {form} one", other_form, when)
        yield from each(FLOAT, "crude approximation", f"x * sigmoid(1.702 x), {form}", by_sigmoid, when)


_OWN: dict[str, Callable[[], Faults]] = {
    "exp": _exp,
    "log": _log,
    "sqrt": _root,
    "rsqrt": _root,
    "sin": _periodic,
    "cos": _periodic,
    "gelu": _gelu,
}


def faults(op: str) -> Faults:
    yield from elementwise.faults(op)
    if op in _OWN:
        yield from _OWN[op]()
