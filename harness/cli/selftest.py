"""The command that measures the harness."""

from typing import TYPE_CHECKING

import click
from click.exceptions import Exit

from . import options

if TYPE_CHECKING:
    from ..workers.discovery import FoundDevice
    from ..workers.state import WorkerSpec

PARTS = ("faults", "mutants", "correct")
MUTANTS, QUICK_MUTANTS = 200, 16
QUICK_EVERY = 12


def _device_for_mutants(spec: "WorkerSpec", device: str) -> "FoundDevice":
    from opconform.reference.errors import BadInput

    from ..workers.discovery import DeviceFinder, selects

    if not selects("opencl", device):
        raise BadInput(f"mutants need an OpenCL device, not {device!r}")
    # Mutants write out of bounds and hang, which can take down a real GPU, so none is used unasked.
    named = device != "opencl"
    selectors = [device] if named else ["opencl:pocl", "opencl:pocl-embedded"]
    usable = [found for found in DeviceFinder(spec).look(selectors, named) if found.record]
    if not usable:
        raise BadInput("mutants need PoCL, such as Debian's pocl-opencl-icd, or a device named with -d")
    return usable[0]


@click.command()
@click.option("--quick", is_flag=True, help="A sample of each part, for CI.")
@click.option("--part", "parts", multiple=True, type=click.Choice(PARTS), help="Only this part.")
@options.operator
@click.option("-d", "--device", default="opencl", metavar="DEVICE", help="Runs the mutants. Default: PoCL.")
@click.option(
    "--mutants", type=click.IntRange(1), help=f"How many. Default: {MUTANTS}, or {QUICK_MUTANTS} if quick."
)
@click.option(
    "--seed", type=int, default=options.DEFAULT_SEED, show_default=True, help="Of data and samples."
)
@click.option("-v", "--verbose", is_flag=True, help="List every kernel, with the case that caught it.")
@options.jobs
def selftest(
    quick: bool,
    parts: tuple[str, ...],
    ops: tuple[str, ...],
    device: str,
    mutants: int | None,
    seed: int,
    verbose: bool,
    jobs: int | None,
) -> None:
    """Measure how many wrong kernels the standard suite catches, and whether it fails right ones."""
    from rich.console import Console

    from opconform.impl.registry import Settings
    from opconform.reference.errors import BadInput, unknown
    from opconform.reports.render.terminal import say

    from ..check import memory
    from ..selftest import summary
    from ..selftest.kernels.operators import KERNELS
    from ..selftest.measure import measure_mutants, measure_numpy
    from ..workers.state import WorkerSpec

    if unknown_ops := [op for op in ops if op not in KERNELS]:
        raise BadInput(unknown("operator", unknown_ops[0], KERNELS))
    chosen = sorted(set(ops or KERNELS))
    parts = parts or PARTS
    jobs = jobs or memory.default_jobs()
    every = QUICK_EVERY if quick else 1
    # One thread each, so that a kernel's plan is the same on every machine.
    spec = WorkerSpec(settings=Settings(threads=1), seed=seed, max_memory=memory.default_max_memory(jobs))
    if "mutants" in parts:
        host = _device_for_mutants(spec, device)
    console = Console()
    verdicts = []
    for name in dict.fromkeys(parts):
        if name == "mutants":
            count = mutants or (QUICK_MUTANTS if quick else MUTANTS)
            say(console, f"Building {count} mutants on {host.name} ...")
            part, found = summary.MUTANTS, measure_mutants(host.spec, jobs, chosen, count)
        else:
            part = summary.CORRECT if name == "correct" else summary.FAULTS
            found = measure_numpy(name == "correct", spec, jobs, chosen, every)
        verdicts.append(summary.meets_target(part, found, quick))
        summary.print_part(console, part, found, verdicts[-1], verbose)
    raise Exit(0 if all(verdicts) else 1)


COMMANDS = (selftest,)
