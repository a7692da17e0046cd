"""The factors of a path that kernels specialise, such as one row or a decoding step."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from ..matrix import Shape
from .shapes import Pick, affordable
from .space import Builder, Levels, Point, Region

_VECTOR = 16  # a shorter extent gets no tail
_ODD = (1, 1, 3, 5, 7, 9, 11, 13, 15, 19, 23, 31)
# What a path's long extents are lengthened by, each by a member of its own.
_TAILS: Levels = {(0,): 2, _ODD: 3, (0, 0, 0, 0, 16, 16, 8, 8, 4, 2, 6, 12, 1, 7, 13): 2}
_ANY_TAIL = (*_ODD, 2, 4, 6, 8, 12)


def path_regions(
    path: str, strength: int, factors: Mapping[str, Levels], build: Builder, extent_names: Sequence[str]
) -> Iterator[Region]:
    """`factors` hold the preconditions of a specialised path. Within it, any `strength` of them take every
    combination on dense tensors, which most paths ask for, and one fewer on other layouts."""
    long = [name for name in extent_names if max(map(max, factors[name])) >= _VECTOR]
    # A path that asks for some whole extents goes wrong in the tail of another, so each has one alone too.
    alone = dict.fromkeys(long, 2) if len(long) > 1 else {}
    dense = {"tails": {**_TAILS, **alone}, **factors, "layout": {"dense": 1}}
    yield Region(dense, build, strength, name=path)
    if strength > 1:
        uneven = {"tails": _TAILS, **factors, "layout": {"none dense": 1, "some dense": 1}}
        yield Region(uneven, build, strength - 1, name=path)


def extents(point: Point, draw: Callable[[Pick], Shape], cost: Callable[[Shape], int] = math.prod) -> Shape:
    """As `affordable`, but a path keeps the sizes that open it, and gets its tails."""

    def with_tail(factor: str) -> int:
        extent: int = point.member(factor)
        tails = point["tails"]
        if isinstance(tails, str):
            tails = _ANY_TAIL if tails == factor else (0,)
        return extent + point.one_of(tails) if extent >= _VECTOR else extent

    return draw(with_tail) if "tails" in point else affordable(point, draw, cost)
