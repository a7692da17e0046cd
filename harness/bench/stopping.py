"""Which devices a pass goes on sampling. Samples go where a verdict needs them."""

import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opconform.reports.analysis.comparison import median_error, verdict_in_pairs
from opconform.reports.analysis.speed import PAIRED_THRESHOLD

Samples = Mapping[str, Sequence[float]]  # of one pass, by device, from its first round on


class Effort(NamedTuple):
    least_rounds: int
    most_rounds: int
    stable: float  # a median's relative standard error


# Three passes of the first give a median to 1%, and the samples that a verdict needs.
USUAL = Effort(3, 10, 0.017)
CLOSE = Effort(6, 30, 0.01)
LEAST_IF_UNSTABLE = 5  # rounds
CLEAR_LEAD = 1.15


def _is_in_doubt(own: Sequence[float], fastest: Sequence[float]) -> bool:
    """Whether it came near the fastest in any round, and this pass alone gives the two no verdict yet."""
    rounds = min(len(own), len(fastest))
    own, fastest = own[:rounds], fastest[:rounds]
    came_near = any(time < CLEAR_LEAD * best for time, best in zip(own, fastest, strict=True))
    return came_near and verdict_in_pairs(fastest, own, PAIRED_THRESHOLD) == "cannot tell"


def _contenders(samples: Samples) -> set[str]:
    """The fastest device and those whose place against it is in doubt. Empty if none is."""
    fastest = min(samples, key=lambda name: statistics.median(samples[name]))
    rivals = {name for name in samples.keys() - {fastest} if _is_in_doubt(samples[name], samples[fastest])}
    return rivals | {fastest} if rivals else set()


def _wants_more(samples: Sequence[float], effort: Effort, has_time: bool) -> bool:
    if len(samples) < effort.least_rounds:
        return True
    may_go_on = len(samples) < (effort.most_rounds if has_time else LEAST_IF_UNSTABLE)
    return may_go_on and median_error(samples) >= effort.stable


def next_round(samples: Samples, with_time_left: set[str]) -> set[str]:
    """Contenders go on together, as their verdict is from pairs. A device that has stopped stays out."""
    if not samples:
        return set()
    rounds, contenders = max(map(len, samples.values())), _contenders(samples)
    running = {name for name, own in samples.items() if len(own) == rounds}
    wanting = {
        name
        for name in running
        if _wants_more(samples[name], CLOSE if name in contenders else USUAL, name in with_time_left)
    }
    return wanting | (contenders & running) if wanting & contenders else wanting
