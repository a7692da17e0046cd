"""What the scheduler needs and numba lacks: calls by pointer, atomic words, and a few calls of the system."""

import time
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .emit.target import IS_X86
from .emit.vector import call_with

_WORD = ir.IntType(64)
_VOID = ir.VoidType()


def _word_at(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, _WORD.as_pointer())


@intrinsic  # type: ignore[untyped-decorator]
def call(typing_context: Any, function: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        unpacked = [builder.extract_value(values[1], i) for i in range(len(arguments))]
        kind = ir.FunctionType(_VOID, [argument.type for argument in unpacked])
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), unpacked)

    return types.void(function, arguments), generate


@intrinsic  # type: ignore[untyped-decorator]
def pointer(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], cgutils.voidptr_t)

    return types.voidptr(types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def drain_streams(typing_context: Any) -> Any:
    """No atomic operation orders x86's stores past the cache."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        if IS_X86:
            call_with(builder, "llvm.x86.sse.sfence", _VOID)

    return types.void(), generate


@intrinsic  # type: ignore[untyped-decorator]
def load(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(_word_at(builder, values[0]), "acquire", 8)

    return types.int64(types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def replace(typing_context: Any, address: Any, old: Any, new: Any) -> Any:
    """Whether the word held `old`, and so now holds `new`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        outcome = builder.cmpxchg(_word_at(builder, values[0]), values[1], values[2], "acq_rel", "acquire")
        return builder.extract_value(outcome, 1)

    return types.boolean(types.int64, types.int64, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def nanoseconds(typing_context: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        now = cgutils.alloca_once(builder, ir.LiteralStructType([_WORD, _WORD]))
        call_with(builder, "clock_gettime", cgutils.int32_t, cgutils.int32_t(time.CLOCK_MONOTONIC), now)
        seconds, rest = cgutils.unpack_tuple(builder, builder.load(now), 2)
        return builder.add(builder.mul(seconds, _WORD(10**9)), rest)

    return types.int64(), generate


sched_yield = types.ExternalFunction("sched_yield", types.intc())
read = types.ExternalFunction("read", types.intp(types.intc, types.intp, types.intp))
write = types.ExternalFunction("write", types.intp(types.intc, types.intp, types.intp))
