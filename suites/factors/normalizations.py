"""Factors of the operators that scale their input by its own statistics."""

from collections.abc import Iterator

import numpy as np

from opconform.reference.dtypes import STORAGE, Array, float_info

from ..case import Case
from ..later_dtypes import own_dtypes
from ..matrix import Shape, matrix
from ..sampler import Sampler
from .mixing import Kind, Rows, by_rows, pattern, spike_far_from_zero, turns
from .networks import IMAGES, with_networks
from .shapes import IMAGE, tensor_shape
from .space import Point, Space
from .tensors import LAYOUTS, case_at, dtype_levels


def _of_own_spread(rows: Rows) -> Array:
    return rows.of("random") * rows.draws.uniform(rows.count, 0.01, 4)[:, None]


def _far_from_zero(rows: Rows) -> Array:
    """Where `E[x^2] - E[x]^2` loses the variance."""
    steps = 4 * float(float_info(STORAGE[rows.dtype]).eps)
    return 1000 * (1 + rows.uniform(-1, 1) * max(steps, 1e-4))


_PLANES: list[Kind] = [
    _of_own_spread,
    _far_from_zero,
    spike_far_from_zero,
    lambda rows: rows.uniform(-0.005, 0.005),  # whose variance is about the usual epsilon
    lambda rows: rows.uniform(-500, 500),  # whose squares f16 cannot hold
    lambda rows: rows.planted(rows.constant(), 100),
    lambda rows: rows.ending(rows.of("random"), -3000),
    lambda rows: np.sort(rows.of("random")),  # of which no part has the mean of the whole
    Rows.constant,
    pattern("wide"),
]


def _planes(sampler: Sampler) -> dict[str, Array]:
    made = {"input": by_rows(sampler, "input", _PLANES, (1, 2))}
    for name, plain in (("gamma", 1), ("beta", 0)):
        made[name] = sampler.generic(name, "random")
        if sampler.launch and sampler.draws.chance(1, 0.3)[0]:
            made[name][:] = plain
    return made


def _instance_norm(op: str, point: Point) -> Case:
    shape = tensor_shape(point, 4)
    attrs = {"epsilon": point.member("epsilon")}
    return case_at(point, op, [point.member("dtype")], [shape, shape[-1:], shape[-1:]], attrs)


def _pictures(op: str) -> Iterator[Case]:
    """Large ones have so few planes that one case cannot hold every kind."""
    for shape in [(1, 150, 150, 3), (1, 260, 260, 1), (1, 64, 64, 8)]:
        shapes: list[Shape] = [shape, shape[-1:], shape[-1:]]
        yield from matrix(op, own_dtypes(op), [shapes], data=turns(shape[-1], len(_PLANES)))


_FACTORS = {
    "dtype": dtype_levels("instance_norm"),
    "epsilon": {(1e-5,): 2, (1e-3, 0.1, 1e-8, 1e-12): 1},
    "layout": LAYOUTS,
    **IMAGE,
}
SPACES = (with_networks(Space("instance_norm", _FACTORS, _instance_norm, _planes, 100, _pictures), IMAGES),)
