"""What a tile kernel is given: a block of rows and columns, and the frame that describes its step."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from ..lowering.loop import MAX_AXES, MAX_OPERANDS, MAX_PARAMETERS
from ..lowering.view import ITEMSIZE
from .control import loop, when
from .conversions import read, storage
from .memory import AHEAD, LINE, load, prefetch, stack, store
from .vector import Value, where

LANES = 16  # as in the original NEON kernels: one AVX-512 register of f32, or four of NEON

FRAME = np.dtype(
    [
        ("function", "i8"),
        ("parts", "i8"),  # how many threads share the step
        ("split_axis", "i8"),
        ("granule", "i8"),  # of the split
        ("depth", "i8"),
        ("shape", "i8", MAX_AXES),
        ("strides", "i8", (MAX_AXES, MAX_OPERANDS)),
        ("depth_strides", "i8", MAX_OPERANDS),
        ("ints", "i8", MAX_PARAMETERS),
        ("floats", "f4", MAX_PARAMETERS),
        ("addresses", "i8", MAX_OPERANDS),
    ]
)


class Variant(NamedTuple):
    """All that is fixed when a tile kernel is compiled."""

    primitive: str
    formula: str
    option: str  # "stream" to write past the cache, "row" for a product of one row
    dtypes: tuple[str, ...]

    @property
    def name(self) -> str:
        return "-".join((self.primitive, self.formula, self.option, *self.dtypes))

    @staticmethod
    def named(name: str) -> "Variant":
        primitive, formula, option, *dtypes = name.split("-")
        return Variant(primitive, formula, option, tuple(dtypes))


class Tile:
    def __init__(
        self, variant: Variant, frame: Value, rows: Value, columns: Value, *addresses: Value
    ) -> None:
        def field(name: str, count: int, first: int = 0, dtype: str = "s64") -> list[Value]:
            start = frame + FRAME.fields[name][1]  # type: ignore[index]
            return [load(start + (first + i) * ITEMSIZE[dtype], dtype) for i in range(count)]

        operands = len(variant.dtypes)
        self.formula, self.option, self.dtypes = variant.formula, variant.option, variant.dtypes
        self.stream = variant.option == "stream"
        self.sizes = [ITEMSIZE[dtype] for dtype in self.dtypes]
        self.rows, self.columns, self.addresses = rows, columns, addresses[:operands]
        self.row_strides = field("strides", operands, (MAX_AXES - 2) * MAX_OPERANDS)
        self.column_strides = field("strides", operands, (MAX_AXES - 1) * MAX_OPERANDS)
        (self.depth,), self.depth_strides = field("depth", 1), field("depth_strides", operands)
        self.longs, self.floats = field("ints", MAX_PARAMETERS), field("floats", MAX_PARAMETERS, dtype="f32")
        self.ints = [value.to("s32") for value in self.longs]
        self.row: Value

    @contextmanager
    def each_row(self) -> Iterator[list[Value]]:
        """Yields the address of each operand's row."""
        with loop(0, self.rows) as self.row:
            yield [
                start + self.row * stride
                for start, stride in zip(self.addresses, self.row_strides, strict=True)
            ]


class RowReader:
    """An operand along one row. One that is constant is spread over a spare vector, so reads never branch."""

    def __init__(self, tile: Tile, operand: int, address: Value, lanes: int) -> None:
        self._dtype, self._lanes, self._stride = tile.dtypes[operand], lanes, tile.column_strides[operand]
        self._prefetched = range(AHEAD, AHEAD + lanes * tile.sizes[operand] * tile.stream, LINE)
        spare, is_constant = stack(lanes * tile.sizes[operand]), self._stride.equals(0)
        with when(is_constant):
            store(spare, load(address, storage(self._dtype)).splat(lanes))
        self._address = where(is_constant, spare, address)

    def read(self, position: Value, count: Value | None) -> Value:
        address = self._address + position * self._stride
        for offset in self._prefetched:
            prefetch(address + offset)
        return read(address, self._dtype, self._lanes, count)
