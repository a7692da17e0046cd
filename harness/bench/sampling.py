"""The worker's side of a benchmark: holds one case's buffers, and times launches on them."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import cycle
from typing import NamedTuple

from opconform.impl.agent.sensors import Reading, read_sensors
from opconform.impl.agent.session import Session
from opconform.impl.device import Buffer, Kernel
from opconform.impl.host import RecycledMemory
from opconform.reference import Problem
from opconform.reference.arithmetic import ceil_div
from opconform.reference.operator import work
from opconform.reference.operators import find
from opconform.reports.analysis.speed import CACHED_BYTES
from opconform.suites import Case
from opconform.suites.data import input_values

from ..check.context import Context
from ..check.placement import place_unchecked
from ..workers.state import WorkerState
from . import affinity

COLD_BYTES = 256 << 20  # a large case rotates through sets of buffers that add up to this
BURST_SECONDS = 0.008
BURST_LAUNCHES = 200
PROBE_BURSTS = 3
THREADED = 1.2  # busy cores
_ROOM = RecycledMemory().aligned_bytes


@dataclass
class _Held:
    """The case that this worker is timing."""

    runs: Iterator[Callable[[], float]] | None = None
    threaded: bool = False  # whether its last sample kept several cores busy


class Sample(NamedTuple):
    seconds: float  # of a launch
    took: float  # seconds, in all
    core: int | None  # that it ended on
    waited: float  # the share of its time for which some thread had no core


def _count_of_buffer_sets(problem: Problem, max_memory: int) -> int:
    read, written, _ = work(find(problem.op), problem)
    if read + written < CACHED_BYTES:
        return 1
    affordable = max_memory // (3 * sum(tensor.span for tensor in problem.tensors.values()) + 1)
    return max(1, min(ceil_div(COLD_BYTES, read + written), affordable))


def prepare(context: Context, case: Case) -> tuple[Kernel, list[dict[str, Buffer]]]:
    """The case's kernel, and sets of buffers for it."""
    device = context.device
    device.begin_benchmark()
    kernel = device.configure(case.resolve()[0])
    kernel.prepare()
    inputs = input_values(case, kernel.problem, context.seed, room=_ROOM)
    count = _count_of_buffer_sets(kernel.problem, context.max_memory)
    return kernel, [place_unchecked(device, kernel, inputs) for _ in range(count)]


def warmed_up(kernel: Kernel, sets: list[dict[str, Buffer]]) -> Iterator[Callable[[], float]]:
    launches = [kernel.bind_with_constants(buffers) for buffers in sets]
    for launch in launches:
        launch.run()
    # The cycle keeps the buffers and launches alive: a runtime may hold only the addresses of their memory.
    return (launch.run for launch, _ in cycle(zip(launches, sets, strict=True)))


def burst(runs: Iterator[Callable[[], float]]) -> float:
    """The median seconds of a few launches in a row."""
    # The first launch also wakes the threads, so it counts only if it is long enough for that not to matter.
    first = next(runs)()
    if not affinity.unstack() and first > BURST_SECONDS:
        return first
    deadline = time.perf_counter() + BURST_SECONDS
    seconds = [next(runs)()]
    while time.perf_counter() < deadline and len(seconds) < BURST_LAUNCHES:
        seconds.append(next(runs)())
    return statistics.median(seconds)


def _target_session(context: Context) -> Session | None:
    return None if context.device.on_host else getattr(context.device, "session", None)


def hold(state: WorkerState, case: Case | None) -> None:
    held = state.kept(_Held)
    held.runs = None  # frees the last case's buffers first
    if case:
        held.runs = warmed_up(*prepare(state, case))


def sample(state: WorkerState, core: int | None) -> Sample:
    """A kernel of one thread starts on `core`."""
    held = state.kept(_Held)
    assert held.runs
    if core is not None and not held.threaded:
        affinity.move(core)
    before = affinity.seconds_waited()
    start, busy = time.perf_counter(), time.process_time()
    seconds = burst(held.runs)
    wall = time.perf_counter() - start
    held.threaded = time.process_time() - busy > THREADED * wall
    if _target_session(state):  # which the host's load does not slow
        return Sample(seconds, wall, affinity.current_core(), 0)
    waits = [total - before.get(thread, 0) for thread, total in affinity.seconds_waited().items()]
    return Sample(seconds, wall, affinity.current_core(), min(max(waits, default=0) / wall, 1))


def sensors_under_load(state: WorkerState) -> Reading:
    """Of a target. It launches once more, as the clock has fallen while other devices were timed."""
    runs, session = state.kept(_Held).runs, _target_session(state)
    assert runs and session
    burst(runs)
    return read_sensors(session)


def measure_ceilings(context: Context) -> dict[str, float]:
    """For each ceiling, the rate of its best probe."""
    context.device.begin_benchmark()
    rates: dict[str, float] = defaultdict(float)
    for probe in context.device.probes():
        seconds = statistics.median(burst(cycle([probe.run])) for _ in range(PROBE_BURSTS))
        rates[probe.ceiling] = max(rates[probe.ceiling], probe.amount / max(seconds, 1e-9))
    return dict(rates)
