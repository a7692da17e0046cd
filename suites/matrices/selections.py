"""Cases of top_k, instance_norm and quantize_symmetric, which each look at a whole row or plane first."""

from collections.abc import Iterator

from opconform.reference.dtypes import FLOAT
from opconform.reference.operators import find

from ..case import Case
from ..catalogue import CATALOGUE, Suite
from ..matrix import Shape, invalid, matrix
from .sizes import (
    COLUMN_LENGTHS,
    LANDMARKS,
    LARGE,
    LONG_ROW,
    RAGGED_COLUMNS,
    RAGGED_ROWS,
    SHARED_ROWS,
    UNEVEN,
    boundaries,
    every_layout,
    named,
    tail_layouts,
    tails,
)

NORM, QUANTIZE = "instance_norm", "quantize_symmetric"


def _k(*counts: int) -> list[dict[str, int]]:
    return [{"k": k} for k in counts]


def _top_smoke() -> Iterator[Case]:
    yield from matrix("top_k", ["f32"], [(3, 37), (2, 300)], _k(5), ["padded"], ["few", "specials"])


def _top_standard(wide: bool) -> Iterator[Case]:
    dtypes, layouts = find("top_k").inputs["input"], every_layout(wide)
    for n in tails("f32", wide):
        yield from matrix("top_k", dtypes, [(5, n)], _k(n, (n + 2) // 3))
    yield from matrix(
        "top_k", dtypes if wide else ["f32"], [(4, n) for n in boundaries(wide)], _k(6), data=["peaks"]
    )
    patterns = ["few", "specials", "edges", "bits", "negative", "tiny", "low", "high", "close", "sorted"]
    yield from matrix("top_k", dtypes, [(9, 70)], _k(1, 70), layouts if wide else ["dense"], patterns)
    yield from matrix("top_k", dtypes, [(3, LONG_ROW)], _k(70), data=[*patterns, "subnormal"])
    for shape in LANDMARKS:
        yield from matrix("top_k", dtypes, [shape], _k(shape[1]))
    yield from matrix("top_k", dtypes, [(2, 700)], _k(257, 700), UNEVEN, ["few", "random"])
    yield from matrix("top_k", ["f32"], [(5,), (0, 5), (2, 1, 3, 2, 2, 5), (300, 5)], _k(0, 1, 5), layouts)
    yield from matrix("top_k", ["f32"], [(3, 0)], _k(0))
    yield from matrix("top_k", ["f32"], [(32769, 3)], _k(2))
    yield invalid("top_k", "k-too-large", {"k": 4}, input=("f32", (5, 3)))
    yield invalid("top_k", "k-negative", {"k": -1}, input=("f32", (5, 3)))
    yield invalid("top_k", "scalar", {"k": 1}, input=("f32", ()))


def _top_bench() -> Iterator[Case]:
    yield from named("large", matrix("top_k", ["f32"], [(8192, 4096)], _k(5)))
    yield from named("layer", matrix("top_k", ["f32"], [(1, 32000)], _k(50)))


def _images(*shapes: Shape) -> list[list[Shape]]:
    return [[shape, shape[-1:], shape[-1:]] for shape in shapes]


def _norm_smoke() -> Iterator[Case]:
    yield from matrix(NORM, ["f32"], _images((2, 4, 5, 19)), layouts=UNEVEN, data=["random", "offset"])


def _norm_standard(wide: bool) -> Iterator[Case]:
    layouts = every_layout(wide)
    for n in tails("f32", wide):
        yield from matrix(NORM, FLOAT, _images((2, 3, 2, n)), layouts=tail_layouts(n, wide))
    yield from matrix(NORM, FLOAT, _images(*((1, 2, rows, n) for rows, n in LANDMARKS)))
    yield from matrix(NORM, FLOAT, _images(*((1, n, 1, 19) for n in COLUMN_LENGTHS)), layouts=["aligned"])
    yield from matrix(NORM, ["f32"], _images((1, 512, 512, 1)), data=["tenths"])
    yield from matrix(NORM, ["f32"], _images(*((2, 1, n, 1) for n in tails("f32", wide))))
    yield from matrix(
        NORM, ["f32"], _images(*(s for n in boundaries(wide)[::2] for s in [(1, n, 1, 2), (1, 2, 2, n)]))
    )
    # Over 49 pixels the mean is inexact, even of f16.
    offset = _images((1, 8, 8, 35), (1, 7, 7, 35), (3, 7, 7, 1))
    yield from matrix(NORM, FLOAT, offset, layouts=layouts, data=["offset"])
    yield from matrix(NORM, ["f32"], _images((1, 2, 2, 35), (2, 4, 4, 19)), layouts=layouts, data=["offset"])
    patterns = ["offset", "specials", "wide", "high"]
    yield from matrix(NORM, FLOAT, _images((2, 8, 16, 19), (1, 32, 64, 5)), data=patterns)
    yield from matrix(NORM, FLOAT, _images((2, 5, 3, 35)), [{"epsilon": 0.0}])
    epsilons = [{}, {"epsilon": 0.5}, {"epsilon": 1e-12}]
    yield from matrix(
        NORM, FLOAT, _images((2, 5, 3, 35)), epsilons, layouts, ["random", "specials", "wide", "high"]
    )
    yield from matrix(NORM, FLOAT, _images((2, 5, 3, 35)), data=["tenths", "tiny"])
    odd = _images(
        (0, 2, 2, 3),
        (1, 0, 2, 3),
        (1, 2, 2, 0),
        (2, 1, 1, 5),
        (257, 2, 1, 3),
        (1, 32, 32, 32),
        (2, 130, 130, 1),
    )
    yield from matrix(NORM, FLOAT, odd, layouts=["dense", "padded"])
    ragged = _images(*((2, rows, 3, n) for rows, n in (SHARED_ROWS, *RAGGED_ROWS)))
    yield from matrix(NORM, FLOAT, ragged, layouts=["padded"])
    yield from matrix(NORM, FLOAT, _images(*((67, 1, n, 1) for n in range(2, 18))), layouts=["offset"])
    yield from matrix(NORM, FLOAT, _images(*((3, 1, n, 1) for n in range(24, 136, 8))))  # whole vectors
    # A team's second turn along a row ends in each of 16 steps, and one element decides the variance.
    shared = _images(*((4, 1, n, 1) for n in range(1024 + 33, 2048, 64)))
    yield from matrix(NORM, FLOAT, shared, layouts=["offset"], data=["peaks"])
    yield invalid(NORM, "rank-3", input=("f32", (2, 2, 3)), gamma=("f32", (3,)), beta=("f32", (3,)))
    yield invalid(NORM, "gamma-count", input=("f32", (1, 2, 2, 3)), gamma=("f32", (2,)), beta=("f32", (3,)))
    yield invalid(NORM, "mixed-types", input=("f32", (1, 2, 2, 3)), gamma=("f16", (3,)), beta=("f32", (3,)))


def _norm_bench() -> Iterator[Case]:
    yield from named("large", matrix(NORM, ["f32"], _images((64, 64, 64, 128))))
    yield from named("layer", matrix(NORM, ["f32"], _images((1, 64, 64, 32))))


def _quantize_smoke() -> Iterator[Case]:
    yield from matrix(QUANTIZE, ["f32"], [(5, 37)], layouts=UNEVEN, data=["random", "few"])


def _quantize_standard(wide: bool) -> Iterator[Case]:
    layouts = every_layout(wide)
    for n in tails("s8" if wide else "f16", wide):
        yield from matrix(QUANTIZE, FLOAT, [(5, n)], layouts=tail_layouts(n, False), data=["peaks"])
    yield from matrix(QUANTIZE, FLOAT, [(rows + 3, n) for rows, n in LANDMARKS], data=["peaks"])
    yield from matrix(
        QUANTIZE, FLOAT if wide else ["f32"], [(4, n) for n in boundaries(wide)], data=["peaks"]
    )
    patterns = ["random", "few", "negative", "wide", "high", "specials", "binades"]
    yield from matrix(QUANTIZE, FLOAT, [(9, 67), (9, 1)], layouts=layouts, data=patterns)
    yield from matrix(QUANTIZE, FLOAT, [(9, LONG_ROW)], data=patterns)
    yield from matrix(QUANTIZE, ["f16"], [(9, 67)], data=["tiny"])
    yield from matrix(QUANTIZE, FLOAT, [(0, 3), (257, 3), (65537, 2), (128, 768)], layouts=layouts)
    yield from matrix(QUANTIZE, FLOAT, [SHARED_ROWS, (131, 1)], layouts=layouts)
    yield from matrix(QUANTIZE, FLOAT, RAGGED_ROWS, layouts=["padded"])
    yield from matrix(QUANTIZE, FLOAT, RAGGED_COLUMNS, layouts=["dense", "offset"])
    yield from matrix(QUANTIZE, FLOAT, [(67, n) for n in range(2, 18)], layouts=["padded"], data=["peaks"])
    yield invalid(QUANTIZE, "empty-rows", input=("f32", (3, 0)))
    yield invalid(QUANTIZE, "rank-3", input=("f32", (3, 2, 2)))


def _quantize_bench() -> Iterator[Case]:
    yield from named("large", matrix(QUANTIZE, ["f32"], [(8192, LARGE[1])]))
    yield from named("layer", matrix(QUANTIZE, ["f32"], [(128, 768)]))


CATALOGUE["top_k"] = Suite(_top_smoke, _top_standard, _top_bench)
CATALOGUE[NORM] = Suite(_norm_smoke, _norm_standard, _norm_bench)
CATALOGUE[QUANTIZE] = Suite(_quantize_smoke, _quantize_standard, _quantize_bench)
