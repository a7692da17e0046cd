"""What a run prints when it ends."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from ..analysis.comparison import CANNOT_TELL, Comparison
from ..analysis.contests import Contest, contests, outcomes
from ..analysis.coverage import ModelResults
from ..analysis.gate import Verdict
from ..analysis.model_time import ModelTime, model_times
from ..analysis.noise import legend
from ..analysis.rows import FAILING, UNGATED, Row, tally
from ..analysis.speed import Speed, geometric_mean, speeds
from ..analysis.tallies import allowances_in_play, reasons, unspecified_elements
from ..record.record import Ceilings, ModelCoverage, Note
from . import models
from .models import FirstWrong
from .text import clipped, duration, printable, ratio, repro_command, some_of

SHOWN_PER_GROUP, SHOWN_GROUPS = 2, 12
SHOWN_CHANGES = 40
MOST_COLUMNS = 6  # of devices; more would be too narrow to read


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


def describe_coverage(records: Iterable[ModelCoverage]) -> Iterator[str]:
    """Before any device has had a say."""
    for model in records:
        yield f"{model.path}: {model.covered} of {model.nodes} nodes are covered"
        if model.folded:
            yield f"  {model.folded} more are folded, since they only compute shapes"
        for reason, nodes in sorted(model.uncovered.items(), key=lambda item: -len(item[1])):
            yield f"  {len(nodes)} not covered: {reason} ({some_of(nodes, 2)})"


def print_coverage(console: Console, records: Iterable[ModelCoverage]) -> None:
    for line in describe_coverage(records):
        say(console, line, "" if line.startswith(" ") else "bold")


def print_notes(console: Console, notes: Iterable[Note]) -> None:
    for note in notes:
        say(console, f"{note.device or 'Note'}: {note.text}", "yellow")


def _print_failures(
    console: Console, verdict: Verdict, folder: Path, failures: list[Row], style: str
) -> None:
    groups = defaultdict(list)
    for row in sorted(failures, key=lambda row: not row.result.was_run):
        groups[row.result.device, row.result.op, row.status, row.result.kind].append(row)
    for (device, op, status, _), rows in list(groups.items())[:SHOWN_GROUPS]:
        for row in rows[:SHOWN_PER_GROUP]:
            say(console, describe_failure(row), style)
            if command := repro_command(verdict, folder, row.result):
                say(console, f"    {command}")
        if len(rows) > SHOWN_PER_GROUP:
            say(console, f"... and {len(rows) - SHOWN_PER_GROUP} more {status} of {op} on {device}\n")
    if len(groups) > SHOWN_GROUPS:
        say(console, f"... and {len(groups) - SHOWN_GROUPS} more groups of failures, in the report")


def _print_first_wrong(console: Console, verdict: Verdict, folder: Path, first: FirstWrong) -> None:
    style = "red" if first.row.gates else "yellow"
    say(console, f"First wrong node on {first.coverage.device}: {first.result.node.output}", f"bold {style}")
    say(console, "\n    ".join([f"    {first.place}", first.row.message, *first.row.result.examples]), style)
    later = some_of([one.node.output for one in first.coverage.wrong[1:]])
    command = repro_command(verdict, folder, first.row.result)
    for line in filter(None, (command, first.caveat, later and f"Also wrong: {later}")):
        say(console, f"    {line}")
    console.print()


def _print_model(console: Console, model: ModelResults) -> None:
    record = model.record
    if not model.devices:
        print_coverage(console, [record])
        return
    say(console, f"{record.path}: {record.nodes:,} nodes", "bold")
    if record.folded:
        say(console, f"  {record.folded:,} more are folded, since they only compute shapes")
    groups = models.untested_nodes(model)
    for devices, reason, nodes in groups[:SHOWN_GROUPS]:
        say(console, f"  {len(nodes):,} untested on {', '.join(devices)}: {reason} ({some_of(nodes)})")
    if len(groups) > SHOWN_GROUPS:
        say(console, f"  ... and {len(groups) - SHOWN_GROUPS} more groups of untested nodes, in the report")
    for name, coverage in model.devices.items():
        words = f"  {name}: {models.describe_coverage(coverage)}"
        if coverage.wrong:
            say(
                console,
                f"{words}; the first wrong one is {clipped(coverage.wrong[0].node.output, 60)}",
                "red",
            )
        else:
            say(console, words, "yellow" if coverage.unjudged else "green")


def _print_model_time(console: Console, model: ModelResults, time: ModelTime) -> None:
    words = f"{model.name} on {time.coverage.device}: {models.describe_time(time)}"
    say(console, words, "bold" if time.is_whole else "bold yellow")
    for line in models.describe_matches(time):
        say(console, f"  {line}")
    for figure, title in models.RANKINGS.items():
        if costs := time.most(figure):
            say(console, f"  {title}:")
        for cost in costs:
            amount, node = getattr(cost, figure), cost.first.node
            words = f"{duration(amount):>11} {amount / time.time_us:4.0%}  {cost.repeats} x {node.kind}"
            rival = f", to {cost.rival}" if figure == "over_rival_us" else ""
            say(console, f"{words} {node.name}{rival}")


def _counts_cell(rows: list[Row]) -> Text:
    counts = tally(rows)
    if counts.keys() & FAILING:
        style = "red"
    elif "pass" in counts and UNGATED not in counts:
        style = "green"
    else:
        style = "yellow"
    return Text(", ".join(f"{count} {label}" for label, count in counts.items()) or "-", style)


def _conformance(verdict: Verdict) -> Table:
    rows: dict[str, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in verdict.rows:
        rows[row.result.op][row.result.device].append(row)
    if len(verdict.devices) > MOST_COLUMNS:
        totals = table("device", "all operators")
        for name in verdict.devices:
            add_row(totals, name, _counts_cell([row for each in rows.values() for row in each[name]]))
        return totals
    grid = table("operator", *verdict.devices)
    for op, by_device in rows.items():
        add_row(grid, op, *(_counts_cell(by_device[name]) for name in verdict.devices))
    return grid


def _figures(speed: Speed) -> list[str]:
    formats = (
        ("{:.1f}", speed.gbps),
        ("{:.2f}?" if speed.suspect else "{:.2f}", speed.ceiling_fraction),
    )
    speedup = f"{ratio(speed.speedup)}x" if speed.speedup else ""
    return [*(form.format(value) if value else "" for form, value in formats), speedup]


def _mean_speed(figures: list[Speed]) -> Speed:
    return Speed(
        gbps=geometric_mean(speed.gbps for speed in figures),
        ceiling_fraction=geometric_mean(speed.ceiling_fraction for speed in figures),
        speedup=geometric_mean(speed.speedup for speed in figures),
    )


def _describe_ceilings(ceilings: Ceilings) -> str:
    rates = ceilings.rates
    memory = ", ".join(f"{name} {rates[name] / 1e9:.1f}" for name in ("read", "write", "copy", "cached"))
    narrow = "".join(
        f", {rates[name] / 1e9:.0f} {words}"
        for name, words in (("half_flops", "in half"), ("byte_ops", "on bytes"))
        if name in rates
    )
    rest = f"{rates['flops'] / 1e9:.0f} GFLOP/s{narrow}; launch {1e6 / rates['latency']:.1f} us"
    return f"Ceilings of {ceilings.device}: {memory} GB/s; {rest}"


def _print_contests(console: Console, found: list[Contest]) -> None:
    grid = table("case", "winner", "")
    for one in found:
        if one.winner:
            winner = Text(printable(one.winner), "green")
            add_row(grid, one.case, winner, f"{ratio(one.lead)}x over {one.second}")
        else:
            add_row(grid, one.case, one.verdict, f"{one.fastest}, {one.second}")
    console.print(grid)
    say(console, ", ".join(f"{count} {words}" for count, words in outcomes(found)), "bold")


def _print_speeds(console: Console, verdict: Verdict) -> None:
    figures = speeds(verdict)
    for part in verdict.parts:
        for ceilings in part.ceilings:
            say(console, _describe_ceilings(ceilings))
    for name in verdict.devices:
        if name in verdict.emulated:
            say(console, f"{name} is emulated, so its times are meaningless.", "yellow")
            continue
        grid = table(name, "time us", "spread", "GB/s", "of ceiling", "vs best other", "")
        timed = {row.result.case: row.result for row in verdict.rows if row.result.device == name}
        own = {case: figures[name, case] for case in timed if (name, case) in figures}
        for case, speed in own.items():
            time, spread = f"{timed[case].time_us:.1f}", f"{speed.spread or 0:.0%} {speed.noise}".strip()
            add_row(grid, case, time, spread, *_figures(speed), speed.paired)
        for label, word in (("geometric mean of large-*", "/large"), ("geometric mean", "")):
            if chosen := [speed for case, speed in own.items() if word in case]:
                add_row(grid, label, "", "", *_figures(_mean_speed(chosen)))
        console.print(grid)
    if any(speed.suspect for speed in figures.values()):
        say(console, "? Well over the ceiling: that time or that ceiling was measured wrongly.", "yellow")
    for line in legend([speed.noise for speed in figures.values()]):
        say(console, line, "yellow")
    if found := contests(verdict, figures):
        _print_contests(console, found)


def print_verdict(console: Console, verdict: Verdict, folder: Path) -> None:
    firsts = models.first_wrong_nodes(verdict.models)
    for first in firsts:
        _print_first_wrong(console, verdict, folder, first)
    print_notes(console, verdict.notes)
    shown = [first.row for first in firsts]
    for failures, style in ((verdict.ungated_failures, "yellow"), (verdict.failures, "red")):
        _print_failures(console, verdict, folder, [row for row in failures if row not in shown], style)
    if verdict.parts[0].header.command == "bench":
        _print_speeds(console, verdict)
    console.print(_conformance(verdict))
    for name, allowed in allowances_in_play(verdict).items():
        if allowed:
            say(console, f"Allowed on {name}: {', '.join(allowed)}")
    for name, count in unspecified_elements(verdict).items():
        say(console, f"Unspecified on {name}: {count}")
    for name, reason, ops in reasons(verdict, "skip")[:5]:
        say(console, f"Skipped on {name}, {ops.total()} times: {reason} ({some_of(list(ops))})")
    for model in verdict.models:
        for time in model_times(verdict, model):
            _print_model_time(console, model, time)
        _print_model(console, model)
    if notice := verdict.ungated_notice:
        say(console, notice, "yellow")
    for problem in verdict.problems:
        say(console, problem, "red")
    passing = "bold yellow" if verdict.unjudged_nodes else "bold green"
    say(console, verdict.summary, "bold red" if verdict.exit_status else passing)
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
            if t.noise:
                verdict.append(f" ({t.noise})", "yellow")
            add_row(grid, t.device, t.case, f"{t.old_us:.1f}", f"{t.new_us:.1f}", f"{t.ratio:.2f}", verdict)
        console.print(grid)
    for line in legend([timing.noise for timing in comparison.timings]):
        say(console, line, "yellow")
    if any(one.verdict == "cannot tell" for ones in (comparison.timings, comparison.models) for one in ones):
        say(console, f"Cannot tell: {CANNOT_TELL}")
    for model in comparison.models:
        say(console, f"{model.model} on {model.device}: {models.describe_change(model)}", "bold")
    for problem in comparison.problems:
        say(console, problem, "red")
    say(console, comparison.summary, "bold red" if comparison.exit_status else "bold green")
