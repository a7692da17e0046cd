"""What several kinds of .onnx node do with their operands."""

import numpy as np

from ..graph import Node
from ..value import Value, need


def integers(node: Node, position: int, name: str) -> list[int]:
    """Later operator sets take as an input what earlier ones have as an attribute."""
    operand = node.optional(position)
    return operand.integers if operand else np.ravel(node.attr(name, [])).tolist()


def channels_last(image: Value) -> Value:
    """Images are NCHW in ONNX. A signal, `[N, C, L]`, is an image of one row."""
    need(len(image.shape) in (3, 4), f"it has {len(image.shape) - 2} spatial axes, not 1 or 2")
    if len(image.shape) == 3:
        image = image.shaped(*image.shape[:2], 1, image.shape[2])
    return image.transposed(0, 2, 3, 1)
