"""Times cases that have passed, on one device at a time, alternating so that drift hits all alike."""

import contextlib
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count
from typing import Any

from opconform.impl.errors import Unavailable
from opconform.reports.record.record import Ceilings, Note, Result
from opconform.suites import Case
from opconform.suites.files import as_json

from ..workers.discovery import FoundDevice
from ..workers.supervisor import LINK_TRIES, TIMEOUTS_FOR_A_REBOOT
from ..workers.worker import Worker, WorkerDied
from . import sampling
from .stopping import next_round

# Each pass allocates anew and comes a while later, so the samples show what another run would find.
PASSES = 3
CEILING_TIMEOUT = 300.0
PROBE_INTERVAL = 60.0  # seconds. A virtual machine's ceilings change as its cores are moved
DISTURBED = 0.75  # of a good probe's rate


def typical_rate(rates: Sequence[float]) -> float:
    """The median, leaving out probes that were disturbed, as when two threads had to share a core."""
    good = sorted(rates, reverse=True)[len(rates) // 4]  # the very best may have been lucky
    return statistics.median(rate for rate in rates if rate >= DISTURBED * good)


def _span(values: Sequence[float]) -> str:
    return " to ".join(dict.fromkeys(f"{value:.0f}" for value in (min(values), max(values))))


def _conditions(device: str, results: Sequence[Result]) -> Iterator[Note]:
    own = [result for result in results if result.device == device]
    if clocks := [value for result in own for value in result.cpu_mhz]:
        yield Note(device=device, text=f"while it was timed, the CPU's clock was {_span(clocks)} MHz")
    if degrees := [value for result in own for value in result.celsius]:
        yield Note(device=device, text=f"while it was timed, the hottest zone was at {_span(degrees)} °C")


class Bench:
    def __init__(self, devices: Sequence[FoundDevice], timeout: float, seconds_per_case: float) -> None:
        self._timeout, self._seconds = timeout, seconds_per_case
        self._workers = {found.name: Worker(replace(found.spec, shares_cores=False)) for found in devices}
        # What runs on the host's cores has the ceilings of `cpu`.
        self._measured_by = {found.name: "cpu" if found.on_host else found.name for found in devices}
        if "cpu" in self._measured_by.values() and "cpu" not in self._workers:
            self._workers["cpu"] = Worker(
                replace(devices[0].spec, device="cpu", driver="", plugins=(), shares_cores=False)
            )
        self._on_targets = [found.name for found in devices if found.spec.settings.target]
        self._held: Case | None = None  # by the workers that have a result to time
        self._lost: dict[str, str] = {}  # why, by device
        self._notes: list[Note] = []
        self._rates: dict[str, list[dict[str, float]]] = defaultdict(list)
        self._probed_at = 0.0
        self._rounds: dict[str, Iterator[int]] = defaultdict(count)  # their numbers, by case

    def _call(self, name: str, timeout: float, function: Callable[..., Any], *arguments: Any) -> Any:
        """If the link to a target drops, it is called again once the target is back."""
        tries = 1
        with self._workers[name].awake() as worker:
            while True:
                try:
                    if name in self._on_targets and not worker.is_running:
                        self._reopen(name)
                        if self._held and function is not sampling.hold:
                            worker.call(timeout, sampling.hold, self._held)
                    return worker.call(timeout, function, *arguments)
                except WorkerDied as death:
                    if death.kind != "link" or tries == LINK_TRIES:
                        raise
                    self._notes.append(Note(device=name, text=f"its timing was interrupted, as {death}"))
                    tries += 1

    def _reopen(self, name: str) -> None:
        try:
            if name not in self._lost:
                self._workers[name].start(TIMEOUTS_FOR_A_REBOOT * self._timeout)
        except (Unavailable, WorkerDied) as error:
            self._lost[name] = f"the device was lost: {error}"
        if name in self._lost:
            raise WorkerDied("error", "lost", self._lost[name])

    def _measure_ceilings(self) -> None:
        for name in dict.fromkeys(self._measured_by.values()):
            with contextlib.suppress(WorkerDied, Unavailable):  # times are still good without a ceiling
                self._rates[name].append(self._call(name, CEILING_TIMEOUT, sampling.measure_ceilings))
        self._probed_at = time.monotonic()

    def _ceilings(self) -> Iterator[Ceilings | Note]:
        for name, source in self._measured_by.items():
            if (probes := self._rates[source]) and probes[0]:
                rates = {key: typical_rate([each[key] for each in probes]) for key in probes[0]}
                yield Ceilings(device=name, rates=rates)
                reads = [each["read"] / 1e9 for each in probes if "read" in each]
                if name == source and reads and min(reads) < DISTURBED * max(reads):
                    text = f"its ceilings are rough: it read {_span(reads)} GB/s at different times"
                    yield Note(device=name, text=text)

    def _try(self, result: Result, function: Callable[..., Any], *arguments: Any) -> Any:
        """A kernel that breaks down while it is timed has not passed after all."""
        if result.status != "pass":
            return None
        try:
            return self._call(result.device, self._timeout, function, *arguments)
        except (WorkerDied, Unavailable) as error:
            if isinstance(error, WorkerDied):
                result.status, result.kind = error.status, error.kind
            else:
                result.status, result.kind = "fail", "exception"
            result.message = f"while it was timed: {error}"
            result.time_us = None
            result.samples_us = result.rounds = ()
            return None

    def _round(self, results: list[Result], number: int = 0) -> dict[str, sampling.Sample]:
        """One sample from each device. All start on the same core, because cores differ in speed."""
        core, taken = None, {}
        for result in results:
            if sample := self._try(result, sampling.sample, core):
                core = sample.core if core is None else core
                result.samples_us += (round(sample.seconds * 1e6, 3),)
                result.rounds += (number,)
                result.waited += (sample.waited - result.waited) / len(result.samples_us)
                result.time_us = statistics.median(result.samples_us)
                taken[result.device] = sample
        return taken

    def _take_turns(self, case: Case, results: list[Result]) -> None:
        fresh: dict[str, list[float]] = defaultdict(list)
        seconds_left = {result.device: self._seconds / PASSES for result in results}
        running = results
        while running:
            number = next(self._rounds[case.id])
            for name, sample in self._round(running[::-1] if number % 2 else running, number).items():
                fresh[name].append(sample.seconds)
                seconds_left[name] -= sample.took
            passing = {result.device: fresh[result.device] for result in results if result.status == "pass"}
            wanted = next_round(passing, {name for name, left in seconds_left.items() if left > 0})
            running = [result for result in results if result.device in wanted]

    def _sample(self, case: Case, results: list[Result]) -> None:
        self._held = case
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda result: self._try(result, sampling.hold, case), results))
        self._take_turns(case, results)
        for result in results:
            if result.device in self._on_targets and (read := self._try(result, sampling.sensors_under_load)):
                result.cpu_mhz += (read.cpu_mhz,) if read.cpu_mhz else ()
                result.celsius += (read.celsius,) if read.celsius else ()
        self._held = None
        for result in results:
            self._try(result, sampling.hold, None)
            if result.status != "pass":
                result.definition = as_json(case)

    def run(
        self, passed: Sequence[tuple[Case, list[Result]]], tell: Callable[[str], None]
    ) -> Iterator[Result | Ceilings | Note]:
        """`passed` has each case with the results that are to get their times."""
        try:
            for number in range(1, PASSES + 1):
                tell(f"Timing, pass {number} of {PASSES}")
                self._measure_ceilings()
                if number == PASSES:
                    yield from self._ceilings()
                for case, results in passed:
                    self._sample(case, results)
                    if number == PASSES:
                        yield from results
                    elif time.monotonic() - self._probed_at > PROBE_INTERVAL:
                        self._measure_ceilings()
            yield from self._notes
            for name in self._on_targets:
                yield from _conditions(name, [result for _, results in passed for result in results])
        finally:
            for worker in self._workers.values():
                worker.stop()
