"""Operators as programs of a few primitives, which each backend implements once.

The index arithmetic here is the backends' own: nothing is shared with the references.
"""

from opconform.reference import Problem
from opconform.reference.operator import family_modules
from opconform.reference.operators import is_built_in

from .ir.program import Program

_FAMILIES = family_modules(f"{__name__}.ops").values()
LOWERINGS = {name: lowering for family in _FAMILIES for name, lowering in family.LOWERINGS.items()}


def lowered_operators() -> list[str]:
    """Without those to which a plug-in has given a meaning of its own."""
    return [name for name in LOWERINGS if is_built_in(name)]


def lower(
    problem: Problem,
    parallelism: int,
    int64: bool = True,
    takes_panels: bool = False,
    matrix_dtypes: frozenset[str] = frozenset(),
    gpu: bool = False,
) -> Program:
    """`parallelism` is how many elements the device wants to work on at once. Without `int64`, the program
    avoids 64-bit values where it can. Only a device that `takes_panels` is given `PanelProducts`, and only a
    `gpu` the primitives of `ir/grouped.py`. `matrix_dtypes` are those that it multiplies on matrix units."""
    program = Program(problem, parallelism, int64, takes_panels, matrix_dtypes, gpu)
    LOWERINGS[problem.op](program)
    return program
