"""Reaches the machines of a dask.distributed cluster."""

import importlib.metadata
import re
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count
from operator import methodcaller
from typing import TYPE_CHECKING, Any

from opconform.impl.errors import Unavailable
from opconform.reference.errors import BadInput, install_hint
from opconform.reports.record import Note, Result

from .outpost import Batch, Outpost, Survey
from .worker import WorkerDied

if TYPE_CHECKING:
    from distributed import Client

CONNECT_TIMEOUT = 10.0
PULSE = 0.5  # seconds between looks at whether a busy machine is still there


class Lost(Exception):
    """The machine, or the way to it, is gone."""


class Machine:
    """A `dask worker`, with an `Outpost` in it once `settle` has put one there."""

    def __init__(self, client: "Client", name: str, address: str, threads: int) -> None:
        self._client, self.name, self.address, self._threads = client, name, address, threads

    def settle(self, files: Mapping[str, bytes], options: dict[str, Any], selectors: Sequence[str]) -> Survey:
        self._outpost = self._submit(partial(Outpost, files, options))
        try:
            survey: Survey = self._call(methodcaller("survey", selectors, self._threads))
        except Lost as error:
            raise BadInput(f"on the machine {self.name}: {error}") from None
        return survey

    def run(self, job: int, batch: Batch) -> list[Result | Note]:
        lines: list[Result | Note] = self._call(methodcaller("run", job, batch))
        return lines

    def _submit(self, function: Any, *arguments: Any) -> Any:
        return self._client.submit(function, *arguments, workers=[self.address], pure=False)

    def _call(self, method: methodcaller) -> Any:
        try:
            future = self._submit(method, self._outpost)
            # The scheduler would hold a task for ever, in the hope that its machine comes back.
            while self.address in self._client.nthreads():
                try:
                    return future.result(PULSE)
                except TimeoutError:
                    continue
        except (BadInput, Unavailable, WorkerDied) as error:
            raise Lost(str(error)) from None
        except Exception as error:
            raise Lost(f"{type(error).__name__}: {error}") from None
        raise Lost("it left the cluster")


def _machines(client: "Client") -> list[Machine]:
    """Each is named by its --name, or else by its host. Names must suit shells and baselines."""
    workers = client.scheduler_info(n_workers=-1)["workers"]
    hosts = client.run(socket.gethostname)
    named: dict[str, Machine] = {}
    for address, worker in sorted(workers.items(), key=lambda item: str(item[1]["name"])):
        wanted = re.sub(
            r"[^\w.-]+", "_", hosts[address] if worker["name"] == address else str(worker["name"])
        )
        name = next(n for i in count(1) if (n := wanted if i == 1 else f"{wanted}-{i}") not in named)
        named[name] = Machine(client, name, address, worker["nthreads"])
    return [named[name] for name in sorted(named)]


def _require_our_version(client: "Client", machines: Sequence[Machine]) -> None:
    """Asked with the standard library alone, which works whatever is installed there."""
    ask = partial(importlib.metadata.version, "opconform")
    answers = client.run(ask, on_error="return")
    theirs = {f"the machine {machine.name}": answers.get(machine.address) for machine in machines}
    try:
        theirs["the scheduler"] = client.run_on_scheduler(ask)
    except importlib.metadata.PackageNotFoundError:
        theirs["the scheduler"] = None
    if others := [
        f"{who} has {f'version {version}' if isinstance(version, str) else 'none'}"
        for who, version in theirs.items()
        if version != ask()
    ]:
        raise BadInput(f"this is opconform {ask()}, but {', '.join(others)}; install one version everywhere")


@contextmanager
def connect(address: str) -> Iterator[list[Machine]]:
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
    with client:
        if not (machines := _machines(client)):
            raise BadInput(f"--cluster {address}: it has no machine; start `dask worker {address}` on each")
        _require_our_version(client, machines)
        yield machines
