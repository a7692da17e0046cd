"""The faults that are planted in the correct kernels.

Each family of operators has a module, whose `faults(op)` draws on those that cut across families: `movement`,
`rounding` and `terms`. Every operator also gets the faults in `common`.
"""

from opconform.reference.operators import find

from . import (
    arithmetic,
    attention,
    batched_products,
    common,
    conversions,
    convolutions,
    elementwise,
    functions,
    lookups,
    normalizations,
    pools,
    products,
    rearrangements,
    reductions,
    resizing,
    row_norms,
    shaping,
    slicing,
)
from .planting import Planted

_BY_FAMILY = {
    "lookups": lookups.faults,
    "slicing": slicing.faults,
    "rearrangements": rearrangements.faults,
    "shaping": shaping.faults,
    "conversions": conversions.faults,
    "elementwise": elementwise.faults,
    "reductions": reductions.faults,
    "normalizations": normalizations.faults,
    "products": products.faults,
    "convolutions": convolutions.faults,
    "batched_products": batched_products.faults,
    "row_norms": row_norms.faults,
    "attention": attention.faults,
    "arithmetic": arithmetic.faults,
    "functions": functions.faults,
    "pools": pools.faults,
    "resizing": resizing.faults,
}


def faults(op: str) -> list[Planted]:
    return [*common.faults(op), *_BY_FAMILY[find(op).family](op)]
