"""Slicing, padding and splitting, as strided copies."""

import math
from itertools import product

import numpy as np

from opconform.reference.dtypes import STORAGE, limits

from ..ir.program import Lowering, Program
from ..ir.view import View


def _bound(value: int, extent: int, step: int) -> int:
    """Where a slice starts or stops: counted from the end if negative, then kept next to the axis."""
    if value < 0:
        value += extent
    if step > 0:
        return min(max(value, 0), extent)
    return min(max(value, -1), extent - 1)


def strided_slice(p: Program) -> None:
    def is_set(mask: str, entry: int) -> bool:
        return bool(p.attrs[mask] >> entry & 1)

    source, axis = p["input"], 0
    entries = list(zip(p.attrs["begin"], p.attrs["end"], p.attrs["strides"], strict=True))
    for i, (begin, end, step) in enumerate(entries):
        if is_set("ellipsis_mask", i):
            later_axes = [j for j in range(i + 1, len(entries)) if not is_set("new_axis_mask", j)]
            axis = source.rank - len(later_axes)
        elif is_set("new_axis_mask", i):
            source = source.insert(axis, 1)
            axis += 1
        elif is_set("shrink_axis_mask", i):
            source = source.restride(axis, begin % source.shape[axis])
        else:
            extent = source.shape[axis]
            first, past = (0, extent) if step > 0 else (extent - 1, -1)
            start = first if is_set("begin_mask", i) else _bound(begin, extent, step)
            stop = past if is_set("end_mask", i) else _bound(end, extent, step)
            source = source.part(axis, start, len(range(start, stop, step)), step)
            axis += 1
    p.copy(p["output"], source)


def filler(p: Program, value: float) -> View:
    """A scalar of the output's type, made while configuring."""
    output = p["output"].element
    storage = STORAGE[output.name]
    with np.errstate(over="ignore"):
        single = np.float32(value)
        if output.kind == "float":
            return p.constant(output.name, np.array(single).astype(storage))
    scale, zero_point = p.problem["output"].quantization
    if output.kind == "bool":
        value = int(single != 0)
    elif output.kind == "quantized":
        value = np.rint(float(single) / scale) + zero_point
    low, high = limits(output.name)
    code = zero_point if math.isnan(value) else int(min(max(value, low), high))
    return p.constant(output.name, np.array(code, storage))


def _mirrored_from_input(p: Program, skipped: int) -> None:
    """In more pieces, but none reads another, so that a GPU can copy them all at once."""

    def pieces(extent: int, before: int, after: int) -> list[tuple[int, int, int, int]]:
        """Each is its start in the output, its start in the input, its extent, and the input's step."""
        borders = [(0, before - 1 + skipped, before, -1), (before + extent, extent - 1 - skipped, after, -1)]
        return [(before, 0, extent, 1), *(border for border in borders if border[2])]

    axes = (
        pieces(extent, *margins)
        for extent, margins in zip(p["input"].shape, p.attrs["paddings"], strict=True)
    )
    for box in product(*axes):
        target, source = p["output"], p["input"]
        for axis, (start, origin, extent, step) in enumerate(box):
            target, source = target.part(axis, start, extent), source.part(axis, origin, extent, step)
        p.copy(target, source)


def pad(p: Program) -> None:
    source, paddings, mode = p["input"], p.attrs["paddings"], p.attrs["mode"]
    skipped = 1 if mode == "reflect" else 0  # a reflection does not repeat the edge
    if p.device.gpu and mode != "constant" and sum(map(any, paddings)) <= 2:
        _mirrored_from_input(p, skipped)
        return
    # Each slab is whole along the axes before its own, and has the input's extent along the others.
    slabs = [p["output"]]
    for axis in reversed(range(source.rank)):
        before, _ = paddings[axis]
        slabs.append(slabs[-1].part(axis, before, source.shape[axis]))
    p.copy(slabs.pop(), source)
    value = filler(p, p.attrs["value"])
    for axis, (before, after) in enumerate(paddings):
        slab = slabs.pop()
        end = before + source.shape[axis]
        borders = ((0, before, 2 * before - 1 + skipped), (end, after, end - 1 - skipped))
        for start, extent, mirror in borders:
            content = value if mode == "constant" else slab.part(axis, mirror, extent, -1)
            p.copy(slab.part(axis, start, extent), content)


def split(p: Program) -> None:
    axis = p.attrs["axis"] % p["input"].rank
    start = 0
    for name in p.problem.outputs:
        extent = p[name].shape[axis]
        p.copy(p[name], p["input"].part(axis, start, extent))
        start += extent


LOWERINGS: dict[str, Lowering] = {"strided_slice": strided_slice, "pad": pad, "split": split}
