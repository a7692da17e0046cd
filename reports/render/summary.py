"""`summary.md`: the verdict in Markdown, short enough for a comment on a pull request."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from ..analysis.gate import Verdict
from ..analysis.tallies import MARKS, Matrix, reasons
from .failures import Group, failure_groups
from .text import clipped, code_span, repro_command

MOST_BYTES = 60_000  # GitHub refuses a comment of more than 65,536 characters
SHOWN = 10  # of each list


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{MARKS[status]} {count:,} {status}" for status, count in counts.items()) or "no cases"


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (head, ["---"] * len(head), *rows))


def _list(items: Sequence[str]) -> str:
    if len(items) > SHOWN:
        items = [*items[:SHOWN], f"and {len(items) - SHOWN:,} more"]
    return "\n".join(f"- {item}" for item in items)


def _folded(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>" if body else ""


def _failure(verdict: Verdict, folder: Path, group: Group) -> str:
    (row,) = group.samples(1)
    lines = [row.result.case, clipped(row.message, 400), *(clipped(e, 200) for e in row.result.examples[:3])]
    text = clipped("\n".join([group.pattern, *lines, repro_command(verdict, folder, row.result)]), 3000)
    title = f"**{len(group.rows):,} {group.status}** of {code_span(group.op)} on {code_span(group.device)}"
    if not row.gates:
        title += f" ({group.label})"
    # Indented and not fenced, because the text could close a fence.
    block = "\n".join(f"    {line}" for line in text.splitlines() if line.strip())
    return f"{title}\n\n{block}"


def _blocks(verdict: Verdict, folder: Path) -> Iterator[str]:
    """The most important first."""
    devices = verdict.devices
    matrix = Matrix(verdict)
    groups = failure_groups(verdict)
    yield f"## {'❌' if verdict.exit_status else '✅'} opconform {verdict.summary}"
    yield _list([code_span(problem) for problem in verdict.problems])
    yield verdict.ungated_notice
    yield _table(
        ["Device", "Description", "Results", "Allowances"],
        (
            [
                code_span(n),
                code_span(d.description),
                _counts(matrix.counts(n)),
                code_span(" ".join(d.allowances)),
            ]
            for n, d in devices.items()
        ),
    )
    if groups:
        yield "### Failures"
        yield from (_failure(verdict, folder, group) for group in groups[:SHOWN])
    if len(groups) > SHOWN:
        yield f"There are {len(groups) - SHOWN:,} more groups of failures in `report.html`."
    for status, title in (("skip", "Skips"), ("xfail", "Known failures")):
        given = reasons(verdict, status)
        yield _folded(
            title, _list([f"{n:,} on {code_span(name)}: {code_span(why)}" for (name, why), n in given])
        )
    yield _folded("Notes", _list([code_span(f"{note.device} {note.text}") for note in verdict.notes]))
    rows = (
        [
            code_span(op),
            *(_counts(cells[op].counts) if op in cells else "" for cells in matrix.cells.values()),
        ]
        for op in matrix.ops
    )
    yield _folded("Every operator", _table(["Operator", *map(code_span, devices)], rows))


def write_summary(verdict: Verdict, path: Path) -> None:
    text = b""
    for block in filter(None, _blocks(verdict, path.parent)):
        if len(text) + len(block.encode()) > MOST_BYTES:
            text += b"The rest is in `report.html`.\n"
            break
        text += f"{block}\n\n".encode()
    path.write_bytes(text)
