"""The built-in kernels on an OpenCL device."""

from collections.abc import Callable, Collection
from typing import Any

from msgspec import structs

from opconform.reference import Problem

from ..lowering import LOWERINGS, lower
from ..lowering.kernel import LoweredKernel
from ..lowering.loop import Loop, flatten
from ..lowering.view import ITEMSIZE
from ..sources import source_hash
from . import tuning
from .base import OpenCLBase
from .plan import ALONG_DEPTH, make_plan
from .runtime import Call, DeviceBuffer
from .source import Variant, render
from .tuning import Choice

GPU_ELEMENTS_PER_UNIT = 2048  # in flight, to cover the latency of memory
CPU_ELEMENTS_PER_UNIT = 256
FEW_ROWS = 4
# Work-group size and loads in flight, as measured on an H200.
GPU_DEFAULTS = {
    "matmul": (256, 2),
    "matvec": (128, 8),
    "rows": (64, 8),
    "columns": (128, 4),
    "columns-arg": (128, 8),
    "top_k": (128, 8),
}


def _narrowed(loop: Loop) -> Loop:
    if loop.step.primitive != "matmul" or loop.rows > FEW_ROWS:
        return loop
    return flatten(loop.step._replace(primitive="matvec"))


class OpenCLKernel(LoweredKernel[Call]):
    _device: "OpenCLDevice"

    def __init__(self, device: "OpenCLDevice", problem: Problem) -> None:
        self.variants: list[Variant] = []
        super().__init__(device, problem, device.parallelism)
        tuned = (v for v in dict.fromkeys(self.variants) if v.name in device.choices)
        self.variant = " ".join(f"{v.name}:group={v.group},width={v.width},batch={v.batch}" for v in tuned)

    def _compile(self, loop: Loop) -> Call:
        device, loop = self._device, _narrowed(loop)
        variant = device.variant_for(loop)
        self.variants.append(variant)
        plan = make_plan(loop, variant, device.compute_units)
        arguments: tuple[str | bytes, ...] = (*(view.buffer for view in loop.step.views), plan.packed)
        sizes = (plan.global_size,), (plan.local_size,)
        return Call(device.render(variant), device.options, variant.primitive, arguments, *sizes)

    def _link(self, steps: list[Call], buffers: dict[str, Any]) -> Callable[[], float]:
        return self._device.runtime.link(steps, buffers)

    def _scratch(self, size: int) -> DeviceBuffer:
        return self._device.runtime.allocate(size)


class OpenCLDevice(OpenCLBase):
    def __init__(self, name: str, options: str = "", tuning_file: str | None = None) -> None:
        super().__init__(name, options)
        # Mesa's CPU device is a GPU in software, and its compiler crashes on the kernels for a CPU.
        self.is_gpu |= self.runtime.device.platform.name == "rusticl"
        self.details["kernels"] = source_hash("opencl", "lowering")
        self.tuning_key = " | ".join(
            (self.description, self.details["driver"], options, self.details["kernels"])
        )
        self.choices = tuning.load(tuning.tuning_path(tuning_file), self.tuning_key)
        self.render: Callable[[Variant], str] = render

    @property
    def parallelism(self) -> int:
        return self.compute_units * (GPU_ELEMENTS_PER_UNIT if self.is_gpu else CPU_ELEMENTS_PER_UNIT)

    def operators(self) -> Collection[str]:
        return LOWERINGS.keys()

    def configure(self, problem: Problem) -> OpenCLKernel:
        return OpenCLKernel(self, problem)

    def _default_choice(self, loop: Loop) -> Choice:
        primitive = loop.step.primitive
        if not self.is_gpu:
            return Choice(group=64 if primitive == "matmul" else 16, width=8, batch=1)
        usual = GPU_DEFAULTS.get(primitive, (128, 2))
        group, batch = GPU_DEFAULTS.get(f"{primitive}-{loop.step.formula}", usual)
        in_vectors = loop.dtypes[primitive in ALONG_DEPTH : 2]
        return Choice(group, 4 if max(ITEMSIZE[dtype] for dtype in in_vectors) >= 4 else 8, batch)

    def _wanted(self, loop: Loop) -> Variant:
        step, default = loop.step, self._default_choice(loop)
        variant = Variant(step.primitive, step.formula, loop.dtypes, self.is_gpu, *structs.astuple(default))
        return variant._replace(**structs.asdict(self.choices.get(variant.name, default)))

    def choices_for(self, problem: Problem) -> dict[str, Choice]:
        """The kernels that a problem needs, found without building them."""
        variants = (self._wanted(_narrowed(flatten(step))) for step in lower(problem, self.parallelism).steps)
        return {variant.name: Choice(variant.group, variant.width, variant.batch) for variant in variants}

    def variant_for(self, loop: Loop) -> Variant:
        """Built, and with a work-group that both the device and this very kernel allow."""
        step, variant = loop.step, self._wanted(loop)
        while True:
            limit = self.runtime.group_limit(
                self.runtime.kernel(self.render(variant), self.options, step.primitive)
            )
            if variant.group <= limit:
                return variant
            variant = variant._replace(group=1 << (limit.bit_length() - 1))
