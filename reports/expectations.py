"""The baseline under which a run would pass."""

from collections import defaultdict
from collections.abc import Iterator

from .baseline import FAILURES, Baseline
from .gate import Row, Verdict, judge_case
from .record import Rule


def _skips(device: str, rows: list[Row], depth: int = 1) -> Iterator[Rule]:
    """One pattern for each branch of the case ids in which everything is skipped."""
    branches = defaultdict(list)
    for row in rows:
        branches["/".join(row.result.case.split("/")[:depth])].append(row)
    for prefix, branch in branches.items():
        skipped = [row.result for row in branch if row.result.status == "skip"]
        leaf = next((result for result in skipped if result.case == prefix), None)
        if leaf or len(skipped) == len(branch) == 1:
            yield Rule("skip", device, (leaf or skipped[0]).case, reason=(leaf or skipped[0]).message)
        deeper = [row for row in branch if row.result.case != prefix]
        if len(skipped) == len(branch) and len(deeper) > 1:
            yield Rule("skip", device, f"{prefix}/*", reason=skipped[0].message)
        elif skipped and len(branch) > 1:
            yield from _skips(device, deeper, depth + 1)


def expectations(verdict: Verdict) -> Iterator[Rule]:
    """Reasons that the run's own baseline gave are kept. Errors are never to be expected."""
    retries = {(r.device, r.case): r for part in verdict.parts for r in part.results if r.attempt > 1}
    for name, device in verdict.devices.items():
        yield Rule("device", name, reason=device.description)
        yield from (Rule("allow", name, allowance) for allowance in device.allowances)
        rows = [row for row in verdict.rows if row.result.device == name]
        for row in (row for row in rows if row.result.status in FAILURES):
            result = row.result
            reason = row.message if row.status == "xfail" else result.message
            if judge_case([result, retries.get((name, result.case), result)], Baseline([])).status == "flaky":
                yield Rule("flaky", name, result.case, reason=reason)
            else:
                kind = result.kind if result.status == "fail" else ""
                yield Rule(result.status, name, result.case, kind, result.wrong or None, reason)
        yield from _skips(name, rows)
