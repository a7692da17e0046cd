"""Factors of the operators that reduce over axes, or find positions along one."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from opconform.reference.dtypes import FLOAT, QUANTIZED, STORAGE, Array, bits, limits
from opconform.reference.operators import find, operators_with

from ..case import Case
from ..later_dtypes import own_dtypes
from ..matrices.reduced_data import reduced_axes, reduced_data
from ..matrix import Shape, matrix
from ..sampler import Sampler
from .mixing import Kind, Rows, by_rows, pattern, turns
from .networks import with_networks
from .shapes import AXES, TENSOR, axis_at, spelt, tensor_shape
from .space import Levels, Point, Region, Space
from .tensors import LAYOUTS, REQUANTIZATIONS, case_at, dtype_levels, long_rows, requantized, typed


def _moderate(rows: Rows) -> Array:
    """Values that leave room on both sides."""
    if rows.dtype in FLOAT:
        return rows.uniform(-4, 4)
    low, high = limits(rows.dtype)
    return rows.integers(low + 30, high - 30)


def _peaks(rows: Rows, sign: int, times: int, base: Kind = _moderate) -> Array:
    """An extreme that stands so many times in each row, and differs from row to row."""
    height = rows.draws.integers(rows.count, 0, 25)
    low, high = (-40, 40) if rows.dtype in FLOAT else limits(rows.dtype)
    return rows.planted(base(rows), high - height if sign > 0 else low + height, times)


def _close_peaks(rows: Rows, sign: int) -> Array:
    """An extreme whose runners-up differ from it in the last bit only."""
    values = _moderate(rows).astype(STORAGE[rows.dtype])
    if rows.dtype in FLOAT:
        peak = (sign * rows.draws.uniform(rows.count, 5, 40)).astype(values.dtype)
        runner_up = (bits(peak) - 1).view(values.dtype)
    else:
        peak = limits(rows.dtype)[1 if sign > 0 else 0] - sign * rows.draws.integers(rows.count, 0, 25)
        runner_up = peak - sign
    return rows.planted(rows.planted(values, runner_up, times=3), peak)


def _hill(rows: Rows, sign: int) -> Array:
    """The extremes are neighbours, as in a heat map, so one block of a long row holds them all."""
    top = rows.draws.integers(rows.count, 0, rows.length - 1)
    height = np.maximum(100 - np.abs(np.arange(rows.length) - top[:, None]) // 2, 0) + rows.integers(0, 2)
    middle = 0 if rows.dtype in FLOAT else sum(limits(rows.dtype)) // 2
    return np.asarray(middle + sign * height)


def _zeros_as_extremes(rows: Rows, sign: int) -> Array:
    """Of both signs, which are a tie."""
    if rows.dtype not in FLOAT:
        return rows.of("few")
    values = rows.uniform(0.5, 4) * -sign
    return rows.planted(rows.planted(values, 0.0, times=2), -0.0, times=2)


def _flat(rows: Rows) -> Array:
    return _moderate(replace(rows, length=1)).repeat(rows.length, 1)


def _with_specials(rows: Rows, specials: list[float], times: int) -> Array:
    if rows.dtype not in FLOAT:
        return rows.planted(_moderate(rows), rows.draws.choice(rows.count, np.array(rows.ends)), times)
    return rows.planted(_moderate(rows), rows.draws.choice(rows.count, np.array(specials)), times)


def _extremes(sign: int) -> list[Kind]:
    return [
        partial(_close_peaks, sign=sign),
        partial(_peaks, sign=sign, times=2),
        partial(_peaks, sign=sign, times=4),
        *[partial(_hill, sign=sign), partial(_zeros_as_extremes, sign=sign)] * 2,
        partial(_peaks, sign=sign, times=1, base=_flat),
        partial(_with_specials, specials=[np.nan, -np.nan], times=1),
        partial(_with_specials, specials=[np.nan, np.nan, np.inf, -np.inf], times=3),
        lambda rows: np.full((rows.count, rows.length), rows.ends[0 if sign > 0 else 1]),
        lambda rows: np.sort(_moderate(rows))[:, :: -1 if rows.draws.chance(1, 0.5)[0] else 1],
        lambda rows: -np.abs(rows.of("few")) * sign if rows.dtype in FLOAT else rows.of("few"),
        *map(pattern, ("random", "few", "close", "close", "tiny", "negative" if sign > 0 else "positive")),
        pattern("negative" if sign > 0 else "positive"),
    ]


def _selected(sampler: Sampler) -> dict[str, Array]:
    kinds = _extremes(-1 if sampler.problem.op.endswith("min") else 1)
    return {"input": by_rows(sampler, "input", kinds, reduced_axes(sampler.problem))}


def _balanced(rows: Rows) -> Array:
    """Exact terms whose sum stays so small that a 16-bit result shows each of them."""
    return rows.shaped(rows.draws.choice(rows.size, np.array([-4, -3, -2, -1, 1, 2, 3, 4]) / 4))


def _cancelling(rows: Rows) -> Array:
    """The sum fits f16, but that of the first half does not."""
    values, half = rows.integers(28, 31) * 1024.0, rows.length // 2
    values[:, rows.length - half :] = -values[:, :half]
    return values


def _codes_about(rows: Rows, level: Array | int, reach: int) -> Array:
    return np.asarray(np.clip(level + rows.integers(-reach, reach), *limits(rows.dtype)))


_FLOAT_TERMS: list[Kind] = [
    _balanced,
    partial(_with_specials, specials=[np.nan, np.inf, -np.inf], times=1),
    lambda rows: rows.planted(rows.constant("exact"), 1024),
    _cancelling,
    Rows.constant,  # which one long chain of additions gets wrong
    *map(pattern, ("exact", "random", "random", "positive", "high", "wide", "tiny")),
]


def _summed(sampler: Sampler) -> dict[str, Array]:
    tensor = sampler.problem["input"]
    kinds: list[Kind]
    if tensor.dtype in QUANTIZED:
        zero = tensor.quantization[1]
        kinds = [
            lambda rows: _codes_about(rows, _flat(rows), 30),
            lambda rows: _codes_about(rows, zero, max(1, 60 // math.isqrt(rows.length))),
            lambda rows: rows.planted(
                _codes_about(rows, zero, 0), rows.draws.choice(rows.count, np.array(rows.ends))
            ),
            *map(pattern, ("random", "high", "low")),
        ]
        if sampler.problem.op == "reduce_sum" and sampler.problem["output"].scale == tensor.scale:
            kinds.insert(0, kinds[1])  # the others mostly saturate
    elif tensor.dtype in FLOAT:
        kinds = _FLOAT_TERMS
    else:
        kinds = [pattern("bits"), pattern("wide"), lambda rows: rows.integers(0, 2**20), pattern("high")]
    return {"input": by_rows(sampler, "input", kinds, reduced_axes(sampler.problem))}


def _multiplied(sampler: Sampler) -> dict[str, Array]:
    later = sampler.draws.choice(1, np.array(["random", "random", "specials"]))[0]
    return reduced_data(replace(sampler, pattern=later if sampler.launch else "exact"))


def _reduced_axes(point: Point, rank: int) -> list[int]:
    axes = list(range(rank))
    return {
        "last": axes[-1:],
        "first": axes[:1],
        "one": [point.one_of(axes[1:-1] or axes)],
        "middle": axes[1:-1] or axes[:1],
        "trailing": point.one_of([axes[-2:], axes[-2:], axes[1:], axes]),
        "apart": point.one_of([axes[:1] + axes[2:], axes[::2], axes[::-2][::-1]]),
        "others": point.one_of([axes[:-1], axes, [a for a in axes if point.chance(0.5)]]),
    }[point["axes"]]


def _over_axes(op: str, point: Point) -> Case:
    shape, dtype = tensor_shape(point), point.member("dtype")
    axes = _reduced_axes(point, len(shape))
    dtypes = [typed(point, dtype)]
    if dtype in QUANTIZED and find(op).chosen_output == "quantization":
        count = math.prod(shape[axis] for axis in axes)
        ratios = (
            [count, count, 1.3 * count, math.sqrt(count), 2] if op == "reduce_sum" else [0.5, 0.7, 1.3, 2]
        )
        dtypes.append(requantized(point, dtypes[0], dtype, ratios))
    listed = [spelt(point, axis, len(shape)) for axis in axes]
    if point.chance(0.1):
        listed.reverse()
    if point.chance(0.05):
        listed += axes[:1]
    attrs: dict[str, Any] = {"axes": listed, "keep_dims": True} if point["keep_dims"] else {"axes": listed}
    return case_at(point, op, dtypes, [shape], attrs)


def _along_axis(op: str, point: Point) -> Case:
    shape = tensor_shape(point)
    axis = spelt(point, axis_at(point, len(shape)), len(shape))
    return case_at(point, op, [typed(point, point.member("dtype"))], [shape], {"axis": axis})


def _top_k(op: str, point: Point) -> Case:
    shape = tensor_shape(point)
    width, k = shape[-1], point.member("k")
    # Kernels take time for each of the k, so a share of a long row is cut short.
    k = min(round(k * width), 300) if isinstance(k, float) else min(k, width)
    return case_at(point, op, [typed(point, point.member("dtype"))], [shape], {"k": k})


def _down_columns(op: str, point: Point) -> Case:
    shape = (*point.member("outer"), point.member("depth"), point.member("inner"))
    axis = len(shape) - 2
    attrs = {"axis": axis} if "axis" in find(op).attrs else {"axes": [axis]}
    return case_at(point, op, [typed(point, point.member("dtype"))], [shape], attrs)


def _shared_work(op: str, attrs: dict[str, Any]) -> Iterator[Case]:
    """Along axis 1: columns so long or so many that threads divide them, and rows that no vector fits.

    There are several images, so that partial results have an outer axis, whole vectors and a tail.
    """
    yield from matrix(op, ["f32"], [(2, 2**16 + 7, 9)], [attrs], data=["mixed"])
    yield from matrix(op, own_dtypes(op), [(2, 7, 4111), (67, 1031)], [attrs], data=["mixed"])


def _long_axes(op: str) -> Iterator[Case]:
    yield from long_rows(op, {"axis": 1}, len(_extremes(1)))
    yield from _shared_work(op, {"axis": 1})


def _layers(op: str) -> Iterator[Case]:
    """Global pooling in both orders of axes, and long rows and columns."""
    pools: list[tuple[Shape, list[int]]] = []
    for side, channels in [(3, 528), (7, 40), (8, 24), (14, 32), (16, 16), (19, 16), (28, 12)]:
        pools += [((2, side, side, channels), [1, 2]), ((1, channels, side, side), [2, 3])]
    for dtype, (shape, axes) in product(own_dtypes(op), pools):
        dtypes: list[str | tuple[str, str]] = [dtype]
        if dtype in QUANTIZED and find(op).chosen_output == "quantization":
            after_relu = f"{dtype}=0.1,{limits(dtype)[0]}"
            dtypes += [(f"{dtype}=0.1,30", f"{dtype}=0.1,70"), (after_relu, after_relu)]
        yield from matrix(op, dtypes, [shape], [{"axes": axes}], data=["mixed"])
    kinds = len(_extremes(1) if op.endswith(("min", "max")) else _FLOAT_TERMS)
    yield from long_rows(op, {"axes": [1]}, 2 if op == "reduce_prod" else kinds)
    yield from _shared_work(op, {"axes": [1]})
    if op in ("reduce_sum", "reduce_mean"):
        yield from matrix(op, ["f32"], [(2**17, 8)], [{"axes": [0]}], data=["tenths"])


def _rankings(op: str) -> Iterator[Case]:
    """Of long rows. Kernels keep a small k in a heap, and select a large one by its bits."""
    kinds = len(_extremes(1))
    yield from long_rows(op, {"k": 40}, kinds)
    yield from matrix(op, own_dtypes(op), [(3, 4100)], [{"k": 260}], data=turns(3, kinds))


_AXES: Levels = {
    "last": 2.5,
    "first": 1.5,
    "one": 1.5,
    "middle": 2.5,
    "trailing": 2,
    "apart": 1.5,
    "others": 1.5,
}
# Wide columns that end in each place of an unrolled loop, or are longer than the general factors can afford.
_COLUMNS: dict[str, Levels] = {
    "layout": {"dense": 1},
    "outer": {((),): 1, ((1,), (2,)): 1},
    "depth": {(7, 15, 23): 1, (9, 10, 17, 22): 1, (300, 384, 513): 1, (768, 1025, 1100): 1},
    "inner": {(16, 32, 32, 64): 1, (33, 40, 49): 1},
}
_K: Levels = {(1,): 1, (2, 3, 4, 5): 2, (8, 10, 16, 17, 32, 50, 64, 100): 2, (0.25, 0.5, 1.0): 1}


def _space(op: str) -> Space:
    operator = find(op)
    factors = {"dtype": dtype_levels(op), "layout": LAYOUTS, **TENSOR}
    if "k" in operator.attrs:
        return Space(op, factors | {"k": _K}, _top_k, _selected, listed=_rankings)
    columns = [Region({"dtype": dtype_levels(op), **_COLUMNS}, _down_columns, 4, name="columns")]
    if "axis" in operator.attrs:
        return Space(op, factors | {"axis": AXES}, _along_axis, _selected, listed=_long_axes, regions=columns)
    factors |= {"axes": _AXES, "keep_dims": {False: 1, True: 1}}
    if operator.chosen_output == "quantization":
        factors["output"] = REQUANTIZATIONS
        return Space(op, factors, _over_axes, _summed, 450, _layers, regions=columns)
    data = _multiplied if op == "reduce_prod" else _selected
    return Space(op, factors, _over_axes, data, 300, _layers, regions=columns)


SPACES = tuple(with_networks(_space(op)) for op in operators_with(family="reductions"))
