"""The kinds of rows that the operands of products and convolutions are mixed from."""

import numpy as np

from opconform.reference.dtypes import FLOAT, Array

from ..sampler import Sampler
from .mixing import Kind, Rows, by_rows, pattern


def _signs(rows: Rows) -> Array:
    return np.asarray(1 - 2 * rows.integers(0, 1))


def _exact(rows: Rows) -> Array:
    return np.asarray(rows.integers(1, 4) * _signs(rows) / 4)


def _fine(rows: Rows) -> Array:
    """Of 20 bits. With a row of `few_ones` the sum is exact, so a narrower product shows at any depth."""
    return rows.integers(-(2**20), 2**20) / 2**19


def few_ones(rows: Rows) -> Array:
    return rows.planted(zeros(rows), rows.draws.signs(rows.count), times=3)


def zeros(rows: Rows) -> Array:
    return np.zeros((rows.count, rows.length))


def _small(kind: Kind) -> Kind:
    """By a power of two, so that sums lie on both sides of every activation's corners."""
    return lambda rows: kind(rows) * 2.0 ** (2 - rows.length.bit_length() // 2)


def _pruned(rows: Rows) -> Array:
    """Mostly zeros, and the rest so few values that some cancel."""
    return np.asarray(rows.integers(1, 2) * _signs(rows) * (rows.integers(0, 5) == 0))


FLOAT_INPUTS: list[Kind] = [
    _exact,
    _fine,
    few_ones,
    *map(pattern, ("random", "random", "wide")),
    lambda rows: np.maximum(rows.uniform(-8, 1), 0),  # as after a ReLU
    lambda rows: rows.of("random") * 2048,  # partial sums that f16 cannot hold
    zeros,
]
FLOAT_WEIGHTS: list[Kind] = [
    _small(_exact),
    _small(_fine),
    _small(_fine),
    few_ones,
    few_ones,
    _small(pattern("positive")),
    _small(_pruned),
]
WITH_SPECIALS: list[Kind] = [
    *FLOAT_INPUTS,
    lambda rows: rows.planted(
        _exact(rows), rows.draws.choice(rows.count, np.array([np.nan, np.inf, -np.inf]))
    ),
]
BYTES: list[Kind] = [*map(pattern, ("random", "low", "high", "few", "positive", "negative")), _pruned]
TO_QUANTIZE: list[Kind] = [
    lambda rows: rows.planted(
        rows.uniform(-1, 1), rows.draws.uniform(rows.count, 1.1, 3) * rows.draws.signs(rows.count)
    ),
    lambda rows: rows.planted(rows.constant("exact"), -50),
    lambda rows: rows.planted(zeros(rows), -0.3),
    lambda rows: rows.ending(rows.uniform(-1, 1), 7),
    lambda rows: rows.of("random") / 4096,
    lambda rows: (
        rows.of("random") * (2**-7 if rows.dtype == "f16" else 2**-30)
    ),  # below any floor on the scale
    lambda rows: rows.of("random") * 512,
    zeros,
    Rows.constant,
    *map(pattern, ("random", "negative", "positive", "wide")),
]


def operand_data(sampler: Sampler) -> dict[str, Array]:
    problem = sampler.problem
    made = {}
    for name, tensor in problem.inputs.items():
        axes = [1, 2, 3] if tensor.rank == 4 and name == "weights" else [-1]
        if name == "bias":
            made[name] = sampler.fill(name, lambda count: sampler.draws.integers(count, -12, 12) / 8)
        elif tensor.dtype not in FLOAT:
            made[name] = by_rows(sampler, name, BYTES)
        elif name.endswith("weights"):
            made[name] = by_rows(sampler, name, FLOAT_WEIGHTS, axes)
        elif problem.op in ("quantize_symmetric", "fully_connected_hybrid"):
            made[name] = by_rows(sampler, name, TO_QUANTIZE)
        elif (
            problem.op == "transpose_conv"
        ):  # an output adds up several pixels, so a whole image is of one kind
            made[name] = by_rows(sampler, name, FLOAT_INPUTS, [1, 2, 3])
        else:
            made[name] = by_rows(sampler, name, WITH_SPECIALS if sampler.launch else FLOAT_INPUTS)
    if problem.op == "fully_connected_hybrid" and not sampler.launch:
        made["weights"] = np.maximum(made["weights"], -127)  # as in real models
    return made
