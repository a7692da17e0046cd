"""The devices of a cluster's machines as those of one run. Identical ones count as one."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from os.path import normpath
from pathlib import Path

from msgspec import structs

from opconform.reference.errors import BadInput, unknown
from opconform.reports.record.baseline import Baseline
from opconform.reports.record.record import DeviceRecord, Note, Result, Rule
from opconform.suites import Case
from opconform.suites.files import inlined

from ..run.expected_devices import within_reach
from ..run.request import DeviceRequest
from ..workers.discovery import FoundDevice, selects
from ..workers.state import WorkerSpec
from .connection import DaskWorker
from .service import Assignment, Survey

BATCH_SIZE = 32  # results come back a batch at a time, and a lost machine's batches are run again


@dataclass
class IdenticalDevices:
    """`name` is MACHINE/device. `record` has the name that each of them has on its own machine."""

    name: str
    record: DeviceRecord
    found: dict[DaskWorker, FoundDevice]

    @property
    def aliases(self) -> list[str]:
        return [f"{machine.name}/{self.record.name}" for machine in self.found]

    def answers_to(self, pattern: str) -> bool:
        return any(fnmatchcase(name, pattern) for name in (self.name, self.record.name, *self.aliases))

    def local_baseline(self, baseline: Baseline) -> Baseline:
        """The lines about these devices, under the name that they have on their own machines."""
        rules = [rule for rule in baseline.rules if self.answers_to(rule.device)]
        return Baseline([structs.replace(rule, device=self.record.name) for rule in rules], baseline.revision)

    def as_one(self) -> FoundDevice:
        notes = [
            f"on {machine.name}, {text}" for machine, found in self.found.items() for text in found.notes
        ]
        if len(self.found) > 1:
            machines = ", ".join(machine.name for machine in self.found)
            notes.append(f"its cases are shared by the identical devices of {machines}")
        record = structs.replace(self.record, name=self.name)
        return FoundDevice(self.name, WorkerSpec(), record, notes=tuple(notes))


class RemoteMachine:
    """A machine of the cluster, as the scheduler sees it. `devices` is by their names in the run."""

    def __init__(self, worker: DaskWorker, jobs: int, devices: Mapping[str, Assignment]) -> None:
        self._worker = worker
        self.jobs = jobs
        self.devices = devices

    def run(self, job: int, device: str, cases: Sequence[Case]) -> Iterator[Result | Note]:
        for line in self._worker.run(job, self.devices[device], [inlined(case) for case in cases]):
            line.device = device
            if isinstance(line, Note):
                line.text = f"on {self._worker.name}, {line.text}"
            else:
                line.host = self._worker.name
            yield line

    def release(self, job: int) -> None:
        """The machine closes the device by itself, when the job turns to another or the run ends."""

    def abort(self) -> None:
        self._worker.abandon()


def _selectors_on(machine: DaskWorker, selectors: Sequence[str]) -> list[str]:
    split = (selector.rpartition("/") for selector in selectors)
    return [device for where, _, device in split if where in ("", machine.name)]


def _survey_all(machines: Sequence[DaskWorker], request: DeviceRequest, jobs: int | None) -> list[Survey]:
    """Sends each machine the plug-ins' files. Installed plug-ins are not sent."""
    plugins = request.finder.plugins
    sent = [plugin for plugin in plugins if Path(plugin.source).is_file()]
    files = {normpath(file): file.read_bytes() for plugin in sent for file in plugin.files}
    sources = [str(Path(s).resolve()) if Path(s).is_file() else s for s in request.options.plugin_sources]
    options = replace(request.options, devices=(), plugins=sources)

    def survey(machine: DaskWorker) -> Survey:
        selectors = request.finder.with_plugins(_selectors_on(machine, request.selectors))
        answer = machine.set_up(files, options, selectors, jobs)
        for plugin in plugins:
            if answer.plugins.get(plugin.name) != plugin.fingerprint:
                raise BadInput(f"{plugin.source}: the machine {machine.name} has another version of it")
        return answer

    with ThreadPoolExecutor(len(machines)) as pool:
        return list(pool.map(survey, machines))


class Lab:
    """`earlier` has the devices of a run to resume: they keep their names, whichever machines are left."""

    def __init__(
        self,
        machines: Sequence[DaskWorker],
        request: DeviceRequest,
        jobs: int | None,
        earlier: Sequence[DeviceRecord] = (),
    ) -> None:
        self._request = request
        self._groups: list[IdenticalDevices] = []
        self._unusable: list[FoundDevice] = []
        self._jobs: dict[DaskWorker, int] = {}
        for machine, survey in zip(machines, _survey_all(machines, request, jobs), strict=True):
            self._jobs[machine] = survey.jobs
            for found in survey.found:
                self._add(machine, found, earlier)
        if len({group.name for group in self._groups}) < len(self._groups):
            raise BadInput("cannot resume: a machine's device is no longer the one that had its name")
        if request.is_explicit:
            for selector in request.selectors:
                self._require(selector)

    def _add(self, machine: DaskWorker, found: FoundDevice, earlier: Sequence[DeviceRecord]) -> None:
        name, record = f"{machine.name}/{found.name}", found.record
        if not record:
            self._unusable.append(replace(found, name=name))
        elif group := next((group for group in self._groups if group.record == record), None):
            group.found[machine] = found
        else:
            old_names = (old.name for old in earlier if old == structs.replace(record, name=old.name))
            name = next((old for old in old_names if old.endswith(f"/{found.name}")), name)
            self._groups.append(IdenticalDevices(name, record, {machine: found}))

    def _require(self, selector: str) -> None:
        where, _, device = selector.rpartition("/")
        if where and where not in (names := [machine.name for machine in self._jobs]):
            raise BadInput(unknown("machine", where, names))

        def selected(name: str) -> bool:
            return selects(selector, name) or selects(selector, name.partition("/")[2])

        if not any(selected(alias) for group in self._groups for alias in group.aliases):
            problems = [found.complaint for found in self._unusable if selected(found.name)]
            raise BadInput("; ".join(problems) or f"{where or 'the cluster'} has no device {device!r}")

    def devices(self) -> list[FoundDevice]:
        return self._unusable + [group.as_one() for group in self._groups]

    def renamed(self, baseline: Baseline) -> Baseline:
        """With each line under the names in this run. One that fits no device stays, for the gate to see."""
        rules: list[Rule] = []
        for rule in baseline.rules:
            fitting = [
                structs.replace(rule, device=g.name) for g in self._groups if g.answers_to(rule.device)
            ]
            rules += fitting or within_reach(Baseline([rule]), self._request).rules
        return Baseline(rules, baseline.revision)

    def machines(self, timeout: float, baseline: Baseline) -> list[RemoteMachine]:
        machines = []
        for machine, jobs in self._jobs.items():
            devices = {
                group.name: Assignment(group.found[machine].spec, timeout, group.local_baseline(baseline))
                for group in self._groups
                if machine in group.found
            }
            machines.append(RemoteMachine(machine, jobs, devices))
        return machines
