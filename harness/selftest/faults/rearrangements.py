"""Faults of the operators that move blocks of an image."""

from opconform.reference.operators import find

from . import movement
from .planting import Faults, dtypes_of, each, with_attr


def faults(op: str) -> Faults:
    yield from movement.lost_bits()
    if "paddings" in find(op).attrs:
        yield from movement.gaps_without_zero_point()
    if "order" in find(op).attrs:
        ignored = with_attr("order", lambda order: "dcr")
        yield from each(dtypes_of(op), "attribute", "order is ignored", ignored)
