"""The `cpu` device on a target: the host compiles the tile kernels, and the agent runs them."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import llvmlite

from opconform.reference import Conventions

from ..agent.device import AgentDevice
from ..agent.protocol import ZEROED, Kind, words
from ..agent.session import Reply, Session, TargetBuffer
from ..device import Probe
from .compiler import ENTRY, SOURCE_HASH, object_file, target_machine
from .device import TileDevice
from .emit import target
from .emit.tile import Variant
from .frames import Compiled, with_addresses
from .linker import link


class _Loaded(NamedTuple):
    address: int
    code: TargetBuffer
    sealed: Reply


def _packed(steps: list[Compiled], buffers: dict[str, Any]) -> list[bytes]:
    return [step.tobytes() for step in with_addresses(steps, buffers)]


class RemoteCpuDevice(AgentDevice, TileDevice):
    def __init__(self, name: str, session: Session, processor_name: str, threads: int | None) -> None:
        super().__init__(name, session)
        target_machine()  # so that a lack shows now
        self.threads = threads or session.number("cores")
        self.description = f"{processor_name}, {target.INSTRUCTION_SET}, {self.threads} threads"
        self.details = {
            "target": target.PROCESSOR.triple,
            "features": " ".join(sorted(target.FEATURES)),
            "llvmlite": llvmlite.__version__,
            "kernels": SOURCE_HASH,
        }
        self._probed_bytes = min(self._probed_bytes, session.number("memory") // 8)
        self._loaded: dict[Variant, _Loaded] = {}

    def conventions(self, op: str) -> Conventions:
        """Armv7's NEON always flushes."""
        return Conventions(flush_subnormals=target.IS_ARMV7)

    def function(self, variant: Variant) -> int:
        if variant not in self._loaded or self._loaded[variant].sealed.failed:
            self._loaded[variant] = self._load(variant)
        return self._loaded[variant].address

    def _load(self, variant: Variant) -> _Loaded:
        image = link(object_file(variant), ENTRY)
        code = self.session.allocate(len(image.code))
        code.label = f"the code of {variant.name}"
        code.write(image.code)
        for name, place in image.imports.items():
            self.session.request(Kind.LINK, words(code.handle, place) + name.encode())
        return _Loaded(code.address + image.entry, code, self.session.request(Kind.SEAL, words(code.handle)))

    def link(self, steps: list[Compiled], buffers: dict[str, Any]) -> Callable[[], float]:
        return partial(self.launch, Kind.RUN_STEP, _packed(steps, buffers), buffers)

    def link_packing(self, steps: list[Compiled], buffers: dict[str, Any]) -> Callable[[], object]:
        return partial(self.queue_calls, Kind.RUN_STEP, _packed(steps, buffers), buffers)

    def scratch(self, size: int) -> TargetBuffer:
        return self.session.allocate(size)

    def zeros(self, size: int) -> TargetBuffer:
        return self.session.allocate(size, flags=ZEROED)

    def probes(self) -> list[Probe]:
        return [] if self.emulated else super().probes()
