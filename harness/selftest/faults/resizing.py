"""Faults of resize."""

from collections.abc import Callable
from functools import partial
from itertools import permutations, product
from typing import Any

import numpy as np

from opconform.reference import Problem
from opconform.reference.dtypes import FLOAT, Array
from opconform.suites.matrices.resizing import COORDINATES, ROUNDINGS

from ..kernels.device import Body, Call
from ..kernels.methods import F32, PLAIN
from ..kernels.resizing import coordinates, resampled, unclamped
from . import images, movement, rounding
from .damage import through
from .planting import Condition, Faults, Planted, each, with_attr, with_method

MODES = ("nearest", "bilinear")
Locate = Callable[[Problem, int], Array]  # the coordinates along an axis


def _has(**values: Any) -> Condition:
    return lambda p: all(p.attrs[name] == value for name, value in values.items())


def _taking(name: str, value: str) -> Body:
    return with_attr(name, lambda given: value)


def _only(mode: str, faults: Faults) -> Faults:
    return (fault._replace(when=_has(mode=mode)) for fault in faults)


def _attributes() -> Faults:
    for given, taken in permutations(MODES):
        yield from each(
            FLOAT, "attribute", f"{given} is taken for {taken}", _taking("mode", taken), _has(mode=given)
        )
    for mode, (given, taken) in product(MODES, permutations(COORDINATES, 2)):
        detail, when = f"{given} is taken for {taken}, {mode}", _has(mode=mode, coordinates=given)
        yield from each(FLOAT, "attribute", detail, _taking("coordinates", taken), when)
    for mapping, (given, taken) in product(COORDINATES, permutations(ROUNDINGS, 2)):
        when = _has(mode="nearest", coordinates=mapping, rounding=given)
        yield Planted(
            "attribute", f"{given} is taken for {taken}, {mapping}", _taking("rounding", taken), when
        )


def _at(locate: Locate) -> Body:
    def body(call: Call) -> None:
        image = call.x["input"]
        for axis in images.SIDES:
            image = resampled(call.p, image, axis, locate(call.p, axis), PLAIN)
        call.write([image])

    return body


def _by_the_other_ratio(p: Problem, axis: int) -> Array:
    source, target = p["input"].shape, p["output"].shape
    return coordinates(p, axis, PLAIN) * F32(
        source[3 - axis] * target[axis] / (target[3 - axis] * source[axis])
    )


def _with_ties_to_even(p: Problem, axis: int) -> Array:
    return np.rint(coordinates(p, axis, PLAIN))


def _by_adding_steps(positions: Array, source: F32, target: F32) -> Array:
    return np.cumsum(np.diff(positions, prepend=F32(0)) * (source / target), dtype=F32)


def _coordinates() -> Faults:
    stretches: dict[str, Callable[[Array, F32, F32], Array]] = {
        "is kept in f16": lambda positions, n, m: through("f16")(positions * (n / m)),
        "has a ratio of 16 fractional bits": lambda positions, n, m: (
            positions * (np.rint(n / m * 2**16) / 2**16)
        ),
        "is kept by adding steps": _by_adding_steps,
        "takes the ratio for a whole number": lambda positions, n, m: (
            positions * (n // m if n >= m else 1 / (m // n))
        ),
    }
    for mode in MODES:
        for detail, stretch in stretches.items():
            yield from each(
                FLOAT, "coordinate", f"{detail}, {mode}", with_method(stretch=stretch), _has(mode=mode)
            )
        detail = f"height and width are swapped in the ratios, {mode}"
        yield from each(FLOAT, "attribute", detail, _at(_by_the_other_ratio), _has(mode=mode))
    for tie in ("half_up", "half_down"):
        when = _has(mode="nearest", rounding=tie)
        yield from each(FLOAT, "ties", f"go to even, for {tie}", _at(_with_ties_to_even), when)
    extrapolating = _at(lambda p, axis: unclamped(p, axis, PLAIN))
    yield from each(
        FLOAT, "image bounds", "the first cells are extrapolated", extrapolating, _has(mode="bilinear")
    )


def _is_scaled(mode: str, factor: float, p: Problem) -> bool:
    return bool(
        p.attrs["mode"] == mode and p.attrs["size"] == [side * factor for side in p["input"].shape[1:3]]
    )


def _paths(mode: str) -> Faults:
    yield from images.misread_images(f", {mode}", _has(mode=mode))
    yield from images.paths_by_channels(f"{mode} doubling", partial(_is_scaled, mode, 2))
    yield from images.one_path(f"for {mode} to the same size", partial(_is_scaled, mode, 1))
    yield from images.one_path(f"for {mode} halving", partial(_is_scaled, mode, 0.5))
    yield from images.one_path(
        f"for {mode} to an extent of 1", _has(mode=mode), lambda p: 1 in p.attrs["size"]
    )


def _blending(op: str) -> Faults:
    def stored_between(dtype: str, a: Array, b: Array, weight: Array) -> Array:
        return PLAIN.blend(through(dtype)(a), through(dtype)(b), weight)

    coarse = with_method(blend=lambda a, b, weight: PLAIN.blend(a, b, np.rint(weight * 256) / 256))
    overflowing = with_method(blend=lambda a, b, weight: a + through("f16")(b - a) * weight)
    yield from each(FLOAT, "bits lost", "weights have 8 bits, as a texture's", coarse)
    yield from each(
        FLOAT, "weights", "are swapped", with_method(blend=lambda a, b, weight: PLAIN.blend(b, a, weight))
    )
    yield Planted("f16 intermediate", "the difference of two cells", overflowing, dtype="f16")
    for dtype in ("f16", "bf16"):
        between = with_method(blend=partial(stored_between, dtype))
        yield Planted("rounds twice", "between the two axes", between, dtype=dtype)
    yield from rounding.float_results(op)
    yield from rounding.bf16_arithmetic(op)
    yield from rounding.bf16_through_f16(op)
    yield from rounding.flushed_operands(op)


def faults(op: str) -> Faults:
    yield from _attributes()
    yield from _coordinates()
    for mode in MODES:
        yield from _paths(mode)
    yield from _only("nearest", (fault for fault in movement.lost_bits() if fault.dtype in FLOAT))
    yield from _only("bilinear", _blending(op))
