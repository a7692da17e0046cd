"""The kernel of a backend that runs lowered programs."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from msgspec import structs

from opconform.reference import Invalid, Problem, Rejected, Tensor
from opconform.reference.errors import require

from ..device import Device, Kernel, Launch, ScratchMemory
from . import lower
from .ir.loop import Loop, flatten
from .ir.primitives import Step
from .ir.program import LEAD, STATUS, Abilities, Program
from .ir.window import restrict

Compiled = TypeVar("Compiled")
RUN_TIME_ATTRIBUTES = {"strided_slice": ("begin", "end", "strides")}
UNWRITTEN = 0xFF  # NaN in every float type


class _Prepared(NamedTuple, Generic[Compiled]):
    program: Program
    packing: list[Compiled]
    timed: list[Compiled]
    own_buffers: dict[str, Any]


class LoweredKernel(Kernel, Generic[Compiled]):
    def __init__(self, device: Device, problem: Problem, abilities: Abilities) -> None:
        super().__init__(device, problem)
        device.validate(problem)
        self._abilities = abilities
        self._configured = self._prepare(lower(problem, self._abilities))

    @abstractmethod
    def _compile(self, loop: Loop) -> Compiled: ...

    def _compile_all(self, steps: list[Step]) -> list[Compiled]:
        return [self._compile(flatten(step)) for step in steps]

    @abstractmethod
    def _link(self, steps: list[Compiled], buffers: dict[str, Any]) -> Callable[[], float]:
        """What runs the steps on these buffers and returns their seconds."""

    def _link_packing(self, steps: list[Compiled], buffers: dict[str, Any]) -> Callable[[], object]:
        """As `_link`, for steps that need not have ended when the call returns, since others follow them."""
        return self._link(steps, buffers)

    @abstractmethod
    def _scratch(self, size: int) -> Any: ...

    def _prepare(self, program: Program) -> _Prepared[Compiled]:
        shared = program.scratch.keys() - program.packed_buffers
        own = {name: self._scratch(program.scratch[name]) for name in sorted(shared)}
        own |= {name: self._device.allocate(image) for name, image in program.constants.items()}
        packing = [step for step in program.steps if step.output.buffer in program.packed_buffers]
        timed = [step for step in program.steps if step.output.buffer not in program.packed_buffers]
        return _Prepared(program, self._compile_all(packing), self._compile_all(timed), own)

    def scratch_memory(self) -> dict[str, ScratchMemory]:
        return {
            name: ScratchMemory(Tensor("u8", (size - LEAD,), offset=LEAD), UNWRITTEN)
            for name, size in self._configured.program.scratch.items()
        }

    def bind(
        self, buffers: Mapping[str, Any], window: Sequence[slice] | None = None, **bounds: Any
    ) -> Launch:
        """`window` limits the launch to a box of the output. A strided slice also takes new `begin`, `end`
        and `strides` that keep the output's shape."""
        prepared = self._varied(window, bounds) if bounds or window else self._configured
        return self._launch(prepared, buffers, packs_once=False)

    def bind_with_constants(self, buffers: Mapping[str, Any]) -> Launch:
        return self._launch(self._configured, buffers, packs_once=True)

    def _launch(self, prepared: _Prepared[Compiled], buffers: Mapping[str, Any], packs_once: bool) -> Launch:
        for name, tensor in self._problem.tensors.items():
            if name not in buffers:
                raise Invalid(f"there is no buffer for {name}")
            if buffers[name].size < tensor.span:
                raise Invalid(f"the buffer for {name} needs {tensor.span} bytes")
        rejection = prepared.program.rejection
        if not rejection:
            return Launch(self._runner(prepared, buffers, packs_once))
        status = self._device.allocate(np.zeros(4, "u1"))

        def finish() -> None:
            if np.any(status.read()):
                raise Rejected(rejection)

        return Launch(self._runner(prepared, {**buffers, STATUS: status}, packs_once), finish)

    def _runner(
        self, prepared: _Prepared[Compiled], given: Mapping[str, Any], packs_once: bool
    ) -> Callable[[], float]:
        """Each launch has packed buffers of its own, since it may have other weights."""
        program, buffers = prepared.program, {**prepared.own_buffers, **given}
        if not program.packed_buffers:
            return self._link(prepared.timed, buffers)
        for name in sorted(program.packed_buffers - buffers.keys()):
            buffers[name] = self._scratch(program.scratch[name])
        pack, run = self._link_packing(prepared.packing, buffers), self._link(prepared.timed, buffers)
        if packs_once:
            pack = cache(pack)

        def pack_and_run() -> float:
            pack()
            return run()

        return pack_and_run

    def _varied(self, window: Sequence[slice] | None, bounds: dict[str, Any]) -> _Prepared[Compiled]:
        problem = self._problem
        for name in bounds:
            allowed = name in RUN_TIME_ATTRIBUTES.get(problem.op, ())
            require(allowed, f"{problem.op} takes no {name!r} at run time")
        problem = structs.replace(problem, attrs=problem.attrs | {k: list(v) for k, v in bounds.items()})
        self._device.validate(problem)
        program = lower(problem, self._abilities)
        if window:
            restrict(program, window)
        return self._prepare(program)
