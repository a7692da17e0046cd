"""Cases of the element-wise operators. Each gets them from its base and its dtypes."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product

import numpy as np
from msgspec import structs

from opconform.reference.dtypes import FLOAT, QUANTIZED, STORAGE, Array, limits
from opconform.reference.operators import find, operators_with
from opconform.reference.operators.bases import Binary, Function

from ..case import Case
from ..later_dtypes import own_dtypes
from ..matrix import Shape, invalid, matrix
from ..patterns import edge_values
from ..sampler import Sampler
from ..suite import CATALOGUE, Suite
from .sizes import (
    LANDMARKS,
    LARGE,
    LONG_ROW,
    RAGGED_ROWS,
    SHARED_ROWS,
    UNEVEN,
    boundaries,
    every_layout,
    named,
    tails,
)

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


def _all_edge_pairs(sampler: Sampler) -> dict[str, Array]:
    first, second = sampler.problem.inputs
    if sampler.pattern != "edges":
        return {}
    edges, width = sampler.edges(second), sampler.problem[second].width
    return {
        first: sampler.generic(first),
        second: sampler.fill(second, lambda n: edges[np.arange(n) // width % len(edges)]),
    }


def _function_inputs(sampler: Sampler) -> dict[str, Array]:
    function, draws = find(sampler.problem.op), sampler.draws
    assert isinstance(function, Function)
    makers: dict[str, Callable[[int], Array]] = {
        "random": lambda count: draws.uniform(count, *function.domain),
        # From where it is nearly linear to past where `exp` overflows.
        "wide": lambda count: np.exp2(draws.uniform(count, -24, 8)) * (-1) ** draws.integers(count, 0, 1),
    }
    if sampler.pattern not in makers or sampler.problem["input"].dtype not in FLOAT:
        return {}
    return {"input": sampler.fill("input", makers[sampler.pattern])}


def _dtypes(op: str) -> list[str]:
    """f32 comes first, since it stands for the others in the costlier matrices."""
    return sorted(own_dtypes(op), key=lambda dtype: dtype != "f32")


def with_output(op: str, dtype: str) -> str | tuple[str, str]:
    """A function's quantized output gets the scale at which its results fill the codes."""
    function = find(op)
    if dtype not in QUANTIZED or not isinstance(function, Function):
        return dtype
    results = function.exact(np.linspace(*function.domain))
    scale = float(f"{np.ptp(results) / 256:.3g}")
    return dtype, f"{dtype}={scale},{limits(dtype)[0] - round(results.min() / scale)}"


def _alike(op: str, shapes: Sequence[Shape]) -> list[list[Shape]]:
    return [[shape] * len(find(op).inputs) for shape in shapes]


def _broadcasts(op: str) -> list[list[Shape]]:
    return BROADCASTS if isinstance(find(op), Binary) else []


def _smoke(op: str) -> Iterator[Case]:
    shapes = _alike(op, [(3, 70)]) + _broadcasts(op)[:2]
    yield from matrix(op, _dtypes(op)[:1], shapes, layouts=UNEVEN, data=["random", "edges"])


def _standard(op: str, wide: bool) -> Iterator[Case]:
    operator, layouts = find(op), every_layout(wide)
    dtypes = [with_output(op, name) for name in _dtypes(op)]
    for name, dtype in zip(_dtypes(op), dtypes, strict=True):
        yield from matrix(op, [dtype], _alike(op, [(n,) for n in tails(name, wide)]))
        short_rows = _alike(op, [(3, n) for n in range(1, 34 if wide else 17)])
        yield from matrix(op, [dtype], short_rows, layouts=UNEVEN if wide else ["aligned"])
        edges = len(edge_values(name))
        all_edges = _alike(op, [(edges, max(edges, 64) + 3)])
        yield from matrix(op, [dtype], all_edges, layouts=layouts, data=["edges"])
    yield from matrix(op, dtypes if wide else dtypes[:1], _alike(op, [(n,) for n in boundaries(wide)]))
    yield from matrix(op, dtypes, _alike(op, LANDMARKS))
    yield from matrix(op, dtypes, _alike(op, RAGGED_ROWS), layouts=["padded"])
    yield from matrix(op, dtypes, _alike(op, [(7, 67)]), layouts=layouts, data=["bits", "wide", "tiny"])
    yield from matrix(op, dtypes, _alike(op, [(3, LONG_ROW)]), data=["edges", "bits", "tiny"])
    if isinstance(operator, Binary):
        yield from _scalar_operands(op)
    shapes = _alike(op, [(), (0,), (9, 1), (2, 3, 1, 2, 3, 5), (32769, 2), SHARED_ROWS])
    yield from matrix(op, dtypes, shapes + _broadcasts(op), layouts=layouts)
    yield from _invalid(op)
    if isinstance(operator, Function):
        yield from _function_values(op)
    if op == "prelu":
        yield from _quantized_prelu(op, layouts)


def _scalar_operands(op: str) -> Iterator[Case]:
    floats = [dtype for dtype in own_dtypes(op) if dtype in FLOAT]
    for place, name in enumerate(find(op).inputs):
        shapes: list[Shape] = [(3, 70), (3, 70)]
        shapes[place] = ()
        for case, value in product(matrix(op, floats, [shapes], data=["bits"]), SCALARS):
            inputs = case.inputs | {name: structs.replace(case.inputs[name], values=(value,))}
            yield structs.replace(case, name=f"{case.name}/{name}={value}", inputs=inputs)


def _invalid(op: str) -> Iterator[Case]:
    names, dtype = list(find(op).inputs), _dtypes(op)[0]
    yield invalid(op, "u16", None, **dict.fromkeys(names, ("u16", (3,))))
    if isinstance(find(op), Binary):
        first, second = names
        yield invalid(op, "no-broadcast", None, **{first: (dtype, (2, 3)), second: (dtype, (2,))})
        yield invalid(op, "mixed-types", None, **{first: (dtype, (3,)), second: ("f16", (3,))})


def _function_values(op: str) -> Iterator[Case]:
    """An approximation can be wrong at few inputs: all of 8 and 16 bits, and many of f32."""
    yield from matrix(op, ["f32"], [(2**18,)], data=["random", "wide", "bits"])
    for dtype in (dtype for dtype in own_dtypes(op) if STORAGE[dtype].itemsize <= 2):
        types = [with_output(op, dtype)]
        if dtype in QUANTIZED:
            # An output that inherits, two that saturate (one past 16 bits), and inputs that overflow `exp`.
            types += [
                dtype,
                (f"{dtype}=0.02,100", f"{dtype}=0.001,3"),
                (f"{dtype}=0.02,100", f"{dtype}=1e-5,3"),
                (f"{dtype}=1.5,{limits(dtype)[0] + 128}", f"{dtype}=0.0078125,0"),
            ]
            yield from matrix(op, types, [(256, 19)], data=["sweep"])  # every code in the tail of a row too
        yield from matrix(op, types, [(256 ** STORAGE[dtype].itemsize,)], data=["sweep"])


def _quantized_prelu(op: str, layouts: Sequence[str]) -> Iterator[Case]:
    # The scales are chosen so that both branches use most of the output's codes.
    mixed = [
        ("qasymm8=0.05,140", "qasymm8=0.01,100", "qasymm8=0.07,120"),
        ("qasymm8", "qasymm8_signed=0.004,3"),
        ("qasymm8_signed=0.5,10", "qasymm8_signed=0.0078125,-3", "qasymm8_signed=1,-7"),
    ]
    same_shapes = _alike(op, [(9, 67)])
    yield from matrix(op, mixed, same_shapes + BROADCASTS[:10], layouts=layouts)
    saturating = [(x, alpha, f"{x.partition('=')[0]}=0.01,20") for x, alpha, *_ in mixed]
    yield from matrix(op, saturating, same_shapes, layouts=UNEVEN)
    for dtype, top in [("qasymm8", 255), ("qasymm8_signed", 127)]:
        # Outputs that share only the scale or the zero point, and that overflow 16 and 32 bits.
        outputs = ["0.5,10", "0.7,100", f"{2**-12},100", f"{2**-28},100"]
        types = [(f"{dtype}=0.5,100", f"{dtype}=0.01,90", f"{dtype}={output}") for output in outputs]
        # Codes whose product takes 17 bits.
        types.append((f"{dtype}=1,{top}", f"{dtype}=1,{top - 255}", f"{dtype}=256,{top}"))
        yield from matrix(op, types, same_shapes, layouts=["dense", "aligned"])
    yield from matrix(op, mixed, _alike(op, [SHARED_ROWS, *RAGGED_ROWS]), layouts=["padded"])


def _bench(op: str) -> Iterator[Case]:
    shapes = [[LARGE, LARGE[1:]]] if find(op).constant_inputs else _alike(op, [LARGE])
    yield from named("large", matrix(op, _dtypes(op)[:2], shapes))
    yield from named("layer", matrix(op, _dtypes(op)[:1], _alike(op, [(1, 56, 56, 64)])))


def elementwise_data(sampler: Sampler) -> dict[str, Array]:
    operator = find(sampler.problem.op)
    if isinstance(operator, Function):
        return _function_inputs(sampler)
    if isinstance(operator, Binary) and sampler.problem[operator.main_input].dtype != "bool":
        return _all_edge_pairs(sampler)
    return {}


for _op in operators_with(family="elementwise"):
    CATALOGUE[_op] = Suite(
        partial(_smoke, _op), partial(_standard, _op), partial(_bench, _op), elementwise_data
    )
