"""Faults that only some operators can have."""

from collections.abc import Iterator

from . import movement_faults, reduction_faults, rounding_faults  # noqa: F401  they register their families
from .families import FAMILIES
from .planting import Planted


def operator_faults(op: str) -> Iterator[Planted]:
    return (fault for ops, family in FAMILIES if op in ops for fault in family(op))
