"""Renders the OpenCL C of one kernel variant."""

import math
from functools import cache
from pathlib import Path
from typing import NamedTuple

import jinja2

from opconform.reference.dtypes import FLOAT, QUANTIZED, limits

from ..lowering.loop import MAX_AXES
from ..lowering.reducing import accumulator
from ..lowering.view import CODES, ITEMSIZE

KERNELS = Path(__file__).parent / "kernels"
MOVEMENT = ("copy", "gather")
COLUMN_SLOTS = 256  # vectors of accumulators that a work-item of a CPU keeps
_C_TYPES = {"u8": "uchar", "s8": "char", "u16": "ushort", "s16": "short", "u32": "uint", "s32": "int"}
_C_TYPES |= {"s64": "long", "f16": "half", "f32": "float"}
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(KERNELS),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)


class Operand(NamedTuple):
    dtype: str

    @property
    def size(self) -> int:
        return ITEMSIZE[self.dtype]

    @property
    def stored(self) -> str:
        return _C_TYPES[CODES.get(self.dtype, self.dtype)]

    @property
    def bits(self) -> str:
        return _C_TYPES[f"u{8 * self.size}"]

    @property
    def register(self) -> str:
        """The type that arithmetic uses."""
        return "float" if self.dtype in FLOAT else self.stored if self.size >= 4 else "int"

    @property
    def quantized(self) -> bool:
        return self.dtype in QUANTIZED

    @property
    def limits(self) -> tuple[int, int]:
        return limits(self.dtype)


class Variant(NamedTuple):
    """All that is fixed when a kernel is built.

    On a GPU, neighbouring work-items take neighbouring aligned vectors, `batch` of them in flight each.
    On a CPU, each takes a long run of unaligned ones. `width` is at most 8: on some CPUs the 16-wide
    built-ins of PoCL 3.0 hang.
    """

    primitive: str
    formula: str
    dtypes: tuple[str, ...]
    gpu: bool
    group: int
    width: int
    batch: int

    @property
    def name(self) -> str:
        return "-".join(filter(None, (self.primitive, self.formula, *self.dtypes)))

    @property
    def lanes(self) -> int:
        """Elements in a vector. Movement takes as many as fill `width` words, or one 16-byte load."""
        if self.primitive in MOVEMENT:
            return (16 if self.gpu else 4 * self.width) // ITEMSIZE[self.dtypes[0]]
        return self.width

    @property
    def tail_batch(self) -> int:
        """Scalars in flight, which stand in for the vectors where rows are strided or unaligned."""
        return min(4 * self.batch, 16) if self.gpu else 1

    @property
    def one_turn(self) -> bool:
        """Whether a row has so many work-items that none needs a loop."""
        return self.gpu and self.primitive in ("map", "columns", "fold", *MOVEMENT)

    @property
    def rounds(self) -> bool:
        """Whether a result can lie between two f16 values."""
        exact_cast = self.formula == "cast" and self.dtypes[1] in ("bool", "u8", "s8", "f16")
        return not exact_cast and self.formula not in ("neg", "min", "max")

    @property
    def side(self) -> int:
        """A matrix product's work-group is four squares with this side."""
        return 1 << (math.isqrt(min(max(self.group // 4, 1), 64)).bit_length() - 1)


@cache
def render(variant: Variant) -> str:
    template = "copy" if variant.primitive in MOVEMENT else variant.primitive
    return _TEMPLATES.get_template(f"{template}.cl").render(
        variant._asdict() | {"batch": variant.batch if variant.gpu else 1},
        operands=[Operand(dtype) for dtype in variant.dtypes],
        accumulator=_C_TYPES[accumulator(variant.formula, variant.dtypes[1])],
        tail_batch=variant.tail_batch,
        lanes=variant.lanes,
        one_turn=variant.one_turn,
        rounds=variant.rounds,
        side=variant.side,
        slots=1 if variant.gpu else COLUMN_SLOTS,
        max_axes=MAX_AXES,
    )
