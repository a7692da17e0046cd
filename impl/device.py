"""What every device offers: raw buffers, and kernels that validate, configure and run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from msgspec import structs

from opconform.reference import Conventions, Problem, Tensor
from opconform.reference.arithmetic import round_up
from opconform.reference.dtypes import STORAGE, Array
from opconform.reference.errors import require
from opconform.reference.operator import validate, with_tensors
from opconform.reference.operators import find

_ALIGNMENTS = frozenset(2**power for power in range(13))


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What a kernel asks of its buffers."""

    alignment: int = 1  # bytes, of each tensor's first element
    row_alignment: int = 1  # bytes, of each row
    border: int = 0  # elements after each row, which it may read and, in outputs, overwrite
    overread: int = 0  # bytes past the end of a tensor that it may read
    writes_input_border: bool = False  # it may overwrite that of inputs too

    def __post_init__(self) -> None:
        if self.alignment not in _ALIGNMENTS or self.row_alignment not in _ALIGNMENTS:
            raise ValueError("an alignment must be a power of two, at most 4096")
        if not (0 <= self.border <= 4096 and 0 <= self.overread <= 1 << 20):
            raise ValueError("border must be within 0 .. 4096 elements, and overread within 0 .. 2^20 bytes")

    def lay_out(self, problem: Problem) -> Problem:
        """The problem with its offsets and row padding grown to meet these needs."""
        if self.alignment == self.row_alignment == 1 and not self.border:
            return problem
        return with_tensors(problem, {name: self._padded(tensor) for name, tensor in problem.tensors.items()})

    def _padded(self, tensor: Tensor) -> Tensor:
        row_multiple = max(1, self.row_alignment // tensor.itemsize)
        start_multiple = max(row_multiple, self.alignment // tensor.itemsize)
        pitch = round_up(tensor.width + max(tensor.row_padding, self.border), row_multiple)
        offset = round_up(tensor.offset, start_multiple)
        return structs.replace(tensor, offset=offset, row_padding=pitch - tensor.width)

    def reach(self, tensor: Tensor) -> int:
        """The bytes, from the start of the tensor's buffer, that the kernel may touch."""
        return tensor.span + self.border * tensor.itemsize + self.overread


_NO_NEEDS = Needs()


class Buffer(ABC):
    """Bytes on a device. Kernels see them from the origin on; what lies before it is a guard."""

    size: int  # from the origin on

    @abstractmethod
    def read(self) -> Array:
        """All the bytes, those before the origin too."""


class Launch(NamedTuple):
    """A kernel on particular buffers.

    `run` returns the kernel's seconds, and can be repeated. `finish` brings the results to the
    buffers, or raises `Rejected`; it is never timed.
    """

    run: Callable[[], float]
    finish: Callable[[], None] = lambda: None


class ScratchMemory(NamedTuple):
    """The bytes that a kernel may use of one of its own buffers, and what they hold at first."""

    tensor: Tensor  # of u8
    contents: Array | int


class PackedPart(NamedTuple):
    """One buffer of a tensor that a kernel keeps in a layout of its own."""

    tensor: Tensor  # of what is stored
    needs: Needs
    unused: Array | None  # which of those elements are padding
    spare: int = 0  # bytes that must follow them, as the rest of an image


Padding = Literal["poison", "zero", "untouched"]


class Packing(ABC):
    """How a kernel stores one tensor. An output has one part, under its own name."""

    parts: dict[str, PackedPart]  # by the buffer's name
    padding: Padding

    @abstractmethod
    def pack(self, values: Array, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Each part's elements, with zeros as padding."""

    @abstractmethod
    def unpack(self, stored: Array) -> Array: ...

    @abstractmethod
    def positions(self) -> Array | None:
        """The flat index at which each element of an output is stored, or None if it is converted too."""


class Probe(NamedTuple):
    """A minimal kernel that moves `amount` bytes, or does so many operations, to find a ceiling."""

    # read, write, copy, cached (a copy within the cache), flops or latency.
    # Matrix units also have half_flops and byte_ops.
    ceiling: str
    amount: int
    run: Callable[[], float]


class Kernel(ABC):
    """A configured operator. Call it with numpy arrays by name, or `run` it on device buffers.

    `needs` and `conventions` default to the device's. `problem` is laid out as `needs` asks, so
    its offsets and row padding can be larger than those that `configure` was given.
    """

    variant = ""  # names the tuning in use, if any

    def __init__(
        self,
        device: "Device",
        problem: Problem,
        *,
        needs: Needs | None = None,
        conventions: Conventions | None = None,
    ) -> None:
        self._device = device
        self.needs = needs or device.needs(problem)
        self.conventions = conventions or device.conventions(problem.op)
        self.problem = self._problem = self.needs.lay_out(problem)
        self.packings: Mapping[str, Packing] = {}  # by tensor; complete after `prepare`
        self.in_place: Mapping[str, str] = {}  # by output, the input that lies in that output's buffer

    def prepare(self) -> None:  # noqa: B027
        """The harness calls this once it knows that `problem`, as it is laid out, fits in memory."""

    def scratch_memory(self) -> dict[str, ScratchMemory]:
        """By name. `bind` takes a buffer of that name in place of its own, so that a caller can guard it."""
        return {}

    @abstractmethod
    def bind(self, buffers: Mapping[str, Any], **options: Any) -> Launch: ...

    def bind_with_constants(self, buffers: Mapping[str, Any]) -> Launch:
        """As `bind`, for a caller that never changes the operator's `constant_inputs`, such as weights."""
        return self.bind(buffers)

    def run(self, buffers: Mapping[str, Buffer], **options: Any) -> float:
        """Launch once, wait, and return the kernel's seconds."""
        launch = self.bind(buffers, **options)
        seconds = launch.run()
        launch.finish()
        return seconds

    def __call__(self, **arguments: Any) -> dict[str, Array]:
        buffers = {}
        for name, tensor in self._problem.tensors.items():
            image = np.zeros(self.needs.reach(tensor), "u1")
            if name in self._problem.inputs:
                require(name in arguments, f"{name} is missing")
                values = np.asarray(arguments.pop(name))
                require(values.shape == tensor.shape, f"{name} must have shape {list(tensor.shape)}")
                storage = STORAGE[tensor.dtype]
                require(np.can_cast(values.dtype, storage), f"{name} must be {storage}, not {values.dtype}")
                tensor.view(image)[...] = values
            buffers[name] = self._device.allocate(image)
        self.run(buffers, **arguments)
        return {name: tensor.view(buffers[name].read()) for name, tensor in self._problem.outputs.items()}


class Device(ABC):
    name: str
    description: str
    details: dict[str, str]  # versions and the like; a run cannot be resumed once they change
    notes: Sequence[str] = ()  # for the user, once a run
    guard_bytes = 256  # wider than any vector; also a legal origin for a buffer
    fences = False  # whether a read past the end of a fenced buffer is caught
    fence_alignment = 1  # bytes that a fenced buffer's length must be a multiple of
    on_host = False  # whether it runs on the host's cores, and so has the ceilings of `cpu`
    emulated = False  # whether its times mean nothing
    memory = 0  # bytes that its buffers may take, if that memory is not the host's and is known

    @abstractmethod
    def operators(self) -> Collection[str]: ...

    @abstractmethod
    def allocate(self, image: Array, origin: int = 0, fenced: bool = False) -> Buffer:
        """A copy of the bytes in `image`, whose origin is aligned unless it is fenced."""

    def read(self, buffers: Sequence[Buffer]) -> list[Array]:
        return [buffer.read() for buffer in buffers]

    @abstractmethod
    def configure(self, problem: Problem) -> Kernel:
        """Compile and plan. Raises what `validate` does, and `Unsupported`."""

    def validate(self, problem: Problem) -> None:
        """Raise `Invalid`, naming the rule, if the descriptions break one."""
        validate(find(problem.op), problem)

    def conventions(self, op: str) -> Conventions:
        """Of a kernel that is not given its own."""
        return Conventions()

    def needs(self, problem: Problem) -> Needs:
        """Of a kernel that is not given its own."""
        return _NO_NEEDS

    def allowances(self, op: str) -> list[str]:
        """The words of all the conventions that its kernels for `op` declare."""
        return self.conventions(op).allowances()

    def features(self, op: str) -> Collection[str] | None:
        """The later additions to `op`, such as "bf16", that its kernels ask for. None means all."""
        return None

    def capabilities(self) -> dict[str, str]:
        """Its limits and extensions, for a kernel's author."""
        return {}

    def probes(self) -> list[Probe]:
        return []

    def begin_benchmark(self) -> None:  # noqa: B027
        """From now on, an exact kernel time matters more than the cost of a launch."""

    def complaints(self) -> str:
        """What a checking driver has reported since the last call."""
        return ""
