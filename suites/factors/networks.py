"""The tensors of real networks, as one factor.

A fast path is written for something like a dense RGB picture, which is four of the general factors at once.
As one factor, it meets every pair of the operator's other factors.
"""

from typing import Any

from ..matrix import Shape
from .shapes import TENSOR
from .space import Levels, Point, Region, Space


def _sized(point: Point, small: tuple[Any, ...], large: tuple[Any, ...]) -> Any:
    return point.one_of(large if point["volume"] == "large" else small)


def _batch(point: Point) -> int:
    return int(_sized(point, (1, 1, 2, 2, 3), (1, 1, 2)))


def _pixels(point: Point, small: tuple[int, ...], large: tuple[int, ...]) -> tuple[int, int]:
    height = _sized(point, small, large)
    return height, height if point.chance(0.5) else _sized(point, small, large)


def _picture(point: Point, channels: int) -> Shape:
    """A row has whole vectors of pixels, and mostly some more."""
    height, width = _pixels(point, (16, 17, 20, 24, 30, 32, 35), (150, 160, 224, 257, 320))
    if point["volume"] == "large":
        return 1, height, width, channels
    return _batch(point), point.one_of([height, 6, 8, 9, 12]), width, channels


def _rgb(point: Point) -> Shape:
    return _picture(point, 3)


def _rgba(point: Point) -> Shape:
    return _picture(point, 4)


def _grey_or_pairs(point: Point) -> Shape:
    return _picture(point, point.one_of([1, 2]))


def _features(point: Point) -> Shape:
    channels = _sized(point, (8, 16, 16, 24, 32, 32, 64, 12, 20), (64, 72, 96, 128))
    return (_batch(point), *_pixels(point, (4, 5, 6, 7, 8, 9, 14), (32, 33, 38, 40)), channels)


def _deep_features(point: Point) -> Shape:
    side, channels = _sized(point, (2, 3, 3, 4), (7, 7, 8)), _sized(point, (160, 272, 320), (576, 960, 1280))
    return _batch(point), side, side, channels


def _planes(point: Point) -> Shape:
    batch, height, width, channels = point.one_of([_features, _features, _rgb])(point)
    return batch, channels, height, width


def _signal(point: Point) -> Shape:
    steps, channels = (
        _sized(point, (16, 25, 49, 64, 100), (1030,)),
        _sized(point, (4, 8, 16, 40), (64, 80)),
    )
    return (_batch(point), *point.one_of([(1, steps), (steps, 1)]), channels)


def _cube(point: Point) -> Shape:
    """Its shape does not tell the channels from the rows or the columns."""
    side = _sized(point, (4, 8, 12, 16), (48,))
    return _batch(point), side, side, side


def _scores(point: Point) -> Shape:
    tokens = _sized(point, (8, 16, 17, 24, 32), (128, 197))
    return point.one_of([1, 2, 2]), point.one_of([2, 3, 4]), tokens, tokens


def _heads(point: Point) -> Shape:
    tokens = _sized(point, (1, 5, 16, 17), (128, 197))
    return _batch(point), _sized(point, (2, 3, 4), (8, 12)), tokens, _sized(point, (16, 32, 64, 80), (64,))


def _sequence(point: Point) -> Shape:
    small = ((1, 384), (7, 96), (16, 64), (17, 48), (49, 32), (5, 768), (4, 1280), (3, 2050))
    return (_batch(point), *_sized(point, small, ((197, 384), (128, 768), (64, 1536), (20, 4096))))


def _boxes(point: Point) -> Shape:
    return _batch(point), _sized(point, (33, 100, 196), (17000,)), point.one_of([2, 4, 4, 6])


def _logits(point: Point) -> Shape:
    classes = _sized(point, (10, 21, 91, 1000, 1001), (30522, 32000, 50257))
    return _sized(point, (1, 1, 2, 8), (1, 2, 3)), classes


IMAGES: Levels = {
    (_rgb,): 2,
    (_rgba,): 1,
    (_grey_or_pairs,): 1,
    (_features, _features, _deep_features): 2,
    (_signal,): 1,
}
TENSORS: Levels = {
    (_rgb,): 2,
    (_rgba, _rgba, _grey_or_pairs, _boxes): 1.5,
    (_features, _features, _deep_features, _signal): 2,
    (_planes,): 1,
    (_cube, _scores): 1.5,
    (_sequence, _sequence, _heads): 2,
    (_logits,): 0.7,
}


def without_shape(space: Space) -> dict[str, Levels]:
    return {name: levels for name, levels in space.factors.items() if name not in TENSOR}


def with_tensors(space: Space, tensors: Levels, volume: str, strength: int) -> Space:
    """With a region of dense `tensors`. `space` must build on `tensor_shape`."""
    factors = without_shape(space) | {"tensor": tensors, "layout": {"dense": 1}, "volume": {volume: 1}}
    return space.with_regions(Region(factors, space.build, strength))


def with_networks(space: Space, tensors: Levels = TENSORS) -> Space:
    small = with_tensors(space, tensors, "natural", space.strength)
    return with_tensors(small, tensors, "large", space.strength - 1)
