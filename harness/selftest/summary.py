"""The targets, and the figures beside them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from rich.console import Console

from opconform.reports.terminal import add_row, say, table

from .judging import Verdict

CHANCE = 0.01  # a small sample misses its target if luck explains it less often than this


class Part(NamedTuple):
    title: str
    wrong: bool  # whether its kernels should fail
    percent: int  # of the verdicts, which must be right


FAULTS = Part("Planted faults", True, 100)
MUTANTS = Part("OpenCL mutants", True, 95)
CORRECT = Part("Correct kernels", False, 100)


def meets_target(part: Part, verdicts: Sequence[Verdict], sampled: bool) -> bool:
    count, right = len(verdicts), sum(verdict.failed == part.wrong for verdict in verdicts)
    if not sampled or not count:
        return count > 0 and 100 * right >= part.percent * count
    rate = part.percent / 100
    return sum(math.comb(count, k) * rate**k * (1 - rate) ** (count - k) for k in range(right + 1)) >= CHANCE


def _share(failed: int, count: int) -> str:
    return f"{failed} ({1000 * failed // max(count, 1) / 10}%)"


def print_part(console: Console, part: Part, verdicts: Sequence[Verdict], met: bool, verbose: bool) -> None:
    by_kind = defaultdict(list)
    for verdict in verdicts:
        by_kind[verdict.kind].append(verdict)
    word = "caught" if part.wrong else "false alarms"
    figures = table(part.title, "kernels", word, f"{word} with allclose")
    for kind, group in [*sorted(by_kind.items()), ("all", verdicts)]:
        counts = sum(v.failed for v in group), sum(v.allclose_failed for v in group)
        add_row(figures, kind, str(len(group)), *(_share(count, len(group)) for count in counts))
    console.print(figures)
    for verdict in verdicts:
        if verbose or verdict.failed != part.wrong:
            labels = ("survivor", "caught") if part.wrong else ("passes", "false alarm")
            say(
                console,
                f"{labels[verdict.failed]}: {verdict.name}" + f"\n    {verdict.note}" * bool(verdict.note),
            )
    target = f"{part.percent}% caught" if part.wrong else "no false alarm"
    state = (
        "met" if meets_target(part, verdicts, False) else "within this sample's error" if met else "MISSED"
    )
    say(console, f"{part.title}: the target, {target}, is {state}.", "bold green" if met else "bold red")
