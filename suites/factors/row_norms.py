"""Factors of softmax and of the norms of transformers."""

import math
from collections.abc import Iterator

import numpy as np

from opconform.reference.dtypes import FLOAT, STORAGE, Array, float_info

from ..case import Case
from ..matrices.row_norms import MIXED, NORMS, SOFTMAXES, with_parameters
from ..matrix import Shape, matrix
from ..sampler import Sampler
from .codes import with_codes
from .mixing import Kind, Rows, by_rows, pattern, spike_far_from_zero, turns
from .paths import extents, path_regions
from .shapes import (
    AXES,
    BLOCKS,
    LONG_BLOCKS,
    LONG_RAGGED,
    ONE,
    RAGGED,
    SHORT,
    TINY,
    affordable,
    axis_at,
    spelt,
)
from .space import Levels, Point, Region, Space
from .tensors import LAYOUTS, case_at, dtype_levels


def _greatest(rows: Rows) -> float:
    return float(float_info(STORAGE[rows.dtype]).max)


def padded_with(rows: Rows, values: Array, filler: float) -> Array:
    """As padded sentences are: each row keeps some elements at one of its ends."""
    kept = np.arange(rows.length) < rows.draws.integers(rows.count, 1, rows.length)[:, None]
    at_the_end = rows.draws.chance(rows.count, 0.5)[:, None]
    return np.where(np.where(at_the_end, kept[:, ::-1], kept), values, filler)


_LOGITS: list[Kind] = [
    pattern("random"),
    lambda rows: rows.uniform(90, 96),  # whose exp overflows
    lambda rows: rows.uniform(-126, -120),  # whose exp is 0
    lambda rows: rows.uniform(4000, 4008),  # beside which a logarithm loses its last bits
    lambda rows: rows.uniform(-110, 0),  # whose results reach down through the subnormals
    lambda rows: rows.uniform(-0.4, 0.4) * _greatest(rows),
    lambda rows: rows.planted(rows.of("random"), 1000),  # the maximum must see every element
    lambda rows: rows.ending(rows.of("random"), 1000),
    lambda rows: rows.planted(rows.uniform(0, 1) - np.inf, rows.draws.uniform(rows.count), times=2),  # top-k
    lambda rows: rows.planted(rows.uniform(-30, -20), rows.draws.uniform(rows.count), times=3),
    lambda rows: np.sort(rows.of("random")),  # each element is a new maximum
    lambda rows: padded_with(rows, rows.of("random"), -np.inf),
    lambda rows: padded_with(rows, rows.of("random"), -_greatest(rows)),
    lambda rows: rows.planted(rows.of("random"), np.nan),
]


def _far_from_zero(rows: Rows) -> Array:
    """Where `E[x^2] - E[x]^2` loses the variance."""
    steps = 4 * float(float_info(STORAGE[rows.dtype]).eps)
    return 1000 * (1 + rows.uniform(-1, 1) * max(steps, 3e-4))


_ACTIVATIONS: list[Kind] = [
    lambda rows: rows.of("random") * rows.draws.uniform(rows.count, 0.01, 4)[:, None],
    _far_from_zero,
    _far_from_zero,
    spike_far_from_zero,
    lambda rows: rows.ending(rows.of("random"), -300),
    lambda rows: rows.uniform(-500, 500),  # whose variance f16 cannot hold
    lambda rows: rows.uniform(-1, 1) * min(_greatest(rows), 1e12),
    lambda rows: rows.planted(rows.of("random"), 2000),  # the outlier channels of language models
    lambda rows: np.sort(rows.of("random")),  # of which no part has the mean of the whole
    lambda rows: rows.planted(rows.of("random"), np.nan),
    lambda rows: rows.integers(0, 0),  # a padded token
    Rows.constant,
    pattern("wide"),
]


def _logits(sampler: Sampler) -> dict[str, Array]:
    return {"input": by_rows(sampler, "input", _LOGITS, [sampler.problem.attrs["axis"]])}


def _activations(sampler: Sampler) -> dict[str, Array]:
    rank, attrs = sampler.problem["input"].rank, sampler.problem.attrs
    reach = math.sqrt(3 * attrs["epsilon"])  # for a variance of about epsilon
    kinds = [*_ACTIVATIONS, *[lambda rows: rows.uniform(-reach, reach)] * 2]
    return {"input": by_rows(sampler, "input", kinds, range(attrs["axis"] % rank, rank))}


def _free_shape(point: Point) -> tuple[Shape, int]:
    rank = point.member("rank")
    outer = [point.between(1, 3) for _ in range(rank - 2)]
    shape = affordable(
        point, lambda pick: (*outer, pick("middle"), pick("inner")), lambda shape: 2 * math.prod(shape)
    )
    return shape[-rank:], axis_at(point, rank)


def _path_shape(point: Point) -> tuple[Shape, int]:
    rows, length, after = extents(point, lambda pick: (pick("rows"), pick("length"), pick("after")))
    outer = [rows]
    for _ in range(point.member("outer axes") - 1):
        part = math.gcd(outer[-1], point.one_of([1, 2, 3, 4, 12]))
        outer[-1:] = [part, outer[-1] // part]
    return (*outer, length, *([after] if after > 1 else [])), len(outer)


def _case(op: str, point: Point) -> Case:
    shape, axis = _path_shape(point) if "rows" in point else _free_shape(point)
    attribute = "beta" if op in SOFTMAXES else "epsilon"
    attrs = {"axis": spelt(point, axis, len(shape)), attribute: point.member(attribute)}
    shapes = with_parameters(op, shape, axis, point.member("absent") if op in NORMS else ())
    data = point["data"] if "rows" in point else "mixed"
    return case_at(point, op, [point.member("dtype")], shapes, attrs, data)


# With the attributes and dtypes that they have there. Scores are of some heads only, to keep them quick.
_LAYERS: dict[str, list[tuple[str, Shape, dict[str, float]]]] = {
    "softmax": [
        ("f32", (1, 4, 128, 128), {}),  # MiniLM
        ("f16", (1, 2, 197, 197), {}),  # ViT-base
        ("bf16", (1, 9, 1, 129), {}),  # a step of SmolLM2
        ("f32", (1, 1000), {}),  # ImageNet's classes
    ],
    "log_softmax": [
        ("f32", (1, 49152), {}),  # SmolLM2's vocabulary
        ("bf16", (2, 49152), {}),
        ("f16", (8, 1000), {}),  # ImageNet's classes
    ],
    "layer_norm": [
        ("f32", (1, 128, 384), {"epsilon": 1e-12}),  # MiniLM
        ("f16", (1, 197, 768), {"epsilon": 1e-12}),  # ViT-base
    ],
    "rms_norm": [
        ("bf16", (1, 128, 576), {}),  # SmolLM2
        ("f32", (1, 128, 576), {}),
        ("f16", (1, 1, 576), {}),
    ],
}


# The strength, then the number of rows, the extent of the axis, and the extent after it.
_PATHS: dict[str, tuple[int, Shape, Shape, Shape]] = {
    "several rows in a vector": (3, (256, 512, 1024), (2, 3, 4, 7, 8, 10), ONE),
    "heads": (3, (16, 32, 48), (64, 128), ONE),
    "a row for each warp": (3, (64, 128, 256), (16, 32, 64), ONE),
    "a row in registers": (3, (8, 12, 16, 32), (256, 384, 512, 768), ONE),
    "a row for each group": (2, (8, 12, 16), (1024, 1536, 2048, 3072), ONE),
    "one step": (2, ONE, (64, 128, 512, 768, 1024, 2048, 4096), ONE),
    "rows split among threads": (3, (2, 3, 4), (2048, 4096, 8192), ONE),
    "one split row": (3, ONE, (8192, 16384, 16384, 32768), ONE),
    "vocabularies": (2, (2, 2, 3), (16384, 32000, 32768), ONE),
    "past 16 bits": (1, (1, 2), (65536, 131072), ONE),
    "rows past a buffer": (2, (16, 16, 32), (4096, 5120), ONE),
    "rows past shared memory": (1, (8, 16), (8192, 12288, 16384), ONE),
    "many rows": (2, (1024, 2048), (16, 32, 64), ONE),
    "many long rows": (1, (128, 256, 512), (256, 512, 1024), ONE),
    "rows past a grid": (1, (4096, 16384, 65536), (2, 3, 4), ONE),
    "a short axis of planes": (3, (1, 2, 3), (2, 3, 4, 5, 8, 16), (16, 64, 256, 1024)),
    "a long axis of a few channels": (3, (1, 2, 4), (128, 256, 512, 1024), (2, 3, 4, 8)),
    "a long axis of planes": (2, (1, 2, 3), (64, 128, 256), (16, 32, 64, 128)),
    "a split axis": (1, (1, 2), (4096, 8192), (2, 4, 8)),
}

# Too long for the registers of a work-group, and ending at each place in its last batch.
_VERY_LONG_ROWS: list[Shape] = [(2, 35_000), (1, 43_528), *((2, 1024 * n + 3) for n in range(32, 40))]

# Too long for one chain of additions, and then for a work-group's registers, in each part of its last batch.
_VERY_LONG_COLUMNS: list[Shape] = [(2, 3073, 11), (3, 2051, 24), (2, 4611, 8)]
_VERY_LONG_COLUMNS += [(1, 4097 + 256 * n, 3) for n in range(0, 16, 2)]


def _layers(op: str) -> Iterator[Case]:
    for dtype, shape, attrs in _LAYERS[op]:
        yield from matrix(op, [dtype], [with_parameters(op, shape)], [attrs], data=MIXED)
    yield from matrix(op, FLOAT, [with_parameters(op, shape) for shape in _VERY_LONG_ROWS], data=["mixed"])
    if op in SOFTMAXES:
        yield from matrix(op, FLOAT, _VERY_LONG_COLUMNS, [{"axis": 1, "beta": 0.7}], data=["mixed"])


def _paths(op: str) -> Iterator[Region]:
    for path, (strength, rows, length, after) in _PATHS.items():
        # Few rows take the kinds of data in turn. In softmax, each index after the axis is a row too.
        across = min(after) if op in SOFTMAXES else 1
        is_few = max(rows) * across < 8
        factors: dict[str, Levels] = {
            "dtype": _FACTORS["dtype"],
            "rows": {rows: 1},
            # Kernels are compiled for each short length.
            "length": {(each,): 1 for each in length} if strength == 3 and not is_few else {length: 1},
            "after": {after: 1},
            "outer axes": {(1, 2): 1, (3,): 1},
            "data": dict.fromkeys(turns(min(rows) * across, len(_LOGITS)) if is_few else MIXED, 1),
        }
        yield from path_regions(
            path, strength, factors | _own_factors(op), _case, ("rows", "length", "after")
        )


def _own_factors(op: str) -> dict[str, Levels]:
    if op in SOFTMAXES:
        return {"beta": {(1.0,): 3, (0.125, 0.5, 2.0, 0.1, 0.7, 3.3): 2}}
    return {
        "epsilon": {(1e-5, 1e-5, 1e-3, 0.1): 1, (1e-6, 1e-6, 1e-8, 1e-12): 1},
        "absent": {((),): 4, (("gamma",), ("beta",), ("gamma", "beta")): 1},
    }


_FACTORS: dict[str, Levels] = {
    "dtype": dtype_levels("softmax"),
    "rank": {(1, 2, 2): 3, (3, 3, 4, 4, 5, 6): 5},
    "inner": {ONE + TINY + SHORT: 2, BLOCKS: 2, RAGGED: 2, LONG_BLOCKS: 2, LONG_RAGGED: 1},
    "middle": {ONE: 1, TINY + SHORT: 3, BLOCKS + RAGGED: 2},
    "axis": {**AXES, "last": 5},
    "layout": LAYOUTS,
}


def _space(op: str) -> Space:
    data = _logits if op in SOFTMAXES else _activations
    return with_codes(
        Space(op, _FACTORS | _own_factors(op), _case, data, 30, _layers).with_regions(*_paths(op))
    )


SPACES = tuple(map(_space, (*SOFTMAXES, *NORMS)))
