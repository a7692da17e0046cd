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


def median_error(samples: Sequence[float]) -> float:
    """The relative standard error of the median of independent samples, from their quartiles."""
    if len(samples) < 2 or min(samples) <= 0:
        return math.inf
    low, median, high = statistics.quantiles(samples, n=4, method="inclusive")
    return 0.93 * (high - low) / median / math.sqrt(len(samples))


def _verdict(least: float, ratio: float, most: float, threshold: float) -> str:
    """A change must be past the threshold, and surely at least half of it; sameness must be sure."""
    limit, half = 1 + threshold / 100, 1 + threshold / 200
    if ratio > limit and least > half:
        return "slower"
    if ratio < 1 / limit and most < 1 / half:
        return "faster"
    return "same" if least >= 1 / limit and most <= limit else "cannot tell"


def verdict_across_runs(old: Sequence[float], new: Sequence[float], threshold: float) -> str:
    """One run's samples share the machine's state, so more do not make it surer: the quartiles count."""
    if min(len(old), len(new)) < LEAST_SAMPLES or not min(*old, *new):
        return "cannot tell"
    (old_low, old_median, old_high), (low, median, high) = (statistics.quantiles(s, n=4) for s in (old, new))
    verdict = _verdict(low / old_high, median / old_median, high / old_low, threshold)
    # Noise only adds time, and can last for most of a run. One sample as fast as the other run's shows that.
    disturbed = (verdict == "slower" and min(new) <= old_high) or (verdict == "faster" and min(old) <= high)
    return "cannot tell" if disturbed else verdict


def verdict_in_pairs(other: Sequence[float], own: Sequence[float], threshold: float) -> str:
    """For samples that were taken in turns, so that drift cancels in each ratio."""
    if not len(own) == len(other) >= LEAST_SAMPLES or not min(*other, *own):
        return "cannot tell"
    ratios = [a / b for a, b in zip(own, other, strict=True)]
    ratio, doubt = statistics.median(ratios), 1 + CONFIDENCE * median_error(ratios)
    return _verdict(ratio / doubt, ratio, ratio * doubt, threshold)


def _differences(old: Verdict, new: Verdict) -> Iterator[str]:
    def facts(verdict: Verdict) -> dict[str, str]:
        header = verdict.parts[0].header
        known = {name: str(getattr(header, name)) for name in ("host", "version", "seed", "command")}
        for name in old.devices.keys() & new.devices.keys():
            device = verdict.devices[name]
            own = {
                "description": device.description,
                "allowances": " ".join(device.allowances),
                **device.details,
            }
            known |= {f"{name}, {key}": value for key, value in own.items()}
        return known

    before, after = facts(old), facts(new)
    for key in sorted(before.keys() | after.keys()):
        if before.get(key) != after.get(key):
            yield f"{key}: {before.get(key) or 'none'} -> {after.get(key) or 'none'}"
    yield from (f"{name} is new" for name in new.devices if name not in old.devices)


def _change(device: str, case: str, old: Row | None, new: Row | None) -> Change | None:
    before, after = (row.status if row else "missing" for row in (old, new))
    if before == after or (not old and after in PASSING):
        return None
    newly_broken = bool(new and new.result.status not in ("pass", "skip"))
    was_broken = bool(old and old.result.status not in ("pass", "skip"))
    worse = (
        was_broken and before in ("xfail", "fail", "flaky") and after in ("fail", "crash", "timeout", "error")
    )
    regression = after in ("missing", "skip") or worse or (newly_broken and not was_broken)
    return Change(device, case, before, after, new.message if new else "", regression)


def compare_runs(old: Verdict, new: Verdict, threshold: float) -> Comparison:
    problems = [f"the device {name} is missing" for name in old.devices if name not in new.devices]
    problems += [f"the new run: {problem}" for problem in new.problems]
    comparison = Comparison(threshold, list(_differences(old, new)), problems, [], [])
    before, after = ({(row.result.device, row.result.case): row for row in run.rows} for run in (old, new))
    for device, case in before | after:
        was, now = before.get((device, case)), after.get((device, case))
        if device in new.devices and (change := _change(device, case, was, now)):
            comparison.changes.append(change)
        # One launch beside other workers, as `run` times it, says nothing about a change in speed.
        if was and now and was.result.samples_us and now.result.samples_us and was.result.time_us:
            old_us, new_us = was.result.time_us, now.result.time_us or 0.0
            verdict = verdict_across_runs(was.result.samples_us, now.result.samples_us, threshold)
            comparison.timings.append(Timing(device, case, old_us, new_us, new_us / old_us, verdict))
    return comparison
