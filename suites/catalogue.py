"""The built-in suites, by operator."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from .case import Case

SUITES = ("smoke", "standard", "full")


@dataclass(frozen=True)
class Suite:
    """One operator's cases. Each suite also holds those before it."""

    smoke: Callable[[], Iterable[Case]]
    standard: Callable[[bool], Iterable[Case]]  # takes whether to widen its matrices, for `full`
    bench: Callable[[], Iterable[Case]]

    def cases(self, suite: str) -> Iterator[Case]:
        if suite == "bench":
            yield from self.bench()
            return
        yield from self.smoke()
        for wide in (False, True)[: SUITES.index(suite)]:
            yield from self.standard(wide)


CATALOGUE: dict[str, Suite] = {}


def built_in(suite: str, ops: Iterable[str]) -> list[Case]:
    return list({case.id: case for op in ops for case in CATALOGUE[op].cases(suite)}.values())
