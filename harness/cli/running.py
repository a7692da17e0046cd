"""Commands that run kernels."""

import sys
from pathlib import Path
from typing import Any

import click

from . import options


@click.command()
@options.selection
@click.option("--baseline", type=options.FILE, help="Known failures, and the devices and skips to expect.")
@options.timeout()
@click.option("--resume", is_flag=True, help="Finish the run in --out, or else the latest one.")
@click.option("--exhaustive", is_flag=True, help="Sweep every input of the casts that -k chooses.")
@click.option("--cluster", metavar="ADDRESS", help="Use the devices of this dask scheduler's machines.")
@options.jobs
@options.machine
@options.output
def run(
    baseline: Path | None,
    timeout: float,
    resume: bool,
    cluster: str | None,
    out: Path | None,
    overwrite: bool,
    **given: Any,
) -> None:
    """Check every selected case on every device, and report."""
    from opconform.reports.baseline import Baseline, parse_baseline
    from opconform.reports.record import read_record
    from opconform.suites.files import read_text

    from .. import memory, run_folder
    from ..campaign import rules_in_reach
    from ..cluster import connect
    from ..lab import Lab
    from ..lab_runner import run_in_lab
    from ..request import Request
    from ..runner import run_locally

    jobs = given["jobs"] or memory.default_jobs()
    if resume:
        out = out or run_folder.default_folder("run")
    run_folder.refuse_to_overwrite(out, overwrite or resume)
    rules = parse_baseline(read_text(baseline), str(baseline)) if baseline else []
    request = Request(given, jobs)
    if cluster is not None:
        earlier = read_record(out)[0].header.devices if out and resume else []
        with connect(cluster) as machines:
            lab = Lab(machines, request, given, earlier)
            campaign = request.campaign("run", lab.devices())
            campaign.baseline = lab.baseline(rules)
            sys.exit(
                campaign.conduct(
                    lambda todo, _, emit: run_in_lab(lab, todo, timeout, rules, emit), out, overwrite, resume
                )
            )
    campaign = request.campaign("run", request.devices())
    campaign.baseline = rules_in_reach(rules, request.selectors)

    def execute(pending: Any, folder: run_folder.RunFolder, emit: Any) -> None:
        work = {found.spec: pending[found.name] for found in campaign.devices}
        run_locally(work, jobs, timeout, Baseline(rules), emit, folder.mark_running)

    sys.exit(campaign.conduct(execute, out, overwrite, resume))


COMMANDS = (run,)
