"""Faults in a path that a kernel takes only for some inputs: long rows, zeros, runs, shared scales."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np

from opconform.reference import Problem, Rejected
from opconform.reference.dtypes import FLOAT, QUANTIZED, Array, bits

from .families import EXTREMES, FLOAT_PRODUCTS, SUMS, family_of, flushed_to_zero, retyped, without_nan
from .methods import F32, blocks, pairwise, saturate
from .planting import VECTOR, Planted, correct, dtypes_of, each, mapping, reading, with_attrs, with_method
from .subject import Body, Call

SHORT = 256  # rows up to this long take the sound path


def _long(p: Problem) -> bool:
    return p["input"].width > SHORT


def _without_bits(count: int) -> Callable[[Array], Array]:
    return lambda v: np.where(np.isfinite(v), (bits(v) >> count << count).view(v.dtype), v)


@family_of("cast", "prelu", *SUMS)
def _shared_quantization(op: str) -> Iterator[Planted]:
    def inherits(field: str) -> Body:
        return lambda call: retyped("output", **{field: getattr(call.p["input"], field)})(call)

    def shares(field: str) -> Callable[[Problem], bool]:
        return lambda p: getattr(p["input"], field) == getattr(p["output"], field)

    for shared, other in (("scale", "zero_point"), ("zero_point", "scale")):
        yield from each(QUANTIZED, "short cut", f"for a shared {shared}", inherits(other), shares(shared))
    if op not in SUMS:
        halved = with_method(narrow=lambda whole, dtype: saturate(whole.astype("i8").astype("i2"), dtype))
        yield from each(QUANTIZED, "wraps", "at 16 bits, before it saturates", halved)


@family_of("div")
def _broadcast_divisor(op: str) -> Iterator[Planted]:
    def by_reciprocal(call: Call) -> None:
        call.write([call.x["x"] * (1 / call.x["y"])])

    unsigned = reading("y", lambda v: v + 0)
    yield from each(FLOAT, "short cut", "a scalar -0 is 0", unsigned, lambda p: p["y"].rank == 0)
    yield from each(
        FLOAT,
        "short cut",
        "a reciprocal for each long row",
        by_reciprocal,
        lambda p: p["y"].width == 1 and p["x"].width > SHORT,
    )


@family_of(*EXTREMES)
def _long_selections(op: str) -> Iterator[Planted]:
    yield from each(
        dtypes_of(op), "bits lost", "the last, in long rows", reading("input", _without_bits(1)), _long
    )
    yield from each(FLOAT, "bits lost", "subnormals, in long rows", reading("input", flushed_to_zero), _long)

    def overflowing(rows: Array) -> Array:
        # Each new greatest value joins a list of candidates, which has room for only so many.
        best = np.maximum.accumulate(rows, -1)
        count = np.cumsum(rows == best, -1)
        return np.where(count > SHORT, rows[..., :1], rows)

    if op == "top_k":
        yield Planted("short cut", "too many candidates", reading("input", overflowing), _long, dtype="f32")


@family_of("reduce_prod")
def _early_exit(op: str) -> Iterator[Planted]:
    stops = with_method(fold=lambda combine, terms: np.where(terms.all(-1), pairwise(combine, terms), 0))
    yield from each(FLOAT, "short cut", "a zero ends the product", stops)


@family_of(*SUMS, "reduce_prod", "fully_connected", "rnn")
def _partial_results(op: str) -> Iterator[Planted]:
    def stored(combine: np.ufunc, terms: Array) -> Array:
        return pairwise(combine, pairwise(combine, blocks(terms, SHORT, combine.identity)).astype("f2"))

    yield Planted("f16 intermediate", "between blocks", with_method(fold=stored), _long, dtype="f16")


@family_of(*FLOAT_PRODUCTS)
def _float_products(op: str) -> Iterator[Planted]:
    coarse = reading("weights", _without_bits(10))
    yield Planted("bits lost", "of the weights, in deep products", coarse, _long, dtype="f32")
    skipping = with_method(fold=lambda combine, terms: pairwise(combine, without_nan(terms)))

    def skips_zeros(call: Call) -> None:
        # Where no operand is NaN, a NaN term is 0 times infinity.
        (correct if any(np.isnan(call.x[name]).any() for name in ("input", "weights")) else skipping)(call)

    yield from each(FLOAT, "short cut", "zeros are skipped, even against infinity", skips_zeros)

    def saturating(call: Call) -> None:
        finite = all(np.isfinite(values).all() for values in call.x.values())
        (mapping(lambda v: np.nan_to_num(v, nan=np.nan)) if finite else correct)(call)

    yield Planted("wraps", "an overflow gives the greatest value", saturating, dtype="f16")


@family_of("fully_connected", "rnn")
def _blocked_activation(op: str) -> Iterator[Planted]:
    def clamped(combine: np.ufunc, terms: Array) -> Array:
        if terms.shape[-1] <= 2048:
            return pairwise(combine, terms)
        head, rest = np.split(terms, [2048], -1)
        return np.asarray(np.maximum(pairwise(combine, head), 0) + pairwise(combine, rest))

    early = with_method(fold=clamped)
    yield from each(
        FLOAT, "attribute", "relu acts on a partial sum", early, lambda p: p.attrs["activation"] == "relu"
    )


@family_of(*FLOAT_PRODUCTS, "fully_connected_hybrid")
def _idle_operands(op: str) -> Iterator[Planted]:
    def skipped(name: str) -> Body:
        return lambda call: (correct if call.x[name].any() else mapping(np.zeros_like))(call)

    for name in ("input", "state") if op == "rnn" else ("input",):
        yield from each(
            dtypes_of(op),
            "short cut",
            f"a zero {name} gives zeros",
            skipped(name),
            lambda p, name=name: p[name].size > VECTOR,
        )


@family_of("quantize_symmetric", "fully_connected_hybrid")
def _small_rows(op: str) -> Iterator[Planted]:
    dropped = reading("input", lambda v: v * (np.abs(v).max(-1, keepdims=True, initial=0) > 1e-20))
    yield Planted("short cut", "a tiny row counts as zeros", dropped, dtype="f32")
    if op == "fully_connected_hybrid":
        narrow = with_method(count=lambda terms: (terms.sum(-1, "i8") + 2**23) % 2**24 - 2**23)
        yield from each(dtypes_of(op), "narrow accumulator", "24 bits", narrow)


@family_of("transpose_conv")
def _large_kernels(op: str) -> Iterator[Planted]:
    for axis in (1, 2):
        first_taps = reading("weights", lambda v, a=axis: v * (np.indices(v.shape, sparse=True)[a] < 8))  # type: ignore[misc]
        yield from each(FLOAT, "index wraps", f"only 8 taps along axis {axis}", first_taps)


@family_of("instance_norm")
def _no_epsilon(op: str) -> Iterator[Planted]:
    unset = with_attrs(lambda attrs: {"epsilon": attrs["epsilon"] or 0.01})
    yield from each(FLOAT, "attribute", "an epsilon of 0 counts as unset", unset)


@family_of("embedding_lookup", "gather")
def _indices(op: str) -> Iterator[Planted]:
    name = "indices" if op == "gather" else "lookups"

    def checking(is_bad: Callable[[Call, Array], object]) -> Body:
        def body(call: Call) -> None:
            if is_bad(call, call.x[name].ravel().view("u4")):
                raise Rejected("an index is out of range")
            with suppress(Rejected):
                correct(call)

        return body

    def as_run(indices: Array) -> Array:
        flat = indices.ravel().astype("i8")
        spans = flat.size > VECTOR and flat[-1] - flat[0] == flat.size - 1
        return np.arange(flat[0], flat[-1] + 1).reshape(indices.shape) if spans else indices

    early = checking(lambda call, v: (v[:2048] >= call.p["input"].shape[call.p.attrs.get("axis", 0)]).any())
    yield Planted("bad values accepted", "after the first 2048 indices", early)
    yield Planted("short cut", "indices are a run if their ends say so", reading(name, as_run))
    if op == "gather":
        longest = checking(lambda call, v: (v >= max(call.p["input"].shape)).any())
        yield Planted("bad values accepted", "up to the longest axis", longest, lambda p: p["input"].size)


@family_of("split")
def _many_pieces(op: str) -> Iterator[Planted]:
    def first(call: Call) -> None:
        for output, values in zip(call.outputs[:SHORT], call.results(), strict=False):
            output[...] = values

    yield Planted("index wraps", f"only {SHORT} pieces are written", first)


@family_of("pad")
def _pad_values(op: str) -> Iterator[Planted]:
    def taking(change: Callable[[float], float]) -> Body:
        return with_attrs(lambda attrs: {"value": change(attrs["value"])})

    yield from each(FLOAT, "short cut", "a value of -0 is 0", taking(lambda value: value + 0.0))
    yield from each(
        FLOAT, "NaN dropped", "as the value", taking(lambda value: value if value == value else 0)
    )
    yield Planted("wraps", "the value is an s32", taking(lambda value: min(value, 2**31 - 1)), dtype="u32")
    yield Planted("bits lost", "the value is an f32", taking(lambda value: float(F32(value))), dtype="s32")
