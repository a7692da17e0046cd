"""What a planted fault is, and the ways to make one out of a correct kernel."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from opconform.reference import Problem, Tensor
from opconform.reference.dtypes import ANY, Array, bits
from opconform.reference.operators import find

from .methods import PLAIN
from .subject import Body, Call, using

VECTOR = 16  # elements in the vector of a faulty kernel
correct = using(PLAIN)


class Planted(NamedTuple):
    """A kernel for one dtype, which is wrong where `when` holds. Like many real ones, it takes only dense
    tensors, unless its fault is one of `layout`."""

    kind: str
    detail: str
    body: Body
    when: Callable[[Problem], object] = lambda p: True
    layout: bool = False
    dtype: str = ""  # none: every one


def each(dtypes: Iterable[str], *fields: Any, **more: Any) -> Iterator[Planted]:
    return (Planted(*fields, **more)._replace(dtype=dtype) for dtype in dtypes)


def typed_input(op: str) -> str:
    """The input whose dtype tells the operator's kernels apart."""
    inputs = find(op).inputs
    return next((name for name in inputs if len(inputs[name]) > 1), next(iter(inputs)))


def dtypes_of(op: str, among: Iterable[str] = ANY) -> list[str]:
    return [dtype for dtype in find(op).inputs[typed_input(op)] if dtype in among]


def first_output(p: Problem) -> Tensor:
    return next(iter(p.outputs.values()))


def rows_of(values: Array) -> Array:
    width = values.shape[-1] if values.ndim else 1
    return values.reshape(values.size // max(width, 1), width)


def with_method(**choices: Any) -> Body:
    return using(replace(PLAIN, **choices))


def editing(edit: Callable[[Array], object], output: int = 0) -> Body:
    """`edit` changes one of the right results in place, as rows."""

    def body(call: Call) -> None:
        results = call.results()
        results[output] = np.ascontiguousarray(results[output]).reshape(results[output].shape)
        edit(rows_of(results[output]))
        call.write(results)

    return body


def mapping(change: Callable[[Array], Any], output: int = 0) -> Body:
    return editing(lambda rows: np.copyto(rows, change(rows), "unsafe"), output)


def reading(name: str, change: Callable[[Array], Any], then: Body = correct) -> Body:
    """The kernel sees other values of one input."""

    def body(call: Call) -> None:
        seen = call.x[name].copy()
        np.copyto(seen, change(seen), "unsafe")
        call.x[name] = seen
        then(call)

    return body


def with_attrs(change: Callable[[dict[str, Any]], dict[str, Any]]) -> Body:
    def body(call: Call) -> None:
        call.p = structs.replace(call.p, attrs=call.p.attrs | change(call.p.attrs))
        correct(call)

    return body


def only_in(part: str, faulty: Body) -> Body:
    """The fault is in the vector "body" of each output row alone, or in its "tail"."""

    def body(call: Call) -> None:
        right = call.results()[0]
        faulty(call)
        width = first_output(call.p).width
        end = width - width % VECTOR
        sound = slice(end, None) if part == "body" else slice(end)
        np.atleast_1d(call.outputs[0])[..., sound] = np.atleast_1d(right)[..., sound]

    return body


def spoil(values: Array) -> None:
    """Flip the last bit of integers, and a leading bit of the mantissa of floats."""
    bits(values)[...] ^= 1 << (np.finfo(values.dtype).nmant - 1) if values.dtype.kind == "f" else 1
