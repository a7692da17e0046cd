"""Loads and stores. Addresses are s64 values; given a `count`, only so many lanes are touched."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from ...lowering.ir.elements import bit_width
from .control import Variable, either, loop, sweep, when
from .target import FEATURES, INSTRUCTION_SET, IS_ARMV7, IS_EARLY_ZEN, IS_LATE_ZEN
from .vector import (
    BUILDER,
    Value,
    at_least,
    at_most,
    call,
    clamp,
    constant,
    intrinsic,
    joined,
    lane_numbers,
    llvm_type,
    type_suffix,
    where,
)

LINE = 64  # bytes in a cache line
AHEAD = 8192 if IS_LATE_ZEN else 2048  # bytes by which a large stream is prefetched
SHORTEST_SECTION = 3072  # bytes, for the processor to take it for a stream of its own
_LEAST_MASKED_LOAD = {"AVX-512": 8, "AVX2": 32}  # bits in a lane
_I32 = ir.IntType(32)


def _pointer(address: Value, pointee: Any) -> Any:
    return BUILDER.get().inttoptr(address.ir, pointee.as_pointer())


def first_lanes(count: Value, lanes: int) -> Value:
    narrow = "s8" if lanes > 16 else "s32"
    return lane_numbers(lanes, narrow) < count.to(narrow)


def _load_in_pieces(address: Value, dtype: str, lanes: int, count: Value) -> Value:
    """One load for each bit of the count, where LLVM would branch for each lane."""
    if lanes == 1:
        return constant(0, dtype)
    half = lanes // 2
    rest = _load_in_pieces(address, dtype, half, count)
    result = Variable(joined([rest, constant(0, dtype, half)]))
    with when((count & half).differs(0)):
        result.set(joined([load(address + (count & -lanes) * (bit_width(dtype) // 8), dtype, half), rest]))
    return result.get()


def _store_in_pieces(address: Value, value: Value, count: Value) -> None:
    half = value.lanes // 2
    if not half:
        return
    rest = Variable(value.shuffle(range(half)))
    with when((count & half).differs(0)):
        store(address + (count & -value.lanes) * (bit_width(value.dtype) // 8), rest.get())
        rest.set(value.shuffle(range(half, value.lanes)))
    _store_in_pieces(address, rest.get(), count)


def load(address: Value, dtype: str, lanes: int = 1, count: Value | None = None) -> Value:
    """Lanes past `count` are zero."""
    kind = llvm_type(dtype, lanes)
    pointer = _pointer(address, kind)
    if count is None:
        return Value(BUILDER.get().load(pointer, align=1), dtype)
    if bit_width(dtype) < _LEAST_MASKED_LOAD.get(INSTRUCTION_SET, math.inf):
        count = clamp(count, 0, lanes)
        result = Variable(constant(0, dtype, lanes))
        with either(count.equals(lanes)) as (whole, part):
            with whole:
                result.set(load(address, dtype, lanes))
            with part:
                result.set(_load_in_pieces(address, dtype, lanes, count))
        return result.get()
    name = f"llvm.masked.load.{type_suffix(dtype, lanes)}.p0"
    mask = first_lanes(count, lanes)
    return Value(call(name, kind, pointer, _I32(1), mask.ir, constant(0, dtype, lanes).ir), dtype)


def store(address: Value, value: Value, count: Value | None = None, stream: bool = False) -> None:
    """`stream` bypasses the cache with a full vector, whose address must be aligned."""
    builder = BUILDER.get()
    pointer = _pointer(address, value.ir.type)
    if count is not None and INSTRUCTION_SET != "AVX-512":  # AVX2 has masked stores, but AMD's are slow
        with either(count >= value.lanes) as (whole, part):
            with whole:
                store(address, value)
            with part:
                _store_in_pieces(address, value, at_least(count, 0))
    elif count is not None:
        name = f"llvm.masked.store.{type_suffix(value.dtype, value.lanes)}.p0"
        call(name, ir.VoidType(), value.ir, pointer, _I32(1), first_lanes(count, value.lanes).ir)
    elif stream:
        vector_bytes = value.lanes * bit_width(value.dtype) // 8
        if value.dtype == "u16" and "avx512fp16" in FEATURES:
            # Without the fence LLVM would store a vector of halves, for which it has no streaming store.
            value = intrinsic("arithmetic.fence", value.view("f32"))
        instruction = builder.store(value.ir, _pointer(address, value.ir.type), align=min(LINE, vector_bytes))
        instruction.set_metadata("nontemporal", builder.module.add_metadata([_I32(1)]))
    else:
        builder.store(value.ir, pointer, align=1)


def stream_if_aligned(address: Value, lines: Value) -> None:
    with either((address & LINE - 1).equals(0)) as (aligned, unaligned):
        with aligned:
            store(address, lines, stream=True)
        with unaligned:
            store(address, lines)


def prefetch(address: Value, cache_level: int = 1 if IS_LATE_ZEN else 2) -> None:
    """Only a hint, so any address will do."""
    read, locality, data = _I32(0), _I32(4 - cache_level), _I32(1)
    call("llvm.prefetch.p0", ir.VoidType(), _pointer(address, ir.IntType(8)), read, locality, data)


def prefetch_partial_line(edge: Value) -> None:
    """A line in which a streamed row ends is read before it is written, and later stores wait for it."""
    with when((edge & LINE - 1).differs(0)):
        prefetch(edge)


def stack(size: int) -> Value:
    builder = BUILDER.get()
    with builder.goto_entry_block():  # so that it is allocated once, and not in each turn of a loop
        slot = builder.alloca(ir.ArrayType(ir.IntType(8), size))
    slot.align = LINE
    address = _hidden(slot) if IS_ARMV7 else slot
    return Value(builder.ptrtoint(address, ir.IntType(64)), "s64")


def _hidden(pointer: Any) -> Any:
    """The same, but LLVM no longer knows that it is aligned, and so turns no offset from it into an `or`.

    The Armv7 back end of LLVM 22 can lose such an offset when it makes a chain of post-incremented accesses.
    """
    identity = ir.FunctionType(pointer.type, [pointer.type])
    return BUILDER.get().asm(identity, "", "=r,0", [pointer], side_effect=False)


def move_bytes(target: Value, source: Value, size: Value, piece: int = LINE) -> None:
    """By the longest pieces that fit, of which the last overlaps the one before. It needs no masks."""

    def move(offset: Value | int) -> None:
        store(target + offset, load(source + offset, "u8", piece))

    with either(size >= piece) as (fits, shorter):
        with fits:
            with loop(0, size - piece, piece, short=True) as offset:
                move(offset)
            move(size - piece)
        with shorter:
            if piece > 1:
                move_bytes(target, source, size, piece // 2)


def elements_to_alignment(address: Value, itemsize: int, alignment: int) -> Value:
    return (-address & (alignment - 1)) // itemsize


def repays_sections(size: Value, ways: int) -> Value:
    """Whether to read so many bytes as several streams. That can be a third faster."""
    return size >= ways * SHORTEST_SECTION if IS_EARLY_ZEN else constant(0, "u1")


@contextmanager
def side_by_side(start: Value, length: Value, lanes: int, ways: int, apart: Value) -> Iterator[list[Value]]:
    """A loop that gives the positions of `ways` vectors at a time, for a `length` that is a multiple of that.

    They are neighbours, or else each has a section to itself.
    """
    section = length // ways
    gap, step = where(apart, section, lanes), where(apart, constant(lanes), ways * lanes)
    with loop(start, start + where(apart, section, length), step, short=True) as position:
        yield [position + gap * i for i in range(ways)]


def write_row(
    address: Value,
    length: Value,
    itemsize: int,
    lanes: int,
    stream: bool,
    produce: Callable[[Value, Value | None], Value],
    produce_pair: Callable[[Value, Value], Value] | None = None,
    waits_for_memory: bool = False,
) -> None:
    """Fill a row with `produce(position, count)`, or two vectors at a time as far as `produce_pair` can.

    Streaming starts where the row reaches alignment. Where the work `waits_for_memory`, the pairs of a long
    row may come from its two halves.
    """

    def write(position: Value, count: Value | None) -> None:
        store(address + position * itemsize, produce(position, count), count, stream)

    head = constant(0)
    if stream:
        head = at_most(elements_to_alignment(address, itemsize, min(LINE, lanes * itemsize)), length)
        with when(head > 0):
            write(constant(0), head)
    if produce_pair:
        paired = length - head & -2 * lanes
        apart = repays_sections(paired * itemsize, 2) if waits_for_memory else constant(0, "u1")
        with side_by_side(head, paired, lanes, 2, apart) as positions:
            both = produce_pair(*positions)
            for position, first in zip(positions, (0, lanes), strict=True):
                store(address + position * itemsize, both.shuffle(range(first, first + lanes)), stream=stream)
        head += paired
    sweep(head, length, lanes, write, short=True)
