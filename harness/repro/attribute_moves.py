"""Simpler numbers and attributes, proposed without knowing what they mean."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from opconform.reference.arithmetic import ceil_div

Attrs = dict[str, Any]
Rebuild = Callable[[Any], Any]
EVERY_NUMBER_TO = 17  # faults come and go with the length of a tail, so no small number is passed over
MOST_DIGITS = 5


def smaller(n: int, least: int) -> list[int]:
    """Numbers from `least` to below n. Among them are those that keep n's remainder by a vector's width."""
    candidates = {*range(EVERY_NUMBER_TO + 1), ceil_div(n, 2)}
    for exponent in range(n.bit_length()):
        power = 2**exponent
        candidates |= {power, power + 1, n % power, n - power}
    return sorted(m for m in candidates if least <= m < n)


def simpler_numbers(number: float) -> Sequence[float]:
    """Each is nearer to zero, or shorter to write. An int stays one, since a float cannot hold every s64."""
    if isinstance(number, int):
        if number >= 0:
            return smaller(number, 0)
        return [*(-n for n in smaller(-number, 0)), -number]
    simplest_first = [0.0, 1.0]
    if math.isfinite(number):
        simplest_first += [float(f"{number:.{digits}g}") for digits in range(1, MOST_DIGITS + 1)]
    return simplest_first[: simplest_first.index(number)] if number in simplest_first else simplest_first


def _replaced(container: Any, key: Any, rebuild_item: Rebuild, new: Any) -> Any:
    copy: Any = dict(container) if isinstance(container, dict) else list(container)
    copy[key] = rebuild_item(new)
    return copy


def numbers_in(value: Any) -> Iterator[tuple[Any, Rebuild]]:
    """Every number within nested attributes, each with a function that gives the whole with another there."""
    if isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        for key, item in items:
            for number, rebuild_item in numbers_in(item):
                yield number, partial(_replaced, value, key, rebuild_item)
    elif type(value) in (int, float):
        yield value, lambda new: new


def _without_bit(mask: int, position: int) -> int:
    above, below = mask >> (position + 1), mask % (1 << position)
    return above << position | below


def without_entry(attrs: Attrs, entry: int) -> Iterator[Attrs]:
    """Of lists that run in parallel. Then also of plain numbers, as if they had a bit for each entry."""
    lists = {k: [*v[:entry], *v[entry + 1 :]] for k, v in attrs.items() if isinstance(v, list | tuple)}
    yield attrs | lists
    yield attrs | lists | {k: _without_bit(v, entry) for k, v in attrs.items() if type(v) is int}


def _renumbered_axis(axis: int, removed: int, rank: int) -> int:
    """An axis, counted from either end, once the axis `removed` of `rank` is gone."""
    if axis > removed:
        return axis - 1
    if axis < removed - rank:
        return axis + 1
    return axis


def renumbered(attrs: Attrs, removed: int, rank: int) -> Iterator[Attrs]:
    """Each attribute in turn, as if it named axes."""

    def moved(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [moved(item) for item in value if item not in (removed, removed - rank)]
        return _renumbered_axis(value, removed, rank) if type(value) is int else value

    return (attrs | {name: moved(value)} for name, value in attrs.items())
