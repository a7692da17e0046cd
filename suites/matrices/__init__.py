"""Each module adds the suites and the data makers of some operators to the catalogue."""

from . import casts, dense, elementwise, lookups, rearrangements, reductions, selections, slicing

__all__ = [
    "casts",
    "dense",
    "elementwise",
    "lookups",
    "rearrangements",
    "reductions",
    "selections",
    "slicing",
]
