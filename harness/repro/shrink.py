"""Shrinks a failing case on its device, for as long as it fails in the same way."""

import hashlib
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import structs

from opconform.reports.record.baseline import FAILURES
from opconform.reports.record.record import Result
from opconform.suites import Case

from ..check.check import LAUNCHES, blank_result
from ..check.concrete_case import MOST_LITERALS, ConcreteCase, check_concrete_case
from ..workers.supervisor import attempt
from ..workers.worker import Worker, WorkerDied
from .moves import EVERYTHING, STRUCTURE, Move

FIRST_TRIES = 3  # for a fault that does not always show
HANG_SECONDS = 10.0  # each step costs a hang, so it is cut short; the result is held to the full limit
MANY_VALUES = 1 << 16  # past this, shapes first shrink with generated values, which is quicker


def _symptom(result: Result) -> tuple[str, ...]:
    """Two failures count as the same fault if this is equal."""
    exception = result.message.partition(":")[0] if result.kind == "exception" else ""
    return result.status, result.kind, exception


class Shrinker:
    """After `reduce`, `best` is the simplest case known to fail, and `result` is how it fails."""

    def __init__(self, worker: Worker, case: Case, timeout: float, budget: float) -> None:
        self.best = ConcreteCase.of(case)
        self.tries = 0
        self.finished = False
        self._worker = worker
        self._case = case
        self._timeout = timeout
        self._budget = budget
        self._seen: set[bytes] = set()
        self._step_timeout = timeout
        self._isolated = False  # whether each try gets a new process

    def reproduces(self) -> bool:
        for _ in range(FIRST_TRIES):
            self.result = self._afresh(self._case)
            if self.result.status in FAILURES:
                return True
        return False

    def reduce(self) -> None:
        """Ctrl-C and the end of the budget both leave the best so far."""
        self._deadline = time.monotonic() + self._budget
        start = self.best
        if self.result.status == "timeout":
            self._step_timeout = min(self._timeout, HANG_SECONDS)
        # A worker remembers: a kernel may fail only at its first use, or only after other cases.
        self._isolated = self.result.status == "fail" and not self._fails(start)
        while True:
            self._seen.clear()
            with suppress(TimeoutError, KeyboardInterrupt):
                self._search()
            with TemporaryDirectory() as folder:
                confirmed = self._afresh(self.best.written_out(Path(folder)))
            if _symptom(confirmed) == _symptom(self.result):
                self.result = confirmed
                return
            # A shortcut misled the search, so it starts again without any, unless it took none.
            self.best = start
            self.finished = False
            if self._isolated and self._step_timeout == self._timeout:
                return
            self._isolated = True
            self._step_timeout = self._timeout

    def _search(self) -> None:
        if self.best.size > MANY_VALUES:
            self._descend(STRUCTURE)
        if not self.best.broken_rule and self.best.size <= MOST_LITERALS:
            self._pin_values()
        # Generated values depend on the name, so it changes only once they no longer matter.
        name = f"reduced-{hashlib.sha256(self._case.id.encode()).hexdigest()[:6]}"
        renamed = replace(self.best, case=structs.replace(self.best.case, name=name))
        if self.best.launches == 1:
            self.best = replace(renamed, case=structs.replace(renamed.case, data="random"))
        elif self._fails(renamed):
            self.best = renamed
        self._descend(EVERYTHING)
        self.finished = True

    def _pin_values(self) -> None:
        """If the values of some launch are all that it takes, they become those of the only one."""
        problem = self.best.case.resolve()[0]
        values = [self.best.inputs(problem, self._worker.spec.seed, launch) for launch in range(LAUNCHES)]
        alone = (replace(self.best, values=x, launches=1) for x in values)
        self.best = next(filter(self._fails, alone), replace(self.best, values=values[0]))

    def _descend(self, moves: Sequence[Move]) -> None:
        self._seen.add(self.best.digest)
        progressed = True
        while progressed:
            progressed = False
            for move in moves:
                while simpler := next(filter(self._is_progress, move(self.best)), None):
                    self.best = simpler
                    progressed = True

    def _is_progress(self, candidate: ConcreteCase) -> bool:
        if candidate.broken_rule != self.best.broken_rule or (digest := candidate.digest) in self._seen:
            return False
        self._seen.add(digest)
        return self._fails(candidate)

    def _fails(self, candidate: ConcreteCase) -> bool:
        if time.monotonic() > self._deadline and self.tries:
            raise TimeoutError
        if self._isolated:
            self._worker.stop()
        self._worker.start()
        self.tries += 1
        try:
            result = self._worker.call(self._step_timeout, check_concrete_case, candidate)
        except WorkerDied as death:
            result = blank_result(self._worker.spec.device, candidate.case, death.status, death.kind)
        return _symptom(result) == _symptom(self.result)

    def _afresh(self, case: Case) -> Result:
        """Just as `opconform run` would, in a new process."""
        self._worker.stop()
        return attempt(self._worker, case, self._timeout)
