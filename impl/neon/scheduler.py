"""Splits each step's window over threads, and walks a thread's part of it tile by tile.

Only this module is compiled as parallel code; it reaches the serial tile kernels by pointer.
"""

import struct
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from opconform.reference.dtypes import Array
from opconform.reference.rounding import f32

from ..lowering.loop import MAX_AXES, MAX_OPERANDS, MAX_PARAMETERS, Loop
from .compiler import cached
from .tile import FRAME

COLUMN_GRANULE = 64  # elements, so that threads share no vector and no cache line of an aligned row
_PACKED = struct.Struct(f"{FRAME.fields['floats'][1] // 8}q{MAX_PARAMETERS}f{8 * MAX_OPERANDS}x")  # type: ignore[index]


def _split_axis(shape: tuple[int, ...], parts: int) -> int:
    """The outermost axis that divides about evenly, or else the one with the most pieces."""
    pieces = (*shape[:-1], -(-shape[-1] // COLUMN_GRANULE))
    even = (axis for axis, count in enumerate(pieces) if count % parts == 0 or count >= 8 * parts)
    return next(even, pieces.index(max(pieces)))


def frame(loop: Loop, function: int, parts: int, by_columns: bool = False) -> bytes:
    """A `FRAME`, without the addresses."""
    missing = MAX_AXES - len(loop.shape)
    shape, spare = (1,) * missing + loop.shape, (0,) * (MAX_OPERANDS - len(loop.depth_strides))
    axis = MAX_AXES - 1 if by_columns else _split_axis(shape, parts)
    words = [function, parts, axis, COLUMN_GRANULE if axis == MAX_AXES - 1 else 1, loop.depth, *shape]
    words += [0] * (missing * MAX_OPERANDS)
    for strides in (*loop.strides, loop.depth_strides):
        words += strides + spare
    ints, floats = (
        values + (0,) * (MAX_PARAMETERS - len(values)) for values in (loop.step.ints, loop.step.floats)
    )
    return _PACKED.pack(*words, *ints, *(value and f32(value) for value in floats))


@intrinsic  # type: ignore[untyped-decorator]
def _call(typing_context: Any, function: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        unpacked = [builder.extract_value(values[1], i) for i in range(len(arguments))]
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in unpacked])
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), unpacked)
        return context.get_dummy_value()

    return types.void(function, arguments), generate


@intrinsic  # type: ignore[untyped-decorator]
def _drain_streams(typing_context: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.fence("seq_cst")
        return context.get_dummy_value()

    return types.void(), generate


@cached(numba.njit)
def _span(f: Any, axis: int, part: int) -> tuple[int, int]:
    extent = f.shape[axis]
    if axis != f.split_axis:
        return 0, extent
    pieces = (extent + f.granule - 1) // f.granule
    return min(pieces * part // f.parts * f.granule, extent), min(
        pieces * (part + 1) // f.parts * f.granule, extent
    )


@cached(numba.njit)
def _moved(at: tuple[int, ...], f: Any, axis: int, steps: int) -> tuple[int, int, int, int, int]:
    by = f.strides[axis]
    return (
        at[0] + steps * by[0],
        at[1] + steps * by[1],
        at[2] + steps * by[2],
        at[3] + steps * by[3],
        at[4] + steps * by[4],
    )


@cached(numba.njit)
def _run_part(frames: Any, step: int, part: int) -> None:
    f = frames[step]
    (top, bottom), (left, right) = _span(f, 5, part), _span(f, 6, part)
    if top == bottom or left == right:
        return
    window = (np.int64(frames.ctypes.data) + step * frames.itemsize, bottom - top, right - left)
    start = f.addresses
    corner = _moved(_moved((start[0], start[1], start[2], start[3], start[4]), f, 5, top), f, 6, left)
    spans = _span(f, 0, part), _span(f, 1, part), _span(f, 2, part), _span(f, 3, part), _span(f, 4, part)
    for i in range(*spans[0]):
        for j in range(*spans[1]):
            for k in range(*spans[2]):
                for m in range(*spans[3]):
                    plane = _moved(_moved(_moved(_moved(corner, f, 0, i), f, 1, j), f, 2, k), f, 3, m)
                    for n in range(*spans[4]):
                        _call(f.function, window + _moved(plane, f, 4, n))
    _drain_streams()


@cached(numba.njit, parallel=True)
def _run_parts(frames: Any, step: int) -> None:
    for part in numba.prange(frames[step].parts):
        _run_part(frames, step, np.int64(part))


@cached(numba.njit, types.void(numba.from_dtype(FRAME)[::1]), nogil=True)
def execute(frames: Array) -> None:
    for step in range(len(frames)):
        if frames[step].parts > 1:
            _run_parts(frames, step)
        else:
            _run_part(frames, step, np.int64(0))
