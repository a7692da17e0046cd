"""The catalogue of operators."""

from collections.abc import Mapping
from typing import Any, Literal, get_args, get_origin

import msgspec
import numpy as np

from ..errors import Invalid, unknown
from ..operator import Operator, Problem, family_modules, infer_outputs, validate
from ..rounding import scale_in_f32
from ..tensor import Tensor

BUILT_IN: dict[str, Operator] = {
    operator.name: operator for module in family_modules(__name__).values() for operator in module.OPERATORS
}
OPERATORS = dict(BUILT_IN)  # plug-ins add to these, and may replace one that came after the first revision


def is_built_in(name: str) -> bool:
    """Whether the name has its built-in meaning, and not one that a plug-in declared."""
    return name in BUILT_IN and OPERATORS[name] is BUILT_IN[name]


def operators_with(**traits: object) -> tuple[str, ...]:
    """The names of the built-in operators that have these values of their traits."""
    return tuple(
        name
        for name, operator in BUILT_IN.items()
        if all(getattr(operator, trait) == value for trait, value in traits.items())
    )


def find(name: str) -> Operator:
    if name not in OPERATORS:
        raise Invalid(unknown("operator", name, OPERATORS))
    return OPERATORS[name]


def complete_attrs(operator: Operator, given: Mapping[str, Any]) -> dict[str, Any]:
    """Every attribute, type-checked, with defaults filled in."""
    if undeclared := given.keys() - operator.attrs.keys():
        raise Invalid(unknown("attribute", min(undeclared), operator.attrs))
    attrs = {}
    for name, attribute in operator.attrs.items():
        value = given.get(name, attribute.default)
        if value is msgspec.NODEFAULT:
            raise Invalid(f"attribute {name!r} is required")
        if attribute.choices and value not in attribute.choices:
            is_chosen = isinstance(value, str) or get_origin(attribute.type) is Literal
            if is_chosen and str not in get_args(attribute.type):
                raise Invalid(unknown(name, str(value), map(str, attribute.choices)))
        try:
            attrs[name] = msgspec.convert(value, attribute.type, strict=False)
        except msgspec.ValidationError as error:
            raise Invalid(f"attribute {name!r}: {error}") from None
        if attribute.type is float and type(value) is int and value != attrs[name]:
            attrs[name] = value  # such as an s64 to pad with, which no float holds
    return attrs


def normalised(tensor: Tensor) -> Tensor:
    """With tuples for lists, and each scale as the f32 that kernels see."""
    zero_point: Any = tensor.zero_point
    return msgspec.structs.replace(
        tensor,
        shape=tuple(tensor.shape),
        scale=None if tensor.scale is None else scale_in_f32(tensor.scale),
        zero_point=tuple(map(int, zero_point)) if np.ndim(zero_point) else zero_point,
    )


def describe(op: str, /, **arguments: Any) -> Problem:
    """A valid problem from tensors and attributes given by name. Outputs left out are inferred."""
    operator = find(op)
    tensors = {name: normalised(value) for name, value in arguments.items() if isinstance(value, Tensor)}
    attrs = complete_attrs(operator, {k: v for k, v in arguments.items() if k not in tensors})
    inputs = {name: tensors.pop(name) for name in operator.signature(tensors) if name in tensors}
    inferred = infer_outputs(operator, Problem(op, inputs, {}, attrs))
    if strangers := tensors.keys() - inferred.keys():
        raise Invalid(unknown("tensor", min(strangers), [*inputs, *operator.optional_inputs, *inferred]))
    problem = Problem(op, inputs, inferred | tensors, attrs)
    validate(operator, problem)
    return problem
