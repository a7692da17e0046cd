"""Reaches the machines of a dask.distributed cluster."""

import importlib.metadata
import re
import socket
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, count
from operator import methodcaller
from typing import TYPE_CHECKING, Any, TypeVar

from opconform.impl.errors import Unavailable
from opconform.reference.errors import BadInput, install_hint
from opconform.reports.record.record import Note, Result
from opconform.suites import Case

from ..run.request import DeviceOptions
from ..run.scheduler import MachineLost
from ..workers.worker import WorkerDied
from .service import Assignment, MachineService, Survey

if TYPE_CHECKING:
    from distributed import Client

T = TypeVar("T")
CONNECT_TIMEOUT = 10.0
SILENCE = 60.0  # seconds after which a scheduler is given up
POLL_INTERVAL = 0.5  # seconds between looks at whether a busy machine is still there


def _promptly(ask: Callable[[], T]) -> T:
    """Dask's own calls wait for ever on a scheduler that has fallen silent."""
    answer: Future[T] = Future()

    def wait_for_answer() -> None:
        try:
            answer.set_result(ask())
        except BaseException as error:
            answer.set_exception(error)

    threading.Thread(target=wait_for_answer, daemon=True).start()
    if not wait([answer], SILENCE).done:
        raise BadInput(f"the cluster has not answered for {SILENCE:g} s")
    return answer.result()


class DaskWorker:
    """The `dask worker` of one machine. `set_up` puts a `MachineService` in it."""

    def __init__(self, client: "Client", name: str, address: str, threads: int) -> None:
        self.name = name
        self.address = address
        self._client = client
        self._threads = threads
        self._abandoned = False

    def set_up(
        self, files: Mapping[str, bytes], options: DeviceOptions, selectors: Sequence[str], jobs: int | None
    ) -> Survey:
        self._service = self._submit(partial(MachineService, files, options))
        try:
            survey: Survey = self._call(methodcaller("survey", selectors, jobs, self._threads))
        except MachineLost as error:
            raise BadInput(f"on the machine {self.name}: {error}") from None
        return survey

    def run(self, job: int, assignment: Assignment, cases: Sequence[Case]) -> list[Result | Note]:
        try:
            lines: list[Result | Note] = self._call(methodcaller("run", job, assignment, cases))
        except MachineLost as error:
            raise MachineLost(f"the machine {self.name} was lost: {error}") from None
        return lines

    def abandon(self) -> None:
        """From any thread: stops waiting for the calls in flight."""
        self._abandoned = True

    def _submit(self, function: Any, *arguments: Any) -> Any:
        return self._client.submit(function, *arguments, workers=[self.address], pure=False)

    def _call(self, method: methodcaller) -> Any:
        try:
            future = self._submit(method, self._service)
            # Dask would hold a task for ever, in the hope that its machine comes back.
            while not self._abandoned and self.address in _promptly(self._client.nthreads):
                with suppress(TimeoutError):
                    return future.result(POLL_INTERVAL)
        except (BadInput, Unavailable, WorkerDied) as error:
            raise MachineLost(str(error)) from None
        except Exception as error:
            raise MachineLost(f"{type(error).__name__}: {error}") from None
        raise MachineLost("it left the cluster")


def _unique(name: str, taken: Collection[str]) -> str:
    candidates = chain([name], (f"{name}-{number}" for number in count(2)))
    return next(candidate for candidate in candidates if candidate not in taken)


def _machines(client: "Client") -> list[DaskWorker]:
    """Each is named by its --name, or else by its host. Names must suit shells and baselines."""
    workers = client.scheduler_info(n_workers=-1)["workers"]
    hosts = client.run(socket.gethostname)
    named: dict[str, DaskWorker] = {}
    for address, worker in sorted(workers.items(), key=lambda item: str(item[1]["name"])):
        given = hosts[address] if worker["name"] == address else str(worker["name"])
        name = _unique(re.sub(r"[^\w.-]+", "_", given), named)
        named[name] = DaskWorker(client, name, address, worker["nthreads"])
    return [named[name] for name in sorted(named)]


def _require_our_version(client: "Client", machines: Sequence[DaskWorker]) -> None:
    """Asked with the standard library alone, which works whatever is installed there."""
    ask = partial(importlib.metadata.version, "opconform")
    answers = client.run(ask, on_error="return")
    theirs = {f"the machine {machine.name}": answers.get(machine.address) for machine in machines}
    try:
        theirs["the scheduler"] = client.run_on_scheduler(ask)
    except importlib.metadata.PackageNotFoundError:
        theirs["the scheduler"] = None
    others = [
        f"{who} has version {version}" if isinstance(version, str) else f"{who} has none"
        for who, version in theirs.items()
        if version != ask()
    ]
    if others:
        raise BadInput(f"this is opconform {ask()}, but {', '.join(others)}; install one version everywhere")


@contextmanager
def connect(address: str) -> Iterator[list[DaskWorker]]:
    try:
        from distributed import Client
    except ModuleNotFoundError as error:
        raise BadInput(f"--cluster: {error}. {install_hint('cluster')}") from None
    if not address.strip():  # dask would take that to mean a cluster of its own choice
        raise BadInput("--cluster needs the address of a scheduler, such as tcp://HOST:8786")
    # One that fails to start must be closed too, or it holds up the interpreter's exit.
    client = Client.__new__(Client)
    try:
        Client.__init__(client, address, timeout=CONNECT_TIMEOUT, set_as_default=False)
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        client.close()
        raise BadInput(f"--cluster {address}: no scheduler could be reached: {error}") from None
    try:
        if not (machines := _promptly(partial(_machines, client))):
            raise BadInput(f"--cluster {address}: it has no machine; start `dask worker {address}` on each")
        _promptly(partial(_require_our_version, client, machines))
        yield machines
    finally:
        with suppress(TimeoutError):
            client.close(timeout=CONNECT_TIMEOUT)
