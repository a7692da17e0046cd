"""What is true of an OpenCL device whoever wrote the kernels: its identity, buffers and ceilings."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from opconform.reference import Conventions
from opconform.reference.dtypes import Array

from ..device import Buffer, Device, Probe
from .info import compute_capability
from .local import LocalRuntime
from .profile import conventions_of
from .runtime import Call, Runtime
from .source import KERNELS, power_of_two_at_most
from .warpgroups import builds_warpgroups

FLOP_ROUNDS = 1024
OPERATIONS_PER_ROUND = 128  # of `probe_flops`
MATRIX_OPERATIONS_PER_ROUND = {"half_flops": 1024, "byte_ops": 2048}  # for each work-item of those probes


class OpenCLBase(Device):
    def __init__(self, name: str, options: str, runtime: Runtime | None = None) -> None:
        """Without a `runtime`, it is the host's device of that name."""
        self.runtime = runtime or LocalRuntime(name)
        self.name = self.runtime.name
        self.session = self.runtime.session
        self.emulated = self.runtime.emulated
        self.memory = self.runtime.memory
        device = self.runtime.device
        self.options = options
        self.is_gpu = bool(device.type & cl.device_type.GPU)
        self.compute_units: int = device.max_compute_units
        self._simulated = self.runtime.is_oclgrind
        if self._simulated and os.environ.get("OCLGRIND_UNINITIALIZED") == "1":
            # That checker crashes on optimised vector code.
            self.options = f"{options} -cl-opt-disable".strip()
        # A CPU driver computes in the host's memory, so that can end at a protected page.
        self.fences = self._simulated or self.runtime.in_host_memory
        self.fence_alignment = 1 if self._simulated else device.mem_base_addr_align // 8
        self.guard_bytes = max(self.guard_bytes, device.mem_base_addr_align // 8)
        self.description = f"{device.name.strip()}, {device.platform.name}"
        self.details = {
            "driver": device.driver_version,
            "platform": " ".join(device.platform.version.split()),
            "compute units": str(self.compute_units),
            **self.runtime.details,
            "timer": "device events" if self.runtime.events_tell_time else "wall clock",
        }
        if options:
            self.details["build options"] = options
        self.details |= self.runtime.environment
        has_subnormals = device.single_fp_config & cl.device_fp_config.DENORM
        flushes = not has_subnormals or "-cl-denorms-are-zero" in options.split()
        self._conventions = conventions_of(self.runtime.capabilities, flushes)

    def allocate(self, image: Array, origin: int = 0, fenced: bool = False) -> Buffer:
        return self.runtime.allocate(image, origin, fenced)

    def read(self, buffers: Sequence[Any]) -> list[Array]:
        return self.runtime.read(buffers)

    def conventions(self, op: str) -> Conventions:
        return self._conventions

    def capabilities(self) -> dict[str, str]:
        return self.runtime.capabilities.described()

    def begin_benchmark(self) -> None:
        self.runtime.begin_benchmark()
        if self.is_gpu and self.runtime.events_tell_time and not self._simulated:
            self.runtime.queue_behind_a_busy_kernel()

    def complaints(self) -> str:
        return self.runtime.complaints()

    def probes(self) -> list[Probe]:
        if self.emulated:
            return []
        source = (KERNELS / "probes.cl").read_text()
        capability = compute_capability(self.runtime.device)
        has_matrix_units = capability >= 80
        if capability == 90 and builds_warpgroups(self.runtime, ""):
            source = f"#define WARPGROUPS\n{source}"
        elif has_matrix_units:
            source = f"#define WARPS\n{source}"
        size = (1 << 30) if self.is_gpu else (1 << 28)
        if self.memory:
            size = min(size, self.memory // 4)
        size = power_of_two_at_most(min(size, self.runtime.device.max_mem_alloc_size // 4))
        if self._simulated:
            size = min(size, 1 << 18)  # a simulator would take hours
        buffers = {name: self.runtime.zeros(size) for name in ("output", "source")}

        def run(entry: str, items: int, count: int) -> Callable[[], float]:
            """Each work-item takes `count` vectors of 16 bytes, or does so many rounds."""
            jump, step = (1, items) if self.is_gpu else (count, 1)
            numbers = (np.uint32(value).tobytes() for value in (count, jump, step))
            limit = self.runtime.group_limit(self.runtime.kernel(source, "", f"probe_{entry}"))
            group = min(256 if self.is_gpu else 8, power_of_two_at_most(limit), items)
            call = Call(source, "", f"probe_{entry}", (*buffers, *numbers), (items,), (group,))
            return self.runtime.link([call], buffers)

        counts = (1, 4, 16) if self.is_gpu else (256,)
        cached = min((8 << 20) if self.is_gpu else (1 << 20), size)
        items = size // (4096 if self.is_gpu else 65536)
        probes = [
            Probe("latency", 1, run("copy", 1, 1)),
            Probe("flops", items * FLOP_ROUNDS * OPERATIONS_PER_ROUND, run("flops", items, FLOP_ROUNDS)),
            Probe("cached", 2 * cached, run("copy", cached // 16 // counts[0], counts[0])),
        ]
        if has_matrix_units:
            for entry, operations in MATRIX_OPERATIONS_PER_ROUND.items():
                probes.append(Probe(entry, items * FLOP_ROUNDS * operations, run(entry, items, FLOP_ROUNDS)))
        for count in counts:
            for entry, amount in (("read", size), ("write", size), ("copy", 2 * size)):
                probes.append(Probe(entry, amount, run(entry, size // 16 // count, count)))
        return probes
