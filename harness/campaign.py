"""What `run` and `bench` share: devices and cases become a header, results, and then reports."""

import importlib.metadata
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from opconform.reference.errors import BadInput
from opconform.reports.folder import write_reports
from opconform.reports.gate import judge
from opconform.reports.record import FORMAT, Ceilings, End, Header, Note, Part, Result, Rule
from opconform.reports.terminal import print_coverage, print_verdict, say
from opconform.suites import Case

from .discovery import Found, selects
from .lane import HOST
from .run_folder import RunFolder
from .selection import Selection, select

Emit = Callable[[Result | Note | Ceilings], None]
LOG_INTERVAL = 15.0  # seconds between lines of progress where there is no terminal


@dataclass
class Campaign:
    command: Literal["run", "bench"]
    found: Sequence[Found]
    selection: Selection
    seed: int
    plugins: dict[str, str] = field(default_factory=dict)
    flags: list[str] = field(default_factory=list)
    baseline: list[Rule] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.devices = [found for found in self.found if found.record]
        self._records = [found.record for found in self.devices if found.record]
        if not self.devices:
            raise BadInput(
                "; ".join(f"{f.name} is not usable: {f.problem}" for f in self.found) or "there is no device"
            )
        self.selected = select(self.selection, {op for record in self._records for op in record.ops})
        if not self.selected.cases and self.selection.shard == (1, 1):
            print_coverage(Console(stderr=True), self.selected.coverage)
            raise BadInput("the selection has no case for these devices; `opconform cases` lists the ids")

    def _header(self) -> Header:
        return Header(
            format=FORMAT,
            command=self.command,
            version=importlib.metadata.version("opconform"),
            started=datetime.now(UTC).isoformat(timespec="seconds"),
            host=HOST,
            seed=self.seed,
            selection=self.selected.digest,
            shard=self.selection.shard,
            devices=self._records,
            cases=[case.id for case in self.selected.cases],
            plugins=self.plugins,
            flags=self.flags,
            baseline=self.baseline,
            models=self.selected.coverage,
        )

    def _pending(self, part: Part) -> dict[str, list[Case]]:
        done = {(result.device, result.case) for result in part.results}
        identified = list(zip(part.header.cases, self.selected.cases, strict=True))
        return {
            record.name: [
                case for id_, case in identified if case.op in record.ops and (record.name, id_) not in done
            ]
            for record in self._records
        }

    def conduct(
        self,
        execute: Callable[[dict[str, list[Case]], RunFolder, Emit], None],
        out: Path | None,
        overwrite: bool,
        resume: bool = False,
    ) -> int:
        """`execute` gets the cases still to run, by device. Returns the exit status."""
        folder = RunFolder(out, self._header(), resume, overwrite)
        out, recorder, start, console = folder.path, folder.recorder, time.monotonic(), Console()
        for found in (found for found in self.found if found.problem):
            recorder.add(Note(device=found.name, text=f"left out, as it is not usable: {found.problem}"))
        pending = self._pending(recorder.part)
        try:
            with _progress(sum(map(len, pending.values()))) as advance:

                def emit(line: Result | Note | Ceilings) -> None:
                    recorder.add(line)
                    if isinstance(line, Result) and line.attempt == 1:
                        advance()

                execute(pending, folder, emit)
        except KeyboardInterrupt:
            write_reports(judge([recorder.part]), out)
            say(
                console,
                f"Interrupted. What was recorded is in {out}; the same command with --resume finishes it.",
            )
            return 1
        recorder.add(End(seconds=round(time.monotonic() - start, 1)))
        folder.release()
        verdict = judge([recorder.part])
        write_reports(verdict, out)
        print_verdict(console, verdict, out)
        return verdict.exit_status


def rules_in_reach(rules: Sequence[Rule], selectors: Sequence[str]) -> list[Rule]:
    """Naming some devices excuses the others, which one baseline may list too."""

    def in_reach(pattern: str) -> bool:
        return any(selects(s, pattern.rpartition("/")[2]) or fnmatchcase(s, pattern) for s in selectors)

    return [rule for rule in rules if rule.verb != "device" or not selectors or in_reach(rule.device)]


@contextmanager
def _progress(total: int) -> Iterator[Callable[[], None]]:
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal, refresh_per_second=2
    ) as bar:
        task, logged = bar.add_task("Cases", total=total), time.monotonic()

        def advance() -> None:
            nonlocal logged
            bar.advance(task)
            if not console.is_terminal and time.monotonic() - logged > LOG_INTERVAL:
                logged = time.monotonic()
                say(console, f"{bar.tasks[0].completed:,} of {total:,} cases")

        yield advance
