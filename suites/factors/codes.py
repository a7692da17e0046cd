"""Quantized cases for an operator that has no matrix product: its float cases, each calibrated."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import cycle, product, starmap
from random import Random

import numpy as np

from opconform.reference.dtypes import QUANTIZED, Array, limits
from opconform.reference.operators import find
from opconform.reference.operators.bases import Binary, Unary

from ..case import Case
from ..matrix import matrix
from ..sampler import Maker, Sampler
from ..suite import CATALOGUE
from .calibration import SCALINGS, ZERO_POINTS, calibrated, result_range
from .elementwise_data import PAIRS, mixed_data
from .mixing import Kind, Rows, by_rows, pattern, sprinkled
from .space import Builder, Levels, Point, Region, Space

_DTYPES: Levels = {(dtype,): 1 for dtype in QUANTIZED}
_GENERAL = {"dtype": _DTYPES, "scaling": SCALINGS, "zeros": ZERO_POINTS}
# Under these, a result that is out of place shows.
_TELLING = {"scaling": ("fitted", "fitted", "same"), "zeros": ("inner", "inner", "middle")}
_LEAST_GENERAL_CASES = 120
_SHARE_OF_A_REGION = 16  # one in so many, for each dtype
_LARGEST_SWEEP = 2**18  # elements


def _near(rows: Rows, spread: int) -> Array:
    """Each row has a level of its own, since the mean or the maximum of random codes is always the same."""
    return np.asarray(np.clip(rows.constant() + rows.integers(-spread, spread), *limits(rows.dtype)))


def _with_peaks(rows: Rows) -> Array:
    low, high = limits(rows.dtype)
    return rows.ending(rows.planted(rows.integers(low, low + 40), high - 9, times=2), high)


_ROWS: list[Kind] = [
    partial(_near, spread=40),
    partial(_near, spread=40),
    partial(_near, spread=2),
    _with_peaks,
    Rows.constant,
    *map(pattern, ("random", "negative", "low", "high")),
]


def _within_range(sampler: Sampler, name: str, codes: Array) -> Array:
    """Drawn toward the zero point, so far that most results fit the output."""
    p, (_, zero_point) = sampler.problem, sampler.problem[name].quantization
    low, high = result_range(p)
    share = min(max(256 * p["output"].quantization[0] / (high - low), 2.0**-12), 1)
    share = max(math.sqrt(share) if p.op == "mul" else share, 2.0**-6)
    return np.asarray(np.rint(zero_point + (codes.astype("i8") - zero_point) * share).astype(codes.dtype))


def _codes(sampler: Sampler, name: str) -> Array:
    p, tensor = sampler.problem, sampler.problem[name]
    if p.op == "softmax":
        return by_rows(sampler, name, _ROWS, [p.attrs["axis"]])
    if "window" in p.attrs:
        planes = by_rows(sampler, name, _ROWS, (1, 2))
        return planes if sampler.launch else _within_range(sampler, name, planes)
    (low, high), (_, zero_point) = limits(tensor.dtype), tensor.quantization
    unusual = [np.clip([low, low + 1, high, zero_point - 1, zero_point, zero_point + 1], low, high)]
    return sprinkled(sampler, _within_range(sampler, name, sampler.generic(name, "random")), unusual)


def _data(of_floats: Maker, sampler: Sampler) -> dict[str, Array]:
    if sampler.problem["output"].dtype not in QUANTIZED:
        return of_floats(sampler)
    if sampler.pattern == PAIRS:
        return mixed_data(sampler)
    return {name: _codes(sampler, name) for name in sampler.problem.inputs}


def _sweeps(op: str) -> Iterator[Case]:
    """Those of f16 in both dtypes, and the further shapes of f32 in one."""
    random, turns, seen = Random(f"{op} codes"), cycle(QUANTIZED), set()
    cases = [case for case in CATALOGUE[op].standard(False) if not case.invalid]
    for case in sorted(cases, key=lambda case: not case.name.startswith("f16/")):
        dtype, *words = (word for word in case.name.split("/") if word != case.data)
        tensors = case.inputs.values()
        is_plain = all(t.values is None and math.prod(t.shape or ()) <= _LARGEST_SWEEP for t in tensors)
        if dtype in ("f16", "f32") and is_plain and tuple(words) not in seen:
            seen.add(tuple(words))
            for chosen in QUANTIZED if dtype == "f16" else [next(turns)]:
                yield calibrated(Point({"dtype": (chosen,), **_TELLING}, random, wide=False), case)


def _every_code(op: str) -> Iterator[Case]:
    """Or every pair, under each kind of quantization. A code comes in the tail of a row too."""
    operator, random = find(op), Random(f"{op} every code")
    if not isinstance(operator, Unary | Binary):
        return
    shapes, data = ([(256, 256)] * 2, PAIRS) if isinstance(operator, Binary) else ([(256, 19)], "sweep")
    attributes = cycle({str(case.attrs): case.attrs for case in _sweeps(op)}.values())
    for levels in product(*_GENERAL.values()):
        (case,) = matrix(op, ["f32"], [shapes], [{} if isinstance(operator, Binary) else next(attributes)])
        yield calibrated(Point(dict(zip(_GENERAL, levels, strict=True)), random, wide=False), case, data)


def _small_windows(op: str) -> Iterator[Case]:
    """Under each kind of quantization. The maximum of many codes is seldom below the zero point."""
    if "window" not in find(op).attrs:
        return
    random = Random(f"{op} small windows")
    for levels in product(*_GENERAL.values()):
        (case,) = matrix(op, ["f32"], [(1, 9, 8, 35)], [{"window": [1, 2]}])
        yield calibrated(Point(dict(zip(_GENERAL, levels, strict=True)), random, wide=False), case)


def _case(build: Builder, op: str, point: Point) -> Case:
    return calibrated(point, build(op, point))


def _thinly(region: Region, dtype: str) -> Region:
    fixed = {name: {level: 1.0} for name, level in {"dtype": (dtype,), **_TELLING}.items()}
    least_cases = region.least_cases // _SHARE_OF_A_REGION
    name = f"{region.name} {dtype}"
    return Region({**region.factors, **fixed}, partial(_case, region.build), 1, least_cases, name)


def with_codes(space: Space) -> Space:
    """The general factors meet every kind of quantization, and each level of a region comes in both dtypes.

    An operator that takes no quantized tensors keeps its space.
    """
    if QUANTIZED[0] not in next(iter(find(space.op).inputs.values())):
        return space

    def listed(op: str) -> Iterator[Case]:
        yield from space.listed(op)
        yield from _sweeps(op)
        yield from _every_code(op)
        yield from _small_windows(op)

    general = Region(
        {**space.factors, **_GENERAL}, partial(_case, space.build), 2, _LEAST_GENERAL_CASES, "codes"
    )
    quantized = replace(space, data=partial(_data, space.data), listed=listed)
    return quantized.with_regions(general, *starmap(_thinly, product(space.regions, QUANTIZED)))
