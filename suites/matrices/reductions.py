"""Cases of the operators that reduce over axes, or find a position along one."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import combinations, product
from typing import Any

from opconform.reference.dtypes import FLOAT, QUANTIZED
from opconform.reference.operators import find, operators_with

from ..case import Case
from ..later_dtypes import FIRST_FLOAT, own_dtypes
from ..matrix import Shape, invalid, matrix
from ..suite import CATALOGUE, Suite
from .reduced_data import reduced_data
from .sizes import (
    COLUMN_LENGTHS,
    LANDMARKS,
    LARGE,
    LONG_ROW,
    RAGGED_ROWS,
    SHARED_ROWS,
    TAIL_LENGTHS,
    UNEVEN,
    boundaries,
    every_layout,
    named,
    tail_layouts,
    tails,
)

MEAN = "reduce_mean"


def _takes_axes(op: str) -> bool:
    return "axes" in find(op).attrs


def _over(op: str, *axes: int) -> dict[str, Any]:
    return {"axes": list(axes)} if _takes_axes(op) else {"axis": axes[0]}


def _telling(op: str) -> str:
    """The pattern in which one missed element changes the result."""
    return "peaks" if op.endswith(("min", "max")) else "exact"


def _keen(op: str, dtype: str, length: int) -> str | tuple[str, str]:
    """A quantized mean shows one missed code only if its output has finer steps."""
    fine = op == MEAN and dtype in QUANTIZED
    return (f"{dtype}=0.5,20", f"{dtype}={2 / length:.3g},61") if fine else dtype


def _smoke(op: str) -> Iterator[Case]:
    dtypes = ["f32", "f16", "qasymm8"] if op == MEAN else ["f32"]
    yield from matrix(op, dtypes, [(7, 37)], [_over(op, 0), _over(op, 1)], UNEVEN)
    yield from matrix(op, ["f32"], [(2, 1100)], [_over(op, 1)], data=[_telling(op)])
    yield from matrix(op, ["f32"], [(600, 3)], [_over(op, 0)], data=[_telling(op)])


def _standard(op: str, wide: bool) -> Iterator[Case]:
    dtypes, telling, layouts = own_dtypes(op), [_telling(op)], every_layout(wide)
    thorough = wide or op == MEAN

    def both_ways(types: Iterable[Any], lengths: Iterable[int], others: int, **rest: Any) -> Iterator[Case]:
        lengths = list(lengths)
        yield from matrix(op, types, [(others, n) for n in lengths], [_over(op, 1)], **rest)
        yield from matrix(op, types, [(n, others) for n in lengths], [_over(op, 0)], **rest)

    for dtype in dtypes:
        lengths = tails(dtype if thorough else "f32", wide)
        for n in lengths:
            yield from matrix(op, [dtype], [(32 - n % 16, n)], [_over(op, 1)], tail_layouts(n, wide), telling)
        plain = layouts if wide else ["dense"]
        columns = lengths if thorough or dtype in FLOAT else TAIL_LENGTHS
        yield from matrix(op, [dtype], [(5, n) for n in columns], [_over(op, 0)], plain)
        if thorough or dtype in FLOAT:
            yield from matrix(
                op, [dtype], [(5, n) for n in lengths[: None if wide else 16]], [_over(op, 1)], plain
            )
        for n in boundaries(wide) if thorough or dtype == "f32" else (768, 1100):
            yield from both_ways([_keen(op, dtype, n)], [n], 5, data=telling)
    yield from matrix(op, dtypes, [(3, rows, n) for rows, n in LANDMARKS], [_over(op, 0)], ["dense"])
    yield from matrix(op, dtypes, [(3, 5, 19)], [_over(op, 1), _over(op, 2)], ["padded"])
    yield from matrix(op, dtypes, [(3, 5, 7, 19)], [_over(op, 1)], ["padded"])  # no two axes can be joined
    yield from matrix(op, dtypes, [SHARED_ROWS], [_over(op, 0)], UNEVEN)
    # Columns that end in each iteration of an unrolled loop: in one pass, and in the pass after chunks of 16.
    ends = [(n, 19) for n in COLUMN_LENGTHS] + [(16 * n, w) for n in COLUMN_LENGTHS[:4] for w in (16, 19)]
    yield from matrix(op, dtypes, ends, [_over(op, 0)], ["aligned"], telling)
    # Columns that are shared out, in one pass and in two.
    yield from matrix(op, dtypes, [(7, 2100), (515, 2100)], [_over(op, 0)], data=telling)
    # With so many rows, each may be left to one worker.
    yield from matrix(op, dtypes, [(67, n) for n in range(1, 18)], [_over(op, 1)], ["padded"], telling)
    yield from both_ways(dtypes, [2, 3, 100, 777, 20011], 21, layouts=UNEVEN, data=telling)
    yield from matrix(op, ["f32"], [(3, n) for n in boundaries(wide)], [_over(op, 0)])
    yield from matrix(op, ["f32"], [(n, 3) for n in (257, 65537)], [_over(op, 1)], layouts)
    yield from matrix(op, dtypes, [(300_007,)], [_over(op, 0)], data=telling)
    extremes = [] if op == "reduce_prod" else ["high", "low", "tiny", "wide"]
    extremes += ["edges", "bits", "close", "sorted", "subnormal"] if op.endswith(("min", "max")) else []
    patterns = ["random", "specials", "negative", "positive", "few", *extremes]
    yield from both_ways(
        dtypes, [37], 35, layouts=layouts if thorough else ["dense", "aligned"], data=patterns
    )
    yield from both_ways(
        dtypes if thorough else FIRST_FLOAT, [3], 35, layouts=layouts if wide else ["dense"], data=patterns
    )
    if op in (MEAN, "reduce_sum", "reduce_prod"):
        yield from both_ways(["f16"], [256, 1024, 8192], 19, data=["cancelling"])
        yield from both_ways(FIRST_FLOAT, [1], 35, data=["tiny"])
    if op == "reduce_prod":
        yield from both_ways(dtypes, [700, 17000], 8, data=["specials"])
    else:
        yield from both_ways(dtypes, [700, 17000], 8, data=["specials", "few", "negative", "positive"])
        yield from both_ways(dtypes, [LONG_ROW], 8, data=extremes)
    for axis in (0, 2, 5, -1, -6):
        yield from matrix(
            op, dtypes if thorough else ["f32"], [(2, 3, 4, 1, 2, 5)], [_over(op, axis)], layouts
        )
    yield from matrix(op, ["f32"], [(0, 3), (1, 1), (4, 1), (2, 3, 0)], [_over(op, 1)], layouts)
    yield invalid(op, "axis", _over(op, 2), input=("f32", (2, 3)))
    yield invalid(op, "u16", _over(op, 0), input=("u16", (2, 3)))
    if op in ("reduce_sum", "reduce_prod"):
        yield from matrix(op, dtypes, [(0, 19), (19, 0), (0,)], [_over(op, 0), _over(op, -1)], layouts)
    else:
        yield invalid(op, "nothing-to-reduce", _over(op, 1), input=("f32", (2, 0)))
    if _takes_axes(op):
        yield from _several_axes(op, dtypes, thorough, layouts)
    if op in (MEAN, "reduce_sum", "reduce_prod"):
        yield from _passes(op, (dtype for dtype in dtypes if dtype not in ("f32", "s32")))
    if op in (MEAN, "reduce_sum"):
        yield from _sums(op, wide)


def _several_axes(op: str, dtypes: Iterable[str], thorough: bool, layouts: tuple[str, ...]) -> Iterator[Case]:
    subsets = [list(axes) for count in range(5) for axes in combinations(range(4), count)]
    attrs = [{"axes": axes} | keep for axes in subsets for keep in ({}, {"keep_dims": True})]
    yield from matrix(
        op, dtypes if thorough else ["f32"], [(2, 3, 5, 19)], attrs, layouts if thorough else ["padded"]
    )
    odd = [{"axes": axes} for axes in ([0, 2, 4], [5, 3, 1], [1, 1, -5], [-1, 0], [0, 1, 2, 3, 4, 5])]
    yield from matrix(op, dtypes, [(2, 3, 2, 2, 3, 5)], odd, UNEVEN, [_telling(op), "random"])
    # Axes that lie apart may take a pass each, the longer first. The later pass has its own tails and splits.
    apart = [(n + 1, 3, 3, n) for _, n in RAGGED_ROWS]
    apart += [(5, 3, 27, 6), (32, 3, 23, 31), (5, 1, 4116, 6), (9, 1, 3, 8)]
    for dtype, extents in product(dtypes, apart):
        keen = [_keen(op, dtype, extents[0] * extents[3])]
        yield from matrix(op, keen, [extents], [_over(op, 0, 3)], UNEVEN, [_telling(op)])
    yield from matrix(op, dtypes, [(), (19,)], [{"axes": []}], ["offset"])
    layers: list[tuple[Shape, list[int]]] = [
        ((1, 7, 7, 1280), [1, 2]),
        ((2, 320, 7, 7), [2, 3]),
        ((1, 56, 56, 3), [1, 2]),
    ]
    for shape, axes in layers:
        yield from matrix(op, dtypes if thorough else ["f32"], [shape], [{"axes": axes, "keep_dims": True}])
    yield invalid(op, "other-output-type", {"axes": [0]}, input=("f32", (2, 3)), output=("f16", None))


def _passes(op: str, dtypes: Iterable[str]) -> Iterator[Case]:
    """Wider partial results have kernels of their own: for the first, a middle and the last pass."""
    rows = [*((67, n) for n in range(2, 18)), *((3, n) for n in (20, 24, 28, 32, 52, 60, 76, 300))]
    for dtype, (count, n) in product(dtypes, rows):
        keen = [_keen(op, dtype, n * (n + 1))]
        yield from matrix(op, keen, [(n + 1, count, n)], [_over(op, 0, 2)], data=["exact"])
        yield from matrix(op, [_keen(op, dtype, 2 * n)], [(2, count, n)], [_over(op, 0, 2)], data=["exact"])
        if op == "reduce_sum" and dtype in QUANTIZED:
            yield from matrix(op, [dtype], [(n + 1, count, 2, 2, n)], [_over(op, 0, 2, 4)], data=["exact"])
    if op == "reduce_sum":  # a middle pass whose columns are shared out
        yield from matrix(op, QUANTIZED, [(6, 2, 5, 2, 2, 600)], [_over(op, 0, 2, 4)], data=["exact"])


def _sums(op: str, wide: bool) -> Iterator[Case]:
    # One f32 accumulator drifts over so many terms, and one of f16 overflows.
    yield from matrix(op, ["f32"], [(2**20,), (2**20, 2)], [{"axes": [0]}], data=["tenths"])
    yield from matrix(op, ["f32"], [(1024, 1024)], [{"axes": [0, 1]}], ["padded"], ["tenths"])
    yield from matrix(
        op, ["f16"], [(2, 4100), (4100, 2)], [{"axes": [0]}, {"axes": [1]}], data=["tenths", "high"]
    )
    for dtype in QUANTIZED:
        for length in (2, 4, 49, 1024, 20011):
            # So fine an output that it shows one step of one input, and a coarser one with ties.
            step = 0.5 / length if op == MEAN else 0.5
            types = [(f"{dtype}=0.5,20", f"{dtype}={step * factor:.6g},61") for factor in (1, 2, 3.3)]
            yield from matrix(op, types, [(35, length)], [{"axes": [1]}], data=["exact"])
            yield from matrix(op, types, [(length, 35)], [{"axes": [0]}], data=["exact"])
        # An output that shares only the input's scale, or only its zero point.
        halves = [(f"{dtype}=0.5,20", f"{dtype}={output}") for output in ("0.5,61", "0.7,20")]
        yield from matrix(op, halves, [(9, 19)], [{"axes": axes} for axes in ([], [0], [1])])
    # 255 times this many is past 2^31.
    count = 8_500_000
    overflowing = [("qasymm8=1,0", f"qasymm8={2 if op == MEAN else 2 * count},0")]
    overflowing += [("qasymm8_signed=1,-128", f"qasymm8_signed={2 if op == MEAN else 2 * count},-100")]
    shapes = [(count,), (count, 2)] if wide else [(count,)]
    yield from matrix(op, overflowing, shapes, [{"axes": [0]}], data=["high"])


def _bench(op: str) -> Iterator[Case]:
    yield from named("large", matrix(op, ["f32"], [LARGE], [_over(op, 0), _over(op, 1)]))
    if op == MEAN:
        yield from named("large", matrix(op, ["f32"], [LARGE], [_over(op, 0, 1)]))
        yield from named("large", matrix(op, ["f32"], [(1069, 1280, 7, 7)], [_over(op, 2, 3)]))
        yield from named("large", matrix(op, ["f32"], [(1069, 7, 7, 1280)], [_over(op, 1, 2)]))
        yield from named("large", matrix(op, ["f16"], [(87381, 768)], [_over(op, 1)]))
        yield from named("large", matrix(op, ["f32"], [(16411, 4001)], [_over(op, 0), _over(op, 1)]))
        yield from named("layer", matrix(op, ["f32"], [(1, 7, 7, 1280)], [_over(op, 1, 2)]))
    else:
        yield from named("layer", matrix(op, ["f32"], [(128, 1000)], [_over(op, 1)]))


def _k(*counts: int) -> list[dict[str, int]]:
    return [{"k": k} for k in counts]


def _top_smoke() -> Iterator[Case]:
    yield from matrix("top_k", ["f32"], [(3, 37), (2, 300)], _k(5), ["padded"], ["few", "specials"])


def _top_standard(wide: bool) -> Iterator[Case]:
    dtypes, layouts = own_dtypes("top_k"), every_layout(wide)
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


CATALOGUE["top_k"] = Suite(_top_smoke, _top_standard, _top_bench, reduced_data)
for _op in set(operators_with(family="reductions")) - {"top_k"}:
    CATALOGUE[_op] = Suite(partial(_smoke, _op), partial(_standard, _op), partial(_bench, _op), reduced_data)
