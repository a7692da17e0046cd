"""Faults of softmax and of the norms of transformers."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from opconform.reference import Problem
from opconform.reference.dtypes import F32_MAX, FLOAT, Array
from opconform.reference.operators import find

from ..kernels.device import Call
from ..kernels.methods import F32, PLAIN, Method, blocks, pairwise
from . import normalizations, rounding, terms
from .damage import through, without_last_bits
from .planting import BLOCK, VECTOR, Faults, Planted, correct, each, mapping, reading, with_attr, with_method

Length = Callable[[Problem], int]  # of the rows that are summed
HALVES = ("f16", "bf16")


def lost_terms(length: Length) -> Faults:
    def has_tail(tail: int, p: Problem) -> bool:
        return length(p) > VECTOR and length(p) % VECTOR == tail

    def without_one_lane(combine: np.ufunc, terms: Array) -> Array:
        return pairwise(combine, terms[..., np.arange(terms.shape[-1]) % (2 * VECTOR) != VECTOR])

    last = with_method(fold=lambda combine, terms: pairwise(combine, terms[..., :-1]))
    for tail in range(VECTOR):
        detail = f"the last of 16n + {tail} terms is left out"
        yield from each(FLOAT, "one tail length", detail, last, partial(has_tail, tail))
    yield from each(FLOAT, "one row width", "768 terms", last, lambda p: length(p) == 768)
    yield from each(FLOAT, "one row width", "above 1024 terms", last, lambda p: length(p) > 1024)
    yield from each(FLOAT, "local memory", "a race loses one lane", with_method(fold=without_one_lane))


def _greatest_of(part: Callable[[int], slice]) -> Callable[[Array], Array]:
    return lambda scores: PLAIN.greatest(scores[..., part(scores.shape[-1])])


def exponentials() -> Faults:
    """For an operator that takes a softmax."""
    maxima: dict[str, Callable[[Array], Array]] = {
        "is not subtracted": lambda scores: np.zeros_like(scores[..., :1]),
        "starts from 0": lambda scores: np.maximum(PLAIN.greatest(scores), 0),
        "starts from -50000": lambda scores: np.maximum(PLAIN.greatest(scores), -50000),
        "misses the tail": _greatest_of(lambda count: slice(count - count % VECTOR or count)),
        "is of the first vector": _greatest_of(lambda count: slice(VECTOR)),
    }
    for detail, greatest in maxima.items():
        yield from each(FLOAT, "exp overflows", f"the maximum {detail}", with_method(greatest=greatest))
    unguarded = with_method(online_block=VECTOR, shift=lambda greatest: greatest)
    yield from each(FLOAT, "online softmax", "a first block of -inf gives NaN", unguarded)
    coarse = with_method(exp=lambda x: without_last_bits(10)(np.exp(x)))
    yield Planted("bits lost", "exp has 14", coarse, dtype="f32")
    clamped = with_method(exp=lambda x: np.exp(np.maximum(x, -9)))
    yield from each(FLOAT, "early clamp", "exp stops at -9", clamped)
    for dtype in HALVES:
        narrow = with_method(exp=lambda x, dtype=dtype: through(dtype)(np.exp(x)))
        yield Planted("rounds twice", f"the exponentials are stored as {dtype}", narrow, dtype=dtype)


def _subtracts_logarithm_with_maximum(call: Call) -> None:
    axis, scaled = call.p.attrs["axis"], call.x["input"].astype(F32) * F32(call.p.attrs["beta"])
    greatest = scaled.max(axis, keepdims=True)
    call.outputs[0][...] = scaled - (greatest + np.log(np.exp(scaled - greatest).sum(axis, keepdims=True)))


def _softmax_faults(op: str) -> Faults:
    yield from lost_terms(lambda p: p["input"].shape[p.attrs["axis"]])
    yield from exponentials()
    yield from each(FLOAT, "attribute", "beta is ignored", with_attr("beta", lambda beta: 1.0))
    yield from each(FLOAT, "attribute", "beta is a temperature", with_attr("beta", lambda beta: 1 / beta))
    if op == "softmax":
        nonzero = with_method(exp=lambda x: np.exp(np.maximum(x, -87)))
        yield from each(["f32", "bf16"], "early clamp", "-inf does not give 0", nonzero)
        return
    of_zero = mapping(lambda values: np.where(values < -104, -np.inf, values))
    yield from each(FLOAT, "underflow", "the logarithm of a softmax that is 0", of_zero)
    finite = mapping(lambda values: np.maximum(values, -F32_MAX))
    yield Planted("early clamp", "-inf becomes finite", finite, dtype="f32")

    def is_plain(p: Problem) -> bool:
        return bool(p["input"].size and p.attrs["beta"] == 1)

    yield Planted("bits lost", "x - (max + log)", _subtracts_logarithm_with_maximum, is_plain, dtype="f32")


def _variance_through(dtype: str, method: Method, rows: Array) -> tuple[Array, Array]:
    mean, variance = PLAIN.moments(method, rows)
    return mean, through(dtype)(variance)


def _squares_through(dtype: str, combine: np.ufunc, squares: Array) -> Array:
    return pairwise(combine, through(dtype)(squares))


def _epsilon_outside_the_root(call: Call) -> None:
    """`sqrt(v) + epsilon`, which for a small epsilon is nearly no epsilon at all."""
    with_attr("epsilon", lambda epsilon: epsilon**2)(call)


def _absent_is(name: str, value: float) -> Callable[[Call], None]:
    def body(call: Call) -> None:
        call.x[name] = np.array(value)
        correct(call)

    return body


def _layer_norm_faults(length: Length) -> Faults:
    one_pass = with_method(moments=normalizations.one_pass)
    yield from each(["f32", "f16"], "variance", "E[x^2] - E[x]^2", one_pass)
    yield Planted(
        "variance", "E[x^2] - E[x]^2 in long rows", one_pass, lambda p: length(p) > BLOCK, dtype="f32"
    )
    yield from each(FLOAT, "variance", "divides by n - 1", with_method(moments=normalizations.unbiased))
    padded = with_method(
        moments=lambda method, rows: PLAIN.moments(method, blocks(rows, VECTOR).reshape(len(rows), -1))
    )
    yield from each(FLOAT, "padding lanes", "hold zeros", padded)
    for dtype in HALVES:
        narrow = with_method(moments=partial(_variance_through, dtype))
        yield Planted(f"{dtype} intermediate", "the variance", narrow, dtype=dtype)
    yield from each(
        FLOAT, "absent input", "beta counts as 1", _absent_is("beta", 1), lambda p: "beta" not in p.inputs
    )
    dropped = reading("beta", np.zeros_like)
    only_beta = {"input", "beta"}
    yield from each(
        FLOAT, "absent input", "beta needs gamma", dropped, lambda p: p.inputs.keys() == only_beta
    )


def _norm_faults(op: str) -> Faults:
    def length(p: Problem) -> int:
        return math.prod(p["input"].shape[p.attrs["axis"] :])

    yield from lost_terms(length)
    yield from each(FLOAT, "attribute", "epsilon is ignored", with_attr("epsilon", lambda epsilon: 1e-5))
    yield from each(FLOAT, "attribute", "epsilon is added to the root", _epsilon_outside_the_root)
    unset = with_attr("epsilon", lambda epsilon: epsilon or 0.01)
    yield from each(FLOAT, "attribute", "an epsilon of 0 counts as unset", unset)
    zero = _absent_is("gamma", 0)
    yield from each(FLOAT, "absent input", "gamma counts as 0", zero, lambda p: "gamma" not in p.inputs)
    for name in find(op).optional_inputs:
        first = reading(name, lambda values: values[:1])
        yield from each(FLOAT, "broadcast", f"{name} repeats its first row", first, partial(_has_rows, name))
    if op == "layer_norm":
        yield from _layer_norm_faults(length)
        return
    for dtype in HALVES:
        narrow = with_method(fold=partial(_squares_through, dtype))
        yield Planted(f"{dtype} intermediate", "the squares", narrow, dtype=dtype)


def _has_rows(name: str, p: Problem) -> bool:
    return name in p.inputs and p[name].rank > 1


def faults(op: str) -> Faults:
    yield from rounding.float_results(op)
    yield from rounding.bf16_arithmetic(op)
    yield from rounding.bf16_through_f16(op)
    yield from terms.half_partial_results(op)
    yield from terms.half_sums(op)
    yield terms.one_long_chain()
    last_axis = with_attr("axis", lambda axis: -1)
    yield from each(FLOAT, "attribute", "axis is ignored", last_axis, lambda p: len(p.inputs) == 1)
    if find(op).optional_inputs:
        yield from terms.half_accumulators(op)
        yield from _norm_faults(op)
    else:
        # No term is above 1, so a sum overflows f16 only past 65504 of them.
        yield from (fault for fault in terms.half_accumulators(op) if "overflows" not in fault.detail)
        yield from _softmax_faults(op)
