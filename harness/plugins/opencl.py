"""A plug-in's own OpenCL kernels on one OpenCL device."""

import ctypes
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyopencl as cl
from msgspec import structs

from opconform.impl.device import Launch, ScratchMemory
from opconform.impl.lowering.ir.program import STATUS
from opconform.impl.opencl.base import OpenCLBase
from opconform.impl.opencl.runtime import Call, DeviceBuffer
from opconform.reference import Conventions, Problem, Rejected, Tensor
from opconform.reference.dtypes import Array

from .arguments import Enqueue, PluginTensor, Scratch
from .device import PluginDevice, PluginKernel
from .plugin import Plugin
from .terms import Registration

DIRT = 0xCD  # in scratch memory, so that a kernel which counts on zeros there fails every time
# The conventions in which the OpenCL specification gives a device latitude.
_LEFT_TO_OPENCL = ("flush_subnormals", "division_ulps", "sqrt_ulps")


def _initial_bytes(scratch: Scratch) -> Array:
    if scratch._contents is not None:
        return scratch._contents.copy()
    return np.full(scratch.size, 0 if scratch.rejects else DIRT, "u1")


def _sizes(size: int | Sequence[int]) -> tuple[int, ...]:
    return tuple(map(int, np.atleast_1d(size)))


class _OpenCLKernel(PluginKernel):
    _device: "OpenCLPluginDevice"

    def __init__(self, device: "OpenCLPluginDevice", problem: Problem, registration: Registration) -> None:
        super().__init__(device, problem, registration)
        self._scratch: dict[Scratch, str] = {}  # each with the name of its buffer
        self._calls: list[Call] | None = None

    def prepare(self) -> None:
        super().prepare()
        self._calls = self._built_calls()

    def _built_calls(self) -> list[Call]:
        launches = self._registration.function.bound(self.problem)()
        if not isinstance(launches, list | tuple):
            launches = [launches]
        calls = [self._built(launch) for launch in launches]
        return [call for call in calls if all(call.global_size)]  # OpenCL 1.2 has no empty launch

    def _built(self, launch: Enqueue) -> Call:
        if not isinstance(launch, Enqueue):
            raise TypeError("an `opencl` function must return an Enqueue, or a list of them")
        source = self._registration.source
        options = " ".join(filter(None, (self._registration.options, launch.options, self._device.options)))
        kernel = self._device.runtime.kernel(source, options, launch.kernel)
        if kernel and kernel.num_args != len(launch.arguments):
            raise TypeError(f"{launch.kernel} takes {kernel.num_args} arguments, not {len(launch.arguments)}")
        arguments = tuple(map(self._argument, launch.arguments))
        local_size = None if launch.local_size is None else _sizes(launch.local_size)
        return Call(source, options, launch.kernel, arguments, _sizes(launch.global_size), local_size)

    def _argument(self, value: Any) -> str | bytes | int:
        """As a `Call` has it: a buffer's name, a value's bytes, or the size of local memory."""
        if value is None:
            return bytes(ctypes.c_void_p())
        if isinstance(value, PluginTensor):
            return value.name
        if isinstance(value, Scratch):
            if operator.index(value.size) < 0:
                raise ValueError(f"a Scratch cannot have {value.size} bytes")
            kind = STATUS if value.rejects else "#scratch"
            return self._scratch.setdefault(value, f"{kind}{len(self._scratch)}")
        if isinstance(value, cl.LocalMemory):
            return int(value.size)
        if not isinstance(value, np.generic | np.ndarray | int | float):
            raise TypeError(f"a kernel argument cannot be a {type(value).__name__}")
        plain = {bool: np.int32, int: np.int32, float: np.float32}.get(type(value))
        return np.asarray(value, plain).tobytes()

    def scratch_memory(self) -> dict[str, ScratchMemory]:
        return {
            name: ScratchMemory(Tensor("u8", (int(scratch.size),)), _initial_bytes(scratch))
            for scratch, name in self._scratch.items()
        }

    def bind(self, buffers: Mapping[str, DeviceBuffer], **options: Any) -> Launch:
        if self._calls is None:
            self._calls = self._built_calls()
        runtime = self._device.runtime
        bound = dict(buffers)
        for scratch, name in self._scratch.items():
            if name not in bound:
                bound[name] = runtime.allocate(_initial_bytes(scratch))

        def finish() -> None:
            for scratch, name in self._scratch.items():
                if scratch.rejects and bound[name].read()[bound[name].origin :][: scratch.size].any():
                    raise Rejected("the kernel set its flag")

        return Launch(runtime.link(self._calls, bound), finish)


class OpenCLPluginDevice(PluginDevice, OpenCLBase):
    def __init__(self, plugin: Plugin, device: str, options: str) -> None:
        super().__init__(f"opencl:{device}", options)
        self.name = f"{plugin.name}:{device}"
        self.description = f"plug-in on {self.description}"
        self.details["plug-in"] = plugin._fingerprint
        self._adopt((kernel for kernel in plugin._kernels if kernel.form == "opencl"), plugin._validators)

    def conventions_of(self, registration: Registration) -> Conventions:
        """The kernel's own, widened by what OpenCL allows this device."""
        own, allowed = registration.conventions, self.conventions(registration.operator.name)
        widened = {name: max(getattr(own, name), getattr(allowed, name)) for name in _LEFT_TO_OPENCL}
        return structs.replace(own, **widened)

    def _kernel(self, problem: Problem, registration: Registration) -> PluginKernel:
        return _OpenCLKernel(self, problem, registration)
