"""Cases of the element-wise operators other than cast."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product

import numpy as np
from msgspec import structs

from opconform.reference.dtypes import FLOAT, Array
from opconform.reference.operators import find

from ..case import Case
from ..catalogue import CATALOGUE, Suite
from ..data import Sampler, makes_data
from ..matrix import Shape, invalid, matrix
from ..patterns import edge_values
from .sizes import (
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
    tails,
)

SCALE = "multiply_scale_factor"
BROADCASTS: list[list[Shape]] = [
    *([(5, 37), other] for other in [(37,), (5, 1), (1,), ()]),
    *([other, (5, 37)] for other in [(37,), (5, 1), ()]),
    [(5, 1), (1, 37)],
    [(2, 1, 3, 1, 2, 19), (3, 1, 2, 2, 1)],
    [(2, 3, 4, 1), (3, 1, 1)],
    [(1, 28, 28, 32), (32,)],
    [(300, 3), (3,)],
    *([(3, LONG_ROW), other] for other in [(LONG_ROW,), (3, 1), ()]),
    *([other, (3, LONG_ROW)] for other in [(LONG_ROW,), (3, 1), ()]),
    [(), ()],
    [(0, 3), (3,)],
    [(4, 1), (0,)],
]
# For which a kernel may take a short cut.
SCALARS = (0.0, -0.0, 1.0, -1.0, 0.5, 6e-8, 1e-40, 3e38, "inf", "-inf", "nan")


@makes_data(SCALE)
def _scaled(sampler: Sampler) -> dict[str, Array]:
    draws, pattern = sampler.draws, sampler.pattern
    # Inputs that f16 cannot hold, and results that it can.
    full_range = pattern in ("bits", "edges", "wide")
    unit = 2.0**-17 if full_range else 2.0**-8
    factors = sampler.fill("scale_factor", lambda n: draws.uniform(n, 0.5, 2) * draws.signs(n) * unit)
    if pattern == "specials":
        specials = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 60000.0])
        factors = sampler.fill("scale_factor", lambda n: np.resize(specials, n))
    elif pattern == "tiny":
        factors = sampler.generic("scale_factor")
    if full_range:
        return {"scale_factor": factors}
    values = sampler.fill(
        "input", lambda n: draws.integers(n, -(2**19), 2**20) >> draws.choice(n, np.array([0, 0, 9, 19]))
    )
    return {"input": values, "scale_factor": factors}


@makes_data("div", "prelu")
def _all_edge_pairs(sampler: Sampler) -> dict[str, Array]:
    first, second = sampler.problem.inputs
    if sampler.pattern != "edges":
        return {}
    edges, width = edge_values(sampler.problem[second].dtype), sampler.problem[second].width
    return {
        first: sampler.generic(first),
        second: sampler.fill(second, lambda n: edges[np.arange(n) // width % len(edges)]),
    }


def _rows(shapes: Sequence[Shape]) -> list[list[Shape]]:
    return [[shape, (shape[0] if len(shape) == 2 else 1,)] for shape in shapes]


def _scale_smoke() -> Iterator[Case]:
    yield from matrix(SCALE, FLOAT, _rows([(3, 37), (19,)]), [{}, {"multiplier": 0.3}], UNEVEN)


def _scale_standard(wide: bool) -> Iterator[Case]:
    some = [{"multiplier": 0.3}]
    for dtype in FLOAT:
        layouts = every_layout(wide) if wide else ["dense", "aligned"]
        yield from matrix(SCALE, [dtype], _rows([(3, n) for n in tails(dtype, wide)]), some, layouts)
    yield from matrix(SCALE, FLOAT, _rows([SHARED_ROWS, *RAGGED_ROWS]), some, ["padded"])
    yield from matrix(SCALE, FLOAT, _rows(RAGGED_COLUMNS), some, ["dense", "offset"])
    long = [shape for n in boundaries(wide) for shape in [(2, n), (n, 3)]]
    yield from matrix(SCALE, FLOAT, _rows(long), some)
    odd = [(1,), (37,), (1, 1), (9, 1), (0, 4), (4, 0), (0,), (128, 1536), (37, 1001)]
    yield from matrix(SCALE, FLOAT, _rows(odd), [{}, *some], every_layout(wide))
    multipliers = [{}, *({"multiplier": m} for m in (0.5, -1.7, 0.0, 1e-3, 3))]
    patterns = ["random", "bits", "edges", "wide", "specials"]
    yield from matrix(SCALE, FLOAT, _rows([(41, 35)]), multipliers, every_layout(wide), patterns)
    yield from matrix(SCALE, FLOAT, _rows([(7, 35)]), layouts=every_layout(wide), data=["tiny"])
    # A multiplier or a partial product that f16 cannot hold.
    yield from matrix(SCALE, ["f16"], _rows([(7, 35)]), [{"multiplier": 1e5}], data=["tiny"])
    yield from matrix(SCALE, ["f16"], _rows([(12, 35)]), [{"multiplier": 1e-9}], data=["specials"])
    yield invalid(SCALE, "factor-count", input=("s32", (3, 4)), scale_factor=("f32", (4,)))
    yield invalid(SCALE, "rank-3", input=("s32", (3, 4, 2)), scale_factor=("f32", (3,)))
    yield invalid(SCALE, "float-input", input=("f32", (3, 4)), scale_factor=("f32", (3,)))
    yield invalid(
        SCALE, "other-output-type", input=("s32", (3, 4)), scale_factor=("f32", (3,)), output=("f16", None)
    )


def _scale_bench() -> Iterator[Case]:
    yield from named("large", matrix(SCALE, FLOAT, _rows([LARGE, (16411, 4001)]), [{"multiplier": 0.5}]))
    yield from named("layer", matrix(SCALE, ["f32"], _rows([(128, 1536)])))


def _alike(op: str, shapes: Sequence[Shape]) -> list[list[Shape]]:
    return [[shape] * len(find(op).inputs) for shape in shapes]


def _smoke(op: str, dtypes: list[str]) -> Iterator[Case]:
    shapes = _alike(op, [(3, 70)]) + BROADCASTS[:2] * (len(find(op).inputs) - 1)
    yield from matrix(op, dtypes[:1], shapes, layouts=UNEVEN, data=["random", "edges"])


def _scalar_operands(op: str) -> Iterator[Case]:
    for place, name in enumerate(find(op).inputs):
        shapes: list[Shape] = [(3, 70), (3, 70)]
        shapes[place] = ()
        for case, value in product(matrix(op, FLOAT, [shapes], data=["bits"]), SCALARS):
            inputs = case.inputs | {name: structs.replace(case.inputs[name], values=(value,))}
            yield structs.replace(case, name=f"{case.name}/{name}={value}", inputs=inputs)


def _standard(op: str, dtypes: list[str], wide: bool) -> Iterator[Case]:
    names, layouts = list(find(op).inputs), every_layout(wide)
    for dtype in dtypes:
        yield from matrix(op, [dtype], _alike(op, [(n,) for n in tails(dtype, wide)]))
        yield from matrix(
            op,
            [dtype],
            _alike(op, [(3, n) for n in range(1, 34 if wide else 17)]),
            layouts=UNEVEN if wide else ["aligned"],
        )
        edges = len(edge_values(dtype))
        yield from matrix(
            op, [dtype], _alike(op, [(edges, max(edges, 64) + 3)]), layouts=layouts, data=["edges"]
        )
    yield from matrix(op, dtypes if wide else dtypes[:1], _alike(op, [(n,) for n in boundaries(wide)]))
    yield from matrix(op, dtypes, _alike(op, LANDMARKS))
    yield from matrix(op, dtypes, _alike(op, RAGGED_ROWS), layouts=["padded"])
    yield from matrix(op, dtypes, _alike(op, [(7, 67)]), layouts=layouts, data=["bits", "wide", "tiny"])
    yield from matrix(op, dtypes, _alike(op, [(3, LONG_ROW)]), data=["edges", "bits", "tiny"])
    if op in ("div", "prelu"):
        yield from _scalar_operands(op)
    shapes = _alike(op, [(), (0,), (9, 1), (2, 3, 1, 2, 3, 5), (32769, 2), SHARED_ROWS])
    yield from matrix(op, dtypes, shapes + BROADCASTS * (len(names) - 1), layouts=layouts)
    yield invalid(op, "u16", **dict.fromkeys(names, ("u16", (3,))))  # type: ignore[arg-type]
    if len(names) == 2:
        yield invalid(
            op, "no-broadcast", None, **{names[0]: (dtypes[0], (2, 3)), names[1]: (dtypes[0], (2,))}
        )
        yield invalid(op, "mixed-types", None, **{names[0]: (dtypes[0], (3,)), names[1]: ("f16", (3,))})
    if op == "prelu":
        # The scales are chosen so that both branches use most of the output's codes.
        mixed = [
            ("qasymm8=0.05,140", "qasymm8=0.01,100", "qasymm8=0.07,120"),
            ("qasymm8", "qasymm8_signed=0.004,3"),
        ]
        mixed += [("qasymm8_signed=0.5,10", "qasymm8_signed=0.0078125,-3", "qasymm8_signed=1,-7")]
        yield from matrix(op, mixed, [[(9, 67)] * 2, *BROADCASTS[:10]], layouts=layouts)
        saturating = [(x, alpha, f"{x.partition('=')[0]}=0.01,20") for x, alpha, *_ in mixed]
        yield from matrix(op, saturating, [[(9, 67)] * 2], layouts=UNEVEN)
        # Outputs that share only the scale or the zero point, and that overflow 16 and 32 bits; and
        # codes whose product takes 17.
        for dtype, top in [("qasymm8", 255), ("qasymm8_signed", 127)]:
            outputs = ["0.5,10", "0.7,100", f"{2**-12},100", f"{2**-28},100"]
            types = [(f"{dtype}=0.5,100", f"{dtype}=0.01,90", f"{dtype}={output}") for output in outputs]
            types.append((f"{dtype}=1,{top}", f"{dtype}=1,{top - 255}", f"{dtype}=256,{top}"))
            yield from matrix(op, types, [[(9, 67)] * 2], layouts=["dense", "aligned"])
        yield from matrix(op, mixed, _alike(op, [SHARED_ROWS, *RAGGED_ROWS]), layouts=["padded"])


def _bench(op: str, dtypes: list[str]) -> Iterator[Case]:
    shapes = [[LARGE, LARGE[1:]]] if op == "prelu" else _alike(op, [LARGE])
    yield from named("large", matrix(op, dtypes[:2], shapes))
    yield from named("layer", matrix(op, dtypes[:1], _alike(op, [(1, 56, 56, 64)])))


CATALOGUE[SCALE] = Suite(_scale_smoke, _scale_standard, _scale_bench)
for _op, _dtypes in {
    "neg": ["f32", "f16", "s16", "s32"],
    "prelu": ["f32", "f16", "qasymm8", "qasymm8_signed"],
    "div": ["f32", "f16"],
    **{name: ["bool"] for name in ("logical_and", "logical_or", "logical_not")},
}.items():
    CATALOGUE[_op] = Suite(*(partial(cases, _op, _dtypes) for cases in (_smoke, _standard, _bench)))
