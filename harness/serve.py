"""The worker process: opens one device, then answers calls until its parent goes."""

import ctypes
import gc
import os
import resource
import signal
import sys
import traceback
from collections.abc import Generator
from multiprocessing.connection import Connection
from typing import Any

from opconform.impl.device import Device
from opconform.impl.errors import Unavailable
from opconform.impl.opencl.drivers import load_only
from opconform.impl.registry import is_reserved, open_with
from opconform.reference.errors import BadInput

from .check import Context
from .loading import load_plugins
from .plugin_devices import open_plugin
from .worker import WorkerSpec

_PR_SET_PDEATHSIG = 1


def _die_with_parent(parent: int) -> None:
    """Even while a kernel hangs, and even if the parent is killed outright."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        sys.exit()


def _open(spec: WorkerSpec) -> Context:
    if spec.driver:
        load_only(spec.driver)
    plugins = load_plugins(spec.plugins)
    device: Device | Any = None
    if spec.device:
        built_in = is_reserved(spec.device)
        device = (
            open_with(spec.device, spec.settings)
            if built_in
            else open_plugin(spec.device, plugins, spec.settings)
        )
    gc.freeze()
    return Context(device, spec.seed, spec.max_memory, {"plugins": plugins})


def main() -> None:
    _die_with_parent(int(sys.argv[2]))
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    connection, context = Connection(int(sys.argv[1])), None
    while True:
        request = connection.recv()
        try:
            if isinstance(request, WorkerSpec):
                context, answer = _open(request), None
            else:
                function, arguments, keywords = request
                answer = function(context, *arguments, **keywords)
            for each in answer if isinstance(answer, Generator) else [answer]:
                connection.send((True, each))
        except (BadInput, Unavailable) as error:
            connection.send((False, error))
        except Exception as error:
            traceback.print_exc()
            connection.send((False, Unavailable(f"{type(error).__name__}: {error}")))


if __name__ == "__main__":
    main()
