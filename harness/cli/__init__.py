"""The command line. Commands import what they need when they run, so that `--help` is quick."""

from typing import Any

import click

from . import benchmarking, listing, records, repro, running, selftest


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except Exception as error:
            from opconform.impl.errors import Unavailable
            from opconform.reference.errors import BadInput
            from opconform.reports.text import printable

            if not isinstance(error, BadInput | Unavailable | OSError):
                raise
            click.echo(f"Error: {printable(str(error))}", err=True)
            ctx.exit(2)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="opconform", prog_name="opconform")
def main() -> None:
    """Check and time neural-network operator kernels on real devices.

    Exit status: 0 if the gate passes, 1 if it fails, 2 if the call or an input is wrong.
    """


for _command in (
    *listing.COMMANDS,
    *running.COMMANDS,
    *benchmarking.COMMANDS,
    *records.COMMANDS,
    *repro.COMMANDS,
    *selftest.COMMANDS,
):
    main.add_command(_command)
