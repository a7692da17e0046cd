"""The `cpu` device on the host: LLVM loads the tile kernels, and numba runs them."""

from collections.abc import Callable
from functools import cache, partial
from itertools import count
from typing import Any

import llvmlite
import numba
import numpy as np
from llvmlite import binding

from ..host import HostBuffer, HostDevice, aligned_bytes, processor_name, timed
from .compiler import ENTRY, SOURCE_HASH, object_file, target_machine
from .device import TileDevice
from .emit import target
from .emit.tile import Variant
from .frames import Compiled, with_addresses
from .scheduler import execute

_LIBRARY_NUMBERS = count()  # the linker refuses a name that it has had


@cache
def _linker() -> Any:
    """JITLink keeps a kernel's constants beside its code. LLVM's older linker may put them out of reach."""
    return binding.create_lljit_compiler(target_machine(), use_jit_link=True)


@cache
def _loaded(variant: Variant) -> Any:
    """Its code lasts as long as this result does."""
    library = binding.JITLibraryBuilder().add_object_img(object_file(variant)).add_current_process()
    return library.export_symbol(ENTRY).link(_linker(), f"{variant.name}-{next(_LIBRARY_NUMBERS)}")


class CpuDevice(TileDevice, HostDevice):
    def __init__(self, threads: int) -> None:
        self.threads = threads
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
        self.description = f"{processor_name()}, {target.INSTRUCTION_SET}, {threads} threads"
        self.details = {
            "target": target.PROCESSOR.name,
            "numba": numba.__version__,
            "llvmlite": llvmlite.__version__,
            "threading layer": numba.threading_layer(),
            "kernels": SOURCE_HASH,
        }

    def function(self, variant: Variant) -> int:
        return int(_loaded(variant)[ENTRY])

    def link(self, steps: list[Compiled], buffers: dict[str, Any]) -> Callable[[], float]:
        launch = partial(execute, with_addresses(steps, buffers))
        launch.keeps_alive = buffers  # type: ignore[attr-defined]
        return timed(launch)

    def scratch(self, size: int) -> HostBuffer:
        return HostBuffer(aligned_bytes(size), 0)

    def zeros(self, size: int) -> HostBuffer:
        return self.allocate(np.zeros(size, "u1"))
