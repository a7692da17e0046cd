"""What changed between two runs."""

import math
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .gate import PASSING, Row, Verdict

LEAST_SAMPLES = 8
CONFIDENCE = 3.0  # standard errors


class Change(NamedTuple):
    """A status that differs. `old` or `new` is "missing" where a run lacks the case."""

    device: str
    case: str
    old: str
    new: str
    message: str
    regression: bool


class Timing(NamedTuple):
    device: str
    case: str
    old_us: float
    new_us: float
    ratio: float  # new over old
    verdict: str  # faster, slower, same, or cannot tell


@dataclass
class Comparison:
    threshold: float  # percent
    differences: list[str]  # between the machines, drivers and settings
    problems: list[str]  # each fails the comparison
    changes: list[Change]
    timings: list[Timing]

    @property
    def exit_status(self) -> int:
        worse = any(c.regression for c in self.changes) or any(t.verdict == "slower" for t in self.timings)
        return int(worse or bool(self.problems))

    @property
    def summary(self) -> str:
        regressions = sum(change.regression for change in self.changes)
        words = [f"{regressions} regressions", f"{len(self.changes) - regressions} other changes"]
        words += [f"{count} {verdict}" for verdict, count in Counter(t.verdict for t in self.timings).items()]
        return f"{'FAILED' if self.exit_status else 'PASSED'}: {', '.join(words)}"
