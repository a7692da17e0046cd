"""Faults of attention and rope."""

from collections.abc import Callable
from functools import partial

import numpy as np
from msgspec import structs

from opconform.reference import Problem
from opconform.reference.dtypes import FLOAT, Array

from ..kernels.attention import causally_seen
from ..kernels.device import Body, Call
from ..kernels.methods import F32, pairwise
from . import rounding, terms
from .damage import through, without_last_bits
from .planting import (
    Change,
    Condition,
    Faults,
    Planted,
    correct,
    each,
    editing,
    reading,
    with_attr,
    with_method,
)
from .row_norms import HALVES, exponentials, lost_terms


def _in_both(first: str, second: str, change: Change) -> Body:
    return reading(first, change, reading(second, change))


def _products_through(dtype: str, formula: Callable[..., Array], a: Array, b: Array, *tables: Array) -> Array:
    """The formula is a sum of one product with each of `a` and `b`."""
    return np.asarray(through(dtype)(formula(a, 0, *tables)) + through(dtype)(formula(0, b, *tables)))


def _clears_the_rest(call: Call) -> None:
    editing(lambda rows: rows[:, 2 * call.p["cos"].width :].fill(0))(call)


def _rope_faults() -> Faults:
    yield from rounding.flushed_operands("rope")
    for pairing in (False, True):
        fixed = with_attr("interleaved", lambda given, pairing=pairing: pairing)  # type: ignore[misc]
        yield from each(FLOAT, "attribute", f"interleaved is always {pairing}", fixed)
    yield from each(FLOAT, "sign", "it rotates backwards", reading("sin", np.negative))
    first_batch = _in_both("cos", "sin", lambda table: table[:1])
    yield from each(
        FLOAT, "broadcast", "of the first batch's tables", first_batch, lambda p: p["cos"].rank == 3
    )
    wrapped = _in_both("cos", "sin", lambda table: table.take(np.arange(table.shape[-2]) % 64, -2))
    yield from each(FLOAT, "index wraps", "positions at 64", wrapped)
    yield from each(FLOAT, "partial rotation", "the rest is cleared", _clears_the_rest)
    for dtype in HALVES:
        narrow = with_method(evaluate=partial(_products_through, dtype))
        yield Planted("rounds twice", f"the products are stored as {dtype}", narrow, dtype=dtype)


def _seeing(change: Change) -> Body:
    """The kernel has another causal mask."""

    def body(call: Call) -> None:
        call.x["mask"] = change(causally_seen(call.p)).view("u1")
        with_attr("causal", lambda causal: "none")(call)

    return body


def _shared_by(count: int) -> Change:
    """Neighbouring queries all see what the last of them does."""
    return lambda seen: seen[np.minimum(np.arange(len(seen)) | count - 1, len(seen) - 1)]


def _hides_finitely(call: Call) -> None:
    """As GPT-2 once did, with -10000 for -inf."""
    seen = causally_seen(call.p) & (call.x.get("mask", True) != 0)
    call.x["mask"] = np.where(seen, F32(0), F32(-10000))
    with_attr("causal", lambda causal: "none")(call)


def _causal_faults() -> Faults:
    def only(causal: str) -> Condition:
        return lambda p: p.attrs["causal"] == causal and "mask" not in p.inputs and p["output"].size

    changes: dict[str, Change] = {
        "is shared by 2 queries": _shared_by(2),
        "is shared by 16 queries": _shared_by(16),
        "hides a query's own key": lambda seen: seen & np.roll(seen, -1, 1),
        "shows one more key": lambda seen: seen | np.roll(seen, 1, 1),
        "starts again at query 64": lambda seen: seen[np.arange(len(seen)) % 64],
    }
    for causal, other in (("first", "last"), ("last", "first")):
        for detail, change in changes.items():
            yield from each(FLOAT, "causal mask", f"{causal} {detail}", _seeing(change), only(causal))
        swapped = with_attr("causal", lambda given, other=other: other)  # type: ignore[misc]
        yield from each(FLOAT, "causal mask", f"{causal} is taken for {other}", swapped, only(causal))
    yield from each(FLOAT, "causal mask", "only subtracts 10000", _hides_finitely, only("first"))
    dropped = with_attr("causal", lambda causal: "none")
    yield from each(FLOAT, "causal mask", "is dropped beside a mask", dropped, lambda p: "mask" in p.inputs)
    yield from each(
        FLOAT, "causal mask", "is dropped for one query", dropped, lambda p: p["query"].shape[2] == 1
    )


def _key_heads_by(choose: Callable[[Array, int], Array]) -> Body:
    """`choose` gets the numbers of the query heads, and how many key heads there are."""

    def body(call: Call) -> None:
        chosen = choose(np.arange(call.p["query"].shape[1]), call.p["key"].shape[1])
        call.x["key"], call.x["value"] = call.x["key"][:, chosen], call.x["value"][:, chosen]
        correct(call)

    return body


def _head_faults() -> Faults:
    def grouped(p: Problem) -> bool:
        return 1 < p["key"].shape[1] < p["query"].shape[1]

    choices: dict[str, Callable[[Array, int], Array]] = {
        "are taken in turn": lambda heads, count: heads % count,
        "are all the first": lambda heads, count: heads * 0,
        "are found by dividing by their number": lambda heads, count: heads // count % count,
    }
    for detail, choose in choices.items():
        yield from each(FLOAT, "fewer key heads", detail, _key_heads_by(choose), grouped)
    in_turn = _key_heads_by(choices["are taken in turn"])
    detail = "are taken in turn for one query"
    yield from each(
        FLOAT, "fewer key heads", detail, in_turn, lambda p: grouped(p) and p["query"].shape[2] == 1
    )


def _mask_faults() -> Faults:
    def masked(dtypes: tuple[str, ...], rank: int = 0) -> Condition:
        return lambda p: "mask" in p.inputs and p["mask"].dtype in dtypes and p["mask"].rank >= rank

    def by_size(call: Call) -> None:
        call.x["mask"] = call.x["mask"].reshape([extent for extent in call.p["mask"].shape if extent != 1])
        correct(call)

    def fits_squeezed(p: Problem) -> bool:
        scores = (*p["query"].shape[:3], p["key"].shape[2])
        return "mask" in p.inputs and len(set(scores)) == 1

    for kind, dtypes in (("bool", ("bool",)), ("float", FLOAT)):
        for rank, axis in enumerate(("key", "query", "head", "batch"), 1):
            first = reading("mask", partial(np.take, indices=[0], axis=-rank))
            yield from each(
                FLOAT, "broadcast", f"of a {kind} mask's first {axis}", first, masked(dtypes, rank)
            )
    yield from each(["f32", "f16"], "broadcast", "is recognised by the mask's size", by_size, fits_squeezed)
    lowest_bit = with_method(truth=lambda values: values & 1 != 0)
    yield from each(FLOAT, "bool misread", "by its lowest bit", lowest_bit, masked(("bool",)))
    yield from each(FLOAT, "bool misread", "false only subtracts 10000", _hides_finitely, masked(("bool",)))
    as_bool = reading("mask", lambda mask: np.where(mask < -1000, -np.inf, 0))
    yield from each(FLOAT, "float mask", "only hides keys", as_bool, masked(FLOAT))
    scaled = reading("mask", lambda mask: mask.astype(F32) / 4)
    yield from each(FLOAT, "float mask", "is scaled with the products", scaled, masked(FLOAT))


def _scale_by_values(call: Call) -> None:
    if call.p.attrs["scale"] is None:
        call.p = structs.replace(
            call.p, attrs=call.p.attrs | {"scale": max(call.p["value"].width, 1) ** -0.5}
        )
    correct(call)


def _attention_faults() -> Faults:
    yield from lost_terms(lambda p: p["key"].shape[2])
    yield from exponentials()
    yield from terms.half_accumulators("attention")
    yield from terms.half_sums("attention")
    yield from _causal_faults()
    yield from _head_faults()
    yield from _mask_faults()
    yield from each(FLOAT, "attribute", "scale is ignored", with_attr("scale", lambda scale: None))
    yield from each(
        FLOAT, "attribute", "a scale of 0 counts as unset", with_attr("scale", lambda scale: scale or None)
    )
    yield from each(FLOAT, "attribute", "the default scale is the values'", _scale_by_values)
    tf32 = without_last_bits(13)
    yield Planted("narrow products", "TF32 scores", _in_both("query", "key", tf32), dtype="f32")
    yield Planted("narrow products", "TF32 values", reading("value", tf32), dtype="f32")
    wrapping = with_method(
        fold=lambda combine, terms: pairwise(combine, terms[..., : terms.shape[-1] % 2**16])
    )
    yield Planted("index wraps", "keys at 65536", wrapping, lambda p: p["key"].shape[2] > 2**16)


def faults(op: str) -> Faults:
    yield from rounding.float_results(op)
    yield from rounding.bf16_arithmetic(op)
    yield from rounding.bf16_through_f16(op)
    yield from _rope_faults() if op == "rope" else _attention_faults()
