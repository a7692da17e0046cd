"""Shrinks a failing case on its device, for as long as it fails in the same way."""

import hashlib
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from msgspec import structs

from opconform.reports.baseline import FAILURES
from opconform.reports.record import Result
from opconform.suites import Case

from .check import LAUNCHES, blank_result
from .lane import attempt
from .shrink_moves import EVERYTHING, STRUCTURE, Move
from .specimen import Specimen, check_specimen
from .worker import Worker, WorkerDied

FIRST_TRIES = 3  # for a fault that does not always show
HANG_SECONDS = 10.0  # each step costs a hang, so it is cut short; the result is held to the full limit
MANY_VALUES = 1 << 16  # past this, shapes first shrink with generated values, which is quicker
MOST_VALUES = 1 << 22  # about what a case file can hold


def _way(result: Result) -> tuple[str, ...]:
    exception = result.message.partition(":")[0] if result.kind == "exception" else ""
    return result.status, result.kind, exception


class Shrinker:
    """After `reduce`, `best` is the simplest specimen known to fail, and `result` is how it fails."""

    def __init__(self, worker: Worker, case: Case, timeout: float, budget: float) -> None:
        self._worker, self._case, self._timeout, self._budget = worker, case, timeout, budget
        self.best, self.tries, self.finished = Specimen.of(case), 0, False
        self._seen: set[bytes] = set()
        self._step_timeout, self._isolated = timeout, False

    def reproduces(self) -> bool:
        for _ in range(FIRST_TRIES):
            self.result = self._afresh(self._case)
            if self.result.status in FAILURES:
                return True
        return False

    def reduce(self) -> None:
        """Ctrl-C and the end of the budget both leave the best so far."""
        self._deadline, start = time.monotonic() + self._budget, self.best
        if self.result.status == "timeout":
            self._step_timeout = min(self._timeout, HANG_SECONDS)
        # A worker remembers: a kernel may fail only at its first use, or only after other cases.
        self._isolated = self.result.status == "fail" and not self._fails(start)
        while True:
            self.best, self.finished, self._seen = start, False, set()
            with suppress(TimeoutError, KeyboardInterrupt):
                self._search()
            if _way(confirmed := self._afresh(self.best.written_out())) == _way(self.result):
                self.result = confirmed
                return
            if self._isolated and self._step_timeout == self._timeout:
                self.best, self.finished = start, False
                return
            self._isolated, self._step_timeout = True, self._timeout

    def _search(self) -> None:
        if self.best.size > MANY_VALUES:
            self._descend(STRUCTURE)
        if not self.best.broken_rule and self.best.size <= MOST_VALUES:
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
        problem, seed = self.best.case.resolve()[0], self._worker.spec.seed
        values = [self.best.inputs(problem, seed, launch) for launch in range(LAUNCHES)]
        alone = (replace(self.best, values=x, launches=1) for x in values)
        self.best = next(filter(self._fails, alone), replace(self.best, values=values[0]))

    def _descend(self, moves: Sequence[Move]) -> None:
        self._seen.add(self.best.digest)
        progressed = True
        while progressed:
            progressed = False
            for move in moves:
                while simpler := next(filter(self._is_progress, move(self.best)), None):
                    self.best, progressed = simpler, True

    def _is_progress(self, candidate: Specimen) -> bool:
        if candidate.broken_rule != self.best.broken_rule or (digest := candidate.digest) in self._seen:
            return False
        self._seen.add(digest)
        return self._fails(candidate)

    def _fails(self, specimen: Specimen) -> bool:
        if time.monotonic() > self._deadline and self.tries:
            raise TimeoutError
        if self._isolated:
            self._worker.stop()
        self._worker.start()
        self.tries += 1
        try:
            result = self._worker.call(self._step_timeout, check_specimen, specimen)
        except WorkerDied as death:
            result = blank_result(self._worker.spec.device, specimen.case, death.status, death.kind)
        return _way(result) == _way(self.result)

    def _afresh(self, case: Case) -> Result:
        """Just as `opconform run` would, in a new process."""
        self._worker.stop()
        return attempt(self._worker, case, self._timeout)
