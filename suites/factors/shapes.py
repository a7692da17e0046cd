"""Classes of extents, and shapes made of them. A value that is listed twice comes twice as often."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from opconform.reference.arithmetic import round_up

from ..matrix import Shape
from .space import Levels, Point

ONE = (1,)
TINY = (2, 3, 3, 4, 4)
SHORT = (5, 6, 7, 7, 9, 10, 12, 14, 15)
BLOCKS = (8, 8, 16, 16, 24, 32, 32, 48, 64, 64)
RAGGED = (17, 18, 19, 20, 23, 28, 31, 33, 36, 40, 49, 56, 63, 65, 70, 100)
LONG_BLOCKS = (96, 128, 128, 256, 256, 384, 512, 768, 1024, 2048, 4096)
LONG_RAGGED = (129, 132, 196, 257, 264, 300, 513, 520, 1000, 1025, 1030, 2050, 4100)
SIDES = (2, 3, 4, 5, 6, 7, 8, 9, 12, 14, 16, 17, 20, 28, 32, 33, 56, 64)  # where a class is spread over axes

INNER: Levels = {ONE: 1.3, TINY: 3.5, SHORT: 1, BLOCKS: 4, RAGGED: 2.5, LONG_BLOCKS: 1.5, LONG_RAGGED: 1.5}
MIDDLE: Levels = {ONE: 1, TINY + SHORT: 2.5, BLOCKS: 2, RAGGED: 2, LONG_BLOCKS + LONG_RAGGED: 2.5}
OUTER: Levels = {ONE: 4, (2, 2, 3, 4, 5): 5, (8, 9, 16, 17, 33): 1}
RANKS: Levels = {(1, 2, 2): 3, (3,): 2, (4,): 5, (5, 5, 6): 1}
RELATIONS: Levels = {"distinct": 5, "square": 3, "last two equal": 1.5}
VOLUMES: Levels = {"natural": 200, "large": 1}  # so large ones come little more than the coverage needs
IMAGE = {"inner": INNER, "middle": MIDDLE, "outer": OUTER, "relation": RELATIONS, "volume": VOLUMES}
# For an operator with many attributes and a costly reference, whose large cases come from real networks.
SMALL_IMAGE: dict[str, Levels] = {
    "inner": {ONE: 1.3, TINY + SHORT: 4, BLOCKS: 4, RAGGED: 2.5, LONG_BLOCKS[:6] + LONG_RAGGED[:6]: 1.5},
    "middle": {ONE + TINY + SHORT: 1.5, BLOCKS + RAGGED: 4, LONG_BLOCKS[:6] + LONG_RAGGED[:6]: 2.5},
    "outer": {ONE: 4, (2, 2, 3): 4},
    "relation": {"distinct": 5, "square": 3},
    "volume": {"natural": 1},
}
TENSOR = {"rank": RANKS, **IMAGE}
NATURAL_TENSOR: dict[str, Levels] = TENSOR | {"volume": {"natural": 1}}  # where `with_streams` adds the large
MATRIX = {"inner": INNER, "middle": MIDDLE, "volume": VOLUMES}

# Activations of MobileNet, ResNet, MediaPipe's detectors, MiniLM and ViT, as NHWC and as NCHW.
LAYERS: Sequence[Shape] = (
    *((1, 7, 7, 1280), (1, 14, 14, 384), (1, 28, 28, 96), (1, 56, 56, 24), (1, 128, 128, 3), (1, 96, 96, 8)),
    *((1, 512, 7, 7), (2, 256, 14, 14), (1, 3, 160, 160), (1, 4, 128, 128), (1, 12, 128, 32)),
    *((1, 128, 384), (1, 197, 384), (2, 896, 16), (128, 768), (1, 49152), (64, 1000)),
)
# So few and so long that kernels split each among threads. The last are past what 16 bits can count.
LONG_ROWS: Sequence[Shape] = ((1, 4099), (1, 16411), (2, 16411), (4, 80000))
MANY_CHANNELS: Shape = (1, 2, 3, 8203)  # that threads divide a pixel
_LARGE_SIZES = (
    2**16,
    2**16,
    2**16,
    2**16,
    2**16,
    2**17,
    2**18,
)  # from which kernels split work among threads
_SHARES = (1, 1, 0.6, 0.4, 0.25, 0.15)  # of a class, from its small end, that successive tries draw from

Pick = Callable[[str], Any]


def affordable(
    point: Point, draw: Callable[[Pick], Shape], cost: Callable[[Shape], int] = math.prod
) -> Shape:
    """`draw` picks a member of each class that it names. Where several are long, it gets smaller members."""
    budget = 2**16 if point.wide else 2**13
    for share in _SHARES:
        shape = draw(partial(_small_member, point, share))
        if cost(shape) <= budget:
            break
    return shape


def _small_member(point: Point, share: float, factor: str) -> Any:
    members = sorted(point[factor])
    return point.one_of(members[: math.ceil(share * len(members))])


def enlarged(point: Point, shape: Shape, axis: int, others: int | None = None) -> Shape:
    """With one extent so long that the tensor is large. It keeps its remainder by 16.

    `others` is the number of elements for each index of that axis, if it is not the shape's own.
    """
    others = others or math.prod(shape) // shape[axis]
    size = point.one_of((*_LARGE_SIZES, 2**20) if point.wide else _LARGE_SIZES)
    # Where the other extents are small, this one goes past what 16 bits can count.
    wanted = max(size // others, 2**16 if others <= 4 else 0)
    if wanted < shape[axis]:
        return shape
    extent = round_up(wanted + 1, 16) + shape[axis] % 16 if wanted > 32 else wanted + 1
    return (*shape[:axis], extent, *shape[axis + 1 :])


def _spread(point: Point, total: int, axes: int) -> list[int]:
    """Extents for several axes from one member of a class. A long one is their product, roughly."""
    if axes <= 1 or total == 1:
        return [total] * axes
    side = total ** (1 / axes)
    if point["relation"] == "square":
        if axes == 2 and total <= 33:
            return [total, total]
        return [min(SIDES, key=lambda extent: abs(extent - side))] * axes
    if total <= 100 and point.chance(0.6):  # one axis is of the class itself, mostly the last
        extents = [point.between(2, 5) for _ in range(axes)]
        extents[point.one_of([0, -1, -1])] = total
        return extents
    first = point.one_of([1, *(extent for extent in SIDES if side / 3 <= extent <= 2 * side)])
    return [first, *_spread(point, max(total // first, 2), axes - 1)]


def _natural(point: Point, rank: int, pick: Pick) -> Shape:
    inner = pick("inner")
    outer = [pick("outer")] if rank > 2 else []
    middle = _spread(point, pick("middle"), rank - 1 - len(outer))
    if middle and (point["relation"] == "last two equal" or (point["relation"] == "square" and rank < 4)):
        # Of the two classes, the one that is cheaper to square decides.
        inner = middle[-1] = inner if inner <= 64 else min(inner, max(middle[-1], 8), 128)
        if point.chance(0.3) and inner <= 16:
            middle = [inner] * len(middle)
    return (*outer, *middle, inner)


def tensor_shape(point: Point, rank: int | None = None) -> Shape:
    """From the factors `TENSOR`, or `IMAGE` and a rank: an outer axis, middle ones, and the inner one."""
    if "shape" in point:
        return tuple(point.member("shape"))
    if "tensor" in point:  # of a real network
        return tuple(point.member("tensor")(point))
    rank = rank or point.member("rank")
    shape = affordable(point, partial(_natural, point, rank))
    while math.prod(shape) > (2**20 if point.wide else 2**17):  # every class was long, in many axes
        longest = shape.index(max(shape[:-1]))
        shape = (*shape[:longest], shape[longest] // 2, *shape[longest + 1 :])
    if point["volume"] == "natural":
        return shape
    layers = [layer for layer in LAYERS if len(layer) == rank]
    if layers and point.chance(0.15):
        return point.one_of(layers)
    return enlarged(point, shape, point.between(0, rank - 1))


def matrix_shape(point: Point) -> Shape:
    """From the factors `MATRIX`."""
    shape = affordable(point, lambda pick: (pick("middle"), pick("inner")))
    return shape if point["volume"] == "natural" else enlarged(point, shape, point.between(0, 1))


AXES: Levels = {"first": 1, "middle": 1.5, "last": 1.5}


def axis_at(point: Point, rank: int) -> int:
    """From the factor "axis", with the levels `AXES`."""
    if point["axis"] == "middle" and rank > 2:
        return point.between(1, rank - 2)
    return rank - 1 if point["axis"] == "last" else 0


def spelt(point: Point, axis: int, rank: int) -> int:
    """Sometimes counted from the end."""
    return axis - rank if point.chance(0.3) else axis
