"""Runs cases on one worker: again after an unexpected failure, and no longer once that is hopeless."""

import socket
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence

from opconform.impl.errors import Unavailable
from opconform.reference.errors import BadInput
from opconform.reports.baseline import FAILURES, Baseline
from opconform.reports.record import Note, Result
from opconform.suites import Case

from .check import blank_result, check_while_uneventful, is_uneventful
from .worker import Worker, WorkerDied, WorkerSpec

# Deaths of one operator on one device before it is stopped: in a row, and unexpected ones in all.
PATIENCE = {"timeout": (3, 8), "crash": (20, 60)}
HOST = socket.gethostname()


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


def attempts(worker: Worker, cases: Sequence[Case], timeout: float) -> Iterator[Result]:
    """Up to the first that goes wrong. Raises only if the worker cannot start."""
    worker.start()
    answers = worker.stream(timeout, check_while_uneventful, cases)
    for case in cases:
        try:
            result = next(answers)
        except WorkerDied as death:
            result = blank_result(worker.spec.device, case, death.status, death.kind, death.message)
        if result.status == "crash" or result.kind == "memory":
            worker.stop()
        result.host = HOST
        yield result
        if not is_uneventful(result):
            return


def attempt(worker: Worker, case: Case, timeout: float) -> Result:
    return next(attempts(worker, [case], timeout))


class Lane:
    def __init__(self, spec: WorkerSpec, timeout: float, baseline: Baseline, health: Health) -> None:
        self._worker, self._timeout, self._baseline, self._health = Worker(spec), timeout, baseline, health
        self._device = spec.device

    def run(self, cases: Iterable[Case], starting: Callable[[Case], None]) -> Iterator[Result | Note]:
        todo = deque(cases)
        while todo:
            yield from self._probe()
            if lost := self._health.lost:
                yield blank_result(self._device, todo.popleft(), "error", "lost", f"not run: {lost}")
            elif reason := self._health.stopped.get(todo[0].op):
                yield blank_result(self._device, todo.popleft(), "skip", "stopped", reason)
            else:
                starting(todo[0])
                for result in attempts(self._worker, list(todo), self._timeout):
                    yield from self._follow_up(todo.popleft(), result)
                    if todo:
                        starting(todo[0])

    def _follow_up(self, case: Case, result: Result) -> Iterator[Result | Note]:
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
