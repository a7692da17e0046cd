"""Faults in converting and rounding values."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import numpy as np

from opconform.reference import Problem
from opconform.reference.dtypes import ANY, FLOAT, INTEGER, QUANTIZED, STORAGE, Array, bits, limits

from .families import (
    LOGICAL,
    PARTS,
    ROUNDED,
    SUMS,
    family_of,
    flushed_to_zero,
    retyped,
    through,
    without_nan,
)
from .methods import saturate
from .planting import (
    Planted,
    dtypes_of,
    each,
    editing,
    mapping,
    only_in,
    reading,
    typed_input,
    with_method,
)
from .subject import Call


def _gives(*dtypes: str) -> Callable[[Problem], bool]:
    return lambda p: p["output"].dtype in dtypes


def _wrap(whole: Array, dtype: str) -> Array:
    return np.asarray(np.clip(whole.astype("f8"), -(2.0**62), 2.0**62).astype("i8").astype(STORAGE[dtype]))


def _half_away(steps: Array) -> Array:
    return np.asarray(np.trunc(steps + np.copysign(0.5, steps.astype("f8"))))


@family_of("cast", *LOGICAL)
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


@family_of("cast")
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
            flushed = inside(reading("input", flushed_to_zero, mapping(flushed_to_zero)))
            yield from each(FLOAT, "bits lost", f"subnormals, to {target}, {part}", flushed, _gives(target))
    for source, target in product(("s32", "u32"), repeat=2):
        lossy = reading("input", lambda v: np.minimum(through("f4")(v), np.iinfo(v.dtype).max))
        yield Planted("bits lost", f"to {target} through f32", lossy, _gives(target), dtype=source)


@family_of("prelu", *SUMS)
def _requantizing(op: str) -> Iterator[Planted]:
    for part in PARTS:
        yield from each(QUANTIZED, "wraps", part, only_in(part, with_method(narrow=_wrap)))
        yield from each(QUANTIZED, "ties", f"truncates, {part}", only_in(part, with_method(nearest=np.trunc)))
    yield from each(QUANTIZED, "zero point", "of the input is ignored", retyped("input", zero_point=0))

    def inherited(call: Call) -> None:
        retyped("output", scale=call.p["input"].scale, zero_point=call.p["input"].zero_point)(call)

    yield from each(QUANTIZED, "zero point", "and scale are the input's", inherited)


@family_of("multiply_scale_factor", "fully_connected_hybrid")
def _scaling(op: str) -> Iterator[Planted]:
    half = through("f2")
    for part in PARTS:
        early = with_method(scale=lambda v, factor, multiplier: half(v) * factor * multiplier)
        yield from each(
            dtypes_of(op), "f16 intermediate", f"s32 before scaling, {part}", only_in(part, early)
        )
        twice = with_method(scale=lambda v, factor, multiplier: half(v * factor) * multiplier)
        yield from each(dtypes_of(op), "rounds twice", part, only_in(part, twice))


@family_of(*ROUNDED, "fully_connected_hybrid", "neg")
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
            dtypes_of(op, FLOAT), "NaN dropped", f"gives 0, {part}", only_in(part, mapping(without_nan))
        )
    if op not in ("fully_connected_hybrid", "instance_norm"):  # these cannot see values so small
        yield from each(FLOAT, "bits lost", "subnormal operands", reading(typed_input(op), flushed_to_zero))
    if op in ("neg", "div"):
        yield from each(FLOAT, "bits lost", "-0 becomes 0", mapping(lambda v: np.where(v == 0, 0, v)))
    if op == "neg":
        saturating = reading("input", lambda v: np.maximum(v, np.iinfo(v.dtype).min + 1))
        yield from each(("s16", "s32"), "wraps", "it saturates instead", saturating)


@family_of("quantize_symmetric", "fully_connected_hybrid")
def _symmetric(op: str) -> Iterator[Planted]:
    yield from each(dtypes_of(op), "ties", "truncates", with_method(nearest=np.trunc))
    coarse = with_method(nearest=lambda steps: np.rint(steps.astype("f2")))
    yield from each(dtypes_of(op), "rounds twice", "through f16", coarse)
    if op == "quantize_symmetric":
        yield from each(FLOAT, "starts from 0", "a zero row has scale 0", mapping(lambda v: v * (v != 1), 1))
