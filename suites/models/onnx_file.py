"""Reads an .onnx file as data. No runtime sees it, and files that it refers to are not opened."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from opconform.reference.errors import BadInput

from .graph import Graph, Node
from .onnx_nodes import MAPPINGS
from .onnx_shapes import Scope, kind_of


def read(path: Path, dims: Mapping[str, int]) -> Graph:
    content = path.read_bytes()
    try:
        model = onnx.load_model_from_string(content)
        if not model.HasField("graph") or not model.opset_import:
            raise DecodeError("it has no graph, or names no operator set")
        scope = Scope(model, dims)
        nodes = list(_nodes(model.graph, scope))
    except (DecodeError, LookupError, TypeError, ValueError) as error:
        raise BadInput(
            f"{path}: truncated, damaged or not an .onnx model; it ends at byte {len(content)} ({error})"
        ) from None
    return Graph(nodes, MAPPINGS, frozenset(scope.symbols))


def _text(text: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return text.decode(errors="replace") if isinstance(text, bytes) else text


def _attribute(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if attribute.type == attribute.STRINGS:
        return list(map(_text, value))
    return _text(value) if attribute.type == attribute.STRING else value


def _nodes(graph: onnx.GraphProto, scope: Scope) -> Iterator[Node]:
    """With those in branches and loops. A Constant is data, not a node."""
    scope.enter(graph)
    for number, node in enumerate(graph.node):
        for attribute in (attribute for attribute in node.attribute if attribute.HasField("g")):
            yield from _nodes(attribute.g, scope)
        scope.infer(node)
        if kind_of(node) != "Constant":
            yield Node(
                _text(node.name or next(filter(None, node.output), f"node{number}")),
                kind_of(node),
                [scope.value(name) if name else None for name in node.input],
                [scope.value(name) for name in node.output],
                {attribute.name: _attribute(attribute) for attribute in node.attribute},
            )
