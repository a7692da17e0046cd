"""Movement as copies between views, which is how an array library fills an output that already exists."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from opconform.reference import Problem
from opconform.reference.dtypes import Array

from . import attributes

Views = Mapping[str, Any]
Call = Callable[[], Any]


class Library(NamedTuple):
    """What numpy and PyTorch spell differently."""

    copy: Callable[[Any, Any], Any]  # to, from
    flip: Callable[[Any, tuple[int, ...]], Any]
    permute: Callable[[Any, tuple[int, ...]], Any]
    empty: Callable[[Any, tuple[int, ...]], Any]  # of the first argument's type
    scalar: Callable[[Any, Array], Any]  # these bytes, in the first argument's type


def _copy(lib: Library, target: Any, source: Any, flipped: tuple[int, ...] = ()) -> Call:
    if flipped:
        return lambda: lib.copy(target, lib.flip(source, flipped))
    return partial(lib.copy, target, source)


def _along(view: Any, axis: int, start: int, length: int) -> Any:
    return view[(*[slice(None)] * axis, slice(start, start + length))]


def _inside(view: Any, margins: list[list[int]]) -> Any:
    for axis, (before, after) in enumerate(margins):
        view = _along(view, axis, before, view.shape[axis] - before - after)
    return view


def _padding(lib: Library, p: Problem, target: Any, source: Any, margins: list[list[int]]) -> Iterator[Call]:
    yield _copy(lib, _inside(target, margins), source)
    mode = p.attrs.get("mode", "constant")
    fill = lib.scalar(target, attributes.fill_value(p))
    edge = 1 if mode == "reflect" else 0  # elements at the edge that are not repeated
    for axis, (before, after) in enumerate(margins):
        end = before + source.shape[axis]
        for start, length, mirrored in ((0, before, before + edge), (end, after, end - after - edge)):
            border = _along(target, axis, start, length)
            if length and mode == "constant":
                yield _copy(lib, border, fill)
            elif length:
                yield _copy(lib, border, _along(target, axis, mirrored, length), (axis,))


def _transposing(lib: Library, p: Problem, target: Any, source: Any) -> Call:
    move = attributes.transposition(p)
    return _copy(lib, target.reshape(move.result), lib.permute(source.reshape(move.shape), move.order))


def _strided_slice(lib: Library, p: Problem, t: Views) -> Iterator[Call]:
    ranges = attributes.slice_ranges(p)
    ascending = [r if r.step > 0 else r[::-1] for r in ranges]
    view = t["input"][(*(slice(r.start, r.stop, r.step) if r else slice(0) for r in ascending), ...)]
    flipped = tuple(axis for axis, r in enumerate(ranges) if r.step < 0)
    yield _copy(lib, t["output"].reshape(view.shape), view, flipped)


def _pad(lib: Library, p: Problem, t: Views) -> Iterator[Call]:
    return _padding(lib, p, t["output"], t["input"], p.attrs["paddings"])


def _split(lib: Library, p: Problem, t: Views) -> Iterator[Call]:
    axis = p.attrs["axis"] % p["input"].rank
    start = 0
    for name, size in zip(p.outputs, attributes.piece_sizes(p), strict=True):
        yield _copy(lib, t[name], _along(t["input"], axis, start, size))
        start += size


def _with_depth(lib: Library, p: Problem, t: Views) -> Iterator[Call]:
    yield _transposing(lib, p, t["output"], t["input"])


def _space_to_batch(lib: Library, p: Problem, t: Views) -> Iterator[Call]:
    padded = t["input"]
    margins = attributes.image_margins(p)
    if any(map(any, margins)):
        padded = lib.empty(padded, attributes.margined_shape(p["input"].shape, margins))
        yield from _padding(lib, p, padded, t["input"], margins)
    yield _transposing(lib, p, t["output"], padded)


def _batch_to_space(lib: Library, p: Problem, t: Views) -> Iterator[Call]:
    whole = t["output"]
    margins = attributes.image_margins(p)
    if any(map(any, margins)):
        whole = lib.empty(whole, attributes.margined_shape(p["output"].shape, margins))
    yield _transposing(lib, p, whole, t["input"])
    if whole is not t["output"]:
        yield _copy(lib, t["output"], _inside(whole, margins))


def _transpose(lib: Library, p: Problem, t: Views) -> Iterator[Call]:
    yield _copy(lib, t["output"], lib.permute(t["input"], attributes.permutation(p)))


def _reshape(lib: Library, p: Problem, t: Views) -> Iterator[Call]:
    yield _copy(lib, t["output"], t["input"].reshape(p.attrs["shape"]))


def _broadcast_to(lib: Library, p: Problem, t: Views) -> Iterator[Call]:
    yield _copy(lib, t["output"], t["input"])


def copying_adapters(lib: Library) -> dict[str, Callable[[Problem, Views], Call]]:
    def adapter(plan: Callable[[Library, Problem, Views], Iterator[Call]], p: Problem, t: Views) -> Call:
        steps = list(plan(lib, p, t))

        def call() -> None:
            for step in steps:
                step()

        return call

    plans = {
        "strided_slice": _strided_slice,
        "pad": _pad,
        "split": _split,
        "space_to_depth": _with_depth,
        "depth_to_space": _with_depth,
        "space_to_batch": _space_to_batch,
        "batch_to_space": _batch_to_space,
        "transpose": _transpose,
        "reshape": _reshape,
        "broadcast_to": _broadcast_to,
    }
    return {op: partial(adapter, plan) for op, plan in plans.items()}
