"""Which cases exist. The names listed here are public; the submodules are not."""

from . import matrices as _registers_the_built_in_suites  # noqa: F401
from .case import Case, CaseTensor
from .matrix import matrix

__all__ = ["Case", "CaseTensor", "matrix"]
