"""Reads a .tflite file as data, by its schema. No interpreter sees it."""

import math
import mmap
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from opconform.reference.errors import BadInput

from .graph import MAX_CONSTANT, QUANTIZED_AS, Graph, Node, Value
from .tflite_nodes import MAPPINGS

_KINDS, _TYPES = (
    {number: name for name, number in vars(enumeration).items() if name.isupper()}
    for enumeration in (schema.BuiltinOperator, schema.TensorType)
)
_NUMBERS = {"FLOAT16": "f16", "FLOAT32": "f32", "FLOAT64": "f64"} | {
    f"{prefix}INT{bits}": f"{letter}{bits}"
    for prefix, letter in (("", "s"), ("U", "u"))
    for bits in (8, 16, 32, 64)
}


class _Bounded(mmap.mmap):
    """The schema's reader takes strings as slices, and a plain slice would hide that one is cut short."""

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice) and index.stop > len(self):
            raise IndexError("data lies past the end")
        return super().__getitem__(index)


def read(path: Path, dims: Mapping[str, int]) -> Graph:
    """The format names no extents: one that can be resized is taken as stored."""
    with path.open("rb") as file:
        if file.read(8)[4:] != b"TFL3":
            raise BadInput(f"{path}: not a .tflite model: bytes 4 to 7 are not TFL3")
        content = _Bounded(file.fileno(), 0, access=mmap.ACCESS_READ)
    try:
        model = schema.ModelT.InitFromPackedBuf(content, 0)
        if any(buffer.offset + buffer.size > len(content) for buffer in model.buffers or ()):
            raise IndexError("a buffer lies past the end")
        nodes = [node for subgraph in model.subgraphs for node in _nodes(model, subgraph, content)]
    except (struct.error, LookupError, TypeError, ValueError, OverflowError) as error:
        raise BadInput(f"{path}: truncated or damaged; it ends at byte {len(content)} ({error})") from None
    return Graph(nodes, MAPPINGS)


def _integers(vector: Any) -> list[int]:
    return [] if vector is None else [int(number) for number in vector]


def _value(tensor: Any, buffers: list[Any], content: _Bounded) -> Value:
    name, shape = _TYPES.get(tensor.type, f"type {tensor.type}"), tuple(_integers(tensor.shape))
    dtype, values = _NUMBERS.get(name, name.lower()), None
    if tensor.sparsity:
        return Value(f"sparse {dtype}", shape)
    if name in _NUMBERS and math.prod(shape) <= MAX_CONSTANT:
        buffer = buffers[tensor.buffer] if tensor.buffer else schema.BufferT()
        data = (
            content[buffer.offset : buffer.offset + buffer.size]
            if buffer.data is None
            else bytes(buffer.data)
        )
        values = np.frombuffer(data, name.lower()) if data or 0 in shape else None
    scales = getattr(tensor.quantization, "scale", None)
    if scales is None or not np.any(scales) or dtype.startswith("f"):
        return Value(dtype, shape, known_values=values)
    if len(scales) > 1 or dtype not in QUANTIZED_AS:
        return Value(f"{dtype} with {'a scale for each channel' if len(scales) > 1 else 'a scale'}", shape)
    zero_point = (*_integers(tensor.quantization.zeroPoint), 0)[0]
    return Value(QUANTIZED_AS[dtype], shape, float(scales[0]), zero_point, values)


def _nodes(model: Any, subgraph: Any, content: _Bounded) -> Iterator[Node]:
    """A node has no name of its own, so it takes its output's: of fused ones, the first."""
    tensors = subgraph.tensors or ()
    values = [_value(tensor, model.buffers, content) for tensor in tensors]
    for number, operator in enumerate(subgraph.operators or ()):
        code, outputs = model.operatorCodes[operator.opcodeIndex], _integers(operator.outputs)
        builtin = max(code.builtinCode, code.deprecatedBuiltinCode)
        kind = _KINDS.get(builtin, f"operator {builtin}")
        name = (tensors[outputs[0]].name if outputs else None) or f"node{number}".encode()
        yield Node(
            name.decode(errors="replace").partition(";")[0],
            f"{kind} {(code.customCode or b'').decode(errors='replace')}" if kind == "CUSTOM" else kind,
            [values[index] if index >= 0 else None for index in _integers(operator.inputs)],
            [values[index] for index in outputs],
            vars(operator.builtinOptions) if operator.builtinOptions else {},
        )
