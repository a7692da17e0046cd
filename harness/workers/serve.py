"""The worker process: opens one device, then answers calls until its parent goes."""

import gc
import pickle
import resource
import sys
import traceback
from collections.abc import Generator
from multiprocessing.connection import Connection
from typing import Any

from opconform.impl.agent.transports import connect
from opconform.impl.device import Device
from opconform.impl.errors import DeviceDied, Unavailable
from opconform.impl.opencl.drivers import load_only
from opconform.impl.registry import provider_name
from opconform.reference.errors import BadInput

from ..plugins.loading import load_plugins, summarize
from .providers import providers_with
from .state import WorkerSpec, WorkerState


def _open(spec: WorkerSpec) -> WorkerState:
    if spec.driver:
        load_only(spec.driver)
    plugins = [summarize(source, plugin) for source, plugin in load_plugins(spec.plugins).values()]
    device: Device | Any = None
    if spec.device:
        provider = providers_with(plugins)[provider_name(spec.device)]
        if target := spec.settings.target:
            assert provider.on_target
            device = provider.on_target.open(spec.device, connect(target), spec.settings)
        else:
            device = provider.open(spec.device, spec.settings)
    gc.freeze()
    return WorkerState(device, spec.seed, spec.max_memory)


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    connection = Connection(int(sys.argv[1]))
    state = None
    while True:
        request = connection.recv()
        try:
            if isinstance(request, WorkerSpec):
                state = _open(request)
                answer = None
            else:
                function, arguments, keywords = request
                answer = function(state, *arguments, **keywords)
            for each in answer if isinstance(answer, Generator) else [answer]:
                connection.send_bytes(pickle.dumps((True, each)))  # `send` takes three times as long
        except (BadInput, DeviceDied, Unavailable) as error:
            connection.send((False, error))
        except Exception as error:
            traceback.print_exc()
            connection.send((False, Unavailable(f"{type(error).__name__}: {error}")))


if __name__ == "__main__":
    main()
