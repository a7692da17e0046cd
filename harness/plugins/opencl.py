"""A plug-in's own OpenCL kernels on one OpenCL device."""

import operator
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import structs

from opconform.impl.device import Launch, ScratchMemory
from opconform.impl.errors import Unsupported
from opconform.impl.lowering.ir.program import STATUS
from opconform.impl.opencl.base import OpenCLBase
from opconform.impl.opencl.images import IMAGE_TYPES, ImageArgument
from opconform.impl.opencl.runtime import (
    KEEP_SIGNATURES,
    Argument,
    Call,
    LocalMemory,
    Parameter,
    Runtime,
)
from opconform.reference import Conventions, Problem, Rejected, Tensor
from opconform.reference.dtypes import Array

from . import images, signatures
from .arguments import Enqueue, Image, PluginTensor, Scratch
from .device import PluginDevice, PluginKernel
from .layouts import Layout
from .plugin import Plugin
from .terms import Registration

DIRT = 0xCD  # in scratch memory, so that a kernel which counts on zeros there fails every time
# The conventions in which the OpenCL specification gives a device latitude.
_LEFT_TO_OPENCL = ("flush_subnormals", "division_ulps", "sqrt_ulps", "rounds_toward_zero", "finite_only")
_NEARLY_TWO = "kernel void store(write_only image2d_t y) { write_imagef(y, (int2)0, (float4)1.9999f); }"
_AS_IT_IS = Layout(lambda values: values)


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
        self._margins: dict[ImageArgument, list[int]] = {}  # those that each image's uses allow
        self._calls: list[Call] = []

    def _prepare(self) -> None:
        launches = self._function()()
        if not isinstance(launches, list | tuple):
            launches = [launches]
        # OpenCL 1.2 has no empty launch.
        calls = [call for call in map(self._built, launches) if all(call.global_size)]
        grown = self._place_images(calls)
        self._calls = [
            call._replace(arguments=tuple(grown.get(a, a) for a in call.arguments)) for call in calls
        ]

    def _built(self, launch: Enqueue) -> Call:
        if not isinstance(launch, Enqueue):
            raise TypeError("an `opencl` function must return an Enqueue, or a list of them")
        runtime, registration = self._device.runtime, self._registration
        source = registration.source(launch.source)
        words = (registration.options, launch.options, self._device.options, KEEP_SIGNATURES)
        options = " ".join(filter(None, words))
        parameters = runtime.parameters(source, options, launch.kernel)
        local_size = None if launch.local_size is None else _sizes(launch.local_size)
        if parameters is not None and registration.requirements.sub_group_size:
            size = runtime.sub_group_size(source, options, launch.kernel, local_size)
            registration.requirements.require_sub_groups_of(size, f"{launch.kernel}, as it is built,")
        arguments = []
        for value, parameter in signatures.in_order(launch, parameters):
            try:
                arguments.append(self._argument(value, parameter, source))
            except TypeError as error:
                place = signatures.declaration(parameter) if parameter else "an argument"
                raise TypeError(f"{launch.kernel}, {place}: {error}") from None
        return Call(source, options, launch.kernel, tuple(arguments), _sizes(launch.global_size), local_size)

    def _argument(self, value: Any, parameter: Parameter | None, source: str) -> Argument:
        if parameter:
            signatures.require_fit(value, parameter)
        if value is None:
            return bytes(self._device.runtime.pointer_bytes)
        if isinstance(value, PluginTensor | Scratch):
            return self._buffer(value)
        if isinstance(value, Image):
            return self._image(value, parameter, source)
        if isinstance(value, LocalMemory):
            return int(value.size)
        return signatures.value_bytes(value, parameter)

    def _buffer(self, memory: PluginTensor | Scratch) -> str:
        if isinstance(memory, PluginTensor):
            if memory.parts:
                raise TypeError(f"{memory.name} is packed in parts, so pass one of `{memory.name}.parts`")
            return self.buffer_of(memory.name)
        if operator.index(memory.size) < 0:
            raise ValueError(f"a Scratch cannot have {memory.size} bytes")
        kind = STATUS if memory.rejects else "#scratch"
        return self._scratch.setdefault(memory, f"{kind}{len(self._scratch)}")

    def _image(self, image: Image, parameter: Parameter | None, source: str) -> ImageArgument:
        buffer = self._buffer(image.memory)
        if isinstance(image.memory, Scratch):
            stored = Tensor("u8", (int(image.memory.size),))
        else:
            stored = self._stored(buffer)
        exact = images.exact_image(image, buffer, stored)
        if parameter and (kind := IMAGE_TYPES[len(exact.extent)]) != parameter.type:
            raise TypeError(f"this Image is an {kind}")
        # A right kernel cannot tell that such an image is larger, and a wrong one's stray texels are kept.
        is_unseen = parameter and parameter.write_only and "get_image_" not in source
        usual = images.MARGIN if is_unseen and isinstance(image.memory, PluginTensor) else 0
        self._margins.setdefault(exact, []).append(usual if image.margin is None else image.margin)
        return exact

    def _stored(self, buffer: str) -> Tensor:
        """A tensor without a layout gets one, so that its rows can be given a margin."""
        name = buffer.partition(".")[0]
        if name not in self.packings:
            if not self.problem[name].dense:
                raise Unsupported(f"{name} is an image, so it must be dense or have a layout")
            self._pack(name, _AS_IT_IS)
        packing = self.packings[name]
        return Tensor(packing.parts[buffer].tensor.dtype, packing.shapes[buffer])

    def _place_images(self, calls: Sequence[Call]) -> dict[Argument, ImageArgument]:
        """For each image, the one with its margin. Its tensor is laid out to match."""
        arguments = {argument for call in calls for argument in call.arguments}
        used = [image for image in self._margins if image in arguments]
        grown: dict[Argument, ImageArgument] = {}
        for exact in used:
            is_shared = exact.buffer in arguments or sum(other.buffer == exact.buffer for other in used) > 1
            if is_shared and exact.is_copy:
                name = exact.buffer.lstrip("#")
                raise TypeError(f"{name} is a 2D or 3D image, so it cannot be a buffer or another image too")
            margin = 0 if is_shared else min(self._margins[exact])
            grown[exact] = images.with_margin(exact, margin, self._device.runtime.capabilities)
            if packing := self.packings.get(exact.buffer.partition(".")[0]):
                part = packing.parts[exact.buffer]
                packing.parts[exact.buffer] = images.laid_out_as(part, exact, grown[exact])
        return grown

    def scratch_memory(self) -> dict[str, ScratchMemory]:
        return {
            name: ScratchMemory(Tensor("u8", (int(scratch.size),)), _initial_bytes(scratch))
            for scratch, name in self._scratch.items()
        }

    def bind(self, buffers: Mapping[str, Any], **options: Any) -> Launch:
        self.prepare()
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
    def __init__(self, plugin: Plugin, device: str, options: str, runtime: Runtime | None = None) -> None:
        super().__init__(f"opencl:{device}", options, runtime)
        self.name = f"{plugin.name}:{device}"
        self.description = f"plug-in on {self.description}"
        self.details["plug-in"] = plugin._fingerprint
        self._adopt((kernel for kernel in plugin._kernels if kernel.form == "opencl"), plugin._validators)

    def conventions_of(self, registration: Registration) -> Conventions:
        """The kernel's own, widened by what OpenCL allows this device."""
        own, allowed = registration.conventions, self.conventions(registration.operator.name)
        widened = {name: max(getattr(own, name), getattr(allowed, name)) for name in _LEFT_TO_OPENCL}
        if any("write_imagef" in source for source in registration.sources.values()):
            widened["truncates_f16"] = own.truncates_f16 or self._truncates_half_images
        return structs.replace(own, **widened)

    @cached_property
    def _truncates_half_images(self) -> bool:
        """`write_imagef` rounds to the nearest half on some devices, and toward zero on others."""
        if not self.runtime.capabilities.largest_images:
            return False
        texel = ImageArgument("texel", "f16", 4, (1, 1))
        buffers = {"texel": self.runtime.allocate(np.zeros(texel.nbytes, "u1"))}
        self.runtime.link([Call(_NEARLY_TWO, "", "store", (texel,), (1,), (1,))], buffers)()
        return bool(buffers["texel"].read().view("f2")[0] < 2)

    def _kernel(self, problem: Problem, registration: Registration) -> PluginKernel:
        registration.requirements.require_of(
            self.runtime.capabilities, "".join(registration.sources.values())
        )
        return _OpenCLKernel(self, problem, registration)
