"""Operators as programs of a few primitives, which each backend implements once.

The index arithmetic here is the backends' own: nothing is shared with the references.
"""

from opconform.reference import Problem
from opconform.reference.operator import family_modules
from opconform.reference.operators import is_built_in

from .ir.program import Abilities, Program

_FAMILIES = family_modules(f"{__name__}.ops").values()
LOWERINGS = {name: lowering for family in _FAMILIES for name, lowering in family.LOWERINGS.items()}


def lowered_operators() -> list[str]:
    """Without those to which a plug-in has given a meaning of its own."""
    return [name for name in LOWERINGS if is_built_in(name)]


def lower(problem: Problem, device: Abilities) -> Program:
    program = Program(problem, device)
    LOWERINGS[problem.op](program)
    return program
