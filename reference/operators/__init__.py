"""The catalogue of operators."""

from collections.abc import Mapping
from typing import Any, Literal, get_args, get_origin

import msgspec

from ..errors import Invalid, require, unknown
from ..operator import Operator, Problem, infer_outputs, validate
from ..rounding import f32
from ..tensor import Tensor
from . import dense, elementwise, lookups, rearrangements, reductions, slicing

OPERATORS: dict[str, Operator] = {
    operator.name: operator
    for family in (lookups, slicing, rearrangements, elementwise, reductions, dense)
    for operator in family.OPERATORS
}


def find(name: str) -> Operator:
    if name not in OPERATORS:
        raise Invalid(unknown("operator", name, OPERATORS))
    return OPERATORS[name]


def complete_attrs(operator: Operator, given: Mapping[str, Any]) -> dict[str, Any]:
    """Every attribute, type-checked, with defaults filled in."""
    for name in given.keys() - operator.attrs.keys():
        raise Invalid(unknown("attribute", name, operator.attrs))
    attrs = {}
    for name, attribute in operator.attrs.items():
        value = given.get(name, attribute.default)
        require(value is not msgspec.NODEFAULT, f"attribute {name!r} is required")
        if get_origin(attribute.type) is Literal and value not in get_args(attribute.type):
            raise Invalid(unknown(name, str(value), map(str, get_args(attribute.type))))
        try:
            attrs[name] = msgspec.convert(value, attribute.type, strict=False)
        except msgspec.ValidationError as error:
            raise Invalid(f"attribute {name!r}: {error}") from None
    return attrs


def normalised(tensor: Tensor) -> Tensor:
    """With the shape as a tuple, and the scale as the f32 that kernels see."""
    scale = None if tensor.scale is None else f32(tensor.scale)
    return msgspec.structs.replace(tensor, shape=tuple(tensor.shape), scale=scale)


def describe(op: str, /, **arguments: Any) -> Problem:
    """A valid problem from tensors and attributes given by name. Outputs left out are inferred."""
    operator = find(op)
    tensors = {name: normalised(value) for name, value in arguments.items() if isinstance(value, Tensor)}
    attrs = complete_attrs(operator, {k: v for k, v in arguments.items() if k not in tensors})
    inputs = {name: tensors.pop(name) for name in operator.inputs if name in tensors}
    outputs = infer_outputs(operator, Problem(op, inputs, {}, attrs)) | tensors
    problem = Problem(op, inputs, outputs, attrs)
    validate(operator, problem)
    return problem
