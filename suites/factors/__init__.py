"""Cases that combine an operator's factors: real faults sit in paths that need several things at once."""

from . import (
    arithmetic,
    attention,
    batched_products,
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
    selection,
    shaping,
    slicing,
    transpositions,
)
from .space import Space

_MODULES = (
    lookups,
    slicing,
    rearrangements,
    shaping,
    transpositions,
    conversions,
    elementwise,
    reductions,
    normalizations,
    products,
    convolutions,
    batched_products,
    row_norms,
    attention,
    arithmetic,
    selection,
    functions,
    pools,
    resizing,
)
SPACES: dict[str, Space] = {space.op: space for module in _MODULES for space in module.SPACES}
