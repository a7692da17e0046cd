"""The machine that the command runs on, as the scheduler sees it."""

import threading
from collections.abc import Callable, Iterable, Sequence

from opconform.reports.record.baseline import Baseline
from opconform.reports.record.record import Note, Result
from opconform.suites import Case

from ..workers.discovery import FoundDevice
from ..workers.supervisor import DeviceHealth, Supervisor

BATCH_SIZE = 200


class LocalMachine:
    """`starting` is told the job, the device and the case, before each case."""

    def __init__(
        self,
        devices: Iterable[FoundDevice],
        jobs: int,
        timeout: float,
        baseline: Baseline,
        starting: Callable[[int, str, Case], None],
    ) -> None:
        self.jobs = jobs
        self.devices = {found.name: found.spec for found in devices}
        self._timeout = timeout
        self._starting = starting
        self._health = {name: DeviceHealth(baseline) for name in self.devices}
        self._supervisors: dict[int, Supervisor] = {}  # by job
        self._lock = threading.Lock()
        self._aborted = False

    def run(self, job: int, device: str, cases: Sequence[Case]) -> Iterable[Result | Note]:
        with self._lock:
            if self._aborted:
                return []
            if job not in self._supervisors:
                self._supervisors[job] = Supervisor(self.devices[device], self._timeout, self._health[device])
            return self._supervisors[job].run(cases, lambda case: self._starting(job, device, case))

    def release(self, job: int) -> None:
        with self._lock:
            supervisor = self._supervisors.pop(job, None)
        if supervisor:
            supervisor.close()

    def abort(self) -> None:
        with self._lock:
            self._aborted = True
            for supervisor in self._supervisors.values():
                supervisor.abort()
