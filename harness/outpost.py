"""The part of a cluster's run that lives on each machine, inside its `dask worker`.

That process outlives many runs, so it loads no plug-in and no driver: processes of the run's own do.
"""

import tempfile
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from opconform.impl.registry import Settings, core_count
from opconform.reports.baseline import Baseline
from opconform.reports.record import Note, Result, Rule
from opconform.suites import Case

from . import memory
from .check import Context
from .discovery import Found
from .lane import Health, Lane
from .request import Request
from .worker import Worker, WorkerSpec

NO_TIMEOUT = 1e6  # seconds; what these processes wait for has limits of its own


class Survey(NamedTuple):
    found: list[Found]
    plugins: dict[str, str]  # fingerprints, by name
    jobs: int


@dataclass(frozen=True)
class Batch:
    spec: WorkerSpec
    cases: Sequence[Case]
    timeout: float
    rules: Sequence[Rule]


def _survey(context: Context, options: dict[str, Any], selectors: Sequence[str], jobs: int) -> Survey:
    scout = Request(options, jobs).scout
    return Survey(scout.look(selectors), {p.name: p.fingerprint for p in scout.plugins}, jobs)


def _run(context: Context, batch: Batch) -> list[Result | Note]:
    if "lane" not in context.held:
        context.held["lane"] = Lane(batch.spec, batch.timeout, Baseline(batch.rules), Health())
    return list(context.held["lane"].run(batch.cases, lambda case: None))


def _stop(lanes: Mapping[int, tuple[WorkerSpec, Worker]]) -> None:
    for _, worker in lanes.values():
        worker.stop()


class Outpost:
    """Dask drops it when the run ends or its client goes, and its files and processes go with it."""

    def __init__(self, files: Mapping[str, bytes], options: dict[str, Any]) -> None:
        """`files` are the plug-ins', by their absolute paths on the client."""
        self._folder = tempfile.TemporaryDirectory(prefix="opconform-")
        copies = {name: Path(self._folder.name, name.lstrip("/")) for name in files}
        for name, path in copies.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(files[name])
        self._options: dict[str, Any] = options | {
            "plugins": [str(copies.get(name, name)) for name in options["plugins"]]
        }
        self._settings = Settings(options["threads"] or core_count())
        # A process dies with the thread that started it, and dask's threads may end at any time.
        self._parent = ThreadPoolExecutor(1)
        self._lanes: dict[int, tuple[WorkerSpec, Worker]] = {}
        weakref.finalize(self, _stop, self._lanes)

    def _start(self, plugins: tuple[str, ...] = ()) -> Worker:
        worker = Worker(WorkerSpec(plugins=plugins, settings=self._settings))
        self._parent.submit(worker.start).result()
        return worker

    def survey(self, selectors: Sequence[str], most_jobs: int) -> Survey:
        jobs = min(most_jobs, self._options["jobs"] or memory.default_jobs())
        with self._start() as worker:
            return worker.call(NO_TIMEOUT, _survey, self._options, selectors, jobs)

    def run(self, job: int, batch: Batch) -> list[Result | Note]:
        """Each job keeps its device open from one batch to the next."""
        if job in self._lanes and self._lanes[job][0] != batch.spec:
            self._lanes.pop(job)[1].stop()
        if job not in self._lanes:
            self._lanes[job] = batch.spec, self._start(batch.spec.plugins)
        return self._lanes[job][1].call(NO_TIMEOUT, _run, batch)
