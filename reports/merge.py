"""Joins runs of several shards, devices or machines."""

from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import combinations

from msgspec import structs

from opconform.reference.errors import BadInput

from .record import Part

CODE = ("kernels", "plug-in", "driver", "build options")  # details in which the shards of a device must agree


def _under_host(part: Part, name: str) -> None:
    header, renamed = part.header, f"{part.header.host}/{name}"
    for device in header.devices:
        device.name = renamed if device.name == name else device.name
    for lines in (part.results, part.ceilings, part.notes):
        for line in lines:
            line.device = renamed if line.device == name else line.device
    matching = [rule for rule in header.baseline if fnmatchcase(name, rule.device)]
    # A pattern left with no device to match would be taken for a missing device.
    spent = {rule for rule in matching if not any(fnmatchcase(d.name, rule.device) for d in header.devices)}
    header.baseline = [rule for rule in header.baseline if rule not in spent]
    header.baseline += [structs.replace(rule, device=renamed) for rule in matching]


def _refuse_mixed_shards(parts: Sequence[Part]) -> None:
    """Whole sets of shards may be of different selections. Pieces of two sets are surely a mistake."""
    present: dict[str, dict[tuple[str, int], set[int]]] = defaultdict(lambda: defaultdict(set))
    for header in (part.header for part in parts):
        for device in header.devices:
            present[device.name][header.selection, header.shard[1]].add(header.shard[0])
    for name, sets in present.items():
        if sum(len(numbers) < total for (_, total), numbers in sets.items()) > 1:
            raise BadInput(
                f"the runs do not belong together: the shards of {name} differ in selection or count"
            )


def merge(parts: Sequence[Part]) -> Sequence[Part]:
    """Where two machines ran the same cases on devices of one name, each gets its host as a prefix."""
    for what in ("version", "seed", "command"):
        if len(values := {str(getattr(part.header, what)) for part in parts}) > 1:
            raise BadInput(f"the runs do not belong together: the {what} is {' and '.join(sorted(values))}")
    users = defaultdict(list)
    for part in parts:
        for device in part.header.devices:
            users[device.name].append((part, device, set(part.planned(device))))
    for name, uses in users.items():
        pairs = list(combinations(uses, 2))
        by_host = any(a[2] & b[2] and a[0].header.host != b[0].header.host for a, b in pairs)
        for (part, device, cases), (other_part, other, other_cases) in pairs:
            if by_host and part.header.host != other_part.header.host:
                continue
            if twice := cases & other_cases:
                raise BadInput(f"the runs do not belong together: {name} ran {min(twice)} in two of them")
            for detail in (d for d in CODE if device.details.get(d) != other.details.get(d)):
                raise BadInput(f"the runs do not belong together: they differ in the {detail} of {name}")
        for part, _, _ in uses if by_host else ():
            _under_host(part, name)
    _refuse_mixed_shards(parts)
    return parts
