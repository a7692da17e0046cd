"""Commands that list things."""

import json
from typing import Any

import click

from . import options


@click.command()
@click.option("--json", "as_json", is_flag=True, help="For programs.")
@options.plugin
@options.icd
def devices(as_json: bool, **given: Any) -> None:
    """List devices; for one that is not usable, the cause and the cure."""
    import msgspec
    from rich.console import Console

    from opconform.impl.registry import PEERS
    from opconform.reports.terminal import say

    from ..loading import installed_plugins
    from ..request import Request

    scout = Request(given).scout
    listed = scout.look(["cpu", "opencl", *PEERS, *(plugin.name for plugin in scout.plugins)])
    if as_json:
        facts = [
            {"name": f.name, "usable": not f.problem, "problem": f.problem}
            | msgspec.to_builtins(f.record or {})
            for f in listed
        ]
        click.echo(json.dumps(facts, indent=2))
        return
    console = Console()
    for found in listed:
        say(console, found.name, "bold green" if found.record else "bold yellow")
        if record := found.record:
            say(
                console,
                f"    {record.description}\n    " + "; ".join(f"{k} {v}" for k, v in record.details.items()),
            )
        else:
            say(console, f"    not usable: {found.problem}")
    for name in installed_plugins():
        say(console, f"{name}\n    an installed plug-in; loaded by -d {name}")


@click.command()
@options.selection
@click.option("--exhaustive", is_flag=True, help="The cases of `run --exhaustive`.")
def cases(**given: Any) -> None:
    """List case ids."""
    from rich.console import Console

    from opconform.reference.errors import BadInput
    from opconform.reports.terminal import print_coverage

    from ..request import Request
    from ..selection import select

    request = Request(given)
    offered = None
    if request.selectors or request.spec.plugins:
        offered = {op for found in request.devices() if found.record for op in found.record.ops}
    selected = select(request.selection(), offered)
    print_coverage(Console(stderr=True), selected.coverage)
    if not selected.cases and given["shard"] == (1, 1):
        raise BadInput("the selection has no case")
    click.echo("".join(f"{case.id}\n" for case in selected.cases), nl=False)


COMMANDS = (devices, cases)
