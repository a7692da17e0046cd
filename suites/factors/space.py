"""An operator's factors, and the cases that are made from them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any, TypeVar

from msgspec import structs

from ..case import Case
from ..draws import Draws
from ..sampler import Maker
from .covering import covering_array

T = TypeVar("T")
# A factor's levels, each with its weight. A level is a class of values, and the heavy ones are those that
# fast paths are written for or that reveal most.
Levels = Mapping[Any, float]
EXPLORE = "explore"


class Point:
    """A level of each factor, and the random choices that turn those into one case."""

    def __init__(self, levels: Mapping[str, Any], random: Random, wide: bool) -> None:
        self._levels, self.wide = levels, wide
        self._uniform = random.random  # the one method whose sequence Python keeps stable

    def __getitem__(self, factor: str) -> Any:
        return self._levels[factor]

    def __contains__(self, factor: str) -> bool:
        return factor in self._levels

    def between(self, low: int, high: int) -> int:
        """Both ends included."""
        return low + int(self._uniform() * (high - low + 1))

    def one_of(self, options: Sequence[T]) -> T:
        return options[self.between(0, len(options) - 1)]

    def member(self, factor: str) -> Any:
        """Of a level that is a tuple of values."""
        return self.one_of(self[factor])

    def shuffled(self, items: Sequence[T]) -> list[T]:
        rest = list(items)
        return [rest.pop(self.between(0, len(rest) - 1)) for _ in items]

    def chance(self, probability: float) -> bool:
        return self._uniform() < probability


Builder = Callable[[str, Point], Case]  # must give a case for any combination of levels


@dataclass(frozen=True)
class Region:
    """Factors that give one sort of an operator's cases, such as those that open a fast path."""

    factors: Mapping[str, Levels]
    build: Builder
    strength: int  # any so many factors take every combination of their levels
    least_cases: int = 0
    name: str = ""  # under which regions of the same form draw other rows

    def cases(self, op: str, wide: bool) -> Iterator[Case]:
        key = " ".join(filter(None, [op, self.name, str(self.strength), str(wide)]))
        weights = [list(levels.values()) for levels in self.factors.values()]
        rows = covering_array(weights, self.strength, self.least_cases, Draws(key))
        random, listed = Random(key), {name: list(levels) for name, levels in self.factors.items()}
        for row in rows.tolist():
            levels = {name: listed[name][level] for name, level in zip(listed, row, strict=True)}
            yield self.build(op, Point(levels, random, wide))


@dataclass(frozen=True)
class Space:
    """Its own factors reach any case thinly, and its regions the likely places of faults densely."""

    op: str
    factors: Mapping[str, Levels]
    build: Builder
    data: Maker  # for the pattern "mixed"
    least_cases: int = 300
    # Real layers, and what is few enough to try whole.
    listed: Callable[[str], Iterable[Case]] = lambda op: ()
    strength: int = 3
    regions: Sequence[Region] = ()

    @property
    def _general(self) -> Region:
        return Region(self.factors, self.build, self.strength, self.least_cases)

    def with_regions(self, *regions: Region) -> "Space":
        return replace(self, regions=(*self.regions, *regions))

    def standard(self) -> Iterator[Case]:
        yield from self._general.cases(self.op, wide=False)
        yield from self.listed(self.op)
        for region in self.regions:
            yield from region.cases(self.op, wide=False)

    def full(self) -> Iterator[Case]:
        """The same classes at a higher strength, finer classes at the same, and each region afresh."""
        stronger = replace(self._general, strength=self.strength + 1)
        finer = replace(self._general, factors={name: _halved(each) for name, each in self.factors.items()})
        for region in (stronger, finer, *self.regions):
            yield from region.cases(self.op, wide=True)

    def explored(self, token: str) -> Case:
        """A random case, which the token in its name makes again. Half are from the regions."""
        random = Random(f"{self.op} {token}")
        choice = Point({}, random, wide=True)
        region = choice.one_of(self.regions) if self.regions and choice.chance(0.5) else self._general
        levels = {name: _drawn(levels, random.random()) for name, levels in region.factors.items()}
        case = region.build(self.op, Point(levels, random, wide=True))
        return structs.replace(case, name=f"{case.name}/{EXPLORE}={token}")


def _halved(levels: Levels) -> Levels:
    """Each class of several values as two."""
    finer: dict[Any, float] = {}
    for level, weight in levels.items():
        if isinstance(level, tuple) and len(level) > 1:
            middle = len(level) // 2
            finer |= dict.fromkeys([level[:middle], level[middle:]], weight / 2)
        else:
            finer[level] = weight
    return finer


def _drawn(levels: Levels, fraction: float) -> Any:
    rest = fraction * sum(levels.values())
    for level, weight in levels.items():
        rest -= weight
        if rest < 0:
            return level
    return next(iter(levels))
