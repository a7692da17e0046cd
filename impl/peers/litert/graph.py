"""A .tflite model, with the arrays that its inputs come from and its outputs go to."""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
import numpy.typing as npt
from ai_edge_litert import schema_py_generated as schema

from opconform.reference import Tensor
from opconform.reference.dtypes import Array

_SCHEMA_VERSION = 3
_LEAST_VERSIONS = {"BROADCAST_TO": 2}  # other operators begin at 1
ABSENT = -1  # in place of an optional input


class Graph:
    """Tensors are known by their numbers. Where a description is given, it supplies the quantization."""

    def __init__(self) -> None:
        self.inputs: dict[int, Array] = {}
        self.outputs: dict[int, Array] = {}
        self.delegated = True  # whether XNNPACK may take the operators that it knows
        self._graph = schema.SubGraphT(tensors=[], operators=[])
        self._model = schema.ModelT(_SCHEMA_VERSION, [], [self._graph], buffers=[schema.BufferT()])

    def temporary(self, shape: Sequence[int], dtype: npt.DTypeLike = "f4", like: Tensor | None = None) -> int:
        tensor = schema.TensorT(list(shape), getattr(schema.TensorType, np.dtype(dtype).name.upper()))
        if like and like.scale is not None:
            scales, zero_points = like.channel_quantization
            tensor.quantization = schema.QuantizationParametersT(
                scale=scales.ravel().tolist(),
                zeroPoint=zero_points.ravel().tolist(),
                quantizedDimension=like.channel_axis or 0,
            )
        self._graph.tensors.append(tensor)
        return len(self._graph.tensors) - 1

    def input(self, values: Array, like: Tensor | None = None) -> int:
        number = self.temporary(values.shape, values.dtype, like)
        self.inputs[number] = values
        return number

    def output(self, target: Array, like: Tensor | None = None) -> int:
        number = self.temporary(target.shape, target.dtype, like)
        self.outputs[number] = target
        return number

    def constant(
        self, values: npt.ArrayLike, dtype: npt.DTypeLike | None = None, like: Tensor | None = None
    ) -> int:
        array = np.asarray(values, dtype)
        number = self.temporary(array.shape, array.dtype, like)
        self._graph.tensors[number].buffer = len(self._model.buffers)
        self._model.buffers.append(schema.BufferT(array.ravel().view("u1")))
        return number

    def __call__(
        self, op: str, inputs: Sequence[int], *outputs: int, options: str = "", **fields: Any
    ) -> int:
        """Adds an operator, and returns its first output. `options` names the table that holds `fields`."""
        code = getattr(schema.BuiltinOperator, op)
        operator = schema.OperatorT(len(self._model.operatorCodes), list(inputs), list(outputs))
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = getattr(schema, f"{options}OptionsT")(**fields)
        version = _LEAST_VERSIONS.get(op, 1)
        self._model.operatorCodes.append(schema.OperatorCodeT(min(code, 127), None, version, code))
        self._graph.operators.append(operator)
        return outputs[0]

    def serialised(self) -> bytes:
        self._graph.inputs, self._graph.outputs = list(self.inputs), list(self.outputs)
        builder = flatbuffers.Builder()
        builder.Finish(self._model.Pack(builder), b"TFL3")
        return bytes(builder.Output())
