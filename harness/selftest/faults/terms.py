"""Faults in combining many terms into one result, which reductions, normalizations and products share."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
from msgspec import structs

from opconform.reference import Problem
from opconform.reference.arithmetic import round_up
from opconform.reference.dtypes import FLOAT, STORAGE, Array, limits

from ..kernels.device import Body, Call
from ..kernels.methods import F32, blocks, chained, pairwise
from ..kernels.operators import compute
from ..kernels.reductions import COMBINE, reduced_axes
from .damage import swapped_halves, through
from .planting import (
    BLOCK,
    VECTOR,
    Change,
    Condition,
    Faults,
    Planted,
    correct,
    dtypes_of,
    each,
    has_long_rows,
    has_tail,
    reading,
    with_method,
)

_HALF_FLOATS = ("f16", "bf16")


def _along_rows(p: Problem) -> bool:
    """Whether the terms of a result lie along the input's last axis."""
    return p["input"].size > 0 and p["input"].rank - 1 in reduced_axes(p)


def _rows_of(holds: Callable[[int], bool]) -> Condition:
    return lambda p: _along_rows(p) and holds(p["input"].width)


def _terms_have_tail(length: int, p: Problem) -> bool:
    return _along_rows(p) and has_tail(p["input"], length)


def _neutral(p: Problem) -> float:
    """An input value that adds nothing to the result."""
    combine, tensor = COMBINE.get(p.op, np.add), p["input"]
    if combine is np.add:
        return tensor.quantization[1]
    if combine is np.multiply:
        return 1
    least, greatest = (-np.inf, np.inf) if tensor.dtype in FLOAT else limits(tensor.dtype)
    return greatest if combine is np.minimum else least


def _leaving_out(choose: Change) -> Body:
    """The input elements that `choose` marks never reach the result."""

    def body(call: Call) -> None:
        reading("input", lambda values: np.where(choose(values), _neutral(call.p), values))(call)

    return body


def _columns(values: Array) -> Array:
    return np.arange(values.shape[-1])


def lost_terms(op: str) -> Faults:
    dtypes = dtypes_of(op)
    last = _leaving_out(lambda values: _columns(values) == values.shape[-1] - 1)
    for length in range(VECTOR):
        detail = f"the last of 16n + {length} terms is left out"
        yield from each(dtypes, "one tail length", detail, last, partial(_terms_have_tail, length))
    yield from each(dtypes, "one row width", "768 terms", last, _rows_of(lambda count: count == 768))
    yield from each(dtypes, "one row width", "above 1024 terms", last, _rows_of(lambda count: count > 1024))

    past_one_vector = _rows_of(lambda count: count > VECTOR)
    one_lane = _leaving_out(lambda values: _columns(values) % (2 * VECTOR) == VECTOR)
    # The first lane of each row still holds what the row before it left there.
    stale = reading("input", lambda values: np.where(_columns(values) == 0, np.roll(values, 1), values))
    yield from each(dtypes, "local memory", "a race loses one lane", one_lane, past_one_vector)
    yield from each(dtypes, "local memory", "is never cleared", stale, past_one_vector)


def permuted_terms(op: str) -> Faults:
    """For an operator to which a term's position matters."""
    permuting = reading("input", swapped_halves)
    return each(dtypes_of(op), "blocks of 16 permuted", "in the input", permuting, _along_rows)


def dropped_nan(op: str) -> Faults:
    def in_body(values: Array) -> Array:
        return np.asarray(_columns(values) < values.shape[-1] // VECTOR * VECTOR)

    from_body = _leaving_out(lambda values: np.isnan(values) & in_body(values))
    from_tail = _leaving_out(lambda values: np.isnan(values) & ~in_body(values))
    yield from each(dtypes_of(op, FLOAT), "NaN dropped", "as a term, body", from_body, _along_rows)
    yield from each(dtypes_of(op, FLOAT), "NaN dropped", "as a term, tail", from_tail, _along_rows)


def _with_padding_lanes(filler: Callable[[Call], Any]) -> Body:
    """Each row is filled up to whole vectors, and the extra lanes count."""

    def body(call: Call) -> None:
        for name in call.x.keys() & {"input", "weights"}:
            *outer, width = call.x[name].shape
            call.x[name] = blocks(call.x[name], VECTOR, filler(call)).reshape(*outer, round_up(width, VECTOR))
        inputs = {name: structs.replace(call.p[name], shape=values.shape) for name, values in call.x.items()}
        call.write(compute(structs.replace(call.p, inputs=inputs), call.x))

    return body


def _has_padding_lanes(p: Problem) -> bool:
    is_flattened = "weights" in p.inputs and p["weights"].width != p["input"].width
    return _along_rows(p) and not is_flattened and p["input"].width % VECTOR > 0


def padding_from_memory(op: str) -> Faults:
    def next_in_memory(call: Call) -> Any:
        return call.memory["input"][call.p["input"].span :].view(call.x["input"].dtype)[0]

    body = _with_padding_lanes(next_in_memory)
    return each(dtypes_of(op), "padding lanes", "hold what follows in memory", body, _has_padding_lanes)


def padding_with_zeros(dtypes: Iterable[str]) -> Faults:
    return each(
        dtypes, "padding lanes", "hold zeros", _with_padding_lanes(lambda call: 0), _has_padding_lanes
    )


def _accumulated_in(dtype: str, combine: np.ufunc, terms: Array) -> Array:
    (chain,) = np.moveaxis(blocks(terms, terms.shape[-1] + 1, combine.identity), -2, 0)  # never empty
    return np.asarray(combine.accumulate(chain.astype(STORAGE[dtype]), -1)[..., -1].astype(F32))


def _overflowing_f16(combine: np.ufunc, terms: Array) -> Array:
    largest = np.abs(combine.accumulate(terms.astype("f8"), -1)).max(-1, initial=0)
    return np.where(np.isfinite(largest) & (largest > 65520), F32(np.inf), pairwise(combine, terms))


def half_accumulators(op: str) -> Faults:
    for dtype in dtypes_of(op, _HALF_FLOATS):
        narrow = with_method(fold=partial(_accumulated_in, dtype))
        yield Planted(f"{dtype} intermediate", "the accumulator", narrow, dtype=dtype)
    # bf16 has the range of f32, so it overflows no sooner.
    overflowing = with_method(fold=_overflowing_f16)
    yield from each(dtypes_of(op, ["f16"]), "f16 intermediate", "the accumulator overflows", overflowing)


def _blocks_stored_in(dtype: str, combine: np.ufunc, terms: Array) -> Array:
    return pairwise(combine, through(dtype)(pairwise(combine, blocks(terms, BLOCK, combine.identity))))


def half_partial_results(op: str, is_long: Condition = has_long_rows) -> Faults:
    for dtype in dtypes_of(op, _HALF_FLOATS):
        blocked = with_method(fold=partial(_blocks_stored_in, dtype))
        yield Planted(f"{dtype} intermediate", "between blocks", blocked, is_long, dtype=dtype)


def _stored_in(dtype: str, combine: np.ufunc, terms: Array) -> Array:
    return np.asarray(through(dtype)(pairwise(combine, terms)))


def half_sums(op: str) -> Faults:
    """For an operator that goes on computing with a sum."""
    for dtype in dtypes_of(op, _HALF_FLOATS):
        stored = with_method(fold=partial(_stored_in, dtype))
        yield Planted("rounds twice", f"the sum is stored as {dtype}", stored, dtype=dtype)


def in_tf32(call: Call) -> None:
    """Rounded, not truncated, so that the errors go either way and each long sum stays in its range."""
    for name, values in call.x.items():
        fractions, exponents = np.frexp(values)
        call.x[name] = np.ldexp(np.rint(fractions * 2048) / 2048, exponents)
    correct(call)


def one_long_chain() -> Planted:
    body = with_method(fold=partial(chained, length=2**31))
    return Planted(
        "narrow accumulator", "one f32 for a long sum", body, lambda p: p["input"].size > 2**16, dtype="f32"
    )


def integer_sum_in_16_bits(dtypes: Iterable[str]) -> Faults:
    narrow = with_method(sum_integers=lambda terms: terms.sum(-1, "i2"))
    return each(dtypes, "narrow accumulator", "16 bits", narrow)


def integer_sum_in_f32(dtypes: Iterable[str]) -> Faults:
    in_f32 = with_method(sum_integers=lambda terms: chained(np.add, terms, 2**31).astype("i8"))
    return each(dtypes, "narrow accumulator", "f32 for integers", in_f32)
