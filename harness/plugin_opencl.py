"""A plug-in's own OpenCL kernels on one OpenCL device."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyopencl as cl
from msgspec import structs

from opconform.impl.device import Kernel, Launch
from opconform.impl.opencl.base import OpenCLBase
from opconform.impl.opencl.runtime import Call, DeviceBuffer
from opconform.reference import Conventions, Problem

from .plugin import Enqueue, Plugin, PluginTensor
from .plugin_devices import PluginDevice


def _argument(value: Any) -> str | bytes | int:
    if isinstance(value, PluginTensor):
        return value.name
    if isinstance(value, cl.LocalMemory):
        return int(value.size)
    if not isinstance(value, np.generic | np.ndarray | int | float):
        raise TypeError(f"a kernel argument cannot be a {type(value).__name__}")
    plain = {bool: np.int32, int: np.int32, float: np.float32}.get(type(value))
    return bytes((plain(value) if plain else value).tobytes())


def _sizes(size: int | Sequence[int]) -> tuple[int, ...]:
    return tuple(map(int, np.atleast_1d(size)))


class _OpenCLKernel(Kernel):
    _device: "OpenCLPluginDevice"

    def __init__(self, device: "OpenCLPluginDevice", problem: Problem) -> None:
        super().__init__(device, problem)
        registration, self._calls = device.chosen, []
        options = f"{registration.options} {device.options}".strip()
        launches = registration.function.bound(problem)()
        for launch in launches if isinstance(launches, list | tuple) else [launches]:
            if not isinstance(launch, Enqueue):
                raise TypeError("an `opencl` function must return an Enqueue, or a list of them")
            declared = device.runtime.kernel(registration.source, options, launch.kernel).num_args
            if declared != len(launch.arguments):
                raise TypeError(f"{launch.kernel} takes {declared} arguments, not {len(launch.arguments)}")
            local_size = None if launch.local_size is None else _sizes(launch.local_size)
            arguments, global_size = tuple(map(_argument, launch.arguments)), _sizes(launch.global_size)
            if all(global_size):  # OpenCL 1.2 has no empty launch
                self._calls.append(
                    Call(registration.source, options, launch.kernel, arguments, global_size, local_size)
                )

    def bind(self, buffers: Mapping[str, DeviceBuffer], **options: Any) -> Launch:
        return Launch(self._device.runtime.link(self._calls, buffers))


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
