"""Faults that the operators on NHWC images share."""

from collections.abc import Callable
from functools import partial

import numpy as np

from opconform.reference import Problem
from opconform.reference.dtypes import FLOAT, Array

from .planting import Condition, Faults, Planted, always, each, editing, reading, spoil

SIDES = {1: "height", 2: "width"}
_last_channel_wrong = editing(lambda pixels: spoil(pixels[:, -1:]))


def one_path(detail: str, *conditions: Condition) -> Faults:
    """Wrong only where all the conditions hold."""
    return each(
        FLOAT, "one path", detail, _last_channel_wrong, lambda p: all(holds(p) for holds in conditions)
    )


def _has_channels(holds: Callable[[int], bool], p: Problem) -> bool:
    return holds(p["input"].width)


_CHANNELS: dict[str, Callable[[int], bool]] = {
    "3 channels": lambda count: count == 3,
    "4 channels": lambda count: count == 4,
    "a multiple of 8 channels": lambda count: count % 8 == 0,
    "a partly filled block of channels": lambda count: count > 8 and count % 8 > 0,
}


def paths_by_channels(path: str, takes: Condition) -> Faults:
    for detail, holds in _CHANNELS.items():
        yield from one_path(f"for {path} with {detail}", takes, partial(_has_channels, holds))


def _wrapped(axis: int, limit: int, image: Array) -> Array:
    return image.take(np.arange(image.shape[axis]) % limit, axis)


def _is_longer(axis: int, limit: int, when: Condition, p: Problem) -> bool:
    return p["input"].shape[axis] > limit and bool(when(p))


def misread_images(path: str = "", when: Condition = always) -> Faults:
    first = reading("input", lambda images: images[:1])
    yield from each(
        FLOAT, "batch", f"the first image serves all{path}", first, partial(_is_longer, 0, 1, when)
    )
    for axis, limit in [(0, 2**8), *((axis, limit) for axis in SIDES for limit in (2**8, 2**15, 2**16))]:
        detail = f"the input's {SIDES.get(axis, 'batch')} at {limit}{path}"
        body = reading("input", partial(_wrapped, axis, limit))
        yield Planted("index wraps", detail, body, partial(_is_longer, axis, limit, when))
