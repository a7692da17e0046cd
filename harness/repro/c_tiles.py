"""A reproducer in C for the `cpu` kernels. It holds their machine code, and walks it as the agent does."""

from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from opconform.impl.device import Buffer, Kernel
from opconform.impl.host import HostDevice
from opconform.impl.neon.compiler import ENTRY, object_file
from opconform.impl.neon.device import TileDevice
from opconform.impl.neon.emit.target import PROCESSOR
from opconform.impl.neon.emit.tile import Variant
from opconform.impl.neon.frames import Compiled, with_addresses
from opconform.impl.neon.linker import link
from opconform.reference import Conventions

from ..check.concrete_case import ConcreteCase
from ..check.context import Context
from .c_parts import MOST_BYTES, Parts
from .launches import record_launches

_MACROS = {"x86_64": "__x86_64__", "aarch64": "__aarch64__", "armv7": "__arm__"}  # by a triple's first word


class _Step(NamedTuple):
    tensors: list[int]  # of each operand, by its place among the buffers
    frame: Any  # its addresses are offsets


class _Recorder(TileDevice, HostDevice):
    """Plans as `device` does, and neither compiles nor runs."""

    def __init__(self, device: TileDevice) -> None:
        self._device = device
        self.threads = device.threads
        self.variants: dict[Variant, int] = {}
        self._steps: list[Compiled] = []
        self._buffers: dict[str, Buffer] = {}

    def conventions(self, op: str) -> Conventions:
        return self._device.conventions(op)

    def function(self, variant: Variant) -> int:
        return self.variants.setdefault(variant, len(self.variants))

    def link(self, steps: list[Compiled], buffers: dict[str, Any]) -> Callable[[], float]:
        self._steps += steps
        self._buffers = buffers
        return lambda: 0.0

    def zeros(self, size: int) -> Buffer:
        return self.allocate(np.zeros(size, "u1"))

    def scratch(self, size: int) -> Buffer:
        return self.zeros(size)

    def bind(self, kernel: Kernel, buffers: dict[str, Buffer]) -> tuple[list[_Step], Mapping[str, Buffer]]:
        self._steps = []
        kernel.bind(buffers)
        names = list(self._buffers)
        frames = with_addresses(self._steps, dict.fromkeys(names, SimpleNamespace(address=0)))
        operands = ([names.index(view.buffer) for view in step.loop.views] for step in self._steps)
        return list(map(_Step, operands, frames)), self._buffers


def tile_parts(context: Context, concrete: ConcreteCase) -> Parts:
    assert isinstance(context.device, TileDevice)
    recorder = _Recorder(context.device)
    launches = record_launches(recorder, concrete, context.seed, recorder.bind, recorder.fences, MOST_BYTES)
    values = {
        "processor": PROCESSOR,
        "architecture_macro": _MACROS[PROCESSOR.triple.partition("-")[0]],
        "code": [(variant.name, link(object_file(variant), ENTRY)) for variant in recorder.variants],
    }
    return Parts("tiles.c.j2", launches, ("-pthread", "-lm"), values)
