"""Each operator in LiteRT: one built-in operator where there is one, and else a few."""

from . import conversions, elementwise, images, lookups, movement, norms, products, reductions

_FAMILIES = (lookups, movement, conversions, elementwise, reductions, norms, products, images)
ADAPTERS = {op: adapter for family in _FAMILIES for op, adapter in family.ADAPTERS.items()}
