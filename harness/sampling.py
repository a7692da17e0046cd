"""The worker's side of a benchmark: holds one case's buffers, and times launches on them."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import cycle

from opconform.impl.device import Buffer, Kernel
from opconform.reference import Problem
from opconform.reference.operator import work
from opconform.reference.operators import find
from opconform.reports.speed import CACHED_BYTES
from opconform.suites import Case
from opconform.suites.data import input_values

from . import placement
from .check import Context
from .guards import Guarded, honouring

COLD_BYTES = 256 << 20  # a large case takes turns among sets of buffers that add up to this
BURST_SECONDS = 0.008
BURST_LAUNCHES = 200
PROBE_BURSTS = 3
THREADED = 1.2  # busy cores


def prepare(context: Context, case: Case) -> tuple[Problem, list[dict[str, Buffer]]]:
    device, problem = context.device, case.resolve()[0]
    device.begin_benchmark()
    needs = device.needs(problem)
    problem = honouring(problem, needs)
    x, (read, written, _) = input_values(case, problem, context.seed), work(find(case.op), problem)
    affordable = context.max_memory // (3 * sum(tensor.span for tensor in problem.tensors.values()) + 1)
    count = (
        1 if read + written < CACHED_BYTES else max(1, min(-(-COLD_BYTES // (read + written)), affordable))
    )
    tensors = problem.tensors.items()
    return problem, [
        {
            name: Guarded(device, t, needs, x.get(name, 0), name not in x, launch=0).buffer
            for name, t in tensors
        }
        for _ in range(count)
    ]


def warmed_up(kernel: Kernel, sets: list[dict[str, Buffer]]) -> Iterator[Callable[[], float]]:
    launches = [kernel.bind(buffers) for buffers in sets]
    for launch in launches:
        launch.run()
    # The buffers and the whole launch go along: a runtime may hold nothing but the addresses of their memory.
    return (launch.run for launch, _ in cycle(zip(launches, sets, strict=True)))


def burst(runs: Iterator[Callable[[], float]]) -> float:
    """The median seconds of a few launches in a row."""
    # The first wakes the threads, which another device's turn has put to sleep. A long one hardly feels that.
    first = next(runs)()
    if not placement.unstack() and first > 2 * BURST_SECONDS:
        return first
    deadline, seconds = time.perf_counter() + BURST_SECONDS, [next(runs)()]
    while time.perf_counter() < deadline and len(seconds) < BURST_LAUNCHES:
        seconds.append(next(runs)())
    return statistics.median(seconds)


def hold(context: Context, case: Case | None) -> None:
    context.held.pop("runs", None)
    if case:
        problem, sets = prepare(context, case)
        context.held["runs"] = warmed_up(context.device.configure(problem), sets)


def sample(context: Context, core: int | None) -> tuple[float, int]:
    """Returns the seconds, and the core that it ended on. A kernel of one thread starts on `core`."""
    if core is not None and not context.held.get("threaded"):
        placement.move(core)
    wall, busy = time.perf_counter(), time.process_time()
    seconds = burst(context.held["runs"])
    context.held["threaded"] = time.process_time() - busy > THREADED * (time.perf_counter() - wall)
    return seconds, placement.current_core()


def measure_ceilings(context: Context) -> dict[str, float]:
    """For each ceiling, the rate of its best probe."""
    context.device.begin_benchmark()
    rates: dict[str, float] = defaultdict(float)
    for probe in context.device.probes():
        seconds = statistics.median(burst(cycle([probe.run])) for _ in range(PROBE_BURSTS))
        rates[probe.ceiling] = max(rates[probe.ceiling], probe.amount / max(seconds, 1e-9))
    return dict(rates)
