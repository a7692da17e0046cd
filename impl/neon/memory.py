"""Loads and stores. Addresses are s64 values; given a `count`, only so many lanes are touched."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from .control import sweep, when
from .vector import BUILDER, Value, at_most, bit_width, call, constant, lane_numbers, llvm_type, type_suffix

LINE = 64  # bytes in a cache line
AHEAD = 2048  # bytes by which a large stream is prefetched
_I32 = ir.IntType(32)


def _pointer(address: Value, pointee: Any) -> Any:
    return BUILDER.get().inttoptr(address.ir, pointee.as_pointer())


def first_lanes(count: Value, lanes: int) -> Value:
    narrow = "s8" if lanes > 16 else "s32"
    return lane_numbers(lanes, narrow) < count.to(narrow)


def load(address: Value, dtype: str, lanes: int = 1, count: Value | None = None) -> Value:
    """Lanes past `count` are zero."""
    kind = llvm_type(dtype, lanes)
    pointer = _pointer(address, kind)
    if count is None:
        return Value(BUILDER.get().load(pointer, align=1), dtype)
    name, mask = f"llvm.masked.load.{type_suffix(dtype, lanes)}.p0", first_lanes(count, lanes)
    return Value(call(name, kind, pointer, _I32(1), mask.ir, constant(0, dtype, lanes).ir), dtype)


def store(address: Value, value: Value, count: Value | None = None, stream: bool = False) -> None:
    """`stream` bypasses the cache with a full vector, whose address must be aligned."""
    builder, pointer = BUILDER.get(), _pointer(address, value.ir.type)
    if count is not None:
        name = f"llvm.masked.store.{type_suffix(value.dtype, value.lanes)}.p0"
        call(name, ir.VoidType(), value.ir, pointer, _I32(1), first_lanes(count, value.lanes).ir)
    elif stream:
        instruction = builder.store(
            value.ir, pointer, align=min(LINE, value.lanes * bit_width(value.dtype) // 8)
        )
        instruction.set_metadata("nontemporal", builder.module.add_metadata([_I32(1)]))
    else:
        builder.store(value.ir, pointer, align=1)


def prefetch(address: Value, cache_level: int = 2) -> None:
    """Only a hint, so any address will do."""
    read, locality, data = _I32(0), _I32(4 - cache_level), _I32(1)
    call("llvm.prefetch.p0", ir.VoidType(), _pointer(address, ir.IntType(8)), read, locality, data)


def stack(size: int) -> Value:
    builder = BUILDER.get()
    with builder.goto_entry_block():  # not numba's helper, which would zero it byte by byte
        slot = builder.alloca(ir.ArrayType(ir.IntType(8), size))
    slot.align = LINE
    return Value(builder.ptrtoint(slot, ir.IntType(64)), "s64")


def write_row(
    address: Value,
    length: Value,
    itemsize: int,
    lanes: int,
    stream: bool,
    produce: Callable[[Value, Value | None], Value],
) -> None:
    """Fill a row with `produce(position, count)`. Streaming starts where the row reaches alignment."""

    def write(position: Value, count: Value | None) -> None:
        store(address + position * itemsize, produce(position, count), count, stream)

    head = constant(0)
    if stream:
        head = at_most((-address & (min(LINE, lanes * itemsize) - 1)) // itemsize, length)
        with when(head > 0):
            write(constant(0), head)
    sweep(head, length, lanes, write)
