"""Shares the cases of a lab's devices among its machines, and moves them when one is lost."""

import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass

from opconform.reports.record import Note, Result, Rule
from opconform.suites import Case

from .cluster import Lost, Machine
from .lab import Lab, Twins
from .outpost import Batch
from .runner import batches

BATCH = 32  # results come back a batch at a time, and a lost machine's batches are run again


@dataclass
class _Queue:
    twins: Twins
    rules: list[Rule]
    batches: deque[list[Case]]
    machines: set[Machine]  # that still have the device
    running: int = 0


class _Dispatcher:
    def __init__(self, queues: list[_Queue], timeout: float, emit: Callable[[Result | Note], None]) -> None:
        self._queues, self._timeout, self._emit = queues, timeout, emit
        self._changed, self._cancelled = threading.Condition(), False

    def _take(self, machine: Machine, last: _Queue | None) -> tuple[_Queue, list[Case]] | None:
        """Waits while another machine's batch might yet come back to be run here."""
        with self._changed:
            while not self._cancelled:
                mine = [queue for queue in self._queues if machine in queue.machines]
                if waiting := [queue for queue in mine if queue.batches]:
                    queue = min(waiting, key=lambda queue: (queue is not last, queue.running))
                    queue.running += 1
                    return queue, queue.batches.popleft()
                if not any(queue.running for queue in mine):
                    break
                self._changed.wait()
        return None

    def work_through(self, machine: Machine, job: int) -> None:
        queue = None
        while taken := self._take(machine, queue):
            queue, cases = taken
            try:
                lines = machine.run(job, Batch(queue.twins.specs[machine], cases, self._timeout, queue.rules))
            except Lost as error:
                self._settle(machine, queue, cases, [], f"the machine {machine.name} was lost: {error}")
            else:
                self._settle(machine, queue, cases, lines)

    def _settle(
        self, machine: Machine, queue: _Queue, cases: list[Case], lines: list[Result | Note], loss: str = ""
    ) -> None:
        """Records what was run, and puts the rest back."""
        with self._changed:
            if self._cancelled:
                return
            done = set()
            for line in lines:
                line.device = queue.twins.name
                if isinstance(line, Note):
                    self._emit(Note(device=line.device, text=f"on {machine.name}, {line.text}"))
                elif line.kind != "lost":
                    line.host = machine.name
                    self._emit(line)
                    done.add(line.case)
            if rest := [case for case in cases if case.id not in done]:
                queue.batches.appendleft(rest)
                affected = [q for q in (self._queues if loss else [queue]) if machine in q.machines]
                for other in affected:
                    other.machines.remove(machine)
                if loss and affected:
                    self._emit(Note(text=loss))
            queue.running -= 1
            self._changed.notify_all()

    def cancel(self) -> None:
        with self._changed:
            self._cancelled = True
            self._changed.notify_all()


def run_in_lab(
    lab: Lab,
    pending: Mapping[str, Sequence[Case]],
    timeout: float,
    rules: Sequence[Rule],
    emit: Callable[[Result | Note], None],
) -> None:
    """A case that no machine is left for gets no result: the gate lists it, and --resume runs it."""
    queues = [_Queue(t, t.rules(rules), batches(pending[t.name], BATCH), set(t.specs)) for t in lab.twins]
    for twins in (twins for twins in lab.twins if len(twins.specs) > 1):
        machines = ", ".join(machine.name for machine in twins.specs)
        emit(Note(device=twins.name, text=f"its cases are shared by the identical devices of {machines}"))
    dispatcher, pool = _Dispatcher(queues, timeout, emit), ThreadPoolExecutor(sum(lab.jobs.values()))
    try:
        jobs = [pool.submit(dispatcher.work_through, m, job) for m, n in lab.jobs.items() for job in range(n)]
        for future in wait(jobs, return_when=FIRST_EXCEPTION).done:
            future.result()
    finally:
        dispatcher.cancel()
        pool.shutdown(wait=False)  # calls in flight end when the connection is closed
    for queue in (queue for queue in queues if queue.batches):
        left = sum(map(len, queue.batches))
        text = f"{left} cases were not run, as no identical device was left; --resume runs them"
        emit(Note(device=queue.twins.name, text=text))
