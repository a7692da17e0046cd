"""Calls the kernels that are linked into an agent. `c/plugin.c` is the other side."""

import struct
from collections.abc import Iterator, Sequence
from enum import IntEnum
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from opconform.reference import Problem, Rejected, Tensor

from ..errors import KernelFailed, Unavailable, Unsupported
from .protocol import Kind, words
from .session import Session

HEADER_VERSION = 1
_OUTCOME = struct.Struct("<QQI300s")
_FIELDS = 3  # the operator, the terms, and which functions there are


class _Status(IntEnum):
    OK = 0
    UNSUPPORTED = 1
    REJECTED = 2


class TableRow(NamedTuple):
    op: str
    terms: str
    has_run: bool
    has_configure: bool


class Outcome(NamedTuple):
    seconds: float
    scratch_size: int


def has_table(session: Session) -> bool:
    return "kernels_version" in session.facts


def read_table(session: Session) -> list[TableRow]:
    for fact in ("header_version", "kernels_version"):
        if (version := session.number(fact)) != HEADER_VERSION:
            raise Unavailable(
                f"it was built with version {version} of opconform.h, not {HEADER_VERSION}; build it again"
            )
    replies = [
        [session.request(Kind.DESCRIBE_KERNEL, words(index, field)) for field in range(_FIELDS)]
        for index in range(session.number("kernels"))
    ]
    rows = (map(session.result, row) for row in replies)
    return [
        TableRow(op.decode(errors="replace"), terms.decode(errors="replace"), *map(bool, functions))
        for op, terms, functions in rows
    ]


def _text(text: str) -> bytes:
    return text.encode() + b"\0"


def _array(values: Any, dtype: str) -> bytes:
    return np.asarray(values, dtype).tobytes()


def tensor_arrays(name: str, tensor: Tensor) -> list[bytes]:
    scales, zero_points = tensor.channel_quantization if tensor.scale is not None else ((), ())
    return [
        _text(name),
        _text(tensor.dtype),
        _array(tensor.shape, "<i8"),
        _array([stride // tensor.itemsize for stride in tensor.strides], "<i8"),
        _array(scales, "<f4"),
        _array(zero_points, "<i4"),
        _array([] if tensor.channel_axis is None else [tensor.channel_axis], "<i4"),
    ]


def _numbers(name: str, value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _numbers(name, item)
    elif isinstance(value, Real):
        yield value
    else:
        raise Unsupported(f"a C kernel cannot be given the attribute {name}")


def attribute_arrays(name: str, value: Any) -> list[bytes]:
    word = value if isinstance(value, str) else ""
    numbers = [] if value is None or isinstance(value, str) else list(_numbers(name, value))
    integers = [int(n) if -(2**63) <= n < 2**63 and n == int(n) else 0 for n in numbers]
    return [_text(name), _text(word), _array(integers, "<i8"), _array(numbers, "<f8")]


def _descriptions(problem: Problem) -> bytes:
    arrays = [array for item in problem.tensors.items() for array in tensor_arrays(*item)]
    arrays += [array for item in problem.attrs.items() for array in attribute_arrays(*item)]
    return b"".join(struct.pack("<Q", len(array)) + array + bytes(-len(array) % 8) for array in arrays)


class Call:
    """Row `index` of the table on one problem, whose descriptions it keeps in the agent."""

    def __init__(self, session: Session, index: int, problem: Problem) -> None:
        counts = {"tensors": len(problem.tensors), "attributes": len(problem.attrs)}
        for noun, count in counts.items():
            if count > (most := session.number(f"max_{noun}")):
                raise Unsupported(f"the agent takes at most {most} {noun}")
        descriptions = _descriptions(problem)
        self._buffer = session.allocate(len(descriptions))
        self._buffer.label = "the descriptions"
        self._buffer.write(descriptions)
        self.to_configure = words(index, self._buffer.handle, *counts.values())

    def to_run(self, addresses: Sequence[int], scratch: int, scratch_size: int) -> bytes:
        return self.to_configure + _array([scratch, scratch_size, *addresses], "<u8")


def outcome(reply: bytearray) -> Outcome:
    """Raises whatever the kernel's status stands for."""
    nanoseconds, scratch_size, status, padded_reason = _OUTCOME.unpack(reply)
    reason = padded_reason.rstrip(b"\0").decode(errors="replace")
    match status:
        case _Status.OK:
            return Outcome(nanoseconds / 1e9, scratch_size)
        case _Status.UNSUPPORTED:
            raise Unsupported(reason or "the kernel does not support it")
        case _Status.REJECTED:
            raise Rejected(reason or "the kernel gives no reason")
    raise KernelFailed(reason or f"it returned status {status}")
