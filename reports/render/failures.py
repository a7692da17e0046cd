"""Failures in groups, and what sets each group apart from the cases that pass."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from ..analysis.gate import Verdict
from ..analysis.rows import Row
from ..record.record import Result

MOST_TRAITS = 3
# A few failures always share something. A trait is named only if as many random cases seldom would.
CHANCE = 0.002
LEAST_SHARE = 0.1  # if fewer of the cases with those traits fail, the cause lies elsewhere
VECTOR_WIDTHS = (2, 4, 8, 16, 32, 64, 128, 256)


class Trait(NamedTuple):
    words: str
    holds: Callable[[Result], bool]


def _width(result: Result) -> int:
    return result.shape[-1] if result.shape else 1


def _elements(result: Result) -> int:
    return math.prod(result.shape)


def _among(name: str, of: Callable[[Result], object], failed: Sequence[Result]) -> Iterator[Trait]:
    values = set(map(of, failed))
    if len(values) <= 3:
        yield Trait(f"{name} is {' or '.join(sorted(map(str, values)))}", lambda r: of(r) in values)


def _bounds(name: str, of: Callable[[Result], int], failed: Sequence[Result]) -> Iterator[Trait]:
    least, most = min(map(of, failed)), max(map(of, failed))
    yield Trait(f"{name} is at least {least:,}", lambda r: of(r) >= least)
    yield Trait(f"{name} is at most {most:,}", lambda r: of(r) <= most)


def _tails(width: int) -> Iterator[Trait]:
    yield Trait(f"the width is not a multiple of {width}", lambda r: _width(r) % width > 0)
    yield Trait(f"the width is a multiple of {width}", lambda r: _width(r) % width == 0)


def _named(word: str) -> Trait:
    return Trait(f"the id has /{word}", lambda r: f"/{word}/" in f"{r.case}/")


def _keyed(key: str) -> Trait:
    return Trait(f"the id has /{key}=", lambda r: f"/{key}=" in r.case)


def _candidates(failed: Sequence[Result]) -> Iterator[Trait]:
    """Of two that explain as much, the earlier is named."""
    yield from _among("the input", lambda r: r.dtypes[0], failed)
    if failed[0].op == "cast":
        yield from _among("the output", lambda r: r.dtypes[-1], failed)
    for width in VECTOR_WIDTHS:
        yield from _tails(width)
    words = failed[0].case.split("/")[1:]
    yield from map(_named, words)
    yield from (_keyed(word.partition("=")[0]) for word in words if "=" in word)
    yield from _among("the rank", lambda r: len(r.shape), failed)
    yield from _bounds("the width", _width, failed)
    yield from _bounds("the number of elements", _elements, failed)


@dataclass
class Group:
    """The failures of one kind, of one operator on one device."""

    device: str
    op: str
    status: str
    kind: str
    passed: Sequence[Result]  # of that operator on that device
    rows: list[Row] = field(default_factory=list)

    @property
    def label(self) -> str:
        return self.rows[0].label

    @cached_property
    def pattern(self) -> str:
        """Such as "Fails only when the input is f16: 40 of 52 such cases."; empty if nothing stands out."""
        failed = [row.result for row in self.rows]
        if self.status in ("xpass", "error") or not all(result.dtypes for result in failed):
            return ""
        invalid = {result.invalid for result in failed}
        alike = [result for result in self.passed if result.invalid in invalid and result.dtypes]
        if not alike:
            return "No such case passes."
        shared = [trait for trait in _candidates(failed) if all(map(trait.holds, failed))]
        words: list[str] = []
        while len(words) < MOST_TRAITS:
            trait = min(shared, key=lambda trait: sum(map(trait.holds, alike)))
            left = list(filter(trait.holds, alike))
            chance = math.prod((len(left) + n) / (len(alike) + n) for n in range(1, len(failed) + 1))
            # Many failures make even a trait that clears only a few cases look unlikely.
            if chance > CHANCE or len(left) > 0.9 * len(alike):
                break
            words.append(trait.words)
            alike = left
        such = len(failed) + len(alike)
        if not words or len(failed) < LEAST_SHARE * such:
            return ""
        return f"Fails only when {' and '.join(words)}: {len(failed):,} of {such:,} such cases."

    def samples(self, count: int) -> list[Row]:
        """The smallest, which is the easiest to debug, then larger ones."""
        by_size = sorted(self.rows, key=lambda row: _elements(row.result))
        return by_size[:: math.ceil(len(by_size) / count)]


def failure_groups(verdict: Verdict) -> list[Group]:
    """By size, but those that do not gate come later, and before them those that were never run."""
    if not any(row.failed for row in verdict.rows):
        return []
    failed, passed = defaultdict(list), defaultdict(list)
    for row in verdict.rows:
        result = row.result
        if row.failed:
            failed[result.device, result.op, row.status, result.kind, row.gates].append(row)
        elif row.status == "pass":
            passed[result.device, result.op].append(result)
    groups = [
        Group(device, op, status, kind, passed[device, op], rows)
        for (device, op, status, kind, _), rows in failed.items()
    ]
    return sorted(
        groups,
        key=lambda group: (not group.rows[0].gates, not group.rows[0].result.was_run, -len(group.rows)),
    )
