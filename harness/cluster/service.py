"""The part of a cluster's run that lives on each machine, inside its `dask worker`.

That process outlives many runs, so it loads no plug-in and no driver. For each job it starts a helper
process, which does what the main process does in a local run: it finds devices and supervises a worker.
"""

import tempfile
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from opconform.impl.registry import Settings, core_count
from opconform.reports.record.baseline import Baseline
from opconform.reports.record.record import Note, Result
from opconform.suites import Case

from ..check import memory
from ..run.request import DeviceOptions, DeviceRequest
from ..workers.discovery import FoundDevice
from ..workers.state import WorkerSpec, WorkerState
from ..workers.supervisor import DeviceHealth, Supervisor
from ..workers.worker import Worker

NO_TIMEOUT = 1e6  # seconds; what a helper waits for has limits of its own


class Survey(NamedTuple):
    found: list[FoundDevice]
    plugins: dict[str, str]  # fingerprints, by name
    jobs: int


@dataclass(frozen=True)
class Assignment:
    """How one of a machine's devices is to run its cases."""

    spec: WorkerSpec
    timeout: float
    baseline: Baseline


@dataclass
class _HelperState:
    supervisor: Supervisor | None = None


def _survey_in_helper(
    state: WorkerState, options: DeviceOptions, selectors: Sequence[str], jobs: int
) -> Survey:
    finder = DeviceRequest(options, jobs).finder
    return Survey(
        finder.look(selectors), {plugin.name: plugin.fingerprint for plugin in finder.plugins}, jobs
    )


def _run_in_helper(state: WorkerState, assignment: Assignment, cases: Sequence[Case]) -> list[Result | Note]:
    kept = state.kept(_HelperState)
    if not kept.supervisor:
        kept.supervisor = Supervisor(assignment.spec, assignment.timeout, DeviceHealth(assignment.baseline))
    return list(kept.supervisor.run(cases))


class _Helper(NamedTuple):
    serves: WorkerSpec
    process: Worker


def _stop(helpers: Mapping[int, _Helper]) -> None:
    for helper in helpers.values():
        helper.process.stop()


class MachineService:
    """Dask drops it when the run ends or its client goes, and its files and processes go with it."""

    def __init__(self, files: Mapping[str, bytes], options: DeviceOptions) -> None:
        """`files` are the plug-ins', by their absolute paths on the client."""
        self._folder = tempfile.TemporaryDirectory(prefix="opconform-")
        copies = {name: Path(self._folder.name, name.lstrip("/")) for name in files}
        for name, path in copies.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(files[name])
        self._options = replace(options, plugins=[str(copies.get(name, name)) for name in options.plugins])
        self._helpers: dict[int, _Helper] = {}  # by job
        weakref.finalize(self, _stop, self._helpers)

    def _new_helper(self, plugins: tuple[str, ...] = ()) -> Worker:
        return Worker(WorkerSpec(plugins=plugins, settings=Settings(self._options.threads or core_count())))

    def survey(self, selectors: Sequence[str], jobs: int | None, most_jobs: int) -> Survey:
        jobs = min(most_jobs, jobs or memory.default_jobs())
        with self._new_helper() as helper:
            return helper.call(NO_TIMEOUT, _survey_in_helper, self._options, selectors, jobs)

    def run(self, job: int, assignment: Assignment, cases: Sequence[Case]) -> list[Result | Note]:
        """Each job keeps its device open from one batch to the next."""
        if job in self._helpers and self._helpers[job].serves != assignment.spec:
            self._helpers.pop(job).process.stop()
        if job not in self._helpers:
            self._helpers[job] = _Helper(assignment.spec, self._new_helper(assignment.spec.plugins))
        return self._helpers[job].process.call(NO_TIMEOUT, _run_in_helper, assignment, cases)
