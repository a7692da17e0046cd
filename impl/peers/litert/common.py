"""What the adapters of several families share."""

from collections.abc import Callable, Sequence
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from opconform.reference import Problem, Tensor
from opconform.reference.operator import Arrays

from ..peer import only_if
from .graph import Graph

Adapter = Callable[[Graph, Problem, Arrays], None]


CODES = Tensor("qasymm8_signed", (), 1.0, 0)


def single(
    op: str, g: Graph, p: Problem, t: Arrays, operands: Sequence[Any] = (), options: str = "", **fields: Any
) -> None:
    """An operand is an input's name, or s32 constants. By default they are the inputs, in their order."""
    inputs = [
        g.input(t[x], p[x]) if isinstance(x, str) else g.constant(x, "i4") for x in operands or p.inputs
    ]
    g(op, inputs, *(g.output(t[name], p[name]) for name in p.outputs), options=options, **fields)


def only_f32(p: Problem) -> None:
    dtype = p["input"].dtype
    only_if(dtype == "f32", f"LiteRT's operators for {p.op} would round to {dtype}")


def fused_activation(p: Problem) -> dict[str, int]:
    """As a field of an operator's options."""
    return {"fusedActivationFunction": getattr(schema.ActivationFunctionType, p.attrs["activation"].upper())}
