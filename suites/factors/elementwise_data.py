"""The pattern "mixed" for element-wise operators."""

from dataclasses import replace

import numpy as np

from opconform.reference.dtypes import FLOAT, Array

from ..matrices.elementwise import elementwise_data
from ..sampler import Maker, Sampler
from .mixing import runs, sprinkled, unusual

PAIRS = "mixed=pairs"
UNUSUAL = "mixed=unusual"  # the first launch is like the later ones
_RUNS_END = 2**14  # elements


def _tame_at_first(sampler: Sampler, name: str, values: Array) -> Array:
    """In some cases, all but its last values are equal, or fractions, which invites a short cut."""
    form = sampler.draws.choice(1, np.array(["as it is", "as it is", "as it is", "equal", "fractions"]))[0]
    tame = values.flatten()
    head = tame[: tame.size - 1 - tame.size // 8]
    if form == "fractions" and sampler.problem[name].dtype in FLOAT:
        head[:] = sampler.draws.uniform(head.size, 0.01, 1)
    elif form != "as it is":
        head[:] = head[:1]
    return tame.reshape(values.shape)


def _in_runs(sampler: Sampler, values: Array) -> Array:
    """Blocks that are all of one sign, and then ordinary or large, or all small, zero or ascending."""
    flat = values.flatten()
    head = flat[:_RUNS_END]
    plain = head.astype("f4")
    large = np.ldexp(np.abs(plain), sampler.draws.integers(head.size, 0, 20).astype("i4"))
    kinds = [plain, -np.abs(plain), np.abs(plain), -large, large, plain / 64, 0 * plain, np.sort(plain)]
    with np.errstate(over="ignore"):
        head[:] = np.choose(runs(sampler, head.size, len(kinds)), kinds)
    return flat.reshape(values.shape)


def mixed_data(sampler: Sampler) -> dict[str, Array]:
    names = list(sampler.problem.inputs)
    if sampler.pattern == PAIRS:
        # The operands trade places in the second launch, so that a code does not keep to one lane.
        fast, slow = reversed(names) if sampler.launch % 2 else names
        return {
            fast: sampler.generic(fast, "sweep"),
            slow: sampler.fill(slow, lambda count: np.arange(count) >> 8),
        }
    ordinary = replace(sampler, pattern="random")
    made = {name: ordinary.generic(name) for name in names} | elementwise_data(ordinary)
    for name in names:
        if sampler.problem[name].dtype == "bool" and not sampler.launch:  # as kernels write them
            made[name] = np.minimum(made[name], 1)
    return _mixed(sampler, made)


def _mixed(sampler: Sampler, ordinary: dict[str, Array], *pools: Array) -> dict[str, Array]:
    """From each input's ordinary values: one may be tame in the first launch, and later all are unusual."""
    names, made = list(ordinary), dict(ordinary)
    if sampler.pattern == UNUSUAL:
        sampler = replace(sampler, launch=sampler.launch + 1)
    if not sampler.launch:
        if sampler.problem[names[0]].dtype in FLOAT and (len(names) == 1 or sampler.draws.chance(1, 0.5)[0]):
            made[names[0]] = _in_runs(sampler, made[names[0]])
        if len(names) > 1:
            name = sampler.draws.choice(1, np.array([*names, names[-1], names[-1]]))[0]
            made[name] = _tame_at_first(sampler, name, made[name])
    return {name: sprinkled(sampler, made[name], [*unusual(sampler, name), *pools]) for name in names}


def mixing(maker: Maker, *pools: Array) -> Maker:
    """For a maker that gives ordinary values for every input. `pools` are unusual values of its own."""
    return lambda sampler: _mixed(sampler, maker(replace(sampler, pattern="random")), *pools)
