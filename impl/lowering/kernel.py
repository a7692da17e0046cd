"""The kernel of a backend that runs lowered programs."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
from msgspec import structs

from opconform.reference import Problem, Rejected
from opconform.reference.errors import require

from ..device import Device, Kernel, Launch
from . import lower
from .loop import Loop, flatten
from .program import STATUS, Program
from .window import restrict

Compiled = TypeVar("Compiled")


class LoweredKernel(Kernel, Generic[Compiled]):
    def __init__(self, device: Device, problem: Problem, parallelism: int) -> None:
        super().__init__(device, problem)
        device.validate(problem)
        self._parallelism = parallelism
        self._configured = self._prepare(lower(problem, parallelism))

    @abstractmethod
    def _compile(self, loop: Loop) -> Compiled: ...

    @abstractmethod
    def _link(self, steps: list[Compiled], buffers: dict[str, Any]) -> Callable[[], float]:
        """What runs the steps on these buffers and returns their seconds."""

    @abstractmethod
    def _scratch(self, size: int) -> Any: ...

    def _prepare(self, program: Program) -> tuple[Program, list[Compiled], dict[str, Any]]:
        own = {name: self._scratch(size) for name, size in program.scratch.items()}
        own |= {
            name: self._device.allocate(image) for name, image in program.constants.items() if name != STATUS
        }
        return program, [self._compile(flatten(step)) for step in program.steps], own

    def bind(
        self, buffers: Mapping[str, Any], window: Sequence[slice] | None = None, **bounds: Any
    ) -> Launch:
        """`window` limits the launch to a box of the output. A strided slice also takes new `begin`, `end`
        and `strides` that keep the output's shape."""
        program, steps, own = self._varied(window, bounds) if bounds or window else self._configured
        for name, tensor in self._problem.tensors.items():
            require(name in buffers, f"there is no buffer for {name}")
            require(buffers[name].size >= tensor.span, f"the buffer for {name} needs {tensor.span} bytes")
        if not program.rejection:
            return Launch(self._link(steps, {**buffers, **own}))
        status = self._device.allocate(program.constants[STATUS])

        def finish() -> None:
            if np.any(status.read()):
                raise Rejected(program.rejection)

        return Launch(self._link(steps, {**buffers, **own, STATUS: status}), finish)

    def _varied(
        self, window: Sequence[slice] | None, bounds: dict[str, Any]
    ) -> tuple[Program, list[Compiled], dict[str, Any]]:
        problem = self._problem
        for name in bounds.keys() - ({"begin", "end", "strides"} if problem.op == "strided_slice" else set()):
            require(False, f"{problem.op} takes no {name!r} at run time")
        problem = structs.replace(problem, attrs=problem.attrs | {k: list(v) for k, v in bounds.items()})
        self._device.validate(problem)
        program = lower(problem, self._parallelism)
        if window:
            restrict(program, window)
        return self._prepare(program)
