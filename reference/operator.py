"""The declaration of an operator, and one use of it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from types import ModuleType
from typing import Any, ClassVar, Literal, NamedTuple, get_args, get_origin

import numpy as np
from msgspec import NODEFAULT, Struct, structs

from .conventions import Arithmetic, Conventions
from .dtypes import FLOAT, QUANTIZED, STORAGE, Array
from .errors import Invalid, require
from .expected import Expected
from .finite import where_finite
from .floats import flushing_before_rounding
from .flushing import flushings, may_have_rounded_to_normal, or_flushed, unless_explained
from .precision import HALF_ULPS, computing_in, conversions, multiply_exactly
from .tensor import Tensor
from .truncation import or_truncated

Arrays = Mapping[str, Array]
EXPLICIT = "explicit"
# The references, the suites, the lowerings and the self-test each have a module of every name here.
MOVEMENT_FAMILIES = ("lookups", "slicing", "rearrangements", "shaping")
FAMILIES = (
    *MOVEMENT_FAMILIES,
    "conversions",
    "elementwise",
    "reductions",
    "normalizations",
    "products",
    "convolutions",
    "batched_products",
    "row_norms",
    "attention",
    "arithmetic",
    "functions",
    "pools",
    "resizing",
    "blocks",
)


def family_modules(package: str) -> dict[str, ModuleType]:
    """The package's module for each family, imported in their order."""
    return {family: import_module(f"{package}.{family}") for family in FAMILIES}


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
    # Added to a built-in operator, so a plug-in's kernel must ask for them. `EXPLICIT` stands for any list.
    later_values: tuple[Any, ...] = ()

    @cached_property
    def choices(self) -> tuple[Any, ...]:
        """The values that its type names, alone or beside another type."""
        literals = (one for one in (self.type, *get_args(self.type)) if get_origin(one) is Literal)
        return tuple(value for literal in literals for value in get_args(literal))

    @property
    def is_later(self) -> bool:
        """Whether the whole attribute was added, with a default that means what the operator did before."""
        return bool(self.later_values) and set(get_args(self.type)) == {self.default, *self.later_values}


def is_default(attribute: Attribute, value: Any) -> bool:
    """Compares signs too: a padding value of -0.0 gives other bits than the default of 0.0."""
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
    optional_inputs: ClassVar[tuple[str, ...]] = ()
    variadic_input: ClassVar[str] = ""  # a case has one or more of it, numbered: input0, input1, ...
    per_channel_inputs: ClassVar[tuple[str, ...]] = ()  # which may have a scale for each channel
    per_channel_outputs: ClassVar[tuple[str, ...]] = ()  # likewise, if a case chooses their quantization
    later_dtypes: ClassVar[tuple[str, ...]] = ()  # which it gained, so a plug-in's kernel must ask for them
    index_inputs: ClassVar[tuple[str, ...]] = ()  # a case's dtype is that of its data, not of these
    constant_inputs: ClassVar[tuple[str, ...]] = ()  # fixed in a model, so a runtime may pack them beforehand
    flat_tensors: ClassVar[tuple[str, ...]] = ()  # inputs and outputs of rank 0 or 1, which have no rows
    family: ClassVar[str] = ""  # of a built-in operator, one of `FAMILIES`
    revision: ClassVar[int] = 1  # of the suite that brought a built-in operator

    @cached_property
    def main_input(self) -> str:
        """The one whose rank and shape stand for the case's."""
        name = "input" if "input" in self.inputs else next(iter(self.inputs))
        return f"{name}0" if name == self.variadic_input else name

    @cached_property
    def typed_inputs(self) -> tuple[str, ...]:
        """Those whose dtype a case chooses, as they are declared."""
        return tuple(
            name
            for name, allowed in self.inputs.items()
            if len(allowed) > 1 and name not in self.index_inputs
        )

    @cached_property
    def moves_data(self) -> bool:
        return self.family in MOVEMENT_FAMILIES

    def declared_name(self, name: str) -> str:
        """An input's name, without its number if it is variadic."""
        stem = name.rstrip("0123456789")
        return stem if stem and stem == self.variadic_input else name

    def signature(self, given: Collection[str]) -> dict[str, tuple[str, ...]]:
        """The inputs that a use with the `given` ones must have, in order, each with its allowed dtypes."""
        inputs: dict[str, tuple[str, ...]] = {}
        for name, allowed in self.inputs.items():
            if name == self.variadic_input:
                count = sum(self.declared_name(each) == name for each in given)
                inputs |= {f"{name}{number}": allowed for number in range(max(count, 1))}
            elif name in given or name not in self.optional_inputs:
                inputs[name] = allowed
        return inputs

    def check_dtypes(self, p: Problem) -> None:
        """Rules on how the inputs' dtypes go together."""
        floats = {tensor.dtype for tensor in p.inputs.values() if tensor.dtype in FLOAT}
        require(len(floats) <= 1, "the float operands must share one dtype")

    def infer(self, p: Problem) -> Tensor | dict[str, Tensor]:
        """Describe the outputs from the inputs and attributes, or raise `Invalid` naming the rule."""
        raise NotImplementedError

    def golden(self, p: Problem, x: Arrays, conventions: Conventions) -> Expected | dict[str, Expected]:
        """The accepted results for the input values `x`, or raise `Rejected`."""
        raise NotImplementedError

    def derived_shapes(self, p: Problem) -> dict[str, tuple[int, ...]]:
        """Of inputs whose extents are worked out from others, so that they can shrink along. As `infer`."""
        return {}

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
    signature = operator.signature(p.inputs)
    require(p.inputs.keys() == signature.keys(), f"the inputs are {', '.join(signature)}")
    for name, tensor in p.inputs.items():
        tensor.check(name)
        allowed = signature[name]
        if tensor.dtype not in allowed:
            raise Invalid(f"{name} must be {' or '.join(allowed)}, not {tensor.dtype}")
        if tensor.per_channel:
            require(
                operator.declared_name(name) in operator.per_channel_inputs, f"{name} must have one scale"
            )
    operator.check_dtypes(p)
    outputs = operator.infer(p)
    return outputs if isinstance(outputs, dict) else {"output": outputs}


def validate(operator: Operator, p: Problem) -> None:
    """Raise `Invalid`, naming the rule, unless the descriptions are valid."""
    validate_outputs(operator, p, infer_outputs(operator, p))


def validate_outputs(operator: Operator, p: Problem, inferred: Mapping[str, Tensor]) -> None:
    require(p.outputs.keys() == inferred.keys(), f"the outputs are {', '.join(inferred)}")
    for name, tensor in p.outputs.items():
        due = inferred[name]
        tensor.check(name)
        require(tensor.shape == due.shape, f"{name} must have shape {list(due.shape)}")
        if operator.chosen_output != "type":
            require(tensor.dtype == due.dtype, f"{name} must be {due.dtype}, not {tensor.dtype}")
        if tensor.per_channel:
            require(due.per_channel or name in operator.per_channel_outputs, f"{name} must have one scale")
        if operator.chosen_output == "nothing" and tensor.dtype in QUANTIZED:
            require(tensor.like(()) == due.like(()), f"{name} must keep the input's quantization")
    operator.check_outputs(p)


def expect(operator: Operator, p: Problem, x: Arrays, conventions: Conventions) -> dict[str, Expected]:
    """The accepted values of each output."""
    expected = _in_its_arithmetic(operator, p, x, conventions)
    if conventions.truncates_f16:
        expected = {name: or_truncated(one) for name, one in expected.items()}
    if conventions.finite_only:
        expected = {name: where_finite(one, x) for name, one in expected.items()}
    return expected


def _in_its_arithmetic(
    operator: Operator, p: Problem, x: Arrays, conventions: Conventions
) -> dict[str, Expected]:
    arithmetic = _arithmetic(operator, p, x, conventions)
    if arithmetic == "f16":
        division, sqrt = (max(ulps, HALF_ULPS) for ulps in (conventions.division_ulps, conventions.sqrt_ulps))
        conventions = structs.replace(conventions, division_ulps=division, sqrt_ulps=sqrt)
    with computing_in(arithmetic, conventions.chain, conventions.rounds_toward_zero):
        expected = _with_flushing(operator, p, x, conventions)
        if conventions.arithmetic.endswith("products") and not _has_products(operator, p):
            return expected
        # Such a device converts its operands first. They may overflow, or lose bits as subnormals.
        for changed in filter(None, conversions(x, conventions.arithmetic)):
            converted = _with_flushing(operator, p, {**x, **changed}, conventions)
            expected = {name: _or_converted(one, converted[name]) for name, one in expected.items()}
    return expected


def _or_converted(kept: Expected, converted: Expected) -> Expected:
    if kept.compare == "bits":
        return kept
    later = tuple(unless_explained(check, [converted]) for check in kept.later)
    return replace(kept, also=(*kept.also, converted), later=later)


def _has_products(operator: Operator, p: Problem) -> bool:
    """A plug-in's operator need not count its operations."""
    return not operator.family or operator.operations(p) > 0


def _arithmetic(operator: Operator, p: Problem, x: Arrays, conventions: Conventions) -> Arithmetic:
    """It is only for results that are floats, and narrow products leave a plain sum as it is."""
    declared = conventions.arithmetic
    if declared == "f32" or not all(tensor.dtype in FLOAT for tensor in p.outputs.values()):
        return "f32"
    if declared == "f16":
        return declared
    multiplies_inputs = operator.family in ("products", "batched_products", "convolutions")
    is_exact = multiplies_inputs and not conventions.winograd and multiply_exactly(x.values(), declared)
    return declared if _has_products(operator, p) and not is_exact else "f32"


def _with_flushing(
    operator: Operator, p: Problem, x: Arrays, conventions: Conventions
) -> dict[str, Expected]:
    expected = _golden(operator, p, x, conventions)
    if not conventions.flush_subnormals or all(one.compare == "bits" for one in expected.values()):
        return expected
    from_flushed = [_golden(operator, p, operands, conventions) for operands in flushings(x)]
    if any(map(may_have_rounded_to_normal, expected.values())):
        with flushing_before_rounding():
            from_flushed.append(_golden(operator, p, x, conventions))
    return {name: or_flushed(expected[name], [each[name] for each in from_flushed]) for name in expected}


def _golden(operator: Operator, p: Problem, x: Arrays, conventions: Conventions) -> dict[str, Expected]:
    with np.errstate(all="ignore"):
        results = operator.golden(p, x, conventions)
    named = results if isinstance(results, dict) else {"output": results}
    for name, tensor in p.outputs.items():
        result, storage = named.get(name), STORAGE[tensor.dtype]
        if not isinstance(result, Expected) or not result.low.dtype == result.high.dtype == storage:
            raise TypeError(f"golden must give {name} as an Expected of {storage} arrays")
    return {name: _reshaped(result, p[name].shape) for name, result in named.items()}


def _reshaped(expected: Expected, shape: tuple[int, ...]) -> Expected:
    return expected.map(lambda array: np.asarray(array).reshape(shape))


def with_tensors(p: Problem, tensors: Mapping[str, Tensor]) -> Problem:
    """The same problem with other descriptions of its tensors."""
    return structs.replace(
        p,
        inputs={name: tensors[name] for name in p.inputs},
        outputs={name: tensors[name] for name in p.outputs},
    )
