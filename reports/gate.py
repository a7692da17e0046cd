"""The one place where raw outcomes become statuses and a verdict."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

from .baseline import FAILURES, Baseline
from .record import DeviceRecord, Note, Part, Result, Rule

STATUSES = ("pass", "skip", "xfail", "fail", "crash", "timeout", "flaky", "xpass", "error")
PASSING = STATUSES[:3]


class Row(NamedTuple):
    """A device and a case. `result` is the first attempt."""

    status: str
    message: str
    result: Result


@dataclass
class Verdict:
    parts: Sequence[Part]
    rows: list[Row] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # with the run as a whole; each fails the gate
    idle_devices: list[str] = field(default_factory=list)  # those that ran no valid case

    @property
    def devices(self) -> dict[str, DeviceRecord]:
        return {device.name: device for part in self.parts for device in part.header.devices}

    @property
    def notes(self) -> list[Note]:
        return [note for part in self.parts for note in part.notes]

    @property
    def counts(self) -> Counter[str]:
        return Counter(row.status for row in self.rows)

    @property
    def failures(self) -> list[Row]:
        return [row for row in self.rows if row.status not in PASSING]

    @property
    def exit_status(self) -> int:
        return 2 if self.idle_devices else 1 if self.problems or self.failures else 0

    @property
    def summary(self) -> str:
        counts = self.counts
        tally = ", ".join(f"{counts[status]:,} {status}" for status in STATUSES if counts[status])
        return f"{'FAILED' if self.exit_status else 'PASSED'}: {tally or 'no cases'}"


def judge_case(attempts: Sequence[Result], baseline: Baseline) -> Row:
    result = attempts[0]
    known = next(
        (rule for rule in baseline.matching(result.device, result.case) if rule.verb in FAILURES), None
    )
    if result.status == "pass":
        if known and known.verb != "flaky":
            return Row("xpass", f"passes, but the baseline expects {known.verb}; remove that line", result)
        return Row("pass", "", result)
    excuse = baseline.excuse(result)
    if result.status == "skip":
        if excuse or (known and result.kind == "stopped") or not baseline.lists(result.device):
            return Row("skip", result.message, result)
        return Row("fail", f"a skip that the baseline does not expect: {result.message}", result)
    if excuse:
        return Row("xfail", excuse.reason or result.message, result)
    if attempts[-1].status == "pass":
        return Row("flaky", f"passed when run again, after: {result.message}", result)
    return Row(result.status, ("worse than the baseline: " if known else "") + result.message, result)


def _rows(part: Part, baseline: Baseline) -> Iterator[Row]:
    attempts = defaultdict(list)
    for result in part.results:
        attempts[result.device, result.case].append(result)
    for device in part.header.devices:
        for case in part.planned(device):
            never = [
                Result(
                    device=device.name, case=case, status="error", kind="missing", message="it was never run"
                )
            ]
            yield judge_case(attempts.get((device.name, case), never), baseline)


def _departures(verdict: Verdict, rules: list[Rule]) -> Iterator[str]:
    baseline = Baseline(rules)
    for rule in rules:
        if rule.verb == "device" and not any(fnmatchcase(name, rule.device) for name in verdict.devices):
            yield f"the baseline expects the device {rule.device}, which is missing"
    for name, device in verdict.devices.items():
        for allowance in device.allowances if baseline.lists(name) else ():
            if not baseline.allows(name, allowance):
                yield f"{name} has the allowance {allowance}, which the baseline does not expect"


def missing_shards(parts: Sequence[Part]) -> Iterator[str]:
    present = defaultdict(set)
    for part in parts:
        for device in part.header.devices:
            present[device.name, part.header.selection, part.header.shard[1]].add(part.header.shard[0])
    for (name, _, total), numbers in present.items():
        for number in sorted(set(range(1, total + 1)) - numbers):
            yield f"shard {number}/{total} of {name} is missing"


def judge(parts: Sequence[Part], whole: bool = False) -> Verdict:
    """With `whole`, the parts must also make up every shard."""
    verdict = Verdict(parts)
    for part in parts:
        verdict.rows += _rows(part, Baseline(part.header.baseline))
        if not part.end:
            verdict.problems.append("the run did not finish; `--resume` completes it")
    verdict.problems += _departures(
        verdict, list({rule: None for part in parts for rule in part.header.baseline})
    )
    gaps = list(missing_shards(parts))
    verdict.problems += gaps if whole else []
    # One shard may well hold nothing that a device handles.
    if not gaps:
        busy = {
            row.result.device
            for row in verdict.rows
            if row.status not in PASSING or (row.status != "skip" and not row.result.invalid)
        }
        verdict.idle_devices = [name for name in verdict.devices if name not in busy]
        verdict.problems += [f"{name} ran no valid case" for name in verdict.idle_devices]
    return verdict
