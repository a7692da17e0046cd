"""A step as the flattest loop nest that its strides allow."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import structs

from .primitives import Step
from .signature import Signature, signature_of
from .view import View

MAX_OPERANDS = 5
MAX_AXES = 7  # six of a tensor, and the columns
Axis = tuple[int, tuple[int, ...]]  # its extent, and each operand's stride


class Loop(NamedTuple):
    """The last axis, the columns, is contiguous in the output. Other operands are contiguous or constant
    along it, unless the primitive moves data. A GPU's copies of short rows choose other columns."""

    step: Step
    signature: Signature
    views: tuple[View, ...]  # the operands, in the signature's order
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


def flatten(step: Step) -> Loop:
    output = step.output.first(step.output.rank - 1) if step.writes_depth else step.output
    operands = step.operands
    views = tuple(operands.values())
    # Both zips stop before the depth.
    axes = list(zip(output.shape, zip(*(view.strides for view in views), strict=False), strict=False))
    if step.keeps_axes:
        axes = merge(axes[:-2]) + axes[-2:]
    else:
        axes = merge(sorted(axes, key=_output_stride, reverse=True))
        if not (axes and step.can_be_columns(_in_elements(axes[-1], operands))):
            axes.append((1, tuple(view.itemsize for view in views)))
    deep = [view for view in views if view.rank > output.rank]
    return Loop(
        step,
        signature_of(type(step), step.arithmetic, tuple(operands), tuple(view.dtype for view in views)),
        views,
        shape=tuple(extent for extent, _ in axes),
        strides=tuple(strides for _, strides in axes),
        depth=deep[0].shape[-1] if deep else 0,
        depth_strides=tuple(view.strides[-1] if view.rank > output.rank else 0 for view in views),
    )


def recast(loop: Loop, primitive: type[Step]) -> Loop:
    """The same step for another kernel."""
    return flatten(primitive(*structs.astuple(loop.step)))


def merge(axes: Iterable[Axis]) -> list[Axis]:
    """Drop axes of extent 1, and join neighbours that every operand walks as one."""
    merged: list[Axis] = []
    for extent, strides in axes:
        if extent == 1:
            continue
        if merged and merged[-1][1] == tuple(stride * extent for stride in strides):
            outer_extent, _ = merged.pop()
            extent *= outer_extent
        merged.append((extent, strides))
    return merged


def _output_stride(axis: Axis) -> int:
    _, strides = axis
    return abs(strides[0])


def _in_elements(axis: Axis, operands: dict[str, View]) -> dict[str, int]:
    _, strides = axis
    return {
        name: stride // view.itemsize for stride, (name, view) in zip(strides, operands.items(), strict=True)
    }
