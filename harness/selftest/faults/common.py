"""Faults that a kernel of any operator can have."""

from functools import partial

import numpy as np
from msgspec import structs

from opconform.impl.device import Device
from opconform.reference import Problem
from opconform.reference.operators import find

from ..kernels.device import Body, Call
from .damage import swapped_halves
from .planting import (
    VECTOR,
    Faults,
    Planted,
    correct,
    dtypes_of,
    each,
    editing,
    first_output,
    has_tail,
    mapping,
    spoil,
)

# A kernel that moves data depends only on the element size, so the suite sweeps row widths in one dtype of
# each size. It sweeps two operators in every dtype all the same.
ONE_OF_EACH_SIZE = ("u8", "f16", "f32", "s64")
SWEPT_IN_EVERY_DTYPE = ("embedding_lookup", "strided_slice")


def _last_unwritten(call: Call) -> None:
    last = np.atleast_1d(call.outputs[0])[..., -1:]
    before = last.copy()
    correct(call)
    last[...] = before


def _wrapping(axis: int, limit: int) -> Body:
    return mapping(lambda rows: rows.take(np.arange(rows.shape[axis]) % limit, axis))


def _output_has_tail(length: int, p: Problem) -> bool:
    return has_tail(first_output(p), length)


def _width(p: Problem) -> int:
    return first_output(p).width


def _height(p: Problem) -> int:
    return first_output(p).size // max(_width(p), 1)


def _shapes(op: str) -> Faults:
    dtypes = swept = dtypes_of(op)
    if find(op).moves_data and op not in SWEPT_IN_EVERY_DTYPE:
        swept = dtypes_of(op, ONE_OF_EACH_SIZE)
    yield from each(dtypes, "blocks of 16 permuted", "in the output", mapping(swapped_halves))
    for length in range(VECTOR):
        detail = f"the last of a row of 16n + {length} is not written"
        yield from each(swept, "one tail length", detail, _last_unwritten, partial(_output_has_tail, length))
    last_wrong = editing(lambda rows: spoil(rows[:, -1:]))
    yield from each(swept, "one row width", "768", last_wrong, lambda p: _width(p) == 768)
    yield from each(swept, "one row width", "above 1024", last_wrong, lambda p: _width(p) > 1024)
    yield from each(dtypes, "one row width", "1", last_wrong, lambda p: _width(p) == 1)
    yield from each(swept, "index wraps", "columns at 256", _wrapping(1, 256), lambda p: _width(p) > 256)
    yield from each(swept, "index wraps", "rows at 256", _wrapping(0, 256), lambda p: _height(p) > 256)
    far_wrong = editing(lambda rows: spoil(rows.reshape(-1)[2**16 :]))
    yield Planted("index wraps", "elements at 65536", far_wrong, lambda p: first_output(p).size > 2**16)


def _misplaced(name: str, offsets: int = 1, paddings: int = 1) -> Body:
    """The kernel counts one tensor's offset and row padding so many times."""

    def body(call: Call) -> None:
        tensor = call.p[name]
        # numpy will not leave the buffer, so the tensor moves no further than the guard band is long.
        offset = min(tensor.offset * offsets, tensor.offset + Device.guard_bytes // tensor.itemsize)
        moved = structs.replace(tensor, offset=offset, row_padding=tensor.row_padding * paddings)
        if name in call.x:
            call.x[name] = moved.view(call.memory[name])
        else:
            call.outputs[list(call.p.outputs).index(name)] = moved.view(call.memory[name])
        correct(call)

    return body


def _layout(op: str, name: str) -> Faults:
    def shifted(p: Problem) -> bool:
        return name in p.tensors and p[name].offset > 0

    def padded(p: Problem) -> bool:
        return name in p.tensors and p[name].row_padding > 0

    yield Planted("offset", f"of {name} is added twice", _misplaced(name, offsets=2), shifted, layout=True)
    yield Planted("offset", f"of {name} is ignored", _misplaced(name, offsets=0), shifted, layout=True)
    if name not in find(op).flat_tensors:
        yield Planted(
            "row padding", f"of {name} is ignored", _misplaced(name, paddings=0), padded, layout=True
        )


def _overrun(call: Call) -> None:
    correct(call)
    name, tensor = next(iter(call.p.outputs.items()))
    call.memory[name][tensor.span : tensor.span + tensor.itemsize] = 0


def _clear_padding(call: Call) -> None:
    name, tensor = next(iter(call.p.outputs.items()))
    call.memory[name][tensor.offset * tensor.itemsize : tensor.span] = 0
    correct(call)


def _use_input_as_scratch(call: Call) -> None:
    correct(call)
    next(iter(call.x.values()))[...] = 0


def _accumulate(call: Call) -> None:
    call.write([before + values for before, values in zip(call.outputs, call.results(), strict=True)])


def _writes(op: str) -> Faults:
    def padded(p: Problem) -> bool:
        return first_output(p).row_padding > 0

    dtypes = dtypes_of(op)
    yield from each(dtypes, "stray write", "one element past the end", _overrun)
    yield from each(dtypes, "stray write", "to an input", _use_input_as_scratch)
    yield from each(dtypes, "stray write", "in row padding", _clear_padding, padded, layout=True)
    yield from each(dtypes, "uncleared output", "results are added to it", _accumulate)
    for output, name in enumerate(find(op).outputs or ("output0",)):
        yield from each(dtypes, "all zeros", f"in {name}", mapping(np.zeros_like, output))


def _wrong_in_launch(number: int) -> Body:
    last_wrong = editing(lambda rows: spoil(rows[-1:, -1:]))
    return lambda call: last_wrong(call) if call.number == number else correct(call)


def _keep_first_buffers(call: Call) -> None:
    if call.number == 0:
        call.kept["inputs"] = call.x
    call.x = call.kept["inputs"]
    correct(call)


def _keep_first_size(call: Call) -> None:
    size = call.kept.setdefault("size", call.outputs[0].size)
    rest = call.outputs[0].flat[size:]
    correct(call)
    call.outputs[0].flat[size:] = rest


def _keeping_first_values(name: str) -> Planted:
    def body(call: Call) -> None:
        if call.number == 0:
            call.kept[name] = call.x[name].copy()
        call.x[name] = call.kept[name]
        correct(call)

    return Planted("stale cache", f"keeps the first values of {name}", body, lambda p: name in p.inputs)


def _launches(op: str) -> Faults:
    dtypes = dtypes_of(op)
    yield from each(dtypes, "one launch", "the first is wrong", _wrong_in_launch(0))
    yield from each(dtypes, "one launch", "the second is wrong", _wrong_in_launch(1))
    yield from each(dtypes, "stale cache", "keeps the first input buffers", _keep_first_buffers)
    yield from each(dtypes, "stale cache", "is keyed without the shape", _keep_first_size)
    yield from map(_keeping_first_values, _input_names(op))


def _input_names(op: str) -> list[str]:
    """With the optional ones, and the first of a variadic one."""
    operator = find(op)
    return list(operator.signature(operator.optional_inputs))


def faults(op: str) -> Faults:
    yield from _shapes(op)
    for name in (*_input_names(op), *(find(op).outputs or ("output0", "output1"))):
        yield from _layout(op, name)
    yield from _writes(op)
    yield from _launches(op)
