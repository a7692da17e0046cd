"""Covering arrays: rows of levels, in which any few factors take every combination of theirs.

The libraries for this take minutes at strength 3, and their rows change with their versions, as ids must not.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import combinations, product
from operator import and_

import numpy as np

from opconform.reference.dtypes import Array

from ..draws import Draws

FREE = -1  # a cell that no combination needs yet


def _weighted_rows(weights: Sequence[Sequence[float]], count: int, draws: Draws) -> Array:
    columns = [np.searchsorted(np.cumsum(each) / sum(each), draws.uniform(count)) for each in weights]
    return np.stack(columns, 1)


class _Rows:
    """A growing array. A set of its rows is held as the bits of an integer, which are quick to intersect."""

    def __init__(self, level_counts: Sequence[int]) -> None:
        self.cells: list[list[int]] = []
        # By factor and level, with FREE as the last, the rows that have it.
        self._having = [[0] * (count + 1) for count in level_counts]

    def append(self, row: list[int]) -> None:
        bit = 1 << len(self.cells)
        for having, level in zip(self._having, row, strict=True):
            having[level] |= bit
        self.cells.append(row)

    def missing(self, factors: Sequence[int]) -> list[tuple[int, ...]]:
        """The combinations of these factors' levels that no row has."""
        sets = [self._having[factor][:FREE] for factor in factors]
        combined = zip(product(*(range(len(each)) for each in sets)), product(*sets), strict=True)
        return [levels for levels, rows in combined if not reduce(and_, rows)]

    def place(self, factors: Sequence[int], levels: Sequence[int]) -> None:
        """In the first row that has room, or else in a new one."""
        pairs = list(zip(factors, levels, strict=True))
        with_room = reduce(and_, [self._having[f][level] | self._having[f][FREE] for f, level in pairs])
        if not with_room:
            with_room = 1 << len(self.cells)
            self.append([FREE] * len(self._having))
        first = with_room & -with_room
        for factor, level in pairs:
            self._having[factor][FREE] &= ~first
            self._having[factor][level] |= first
            self.cells[first.bit_length() - 1][factor] = level


def covering_array(weights: Sequence[Sequence[float]], strength: int, least_rows: int, draws: Draws) -> Array:
    """`weights` has, for each factor, how often each level should come where the coverage leaves a choice.

    It starts from `least_rows` random rows, which also hold many combinations of more factors than
    `strength`. Each combination that they miss goes to the first added row that has room for it.
    """
    drawn = _weighted_rows(weights, least_rows, draws)
    rows = _Rows([len(each) for each in weights])
    for row in drawn.tolist():
        rows.append(row)
    for factors in combinations(range(len(weights)), min(strength, len(weights))):
        for levels in rows.missing(factors):
            rows.place(factors, levels)
    added = np.array(rows.cells[least_rows:], int).reshape(-1, len(weights))
    added = np.where(added == FREE, _weighted_rows(weights, len(added), draws), added)
    return np.vstack([drawn, added])
