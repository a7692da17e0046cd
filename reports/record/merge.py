"""Joins runs of several shards, devices or machines."""

from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import combinations
from typing import NamedTuple

from msgspec import structs

from opconform.reference.errors import BadInput

from .record import Part

CODE = ("kernels", "plug-in", "driver", "build options")  # details in which the shards of a device must agree


class _Use(NamedTuple):
    """What one run did with a device."""

    host: str
    details: dict[str, str]
    cases: set[str]


def _mismatch(cause: str) -> BadInput:
    return BadInput(f"the runs do not belong together: {cause}")


def _prefix_with_host(part: Part, name: str) -> None:
    header = part.header
    renamed = f"{header.host}/{name}"
    for device in header.devices:
        if device.name == name:
            device.name = renamed
    for lines in (part.results, part.ceilings, part.notes):
        for line in lines:
            if line.device == name:
                line.device = renamed
    matching = [rule for rule in header.baseline if fnmatchcase(name, rule.device)]
    # A pattern left with no device to match would be taken for a missing device.
    spent = {rule for rule in matching if not any(fnmatchcase(d.name, rule.device) for d in header.devices)}
    header.baseline = [rule for rule in header.baseline if rule not in spent]
    header.baseline += [structs.replace(rule, device=renamed) for rule in matching]


def _refuse_mixed_shards(parts: Sequence[Part]) -> None:
    """Whole sets of shards may be of different selections. Pieces of two sets are surely a mistake."""
    present: dict[str, dict[tuple[str, int], set[int]]] = defaultdict(lambda: defaultdict(set))
    for header in (part.header for part in parts):
        number, total = header.shard
        for device in header.devices:
            present[device.name][header.selection, total].add(number)
    for name, sets in present.items():
        if sum(len(numbers) < total for (_, total), numbers in sets.items()) > 1:
            raise _mismatch(f"the shards of {name} differ in selection or count")


def _merge_device(name: str, parts: Sequence[Part]) -> None:
    """`parts` all have a device of that name."""
    uses = []
    for part in parts:
        device = next(device for device in part.header.devices if device.name == name)
        uses.append(_Use(part.header.host, device.details, set(part.header.planned(device))))
    pairs = list(combinations(uses, 2))
    one_for_each_host = any(a.host != b.host and a.cases & b.cases for a, b in pairs)
    for a, b in pairs:
        if one_for_each_host and a.host != b.host:
            continue
        if twice := a.cases & b.cases:
            raise _mismatch(f"{name} ran {min(twice)} in two of them")
        for detail in CODE:
            if a.details.get(detail) != b.details.get(detail):
                raise _mismatch(f"they differ in the {detail} of {name}")
    if one_for_each_host:
        for part in parts:
            _prefix_with_host(part, name)


def merge(parts: Sequence[Part]) -> Sequence[Part]:
    """Where two machines ran the same cases on devices of one name, each gets its host as a prefix."""
    for what in ("version", "seed", "command"):
        if len(values := {str(getattr(part.header, what)) for part in parts}) > 1:
            raise _mismatch(f"the {what} is {' and '.join(sorted(values))}")
    by_device = defaultdict(list)
    for part in parts:
        for device in part.header.devices:
            by_device[device.name].append(part)
    for name, with_device in by_device.items():
        _merge_device(name, with_device)
    _refuse_mixed_shards(parts)
    return parts
