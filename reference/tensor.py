"""The description of a tensor: its type, its shape and where it lies in a buffer."""

import math

import numpy as np
from msgspec import Struct

from .dtypes import QUANTIZED, STORAGE, Array, limits
from .errors import require, unknown

MAX_RANK = 6


class Tensor(Struct, frozen=True, omit_defaults=True):
    """A tensor without its values. `offset` and `row_padding` count elements."""

    dtype: str
    shape: tuple[int, ...]
    scale: float | None = None
    zero_point: int | None = None
    offset: int = 0
    row_padding: int = 0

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
    def quantization(self) -> tuple[float, int]:
        """Scale and zero point; (1, 0) for a type that has none."""
        return self.scale or 1.0, self.zero_point or 0

    @property
    def strides(self) -> tuple[int, ...]:
        """In bytes."""
        strides: tuple[int, ...] = ()
        step, padding = self.itemsize, self.row_padding
        for extent in reversed(self.shape):
            strides, step, padding = (step, *strides), step * (extent + padding), 0
        return strides

    @property
    def span(self) -> int:
        """Bytes from the start of the buffer to the end of the last element."""
        size = self.size
        gaps = (size // self.width - 1) * self.row_padding if size else 0
        return (self.offset + size + gaps) * self.itemsize

    def like(self, shape: tuple[int, ...]) -> "Tensor":
        """A dense tensor of the same type and quantization."""
        return Tensor(self.dtype, shape, self.scale, self.zero_point)

    def view(self, storage: Array) -> Array:
        """The tensor's elements within a buffer of bytes."""
        dtype = STORAGE[self.dtype]
        if not self.size:
            return np.empty(self.shape, dtype)
        return np.ndarray(self.shape, dtype, storage, self.offset * dtype.itemsize, self.strides)

    def check(self, name: str) -> None:
        """Raise `Invalid` unless some operator could take this tensor."""
        if self.dtype not in STORAGE:
            require(False, f"{name}: {unknown('dtype', self.dtype, STORAGE)}")
        require(self.rank <= MAX_RANK, f"{name}: rank must be at most {MAX_RANK}")
        require(min(self.shape, default=0) >= 0, f"{name}: extents must not be negative")
        require(min(self.offset, self.row_padding) >= 0, f"{name}: offset and padding must not be negative")
        if self.dtype not in QUANTIZED:
            plain = self.scale is None and self.zero_point is None
            require(plain, f"{name}: only a quantized tensor has a scale and a zero point")
            return
        low, high = limits(self.dtype)
        scale_fits = self.scale is not None and 2.0**-100 <= self.scale <= 2.0**100
        require(scale_fits, f"{name}: scale must be given, within 2^-100 .. 2^100")
        zero_fits = self.zero_point is not None and low <= self.zero_point <= high
        require(zero_fits, f"{name}: zero_point must be given, within {low} .. {high}")
