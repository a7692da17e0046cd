"""What the adapters of several families share."""

from collections.abc import Callable

from opconform.reference import Problem, Tensor
from opconform.reference.dtypes import QUANTIZED, STORAGE, Array
from opconform.reference.operator import Arrays

from .graph import Graph

Adapter = Callable[[Graph, Problem, Arrays], None]


TO_NCHW = (0, 3, 1, 2)


def _quantization(g: Graph, tensor: Tensor) -> tuple[str, str]:
    scale, zero_point = tensor.quantization
    return g.constant(scale, "f4"), g.constant(zero_point, STORAGE[tensor.dtype])


def real_input(g: Graph, tensor: Tensor, values: Array) -> str:
    name = g.input(values)
    return g("DequantizeLinear", name, *_quantization(g, tensor)) if tensor.dtype in QUANTIZED else name


def stored(g: Graph, tensor: Tensor, real: str) -> str:
    return g("QuantizeLinear", real, *_quantization(g, tensor)) if tensor.dtype in QUANTIZED else real


def activated(g: Graph, p: Problem, total: str, output: Array) -> None:
    if p.attrs["activation"] == "relu":
        total = g("Relu", total)
    elif p.attrs["activation"] == "relu6":
        total = g("Clip", total, g.constant(0, output.dtype), g.constant(6, output.dtype))
    g.output(total, output)


def bias_operands(g: Graph, t: Arrays) -> list[str]:
    """As the last operands of a node: one, or none."""
    return [g.constant(t["bias"])] if "bias" in t else []


def wide_input(g: Graph, values: Array) -> str:
    """In f32, so that a chain of nodes does not round to 16 bits along the way."""
    return g.cast(g.input(values), values.dtype, "f4")


def narrow_output(g: Graph, value: str, output: Array) -> None:
    g.output(g.cast(value, "f4", output.dtype), output)
