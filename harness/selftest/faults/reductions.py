"""Faults of the operators that combine the elements along some axes."""

import numpy as np

from opconform.reference.dtypes import FLOAT, QUANTIZED, Array
from opconform.reference.operators import find

from ..kernels.device import Call
from ..kernels.methods import pairwise
from ..kernels.reductions import COMBINE, selects
from . import rounding, terms
from .damage import flushed_to_zero, integers_through, without_infinity, without_last_bits
from .planting import BLOCK, Faults, Planted, dtypes_of, each, has_long_rows, mapping, reading, with_method


def _arithmetic(op: str) -> Faults:
    yield from rounding.float_results(op)
    yield from rounding.bf16_arithmetic(op)
    yield from terms.half_accumulators(op)
    yield from terms.half_partial_results(op)


def _sum(op: str) -> Faults:
    quantized = dtypes_of(op, QUANTIZED)
    in_32_bits = with_method(sum_integers=lambda codes: codes.sum(-1, "i4"))
    yield from rounding.requantizing(op)
    yield from rounding.skipped_requantizing(op)
    yield terms.one_long_chain()
    yield from terms.integer_sum_in_16_bits(quantized)
    yield from each(quantized, "narrow accumulator", "32 bits", in_32_bits, lambda p: p["input"].size > 2**23)
    yield from terms.integer_sum_in_f32(dtypes_of(op, ["s32"]))
    if op == "reduce_mean":
        yield from terms.half_sums(op)
        yield from terms.padding_with_zeros(dtypes_of(op))


def _product(op: str) -> Faults:
    def stopping_at_zero(combine: np.ufunc, factors: Array) -> Array:
        return np.where(factors.all(-1), pairwise(combine, factors), 0)

    yield from terms.padding_with_zeros(dtypes_of(op))
    yield from each(FLOAT, "short cut", "a zero ends the product", with_method(fold=stopping_at_zero))


def _selection(op: str) -> Faults:
    combine, dtypes = COMBINE[op], dtypes_of(op)
    # No unsigned code is below 0, so that is a right start for their maximum.
    signed = [dtype for dtype in dtypes if dtype != "qasymm8"]
    yield from terms.padding_with_zeros(dtypes if combine is np.minimum else signed)
    yield from each(signed, "starts from 0", "", reading("input", lambda values: combine(values, 0)))
    finite = reading("input", without_infinity)
    yield from each(FLOAT, "starts from 0", "or from the greatest finite value", finite)
    yield Planted("bits lost", "compares in f32", reading("input", integers_through("f4")), dtype="s32")
    # The two order finite values alike, but the infinities of bf16 are NaN in f16.
    yield Planted("taken for f16", "", rounding.as_f16, dtype="bf16")
    coarse, flushing = reading("input", without_last_bits(1)), reading("input", flushed_to_zero)
    yield from each(dtypes, "bits lost", "the last, in long rows", coarse, has_long_rows)
    yield from each(FLOAT, "bits lost", "subnormals, in long rows", flushing, has_long_rows)


def _last_of_ties(call: Call) -> None:
    axis = call.p.attrs.get("axis", -1)
    call.x["input"] = np.flip(call.x["input"], axis)
    *values, positions = call.results()
    call.write([*values, call.p["input"].shape[axis] - 1 - positions])


def _positions(op: str) -> Faults:
    """For an operator whose last output has the positions of what it selects."""
    dtypes = dtypes_of(op)
    in_8_bits = mapping(lambda positions: positions % 256, output=-1)
    in_16_bits = mapping(lambda positions: positions % 65536, output=-1)
    yield from terms.permuted_terms(op)
    yield from each(dtypes, "ties", "the last one wins", _last_of_ties)
    yield from each(dtypes, "index wraps", "positions at 256", in_8_bits, lambda p: p["input"].size > 256)
    yield Planted("index wraps", "positions at 65536", in_16_bits, lambda p: p["input"].size > 65536)


def _few_candidates(rows: Array) -> Array:
    """Each new greatest value joins a list of candidates, which has room for only so many."""
    count = np.cumsum(rows == np.maximum.accumulate(rows, -1), -1)
    return np.where(count > BLOCK, rows[..., :1], rows)


def faults(op: str) -> Faults:
    yield from rounding.flushed_operands(op)
    yield from rounding.bf16_through_f16(op)
    yield from terms.lost_terms(op)
    yield from terms.dropped_nan(op)
    yield from terms.padding_from_memory(op)
    yield from _selection(op) if selects(op) else _arithmetic(op)
    if COMBINE[op] is np.add:
        yield from _sum(op)
    if COMBINE[op] is np.multiply:
        yield from _product(op)
    if selects(op) and "axes" not in find(op).attrs:  # a position counts along one axis
        yield from _positions(op)
    if op == "top_k":
        overflowing = reading("input", _few_candidates)
        yield Planted("short cut", "too many candidates", overflowing, has_long_rows, dtype="f32")
