"""A plug-in's own OpenCL kernels on one OpenCL device."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyopencl as cl
from msgspec import structs

from opconform.impl.device import Kernel, Launch
from opconform.impl.lowering.program import STATUS
from opconform.impl.opencl.base import OpenCLBase
from opconform.impl.opencl.runtime import Call, DeviceBuffer
from opconform.reference import Conventions, Problem, Rejected

from .plugin import Plugin
from .plugin_arguments import Enqueue, PluginTensor, Scratch
from .plugin_devices import PluginDevice

DIRT = 0xCD  # in scratch memory, so that a kernel which counts on zeros there fails every time


def _sizes(size: int | Sequence[int]) -> tuple[int, ...]:
    return tuple(map(int, np.atleast_1d(size)))


class _OpenCLKernel(Kernel):
    _device: "OpenCLPluginDevice"

    def __init__(self, device: "OpenCLPluginDevice", problem: Problem) -> None:
        super().__init__(device, problem)
        self._scratch: dict[Scratch, str] = {}
        launches = device.chosen.function.bound(problem)()
        calls = map(self._built, launches if isinstance(launches, list | tuple) else [launches])
        self._calls = [call for call in calls if all(call.global_size)]  # OpenCL 1.2 has no empty launch

    def _built(self, launch: Enqueue) -> Call:
        if not isinstance(launch, Enqueue):
            raise TypeError("an `opencl` function must return an Enqueue, or a list of them")
        chosen = self._device.chosen
        options = " ".join(filter(None, (chosen.options, launch.options, self._device.options)))
        kernel = self._device.runtime.kernel(chosen.source, options, launch.kernel)
        if kernel and kernel.num_args != len(launch.arguments):
            raise TypeError(f"{launch.kernel} takes {kernel.num_args} arguments, not {len(launch.arguments)}")
        arguments = tuple(map(self._argument, launch.arguments))
        local_size = None if launch.local_size is None else _sizes(launch.local_size)
        return Call(chosen.source, options, launch.kernel, arguments, _sizes(launch.global_size), local_size)

    def _argument(self, value: Any) -> str | bytes | int:
        if isinstance(value, PluginTensor):
            return value.name
        if isinstance(value, Scratch):
            kind = STATUS if value.rejects else "#scratch"
            return self._scratch.setdefault(value, f"{kind}{len(self._scratch)}")
        if isinstance(value, cl.LocalMemory):
            return int(value.size)
        if not isinstance(value, np.generic | np.ndarray | int | float):
            raise TypeError(f"a kernel argument cannot be a {type(value).__name__}")
        plain = {bool: np.int32, int: np.int32, float: np.float32}.get(type(value))
        return np.asarray(value, plain).tobytes()

    def bind(self, buffers: Mapping[str, DeviceBuffer], **options: Any) -> Launch:
        runtime = self._device.runtime
        own = {
            name: runtime.allocate(np.full(scratch.size, 0 if scratch.rejects else DIRT, "u1"))
            for scratch, name in self._scratch.items()
        }

        def finish() -> None:
            if any(scratch.rejects and own[name].read().any() for scratch, name in self._scratch.items()):
                raise Rejected("the kernel set its flag")

        return Launch(runtime.link(self._calls, {**buffers, **own}), finish)


class OpenCLPluginDevice(PluginDevice, OpenCLBase):
    def __init__(self, plugin: Plugin, device: str, options: str) -> None:
        super().__init__(f"opencl:{device}", options)
        self.name, self.plugin = f"{plugin.name}:{device}", plugin
        self.kernels = [kernel for kernel in plugin._kernels if kernel.form == "opencl"]
        self.description = f"plug-in on {self.description}"
        self.details["plug-in"] = plugin._fingerprint

    def conventions(self, op: str) -> Conventions:
        """The plug-in's own, and what OpenCL allows this device."""
        own, device = PluginDevice.conventions(self, op), OpenCLBase.conventions(self, op)
        loosest = ("flush_subnormals", "division_ulps", "sqrt_ulps")
        return structs.replace(
            own, **{name: max(getattr(own, name), getattr(device, name)) for name in loosest}
        )

    def configure(self, problem: Problem) -> Kernel:
        self.validate_if_it_can(problem)
        return _OpenCLKernel(self, problem)
