"""Judges one claim, and says what is wrong with it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from opconform.reference import Conventions, Expected, Rejected
from opconform.reference.dtypes import QUANTIZED, Array, is_float
from opconform.suites.models.value import Uncovered, need

from ..check import mismatches
from ..check.places import place
from .claim import Claim

LONGEST_NAME = 40  # of a tensor, that each line repeats; a converter joins the names of the nodes it fuses
PRINTED_DECIMALS = range(2, 7)
LEAST_PRINTED_STEP = 100  # in ulps; a finer grid of decimals would fit values by chance
FEWEST_PRINTED = 3  # values, which then fit once in a million


@dataclass(frozen=True)
class Judgement:
    """These are fields of a `Result`. `kind` is empty for a pass."""

    kind: str = ""
    message: str = ""
    wrong: int = 0
    examples: tuple[str, ...] = ()
    picture: tuple[str, ...] = ()
    range_used: float | None = None
    constrained: float = 1.0
    unspecified: int = 0


def judge(claim: Claim, conventions: Conventions, nouns: Sequence[str] = ()) -> Judgement:
    """`nouns` name the axes of an image. Raises `Uncovered` if the claim cannot be judged."""
    try:
        expected = claim.expected(conventions)
    except Rejected as error:
        raise Uncovered(f"its inputs are invalid: {error}") from None
    for name, got in claim.got.items():
        if (wrong := mismatches.wrong_elements(expected[name], got)) is not None:
            _require_full_precision(claim.recorded[name].name, expected[name], got)
            return _wrong_values(claim, name, expected[name], wrong, nouns)
        for check in expected[name].later:
            if complaint := check.complaint(got):
                tensor = claim.recorded[name].name
                return Judgement(check.kind, f"{check.kind}: of the elements of {tensor}, {complaint}")
    return _passed(expected, claim.got)


def _passed(expected: Mapping[str, Expected], outputs: Mapping[str, Array]) -> Judgement:
    filled = {name: expected[name] for name, got in outputs.items() if got.size}
    unspecified = sum(map(mismatches.unspecified_count, filled.values()))
    checks_nothing = 0 < unspecified == sum(got.size for got in outputs.values())
    need(not checks_nothing, "its reference accepts any value in every element")
    used = [mismatches.range_used(one, outputs[name]) for name, one in filled.items()]
    return Judgement(
        range_used=max((share for share in used if share is not None), default=None),
        constrained=min(map(mismatches.constrained_share, filled.values()), default=1.0),
        unspecified=unspecified,
    )


def _distance(expected: Expected, got: Array) -> Array:
    """From each element's range: negative below it, and NaN if one of the two is."""
    with np.errstate(all="ignore"):
        low, high, values = (array.astype("f8") for array in (expected.low, expected.high, got))
        return np.asarray(values - np.clip(values, low, high))


def _require_full_precision(tensor: str, expected: Expected, got: Array) -> None:
    """Values that were printed on their way are off by a last decimal, whatever the runtime computed."""
    if got.dtype != "f4" or got.size < FEWEST_PRINTED or not np.isfinite(got).all():
        return
    decimals = next((d for d in range(PRINTED_DECIMALS.stop) if _has_decimals(got, d)), None)
    if decimals is None or decimals not in PRINTED_DECIMALS:
        return
    step = 10.0**-decimals
    is_coarse = step >= LEAST_PRINTED_STEP * np.spacing(np.abs(got).max())
    if is_coarse and np.abs(_distance(expected, got)).max() <= step:
        raise Uncovered(f"{tensor} is recorded with only {decimals} decimals; it is right to those")


def _has_decimals(values: Array, decimals: int) -> bool:
    return bool((values.astype("f8").round(decimals).astype("f4") == values).all())


def _size_of_errors(claim: Claim, name: str, expected: Expected, wrong: Array) -> str:
    got = claim.got[name]
    if not got.any():
        return "it is all zeros, as a tensor is that the runtime did not keep"
    errors = _distance(expected, got)[wrong]
    if expected.compare == "bits" or not np.isfinite(errors).all():
        return ""
    sizes, unit = np.abs(errors), " codes" if claim.recorded[name].dtype in QUANTIZED else ""
    direction = "too high" if (errors > 0).all() else "too low" if (errors < 0).all() else "off"
    most = f"{sizes.max():.3g}" if is_float(got) else f"{sizes.max():.0f}"
    return f"{direction} by up to {most}{unit.removesuffix('s') if most == '1' else unit}"


def _wrong_values(
    claim: Claim, name: str, expected: Expected, wrong: Array, nouns: Sequence[str]
) -> Judgement:
    """Indices are those of the model's own layout."""
    got, tensor = claim.got[name], claim.recorded[name].name
    if len(tensor) > LONGEST_NAME:
        tensor = name
    mask = claim.in_model_layout(name, wrong)
    positions = claim.in_model_layout(name, np.arange(got.size).reshape(got.shape))
    lines = []
    for position in np.flatnonzero(mask)[: mismatches.EXAMPLES]:
        shown = list(map(int, np.unravel_index(position, mask.shape)))
        index = tuple(map(int, np.unravel_index(positions.flat[position], got.shape)))
        lines.append(f"{tensor}{shown}: {mismatches.example(claim.problem, claim.x, expected, got, index)}")
    count = int(np.count_nonzero(wrong))
    parts = [f"values: {count} of {got.size} elements of {tensor} are wrong", place(mask, nouns)]
    message = "; ".join(
        filter(None, [", ".join(filter(None, parts)), _size_of_errors(claim, name, expected, wrong)])
    )
    return Judgement("values", message, count, tuple(lines), mismatches.picture(mask))
