"""The cases that an operator's matrices list."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from msgspec import structs

from .case import Case
from .sampler import Maker


@dataclass(frozen=True)
class Suite:
    """One operator's cases. Each suite also holds those before it."""

    smoke: Callable[[], Iterable[Case]]
    standard: Callable[[bool], Iterable[Case]]  # takes whether to widen its matrices, for `full`
    bench: Callable[[], Iterable[Case]]
    data: Maker = lambda sampler: {}

    def cases(self, suite: str) -> Iterator[Case]:
        if suite == "bench":
            yield from self.bench()
            return
        yield from self.smoke()
        if suite != "smoke":
            yield from self.standard(False)
        if suite == "full":
            yield from self.standard(True)


CATALOGUE: dict[str, Suite] = {}


def since(revision: int, cases: Iterable[Case]) -> Iterator[Case]:
    """Marks cases that a later revision added."""
    return (structs.replace(case, revision=max(revision, case.revision)) for case in cases)
