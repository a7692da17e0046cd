"""Shares the cases of every device among a number of lanes."""

import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from itertools import groupby

from opconform.reports.baseline import Baseline
from opconform.reports.record import Note, Result
from opconform.suites import Case

from .lane import Health, Lane
from .worker import WorkerSpec

BATCH = 200


def batches(cases: Sequence[Case], size: int = BATCH) -> deque[list[Case]]:
    """Each of one operator, so that a lane compiles little that another one does too."""
    by_op = [list(group) for _, group in groupby(cases, lambda case: case.op)]
    return deque(group[i : i + size] for group in by_op for i in range(0, len(group), size))


@dataclass
class _Queue:
    spec: WorkerSpec
    batches: deque[list[Case]]
    health: Health = field(default_factory=Health)
    lanes: int = 0


def run_locally(
    work: Mapping[WorkerSpec, Sequence[Case]],
    jobs: int,
    timeout: float,
    baseline: Baseline,
    emit: Callable[[Result | Note], None],
    starting: Callable[[int, str, Case], None],
    batch: int = BATCH,
) -> None:
    """`starting` gets the job's number, the device and the case. Both callbacks are called from threads."""
    queues = [_Queue(spec, batches(cases, batch)) for spec, cases in work.items()]
    lanes: list[Lane] = []
    lock, cancelled = threading.Lock(), threading.Event()

    def neediest() -> _Queue | None:
        with lock:
            # A further worker pays for its start only if enough is left.
            waiting = [queue for queue in queues if len(queue.batches) > 4 * queue.lanes]
            queue = min(waiting, key=lambda queue: queue.lanes, default=None)
            if queue:
                queue.lanes += 1
            return queue

    def serve(job: int, queue: _Queue) -> None:
        # The second lane takes from the far end, where other kernels are needed.
        take = queue.batches.popleft if queue.lanes % 2 else queue.batches.pop
        lanes.append(lane := Lane(queue.spec, timeout, baseline, queue.health))
        try:
            while not cancelled.is_set():
                with lock:
                    if not queue.batches:
                        return
                    cases = take()
                for line in lane.run(cases, lambda case: starting(job, queue.spec.device, case)):
                    if cancelled.is_set():
                        return
                    emit(line)
        finally:
            lane.close()

    def work_through(job: int) -> None:
        while not cancelled.is_set() and (queue := neediest()):
            serve(job, queue)

    with ThreadPoolExecutor(jobs) as pool:
        try:
            done, _ = wait(
                [pool.submit(work_through, job) for job in range(jobs)], return_when=FIRST_EXCEPTION
            )
            for future in done:
                future.result()
        finally:
            cancelled.set()
            for lane in lanes:
                lane.abort()
