"""Cases of the operators that scale their input by its own statistics."""

from collections.abc import Iterator

import numpy as np

from opconform.reference.dtypes import Array

from ..case import Case
from ..later_dtypes import FIRST_FLOAT
from ..matrix import Shape, invalid, matrix
from ..sampler import Sampler
from ..suite import CATALOGUE, Suite
from .sizes import (
    COLUMN_LENGTHS,
    LANDMARKS,
    RAGGED_ROWS,
    SHARED_ROWS,
    UNEVEN,
    boundaries,
    every_layout,
    named,
    tail_layouts,
    tails,
)

NORM = "instance_norm"


def _planes(sampler: Sampler) -> dict[str, Array]:
    draws, (batch, _, _, channels) = sampler.draws, sampler.problem["input"].shape
    made = {name: sampler.generic(name, "random") for name in ("gamma", "beta")}
    if sampler.pattern == "offset":
        spread = {"f32": 0.1, "f16": 1, "bf16": 8}[
            sampler.problem["input"].dtype
        ]  # a few steps of each there
        return made | {
            "input": sampler.fill("input", lambda n: draws.uniform(n, 1000 - spread, 1000 + spread))
        }
    values = sampler.generic("input")
    if sampler.pattern == "random":
        values *= draws.uniform(batch * channels, 0.01, 4).astype(values.dtype).reshape(batch, 1, 1, channels)
    if sampler.pattern == "high" and sampler.problem["input"].dtype == "bf16":
        values *= 1024  # past f16's range
    if sampler.pattern == "peaks":  # the variance shows whether the last pixel counts once
        values[:, -1:, -1:] = 1000
    if sampler.pattern == "specials":
        values[0, -1, -1, ::3], values[-1, 0, 0, 1::5] = np.nan, np.inf
    return made | {"input": values}


def _images(*shapes: Shape) -> list[list[Shape]]:
    return [[shape, shape[-1:], shape[-1:]] for shape in shapes]


def _norm_smoke() -> Iterator[Case]:
    yield from matrix(NORM, ["f32"], _images((2, 4, 5, 19)), layouts=UNEVEN, data=["random", "offset"])


def _norm_standard(wide: bool) -> Iterator[Case]:
    layouts = every_layout(wide)
    for n in tails("f32", wide):
        yield from matrix(NORM, FIRST_FLOAT, _images((2, 3, 2, n)), layouts=tail_layouts(n, wide))
    yield from matrix(NORM, FIRST_FLOAT, _images(*((1, 2, rows, n) for rows, n in LANDMARKS)))
    yield from matrix(
        NORM, FIRST_FLOAT, _images(*((1, n, 1, 19) for n in COLUMN_LENGTHS)), layouts=["aligned"]
    )
    yield from matrix(NORM, ["f32"], _images((1, 512, 512, 1)), data=["tenths"])
    yield from matrix(NORM, ["f32"], _images(*((2, 1, n, 1) for n in tails("f32", wide))))
    yield from matrix(
        NORM, ["f32"], _images(*(s for n in boundaries(wide)[::2] for s in [(1, n, 1, 2), (1, 2, 2, n)]))
    )
    # Over 49 pixels the mean is inexact, even of f16.
    offset = _images((1, 8, 8, 35), (1, 7, 7, 35), (3, 7, 7, 1))
    yield from matrix(NORM, FIRST_FLOAT, offset, layouts=layouts, data=["offset"])
    yield from matrix(NORM, ["f32"], _images((1, 2, 2, 35), (2, 4, 4, 19)), layouts=layouts, data=["offset"])
    patterns = ["offset", "specials", "wide", "high"]
    yield from matrix(NORM, FIRST_FLOAT, _images((2, 8, 16, 19), (1, 32, 64, 5)), data=patterns)
    yield from matrix(NORM, FIRST_FLOAT, _images((2, 5, 3, 35)), [{"epsilon": 0.0}])
    epsilons = [{}, {"epsilon": 0.5}, {"epsilon": 1e-12}]
    yield from matrix(
        NORM, FIRST_FLOAT, _images((2, 5, 3, 35)), epsilons, layouts, ["random", "specials", "wide", "high"]
    )
    yield from matrix(NORM, FIRST_FLOAT, _images((2, 5, 3, 35)), data=["tenths", "tiny"])
    odd = _images(
        (0, 2, 2, 3),
        (1, 0, 2, 3),
        (1, 2, 2, 0),
        (2, 1, 1, 5),
        (257, 2, 1, 3),
        (1, 32, 32, 32),
        (2, 130, 130, 1),
    )
    yield from matrix(NORM, FIRST_FLOAT, odd, layouts=["dense", "padded"])
    ragged = _images(*((2, rows, 3, n) for rows, n in (SHARED_ROWS, *RAGGED_ROWS)))
    yield from matrix(NORM, FIRST_FLOAT, ragged, layouts=["padded"])
    yield from matrix(NORM, FIRST_FLOAT, _images(*((67, 1, n, 1) for n in range(2, 18))), layouts=["offset"])
    yield from matrix(NORM, FIRST_FLOAT, _images(*((3, 1, n, 1) for n in range(24, 136, 8))))  # whole vectors
    # A work-group's second iteration along a row ends at each of 16 places; one element decides the variance.
    shared = _images(*((4, 1, n, 1) for n in range(1024 + 33, 2048, 64)))
    yield from matrix(NORM, FIRST_FLOAT, shared, layouts=["offset"], data=["peaks"])
    yield invalid(NORM, "rank-3", input=("f32", (2, 2, 3)), gamma=("f32", (3,)), beta=("f32", (3,)))
    yield invalid(NORM, "gamma-count", input=("f32", (1, 2, 2, 3)), gamma=("f32", (2,)), beta=("f32", (3,)))
    yield invalid(NORM, "mixed-types", input=("f32", (1, 2, 2, 3)), gamma=("f16", (3,)), beta=("f32", (3,)))


def _norm_bench() -> Iterator[Case]:
    yield from named("large", matrix(NORM, ["f32"], _images((64, 64, 64, 128))))
    yield from named("layer", matrix(NORM, ["f32"], _images((1, 64, 64, 32))))


CATALOGUE[NORM] = Suite(_norm_smoke, _norm_standard, _norm_bench, _planes)
