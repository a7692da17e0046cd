"""Faults of reductions and products."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from msgspec import structs

from opconform.reference import Problem
from opconform.reference.dtypes import ANY, FLOAT, QUANTIZED, Array, limits

from .common_faults import has_tail, swap_halves
from .families import (
    ALONG_ROWS,
    BYTE_PRODUCTS,
    EXTREMES,
    FLOAT_PRODUCTS,
    PARTS,
    SUMS,
    family_of,
    flushed_to_zero,
    through,
    without_nan,
)
from .kernels import compute, reduced_axes
from .methods import F32, Method, blocks, chained, pairwise
from .planting import (
    VECTOR,
    Planted,
    dtypes_of,
    each,
    mapping,
    reading,
    with_attrs,
    with_method,
)
from .subject import Body, Call


def _along_rows(p: Problem) -> bool:
    return p["input"].size > 0 and p["input"].rank - 1 in reduced_axes(p)


def _neutral(call: Call) -> float:
    """An input value that adds nothing to the result."""
    op, tensor = call.p.op, call.p["input"]
    if op not in EXTREMES:
        return 1 if op == "reduce_prod" else tensor.quantization[1]
    ends = (-np.inf, np.inf) if tensor.dtype in FLOAT else limits(tensor.dtype)
    return ends[op.endswith("min")]


def _missing(choose: Callable[[Array], Any]) -> Body:
    """The input elements that `choose` marks never reach the result."""
    return lambda call: reading("input", lambda v: np.where(choose(v), _neutral(call), v))(call)


def _columns(values: Array) -> Array:
    return np.arange(values.shape[-1])


@family_of(*ALONG_ROWS)
def _rows(op: str) -> Iterator[Planted]:
    dtypes, last = dtypes_of(op), _missing(lambda v: _columns(v) == v.shape[-1] - 1)

    def rows(holds: Callable[[int], bool]) -> Callable[[Problem], bool]:
        return lambda p: _along_rows(p) and holds(p["input"].width)

    for length in range(VECTOR):
        tail = partial(lambda length, p: _along_rows(p) and has_tail(p["input"], length), length)
        yield from each(
            dtypes, "one tail length", f"the last of 16n + {length} terms is left out", last, tail
        )
    yield from each(dtypes, "one row width", "768 terms", last, rows(lambda n: n == 768))
    yield from each(dtypes, "one row width", "above 1024 terms", last, rows(lambda n: n > 1024))
    lost = _missing(lambda v: _columns(v) % (2 * VECTOR) == VECTOR)
    yield from each(dtypes, "local memory", "a race loses one lane", lost, rows(lambda n: n > VECTOR))

    def stale(call: Call) -> None:
        # The first lane of each row still holds what the row before it left there.
        reading("input", lambda v: np.where(_columns(v) == 0, np.roll(v, 1), v))(call)

    yield from each(dtypes, "local memory", "is never cleared", stale, rows(lambda n: n > VECTOR))
    if op not in (*SUMS, "reduce_prod", "reduce_min", "reduce_max"):
        yield from each(
            dtypes, "blocks of 16 permuted", "in the input", reading("input", swap_halves), _along_rows
        )
    if op != "quantize_symmetric" and op not in BYTE_PRODUCTS:
        for part, chosen in zip(PARTS, (np.less, np.greater_equal), strict=True):
            skipped = _missing(lambda v, c=chosen: (v != v) & c(_columns(v), v.shape[-1] // VECTOR * VECTOR))  # type: ignore[misc]
            yield from each(FLOAT, "NaN dropped", f"as a term, {part}", skipped, _along_rows)


def _joined_by(filler: Callable[[Call], Any]) -> Body:
    """Each row is filled up to whole vectors, and the extra lanes count."""

    def body(call: Call) -> None:
        def filled(values: Array) -> Array:
            return blocks(values, VECTOR, filler(call)).reshape(
                *values.shape[:-1], values.shape[-1] + -values.shape[-1] % VECTOR
            )

        for name in call.x.keys() & {"input", "weights"}:
            call.x[name] = filled(call.x[name])
        inputs = {name: structs.replace(t, shape=call.x[name].shape) for name, t in call.p.inputs.items()}
        call.write(compute(structs.replace(call.p, inputs=inputs), call.x))

    return body


@family_of(*(op for op in ALONG_ROWS if op != "quantize_symmetric"))
def _padding_lanes(op: str) -> Iterator[Planted]:
    def ragged(p: Problem) -> bool:
        whole_rows = "weights" not in p.inputs or p["weights"].width == p["input"].width
        return _along_rows(p) and whole_rows and p["input"].width % VECTOR > 0

    def next_in_memory(call: Call) -> Any:
        return call.memory["input"][call.p["input"].span :].view(call.x["input"].dtype)[0]

    yield from each(
        dtypes_of(op),
        "padding lanes",
        "hold what follows in memory",
        _joined_by(next_in_memory),
        lambda p: ragged(p) and p["input"].span > 0,
    )
    if op in (*EXTREMES, "reduce_prod", "reduce_mean"):
        # No code is below an unsigned 0, so it cannot disturb a maximum.
        dtypes = [d for d in dtypes_of(op) if d != "qasymm8" or op.endswith(("min", "mean"))]
        yield from each(dtypes, "padding lanes", "hold zeros", _joined_by(lambda call: 0), ragged)


@family_of(*EXTREMES)
def _extremes(op: str) -> Iterator[Planted]:
    bound = np.minimum if op.endswith("min") else np.maximum
    signed = [dtype for dtype in dtypes_of(op) if dtype != "qasymm8"]
    yield from each(signed, "starts from 0", "", reading("input", lambda v: bound(v, 0)))
    yield from each(
        FLOAT,
        "starts from 0",
        "or from the greatest finite value",
        reading("input", lambda v: np.nan_to_num(v, nan=np.nan)),
    )
    yield from each(FLOAT, "bits lost", "subnormal operands", reading("input", flushed_to_zero))
    yield Planted(
        "bits lost",
        "compares in f32",
        reading("input", lambda v: np.minimum(through("f4")(v), 2**31 - 1)),
        dtype="s32",
    )

    def last_of_ties(call: Call) -> None:
        axis = call.p.attrs.get("axis", -1)
        call.x["input"] = np.flip(call.x["input"], axis)
        *values, indices = call.results()
        call.write([*values, call.p["input"].shape[axis] - 1 - indices])

    if not op.startswith("reduce"):
        yield from each(dtypes_of(op), "ties", "the last one wins", last_of_ties)
        yield from each(
            dtypes_of(op),
            "index wraps",
            "positions at 256",
            mapping(lambda v: v % 256, -1),
            lambda p: p["input"].size > 256,
        )
        yield Planted(
            "index wraps",
            "positions at 65536",
            mapping(lambda v: v % 65536, -1),
            lambda p: p["input"].size > 65536,
        )


@family_of(*SUMS, "reduce_prod", "instance_norm", *FLOAT_PRODUCTS)
def _accumulators(op: str) -> Iterator[Planted]:
    def in_f16(combine: np.ufunc, terms: Array) -> Array:
        return np.asarray(
            combine.accumulate(blocks(terms, terms.shape[-1] + 1, combine.identity).astype("f2"), -1)[
                ..., 0, -1
            ].astype(F32)
        )

    def overflowing(combine: np.ufunc, terms: Array) -> Array:
        running = np.abs(combine.accumulate(terms.astype("f8"), -1)).max(-1, initial=0)
        return np.where(np.isfinite(running) & (running > 65520), F32(np.inf), pairwise(combine, terms))

    yield Planted("f16 intermediate", "the accumulator", with_method(fold=in_f16), dtype="f16")
    yield Planted("f16 intermediate", "the accumulator overflows", with_method(fold=overflowing), dtype="f16")
    if op not in ("reduce_sum", "reduce_prod"):
        rounded = with_method(fold=lambda combine, terms: pairwise(combine, terms).astype("f2").astype(F32))
        yield Planted("rounds twice", "the sum is stored as f16", rounded, dtype="f16")
    if op != "reduce_prod":
        single = with_method(fold=partial(chained, length=2**31))
        yield Planted(
            "narrow accumulator",
            "one f32 for a long sum",
            single,
            lambda p: p["input"].size > 2**16,
            dtype="f32",
        )


@family_of(*SUMS, *BYTE_PRODUCTS)
def _counting(op: str) -> Iterator[Planted]:
    dtypes = dtypes_of(op, QUANTIZED if op in SUMS else ANY)
    yield from each(
        dtypes, "narrow accumulator", "16 bits", with_method(count=lambda terms: terms.sum(-1, "i2"))
    )
    if op in SUMS:
        words = with_method(count=lambda terms: terms.sum(-1, "i4"))
        yield from each(dtypes, "narrow accumulator", "32 bits", words, lambda p: p["input"].size > 2**23)
    if op in ("matmul_s8", "reduce_sum"):
        floats = with_method(count=lambda terms: chained(np.add, terms, 2**31).astype("i8"))
        yield from each(dtypes_of(op, ("s8", "s32")), "narrow accumulator", "f32 for integers", floats)
    if op == "matmul_s8":
        pairs = with_method(count=lambda terms: blocks(terms, 2).sum(-1, "i2").sum(-1, "i8"))
        yield Planted("narrow accumulator", "two products in 16 bits", pairs)
    if op in BYTE_PRODUCTS:
        yield Planted(
            "bits lost", "-128 is taken for -127", reading("weights", lambda v: np.maximum(v, -127))
        )


@family_of("instance_norm")
def _normalizing(op: str) -> Iterator[Planted]:
    def one_pass(m: Method, planes: Array) -> tuple[Array, Array]:
        mean, squares = (m.fold(np.add, v) / F32(planes.shape[-1]) for v in (planes, planes * planes))
        return mean, np.maximum(squares - mean * mean, 0)

    def unbiased(m: Method, planes: Array) -> tuple[Array, Array]:
        mean, variance = Method().moments(m, planes)
        return mean, variance * F32(planes.shape[-1] / max(planes.shape[-1] - 1, 1))

    def padded(m: Method, planes: Array) -> tuple[Array, Array]:
        return Method().moments(m, blocks(planes, VECTOR).reshape(*planes.shape[:-1], -1))

    yield Planted("variance", "E[x^2] - E[x]^2", with_method(moments=one_pass), dtype="f32")
    yield from each(FLOAT, "variance", "divides by n - 1", with_method(moments=unbiased))
    yield from each(
        FLOAT, "padding lanes", "hold zeros", with_method(moments=padded), lambda p: p["input"].size
    )
    yield from each(FLOAT, "attribute", "epsilon is ignored", with_attrs(lambda attrs: {"epsilon": 1e-5}))


@family_of("fully_connected", "fully_connected_hybrid", "rnn")
def _activations(op: str) -> Iterator[Planted]:
    for given, taken in (("relu6", "relu"), ("relu", "relu6"), ("relu", "none")):
        mixed_up = with_attrs(lambda attrs, taken=taken: {"activation": taken})  # type: ignore[misc]
        yield from each(
            dtypes_of(op),
            "attribute",
            f"{given} is taken for {taken}",
            mixed_up,
            lambda p, given=given: p.attrs["activation"] == given,
        )
    yield from each(
        dtypes_of(op),
        "NaN dropped",
        "by the activation",
        mapping(without_nan),
        lambda p: p.attrs["activation"] != "none",
    )


@family_of("transpose_conv")
def _convolving(op: str) -> Iterator[Planted]:
    yield from each(
        FLOAT, "attribute", "the kernel is mirrored", reading("weights", lambda v: v[:, ::-1, ::-1])
    )
    yield from each(FLOAT, "attribute", "same crops nothing", with_attrs(lambda attrs: {"padding": "valid"}))
