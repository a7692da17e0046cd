"""Loops, branches and variables of the code being emitted."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from .vector import BUILDER, Operand, Value, alike


class Variable:
    def __init__(self, initial: Value) -> None:
        self._slot = cgutils.alloca_once(BUILDER.get(), initial.ir.type)
        self._dtype = initial.dtype
        self.set(initial)

    def get(self) -> Value:
        return Value(BUILDER.get().load(self._slot), self._dtype)

    def set(self, value: Value) -> None:
        BUILDER.get().store(value.ir, self._slot)


def _forbid_unrolling(back_branch: Any) -> None:
    module = BUILDER.get().module
    option = module.add_metadata(["llvm.loop.unroll.disable"])
    identity = ir.MDValue(module, [], name=str(len(module.metadata)))
    identity.operands = (identity, option)  # LLVM wants it to begin with itself
    back_branch.set_metadata("llvm.loop", identity)


@contextmanager
def loop(start: Operand, stop: Operand, step: Operand = 1, short: bool = False) -> Iterator[Value]:
    """The body of the `with` block is the body of the loop. A `short` one would not repay unrolling."""
    first, past, stride = (x.ir for x in alike(start, stop, step))
    with cgutils.for_range_slice(BUILDER.get(), first, past, stride) as (index, _):
        yield Value(index, "s64")
    if short:
        _, last_block = index.incomings[-1]
        _forbid_unrolling(last_block.terminator)


def when(condition: Value, likely: bool | None = None) -> Any:
    return BUILDER.get().if_then(condition.ir, likely)


def either(condition: Value) -> Any:
    """`with either(c) as (then, otherwise)`, and then a `with` block for each of the two."""
    return BUILDER.get().if_else(condition.ir)


def sweep(
    start: Operand, stop: Value, lanes: int, body: Callable[[Value, Value | None], None], short: bool = False
) -> None:
    """A vector body, then the tail: `body(position, count)`, with no count where the vector is full."""
    tail = (stop - start) & (lanes - 1)
    with loop(start, stop - tail, lanes, short) as position:
        body(position, None)
    with when(tail > 0):
        body(stop - tail, tail)
