"""Walks one thread's part of a step tile by tile, and calls the tile kernel by pointer."""

from typing import Any

import numba

from .emit.tile import COLUMN_AXIS, FRAME, ROW_AXIS
from .intrinsics import call, drain_streams, pointer
from .numba_cache import inner


@inner
def frame_at(address: int) -> Any:
    return numba.carray(pointer(address), 1, FRAME)[0]


@inner
def _span(f: Any, axis: int, part: int) -> tuple[int, int]:
    """The start and the end of one thread's part of an axis."""
    extent = f.shape[axis]
    if axis != f.split_axis:
        return 0, extent
    pieces = (extent + f.granule - 1) // f.granule
    start = pieces * part // f.parts * f.granule
    end = pieces * (part + 1) // f.parts * f.granule
    return min(start, extent), min(end, extent)


@inner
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


@inner
def run_part(address: int, part: int) -> None:
    f = frame_at(address)
    top, bottom = _span(f, ROW_AXIS, part)
    left, right = _span(f, COLUMN_AXIS, part)
    if top == bottom or left == right:
        return
    window = (address, bottom - top, right - left)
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
                        call(f.function, window + _moved(plane, f, 4, n))
    drain_streams()
