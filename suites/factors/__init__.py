"""Cases that combine an operator's factors: real faults sit in paths that need several things at once."""

from opconform.reference.operator import family_modules

from . import selection, transpositions
from .space import Space

_MODULES = (*family_modules(__name__).values(), selection, transpositions)
SPACES: dict[str, Space] = {space.op: space for module in _MODULES for space in module.SPACES}
