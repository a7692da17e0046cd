"""Factors of transpose."""

import math
from collections.abc import Iterator
from itertools import cycle, permutations

from ..case import Case
from ..matrix import Shape, matrix
from .mixing import moved_data
from .networks import with_networks
from .paths import extents, path_regions
from .shapes import ONE, TENSOR, spelt, tensor_shape
from .space import Levels, Point, Region, Space
from .tensors import ELEMENT_SIZES, LAYOUTS, case_at, typed


def _transposition(op: str, point: Point, shape: Shape, order: list[int]) -> Case:
    return case_at(point, op, [typed(point, point.member("dtype"))], [shape], {"axes": order})


def _of_any_shape(op: str, point: Point) -> Case:
    shape = tensor_shape(point)
    axes = list(range(len(shape)))
    batch = min(1, len(shape) - 2) if len(shape) > 1 else 0  # the axes that a change of layout leaves first
    orders = {
        "last two": axes[:-2] + axes[-2:][::-1],
        "channels first": axes[:batch] + axes[-1:] + axes[batch:-1],
        "channels last": axes[:batch] + axes[batch + 1 :] + axes[batch : batch + 1],
        "rows kept": point.shuffled(axes[:-1]) + axes[-1:],
        "any": point.shuffled(axes),
    }
    order = orders[point["order"]]
    if point.chance(0.5):  # the classes are those of the output's extents
        shape = tuple(shape[order.index(axis)] for axis in axes)
    if point.chance(0.15):
        order = [spelt(point, axis, len(shape)) for axis in order]
    return _transposition(op, point, shape, order)


def _as_two(extent: int) -> list[int]:
    first = max(n for n in range(1, math.isqrt(extent) + 1) if extent % n == 0)
    return [first, extent // first]


def _of_matrices(op: str, point: Point) -> Case:
    """Kernels merge axes, which leaves most transpositions a batch of matrices of elements or of runs."""
    batch, long, short, run = extents(point, lambda pick: tuple(map(pick, ("batch", *_EXTENTS))))
    sides = [_as_two(long) if point["is_image"] else [long], [short]]
    rows, columns = sides if point["is_tall"] else sides[::-1]
    outer, inner = [batch] * (batch > 1 or point["is_image"]), [run] * (run > 1)
    axes = iter(range(6))
    first, down, across, last = ([next(axes) for _ in part] for part in (outer, rows, columns, inner))
    return _transposition(op, point, (*outer, *rows, *columns, *inner), first + across + down + last)


def _of_many_axes(op: str, point: Point) -> Case:
    order = list(point["order"])
    shape = [point.member("batch"), *(point.between(2, 4) for _ in order[2:]), point.member("inner")]
    if point["keeps_shape"]:  # so that the shapes do not show that anything moves
        side = point.between(2, 4)
        shape = [extent if order[axis] == axis else side for axis, extent in enumerate(shape)]
    return _transposition(op, point, tuple(shape), order)


def _permutations(op: str) -> Iterator[Case]:
    """Of equal extents, where the shapes do not tell a permutation from its inverse."""
    dtypes = cycle(["f32", "f16", "f32", "u8", "f32"])
    for rank, side, every in [(3, 17, 1), (4, 8, 1), (5, 4, 1), (6, 3, 11)]:
        for order in list(permutations(range(rank)))[::every]:
            yield from matrix(op, [next(dtypes)], [(side,) * rank], [{"axes": list(order)}], data=["mixed"])


_EXTENTS = ("long", "short", "run")
_BATCHES: Levels = {ONE: 1, (2, 2, 3): 1}
_CHANNELS: Levels = {(2,): 1, (3,): 1, (4,): 1, (5, 6, 8, 8, 12): 1}
# The strength, then the batch, the longer side, the shorter side, and the run that moves as a whole.
_PATHS: dict[str, tuple[int, Levels, Shape, Levels, Shape]] = {
    "tiles": (4, _BATCHES, (32, 64, 128), {(16, 32, 64): 1}, ONE),
    "blocks of tiles": (3, _BATCHES, (256, 512, 1024), {(64, 128, 256): 1}, ONE),
    "planes": (3, _BATCHES, (64, 256, 1024), _CHANNELS, ONE),
    "planes past 16 bits": (2, {ONE: 1}, (65536, 81920), {(2, 4): 1, (3,): 1}, ONE),
    "many small matrices": (3, {(64, 256, 1024): 1}, (4, 7, 8, 16), {(2, 3, 4, 8): 1}, ONE),
    "heads": (3, _BATCHES, (16, 32, 64), {(2, 3, 4, 8, 12): 1}, (16, 32, 64)),
    "short runs": (3, _BATCHES, (16, 32, 64), {(2, 3, 4): 1, (16, 32): 1}, (2, 3, 4, 8)),
}
_MANY_AXES: dict[str, Levels] = {
    "dtype": ELEMENT_SIZES,
    "layout": {"dense": 1},
    "order": {
        (0, 2, 1, 3, 4): 1,  # a shuffle of channels
        (0, 1, 2, 4, 3): 1,
        (2, 0, 3, 1, 4): 1,  # queries, keys and values apart
        (0, 1, 3, 4, 2): 1,  # a detector's head
        (0, 4, 1, 2, 3): 1,  # a video's layouts
        (0, 2, 3, 4, 1): 1,
        (0, 3, 2, 1, 4): 1,
        (0, 1, 3, 2, 4, 5): 1,  # windows
        (0, 1, 4, 2, 5, 3): 1,  # a shuffle of pixels, and its inverse
        (0, 1, 3, 5, 2, 4): 1,
    },
    "batch": _BATCHES,
    "inner": {(2, 3, 4): 1, (16, 32): 1, (7, 19, 20): 1},
    "keeps_shape": {False: 2, True: 1},
}


def _paths() -> Iterator[Region]:
    for path, (strength, batch, long, short, run) in _PATHS.items():
        factors: dict[str, Levels] = {
            "dtype": ELEMENT_SIZES,
            "batch": batch,
            "long": {long: 1},
            "short": short,
            "run": {run: 1},
            "is_tall": {False: 1, True: 1},
            "is_image": {False: 1, True: 1},
        }
        yield from path_regions(path, strength, factors, _of_matrices, _EXTENTS)
    yield Region(_MANY_AXES, _of_many_axes, 3)


_ORDERS = {"last two": 2, "channels first": 2, "channels last": 2, "rows kept": 2, "any": 2}
_FACTORS = {"dtype": ELEMENT_SIZES, "layout": LAYOUTS, **TENSOR, "order": _ORDERS}
_GENERAL = Space("transpose", _FACTORS, _of_any_shape, moved_data, listed=_permutations)
SPACES = (with_networks(_GENERAL).with_regions(*_paths()),)
