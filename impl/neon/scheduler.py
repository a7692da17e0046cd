"""Splits each step's window over threads, and walks a thread's part of it tile by tile.

Only this module is compiled as parallel code; it reaches the serial tile kernels by pointer.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from opconform.reference.dtypes import Array

from .emit.tile import COLUMN_AXIS, FRAME, ROW_AXIS
from .numba_cache import cached

# This starts numba's threads, which defines symbols that `execute` needs. numba 0.61 and 0.62 forget to do so
# when they load it from the cache.
numba.get_num_threads()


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
    """The start and the end of one thread's part of an axis."""
    extent = f.shape[axis]
    if axis != f.split_axis:
        return 0, extent
    pieces = (extent + f.granule - 1) // f.granule
    start = pieces * part // f.parts * f.granule
    end = pieces * (part + 1) // f.parts * f.granule
    return min(start, extent), min(end, extent)


@cached(numba.njit)
def _moved(at: tuple[int, ...], f: Any, axis: int, steps: int) -> tuple[int, int, int, int, int]:
    """The operands' addresses, so many steps along an axis."""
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
    top, bottom = _span(f, ROW_AXIS, part)
    left, right = _span(f, COLUMN_AXIS, part)
    if top == bottom or left == right:
        return
    window = (np.int64(frames.ctypes.data) + step * frames.itemsize, bottom - top, right - left)
    start = f.addresses
    corner = _moved((start[0], start[1], start[2], start[3], start[4]), f, ROW_AXIS, top)
    corner = _moved(corner, f, COLUMN_AXIS, left)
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
