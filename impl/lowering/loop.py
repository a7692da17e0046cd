"""A step as the flattest loop nest that its strides allow."""

import math
from typing import NamedTuple

from .program import Step

MAX_OPERANDS = 5
MAX_AXES = 7  # six of a tensor, and the columns
MAX_PARAMETERS = 4
SCALAR_OUTPUT = ("rows", "top_k", "search", "matvec")  # vectors run along the depth, if at all
ANY_SOURCE_STRIDE = ("copy", "gather")


class Loop(NamedTuple):
    """The last axis, the columns, is contiguous in the output. Other operands are contiguous or constant
    along it, unless the primitive takes any stride."""

    step: Step
    shape: tuple[int, ...]
    strides: tuple[tuple[int, ...], ...]  # for each axis, of each operand
    depth: int
    depth_strides: tuple[int, ...]

    @property
    def columns(self) -> int:
        return self.shape[-1]

    @property
    def rows(self) -> int:
        return math.prod(self.shape[:-1])

    @property
    def dtypes(self) -> tuple[str, ...]:
        return tuple(view.dtype for view in self.step.views)


def flatten(step: Step) -> Loop:
    output, views = step.views[0], step.views
    axes = list(zip(output.shape, zip(*(view.strides for view in views), strict=False), strict=False))
    if step.primitive != "matmul":
        axes = merge(sorted(axes, key=lambda axis: -abs(axis[1][0])))
        if not (axes and _can_be_columns(step, axes[-1][1])):
            axes.append((1, tuple(view.itemsize for view in views)))
    deep = [view for view in views if view.rank > output.rank]
    return Loop(
        step,
        tuple(extent for extent, _ in axes),
        tuple(strides for _, strides in axes),
        deep[0].shape[-1] if deep else 0,
        tuple(view.strides[-1] if view.rank > output.rank else 0 for view in views),
    )


def merge(axes: list[tuple[int, tuple[int, ...]]]) -> list[tuple[int, tuple[int, ...]]]:
    """Drop (extent, strides) axes of extent 1, and join neighbours that every operand walks as one."""
    merged: list[tuple[int, tuple[int, ...]]] = []
    for extent, strides in axes:
        if extent == 1:
            continue
        if merged and merged[-1][1] == tuple(stride * extent for stride in strides):
            extent *= merged.pop()[0]
        merged.append((extent, strides))
    return merged


def _can_be_columns(step: Step, strides: tuple[int, ...]) -> bool:
    sizes = [view.itemsize for view in step.views]
    if step.primitive in SCALAR_OUTPUT or strides[0] != sizes[0]:
        return False
    if step.primitive in ANY_SOURCE_STRIDE:
        return True
    if step.primitive == "fold":
        return not any(strides[3:])
    if step.primitive == "columns" and strides[1] != sizes[1]:
        return False
    return all(stride in (0, size) for stride, size in zip(strides, sizes, strict=True))
