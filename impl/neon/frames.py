"""Packs a step as the frame that a scheduler walks: numba's on the host, or the agent's on a target."""

import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from opconform.reference.arithmetic import ceil_div
from opconform.reference.dtypes import Array

from ..lowering.ir.loop import MAX_AXES, MAX_OPERANDS, Loop
from .emit.tile import COLUMN_AXIS, FRAME, ROW_AXIS, frame_offset

COLUMN_GRANULE = 64  # elements, so that threads share no vector and no cache line of an aligned row
_WORDS = struct.Struct(f"{frame_offset('parameters') // 8}q")
_ADDRESSES = struct.Struct(f"{MAX_OPERANDS}q")  # which end the frame


class Compiled(NamedTuple):
    loop: Loop
    frame: bytes
    bytes_touched: int


def _split_axis(shape: tuple[int, ...], parts: int, column_granule: int) -> int:
    """The outermost axis that divides about evenly, or else the one with the most pieces."""
    pieces = (*shape[:-1], ceil_div(shape[-1], column_granule))
    even = (axis for axis, count in enumerate(pieces) if count % parts == 0 or count >= 8 * parts)
    return next(even, pieces.index(max(pieces)))


def frame(
    loop: Loop, function: int, parts: int, by_columns: bool = False, column_granule: int = COLUMN_GRANULE
) -> bytes:
    """A `FRAME`, up to the addresses. With `by_columns`, threads never divide the rows."""
    missing_axes = MAX_AXES - len(loop.shape)
    missing_operands = (0,) * (MAX_OPERANDS - len(loop.views))
    shape = (1,) * missing_axes + loop.shape
    axis = _split_axis(shape, parts, column_granule)
    if by_columns and axis == ROW_AXIS:
        axis = COLUMN_AXIS
    granule = column_granule if axis == COLUMN_AXIS else 1
    words = [function, parts, axis, granule, loop.depth, *shape]
    words += [0] * (missing_axes * MAX_OPERANDS)
    for strides in (*loop.strides, loop.depth_strides):
        words += strides + missing_operands
    parameters = loop.signature.pack_parameters(loop.step)
    assert len(parameters) <= FRAME["parameters"].itemsize
    return (_WORDS.pack(*words) + parameters).ljust(frame_offset("addresses"), b"\0")


def with_addresses(steps: list[Compiled], buffers: Mapping[str, Any]) -> Array:
    frames = bytearray()
    for step in steps:
        addresses = [buffers[view.buffer].address + view.offset for view in step.loop.views]
        frames += step.frame + _ADDRESSES.pack(*addresses, *[0] * (MAX_OPERANDS - len(addresses)))
    return np.frombuffer(frames, FRAME)
