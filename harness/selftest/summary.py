"""The targets, and the figures beside them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from rich.console import Console

from opconform.reports.render.terminal import add_row, say, table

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
    count = len(verdicts)
    right = sum(verdict.failed == part.wrong for verdict in verdicts)
    if count == 0:
        return False
    if not sampled or part.percent == 100:
        return 100 * right >= part.percent * count
    rate = part.percent / 100
    logarithms = (  # since the binomials of a large sample fit no float
        math.log(math.comb(count, k)) + k * math.log(rate) + (count - k) * math.log(1 - rate)
        for k in range(right + 1)
    )
    return sum(map(math.exp, logarithms)) >= CHANCE


def _share(failed: int, count: int) -> str:
    """Rounded down, so that 100% means all."""
    return f"{failed} ({1000 * failed // max(count, 1) / 10}%)"


def _print_figures(console: Console, part: Part, verdicts: Sequence[Verdict]) -> None:
    by_kind = defaultdict(list)
    for verdict in verdicts:
        by_kind[verdict.kind].append(verdict)
    word = "caught" if part.wrong else "false alarms"
    figures = table(part.title, "kernels", word, f"{word} with allclose")
    for kind, group in [*sorted(by_kind.items()), ("all", verdicts)]:
        failed = sum(verdict.failed for verdict in group)
        by_allclose = sum(verdict.allclose_failed for verdict in group)
        add_row(figures, kind, str(len(group)), _share(failed, len(group)), _share(by_allclose, len(group)))
    console.print(figures)


def _print_verdict(console: Console, part: Part, verdict: Verdict) -> None:
    if part.wrong:
        label = "caught" if verdict.failed else "survivor"
    else:
        label = "false alarm" if verdict.failed else "passes"
    say(console, f"{label}: {verdict.name}")
    if verdict.note:
        say(console, f"    {verdict.note}")


def print_part(console: Console, part: Part, verdicts: Sequence[Verdict], met: bool, verbose: bool) -> None:
    _print_figures(console, part, verdicts)
    for verdict in verdicts:
        if verbose or verdict.failed != part.wrong:
            _print_verdict(console, part, verdict)
    if meets_target(part, verdicts, sampled=False):
        state = "met"
    elif met:
        state = "within this sample's error"
    else:
        state = "MISSED"
    target = f"{part.percent}% caught" if part.wrong else "no false alarm"
    say(console, f"{part.title}: the target, {target}, is {state}.", "bold green" if met else "bold red")
