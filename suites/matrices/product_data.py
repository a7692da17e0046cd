"""Data in which every term of a matrix product counts."""

import math
from functools import partial

import numpy as np

from opconform.reference.dtypes import FLOAT, Array

from ..sampler import Sampler
from .reduced_data import planted
from .sizes import binades, cancelling

S8, FC, HYBRID, RNN, CONV = "matmul_s8", "fully_connected", "fully_connected_hybrid", "rnn", "transpose_conv"


def _weights(sampler: Sampler, name: str) -> Array:
    tensor, pattern, draws = sampler.problem[name], sampler.pattern, sampler.draws
    if tensor.dtype in FLOAT and pattern in ("random", "specials"):
        # Centred and small, so that results lie on both sides of every activation's corners.
        reach = 3 / math.sqrt(max(tensor.width, 1))
        return sampler.fill(name, partial(draws.uniform, low=-reach, high=reach))
    if tensor.dtype in FLOAT and pattern == "tiny":  # so that the products are not tiny
        return sampler.generic(name, "random") * 4096
    if pattern == "sparse":  # a sum of few terms shows each one's last bits
        return sampler.fill(name, lambda n: draws.uniform(n, -3, 3) * draws.chance(n, 2 / tensor.width))
    if sampler.problem.op == HYBRID and pattern == "random":
        # As in real models, so that LiteRT can run them. The other patterns have -128 too.
        return np.maximum(sampler.generic(name), -127)
    return sampler.generic(name)


def _operand(sampler: Sampler, name: str) -> Array:
    pattern = sampler.pattern
    if pattern == "cancelling":
        return cancelling(sampler, name, -1) if name == "input" else sampler.fill(name, np.ones)
    if name.endswith("weights"):
        return _weights(sampler, name)
    if (name, pattern) == ("input", "binades") and sampler.problem[name].dtype in FLOAT:
        return binades(sampler)
    values = sampler.generic(name)
    if (name, pattern) == ("input", "peaks"):
        return planted(sampler, values, [-99, 77, 88])
    if (name, pattern) == ("bias", "binades") or pattern == f"zero={name}":
        values[...] = 0
    return values


def _add_specials(rows: Array, weights: Array) -> None:
    """Infinities at both ends of the depth, where a kernel pads it, and against zeros, which it may skip."""
    weights[0, -1], weights[2, 0] = -np.inf, np.inf
    rows[len(rows) // 2, 0] = 0
    if len(rows) > 6:  # else they would hide all other results
        rows[0, -1], rows[1, 1], rows[-1, 0], rows[-2, -1], weights[3, 0] = np.nan, np.nan, np.inf, np.inf, 0


def product_data(sampler: Sampler) -> dict[str, Array]:
    problem = sampler.problem
    made = {name: _operand(sampler, name) for name in problem.inputs}
    if sampler.pattern == "specials" and "bias" in made:
        made["bias"][[1, -2]] = np.nan
    if sampler.pattern == "specials" and problem["weights"].dtype in FLOAT:
        _add_specials(*(made[name].reshape(-1, problem[name].width) for name in ("input", "weights")))
    if problem.op == HYBRID and sampler.pattern == "few":
        made["input"][::2] = 0
    return made
