"""A model's nodes and tensors, whatever its format."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from opconform.reference.dtypes import Array

from ..case import Case

MAX_CONSTANT = 1024  # elements: enough for any shape or attribute, and weights are never needed
QUANTIZED_AS = {"u8": "qasymm8", "s8": "qasymm8_signed"}  # by the type of the codes


class Uncovered(Exception):
    """Why a node gives no case."""


def need(holds: object, reason: str) -> None:
    if not holds:
        raise Uncovered(reason)


@dataclass(frozen=True)
class Value:
    """A tensor of the model. `dtype` may describe a type that no operator has, and is empty if unknown."""

    dtype: str = ""
    known_shape: tuple[int, ...] | None = None
    scale: float | None = None
    zero_point: int | None = None
    known_values: Array | None = None
    unfixed: frozenset[str] = frozenset()  # the symbolic extents that it depends on

    def _unknown(self, what: str) -> Uncovered:
        if self.unfixed:
            flags = " ".join(f"--dim {name}=N" for name in sorted(self.unfixed))
            return Uncovered(f"an extent is symbolic; fix it with {flags}")
        return Uncovered(f"{what} known only at run time")

    @property
    def shape(self) -> tuple[int, ...]:
        if self.known_shape is None:
            raise self._unknown("a shape is")
        return self.known_shape

    @property
    def values(self) -> Array:
        if self.known_values is None:
            raise self._unknown("an operand that must be constant is")
        return self.known_values

    @property
    def integers(self) -> list[int]:
        return [int(value) for value in self.values.flat]

    @property
    def integer(self) -> int:
        return int(self.values.item())

    def shaped(self, *shape: int) -> "Value":
        return replace(self, known_shape=shape)

    def transposed(self, *order: int) -> "Value":
        need(len(self.shape) == len(order), f"a tensor has rank {len(self.shape)}, not {len(order)}")
        return self.shaped(*(self.shape[axis] for axis in order))

    def as_indices(self) -> "Value":
        """Operators have only s32 indices."""
        return replace(self, dtype="s32") if self.dtype == "s64" else self


@dataclass(frozen=True)
class Node:
    name: str
    kind: str
    inputs: Sequence[Value | None]  # None for an optional one that is left out
    outputs: Sequence[Value]
    attrs: Mapping[str, Any]

    def __getitem__(self, position: int) -> Value:
        if (value := self.optional(position)) is None:
            raise Uncovered(f"its input {position} is missing")
        return value

    def optional(self, position: int) -> Value | None:
        return self.inputs[position] if position < len(self.inputs) else None

    @property
    def output(self) -> Value:
        return self.outputs[0]


Translate = Callable[[Node], Case | list[Case]]


@dataclass(frozen=True)
class Graph:
    nodes: Sequence[Node]
    mappings: Mapping[str, Translate]  # by the kind of node
    symbols: frozenset[str] = frozenset()  # the extents that --dim can fix
