"""The options of a .tflite node, and those that several kinds of node share."""

import re
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ..graph import Node
from ..value import need

_ACTIVATIONS = {0: "none", 1: "relu", 3: "relu6"}
_VTABLE_HEADER = 4  # bytes; then each field has two


def named_options(options: Any) -> dict[str, Any]:
    """By the names in the schema's source; its Python has them in camel case."""
    return {
        re.sub("[A-Z]", r"_\g<0>", name).lower(): value.tolist() if isinstance(value, np.ndarray) else value
        for name, value in (vars(options) if options else {}).items()
    }


def custom_options(operator: Any) -> dict[str, bytes]:
    """Only a custom operator knows what its bytes mean."""
    return {} if operator.customOptions is None else {"custom_options": bytes(operator.customOptions)}


def unknown_options(packed_operator: Any, options: Any) -> str:
    """A newer converter may set fields that the installed schema lacks, and which its reader would drop."""
    reason = "it has options that the installed LiteRT does not know"
    table = packed_operator.BuiltinOptions()
    if table is None or not packed_operator.BuiltinOptionsType():
        return ""
    if options is None:
        return reason
    blank = flatbuffers.Builder(0)
    getattr(schema, type(options).__name__.removesuffix("T") + "Start")(blank)
    first_unknown = _VTABLE_HEADER + 2 * len(blank.current_vtable)
    vtable = table.Pos - table.Get(flatbuffers.number_types.SOffsetTFlags, table.Pos)
    size = table.Get(flatbuffers.number_types.VOffsetTFlags, vtable)
    return reason if any(map(table.Offset, range(first_unknown, size, 2))) else ""


def activation(node: Node) -> str:
    number = node.attr("fused_activation_function")
    need(number in _ACTIVATIONS, "its activation is not none, relu or relu6")
    return _ACTIVATIONS[number]
