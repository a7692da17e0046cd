"""Faults that only some operators can have."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from msgspec import structs

from opconform.reference import Problem, Rejected
from opconform.reference.dtypes import ANY, FLOAT, INTEGER, QUANTIZED, STORAGE, Array, bits, limits
from opconform.reference.operators import find

from .common_faults import has_tail, swap_halves
from .kernels import compute, reduced_axes, subscript
from .methods import F32, Method, blocks, chained, pairwise, saturate
from .planting import (
    VECTOR,
    Planted,
    correct,
    dtypes_of,
    each,
    editing,
    mapping,
    only_in,
    reading,
    typed_input,
    with_attrs,
    with_method,
)
from .subject import Body, Call

PARTS = ("body", "tail")
LOOKUPS = ("embedding_lookup", "gather", "hashtable_lookup", "one_hot")
REARRANGEMENTS = ("space_to_depth", "depth_to_space", "space_to_batch", "batch_to_space")
MOVEMENT = (*LOOKUPS, *REARRANGEMENTS, "strided_slice", "pad", "split")
LOGICAL = ("logical_and", "logical_or", "logical_not")
SUMS = ("reduce_mean", "reduce_sum")
EXTREMES = ("reduce_min", "reduce_max", "arg_min", "arg_max", "top_k")
FLOAT_PRODUCTS = ("fully_connected", "rnn", "transpose_conv")
BYTE_PRODUCTS = ("matmul_s8", "fully_connected_hybrid")
ALONG_ROWS = (*SUMS, "reduce_prod", *EXTREMES, "quantize_symmetric", *FLOAT_PRODUCTS, *BYTE_PRODUCTS)
ROUNDED = ("multiply_scale_factor", "prelu", "div", *SUMS, "reduce_prod", "instance_norm", *FLOAT_PRODUCTS)

Family = Callable[[str], Iterator[Planted]]
_FAMILIES: list[tuple[tuple[str, ...], Family]] = []


def operator_faults(op: str) -> Iterator[Planted]:
    return (fault for ops, family in _FAMILIES if op in ops for fault in family(op))


def _of(*ops: str) -> Callable[[Family], None]:
    return lambda family: _FAMILIES.append((ops, family))


def _gives(*dtypes: str) -> Callable[[Problem], bool]:
    return lambda p: p["output"].dtype in dtypes


def _through(dtype: str) -> Callable[[Array], Array]:
    return lambda values: values.astype(dtype).astype("f8")


def _low_bits(limit: int, values: Array) -> Array:
    return np.where(values < 0, values, values % limit)


def _without_nan(values: Array) -> Array:
    return np.where(np.isnan(values), 0, values)


def _flush(values: Array) -> Array:
    return np.where(np.abs(values) < np.finfo(values.dtype).tiny, values * 0, values)


def _wrap(whole: Array, dtype: str) -> Array:
    return np.asarray(np.clip(whole.astype("f8"), -(2.0**62), 2.0**62).astype("i8").astype(STORAGE[dtype]))


def _half_away(steps: Array) -> Array:
    return np.asarray(np.trunc(steps + np.copysign(0.5, steps.astype("f8"))))


def _retyped(name: str, **changes: Any) -> Body:
    def body(call: Call) -> None:
        side = "inputs" if name in call.x else "outputs"
        tensors = getattr(call.p, side) | {name: structs.replace(call.p[name], **changes)}
        call.write(compute(structs.replace(call.p, **{side: tensors}), call.x))

    return body


@_of(*MOVEMENT)
def _movement(op: str) -> Iterator[Planted]:
    yield from each(FLOAT, "bits lost", "-0 becomes 0", mapping(lambda v: np.where(v == 0, 0, v)))
    yield from each(FLOAT, "bits lost", "NaN payloads", mapping(lambda v: np.where(v != v, np.nan, v)))
    yield from each(FLOAT, "bits lost", "subnormals", mapping(_flush))
    through_f32 = mapping(lambda v: np.clip(_through("f4")(v), np.iinfo(v.dtype).min, np.iinfo(v.dtype).max))
    yield from each(("s32", "u32"), "bits lost", "integers pass through f32", through_f32)
    if op in ("hashtable_lookup", "space_to_batch"):
        yield from each(QUANTIZED, "zero point", "gaps are filled with 0", _retyped("input", zero_point=0))


@_of(*LOOKUPS)
def _lookups(op: str) -> Iterator[Planted]:
    name = "lookups" if "lookups" in find(op).inputs else "indices"
    for limit in (256, 65536):
        low_bits = reading(name, partial(_low_bits, limit))
        yield Planted(
            "index wraps", f"{name} at {limit}", low_bits, lambda p: op == "one_hot" or p["input"].size > 256
        )

    def unchecked(call: Call) -> None:
        with suppress(Rejected):
            correct(call)

    def from_the_end(call: Call) -> None:
        extent = (
            call.p.attrs["depth"] if op == "one_hot" else call.p["input"].shape[call.p.attrs.get("axis", 0)]
        )
        reading(name, lambda v: np.where(v < 0, v + extent, v))(call)

    if op != "one_hot":
        yield Planted("bad values accepted", "nothing is checked", unchecked)
    if op != "hashtable_lookup":
        yield Planted("bad values accepted", "a negative index counts from the end", from_the_end)
    else:
        yield Planted("true is 255", "in hits", mapping(lambda v: v * 255, 1))


def _slicing(change: Callable[[Any], Any]) -> Body:
    """The kernel fills its output from the slice whose entries it has changed."""

    def body(call: Call) -> None:
        picked = np.asarray(call.x["input"][tuple(map(change, subscript(call.p.attrs)))]).ravel()
        call.outputs[0].flat[: picked.size] = picked[: call.outputs[0].size]

    return body


def _bounds_in(bit_count: int, field: str) -> Body:
    def change(entry: Any) -> Any:
        if not isinstance(entry, slice) or getattr(entry, field) is None:
            return entry
        half, fields = 1 << bit_count - 1, {name: getattr(entry, name) for name in ("start", "stop", "step")}
        fields[field] = (fields[field] + half) % (2 * half) - half
        return slice(fields["start"], fields["stop"], fields["step"] or 1)

    return _slicing(change)


def _one_more(call: Call) -> None:
    correct(call)
    output = call.p["output"]
    call.memory["output"][output.span : output.span + output.itemsize] = bits(
        call.x["input"].ravel()[-1:]
    ).view("u1")


@_of("strided_slice")
def _slices(op: str) -> Iterator[Planted]:
    def begins_at_end(p: Problem) -> bool:
        ends = zip(subscript(p.attrs), p["input"].shape, strict=False)
        return p["input"].size > 0 and any(entry == slice(n, n, 1) for entry, n in ends)

    def count_overflows(entry: Any) -> Any:
        # As when the count is (end - begin + stride - 1) / stride in 32 bits.
        return slice(0, 0) if isinstance(entry, slice) and abs(entry.step) > 2**31 - 3 else entry

    def step_overflows(p: Problem) -> bool:
        return 10**9 in p.attrs["strides"]

    for field in ("start", "stop", "step"):
        yield Planted("slice bounds", f"the {field} is kept in 16 bits", _bounds_in(16, field))
    yield Planted("slice bounds", "x[4:4] is not empty", _one_more, begins_at_end)
    shrunk_open = lambda p: p.attrs["shrink_axis_mask"] & p.attrs["end_mask"]  # noqa: E731
    yield Planted("slice bounds", "shrink with end_mask overruns", _one_more, shrunk_open)
    yield Planted("slice bounds", "the count overflows", _slicing(count_overflows))
    yield Planted("slice bounds", "a stride of 10^9 overflows", mapping(np.zeros_like), step_overflows)


@_of("pad")
def _padding(op: str) -> Iterator[Planted]:
    edge_twice = with_attrs(lambda attrs: {"mode": "symmetric"})
    yield from each(
        ANY, "attribute", "reflect repeats the edge", edge_twice, lambda p: p.attrs["mode"] == "reflect"
    )
    yield from each(ANY, "attribute", "value is ignored", with_attrs(lambda attrs: {"value": 0.0}))
    yield from each(QUANTIZED, "zero point", "is not added to value", _retyped("output", zero_point=0))


@_of("cast", *LOGICAL)
def _bools(op: str) -> Iterator[Planted]:
    for part in PARTS:
        lowest_bit = only_in(part, with_method(truth=lambda v: v & 1 != 0))
        signed = only_in(part, with_method(truth=lambda v: v.view("i1") > 0))
        for target in ANY if op == "cast" else ["bool"]:
            yield Planted(
                "bool misread",
                f"by its lowest bit, to {target}, {part}",
                lowest_bit,
                _gives(target),
                dtype="bool",
            )
        yield Planted("bool misread", f"as signed, {part}", signed, dtype="bool")
        yield from each(
            dtypes_of(op), "true is 255", part, only_in(part, mapping(lambda v: v * 255)), _gives("bool")
        )


def _can_overflow(source: str, target: str) -> bool:
    if source in FLOAT or source in QUANTIZED or target in QUANTIZED:
        return source != "bool"
    (low, high), (least, most) = (0, 1) if source == "bool" else limits(source), limits(target)
    return low < least or high > most


@_of("cast")
def _casts(op: str) -> Iterator[Planted]:
    def saturating(call: Call) -> None:
        call.write([saturate(call.x["input"], call.p["output"].dtype)])

    def toward_zero(call: Call) -> None:
        (nearest,), exact = call.results(), call.x["input"].astype("f8")
        call.write([np.where(np.abs(nearest) > np.abs(exact), np.nextafter(nearest, nearest * 0), nearest)])

    for part in PARTS:
        inside = partial(only_in, part)
        for target in INTEGER + QUANTIZED:
            # Codes stand for so little that they overflow only the narrowest integers, or below zero.
            sources = [
                s for s in ANY if _can_overflow(s, target) and (s not in QUANTIZED or target[0] in "uq")
            ]
            yield from each(
                sources, "wraps", f"to {target}, {part}", inside(with_method(narrow=_wrap)), _gives(target)
            )
            nan_is_low = inside(reading("input", lambda v: np.where(v != v, np.inf, v)))
            yield from each(
                FLOAT, "NaN dropped", f"saturates to {target}, {part}", nan_is_low, _gives(target)
            )
        for target in QUANTIZED:
            sources = [dtype for dtype in ANY if dtype != "bool"]
            away = inside(with_method(nearest=_half_away))
            yield from each(sources, "ties", f"away from zero, to {target}, {part}", away, _gives(target))
            twice = inside(with_method(nearest=lambda steps: np.rint(np.rint(steps * 256) / 256)))
            yield from each(FLOAT, "rounds twice", f"to {target}, {part}", twice, _gives(target))
        for target in INTEGER:
            yield from each(
                FLOAT,
                "ties",
                f"rounds to nearest {target}, {part}",
                inside(reading("input", np.rint)),
                _gives(target),
            )
        for target, sources in (("f16", ["f32", "s32", "u32", "s16", "u16"]), ("f32", ["s32", "u32"])):
            yield from each(
                sources, "ties", f"truncates to {target}, {part}", inside(toward_zero), _gives(target)
            )
        coarse = reading("input", lambda v: (bits(v) + 0x80 & 0xFFFFFF00).view("f4"))
        yield Planted(
            "rounds twice",
            f"to f16, {part}",
            inside(coarse),
            lambda p: p["output"].dtype == "f16",
            dtype="f32",
        )
        yield from each(
            INTEGER,
            "attribute",
            f"wrap saturates, {part}",
            inside(saturating),
            lambda p: p.attrs["overflow"] == "wrap",
        )
        for target in FLOAT:
            flushed = inside(reading("input", _flush, mapping(_flush)))
            yield from each(FLOAT, "bits lost", f"subnormals, to {target}, {part}", flushed, _gives(target))
    for source, target in product(("s32", "u32"), repeat=2):
        lossy = reading("input", lambda v: np.minimum(_through("f4")(v), np.iinfo(v.dtype).max))
        yield Planted("bits lost", f"to {target} through f32", lossy, _gives(target), dtype=source)


@_of("prelu", *SUMS)
def _requantizing(op: str) -> Iterator[Planted]:
    for part in PARTS:
        yield from each(QUANTIZED, "wraps", part, only_in(part, with_method(narrow=_wrap)))
        yield from each(QUANTIZED, "ties", f"truncates, {part}", only_in(part, with_method(nearest=np.trunc)))
    yield from each(QUANTIZED, "zero point", "of the input is ignored", _retyped("input", zero_point=0))

    def inherited(call: Call) -> None:
        _retyped("output", scale=call.p["input"].scale, zero_point=call.p["input"].zero_point)(call)

    yield from each(QUANTIZED, "zero point", "and scale are the input's", inherited)


@_of("multiply_scale_factor", "fully_connected_hybrid")
def _scaling(op: str) -> Iterator[Planted]:
    half = _through("f2")
    for part in PARTS:
        early = with_method(scale=lambda v, factor, multiplier: half(v) * factor * multiplier)
        yield from each(
            dtypes_of(op), "f16 intermediate", f"s32 before scaling, {part}", only_in(part, early)
        )
        twice = with_method(scale=lambda v, factor, multiplier: half(v * factor) * multiplier)
        yield from each(dtypes_of(op), "rounds twice", part, only_in(part, twice))


@_of(*ROUNDED, "fully_connected_hybrid", "neg")
def _precision(op: str) -> Iterator[Planted]:
    def drop_bits(rows: Array) -> None:
        bits(rows)[np.isfinite(rows)] &= ~bits(
            np.array(0xFF if rows.itemsize == 4 else 1, f"u{rows.itemsize}")
        )

    for part in PARTS:
        yield from each(
            dtypes_of(op, FLOAT),
            "bits lost",
            f"the last of the mantissa, {part}",
            only_in(part, editing(drop_bits)),
        )
        yield from each(
            dtypes_of(op, FLOAT), "NaN dropped", f"gives 0, {part}", only_in(part, mapping(_without_nan))
        )
    if op not in ("fully_connected_hybrid", "instance_norm"):  # these cannot see values so small
        yield from each(FLOAT, "bits lost", "subnormal operands", reading(typed_input(op), _flush))
    if op in ("neg", "div"):
        yield from each(FLOAT, "bits lost", "-0 becomes 0", mapping(lambda v: np.where(v == 0, 0, v)))
    if op == "neg":
        saturating = reading("input", lambda v: np.maximum(v, np.iinfo(v.dtype).min + 1))
        yield from each(("s16", "s32"), "wraps", "it saturates instead", saturating)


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


@_of(*ALONG_ROWS)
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


@_of(*(op for op in ALONG_ROWS if op != "quantize_symmetric"))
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


@_of(*EXTREMES)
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
    yield from each(FLOAT, "bits lost", "subnormal operands", reading("input", _flush))
    yield Planted(
        "bits lost",
        "compares in f32",
        reading("input", lambda v: np.minimum(_through("f4")(v), 2**31 - 1)),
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


@_of(*SUMS, "reduce_prod", "instance_norm", *FLOAT_PRODUCTS)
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


@_of(*SUMS, *BYTE_PRODUCTS)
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


@_of("instance_norm")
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


@_of("quantize_symmetric", "fully_connected_hybrid")
def _symmetric(op: str) -> Iterator[Planted]:
    yield from each(dtypes_of(op), "ties", "truncates", with_method(nearest=np.trunc))
    coarse = with_method(nearest=lambda steps: np.rint(steps.astype("f2")))
    yield from each(dtypes_of(op), "rounds twice", "through f16", coarse)
    if op == "quantize_symmetric":
        yield from each(FLOAT, "starts from 0", "a zero row has scale 0", mapping(lambda v: v * (v != 1), 1))


@_of("fully_connected", "fully_connected_hybrid", "rnn")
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
        mapping(_without_nan),
        lambda p: p.attrs["activation"] != "none",
    )


@_of("transpose_conv")
def _convolving(op: str) -> Iterator[Planted]:
    yield from each(
        FLOAT, "attribute", "the kernel is mirrored", reading("weights", lambda v: v[:, ::-1, ::-1])
    )
    yield from each(FLOAT, "attribute", "same crops nothing", with_attrs(lambda attrs: {"padding": "valid"}))
