"""Faults that only some operators can have."""

from collections.abc import Iterator

# These register their families.
from . import movement_faults, reduction_faults, rounding_faults, shortcut_faults  # noqa: F401
from .families import FAMILIES
from .planting import Planted


def operator_faults(op: str) -> Iterator[Planted]:
    return (fault for ops, family in FAMILIES if op in ops for fault in family(op))
