"""What a run prints when it ends."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from .comparison import Comparison
from .gate import PASSING, STATUSES, Row, Verdict
from .record import ModelCoverage
from .speed import Speed, geometric_mean, speeds
from .text import printable, repro_command

SHOWN_PER_GROUP, SHOWN_GROUPS = 2, 12
SHOWN_CHANGES = 40


def say(console: Console, text: str, style: str = "") -> None:
    """As plain text and unwrapped, so that commands can be pasted."""
    console.print(Text(printable(text), style), soft_wrap=True)


def table(*headers: str) -> Table:
    return Table(
        *(Column(Text(printable(header)), overflow="fold") for header in headers),
        box=box.SIMPLE_HEAD,
        pad_edge=False,
    )


def add_row(into: Table, *cells: str | Text) -> None:
    into.add_row(*(Text(printable(cell)) if isinstance(cell, str) else cell for cell in cells))


def describe_failure(row: Row) -> str:
    result = row.result
    return "\n    ".join(
        [f"{row.status.upper()} {result.device} {result.case}", row.message, *result.examples]
    )


def print_coverage(console: Console, models: Iterable[ModelCoverage]) -> None:
    for model in models:
        say(console, f"{model.path}: {model.covered} of {model.nodes} nodes are covered", "bold")
        for reason, nodes in sorted(model.uncovered.items(), key=lambda item: -len(item[1])):
            named = ", ".join(nodes[:2])[:80] + ", ..." * (len(nodes) > 2)
            say(console, f"  {len(nodes)} not covered: {reason} ({named})")


def _print_failures(console: Console, verdict: Verdict, folder: Path) -> None:
    groups = defaultdict(list)
    for row in verdict.failures:
        groups[row.result.device, row.result.op, row.status, row.result.kind].append(row)
    for (device, op, status, _), rows in list(groups.items())[:SHOWN_GROUPS]:
        for row in rows[:SHOWN_PER_GROUP]:
            say(console, describe_failure(row), "red")
            if command := repro_command(verdict, folder, row.result):
                say(console, f"    {command}")
        if len(rows) > SHOWN_PER_GROUP:
            say(console, f"... and {len(rows) - SHOWN_PER_GROUP} more {status} of {op} on {device}\n")
    if len(groups) > SHOWN_GROUPS:
        say(console, f"... and {len(groups) - SHOWN_GROUPS} more groups of failures, in the report")


def _conformance(verdict: Verdict) -> Table:
    cells: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    for row in verdict.rows:
        cells[row.result.op][row.result.device][row.status] += 1

    def cell(counts: Counter[str]) -> Text:
        style = "red" if counts.keys() - set(PASSING) else "green" if counts["pass"] else "yellow"
        return Text(
            ", ".join(f"{counts[status]} {status}" for status in STATUSES if counts[status]) or "-", style
        )

    grid = table("operator", *verdict.devices)
    for op, by_device in cells.items():
        add_row(grid, op, *(cell(by_device[name]) for name in verdict.devices))
    return grid


def _figures(speed: Speed) -> list[str]:
    formats = (
        ("{:.1f}", speed.gbps),
        ("{:.2f}" + "?" * speed.suspect, speed.ceiling_fraction),
        ("{:.2f}x", speed.speedup),
    )
    return [form.format(value) if value else "" for form, value in formats]


def _print_speeds(console: Console, verdict: Verdict) -> None:
    figures = speeds(verdict)
    for ceilings in (ceilings for part in verdict.parts for ceilings in part.ceilings):
        rates = ", ".join(
            f"{name} {ceilings.rates[name] / 1e9:.1f}" for name in ("read", "write", "copy", "cached")
        )
        rest = f"{ceilings.rates['flops'] / 1e9:.0f} GFLOP/s; launch {1e6 / ceilings.rates['latency']:.1f} us"
        say(console, f"Ceilings of {ceilings.device}: {rates} GB/s; {rest}")
    for name in verdict.devices:
        grid = table(name, "time us", "spread", "GB/s", "of ceiling", "vs best other", "")
        timed = {row.result.case: row.result for row in verdict.rows if row.result.device == name}
        own = {case: figures[name, case] for case in timed if (name, case) in figures}
        for case, speed in own.items():
            add_row(
                grid,
                case,
                f"{timed[case].time_us:.1f}",
                f"{speed.spread or 0:.0%}",
                *_figures(speed),
                speed.paired,
            )
        for label, word in (("geometric mean of large-*", "/large"), ("geometric mean", "")):
            if chosen := [speed for case, speed in own.items() if word in case]:
                gbps, fraction, speedup = map(
                    geometric_mean,
                    zip(*((s.gbps, s.ceiling_fraction, s.speedup) for s in chosen), strict=True),
                )
                add_row(
                    grid, label, "", "", *_figures(Speed(gbps, ceiling_fraction=fraction, speedup=speedup))
                )
        console.print(grid)
    if any(speed.suspect for speed in figures.values()):
        say(console, "? Well over the ceiling: that time or that ceiling was measured wrongly.", "yellow")


def print_verdict(console: Console, verdict: Verdict, folder: Path) -> None:
    for note in verdict.notes:
        say(console, f"{note.device or 'Note'}: {note.text}", "yellow")
    _print_failures(console, verdict, folder)
    if verdict.parts[0].header.command == "bench":
        _print_speeds(console, verdict)
    print_coverage(console, verdict.parts[0].header.models)
    console.print(_conformance(verdict))
    for name, device in verdict.devices.items():
        if device.allowances:
            say(console, f"Allowed on {name}: {', '.join(device.allowances)}")
    reasons = Counter((row.result.device, row.message) for row in verdict.rows if row.status == "skip")
    for (name, reason), count in reasons.most_common(5):
        say(console, f"Skipped on {name}, {count} times: {reason}")
    for problem in verdict.problems:
        say(console, problem, "red")
    say(console, verdict.summary, "bold red" if verdict.exit_status else "bold green")
    say(console, f"Report: {folder / 'report.html'}")


def print_comparison(console: Console, comparison: Comparison) -> None:
    for difference in comparison.differences:
        say(console, f"Differs: {difference}", "yellow")
    changes = sorted(comparison.changes, key=lambda change: not change.regression)
    for change in changes[:SHOWN_CHANGES]:
        words = f"{change.old} -> {change.new}: {change.device} {change.case} {change.message}"
        say(console, words.rstrip(), "red" if change.regression else "")
    if len(changes) > SHOWN_CHANGES:
        say(console, f"... and {len(changes) - SHOWN_CHANGES} more changes; --out writes them all")
    if comparison.timings:
        grid = table("device", "case", "old us", "new us", "new/old", "verdict")
        for t in comparison.timings:
            verdict = Text(t.verdict, {"slower": "red", "faster": "green"}.get(t.verdict, ""))
            add_row(grid, t.device, t.case, f"{t.old_us:.1f}", f"{t.new_us:.1f}", f"{t.ratio:.2f}", verdict)
        console.print(grid)
    for problem in comparison.problems:
        say(console, problem, "red")
    say(console, comparison.summary, "bold red" if comparison.exit_status else "bold green")
