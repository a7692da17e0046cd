"""The built-in kernels on an OpenCL device."""

import hashlib
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from opconform.reference import Problem
from opconform.reference.arithmetic import ceil_div

from ..device import Buffer
from ..errors import Unsupported
from ..lowering import lower, lowered_operators
from ..lowering.ir.loop import Loop, flatten, recast
from ..lowering.ir.primitives import Step, TopK
from ..lowering.ir.program import Abilities
from ..lowering.ir.sliding import ConvolveBytes
from ..lowering.kernel import LoweredKernel
from ..sources import source_hash
from . import copies, tuning
from .adaptation import adapted, is_flat, least_group
from .base import OpenCLBase
from .info import DeviceInfo, compute_capability
from .local_memory import local_bytes
from .matrix_units import MatrixUnits
from .plan import make_plan
from .profile import NARROW_BYTES, NO_INT64, Dialect, dialect_of
from .runtime import Call, Runtime
from .sharing import FALLBACKS, GPU_BATCH_EXCEPTIONS, SHARING
from .source import ByteDot, Variant, power_of_two_at_most, render
from .specialized import AttendInPieces, Copies, TopKNarrow, VecMat, specialized
from .tuning import Choice
from .warpgroups import builds_warpgroups

GPU_ELEMENTS_PER_UNIT = 2048  # in flight, to cover the latency of memory
CPU_ELEMENTS_PER_UNIT = 256


def _vecmat_choice(loop: Loop, compute_units: int) -> Choice:
    """The widest strips that keep a GPU busy, but none narrower than 32 bytes."""
    filling = (width for width in (8, 4) if loop.rows * loop.columns >= 6 * compute_units * width)
    width = next(filling, 8 // loop.views[1].itemsize)
    group = 256 if loop.depth > 128 else 64
    wanted = 4 if width == 8 else ceil_div(loop.depth * width, group)  # few strips need more loads in flight
    return Choice(group, width, next((batch for batch in (4, 8) if batch >= wanted), 16))


def _byte_dot(device: DeviceInfo) -> ByteDot:
    """Not by the compiler's macros, since clang defines those of extensions that the device lacks."""
    extensions = device.extensions.split()
    if compute_capability(device) >= 61:
        return "dp4a"
    if "cl_arm_integer_dot_product_int8" in extensions:
        return "arm"
    has_khr = "cl_khr_integer_dot_product" in extensions and device.version >= "OpenCL 3"
    return "khr" if has_khr else "portable"


class OpenCLKernel(LoweredKernel[Call]):
    _device: "OpenCLDevice"

    def __init__(self, device: "OpenCLDevice", problem: Problem) -> None:
        self.variants: list[Variant] = []
        self._own_buffers: dict[str, Buffer] = {}  # that the program does not know of, such as plans
        super().__init__(device, problem, device.abilities)
        self._require_reach(max(tensor.span for tensor in problem.tensors.values()))
        tuned = (v for v in dict.fromkeys(self.variants) if v.name in device.choices)
        self.variant = " ".join(f"{v.name}:group={v.group},width={v.width},batch={v.batch}" for v in tuned)

    def _compile_all(self, steps: list[Step]) -> list[Call]:
        launches = self._device.launches(steps, self._problem)
        return [
            self._compile_copies(loops) if len(loops) > 1 else self._compile(*loops) for loops in launches
        ]

    def _compile_copies(self, loops: list[Loop]) -> Call:
        device = self._device
        _, variant = device.fitted(loops[0])
        self.variants.append(variant)
        plans = [make_plan(loop, variant, device.compute_units) for loop in loops]
        table = self._plan_buffer(b"".join(plan.packed for plan in plans))
        arguments = copies.arguments([loop.step for loop in loops], plans, table)
        sizes = (sum(plan.global_size for plan in plans),), (variant.group,)
        return Call(device.render(variant), device.options_for(variant), variant.entry, arguments, *sizes)

    def _compile(self, loop: Loop) -> Call:
        device = self._device
        loop, variant = device.fitted(loop)
        self.variants.append(variant)
        if isinstance(loop.step, AttendInPieces):
            for name, size in loop.step.own_bytes.items():
                self._own_buffers[name] = device.runtime.zeros(size)
        plan = make_plan(loop, variant, device.compute_units)
        arguments = (*(view.buffer for view in loop.views), self._plan_argument(plan.packed))
        sizes = (plan.global_size,), (plan.local_size,)
        return Call(device.render(variant), device.options_for(variant), variant.entry, arguments, *sizes)

    def _plan_argument(self, packed: bytes) -> str | bytes:
        """The bytes themselves, or the name of a buffer that holds them."""
        return packed if self._device.dialect.large_arguments else self._plan_buffer(packed)

    def _plan_buffer(self, packed: bytes) -> str:
        name = f"#plan_{hashlib.sha256(packed).hexdigest()[:16]}"
        self._own_buffers[name] = self._device.allocate(np.frombuffer(packed, "u1"))
        return name

    def _require_reach(self, size: int) -> None:
        if size > NARROW_BYTES and not self._device.dialect.int64:
            raise Unsupported(f"{NO_INT64}, which a buffer of {size} bytes needs")

    def _link(self, steps: list[Call], buffers: dict[str, Any]) -> Callable[[], float]:
        buffers |= self._own_buffers
        return self._device.runtime.link(steps, buffers)

    def _link_packing(self, steps: list[Call], buffers: dict[str, Any]) -> Callable[[], object]:
        buffers |= self._own_buffers
        return self._device.runtime.link_unawaited(steps, buffers)

    def _scratch(self, size: int) -> Buffer:
        self._require_reach(size)
        return self._device.runtime.allocate(size)


class OpenCLDevice(OpenCLBase):
    def __init__(
        self, name: str, options: str = "", tuning_file: str | None = None, runtime: Runtime | None = None
    ) -> None:
        super().__init__(name, options, runtime)
        # Mesa's CPU device is a GPU in software, and its compiler crashes on the kernels for a CPU.
        self.is_gpu |= self.runtime.device.platform.name == "rusticl"
        self.byte_dot = _byte_dot(self.runtime.device)
        self.matrix_units = self._matrix_units()
        self.details["kernels"] = source_hash("opencl")
        self.tuning_key = tuning.key(
            self.description, self.details["driver"], options, self.details["kernels"]
        )
        path = tuning.tuning_path(tuning_file)
        self.choices = tuning.load(path, self.tuning_key)
        if not self.choices and tuning.has_stale_entries(path, self.tuning_key):
            self.notes = [
                *self.notes,
                f"the tuning in {path} is unused: it was made for other kernel sources",
            ]
        self.render: Callable[[Variant], str] = render

    def _matrix_units(self) -> MatrixUnits:
        units = MatrixUnits.of(self.runtime.device.name, self.dialect.ptx, self.compute_units)
        if self.dialect.ptx != 90:
            return units
        has_warpgroups = builds_warpgroups(self.runtime, self.options)
        if not has_warpgroups:
            self.notes = [*self.notes, "large 16-bit products are slower, as `wgmma` cannot be built here"]
        return units._replace(has_warpgroups=has_warpgroups)

    @property
    def dialect(self) -> Dialect:
        return dialect_of(self.runtime.capabilities)._replace(ptx=compute_capability(self.runtime.device))

    @property
    def abilities(self) -> Abilities:
        parallelism = self.compute_units * (GPU_ELEMENTS_PER_UNIT if self.is_gpu else CPU_ELEMENTS_PER_UNIT)
        return Abilities(
            parallelism, self.dialect.int64, matrix_dtypes=self.matrix_units.dtypes, gpu=self.is_gpu
        )

    def operators(self) -> Collection[str]:
        return lowered_operators()

    def configure(self, problem: Problem) -> OpenCLKernel:
        return OpenCLKernel(self, problem)

    def _default_choice(self, loop: Loop) -> Choice:
        sharing = SHARING[type(loop.step)]
        if not self.is_gpu:
            return Choice(sharing.cpu_group, width=8, batch=1)
        if isinstance(loop.step, VecMat):
            return _vecmat_choice(loop, self.compute_units)
        output, first_input = loop.views[:2]
        widest = first_input.itemsize if loop.step.along_depth else max(output.itemsize, first_input.itemsize)
        batch = GPU_BATCH_EXCEPTIONS.get(loop.signature.family, sharing.gpu_batch)
        return Choice(sharing.gpu_group, width=4 if widest >= 4 else 8, batch=batch)

    def _choice(self, loop: Loop) -> Choice:
        return self.choices.get(loop.signature.name) or self._default_choice(loop)

    def launches(self, steps: Sequence[Step], problem: Problem) -> list[list[Loop]]:
        """For each launch, the loops that it runs: one, or several copies."""

        def loops(group: Sequence[Step]) -> list[Loop]:
            if len(group) > 1:
                return [specialized(recast(flatten(step), Copies), self.is_gpu) for step in group]
            loop = flatten(*group)
            return [loop if self.matrix_units.take(loop) else specialized(loop, self.is_gpu)]

        return list(map(loops, copies.in_launches(steps, problem.outputs if self.is_gpu else ())))

    def choices_for(self, problem: Problem) -> dict[str, Choice]:
        """The kernels that a problem needs, found without building them."""
        steps = lower(problem, self.abilities).steps
        tunable = (loop for loop, *_ in self.launches(steps, problem) if not self.matrix_units.take(loop))
        return {loop.signature.name: self._choice(loop) for loop in tunable}

    def options_for(self, variant: Variant) -> str:
        """Compilers declare Khronos's dot product only for OpenCL C 3.0, and take 1.2 unless told."""
        uses_khr = variant.byte_dot == "khr" and issubclass(variant.signature.primitive, ConvolveBytes)
        return f"-cl-std=CL3.0 {self.options}" if uses_khr and "-cl-std" not in self.options else self.options

    def fitted(self, loop: Loop) -> tuple[Loop, Variant]:
        """The loop as this device runs it, and its kernel, which is built."""
        if tiled := self.matrix_units.take(loop):
            loop, tiling = tiled
            plain = Variant(loop.signature, True, tiling.tile.items, 4, 1, dialect=self.dialect)
            return loop, plain._replace(tiling=tiling, flat=is_flat(loop))
        if type(loop.step) is TopK and not self.dialect.int64:
            loop = recast(loop, TopKNarrow)
        fallback = FALLBACKS.get(type(loop.step))
        if variant := self._largest_variant(loop, fallback.least_group if fallback else 1):
            return loop, variant
        if fallback:
            return self.fitted(recast(loop, fallback.primitive))
        room = self.runtime.capabilities.local_memory
        raise Unsupported(f"the kernel {loop.signature.family} needs more than {room} bytes of local memory")

    def _largest_variant(self, loop: Loop, fewest_items: int) -> Variant | None:
        """With a work-group that the device, its local memory and this very kernel allow."""
        choice, limits = self._choice(loop), self.runtime.capabilities
        chosen = Variant(
            loop.signature, self.is_gpu, choice.group, choice.width, choice.batch, self.byte_dot, self.dialect
        )
        largest_group = power_of_two_at_most(limits.work_group_size)
        wanted = adapted(loop, chosen, largest_group)
        group = min(wanted.group, largest_group)
        while group >= max(fewest_items, least_group(loop, wanted)):
            variant = wanted._replace(group=group)
            if local_bytes(render(variant)) <= limits.local_memory:
                kernel = self.runtime.kernel(self.render(variant), self.options_for(variant), variant.entry)
                if variant.declares_group or group <= self.runtime.group_limit(kernel):
                    return variant
            group //= 2
        return None
