"""`run --explore`: rounds of fresh random cases, until the time is up."""

import time
from collections.abc import Iterator
from itertools import islice
from operator import attrgetter

from opconform.reports.record.record import Header, Note, Result, Round
from opconform.suites import Case

from .run import Emit
from .scheduler import Machine, run_cases
from .selection import Selection, select

FIRST_ROUND = 4  # cases
GROWTH = 4  # from one round to the next, at most: a few cases say little of the rate
LARGEST_ROUND = 20_000
BATCH_SIZE = 25  # small, so that the workers end a round together


def _fresh_cases(selection: Selection, header: Header, deadline: float) -> Iterator[Case]:
    """Ends at the deadline, but not before it has given a case."""
    seen: set[str] = set()
    while not seen or time.monotonic() < deadline:
        for case in select(selection, header.devices).cases:
            if case.id not in seen:
                seen.add(case.id)
                yield case


def _run_round(cases: list[Case], header: Header, machine: Machine, emit: Emit) -> bool:
    """Whether every device is still there."""
    by_id = {case.id: case for case in sorted(cases, key=attrgetter("op"))}
    features = {case.id: sorted(needed) for case in cases if (needed := case.features())}
    emit(Round(cases=list(by_id), features=features))
    pending = {d.name: [by_id[case] for case in header.planned(d, by_id)] for d in header.devices}
    lost = set()

    def watch(line: Result | Note) -> None:
        if isinstance(line, Result) and not line.was_run:
            lost.add(line.device)
        emit(line)

    run_cases([machine], BATCH_SIZE, pending, watch)
    return not lost


def explore(selection: Selection, header: Header, machine: Machine, emit: Emit) -> None:
    """`header` is the record's own, to which emitting a `Round` adds. A round that starts is finished."""
    assert selection.explore
    start = time.monotonic()
    deadline = start + selection.explore
    fresh = _fresh_cases(selection, header, deadline)
    count = FIRST_ROUND
    while cases := list(islice(fresh, count)):
        if not _run_round(cases, header, machine, emit):
            emit(Note(text="the exploration ended early, as a device was lost"))
            return
        now = time.monotonic()
        if now >= deadline:
            return
        rate = len(header.cases) / (now - start)
        count = max(FIRST_ROUND, min(int(rate * (deadline - now)), GROWTH * count, LARGEST_ROUND))
