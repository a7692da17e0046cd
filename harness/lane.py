"""Runs cases on one worker: again after an unexpected failure, and no longer once that is hopeless."""

import socket
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from opconform.impl.errors import Unavailable
from opconform.reference.errors import BadInput
from opconform.reports.baseline import FAILURES, Baseline
from opconform.reports.record import Note, Result
from opconform.suites import Case

from .check import blank_result, check_case
from .worker import Worker, WorkerDied, WorkerSpec

# Deaths of one operator on one device before it is stopped: in a row, and unexpected ones in all.
PATIENCE = {"timeout": (3, 8), "crash": (20, 60)}


class Health:
    """What all lanes of one device have learnt."""

    def __init__(self) -> None:
        self.lost = ""
        self.stopped: dict[str, str] = {}
        self._in_a_row: Counter[tuple[str, str]] = Counter()
        self._unexpected: Counter[tuple[str, str]] = Counter()
        self._lock = threading.Lock()

    def observe(self, result: Result, expected: bool) -> str:
        """The reason, if this result is the one that stops its operator."""
        with self._lock:
            for status, (most_in_a_row, most) in PATIENCE.items():
                key = result.op, status
                if result.status == status:
                    self._in_a_row[key] += 1
                    self._unexpected[key] += not expected
                    if result.op not in self.stopped and (
                        self._in_a_row[key] >= most_in_a_row or self._unexpected[key] >= most
                    ):
                        count = max(self._in_a_row[key], self._unexpected[key])
                        self.stopped[result.op] = (
                            f"{result.op} was stopped after {count} cases ended in a {status}"
                        )
                        return self.stopped[result.op]
                elif result.status in ("pass", "fail") and not result.invalid:
                    self._in_a_row[key] = 0
        return ""


def attempt(worker: Worker, case: Case, timeout: float) -> Result:
    """Raises only if the worker cannot start."""
    worker.start()
    try:
        result = worker.call(timeout, check_case, case)
    except WorkerDied as death:
        result = blank_result(worker.spec.device, case, death.status, death.kind, death.message)
    if result.status == "crash" or result.kind == "memory":
        worker.stop()
    result.host = HOST
    return result


HOST = socket.gethostname()


class Lane:
    def __init__(self, spec: WorkerSpec, timeout: float, baseline: Baseline, health: Health) -> None:
        self._worker, self._timeout, self._baseline, self._health = Worker(spec), timeout, baseline, health
        self._device = spec.device

    def run(self, cases: Iterable[Case], starting: Callable[[Case], None]) -> Iterator[Result | Note]:
        for case in cases:
            yield from self._probe()
            if self._health.lost:
                yield blank_result(self._device, case, "error", "lost", f"not run: {self._health.lost}")
            elif case.op in self._health.stopped:
                yield blank_result(self._device, case, "skip", "stopped", self._health.stopped[case.op])
            else:
                starting(case)
                yield from self._attempts(case)

    def _attempts(self, case: Case) -> Iterator[Result | Note]:
        result = attempt(self._worker, case, self._timeout)
        if result.kind == "build":
            yield Note(device=self._device, text=f"the compiler's log:\n{result.examples[0]}")
            result.examples = ()
        expected = bool(self._baseline.excuse(result))
        yield result
        if reason := self._health.observe(result, expected):
            yield Note(device=self._device, text=reason)
        if result.status in FAILURES and result.kind != "build" and not expected:
            yield from self._probe(f" after {case.id}")
            if not self._health.lost:
                again = attempt(self._worker, case, self._timeout)
                again.attempt, again.definition = 2, None
                yield again

    def _probe(self, when: str = "") -> Iterator[Note]:
        """Starting a worker opens the device and runs a small kernel, so that is the probe after a death."""
        try:
            if not self._health.lost:
                self._worker.start()
        except (Unavailable, BadInput, WorkerDied) as error:
            self._health.lost = f"the device was lost{when}: {error}"
            yield Note(device=self._device, text=self._health.lost)

    def abort(self) -> None:
        self._worker.abort()

    def close(self) -> None:
        self._worker.stop()
