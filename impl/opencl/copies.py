"""Joins copies into one launch, since on a GPU a launch takes longer than a copy of several megabytes."""

import struct
from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate, groupby

from ..lowering.ir.primitives import Copy, Step
from .plan import Plan
from .runtime import Argument
from .specialized import Copies


def in_launches(steps: Sequence[Step], outputs: Collection[str]) -> Iterator[Sequence[Step]]:
    """An operator writes each element of its `outputs` once, so copies to them may run in any order."""

    def may_join(step: Step) -> bool:
        return type(step) is Copy and step.output.buffer in outputs and step.source.buffer not in outputs

    for (joins, _), group in groupby(steps, lambda step: (may_join(step), step.output.dtype)):
        run, most = list(group), Copies.most if joins else 1
        yield from (run[first : first + most] for first in range(0, len(run), most))


def arguments(steps: Sequence[Step], plans: Sequence[Plan], table: str) -> tuple[Argument, ...]:
    """Of `kernels/copies.cl`. Spare places repeat the last copy, and start past the last work-group."""
    spare = Copies.most - len(steps)
    buffers = [view.buffer for step in (*steps, *[steps[-1]] * spare) for view in step.operands.values()]
    ends = list(accumulate(plan.global_size // plan.local_size for plan in plans))
    starts = [*ends, *[ends[-1]] * spare][:-1]
    return (*buffers, table, struct.pack(f"{len(starts)}I", *starts))
