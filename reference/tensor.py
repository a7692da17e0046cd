"""The description of a tensor: its type, its shape and where it lies in a buffer."""

import math

import numpy as np
from msgspec import Struct

from .dtypes import QUANTIZED, STORAGE, Array, limits
from .errors import Invalid, require, unknown

MAX_RANK = 6


class Tensor(Struct, frozen=True, omit_defaults=True):
    """A tensor without its values. `offset` and `row_padding` count elements.

    `scale` may be a tuple with an entry for each index of `quantized_axis`, and then so may `zero_point`.
    """

    dtype: str
    shape: tuple[int, ...]
    scale: float | tuple[float, ...] | None = None
    zero_point: int | tuple[int, ...] | None = None
    offset: int = 0
    row_padding: int = 0
    quantized_axis: int | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return STORAGE[self.dtype].itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def width(self) -> int:
        return self.shape[-1] if self.shape else 1

    @property
    def dense(self) -> bool:
        return not self.offset and not self.row_padding

    @property
    def per_channel(self) -> bool:
        return isinstance(self.scale, tuple)

    @property
    def channel_axis(self) -> int | None:
        """`quantized_axis`, counted from the start."""
        return None if self.quantized_axis is None else self.quantized_axis % self.rank

    @property
    def quantization(self) -> tuple[float, int]:
        """The one scale and zero point; (1, 0) for a type that has none."""
        if isinstance(self.scale, tuple) or isinstance(self.zero_point, tuple):
            raise TypeError("the tensor has a scale for each channel; use `channel_quantization`")
        return self.scale or 1.0, self.zero_point or 0

    @property
    def channel_quantization(self) -> tuple[Array, Array]:
        """Scales and zero points, one or many, as arrays that broadcast against the tensor."""
        shape = [1] * self.rank
        scale, zero_point = (self.scale, self.zero_point) if self.per_channel else self.quantization
        if self.quantized_axis is not None:
            shape[self.quantized_axis] = self.shape[self.quantized_axis]
        scales = np.asarray(scale, "f8")
        return scales.reshape(shape), np.full(scales.size, zero_point).reshape(shape)

    @property
    def strides(self) -> tuple[int, ...]:
        """In bytes."""
        strides: tuple[int, ...] = ()
        step, padding = self.itemsize, self.row_padding
        for extent in reversed(self.shape):
            strides = (step, *strides)
            step *= extent + padding
            padding = 0  # only rows have any
        return strides

    @property
    def span(self) -> int:
        """Bytes from the start of the buffer to the end of the last element."""
        size = self.size
        gaps = (size // self.width - 1) * self.row_padding if size and self.row_padding else 0
        return (self.offset + size + gaps) * self.itemsize

    def like(self, shape: tuple[int, ...]) -> "Tensor":
        """A dense tensor of the same type and quantization."""
        return Tensor(self.dtype, shape, self.scale, self.zero_point, quantized_axis=self.quantized_axis)

    def view(self, storage: Array) -> Array:
        """The tensor's elements within a buffer of bytes."""
        dtype = STORAGE[self.dtype]
        if not self.size:
            return np.empty(self.shape, dtype)
        strides = self.strides if self.row_padding else None
        return np.ndarray(self.shape, dtype, storage, self.offset * dtype.itemsize, strides)

    def check(self, name: str) -> None:
        """Raise `Invalid` unless some operator could take this tensor."""
        if self.dtype not in STORAGE:
            raise Invalid(f"{name}: {unknown('dtype', self.dtype, STORAGE)}")
        if self.rank > MAX_RANK:
            raise Invalid(f"{name}: rank must be at most {MAX_RANK}")
        if self.shape and min(self.shape) < 0:
            raise Invalid(f"{name}: extents must not be negative")
        if self.offset < 0 or self.row_padding < 0:
            raise Invalid(f"{name}: offset and padding must not be negative")
        if self.dtype in QUANTIZED:
            self._check_quantization(name)
        elif not (self.scale is None and self.zero_point is None and self.quantized_axis is None):
            raise Invalid(f"{name}: only a quantized tensor has a scale and a zero point")

    def _check_quantization(self, name: str) -> None:
        scales = self.scale if isinstance(self.scale, tuple) else (self.scale or 0.0,)
        zero_points = self.zero_point if isinstance(self.zero_point, tuple) else (self.zero_point,)
        if self.per_channel:
            axis = self.quantized_axis
            if axis is None or not -self.rank <= axis < self.rank:
                raise Invalid(f"{name}: a list of scales needs a quantized_axis among the tensor's axes")
            channels = self.shape[axis]
            require(len(scales) == channels, f"{name}: quantized_axis {axis} needs {channels} scales")
            require(len(zero_points) in (1, channels), f"{name}: there must be 1 or {channels} zero points")
            scales = tuple(scale for scale in scales if scale != 0)  # a dead channel has scale 0
        else:
            single = self.quantized_axis is None and not isinstance(self.zero_point, tuple)
            require(single, f"{name}: a quantized_axis, or a list of zero points, needs a list of scales")
        low, high = limits(self.dtype)
        scales_fit = all(2.0**-100 <= scale <= 2.0**100 for scale in scales)
        require(scales_fit, f"{name}: scale must be given, within 2^-100 .. 2^100")
        zero_points_fit = all(zero is not None and low <= zero <= high for zero in zero_points)
        require(zero_points_fit, f"{name}: zero_point must be given, within {low} .. {high}")
