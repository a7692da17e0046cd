"""Commands about speed."""

import sys
from pathlib import Path
from typing import Any

import click

from . import options


@click.command()
@options.selection
@click.option(
    "--tune", is_flag=True, help="First search, and store, the best settings of the OpenCL kernels."
)
@click.option(
    "--seconds",
    type=click.FloatRange(0),
    default=1.0,
    show_default=True,
    help="To sample one case on one device, if its median will not settle.",
)
@options.timeout(300.0)
@options.jobs
@options.machine
@options.output
def bench(
    tune: bool,
    seconds: float,
    timeout: float,
    jobs: int | None,
    out: Path | None,
    overwrite: bool,
    **given: Any,
) -> None:
    """Check each case, then time it against the device's ceilings and the other devices."""
    from opconform.reports.baseline import Baseline
    from opconform.reports.record import Note, Result

    from .. import memory, run_folder
    from ..bench import Bench
    from ..request import Request
    from ..runner import run_locally

    jobs = jobs or memory.default_jobs()
    run_folder.refuse_to_overwrite(out, overwrite)
    request = Request(given, jobs)
    campaign = request.campaign("bench", request.devices())

    def execute(pending: Any, folder: run_folder.RunFolder, emit: Any) -> None:
        for found in campaign.devices if tune else ():
            if found.name.startswith("opencl:"):
                from .. import tuner

                for note in tuner.tune(found.spec, pending[found.name], timeout):
                    emit(note)
        passed: dict[str, tuple[Any, list[Result]]] = {
            case.id: (case, []) for case in campaign.selected.cases
        }

        def checked(line: Result | Note) -> None:
            if isinstance(line, Result) and line.time_us is not None and line.attempt == 1:
                passed[line.case][1].append(line)
            else:
                emit(line)

        work = {found.spec: pending[found.name] for found in campaign.devices}
        run_locally(work, jobs, timeout, Baseline([]), checked, folder.mark_running, batch=1)
        for line in Bench(campaign.devices, timeout, seconds).run(
            passed, lambda words: click.echo(words, err=True)
        ):
            emit(line)

    sys.exit(campaign.conduct(execute, out, overwrite))


@click.command()
@click.argument("old", type=options.RUN, metavar="OLD_DIR")
@click.argument("new", type=options.RUN, metavar="NEW_DIR")
@click.option(
    "--threshold",
    type=click.FloatRange(0, 1e4),
    default=15.0,
    show_default=True,
    metavar="PERCENT",
    help="The least slowdown that counts.",
)
@click.option("--out", type=options.FOLDER, help="Write a page, report.html, to this folder.")
def compare(old: Path, new: Path, threshold: float, out: Path | None) -> None:
    """List what changed between two runs, and fail on a regression."""
    from rich.console import Console

    from opconform.reports.comparison import compare_runs
    from opconform.reports.comparison_page import write_comparison_page
    from opconform.reports.gate import judge
    from opconform.reports.record import RECORD, read_record
    from opconform.reports.terminal import print_comparison, say

    comparison = compare_runs(judge(read_record(old)), judge(read_record(new)), threshold)
    print_comparison(Console(), comparison)
    if out:
        out.mkdir(parents=True, exist_ok=True)
        page = out / ("comparison.html" if (out / RECORD).exists() else "report.html")  # a run keeps its own
        write_comparison_page(comparison, page)
        say(Console(), f"Report: {page}")
    sys.exit(comparison.exit_status)


COMMANDS = (bench, compare)
