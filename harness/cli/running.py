"""The command that checks kernels."""

from functools import partial
from pathlib import Path
from typing import Any

import click
from click.exceptions import Exit

from . import options


def _refuse_beside_explore(given: dict[str, Any], resume: bool, cluster: str | None) -> None:
    others = {
        "--resume": resume,
        "--shard": given["shard"] != (1, 1),
        "--cases": given["case_files"],
        "--model": given["models"],
        "--exhaustive": given["exhaustive"],
        "--suite": given["suite"],
        "--cluster": cluster is not None,
    }
    if flags := [flag for flag, is_given in others.items() if is_given]:
        raise click.UsageError(
            f"--explore draws fresh cases on this machine, so it cannot go with {' or '.join(flags)}"
        )


@click.command()
@options.selection
@click.option(
    "--baseline",
    "baseline_file",
    type=options.FILE,
    help="Known failures, and the devices and skips to expect.",
)
@options.timeout()
@options.resume
@click.option(
    "--repeat",
    type=click.IntRange(1, 100_000),
    default=1,
    metavar="N",
    help="Check each case N times, for faults that seldom show.",
)
@click.option(
    "--max-failures", type=click.IntRange(1), metavar="N", help="Stop after N cases have failed the gate."
)
@click.option(
    "--exhaustive", is_flag=True, help="Sweep every input of the casts and functions that -k chooses."
)
@click.option(
    "--explore",
    type=options.Number(0, 1e6, min_open=True),
    metavar="SECONDS",
    help="Fresh random cases for so long, in place of the suite.",
)
@click.option("--cluster", metavar="ADDRESS", help="Use the devices of this dask scheduler's machines.")
@options.jobs
@options.machine
@options.output
def run(
    baseline_file: Path | None,
    timeout: float,
    resume: bool,
    max_failures: int | None,
    cluster: str | None,
    jobs: int | None,
    out: Path | None,
    overwrite: bool,
    **given: Any,
) -> None:
    """Check every selected case on every device, and report."""
    from opconform.reports.record.baseline import Baseline, parse_baseline
    from opconform.reports.record.record import read_record
    from opconform.suites.files import read_text

    from ..check import memory
    from ..cluster import lab
    from ..cluster.connection import connect
    from ..run import local
    from ..run.expected_devices import within_reach
    from ..run.explore import explore
    from ..run.plan import Plan, find_devices
    from ..run.request import DeviceOptions, DeviceRequest
    from ..run.run import Emit, Pending, carry_out
    from ..run.run_folder import RunFolder, default_folder, refuse_to_overwrite
    from ..run.scheduler import run_cases
    from ..run.selection import Selection

    if given["explore"]:
        _refuse_beside_explore(given, resume, cluster)
    if resume:
        out = out or default_folder("run")
    refuse_to_overwrite(out, overwrite or resume)
    baseline = parse_baseline(read_text(baseline_file), str(baseline_file)) if baseline_file else Baseline()
    selection = options.fill(Selection, given)
    local_jobs = jobs or memory.default_jobs()
    request = DeviceRequest(options.fill(DeviceOptions, given), local_jobs)
    if cluster is None:
        devices = find_devices(request, selection)
        plan = Plan("run", request, devices, selection, within_reach(baseline, request, devices))
        folder = RunFolder(out, plan.header, resume, overwrite)
        machine = local.LocalMachine(plan.devices, local_jobs, timeout, baseline, folder.mark_running)

        def execute(pending: Pending, emit: Emit) -> None:
            if selection.explore:
                explore(selection, plan.header, machine, emit)
            else:
                run_cases([machine], local.BATCH_SIZE, pending, emit, folder.suspects)

        raise Exit(carry_out(plan, folder, execute, max_failures))
    earlier = read_record(out)[0].header.devices if out and resume else []
    with connect(cluster) as workers:
        found = lab.Lab(workers, request, jobs, earlier)
        plan = Plan("run", request, found.devices(), selection, found.renamed(baseline))
        folder = RunFolder(out, plan.header, resume, overwrite)
        raise Exit(
            carry_out(
                plan,
                folder,
                partial(
                    run_cases, found.machines(timeout, baseline), lab.BATCH_SIZE, suspects=folder.suspects
                ),
                max_failures,
            )
        )


COMMANDS = (run,)
