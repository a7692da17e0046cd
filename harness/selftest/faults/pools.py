"""Faults of max_pool2d and average_pool2d."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from msgspec import structs

from opconform.reference import Problem
from opconform.reference.dtypes import FLOAT, Array, float_info

from ..kernels.device import Body, Call
from ..kernels.methods import PLAIN, chained, pairwise
from ..kernels.pools import Taps, margins, pooled, taps_along
from . import images, rounding, terms
from .planting import Faults, Planted, correct, each, mapping, reading, with_attr, with_method
from .products import activation_faults

TapChange = Callable[[Problem, int, Taps], Taps]


def _with_taps(change: TapChange, axes: tuple[int, ...] = (0, 1)) -> Body:
    def body(call: Call) -> None:
        taps = [taps_along(call.p, axis) for axis in (0, 1)]
        for axis in axes:
            taps[axis] = change(call.p, axis, taps[axis])
        call.write([pooled(call.p, call.x["input"], PLAIN, *taps)])

    return body


def _with_margins(change: Callable[[tuple[int, int], tuple[int, int]], tuple[int, int]]) -> Body:
    """`change` is given an axis's own margins, and the other's."""

    def body(call: Call) -> None:
        down, across = margins(call.p, 0), margins(call.p, 1)
        padding = [change(down, across), change(across, down)]
        call.p = structs.replace(call.p, attrs=call.p.attrs | {"padding": padding})
        correct(call)

    return body


def _attributes() -> Faults:
    for name in ("window", "strides", "dilations"):
        swapped = with_attr(name, lambda pair: pair[::-1])
        yield from each(FLOAT, "attribute", f"height and width are swapped in {name}", swapped)
        yield Planted(
            "attribute", f"the first of {name} serves both axes", with_attr(name, lambda pair: pair[:1] * 2)
        )
    for name in ("strides", "dilations"):
        yield from each(FLOAT, "attribute", f"{name} are ignored", with_attr(name, lambda pair: [1, 1]))
    reversed_margins = _with_margins(lambda own, other: own[::-1])
    yield from each(FLOAT, "attribute", "padding is ignored", with_attr("padding", lambda padding: "valid"))
    yield from each(
        FLOAT, "attribute", "the axes' margins are swapped", _with_margins(lambda own, other: other)
    )
    yield from each(FLOAT, "attribute", "the ends' margins are swapped", reversed_margins, _is_explicit)
    yield from each(
        FLOAT,
        "attribute",
        "same puts the odd cell first",
        reversed_margins,
        lambda p: p.attrs["padding"] == "same",
    )


def _is_explicit(p: Problem) -> bool:
    return isinstance(p.attrs["padding"], list)


def _unchecked_start(p: Problem, axis: int, taps: Taps) -> Taps:
    return taps._replace(read=taps.read | (taps.cells < 0))


def _unchecked_overhang(p: Problem, axis: int, taps: Taps) -> Taps:
    padded_end = p["input"].shape[1 + axis] + margins(p, axis)[1]
    return taps._replace(read=taps.read | (taps.cells >= padded_end))


def _restarted(p: Problem, axis: int, taps: Taps) -> Taps:
    """A dilated window that starts in the padding goes on from cell 0, off its own grid."""
    first_read = np.where(taps.read, taps.cells, p["input"].shape[1 + axis]).min(1, keepdims=True)
    return taps._replace(cells=taps.cells - first_read * (taps.cells[:, :1] < 0))


def _taps_up_to(limit: int, p: Problem, axis: int, taps: Taps) -> Taps:
    return taps._replace(read=taps.read & (np.arange(taps.read.shape[1]) < limit))


def _has_more_taps(axis: int, limit: int, p: Problem) -> bool:
    return bool(p.attrs["window"][axis] > limit)


def _bounds() -> Faults:
    for axis, side in enumerate(images.SIDES.values()):
        for detail, change in {
            "padding is read from memory": _unchecked_start,
            "an overhang is read from memory": _unchecked_overhang,
            "a dilated window restarts at the edge": _restarted,
        }.items():
            yield Planted("image bounds", f"{detail}, along the {side}", _with_taps(change, (axis,)))
        for limit in (8, 2**8, 2**16):
            body, when = (
                _with_taps(partial(_taps_up_to, limit), (axis,)),
                partial(_has_more_taps, axis, limit),
            )
            yield Planted("index wraps", f"the window's {side} ends at {limit}", body, when)


def _is_square(side: int, stride: int, p: Problem) -> bool:
    return bool(p.attrs["window"] == [side, side] and p.attrs["strides"] == [stride, stride])


def _is_global(p: Problem) -> bool:
    return tuple(p.attrs["window"]) == p["input"].shape[1:3] and p["output"].shape[1:3] == (1, 1)


def _is_dilated_by(dilation: int, p: Problem) -> bool:
    return dilation in p.attrs["dilations"]


def _paths() -> Faults:
    for side, stride in ((2, 2), (3, 2), (3, 1)):
        yield from images.paths_by_channels(f"{side}x{side} by {stride}", partial(_is_square, side, stride))
    yield from images.paths_by_channels("a global pool", _is_global)
    for dilation in (2, 3):
        yield from images.one_path(f"for dilation {dilation}", partial(_is_dilated_by, dilation))


def _padded_with_zeros(call: Call) -> None:
    down, across = (taps_along(call.p, axis).read.all(1) for axis in (0, 1))
    (right,) = call.results()
    call.write([np.where(np.outer(down, across)[..., None], right, np.maximum(right, 0))])


def _maximum() -> Faults:
    def from_least_finite(values: Array) -> Array:
        return np.asarray(np.maximum(values, float_info(values.dtype).min))

    no_nan = reading("input", lambda values: np.where(np.isnan(values), -np.inf, values))
    yield from each(FLOAT, "starts from 0", "", mapping(lambda values: np.maximum(values, 0)))
    yield from each(FLOAT, "starts from 0", "only where there is padding", _padded_with_zeros)
    yield from each(FLOAT, "wraps", "-inf becomes the least finite value", mapping(from_least_finite))
    yield from each(FLOAT, "NaN dropped", "as a term", no_nan)


def _overhang_counted(p: Problem, axis: int, taps: Taps) -> Taps:
    return taps._replace(counted=np.ones_like(taps.counted))


def _counts_padding(p: Problem) -> bool:
    return bool(p.attrs["count_padding"])


def _divisors() -> Faults:
    symmetric = _with_margins(lambda own, other: (own[0], own[0]))
    yield from each(
        FLOAT, "divisor", "count_padding is ignored", with_attr("count_padding", lambda given: False)
    )
    yield from each(FLOAT, "divisor", "padding always counts", with_attr("count_padding", lambda given: True))
    yield from each(FLOAT, "divisor", "an overhang counts", _with_taps(_overhang_counted), _counts_padding)
    yield from each(FLOAT, "divisor", "the first margin serves both ends", symmetric, _counts_padding)
    for storage in ("u1", "u2", "f2"):
        narrow = with_method(divide=partial(_by_count_in, storage))
        yield Planted("divisor", f"is kept in {np.dtype(storage)}", narrow, partial(_has_more_cells, 255))


def _by_count_in(storage: str, sums: Array, counts: Array) -> Array:
    return np.asarray(sums / counts.astype("i8").astype(storage))


def _has_more_cells(limit: int, p: Problem) -> bool:
    return math.prod(p.attrs["window"]) > limit


def _sums(op: str) -> Faults:
    no_nan = with_method(fold=lambda combine, cells: pairwise(combine, np.where(np.isnan(cells), 0, cells)))
    one_chain = with_method(fold=partial(chained, length=2**31))
    yield from each(FLOAT, "NaN dropped", "as a term", no_nan)
    yield Planted("narrow accumulator", "one f32 for a long sum", one_chain, partial(_has_more_cells, 2**16))
    yield from rounding.bf16_arithmetic(op)
    yield from terms.half_accumulators(op)
    yield from terms.half_sums(op)


def faults(op: str) -> Faults:
    yield from rounding.float_results(op)
    yield from rounding.flushed_operands(op)
    yield from rounding.bf16_through_f16(op)
    yield from activation_faults(op)
    yield from images.misread_images()
    yield from _attributes()
    yield from _bounds()
    yield from _paths()
    if op == "max_pool2d":
        yield from _maximum()
    else:
        yield from _divisors()
        yield from _sums(op)
