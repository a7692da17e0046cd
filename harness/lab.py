"""The devices of a cluster's machines as those of one run. Identical ones count as one."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from os.path import normpath
from pathlib import Path
from typing import Any

from msgspec import structs

from opconform.reference.errors import BadInput, unknown
from opconform.reports.record import DeviceRecord, Rule

from .campaign import rules_in_reach
from .check import Context
from .cluster import Machine
from .discovery import LOOK_TIMEOUT, Found, selects
from .request import Request
from .worker import Worker, WorkerSpec

# The options that a machine needs to open its devices; defaults are its own.
MACHINE_OPTIONS = ("seed", "threads", "max_memory", "libraries", "cl_options", "tuning_file", "jobs")


@dataclass
class Twins:
    """Identical devices. `name` is MACHINE/device, and `record` has the name that each has at home."""

    name: str
    record: DeviceRecord
    specs: dict[Machine, WorkerSpec]

    def answers_to(self, pattern: str) -> bool:
        names = (self.name, self.record.name, *(f"{m.name}/{self.record.name}" for m in self.specs))
        return any(fnmatchcase(name, pattern) for name in names)

    def rules(self, rules: Sequence[Rule]) -> list[Rule]:
        """Those that are about these devices, for the name that they have at home."""
        return [structs.replace(r, device=self.record.name) for r in rules if self.answers_to(r.device)]


def _plugin_files(context: Context) -> list[Path]:
    """Installed plug-ins are not sent."""
    loaded = context.held["plugins"].values()
    return [file for source, plugin in loaded if Path(source).is_file() for file in plugin._files]


def _shipment(plugins: tuple[str, ...]) -> dict[str, bytes]:
    if not plugins:
        return {}
    with Worker(WorkerSpec(plugins=plugins)) as worker:
        files = worker.call(LOOK_TIMEOUT, _plugin_files)
    return {normpath(file): file.read_bytes() for file in files}


def _selectors_on(machine: Machine, selectors: Sequence[str]) -> list[str]:
    split = (selector.rpartition("/") for selector in selectors)
    return [device for where, _, device in split if where in ("", machine.name)]


class Lab:
    """`earlier` has the devices of a run to resume: they keep their names, whichever machines are left."""

    def __init__(
        self,
        machines: Sequence[Machine],
        request: Request,
        given: Mapping[str, Any],
        earlier: Sequence[DeviceRecord] = (),
    ) -> None:
        self.twins: list[Twins] = []
        self.jobs: dict[Machine, int] = {}
        self._unusable: list[Found] = []
        self._selectors = request.selectors
        selectors, files = (
            request.selectors or request.scout.default_selectors(),
            _shipment(request.spec.plugins),
        )
        plugins = [
            str(Path(name).resolve()) if Path(name).is_file() else name for name in request.spec.plugins
        ]
        options = {name: given[name] for name in MACHINE_OPTIONS} | {"plugins": plugins}
        wanted = {m: request.scout.with_plugins(_selectors_on(m, selectors)) for m in machines}
        with ThreadPoolExecutor(len(machines)) as pool:
            surveys = list(pool.map(lambda m: m.settle(files, options, wanted[m]), machines))
        for machine, survey in zip(machines, surveys, strict=True):
            for plugin in request.scout.plugins:
                if survey.plugins.get(plugin.name) != plugin.fingerprint:
                    raise BadInput(f"{plugin.source}: the machine {machine.name} has another version of it")
            self.jobs[machine] = survey.jobs
            for found in survey.found:
                self._add(machine, found, earlier)
        if len({twins.name for twins in self.twins}) < len(self.twins):
            raise BadInput("cannot resume: a machine's device is no longer the one that had its name")
        for selector in selectors if request.selectors or plugins else ():
            self._require(selector, machines)

    def _add(self, machine: Machine, found: Found, earlier: Sequence[DeviceRecord]) -> None:
        name, record = f"{machine.name}/{found.name}", found.record
        if not record:
            self._unusable.append(replace(found, name=name))
        elif twins := next((twins for twins in self.twins if twins.record == record), None):
            twins.specs[machine] = found.spec
        else:
            kept = (old.name for old in earlier if old == structs.replace(record, name=old.name))
            name = next((old for old in kept if old.endswith(f"/{found.name}")), name)
            self.twins.append(Twins(name, record, {machine: found.spec}))

    def _require(self, selector: str, machines: Sequence[Machine]) -> None:
        where, _, device = selector.rpartition("/")
        if where and where not in (names := [machine.name for machine in machines]):
            raise BadInput(unknown("machine", where, names))

        def selected(name: str) -> bool:
            return selects(selector, name) or selects(selector, name.partition("/")[2])

        if not any(selected(f"{m.name}/{twins.record.name}") for twins in self.twins for m in twins.specs):
            problems = [f"{f.name} is not usable: {f.problem}" for f in self._unusable if selected(f.name)]
            raise BadInput("; ".join(problems) or f"{where or 'the cluster'} has no device {device!r}")

    def devices(self) -> list[Found]:
        return self._unusable + [
            Found(twins.name, WorkerSpec(), structs.replace(twins.record, name=twins.name))
            for twins in self.twins
        ]

    def baseline(self, rules: Sequence[Rule]) -> list[Rule]:
        """With each rule for the names in this run. One that fits no device stays, to be missed."""
        renamed: list[Rule] = []
        for rule in rules:
            fitting = [structs.replace(rule, device=t.name) for t in self.twins if t.answers_to(rule.device)]
            renamed += fitting or rules_in_reach([rule], self._selectors)
        return renamed
