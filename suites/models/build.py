"""Makes cases of a model's tensors, in the ways that both formats need."""

import math
from collections.abc import Sequence
from typing import Any

from opconform.reference.dtypes import INTEGER, STORAGE
from opconform.reference.operators import find

from ..case import Case, CaseTensor
from .graph import Node, Translate, Value, need


def case(op: str, inputs: Sequence[Value], outputs: Sequence[Value] = (), **attrs: Any) -> Case:
    """Tensors are in the operator's order. The outputs that the model describes are held to its rules."""
    operator = find(op)

    def described(name: str, value: Value, shape: tuple[int, ...] | None) -> CaseTensor:
        allowed = operator.inputs.get(name, STORAGE)
        choices = "a type that opconform has" if len(allowed) == len(STORAGE) else " or ".join(allowed)
        need(value.dtype in allowed or not value.dtype, f"{name} is {value.dtype}, not {choices}")
        return CaseTensor(value.dtype or None, shape, value.scale, value.zero_point)

    given = dict(zip(operator.inputs, inputs, strict=True))
    for name, value in given.items():  # a wrong type first: no --dim would help then
        described(name, value, None)
    results = zip(operator.outputs or (f"output{i}" for i in range(len(outputs))), outputs, strict=False)
    made = Case(
        "",
        op,
        {name: described(name, value, value.shape) for name, value in given.items()},
        {name: described(name, value, value.known_shape) for name, value in results},
        attrs,
    )
    broken_rule = made.resolve()[1]
    need(not broken_rule, broken_rule)
    return made


def plain(op: str) -> Translate:
    """For a node whose tensors are the operator's, and which has no attributes."""
    return lambda node: case(op, [node[i] for i in range(len(find(op).inputs))], node.outputs)


def c_cast(source: Value, target: Value) -> Case:
    """Both formats cast between integers as C does."""
    wraps = source.dtype in INTEGER and target.dtype in INTEGER
    need(target.dtype or not source.dtype, "the type of its output is unknown")
    return case("cast", [source], [target], overflow="wrap" if wraps else "saturate")


def pairs(numbers: Sequence[int]) -> list[list[int]]:
    return [[before, after] for before, after in zip(numbers[::2], numbers[1::2], strict=True)]


def as_rows(value: Value) -> Value:
    return value.shaped(math.prod(value.shape[:-1]), value.shape[-1])


def bias_for(node_input: Value, units: int) -> Value:
    """Operators always have one, so a node without it is tested with one."""
    return Value(node_input.dtype, (units,))


def matrix_product(node: Node, transposed: bool) -> Case:
    """Rows times one matrix, which is `[N, K]` if `transposed` and otherwise `[K, N]`."""
    need(len(node[1].shape) == 2, "its second operand is not a single matrix")
    weights = node[1] if transposed else node[1].transposed(1, 0)
    output = Value(node.output.dtype)
    if output.dtype == "s32":
        return case("matmul_s8", [as_rows(node[0]), weights], [output])
    return case("fully_connected", [node[0], weights, bias_for(node[0], weights.shape[0])], [output])
