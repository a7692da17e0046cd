"""What `run` and `bench` share: a plan is carried out, recorded, judged and reported."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from opconform.reports.analysis.gate import judge, judge_case
from opconform.reports.record.baseline import Baseline
from opconform.reports.record.record import Ceilings, End, Note, Result, Round
from opconform.reports.render.folder import write_reports
from opconform.reports.render.terminal import print_verdict, say
from opconform.suites import Case

from .plan import Plan
from .run_folder import RunFolder
from .traced import remove_unneeded_tensors

Pending = dict[str, list[Case]]  # by device
Emit = Callable[[Result | Note | Ceilings | Round], None]
LOG_INTERVAL = 15.0  # seconds between lines of progress where there is no terminal


class _TooManyFailures(Exception):
    pass


class _FailureLimit:
    """Counts the failures that gate."""

    def __init__(self, most: int | None, baseline: Baseline) -> None:
        self._most = most
        self._baseline = baseline
        self._count = 0

    def admit(self, result: Result) -> None:
        """Raises only at the case after the last failure, so that this one is still tried again."""
        if self._most is None:
            return
        if self._count >= self._most:
            raise _TooManyFailures(f"stopped after {self._count} failures, as --max-failures asks")
        row = judge_case([result], self._baseline)
        if row.failed and row.gates:
            self._count += 1


def carry_out(
    plan: Plan, folder: RunFolder, execute: Callable[[Pending, Emit], None], max_failures: int | None = None
) -> int:
    """`execute` gets the cases that are still to run. Returns the exit status."""
    recorder, console = folder.recorder, Console()
    start = time.monotonic()
    for note in plan.notes:
        recorder.add(note)
    done = {(result.device, result.case) for result in recorder.part.results}
    limit = _FailureLimit(max_failures, Baseline.recorded_in(plan.header))
    try:
        plan.trace(folder.path, done)
        pending = plan.cases(done)
        with _progress(sum(map(len, pending.values()))) as (advance, extend):

            def emit(line: Result | Note | Ceilings | Round) -> None:
                if isinstance(line, Result) and line.attempt == 1:
                    limit.admit(line)
                    advance()
                recorder.add(line)
                if isinstance(line, Round):
                    extend(sum(len(plan.header.planned(d, line.cases)) for d in plan.header.devices))

            execute(pending, emit)
    except KeyboardInterrupt:
        write_reports(judge([recorder.part]), folder.path)
        advice = "" if plan.header.explore else "; the same command with --resume finishes it"
        say(console, f"Interrupted. What was recorded is in {folder.path}{advice}.")
        return 1
    except _TooManyFailures as reason:
        recorder.add(Note(text=str(reason)))
    else:
        recorder.add(End(seconds=round(time.monotonic() - start, 1)))
    if plan.traced:
        remove_unneeded_tensors(folder.path, recorder.part.results)
    return conclude(folder)


def conclude(folder: RunFolder) -> int:
    """Judges and reports what is recorded. Returns the exit status."""
    folder.release()
    verdict = judge([folder.recorder.part])
    write_reports(verdict, folder.path)
    print_verdict(Console(), verdict, folder.path)
    return verdict.exit_status


@contextmanager
def _progress(total: int) -> Iterator[tuple[Callable[[], None], Callable[[int], None]]]:
    """Yields what counts a case as done, and what adds cases to the total."""
    console = Console(stderr=True)
    is_terminal = console.is_terminal
    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not is_terminal, refresh_per_second=2
    ) as bar:
        task = bar.add_task("Cases", total=total)
        logged = time.monotonic()

        def advance() -> None:
            nonlocal logged
            bar.advance(task)
            if not is_terminal and time.monotonic() - logged > LOG_INTERVAL:
                logged = time.monotonic()
                say(console, f"{bar.tasks[0].completed:,} of {total:,} cases")

        def extend(count: int) -> None:
            nonlocal total
            total += count
            bar.update(task, total=total)

        yield advance, extend
