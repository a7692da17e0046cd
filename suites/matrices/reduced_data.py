"""Data in which every element of a reduction counts."""

import math

import numpy as np

from opconform.reference import Problem, Tensor
from opconform.reference.dtypes import FLOAT, QUANTIZED, STORAGE, Array, float_info, is_float, limits

from ..sampler import Sampler
from .sizes import binades, cancelling


def reduced_axes(problem: Problem) -> list[int]:
    attrs, rank = problem.attrs, problem["input"].rank
    return sorted({axis % rank for axis in attrs.get("axes", [attrs.get("axis", -1)])})


def planted(sampler: Sampler, values: Array, marks: list[float | None]) -> Array:
    """One of `marks` in each reduced run: last, first, next to last, in the middle, and at random."""
    axes = reduced_axes(sampler.problem)
    moved = np.moveaxis(values, axes, range(-len(axes), 0))
    length = math.prod(values.shape[axis] for axis in axes)
    if not values.size:
        return values
    runs = moved.reshape(-1, length).copy()
    places = sampler.draws.integers(len(runs), 0, length - 1)
    fixed = [length - 1, 0, max(length - 2, 0), length // 2][: len(runs)]
    if len(runs) > 1:
        places[: len(fixed)] = np.roll(fixed, places[0])
    elif places[0] % 2 == 0:  # a lone run has its mark last, or else at random
        places[0] = length - 1
    for i, mark in enumerate(marks):
        if mark is not None:
            runs[np.arange(len(runs))[i :: len(marks)], places[i :: len(marks)]] = mark
    return np.moveaxis(runs.reshape(moved.shape), range(-len(axes), 0), axes)


def with_specials(sampler: Sampler, values: Array) -> Array:
    if not is_float(values):
        return values
    once = planted(sampler, values, [np.nan, np.nan, np.inf, None, -np.inf, np.inf, -np.nan])
    twice = planted(sampler, once, [None, None, None, None, None, -np.inf, np.nan])
    axes = reduced_axes(sampler.problem)
    runs = np.moveaxis(twice, axes, range(-len(axes), 0))
    if runs.ndim > len(axes) and len(runs) > 16:
        # Whole runs of each infinity, which no finite start survives.
        runs[[3, 4]], runs[[10, 11]] = np.inf, -np.inf
        if sampler.problem.op.startswith("arg"):
            runs[4, ..., -1], runs[11, ..., -1] = float_info(runs.dtype).max, float_info(runs.dtype).min
    return twice


def _factors(sampler: Sampler, length: int) -> Array:
    draws = sampler.draws
    if sampler.problem["input"].dtype == "s32":
        return sampler.generic("input") | 1  # even factors soon wrap a product to zero
    if sampler.pattern == "cancelling":  # the product fits f16, but a partial product does not
        huge = cancelling(sampler, "input", axis := reduced_axes(sampler.problem)[0])
        place = np.indices(huge.shape, sparse=True)[axis] % (length // 2)
        factors = np.where(place % (length // 8) == 0, np.where(huge > 0, huge, -1 / huge), np.sign(huge))
        return factors.astype(huge.dtype)
    if sampler.pattern == "exact":
        sizes, rare = np.array([2.0, 0.5]), min(1.0, 6 / length)
        return sampler.fill(
            "input", lambda n: np.where(draws.chance(n, rare), draws.choice(n, sizes), 1) * -draws.signs(n)
        )
    spread = min(0.5, 30 / length)
    return sampler.fill(
        "input",
        lambda n: (
            (1 + draws.uniform(n, spread / 2, spread) * (-1) ** draws.integers(n, 0, 1)) * draws.signs(n)
        ),
    )


def _codes(sampler: Sampler, length: int) -> Array:
    """Near the zero point where the output would saturate; else about a level of their own for each mean."""
    tensor, draws = sampler.problem["input"], sampler.draws
    low, high = limits(tensor.dtype)
    if sampler.problem.op == "reduce_sum" or sampler.problem["output"].scale != tensor.scale:
        reach = max(1, 60 // math.isqrt(length))
        steps = sampler.fill("input", lambda n: draws.integers(n, 1, reach)).astype("i2")
        signs = sampler.fill("input", lambda n: draws.integers(n, 0, 1)).astype("i2") * 2 - 1
        return np.asarray(
            np.clip(tensor.quantization[1] + steps * signs, low, high).astype(sampler.generic("input").dtype)
        )
    shape = [
        1 if axis in reduced_axes(sampler.problem) else extent for axis, extent in enumerate(tensor.shape)
    ]
    noise = sampler.fill("input", lambda n: draws.integers(n, 0, 100))
    return np.asarray(
        noise + draws.integers(math.prod(shape), low, high - 100).astype(noise.dtype).reshape(shape)
    )


def _longest_visible_sum(tensor: Tensor) -> float:
    """Past this many terms, a 16-bit sum shows a missing one only if their signs keep it small."""
    return 2 ** (float_info(STORAGE[tensor.dtype]).nmant - 1) if tensor.itemsize == 2 else math.inf


def reduced_data(sampler: Sampler) -> dict[str, Array]:
    op, tensor, pattern, draws = sampler.problem.op, sampler.problem["input"], sampler.pattern, sampler.draws
    length = max(1, math.prod(tensor.shape[axis] for axis in reduced_axes(sampler.problem)))
    adds = op in ("reduce_mean", "reduce_sum")
    if op == "reduce_prod" and pattern in ("random", "exact", "specials", "cancelling"):
        values = _factors(sampler, length)
    elif pattern == "cancelling":
        values = cancelling(sampler, "input", reduced_axes(sampler.problem)[0])
    elif pattern == "binades" and tensor.dtype in FLOAT:
        values = binades(sampler)
    elif adds and tensor.dtype in QUANTIZED and pattern in ("random", "exact"):
        values = _codes(sampler, length)
    elif adds and tensor.dtype in FLOAT and pattern == "exact" and length > _longest_visible_sum(tensor):
        values = sampler.fill(
            "input", lambda n: draws.integers(n, 1, 4) * (-1) ** draws.integers(n, 0, 1) / 4
        )
    elif pattern == "peaks":
        middle = 0 if tensor.dtype in FLOAT else sum(limits(tensor.dtype)) // 2
        values = sampler.fill("input", lambda n: middle + draws.integers(n, -50, 50))
        sign = -1 if op.endswith("min") or op == "quantize_symmetric" else 1
        values = planted(sampler, values, [middle + sign * size for size in (99, 77, 88)])
    else:
        values = sampler.generic("input")
    if op == "quantize_symmetric" and pattern == "few":
        values[::2] = 0
    if op == "quantize_symmetric" and pattern == "tiny" and tensor.dtype == "bf16":
        values *= 1024  # or the scale would be subnormal in f32, and the row unspecified
    if op == "reduce_prod" and pattern == "specials":  # a zero does not settle a product that has NaN or inf
        values = planted(sampler, values, [None, 0, None])
    return {"input": with_specials(sampler, values) if pattern == "specials" else values}
