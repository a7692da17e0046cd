"""Plug-ins as devices: `NAME` for host kernels, and `NAME:DEVICE` for OpenCL ones."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from opconform.impl.device import Device, Kernel, Launch, Needs
from opconform.impl.errors import Unsupported
from opconform.impl.host import HostBuffer, HostDevice, processor_name, timed
from opconform.impl.registry import Settings
from opconform.reference import Conventions, Problem

from .plugin import Plugin
from .plugin_terms import Registration


class PluginDevice(Device):
    """What both kinds share: choosing among the plug-in's kernels."""

    plugin: Plugin
    kernels: list[Registration]

    def operators(self) -> Collection[str]:
        return {kernel.operator.name for kernel in self.kernels}

    def conventions(self, op: str) -> Conventions:
        return next((k.conventions for k in self.kernels if k.operator.name == op), Conventions())

    def choose(self, problem: Problem) -> Registration:
        reasons = []
        for kernel in (kernel for kernel in self.kernels if kernel.operator.name == problem.op):
            try:
                kernel.require_handled(problem)
            except Unsupported as error:
                reasons.append(str(error))
            else:
                return kernel
        raise Unsupported("; ".join(dict.fromkeys(reasons)) or f"the plug-in has no {problem.op}")

    def needs(self, problem: Problem) -> Needs:
        # Meeting its needs can change the layout, so the choice is made once, on the case as it stands.
        self.chosen = self.choose(problem)
        return self.chosen.needs

    def validate(self, problem: Problem) -> None:
        validator = self.plugin._validators.get(problem.op)
        if not validator:
            raise Unsupported("the case is invalid, and the plug-in has no validate")
        validator.require_declared(problem)
        validator.bound(problem)()

    def validate_if_it_can(self, problem: Problem) -> None:
        if validator := self.plugin._validators.get(problem.op):
            validator.bound(problem)()


class _HostKernel(Kernel):
    def __init__(self, device: "HostPluginDevice", problem: Problem) -> None:
        super().__init__(device, problem)
        self._registration = device.chosen

    def bind(self, buffers: Mapping[str, HostBuffer], **options: Any) -> Launch:
        arrays = {name: tensor.view(buffers[name].bytes) for name, tensor in self._problem.tensors.items()}
        call = self._registration.function.bound(self._problem, arrays)
        if self._registration.form == "configure" and not callable(call := call()):
            raise TypeError("a `configure` function must return the callable to time")
        return Launch(timed(call))


class HostPluginDevice(PluginDevice, HostDevice):
    def __init__(self, plugin: Plugin) -> None:
        self.name, self.plugin = plugin.name, plugin
        self.kernels = [kernel for kernel in plugin._kernels if kernel.form != "opencl"]
        self.description = f"plug-in on {processor_name()}"
        self.details = {"plug-in": plugin._fingerprint, "numpy": np.__version__}

    def configure(self, problem: Problem) -> Kernel:
        self.validate_if_it_can(problem)
        return _HostKernel(self, problem)


def open_plugin(name: str, plugins: Mapping[str, tuple[str, Plugin]], settings: Settings) -> Device:
    plugin_name, _, opencl_device = name.partition(":")
    _, plugin = plugins[plugin_name]
    if not opencl_device:
        return HostPluginDevice(plugin)
    from .plugin_opencl import OpenCLPluginDevice

    return OpenCLPluginDevice(plugin, opencl_device, settings.cl_options)
