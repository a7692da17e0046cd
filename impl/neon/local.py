"""The `cpu` device on the host: LLVM loads the tile kernels, and numba runs them."""

from collections.abc import Callable
from functools import cache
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
from .scheduler import HELPERS, MOST_THREADS

BYTES_TO_WAKE_FOR = 128 * 1024  # less is done before a sleeping thread has woken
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
        self.threads = min(threads, MOST_THREADS)
        HELPERS.start(self.threads)
        self.description = f"{processor_name()}, {target.INSTRUCTION_SET}, {self.threads} threads"
        self.details = {
            "target": target.PROCESSOR.name,
            "numba": numba.__version__,
            "llvmlite": llvmlite.__version__,
            "kernels": SOURCE_HASH,
        }

    def begin_benchmark(self) -> None:
        super().begin_benchmark()
        HELPERS.stay_awake()

    def function(self, variant: Variant) -> int:
        return int(_loaded(variant)[ENTRY])

    def link(self, steps: list[Compiled], buffers: dict[str, Any]) -> Callable[[], float]:
        frames = with_addresses(steps, buffers)
        launch = HELPERS.launch(frames, any(step.bytes_touched >= BYTES_TO_WAKE_FOR for step in steps))
        launch.keeps_alive = frames, buffers  # type: ignore[attr-defined]
        return timed(launch)

    def scratch(self, size: int) -> HostBuffer:
        return HostBuffer(aligned_bytes(size), 0)

    def zeros(self, size: int) -> HostBuffer:
        return self.allocate(np.zeros(size, "u1"))
