"""Scalars and vectors of the code being emitted, with Python's operators."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import cache
from typing import Any

from llvmlite import ir
from numba.core.cgutils import get_or_insert_function

from ...lowering.ir.elements import bit_width

BUILDER: ContextVar[Any] = ContextVar("builder")
_FLOATS = {"f16": ir.HalfType(), "f32": ir.FloatType(), "f64": ir.DoubleType()}
_FLOAT_AND_INTEGER = {"fs": "fptosi", "fu": "fptoui", "sf": "sitofp", "uf": "uitofp"}


def llvm_type(dtype: str, lanes: int = 1) -> Any:
    """Types are named like dtypes: f32, s8, u16; "u1" is a mask."""
    element = _FLOATS.get(dtype) or ir.IntType(bit_width(dtype))
    return element if lanes == 1 else ir.VectorType(element, lanes)


# llvmlite makes and prints an object for each lane of a constant, so these are shared.
@cache
def _order(lanes: tuple[int, ...]) -> Any:
    return ir.Constant(llvm_type("s32", len(lanes)), list(lanes))


@cache
def _constant(number: float, dtype: str, lanes: int, sign: float) -> Any:
    """`sign` keeps the two zeros apart."""
    return ir.Constant(llvm_type(dtype, lanes), number if lanes == 1 else [number] * lanes)


def _binary(floating: str, signed: str, unsigned: str = "") -> Callable[[Value, Operand], Value]:
    def operate(self: Value, other: Operand) -> Value:
        a, b = alike(self, other)
        name = {"f": floating, "s": signed, "u": unsigned or signed}[a.dtype[0]]
        return Value(getattr(BUILDER.get(), name)(a.ir, b.ir), a.dtype)

    return operate


def _comparison(symbol: str) -> Callable[[Value, Operand], Value]:
    def compare(self: Value, other: Operand) -> Value:
        a, b = alike(self, other)
        floating = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"
        name = {"f": floating, "s": "icmp_signed", "u": "icmp_unsigned"}[a.dtype[0]]
        return Value(getattr(BUILDER.get(), name)(symbol, a.ir, b.ir), "u1")

    return compare


def _conversion(source: str, target: str) -> str:
    """The name of the instruction, or nothing if the bits stay as they are."""
    kinds = source[0] + target[0]
    if kinds in _FLOAT_AND_INTEGER:
        return _FLOAT_AND_INTEGER[kinds]
    if bit_width(target) < bit_width(source):
        return "fptrunc" if kinds == "ff" else "trunc"
    if bit_width(target) > bit_width(source):
        return {"f": "fpext", "s": "sext", "u": "zext"}[source[0]]
    return ""


class Value:
    def __init__(self, value: Any, dtype: str) -> None:
        self.ir = value
        self.dtype = dtype

    @property
    def lanes(self) -> int:
        return int(getattr(self.ir.type, "count", 1))

    __add__, __sub__, __mul__ = _binary("fadd", "add"), _binary("fsub", "sub"), _binary("fmul", "mul")
    __truediv__, __floordiv__ = _binary("fdiv", ""), _binary("", "sdiv", "udiv")
    __and__, __or__, __xor__ = _binary("", "and_"), _binary("", "or_"), _binary("", "xor")
    __lshift__, __rshift__ = _binary("", "shl"), _binary("", "ashr", "lshr")
    __lt__, __le__, __gt__, __ge__ = _comparison("<"), _comparison("<="), _comparison(">"), _comparison(">=")
    equals, differs = _comparison("=="), _comparison("!=")

    def __neg__(self) -> Value:
        builder = BUILDER.get()
        return Value(builder.fneg(self.ir) if self.dtype[0] == "f" else builder.neg(self.ir), self.dtype)

    def is_nan(self) -> Value:
        return self.differs(self)

    def any(self) -> Value:
        """Of a mask."""
        return self.view(f"u{self.lanes}").differs(0)

    def to(self, dtype: str) -> Value:
        """Converted as C would: integers wrap, and a float must be in range for an integer."""
        instruction = _conversion(self.dtype, dtype)
        if not instruction:
            return Value(self.ir, dtype)
        return Value(getattr(BUILDER.get(), instruction)(self.ir, llvm_type(dtype, self.lanes)), dtype)

    def view(self, dtype: str) -> Value:
        """The same bits as another type."""
        lanes = self.lanes * bit_width(self.dtype) // bit_width(dtype)
        return Value(BUILDER.get().bitcast(self.ir, llvm_type(dtype, lanes)), dtype)

    def splat(self, lanes: int) -> Value:
        if self.lanes == lanes:
            return self
        if isinstance(self.ir, ir.Constant):
            return constant(self.ir.constant, self.dtype, lanes)
        blank = ir.Constant(llvm_type(self.dtype, lanes), ir.Undefined)
        first = BUILDER.get().insert_element(blank, self.ir, ir.IntType(32)(0))
        return Value(first, self.dtype).shuffle([0] * lanes)

    def shuffle(self, lanes: Iterable[int], other: Value | None = None) -> Value:
        """The chosen lanes of this vector followed by `other`; a scalar if one is chosen."""
        builder = BUILDER.get()
        chosen = tuple(lanes)
        if len(chosen) == 1:
            return Value(builder.extract_element(self.ir, ir.IntType(32)(chosen[0])), self.dtype)
        return Value(builder.shuffle_vector(self.ir, (other or self).ir, _order(chosen)), self.dtype)

    def across(self, combine: Callable[[Value, Value], Value]) -> Value:
        """All lanes combined into a scalar, by halves."""
        half = self.lanes // 2
        if not half:
            return self
        return combine(self.shuffle(range(half)), self.shuffle(range(half, 2 * half))).across(combine)


Operand = Value | int | float


def constant(number: float, dtype: str = "s64", lanes: int = 1) -> Value:
    number = float(number) if dtype[0] == "f" else int(number)
    return Value(_constant(number, dtype, lanes, math.copysign(1, number)), dtype)


def lane_numbers(lanes: int, dtype: str = "s32") -> Value:
    return Value(ir.Constant(llvm_type(dtype, lanes), list(range(lanes))), dtype)


def alike(*operands: Operand) -> list[Value]:
    """Numbers take the type of the values beside them, and scalars their lanes."""
    values = [x for x in operands if isinstance(x, Value)]
    dtype = values[0].dtype if values else "s64"
    lanes = max((x.lanes for x in values), default=1)
    return [x.splat(lanes) if isinstance(x, Value) else constant(x, dtype, lanes) for x in operands]


def _pair(a: Value, b: Value) -> Value:
    if a.lanes == 1:
        return a.splat(2).shuffle([0, 2], b.splat(2))
    return a.shuffle(range(2 * a.lanes), b)


def joined(vectors: list[Value]) -> Value:
    """The lanes of equally long vectors, one after another. The last is repeated to fill a power of two."""
    while len(vectors) > 1:
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
        vectors = [_pair(a, b) for a, b in pairs]
    return vectors[0]


def transposed(vectors: list[Value]) -> list[Value]:
    """A square, by interleaving its upper and lower halves again and again. Longer vectors hold several."""
    half, lanes = len(vectors) // 2, vectors[0].lanes
    pairs = [
        square + i + side for square in range(0, lanes, 2 * half) for i in range(half) for side in (0, lanes)
    ]
    for _ in range(half.bit_length()):
        vectors = [
            a.shuffle([first + lane for lane in pairs], b)
            for a, b in zip(vectors[:half], vectors[half:], strict=True)
            for first in (0, half)
        ]
    return vectors


def call_with(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(get_or_insert_function(builder.module, signature, name), arguments)


def call(name: str, result: Any, *arguments: Any) -> Any:
    return call_with(BUILDER.get(), name, result, *arguments)


def type_suffix(dtype: str, lanes: int) -> str:
    element = dtype if dtype[0] == "f" else f"i{bit_width(dtype)}"
    return f"v{lanes}{element}" if lanes > 1 else element


def intrinsic(name: str, *operands: Operand) -> Value:
    """An LLVM intrinsic whose operands and result have one type."""
    first, *_ = values = alike(*operands)
    full_name = f"llvm.{name}.{type_suffix(first.dtype, first.lanes)}"
    return Value(call(full_name, first.ir.type, *(x.ir for x in values)), first.dtype)


def where(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    a, b = alike(if_true, if_false)
    lanes = max(a.lanes, condition.lanes)
    return Value(BUILDER.get().select(condition.ir, a.splat(lanes).ir, b.splat(lanes).ir), a.dtype)


def at_least(x: Value, bound: Operand) -> Value:
    """NaN stays NaN."""
    return where(x < bound, bound, x)


def at_most(x: Value, bound: Operand) -> Value:
    return where(x > bound, bound, x)


def clamp(x: Value, low: Operand, high: Operand) -> Value:
    return at_most(at_least(x, low), high)
