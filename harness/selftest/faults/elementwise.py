"""Faults of the element-wise operators. Each gets them from its base, its dtypes and its formula."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from opconform.reference import Problem, Tensor, describe
from opconform.reference.dtypes import FLOAT, INTEGER, QUANTIZED, STORAGE, Array, bits, float_info
from opconform.reference.operators import find
from opconform.reference.operators.bases import Binary, Elementwise, Function

from ..kernels.device import Body, Call
from ..kernels.methods import F32
from ..kernels.operators import compute
from . import rounding
from .damage import through, unsigned_zeros
from .planting import (
    BLOCK,
    Change,
    Faults,
    Planted,
    dtypes_of,
    each,
    each_part,
    mapping,
    reading,
    spoil,
    with_method,
)

_EXP_OVERFLOWS = 88.73  # in f32
_ORDINARY = (-2.71875, 0.0, 1.3125, 3.140625)  # bf16 holds these


def _results(op: str, first: tuple[float, ...], others: tuple[float, ...] = _ORDINARY) -> Array:
    """Of every combination of these operands, at the default attributes: they show which faults matter."""
    operands = np.array(list(product(first, *[others] * (len(find(op).inputs) - 1))), F32).T
    x = dict(zip(find(op).inputs, operands, strict=True))
    p = describe(op, **{name: Tensor("f32", values.shape) for name, values in x.items()})
    with np.errstate(all="ignore"):
        return compute(p, x)[0]


def _operands_differ(operator: Elementwise, a: float, b: float) -> bool:
    """Whether these two values of the first operand give other results."""
    allowed_error = operator.absolute if isinstance(operator, Function) else 0
    results = _results(operator.name, (a,)), _results(operator.name, (b,))
    return not np.allclose(*results, rtol=0, atol=allowed_error, equal_nan=True)


def _floats(operator: Elementwise) -> Faults:
    op = operator.name
    yield from rounding.float_results(op)
    ordinary = _results(op, _ORDINARY)
    if not np.array_equal(ordinary, through("bf16")(ordinary), equal_nan=True):
        yield from rounding.bf16_arithmetic(op)
    if _operands_differ(operator, 1e-39, 0):
        yield from rounding.flushed_operands(op)
    if _operands_differ(operator, 1e5, np.inf):
        yield from rounding.bf16_through_f16(op)
    if operator.signed_zero:
        at_zeros = _results(op, (0.0, -0.0))
        if np.signbit(at_zeros[at_zeros == 0]).any():
            yield from each(dtypes_of(op, FLOAT), "bits lost", "-0 becomes 0", mapping(unsigned_zeros))
        else:
            negative_zeros = mapping(lambda values: np.where(values == 0, -0.0, values))
            yield from each(dtypes_of(op, FLOAT), "bits lost", "0 becomes -0", negative_zeros)


def _unary(op: str) -> Faults:
    def copying(call: Call) -> None:
        call.write([call.x["input"]])

    yield from each_part(dtypes_of(op), "short cut", "the input is copied", copying)
    saturating = reading("input", lambda values: np.maximum(values, np.iinfo(values.dtype).min + 1))
    yield from each(dtypes_of(op, INTEGER), "wraps", "it saturates instead", saturating)


def broadcast_operand(name: str, dtypes: Sequence[str]) -> Faults:
    def broadcasts(p: Problem) -> bool:
        return 1 < p[name].size < p["output"].size

    as_scalar = reading(name, lambda values: values.flat[0])
    return each(dtypes, "short cut", f"a broadcast {name} is taken for a scalar", as_scalar, broadcasts)


def _division() -> Faults:
    def by_reciprocal(call: Call) -> None:
        call.write([call.x["x"] * (1 / call.x["y"])])

    def one_divisor_for_long_rows(p: Problem) -> bool:
        return p["y"].width == 1 and p["x"].width > BLOCK

    unsigned = reading("y", unsigned_zeros)
    yield from each(FLOAT, "short cut", "a scalar -0 is 0", unsigned, lambda p: p["y"].rank == 0)
    yield from each(
        FLOAT, "short cut", "a reciprocal for each long row", by_reciprocal, one_divisor_for_long_rows
    )


def _tells_apart(function: Function, dtype: str, first: float, second: float) -> bool:
    """Whether two results differ by clearly more than the dtype's steps and the function's allowed error."""
    if dtype in QUANTIZED:
        step = np.ptp(_results(function.name, tuple(np.linspace(*function.domain)))) / 256
    else:
        relative = max(float(float_info(STORAGE[dtype]).eps), function.ulps * 2.0**-23)
        step = relative * abs(first) + function.absolute * max(abs(first), 1)
    return bool(abs(first - second) > 2 * step)


def _with_operand(change: Change) -> Body:
    """The formula gets other real values."""
    return with_method(evaluate=lambda formula, x: formula(change(x)))


def _one_side(function: Function, side: str) -> Faults:
    """What goes wrong far out on the "low" or the "high" side of the function's domain."""
    op, (low, high) = function.name, function.domain
    sign, end, clamp = (-1, low, np.maximum) if side == "low" else (1, high, np.minimum)
    middle = (low + high) / 2

    def clamped(bound: float) -> Faults:
        at_bound, beyond = _results(op, (bound, end + sign * (high - low)))
        dtypes = [dtype for dtype in dtypes_of(op) if _tells_apart(function, dtype, at_bound, beyond)]
        return each(dtypes, "early clamp", f"at {bound:g}", _with_operand(lambda x: clamp(x, F32(bound))))

    yield from clamped(end)
    yield from clamped(middle + (end - middle) / 3)

    (far_out,) = _results(op, (sign * 100,))
    if not np.isnan(far_out):
        # A quantized NaN is stored as 0, which is right where the function tends to that.
        dtypes = [
            dtype for dtype in dtypes_of(op) if dtype in FLOAT or _tells_apart(function, dtype, far_out, 0)
        ]
        overflowing = _with_operand(
            lambda x: np.where(np.isfinite(x) & (sign * x > _EXP_OVERFLOWS), np.nan, x)
        )
        yield from each_part(dtypes, "exp overflows", f"into NaN, on the {side} side", overflowing)


def _interpolating(function: Function, segments: int) -> Body:
    """Straight lines within the domain."""
    knots = np.linspace(*function.domain, segments + 1)

    def evaluate(formula: Change, x: Array) -> Array:
        inside = (x > knots[0]) & (x < knots[-1])
        return np.where(inside, np.interp(x, knots, formula(knots)), formula(x))

    return with_method(evaluate=evaluate)


def _wrong_table_entry(function: Function, dtype: str) -> Body:
    """A table has an entry for each pattern of 8 or 16 bits, or for the high half of an f32."""
    low, high = function.domain
    operand = np.array(low + 0.59 * (high - low) if dtype in FLOAT else 77).astype(STORAGE[dtype])
    shift = 16 if dtype == "f32" else 0

    def body(call: Call) -> None:
        (right,) = call.results()
        wrong = right.copy()
        spoil(wrong)
        call.write([np.where(bits(call.x["input"]) >> shift == bits(operand) >> shift, wrong, right)])

    return body


def _function(function: Function) -> Faults:
    yield from _one_side(function, "low")
    yield from _one_side(function, "high")
    for dtype in dtypes_of(function.name):
        # So many that the error is only a few steps of the dtype, or a few times the allowed error.
        segments = {"f32": 1024, "f16": 256, "bf16": 128}.get(dtype, 32)
        lines = _interpolating(function, segments)
        yield from each_part([dtype], "crude approximation", f"{segments} straight lines", lines)
        yield Planted("one table entry", "", _wrong_table_entry(function, dtype), dtype=dtype)
    yield Planted("f16 intermediate", "the operand", _with_operand(through("f16")), dtype="f32")


def faults(op: str) -> Faults:
    operator = find(op)
    assert isinstance(operator, Elementwise)
    if dtypes_of(op, FLOAT):
        yield from _floats(operator)
    if "bool" in dtypes_of(op):
        yield from rounding.misread_bools(["bool"])
        yield from rounding.true_is_255(op)
    if operator.chosen_output == "quantization":
        yield from rounding.requantizing(op)
        yield from rounding.codes_in_16_bits(op)
    if isinstance(operator, Function):
        yield from _function(operator)
    else:  # a function must requantize even where its input and output share their quantization
        yield from rounding.skipped_requantizing(op)
    if isinstance(operator, Binary):
        for name in operator.inputs:
            yield from broadcast_operand(name, dtypes_of(op))
    else:
        yield from _unary(op)
    if op == "div":
        yield from _division()
