"""Faults that a kernel of any operator can have."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from msgspec import structs

from opconform.impl.device import Device
from opconform.reference import Problem, Tensor
from opconform.reference.dtypes import ANY, Array
from opconform.reference.operators import find

from .planting import VECTOR, Planted, correct, dtypes_of, each, editing, first_output, mapping, spoil
from .subject import Body, Call

CORE = ("embedding_lookup", "cast", "strided_slice", "multiply_scale_factor", "reduce_mean")
WITHOUT_ROWS = ("lookups", "keys", "hits", "on_value", "off_value", "scale_factor", "gamma", "beta", "bias")


def swap_halves(rows: Array) -> Array:
    columns = np.arange(rows.shape[-1] if rows.ndim else 1)
    whole = columns < len(columns) // VECTOR * VECTOR
    return np.atleast_1d(rows)[..., np.where(whole, columns ^ VECTOR // 2, columns)].reshape(rows.shape)


def has_tail(tensor: Tensor, length: int) -> bool:
    return tensor.width > VECTOR and tensor.width % VECTOR == length


def _last_unwritten(call: Call) -> None:
    last = np.atleast_1d(call.outputs[0])[..., -1:]
    before = last.copy()
    correct(call)
    last[...] = before


def _wrapping(axis: int, limit: int) -> Body:
    return mapping(lambda rows: rows.take(np.arange(rows.shape[axis]) % limit, axis))


def _misplaced(name: str, offsets: int, paddings: int) -> Body:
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


def _wrong_at(number: int) -> Body:
    return lambda call: (editing(lambda rows: spoil(rows[-1:, -1:])) if call.number == number else correct)(
        call
    )


def _keep_first_inputs(call: Call) -> None:
    if not call.number:
        call.kept["inputs"] = call.x
    call.x = call.kept["inputs"]
    correct(call)


def _keep_first_values(name: str) -> Body:
    def body(call: Call) -> None:
        if not call.number:
            call.kept[name] = call.x[name].copy()
        call.x[name] = call.kept[name]
        correct(call)

    return body


def _cache_size(call: Call) -> None:
    size = call.kept.setdefault("size", call.outputs[0].size)
    rest = call.outputs[0].flat[size:]
    correct(call)
    call.outputs[0].flat[size:] = rest


def _rows(p: Problem) -> int:
    return first_output(p).size // max(first_output(p).width, 1)


def _sizes(op: str) -> Iterator[Planted]:
    dtypes = dtypes_of(op)
    # Outside the core, one dtype of each element size stands for the others in data movement.
    sized = ("u8", "f16", "f32") if len(dtypes) == len(ANY) and op not in CORE else dtypes
    yield from each(dtypes, "blocks of 16 permuted", "in the output", mapping(swap_halves))
    for length in range(VECTOR):
        detail = f"the last of a row of 16n + {length} is not written"
        tail = partial(lambda length, p: has_tail(first_output(p), length), length)
        yield from each(sized, "one tail length", detail, _last_unwritten, tail)
    last = editing(lambda rows: spoil(rows[:, -1:]))
    yield from each(sized, "one row width", "768", last, lambda p: first_output(p).width == 768)
    yield from each(sized, "one row width", "above 1024", last, lambda p: first_output(p).width > 1024)
    yield from each(dtypes, "one row width", "1", last, lambda p: first_output(p).width == 1)
    yield from each(
        sized, "index wraps", "columns at 256", _wrapping(1, 256), lambda p: first_output(p).width > 256
    )
    yield from each(sized, "index wraps", "rows at 256", _wrapping(0, 256), lambda p: _rows(p) > 256)
    far = editing(lambda rows: spoil(rows.reshape(-1)[2**16 :]))
    yield Planted("index wraps", "elements at 65536", far, lambda p: first_output(p).size > 2**16)


def _layouts(op: str, name: str) -> Iterator[Planted]:
    def shifted(p: Problem) -> bool:
        return name in p.tensors and p[name].offset > 0

    def padded(p: Problem) -> bool:
        return name in p.tensors and p[name].row_padding > 0

    yield Planted("offset", f"of {name} is added twice", _misplaced(name, 2, 1), shifted, layout=True)
    yield Planted("offset", f"of {name} is ignored", _misplaced(name, 0, 1), shifted, layout=True)
    if name not in WITHOUT_ROWS:
        yield Planted("row padding", f"of {name} is ignored", _misplaced(name, 1, 0), padded, layout=True)


def common_faults(op: str) -> Iterator[Planted]:
    operator, dtypes = find(op), dtypes_of(op)
    yield from _sizes(op)
    for name in (*operator.inputs, *(operator.outputs or ("output0", "output1"))):
        yield from _layouts(op, name)
    yield from each(dtypes, "stray write", "one element past the end", _overrun)
    yield from each(dtypes, "stray write", "to an input", _use_input_as_scratch)
    yield from each(
        dtypes, "stray write", "in row padding", _clear_padding, lambda p: first_output(p).row_padding, True
    )
    yield from each(dtypes, "uncleared output", "results are added to it", _accumulate)
    yield from each(dtypes, "one launch", "the first is wrong", _wrong_at(0))
    yield from each(dtypes, "one launch", "the second is wrong", _wrong_at(1))
    yield from each(dtypes, "stale cache", "keeps the first input buffers", _keep_first_inputs)
    yield from each(dtypes, "stale cache", "is keyed without the shape", _cache_size)
    for name in operator.inputs:
        yield Planted("stale cache", f"keeps the first values of {name}", _keep_first_values(name))
    for output, name in enumerate(operator.outputs or ("output0",)):
        yield from each(dtypes, "all zeros", f"in {name}", mapping(np.zeros_like, output))
