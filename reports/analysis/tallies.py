"""A run summed up by device and operator."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

from ..record.allowances import of_operators
from ..record.record import Result
from .coverage import ELSEWHERE, FOLDED, UNTESTED
from .gate import Verdict
from .rows import FAILING, UNGATED, Row, tally
from .speed import PAIRED_THRESHOLD, Speed, geometric_mean, paired_verdict

MARKS = dict.fromkeys(FAILING, "✕") | {"pass": "✓", "partial": "◐", "skip": "⊘", "xfail": "△", UNGATED: "▽"}
MARKS |= {UNTESTED: "?", FOLDED: "·", ELSEWHERE: "…"}


def standing(counts: Mapping[str, int]) -> str:
    """One word for many cases, which is "pass" only if all of them do."""
    if counts.keys() & FAILING:
        return "fail"
    for label in (UNGATED, "xfail"):
        if label in counts:
            return label
    return "partial" if len(counts) > 1 else next(iter(counts))


class Times(NamedTuple):
    cases: int
    median_us: float
    kernel_us: float
    compile_us: float
    transfer_us: float
    best_gbps: float | None
    ceiling_fraction: float | None


class Speedup(NamedTuple):
    ratio: float
    side: str  # faster or slower, if the mean is and some case surely is too


class Cell:
    """One operator on one device."""

    def __init__(self, rows: list[Row]) -> None:
        self.rows, self.counts = rows, tally(rows)
        self.passed = [row.result for row in rows if row.status == "pass"]

    def by_dtypes(self, count: int) -> dict[tuple[str, ...], dict[str, int]]:
        """By the first `count` dtypes. Invalid cases are left out: rejecting one shows no support."""
        groups = defaultdict(list)
        for row in self.rows:
            if not row.result.invalid:
                groups[row.result.dtypes[:count]].append(row)
        return {dtypes: tally(rows) for dtypes, rows in groups.items()}

    @cached_property
    def _sampled(self) -> dict[str, Result]:
        return {r.case: r for r in self.passed if r.samples_us and r.time_us}

    def speedup_over(self, other: "Cell") -> Speedup | None:
        """Over the cases that `bench` timed on both."""
        pairs = [(other._sampled[case], own) for case, own in self._sampled.items() if case in other._sampled]
        ratio = geometric_mean((theirs.time_us or 0) / (own.time_us or 1) for theirs, own in pairs)
        if not ratio:
            return None
        side = "faster" if ratio > 1 else "slower"
        verdicts = {paired_verdict(theirs, own) for theirs, own in pairs}
        is_clear = side in verdicts and max(ratio, 1 / ratio) > 1 + PAIRED_THRESHOLD / 100
        return Speedup(ratio, side if is_clear else "")

    def times(self, speeds: Mapping[tuple[str, str], Speed]) -> Times | None:
        timed = [result for result in self.passed if result.time_us is not None]
        if not timed:
            return None
        kernel = [result.time_us or 0 for result in timed]
        figures = [speed for result in timed if (speed := speeds.get((result.device, result.case)))]
        return Times(
            len(timed),
            statistics.median(kernel),
            sum(kernel),
            sum(result.compile_us or 0 for result in timed),
            sum(result.transfer_us or 0 for result in timed),
            max((speed.gbps or 0 for speed in figures), default=None),
            geometric_mean(speed.ceiling_fraction for speed in figures),
        )


class Matrix:
    def __init__(self, verdict: Verdict) -> None:
        rows: dict[str, dict[str, list[Row]]] = {name: defaultdict(list) for name in verdict.devices}
        for row in verdict.rows:
            rows[row.result.device][row.result.op].append(row)
        self.ops = sorted({op for by_op in rows.values() for op in by_op})
        self.cells = {name: {op: Cell(by_op[op]) for op in sorted(by_op)} for name, by_op in rows.items()}

    def counts(self, device: str) -> dict[str, int]:
        return tally(row for cell in self.cells[device].values() for row in cell.rows)

    def nearest_the_limit(self) -> dict[str, list[Result | None]]:
        """By operator, for each device, the passing case that uses most of its accepted range."""

        def nearest(cell: Cell | None) -> Result | None:
            ranged = [result for result in cell.passed if result.range_used is not None] if cell else []
            return max(ranged, key=lambda result: result.range_used or 0, default=None)

        return {op: [nearest(cells.get(op)) for cells in self.cells.values()] for op in self.ops}


def allowances_in_play(verdict: Verdict) -> dict[str, list[str]]:
    """By device, leaving out those of operators that it did not run."""
    ops = defaultdict(set)
    for row in verdict.rows:
        ops[row.result.device].add(row.result.op)
    return {name: of_operators(device.allowances, ops[name]) for name, device in verdict.devices.items()}


def unspecified_elements(verdict: Verdict) -> dict[str, str]:
    """For each device that passed cases in which some elements accepted anything."""
    counts = defaultdict(list)
    for row in verdict.rows:
        if row.status == "pass" and row.result.unspecified:
            counts[row.result.device].append(row.result.unspecified)
    return {name: f"{sum(each):,} elements, in {len(each):,} of the passes" for name, each in counts.items()}


class Reason(NamedTuple):
    device: str
    message: str
    ops: Counter[str]


def reasons(verdict: Verdict, status: str) -> list[Reason]:
    """How often each device gave each message, the commonest first."""
    ops: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for row in verdict.rows:
        if row.status == status:
            ops[row.result.device, row.message][row.result.op] += 1
    return sorted((Reason(*key, counts) for key, counts in ops.items()), key=lambda one: -one.ops.total())
