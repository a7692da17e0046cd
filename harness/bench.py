"""Times cases that have passed, on one device at a time, taking turns so that drift hits all alike."""

import contextlib
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import msgspec

from opconform.impl.errors import Unavailable
from opconform.reports.comparison import median_error
from opconform.reports.record import Ceilings, Result
from opconform.suites import Case

from . import sampling
from .discovery import Found
from .worker import Worker, WorkerDied

# Each pass allocates anew and comes a while later, so the samples show what another run would find.
PASSES = 3
ROUNDS = (5, 30)  # in a pass, at least and at most
STABLE = 0.01  # the median's relative standard error
CEILING_TIMEOUT = 300.0
DISTURBED = 0.75  # of the best pass's rate


def typical_rate(rates: Sequence[float]) -> float:
    """A median, as the cases' times are; but not of passes in which, say, two threads had to share a core."""
    return statistics.median(rate for rate in rates if rate >= DISTURBED * max(rates))


class Bench:
    def __init__(self, devices: Sequence[Found], timeout: float, seconds_per_case: float) -> None:
        self._timeout, self._seconds = timeout, seconds_per_case
        self._workers = {found.name: Worker(replace(found.spec, shares_cores=False)) for found in devices}
        # What runs on the host's cores has the ceilings of `cpu`.
        self._measured_by = {found.name: "cpu" if found.on_host else found.name for found in devices}
        if "cpu" in self._measured_by.values() and "cpu" not in self._workers:
            self._workers["cpu"] = Worker(
                replace(devices[0].spec, device="cpu", driver="", plugins=(), shares_cores=False)
            )
        self._rates: dict[str, list[dict[str, float]]] = defaultdict(list)

    def _call(self, name: str, timeout: float, function: Callable[..., Any], *arguments: Any) -> Any:
        with self._workers[name].awake() as worker:
            return worker.call(timeout, function, *arguments)

    def _measure_ceilings(self) -> None:
        for name in dict.fromkeys(self._measured_by.values()):
            with contextlib.suppress(WorkerDied, Unavailable):  # times are still good without a ceiling
                self._rates[name].append(self._call(name, CEILING_TIMEOUT, sampling.measure_ceilings))

    def _ceilings(self) -> Iterator[Ceilings]:
        for name, source in self._measured_by.items():
            if (passes := self._rates[source]) and passes[0]:
                rates = {key: typical_rate([each[key] for each in passes]) for key in passes[0]}
                yield Ceilings(device=name, rates=rates)

    def _try(self, result: Result, function: Callable[..., Any], *arguments: Any) -> Any:
        """A kernel that breaks down while it is timed has not passed after all."""
        if result.status != "pass":
            return None
        try:
            return self._call(result.device, self._timeout, function, *arguments)
        except (WorkerDied, Unavailable) as error:
            result.status, result.kind = (
                (error.status, error.kind) if isinstance(error, WorkerDied) else ("fail", "exception")
            )
            result.message, result.time_us, result.samples_us = f"while it was timed: {error}", None, ()
            return None

    def _round(self, results: list[Result]) -> None:
        """All on the core that the first was given: cores differ in speed, by design or by their load."""
        core = None
        for result in results:
            if answer := self._try(result, sampling.sample, core):
                seconds, ended_on = answer
                core = ended_on if core is None else core
                result.samples_us += (round(seconds * 1e6, 3),)
                result.time_us = statistics.median(result.samples_us)

    def _sample(self, case: Case, results: list[Result]) -> None:
        for result in results:
            self._workers[result.device].start()  # here, as a worker ends with the thread that started it
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda result: self._try(result, sampling.hold, case), results))
        deadline = time.monotonic() + self._seconds * len(results) / PASSES
        for number in range(1, ROUNDS[1] + 1):
            self._round(results[:: 1 if number % 2 else -1])
            fresh = [result.samples_us[-number:] for result in results if result.samples_us]
            if number >= ROUNDS[0] and (
                time.monotonic() > deadline or all(median_error(s) < STABLE for s in fresh)
            ):
                break
        for result in results:
            self._try(result, sampling.hold, None)
            if result.status != "pass":
                result.definition = msgspec.to_builtins(case)

    def run(
        self, passed: Mapping[str, tuple[Case, list[Result]]], tell: Callable[[str], None]
    ) -> Iterator[Result | Ceilings]:
        """`passed` has, by case id, the results that are to get their times."""
        try:
            for number in range(1, PASSES + 1):
                tell(f"Timing, pass {number} of {PASSES}")
                self._measure_ceilings()
                yield from self._ceilings() if number == PASSES else ()
                for case, results in passed.values():
                    self._sample(case, results)
                    yield from results if number == PASSES else ()
        finally:
            for worker in self._workers.values():
                worker.stop()
