"""Commands that work on recorded runs."""

from pathlib import Path

import click
from click.exceptions import Exit

from . import options


@click.command()
@click.argument("runs", nargs=-1, required=True, type=options.RUN, metavar="RUN_DIR...")
@click.option("--out", type=options.FOLDER, required=True, help="The merged run's folder.")
@options.overwrite
def report(runs: tuple[Path, ...], out: Path, overwrite: bool) -> None:
    """Merge runs of several shards, devices or machines, and exit as the whole would."""
    from rich.console import Console

    from opconform.reports.analysis.gate import judge
    from opconform.reports.record.merge import merge
    from opconform.reports.record.record import read_record, write_record
    from opconform.reports.render.folder import write_reports
    from opconform.reports.render.terminal import print_verdict

    from ..run.run_folder import refuse_to_overwrite

    parts = merge([part for run in runs for part in read_record(run)])
    if [run.resolve() for run in runs] != [out.resolve()]:
        refuse_to_overwrite(out, overwrite)
        out.mkdir(parents=True, exist_ok=True)
        write_record(out, parts)
    verdict = judge(parts, whole=True)
    write_reports(verdict, out)
    print_verdict(Console(), verdict, out)
    raise Exit(verdict.exit_status)


@click.command()
@click.argument("run", type=options.RUN, metavar="RUN_DIR")
@click.option("--out", type=options.FILE, required=True, help="The baseline to write.")
@options.overwrite
def baseline(run: Path, out: Path, overwrite: bool) -> None:
    """Write the baseline under which a run would pass."""
    from opconform.reference.errors import BadInput
    from opconform.reports.analysis.expectations import expectations
    from opconform.reports.analysis.gate import judge
    from opconform.reports.record.baseline import format_baseline
    from opconform.reports.record.record import read_record

    verdict = judge(read_record(run))
    if not all(part.end for part in verdict.parts):
        raise BadInput(f"{run} did not finish; complete it with `opconform run --resume` first")
    if out.exists() and not overwrite:
        raise BadInput(f"{out} exists, and may have been edited; add --overwrite to replace it")
    expected = expectations(verdict)
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(format_baseline(expected), "utf-8")
    click.echo(f"Wrote {len(expected.rules)} lines to {out}")
    if stopped := sum(row.result.kind == "stopped" for row in verdict.rows):
        click.echo(
            f"{stopped} cases are listed as skips because their operator was stopped: nothing checked them"
        )
    if errors := sum(row.status == "error" for row in verdict.rows):
        click.echo(
            f"{errors} errors are left out: they are the harness's or a case's fault, and still fail the gate"
        )


COMMANDS = (report, baseline)
