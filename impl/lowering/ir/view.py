"""Strided views into named buffers."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from opconform.reference import Tensor

from .elements import ELEMENTS, RAW, Element


class View(NamedTuple):
    buffer: str
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # bytes, of any sign
    offset: int = 0  # bytes

    @staticmethod
    def of(name: str, tensor: Tensor) -> "View":
        return View(name, tensor.dtype, tensor.shape, tensor.strides, tensor.offset * tensor.itemsize)

    @staticmethod
    def dense(buffer: str, dtype: str, shape: Sequence[int]) -> "View":
        itemsize = ELEMENTS[dtype].itemsize
        strides = tuple(math.prod(shape[axis + 1 :]) * itemsize for axis in range(len(shape)))
        return View(buffer, dtype, tuple(shape), strides)

    @property
    def element(self) -> Element:
        return ELEMENTS[self.dtype]

    @property
    def itemsize(self) -> int:
        return ELEMENTS[self.dtype].itemsize

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    def raw(self) -> "View":
        """As integers of the same width, for data movement."""
        return self._replace(dtype=RAW[self.itemsize])

    def codes(self) -> "View":
        """Quantized codes as plain integers."""
        return self._replace(dtype=self.element.stored) if self.element.kind == "quantized" else self

    def restride(self, axis: int, start: int, *axes: tuple[int, int]) -> "View":
        """Replace an axis by any number of (extent, step) axes that count from its element `start`."""
        stride = self.strides[axis]
        return View(
            self.buffer,
            self.dtype,
            (*self.shape[:axis], *(extent for extent, _ in axes), *self.shape[axis + 1 :]),
            (*self.strides[:axis], *(step * stride for _, step in axes), *self.strides[axis + 1 :]),
            self.offset + start * stride,
        )

    def first(self, axis: int) -> "View":
        """The first element along an axis, without that axis."""
        return self.restride(axis, 0)

    def part(self, axis: int, start: int, extent: int, step: int = 1) -> "View":
        return self.restride(axis, start, (extent, step))

    def unfold(self, axis: int, *extents: int) -> "View":
        """Split an axis into several, the slowest first."""
        return self.restride(axis, 0, *((n, math.prod(extents[i + 1 :])) for i, n in enumerate(extents)))

    def insert(self, axis: int, *extents: int) -> "View":
        """New axes along which the data repeats."""
        shape = (*self.shape[:axis], *extents, *self.shape[axis:])
        strides = self.strides[:axis] + (0,) * len(extents) + self.strides[axis:]
        return self._replace(shape=shape, strides=strides)

    def permute(self, *order: int) -> "View":
        return self._replace(
            shape=tuple(self.shape[axis] for axis in order),
            strides=tuple(self.strides[axis] for axis in order),
        )

    def to_end(self, axis: int) -> "View":
        return self.permute(*range(axis), *range(axis + 1, self.rank), axis)

    def broadcast(self, shape: tuple[int, ...]) -> "View":
        if shape == self.shape:
            return self
        kept = (stride if extent != 1 else 0 for extent, stride in zip(self.shape, self.strides, strict=True))
        added = (0,) * (len(shape) - self.rank)
        return self._replace(shape=shape, strides=(*added, *kept))
