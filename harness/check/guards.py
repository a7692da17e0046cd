"""Tensors between poisoned guard bands, and what a launch did to them."""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from msgspec import structs

from opconform.impl.device import Device, Needs
from opconform.impl.host import c_library
from opconform.reference import Expected, Tensor
from opconform.reference.arithmetic import round_up
from opconform.reference.dtypes import (
    DTYPES,
    Array,
    bits,
    comparable,
    float_info,
    fresh_bytes,
    is_float,
    limits,
    repeated,
)

# Around outputs. It has no short period and no common value, so that any stray write differs from it.
_NOISE = (np.arange(1, 4100, dtype="u4") * np.uint32(2654435761) >> 24).astype("u1") % 239 + 3
_NOWHERE = np.empty(0, int)
_HUGE = 6e4  # every float type holds it
_FEW_BYTES = 1 << 16  # which are copied in less time than it takes to avoid that


@cache
def _trap(dtype: str, first_launch: bool) -> Array:
    """Around inputs: values that spoil any result. A maximum can drop NaN, so later launches get numbers."""
    values: list[float]
    if DTYPES[dtype].kind == "float":
        values = [np.nan] if first_launch else [_HUGE, -_HUGE]
    elif first_launch:
        values = [limits(dtype)[1] - 1]
    else:
        values = [0 if dtype == "bool" else limits(dtype)[0] + 1]
    return np.resize(np.array(values, DTYPES[dtype].storage), 1024).view("u1")


@cache
def _marked_nan(storage: np.dtype[Any]) -> Array:
    """A quiet NaN with a payload that no arithmetic produces."""
    plain = bits(np.array(np.nan, storage))
    payload = 0x5A5A5A5A % 2 ** (float_info(storage).nmant - 1)
    return np.array(int(plain) | payload, plain.dtype).view(storage)


def poison_for(expected: Expected) -> Array:
    """For each element, a value that is not accepted, so that leaving it unwritten shows."""
    low = expected.low
    if not is_float(low):
        # Most bits differ, but not all: a kernel's own mistake could be the plain complement.
        far = ~bits(low) ^ bits(np.array(0x2A, low.dtype))
        return np.asarray(far).view(low.dtype)
    nan_is_right = np.isnan(comparable(low))
    if not nan_is_right.any():
        return _marked_nan(low.dtype)
    return np.where(nan_is_right, np.array(-12345, low.dtype), _marked_nan(low.dtype))


class Guarded:
    """A tensor on a device, in launch number `launch` of its case.

    After the first launch it is fenced, where the device can: a protected page replaces the band behind
    it, so that even a read there is caught. The elements in `holes` get no value, and are left as
    the band is. So are `spare` more bytes behind the tensor.
    """

    def __init__(
        self,
        device: Device,
        tensor: Tensor,
        needs: Needs,
        values: Array | int,
        is_output: bool,
        launch: int,
        *,
        holes: Array | None = None,
        spare: int = 0,
    ) -> None:
        self.tensor = tensor
        self.origin = device.guard_bytes
        self.writable_border = needs.border if is_output or needs.writes_input_border else 0
        fenced = device.fences and launch > 0
        alignment = max(needs.alignment, needs.row_alignment, tensor.itemsize, device.fence_alignment)
        size = self.origin + round_up(needs.reach(tensor) + spare, alignment)
        size += 0 if fenced else device.guard_bytes
        band = _NOISE if is_output else _trap(tensor.dtype, launch == 0)
        if size > _FEW_BYTES and tensor.dense and holes is None:  # the elements need no band under them
            self._before, end = fresh_bytes(size), self.origin + tensor.span
            self._before[: self.origin] = repeated(band, self.origin)
            self._before[end:] = repeated(band, size - end)
        else:
            self._before = repeated(band, size)
        self.uploaded = self.view(self._before)  # the elements before the launch, until `strays` is called
        if holes is not None:
            values = np.where(holes, self.uploaded, values)
        self.uploaded[...] = values
        self.buffer = device.allocate(self._before, self.origin, fenced)

    def view(self, image: Array) -> Array:
        return self.tensor.view(image[self.origin :])

    def changes(self, after: Array) -> Array:
        """The byte offsets, from the origin, at which `after` differs from what was uploaded, other than
        in a border that may be written."""
        if self.writable_border:
            self._writable(self._before)[..., self.tensor.width :] = self._writable(after)[
                ..., self.tensor.width :
            ]
        if _same(self._before, after):
            return _NOWHERE
        return np.flatnonzero(self._before != after) - self.origin

    def strays(self, after: Array) -> Array:
        """As `changes`, leaving out the elements themselves."""
        if self.tensor.dense and after.size > _FEW_BYTES:  # then only the two bands need be looked at
            bands = slice(self.origin), slice(self.origin + self.tensor.span, None)
            if all(_same(self._before[band], after[band]) for band in bands):
                return _NOWHERE
        self.uploaded[...] = self.view(after)
        return self.changes(after)

    def _writable(self, image: Array) -> Array:
        """The elements with their border."""
        writable, border = self.tensor, self.writable_border
        if writable.size:
            shape = (*writable.shape[:-1], writable.width + border)
            writable = structs.replace(writable, shape=shape, row_padding=writable.row_padding - border)
        return np.atleast_1d(writable.view(image[self.origin :]))


def _same(a: Array, b: Array) -> bool:
    if a.size <= _FEW_BYTES or a.size != b.size:
        return a.tobytes() == b.tobytes()
    a, b = np.ascontiguousarray(a), np.ascontiguousarray(b)
    return not c_library().memcmp(a.ctypes, b.ctypes, ctypes.c_size_t(a.size))
