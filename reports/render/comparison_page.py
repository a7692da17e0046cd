"""The page of `opconform compare`."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..analysis.comparison import Comparison, Timing
from ..analysis.speed import geometric_mean
from .pages import packed, write_page


class Trend(NamedTuple):
    device: str
    op: str
    ratio: float
    verdicts: Counter[str]


def _trends(timings: Sequence[Timing]) -> Iterator[Trend]:
    groups = defaultdict(list)
    for timing in timings:
        groups[timing.device, timing.case.partition("/")[0]].append(timing)
    for (device, op), group in groups.items():
        ratio = geometric_mean(timing.ratio for timing in group) or 1
        yield Trend(device, op, ratio, Counter(timing.verdict for timing in group))


def write_comparison_page(comparison: Comparison, path: Path) -> None:
    changes = sorted(comparison.changes, key=lambda change: not change.regression)
    timings = sorted(comparison.timings, key=lambda timing: (timing.verdict != "slower", -timing.ratio))
    write_page(
        "comparison.html.j2",
        path,
        comparison=comparison,
        failed=bool(comparison.exit_status),
        regressions=[change for change in changes if change.regression],
        slower=[timing for timing in timings if timing.verdict == "slower"],
        verdicts=Counter(timing.verdict for timing in timings),
        trends=sorted(_trends(timings), key=lambda trend: (not trend.verdicts["slower"], -trend.ratio)),
        changes=packed(
            {n: [getattr(c, n) for c in changes] for n in ("device", "case", "old", "new", "message")}
        ),
        timings=packed({name: [getattr(timing, name) for timing in timings] for name in Timing._fields}),
    )
