"""Tensors between poisoned guard bands, and what a launch did to them."""

from functools import cache

import numpy as np
from msgspec import structs

from opconform.impl.device import Device, Needs
from opconform.reference import Expected, Problem, Tensor
from opconform.reference.dtypes import FLOAT, STORAGE, Array, bits, limits, repeated
from opconform.reference.operator import with_tensors

# Around outputs. It has no short period and no common value, so that any stray write differs from it.
_NOISE = (np.arange(1, 4100, dtype="u4") * np.uint32(2654435761) >> 24).astype("u1") % 239 + 3


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def honouring(problem: Problem, needs: Needs) -> Problem:
    """The problem with offsets and row padding grown to what the kernel needs."""
    if needs == Needs(overread=needs.overread):
        return problem

    def adjusted(tensor: Tensor) -> Tensor:
        start, row = (max(1, n // tensor.itemsize) for n in (needs.alignment, needs.row_alignment))
        pitch = _round_up(tensor.width + max(tensor.row_padding, needs.border), row)
        return structs.replace(
            tensor, offset=_round_up(tensor.offset, max(start, row)), row_padding=pitch - tensor.width
        )

    return with_tensors(problem, {name: adjusted(tensor) for name, tensor in problem.tensors.items()})


@cache
def _trap(dtype: str, launch: int) -> Array:
    """Around inputs: values that spoil any result. NaN can be dropped, so it takes turns with others."""
    values: list[float] = [6e4, -6e4] if launch else [np.nan]
    if dtype not in FLOAT:
        low, high = limits(dtype)
        values = [low + (dtype != "bool")] if launch else [high - 1]
    return np.resize(np.array(values, STORAGE[dtype]), 1024).view("u1")


def poison_for(expected: Expected) -> Array:
    """For each element, a value that is not accepted, so that leaving it unwritten shows."""
    low = expected.low
    if low.dtype.kind != "f":
        far = ~bits(low) ^ bits(np.array(0x2A, low.dtype))
        return np.asarray(far).view(low.dtype)
    quiet_nan = np.array(0x7E5A if low.itemsize == 2 else 0x7FC5A5A5, bits(low).dtype).view(low.dtype)
    is_nan = np.isnan(low)
    return np.where(is_nan, low.dtype.type(-12345), quiet_nan) if is_nan.any() else quiet_nan


class Guarded:
    """A tensor on a device. A fenced one has no band behind it, so that any access there is caught."""

    def __init__(
        self, device: Device, tensor: Tensor, needs: Needs, values: Array | int, is_output: bool, launch: int
    ) -> None:
        self.tensor, self._border, self.origin = tensor, needs.border * is_output, device.guard_bytes
        fenced = device.fences and launch > 0
        reach = tensor.span + needs.border * tensor.itemsize + needs.overread
        alignment = max(needs.alignment, needs.row_alignment, tensor.itemsize, device.fence_alignment)
        size = self.origin + _round_up(reach, alignment) + (0 if fenced else device.guard_bytes)
        self._before = repeated(_NOISE if is_output else _trap(tensor.dtype, launch), size)
        self.view(self._before)[...] = values
        self.buffer = device.allocate(self._before, self.origin, fenced)

    def view(self, image: Array) -> Array:
        return self.tensor.view(image[self.origin :])

    def changes(self, after: Array) -> Array:
        """The byte offsets, from the origin, at which `after` differs from what was uploaded."""
        if _same(self._before, after):
            return np.empty(0, int)
        return np.flatnonzero(self._before != after) - self.origin

    def strays(self, after: Array) -> Array:
        """As `changes`, but for the elements themselves and their border."""
        t = self.tensor
        if self._border and t.size:
            t = structs.replace(
                t, shape=(*t.shape[:-1], t.width + self._border), row_padding=t.row_padding - self._border
            )
        t.view(self._before[self.origin :])[...] = t.view(after[self.origin :])
        return self.changes(after)


def _same(a: Array, b: Array) -> bool:
    step = 1 << 20
    return all(a[i : i + step].tobytes() == b[i : i + step].tobytes() for i in range(0, a.size, step))
