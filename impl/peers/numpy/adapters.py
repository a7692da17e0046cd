"""Each operator in numpy, which has bf16 through ml_dtypes."""

from ..copies import copying_adapters
from . import attention, conversions, elementwise, images, lookups, movement, norms, products, reductions
from .common import LIBRARY

_FAMILIES = (lookups, movement, conversions, elementwise, reductions, norms, products, images, attention)
ADAPTERS = {op: adapter for family in _FAMILIES for op, adapter in family.ADAPTERS.items()}
ADAPTERS |= copying_adapters(LIBRARY)
