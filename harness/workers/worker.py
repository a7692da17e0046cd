"""A process of its own for each device, so that a crash or a hang costs one call."""

import contextlib
import os
import select
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, Concatenate, Literal, ParamSpec, Self, TypeVar

from opconform.impl.errors import DeviceDied, Unavailable
from opconform.reports.render.text import printable

from ..check.memory import is_out_of_memory
from .process import ChildProcess
from .state import WorkerSpec, WorkerState

A = TypeVar("A")
P = ParamSpec("P")
T = TypeVar("T")
START_TIMEOUT = 300.0  # a cold start compiles, perhaps on a slow board
QUICKEST_ANSWER = 0.0005  # seconds
MOST_GATHERED = 40
_RECONNECT_INTERVAL = 2.0  # seconds
_MOST_OF_A_LINE = 500  # characters, of what a dying worker printed
_SERVE = (sys.executable, "-P", "-m", "opconform.harness.workers.serve")
# So that one case's temporaries do not go back to the system, only for the next to fault them in again.
_ROOMY_HEAP = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
    "MALLOC_TOP_PAD_": str(8 << 20),
}


@dataclass
class WorkerDied(Exception):
    status: Literal["crash", "timeout", "error"]
    kind: str
    message: str

    def __str__(self) -> str:
        return self.message


def _environment(spec: WorkerSpec) -> dict[str, str]:
    threads = str(spec.settings.threads)
    defaults = {"POCL_MAX_PTHREAD_COUNT": threads, "PYOPENCL_NO_CACHE": "1"}
    if spec.shares_cores:
        defaults |= {"OMP_WAIT_POLICY": "passive", **_ROOMY_HEAP}
    if spec.keeps_memory:
        defaults |= {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(spec.max_memory)}
    # A runtime's own large buffers then get huge pages as ours do, which are far quicker to touch first.
    defaults["GLIBC_TUNABLES"] = "glibc.malloc.hugetlb=1"
    forced = {"NUMBA_NUM_THREADS": threads, "PYTHONFAULTHANDLER": "1"}
    # A reference's BLAS threads would spin on, and take cores from the kernel that is timed next.
    forced["OPENBLAS_NUM_THREADS"] = threads if spec.device == "numpy" else "1"
    return defaults | dict(os.environ) | forced


class Worker:
    """Starts on first use, and again after it has died. It is never forked: drivers hold threads."""

    def __init__(self, spec: WorkerSpec, start_timeout: float = START_TIMEOUT) -> None:
        self.spec = spec
        self._start_timeout = start_timeout
        self._process: ChildProcess | None = None
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def is_running(self) -> bool:
        return self._process is not None

    def start(self, patience: float = 0) -> None:
        """Raises `Unavailable`, `BadInput` or `WorkerDied` if the device does not open.

        A target may be rebooting, so it is tried for `patience` seconds.
        """
        deadline = time.monotonic() + (patience if self.spec.settings.target else 0)
        while not self._process:
            try:
                self._launch()
            except (Unavailable, WorkerDied):
                if time.monotonic() >= deadline or self._closed.wait(_RECONNECT_INTERVAL):
                    raise

    def _launch(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            command = [*_SERVE, str(theirs.fileno())]
            self._process = ChildProcess(command, _environment(self.spec), theirs.fileno())
        self._connection = Connection(ours.detach())
        self._answers = select.poll()  # the connection's own `poll` makes a new one at each call
        self._answers.register(self._connection, select.POLLIN)
        try:
            self._send(self.spec)
            self._receive(self._start_timeout)
        except BaseException:
            self.stop()
            raise

    def call(
        self,
        timeout: float,
        function: Callable[Concatenate[WorkerState, P], T],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        """`function(state, ...)` in the worker. What it raises is raised here."""
        self.start()
        self._send((function, args, kwargs))
        answer: T = self._receive(timeout)
        return answer

    def stream(
        self, timeout: float, function: Callable[[WorkerState, Sequence[A]], Iterator[T]], items: Sequence[A]
    ) -> Iterator[T]:
        """As `call`, for a generator with one answer an item. If that stops early, the caller must too."""
        self.start()
        self._send((function, (items,), {}))
        for done in range(len(items)):
            if not self._answers.poll(0):
                # Waking for every answer costs a quarter as much as a small case does, so let some gather.
                time.sleep(min(done, len(items) - done - 1, MOST_GATHERED) * QUICKEST_ANSWER)
            yield self._receive(timeout)

    def _send(self, request: object) -> None:
        assert self._process
        self._process.output = b""
        try:
            if self._closed.is_set():
                raise EOFError
            self._connection.send(request)
        except (EOFError, OSError):
            raise self._post_mortem() from None

    def _receive(self, timeout: float) -> Any:
        try:
            if not self._answers.poll(timeout * 1000):
                self.stop()
                raise WorkerDied("timeout", "timeout", f"no answer within {timeout:g} s")
            succeeded, answer = self._connection.recv()
        except (EOFError, OSError):
            raise self._post_mortem() from None
        if isinstance(answer, DeviceDied):
            self.stop()
            raise WorkerDied(answer.status, answer.kind, printable(answer.message))
        if not succeeded:
            raise answer
        return answer

    def _post_mortem(self) -> WorkerDied:
        assert self._process
        process = self._process
        code = process.wait() or 0
        self.stop()
        said, _, traceback = process.output.decode(errors="replace").partition("Fatal Python error")
        if code == -signal.SIGKILL or is_out_of_memory(said):
            return WorkerDied(
                "error", "memory", "the worker was killed or ran out of memory; lower --jobs or --max-memory"
            )
        cause = signal.Signals(-code).name if -code in signal.valid_signals() else f"exit status {code}"
        places = [line.strip() for line in traceback.splitlines() if line.lstrip().startswith("File")]
        words = [
            f"the worker died of {cause}",
            *(line[-_MOST_OF_A_LINE:] for line in said.strip().splitlines()[-3:]),
            *places[:1],
        ]
        return WorkerDied("crash", cause.replace(" ", "-"), printable("; ".join(words)))

    def abort(self) -> None:
        """From any thread: ends the call in flight, and every later one."""
        self._closed.set()
        self._signal(signal.SIGKILL)

    @contextlib.contextmanager
    def awake(self) -> Iterator[Self]:
        """Afterwards it is frozen, so that its spinning threads take nothing from the next one timed."""
        self._signal(signal.SIGCONT)
        try:
            yield self
        finally:
            self._signal(signal.SIGSTOP)

    def _signal(self, number: signal.Signals) -> None:
        if process := self._process:
            process.send_signal(number)

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            self._connection.close()
