"""What a run is to do: which device gets which cases."""

import importlib.metadata
import os
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from opconform.impl.errors import Unavailable
from opconform.reference.errors import BadInput
from opconform.reference.operators import BUILT_IN, find
from opconform.reports.record.baseline import Baseline
from opconform.reports.record.record import FORMAT, DeviceRecord, Header, Note
from opconform.reports.render.terminal import describe_coverage
from opconform.suites import Case
from opconform.suites.catalogue import REVISION

from ..workers.discovery import FoundDevice
from ..workers.state import WorkerState
from ..workers.supervisor import HOST
from ..workers.worker import Worker, WorkerDied
from .expected_devices import missed
from .kept_cases import make_ahead
from .request import DeviceRequest
from .selection import Selected, Selection, select

READ_TIMEOUT = 120.0


def _select_in_worker(state: WorkerState, folder: str, selection: Selection) -> None:
    os.chdir(folder)
    select(selection)


def find_devices(request: DeviceRequest, selection: Selection) -> list[FoundDevice]:
    """Opening them takes seconds from cold, so the suite's cases are made meanwhile."""
    with ThreadPoolExecutor(1) as pool:
        finding = pool.submit(request.find)
        for op in (selection.ops or BUILT_IN) if selection.is_a_suite else ():
            if op in BUILT_IN and not finding.done():
                make_ahead(op, selection.suite)
        return finding.result()


def select_for(
    request: DeviceRequest, selection: Selection, devices: Sequence[DeviceRecord] | None
) -> Selected:
    """Reading a case runs its operator's code, which for a plug-in's operator is first tried in a worker."""
    if request.declared and selection.is_from_files:
        try:
            with Worker(request.finder.common) as worker:
                worker.call(READ_TIMEOUT, _select_in_worker, os.getcwd(), selection)
        except (Unavailable, WorkerDied) as error:
            sources = ", ".join(request.finder.common.plugins)
            raise BadInput(f"{sources}: its operator failed while the cases were read: {error}") from None
    return select(selection, devices, request.declared)


def _nothing_selected(selected: Selected) -> BadInput:
    lines = ["the selection has no case for these devices; `opconform cases` lists the ids"]
    lines += describe_coverage(selected.coverage)
    lines += [f"{note.device}: {note.text}" if note.device else note.text for note in selected.notes]
    return BadInput("\n".join(lines))


def _first_dtypes(op: str) -> tuple[str, ...]:
    operator = find(op)
    return operator.inputs[next(iter(operator.typed_inputs or operator.inputs))]


def _notes(request: DeviceRequest, found: Sequence[FoundDevice]) -> list[Note]:
    notes = []
    for plugin in request.finder.plugins:
        for op in plugin.operators:
            if op in BUILT_IN:
                text = (
                    f"{plugin.source} declares its own {op}, which replaces the built-in one. "
                    "Built-in devices and other runtimes are not given it"
                )
                notes.append(Note(text=text))
    for device in found:
        if device.problem:
            notes.append(Note(device=device.name, text=f"left out, as it is not usable: {device.problem}"))
        notes += [Note(device=device.name, text=text) for text in device.notes]
    return notes


class Plan:
    def __init__(
        self,
        command: Literal["run", "bench"],
        request: DeviceRequest,
        found: Sequence[FoundDevice],
        selection: Selection,
        baseline: Baseline,
    ) -> None:
        self.devices = [device for device in found if device.record]
        records = [device.record for device in found if device.record]
        if not records:
            raise BadInput("; ".join(device.complaint for device in found) or "there is no device")
        selected = select_for(request, selection, records)
        if not selected.total:
            raise _nothing_selected(selected)
        self.notes = _notes(request, found) + selected.notes
        self.traced = selected.traced
        # An exploration adds its cases as it goes.
        self.by_id = {} if selection.explore else {case.id: case for case in selected.cases}
        self.header = Header(
            format=FORMAT,
            command=command,
            version=importlib.metadata.version("opconform"),
            started=datetime.now(UTC).isoformat(timespec="seconds"),
            host=HOST,
            seed=request.options.seed,
            selection=selected.digest,
            shard=selection.shard,
            devices=records,
            cases=list(self.by_id),
            chosen=selection.as_options,
            dtypes={op: _first_dtypes(op) for op in dict.fromkeys(case.op for case in selected.cases)},
            revision=REVISION,
            features={
                case: needed
                for case, needed in selected.features.items()
                if case in self.by_id or selection.models  # they say why a device lacks a node
            },
            plugins={plugin.source: plugin.fingerprint for plugin in request.finder.plugins},
            imported=request.finder.imported,
            repeat=request.options.repeat,
            explore=selection.explore,
            unusable=missed(request, found, baseline),
            flags=request.options.flags,
            baseline=baseline.rules,
            baseline_revision=baseline.revision,
            models=selected.coverage,
            all_nodes=selection.all_nodes,
        )

    def trace(self, folder: Path, done: Collection[tuple[str, str]]) -> None:
        """With --inputs, gives the cases that are not `done` their values, which are kept in the folder."""
        if self.traced:
            pending = {case.id for cases in self.cases(done).values() for case in cases}
            self.by_id |= self.traced.with_values(pending, folder)

    def cases(self, done: Collection[tuple[str, str]] = ()) -> dict[str, list[Case]]:
        """By device, leaving out the pairs of device and case id that are `done`."""
        return {
            device.name: [
                self.by_id[case] for case in self.header.planned(device) if (device.name, case) not in done
            ]
            for device in self.header.devices
        }
