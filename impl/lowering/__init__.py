"""Operators as programs of a few primitives, which each backend implements once.

The index arithmetic here is the backends' own: nothing is shared with the references.
"""

from opconform.reference import Problem

from . import arithmetic, dense, movement, reductions
from .program import Program

LOWERINGS = movement.LOWERINGS | arithmetic.LOWERINGS | reductions.LOWERINGS | dense.LOWERINGS


def lower(problem: Problem, parallelism: int) -> Program:
    """`parallelism` is how many elements the device wants to work on at once."""
    program = Program(problem, parallelism)
    LOWERINGS[problem.op](program)
    return program
