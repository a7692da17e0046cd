"""How far a Winograd convolution may be from the exact one.

It transforms a tile of the image and the weights, multiplies, sums over the channels, and transforms back.
The transforms add large values that later cancel, so an output's error grows with pixels outside its window.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from .dtypes import Array

POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # Lavin and Gray's; a tile takes the first few, and infinity
SAFE_EXPONENT = 50  # with operands within 2^-50 .. 2^50, no transform overflows or loses bits to underflow


class Transform(NamedTuple):
    """Along one axis. Without a transform, the fields are 0, 1 and 0."""

    reach: int  # cells on either side of a window that may share its tile
    growth: float  # of the sum of absolute terms, for each unit of a weight times the largest pixel
    roundings: int  # on the longest path through the three transforms


def _growth(outputs: int, taps: int) -> float:
    """Of the Toom-Cook matrices. Moving a factor from one of them to another does not change it."""
    points = np.array(POINTS[: outputs + taps - 2], "f8")
    total = np.zeros((outputs, taps))
    for i, point in enumerate(points):
        others = np.delete(points, i)
        of_pixels = np.abs(np.poly(others)).sum()
        of_weights = abs(point) ** np.arange(taps) / np.abs(point - others).prod()
        total += np.outer(abs(point) ** np.arange(outputs), of_weights) * of_pixels
    total[-1, -1] += np.abs(np.poly(points)).sum()  # the point at infinity
    return float(total.max())


@cache
def transform(most_outputs: int, taps: int) -> Transform:
    """Holds for every tile of up to `most_outputs` for which there are enough points."""
    outputs = min(most_outputs, len(POINTS) + 2 - taps)
    if outputs < 2 or taps < 2:
        return Transform(0, 1, 0)
    cells = outputs + taps - 1
    # Each of the three is a short dot product, with constants that may be rounded themselves.
    roundings = (cells + 1) + (taps + 1) + (cells + 1)
    return Transform(outputs - 1, max(_growth(fewer, taps) for fewer in range(2, outputs + 1)), roundings)


def safe_absolute(values: Array) -> Array:
    """Infinite for a value that may spoil its whole tile."""
    absolute = np.abs(values.astype("f8"))
    is_safe = (absolute == 0) | ((absolute >= 2.0**-SAFE_EXPONENT) & (absolute <= 2.0**SAFE_EXPONENT))
    return np.where(is_safe, absolute, np.inf)
