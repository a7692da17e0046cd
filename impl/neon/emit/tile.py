"""What a tile kernel is given: a block of rows and columns, and the frame that describes its step."""

import copy
from typing import NamedTuple

import numpy as np

from ...lowering.ir.elements import Element
from ...lowering.ir.expression import Expr
from ...lowering.ir.loop import MAX_AXES, MAX_OPERANDS
from ...lowering.ir.signature import Signature
from .control import when
from .conversions import narrowed, widened
from .memory import AHEAD, LINE, load, prefetch, stack, store
from .printer import emit
from .vector import Value, where

LANES = 16  # one AVX-512 register of f32, or four of NEON
ROW_AXIS, COLUMN_AXIS = MAX_AXES - 2, MAX_AXES - 1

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
        ("parameters", "i8", 10),  # as the signature packs them
        ("addresses", "i8", MAX_OPERANDS),
    ]
)


def frame_offset(field: str) -> int:
    assert FRAME.fields
    return FRAME.fields[field][1]


class Variant(NamedTuple):
    """All that is fixed when a tile kernel is compiled."""

    kernel: str
    signature: Signature
    stream: bool = False  # whether its tensors outgrow the cache, so that it fetches ahead or writes past it

    @property
    def name(self) -> str:
        name = self.signature.name
        if self.kernel != self.signature.primitive.name:
            name = f"{self.kernel}-{name}"
        return f"{name}-stream" if self.stream else name


class Operand(NamedTuple):
    """One operand within the tile. Strides are in bytes."""

    element: Element
    address: Value
    row_stride: Value
    column_stride: Value
    depth_stride: Value
    origin: Value  # the address of the step's first element, in whichever tile it lies

    @property
    def itemsize(self) -> int:
        return self.element.itemsize

    def row(self, y: Value) -> Value:
        return self.address + y * self.row_stride

    def load(self, address: Value, lanes: int = 1, count: Value | None = None) -> Value:
        """In the stored type."""
        return load(address, self.element.stored, lanes, count)

    def read(self, address: Value, lanes: int = 1, count: Value | None = None) -> Value:
        """In the register type."""
        return widened(self.load(address, lanes, count), self.element)


class Tile:
    """`tile[name]` is the step's operand of that name."""

    def __init__(
        self, variant: Variant, frame: Value, rows: Value, columns: Value, *addresses: Value
    ) -> None:
        def word(field: str, index: int = 0) -> Value:
            return load(frame + (frame_offset(field) + 8 * index), "s64")

        self.signature = variant.signature
        self.stream = variant.stream
        self.rows = rows
        self.columns = columns
        self.depth = word("depth")
        self.operands = {
            name: Operand(
                element,
                addresses[i],
                row_stride=word("strides", ROW_AXIS * MAX_OPERANDS + i),
                column_stride=word("strides", COLUMN_AXIS * MAX_OPERANDS + i),
                depth_stride=word("depth_strides", i),
                origin=word("addresses", i),
            )
            for i, (name, element) in enumerate(self.signature.elements.items())
        }
        self.parameters = {
            name: load(frame + (frame_offset("parameters") + offset), type)
            for name, type, offset in self.signature.parameters
        }

    def part(self, first_column: Value, columns: Value) -> "Tile":
        part = copy.copy(self)
        part.columns = columns
        part.operands = {
            name: operand._replace(address=operand.address + first_column * operand.column_stride)
            for name, operand in self.operands.items()
        }
        return part

    def __getitem__(self, name: str) -> Operand:
        return self.operands[name]

    def evaluate(self, expression: Expr, **variables: Value) -> Value:
        return emit(expression, self.parameters | variables)

    def for_output(self, value: Value) -> Value:
        """From the output's register type to its stored type."""
        return narrowed(value, self["output"].element, self.signature.rounds)


class RowReader:
    """An operand along one row. One that is constant is spread over a spare vector, so reads never branch."""

    def __init__(self, operand: Operand, y: Value, lanes: int, prefetches: bool = False) -> None:
        self._operand = operand
        self._lanes = lanes
        self._prefetches = prefetches
        spare = stack(lanes * operand.itemsize)
        is_constant = operand.column_stride.equals(0)
        row = operand.row(y)
        with when(is_constant):
            store(spare, operand.load(row).splat(lanes))
        self._address = where(is_constant, spare, row)

    def read(self, position: Value, count: Value | None) -> Value:
        address = self._address + position * self._operand.column_stride
        if self._prefetches:
            for line in range(0, self._lanes * self._operand.itemsize, LINE):
                prefetch(address + (AHEAD + line))
        return self._operand.read(address, self._lanes, count)
