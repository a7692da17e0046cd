"""Covering arrays: rows of levels, in which any few factors take every combination of theirs.

The libraries for this take minutes at strength 3, and their rows change with their versions, as ids must not.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from opconform.reference.dtypes import Array

from ..draws import Draws

FREE = -1


def _weighted_rows(weights: Sequence[Sequence[float]], count: int, draws: Draws) -> Array:
    columns = [np.searchsorted(np.cumsum(each) / sum(each), draws.uniform(count)) for each in weights]
    return np.stack(columns, 1)


def covering_array(weights: Sequence[Sequence[float]], strength: int, least_rows: int, draws: Draws) -> Array:
    """`weights` has, for each factor, how often each level should come where the coverage leaves a choice.

    It starts from `least_rows` random rows, which also hold many combinations of more factors than
    `strength`. Each combination that they miss goes to the first added row that has room for it.
    """
    drawn = _weighted_rows(weights, least_rows, draws)
    added = np.full((0, len(weights)), FREE)
    for chosen in combinations(range(len(weights)), min(strength, len(weights))):
        factors = list(chosen)
        cells = added[:, factors]  # a copy, which is written back below
        missing = np.ones([len(weights[factor]) for factor in factors], bool)
        missing[tuple(drawn[:, factors].T)] = False
        missing[tuple(cells[(cells != FREE).all(1)].T)] = False
        for levels in np.argwhere(missing):
            has_room = ((cells == levels) | (cells == FREE)).all(1)
            if has_room.any():
                cells[has_room.argmax()] = levels
            else:
                cells = np.vstack([cells, levels])
        added = np.pad(added, [(0, len(cells) - len(added)), (0, 0)], constant_values=FREE)
        added[:, factors] = cells
    added = np.where(added == FREE, _weighted_rows(weights, len(added), draws), added)
    return np.vstack([drawn, added])
