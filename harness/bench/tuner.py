"""Searches the work-group size, vector width and batch of each OpenCL kernel that some cases use."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from msgspec import structs

from opconform.impl.device import Buffer
from opconform.impl.errors import Unavailable, Unsupported
from opconform.impl.opencl import tuning
from opconform.impl.opencl.device import OpenCLDevice
from opconform.impl.opencl.tuning import Choice
from opconform.reference.operator import work
from opconform.reference.operators import find
from opconform.reports.record.record import Note
from opconform.suites import Case
from opconform.suites.catalogue import built_in

from ..check.check import check_case
from ..check.context import Context
from ..workers.state import WorkerSpec, WorkerState
from ..workers.worker import Worker, WorkerDied
from . import sampling

GPU_VALUES = {"group": (64, 128, 256, 512), "width": (2, 4, 8), "batch": (1, 2, 4, 8)}
CPU_VALUES = {"group": (4, 16, 64), "width": (4, 8)}
LEAST_GAIN = 1.03  # less is noise
TIMED_CASES = 3  # the largest that use a kernel
ROUNDS = 7


def _device(context: Context, choices: dict[str, Choice] | None = None) -> OpenCLDevice:
    assert isinstance(context.device, OpenCLDevice)
    context.device.choices |= choices or {}
    return context.device


def _kernels(context: Context, case: Case) -> dict[str, Choice]:
    problem, broken_rule = case.resolve()
    return {} if broken_rule else _device(context).choices_for(problem)


@dataclass
class _Buffers:
    """Kept in the worker while one case is timed with many choices."""

    case: str = ""
    sets: list[dict[str, Buffer]] = field(default_factory=list)


def _gain(state: WorkerState, case: Case, name: str, old: Choice, new: Choice) -> float:
    kept = state.kept(_Buffers)
    if kept.case != case.id:
        kept.case, kept.sets = "", []  # frees the last case's first
        _, kept.sets = sampling.prepare(state, case)
        kept.case = case.id
    problem, _ = case.resolve()
    try:
        before = sampling.warmed_up(_device(state, {name: old}).configure(problem), kept.sets)
        after = sampling.warmed_up(_device(state, {name: new}).configure(problem), kept.sets)
    except Unsupported:
        return 0.0
    return statistics.median(sampling.burst(before) / sampling.burst(after) for _ in range(ROUNDS))


def _passes(context: Context, case: Case, name: str, choice: Choice) -> bool:
    _device(context, {name: choice})
    return name not in _kernels(context, case) or check_case(context, case).status in ("pass", "skip")


def _save(context: Context, path: str | None, choices: dict[str, Choice]) -> None:
    tuning.save(tuning.tuning_path(path), _device(context).tuning_key, choices)


def _is_gpu(context: Context) -> bool:
    return _device(context).is_gpu


def _search(
    worker: Worker, timeout: float, name: str, start: Choice, cases: list[Case]
) -> tuple[Choice, float]:
    """One setting at a time on the largest case; the winner must then gain on the others too."""

    def gain(case: Case, old: Choice, new: Choice) -> float:
        try:
            return worker.call(timeout, _gain, case, name, old, new)
        except (WorkerDied, Unavailable):
            return 0.0

    best = start
    for setting, values in (GPU_VALUES if worker.call(timeout, _is_gpu) else CPU_VALUES).items():
        for candidate in (structs.replace(best, **{setting: value}) for value in values):
            if candidate != best and gain(cases[0], best, candidate) > LEAST_GAIN:
                best = candidate
    gains = [gain(case, start, best) for case in cases[:TIMED_CASES]] if best != start else [1.0]
    return best, statistics.geometric_mean(gains) if all(gains) else 0.0


def tune(spec: WorkerSpec, cases: Sequence[Case], timeout: float) -> Iterator[Note]:
    """Stores each winner that passes the timed cases, and the standard suite of their operators."""
    with Worker(replace(spec, shares_cores=False)) as worker:
        users: dict[str, list[Case]] = {}
        starts: dict[str, Choice] = {}
        for case in sorted(cases, key=lambda case: -sum(work(find(case.op), case.resolve()[0]))):
            for name, choice in worker.call(timeout, _kernels, case).items():
                users.setdefault(name, []).append(case)
                starts[name] = choice
        for name, start in starts.items():
            best, gain = _search(worker, timeout, name, start, users[name])
            if gain <= LEAST_GAIN:
                continue
            checks = [*built_in("standard", {case.op for case in users[name]}), *users[name][:1]]
            try:
                right = all(worker.call(timeout, _passes, case, name, best) for case in checks)
            except WorkerDied:
                right = False
            if right:
                worker.call(timeout, _save, spec.settings.tuning_file, {name: best})
            else:
                worker.stop()  # and with it the refused choice
            outcome = f"is {gain:.2f}x faster" if right else "is faster but wrong, and was refused"
            yield Note(device=spec.device, text=f"{name} with {best} {outcome}")
