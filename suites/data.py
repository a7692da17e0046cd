"""Makes a case's input values, which depend only on its id and the seed."""

from opconform.reference import Problem
from opconform.reference.dtypes import Array, Room, fresh_bytes
from opconform.reference.operators import is_built_in

from . import half_exact
from .case import Case
from .catalogue import CATALOGUE
from .draws import Draws
from .factors import SPACES
from .literals import given_values
from .sampler import Maker, Sampler

# Under these every launch would get the same values, so later ones get random values instead.
_FIXED_PATTERNS = ("sweep", "tenths", "high", "low")


def _maker(case: Case) -> Maker:
    if case.data.startswith("mixed") and is_built_in(case.op):
        return SPACES[case.op].data
    if case.data == half_exact.PATTERN:
        return half_exact.half_exact_data
    return CATALOGUE[case.op].data


def input_values(
    case: Case, problem: Problem, seed: int, launch: int = 0, room: Room = fresh_bytes
) -> dict[str, Array]:
    """The first launch gets the values that the case gives; a later one gets fresh values throughout."""
    given = {
        name: given_values(tensor, problem[name])
        for name, tensor in case.inputs.items()
        if tensor.values is not None and not launch
    }
    if len(given) == len(problem.inputs):
        return {name: given[name] for name in problem.inputs}
    pattern = "random" if launch and case.data.startswith(_FIXED_PATTERNS) else case.data
    sampler = Sampler(problem, pattern, Draws(case.id, seed, launch), launch, room)
    made = _maker(case)(sampler) | given
    return {name: made[name] if name in made else sampler.generic(name) for name in problem.inputs}
