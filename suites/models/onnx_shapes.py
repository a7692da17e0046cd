"""Works out the type and shape of each tensor of an .onnx graph, one node at a time.

Exporters compute shapes in the graph itself, so the arithmetic on shapes is followed too.
"""

import contextlib
import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from opconform.reference.dtypes import Array

from .graph import MAX_CONSTANT, Value

DTYPES: dict[int, str] = {number: name.lower() for name, number in TensorProto.DataType.items() if number}
DTYPES |= {TensorProto.FLOAT16: "f16", TensorProto.FLOAT: "f32", TensorProto.DOUBLE: "f64"}
DTYPES |= {
    TensorProto.DataType.Value(f"{prefix}INT{bits}"): f"{letter}{bits}"
    for prefix, letter in (("", "s"), ("U", "u"))
    for bits in (8, 16, 32, 64)
}
# The only nodes that are ever evaluated, and only where operands and result are small.
SHAPE_ARITHMETIC = {
    *("Identity", "Cast", "Gather", "Slice", "Concat", "Reshape", "Squeeze", "Unsqueeze", "Transpose"),
    *("ConstantOfShape", "Expand", "Range", "Add", "Sub", "Mul", "Div", "Mod", "Neg", "Min", "Max"),
    *("Floor", "Ceil", "Sqrt", "ReduceProd", "Equal", "Less", "Greater", "Not", "Where"),
}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def kind_of(node: onnx.NodeProto) -> str:
    return f"{node.domain}.{node.op_type}" if _domain(node.domain) else str(node.op_type)


def _shape(type_: onnx.TypeProto) -> tuple[int, ...] | None:
    extents = type_.tensor_type.shape.dim
    if type_.tensor_type.HasField("shape") and all(e.HasField("dim_value") for e in extents):
        return tuple(extent.dim_value for extent in extents)
    return None


class Scope:
    """What is known of the tensors so far. Names are unique within a graph and those around it."""

    def __init__(self, model: onnx.ModelProto, dims: Mapping[str, int]) -> None:
        self.symbols: set[str] = set()
        self._dims, self._model = dims, model
        self._opsets = {_domain(opset.domain): opset.version for opset in model.opset_import}
        self._declared: dict[str, onnx.TypeProto] = {}
        self._types: dict[str, onnx.TypeProto] = {}
        self._values: dict[str, Value] = {}

    def value(self, name: str) -> Value:
        return self._values.get(name, Value())

    def enter(self, graph: onnx.GraphProto) -> None:
        self._declared |= {info.name: info.type for info in (*graph.value_info, *graph.output)}
        stored = {tensor.name for tensor in graph.initializer}
        for info in (info for info in graph.input if info.name not in stored):
            self._declare(info.name, info.type)
        for tensor in graph.initializer:
            self._store(tensor.name, tensor)

    def infer(self, node: onnx.NodeProto) -> None:
        if kind_of(node) == "Constant" and node.attribute[0].HasField("t"):
            return self._store(node.output[0], node.attribute[0].t)
        inferred = self._output_types(node)
        unfixed = frozenset().union(*(self.value(name).unfixed for name in node.input))
        for name in filter(None, node.output):
            type_ = inferred.get(name, onnx.TypeProto())
            if _shape(type_) is None and name in self._declared and not unfixed:
                self._declare(name, self._declared[name])
            else:
                self._set(name, type_, unfixed)
        if len(node.output) == 1 and (values := self._evaluate(node)) is not None:
            self._values[node.output[0]] = replace(self.value(node.output[0]), known_values=values)
        return None

    def _set(self, name: str, type_: onnx.TypeProto, unfixed: frozenset[str] = frozenset()) -> None:
        self._types[name] = type_
        self._values[name] = Value(
            DTYPES.get(type_.tensor_type.elem_type, ""), _shape(type_), unfixed=unfixed
        )

    def _declare(self, name: str, type_: onnx.TypeProto) -> None:
        """An open extent without a name is called TENSOR:AXIS."""
        unfixed = set()
        for axis, extent in enumerate(type_.tensor_type.shape.dim):
            if not extent.HasField("dim_value") or extent.dim_value < 0:
                symbol = str(extent.dim_param or f"{name}:{axis}")
                self.symbols.add(symbol)
                extent.Clear()
                if symbol in self._dims:
                    extent.dim_value = self._dims[symbol]
                else:
                    unfixed.add(symbol)
        self._set(name, type_, frozenset(unfixed))

    def _store(self, name: str, tensor: TensorProto) -> None:
        self._set(name, helper.make_tensor_type_proto(tensor.data_type, tensor.dims))
        if math.prod(tensor.dims) <= MAX_CONSTANT and tensor.data_location != TensorProto.EXTERNAL:
            self._values[name] = replace(self._values[name], known_values=numpy_helper.to_array(tensor))

    def _constants(self, node: onnx.NodeProto) -> dict[str, Array]:
        return {name: values for name in node.input if (values := self.value(name).known_values) is not None}

    def _output_types(self, node: onnx.NodeProto) -> dict[str, onnx.TypeProto]:
        """Nothing for a node that onnx does not know or finds wrong: then the file's own word is taken."""
        domain, nested = _domain(node.domain), any(attribute.HasField("g") for attribute in node.attribute)
        try:
            return onnx.shape_inference.infer_node_outputs(
                onnx.defs.get_schema(node.op_type, self._opsets[domain], domain),
                node,
                self._types if nested else {name: self._types[name] for name in node.input if name},
                {name: numpy_helper.from_array(values) for name, values in self._constants(node).items()},
                opset_imports=list(self._model.opset_import),
                ir_version=self._model.ir_version,
            )
        except Exception:  # its C++ raises errors of many unrelated classes
            return {}

    def _evaluate(self, node: onnx.NodeProto) -> Array | None:
        kind, shape = kind_of(node), self.value(node.output[0]).known_shape
        if shape is None or math.prod(shape) > MAX_CONSTANT:
            return None
        if kind in ("Shape", "Size"):
            if (measured := self.value(node.input[0]).known_shape) is None:
                return None
            bounds = {attribute.name: attribute.i for attribute in node.attribute}
            extents = np.array(measured[bounds.get("start") : bounds.get("end")], "i8")
            return extents if kind == "Shape" else np.asarray(extents.prod())
        constants = self._constants(node)
        literal = kind == "Constant" and not node.attribute[0].HasField("sparse_tensor")
        if (kind not in SHAPE_ARITHMETIC and not literal) or set(node.input) - {"", *constants}:
            return None
        # The size of the result must be onnx's own finding, and a tensor in an attribute must be in the file.
        external = any(attribute.t.data_location == TensorProto.EXTERNAL for attribute in node.attribute)
        if external or _shape(self._output_types(node).get(node.output[0], onnx.TypeProto())) != shape:
            return None
        # Given a bare node, the evaluator would ignore the versions of the operator sets.
        graph = onnx.GraphProto(node=[node])
        with contextlib.suppress(Exception), np.errstate(all="ignore"):
            (result,) = ReferenceEvaluator(graph, opsets=self._opsets).run(node.output[:], constants)
            return np.asarray(result)
        return None
