"""The declaration of an operator, and one use of it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from msgspec import NODEFAULT, Struct, structs

from .conventions import Conventions
from .dtypes import F32_TINY, FLOAT, QUANTIZED, STORAGE, Array
from .errors import require
from .expected import Expected
from .tensor import Tensor

Arrays = Mapping[str, Array]


class Problem(Struct, frozen=True):
    """An operator with the description of every tensor, and every attribute filled in."""

    op: str
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    attrs: dict[str, Any]

    def __getitem__(self, name: str) -> Tensor:
        return self.inputs[name] if name in self.inputs else self.outputs[name]

    @property
    def tensors(self) -> dict[str, Tensor]:
        return self.inputs | self.outputs


@dataclass(frozen=True)
class Attribute:
    """An attribute's type, as msgspec understands it. Without a default it is required."""

    type: Any
    default: Any = NODEFAULT


def is_default(attribute: Attribute, value: Any) -> bool:
    """-0.0 is not 0.0."""
    default = attribute.default
    return bool(value == default and (value != 0 or np.signbit(value) == np.signbit(default)))


class Work(NamedTuple):
    """The least that any implementation must do."""

    read: int
    written: int
    operations: int


class Operator:
    """Subclass this, with the meaning as the docstring.

    `chosen_output` says what a case may choose about the output: its "quantization", or its "type" too.
    """

    name: ClassVar[str]
    inputs: ClassVar[dict[str, tuple[str, ...]]]  # the dtypes that each may have
    outputs: ClassVar[tuple[str, ...]] = ("output",)  # empty if the attributes decide
    attrs: ClassVar[dict[str, Attribute]] = {}
    chosen_output: ClassVar[Literal["nothing", "quantization", "type"]] = "nothing"

    def infer(self, p: Problem) -> Tensor | dict[str, Tensor]:
        """Describe the outputs from the inputs and attributes, or raise `Invalid` naming the rule."""
        raise NotImplementedError

    def golden(self, p: Problem, x: Arrays, conventions: Conventions) -> Expected | dict[str, Expected]:
        """The accepted results for the input values `x`, or raise `Rejected`."""
        raise NotImplementedError

    def check_outputs(self, p: Problem) -> None:
        """Rules that involve what the case chose about the outputs."""

    def operands(self, p: Problem, x: Arrays, index: tuple[int, ...]) -> dict[str, Array]:
        """The input values behind one element of the output, to show in a failure."""
        shape = next(iter(p.outputs.values())).shape
        return {name: values[index] for name, values in x.items() if values.shape == shape}

    def reference_bytes(self, p: Problem) -> int:
        """The memory that `golden` takes, if it does not work a block at a time."""
        return 0

    def bytes_read(self, p: Problem) -> int:
        return sum(tensor.nbytes for tensor in p.inputs.values())

    def operations(self, p: Problem) -> int:
        """Arithmetic operations, where they can bound the speed; a multiply-add is two."""
        return 0


def work(operator: Operator, p: Problem) -> Work:
    return Work(operator.bytes_read(p), sum(t.nbytes for t in p.outputs.values()), operator.operations(p))


def infer_outputs(operator: Operator, p: Problem) -> dict[str, Tensor]:
    require(p.inputs.keys() == operator.inputs.keys(), f"the inputs are {', '.join(operator.inputs)}")
    for name, tensor in p.inputs.items():
        tensor.check(name)
        allowed = operator.inputs[name]
        require(tensor.dtype in allowed, f"{name} must be {' or '.join(allowed)}, not {tensor.dtype}")
    floats = {tensor.dtype for tensor in p.inputs.values() if tensor.dtype in FLOAT}
    require(len(floats) <= 1, "the float operands must share one dtype")
    outputs = operator.infer(p)
    return outputs if isinstance(outputs, dict) else {"output": outputs}


def validate(operator: Operator, p: Problem) -> None:
    """Raise `Invalid`, naming the rule, unless the descriptions are valid."""
    inferred = infer_outputs(operator, p)
    require(p.outputs.keys() == inferred.keys(), f"the outputs are {', '.join(inferred)}")
    for name, tensor in p.outputs.items():
        due = inferred[name]
        tensor.check(name)
        require(tensor.shape == due.shape, f"{name} must have shape {list(due.shape)}")
        if operator.chosen_output != "type":
            require(tensor.dtype == due.dtype, f"{name} must be {due.dtype}, not {tensor.dtype}")
        if operator.chosen_output == "nothing" and tensor.dtype in QUANTIZED:
            require(tensor.quantization == due.quantization, f"{name} must keep the input's quantization")
    operator.check_outputs(p)


def expect(operator: Operator, p: Problem, x: Arrays, conventions: Conventions) -> dict[str, Expected]:
    """The accepted values of each output."""
    expected = _golden(operator, p, x, conventions)
    if not conventions.flush_subnormals:
        return expected
    flushed = _golden(operator, p, {name: _flush(values) for name, values in x.items()}, conventions)
    return {name: _or_flushed(expected[name], flushed[name]) for name in expected}


def _golden(operator: Operator, p: Problem, x: Arrays, conventions: Conventions) -> dict[str, Expected]:
    with np.errstate(all="ignore"):
        results = operator.golden(p, x, conventions)
    named = results if isinstance(results, dict) else {"output": results}
    for name, tensor in p.outputs.items():
        result, storage = named.get(name), STORAGE[tensor.dtype]
        if not isinstance(result, Expected) or not result.low.dtype == result.high.dtype == storage:
            raise TypeError(f"golden must give {name} as an Expected of {storage} arrays")
    return {
        name: result.map(lambda array, name=name: np.reshape(array, p[name].shape))  # type: ignore[misc]
        for name, result in named.items()
    }


def _flush(values: Array) -> Array:
    if values.dtype != np.float32:
        return values
    return np.where(np.abs(values) < F32_TINY, np.copysign(np.float32(0), values), values)


def _or_flushed(kept: Expected, flushed: Expected) -> Expected:
    if kept.compare == "bits":
        return kept
    # OpenCL leaves the sign of a flushed result open. A true zero still has to keep its own.
    results = [
        Expected(_zeroed(e.low, zero), _zeroed(e.high, zero), e.compare)
        for e in (kept, flushed)
        for zero in (0.0, -0.0)
        if e.low.dtype == np.float32
    ]
    return replace(kept, also=(*kept.also, flushed, *results))


def _zeroed(values: Array, zero: float) -> Array:
    return np.where((np.abs(values) < F32_TINY) & (values != 0), np.float32(zero), values)


def with_tensors(p: Problem, tensors: Mapping[str, Tensor]) -> Problem:
    """The same problem with other descriptions of its tensors."""
    return structs.replace(
        p,
        inputs={name: tensors[name] for name in p.inputs},
        outputs={name: tensors[name] for name in p.outputs},
    )
