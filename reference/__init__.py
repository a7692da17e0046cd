"""What operators mean. The names listed here are public; the submodules are not."""

from .conventions import Conventions
from .errors import Invalid, Rejected
from .expected import Expected
from .interval import Interval
from .operator import Attribute, Operator, Problem
from .operators import describe
from .tensor import Tensor

__all__ = [
    "Attribute",
    "Conventions",
    "Expected",
    "Interval",
    "Invalid",
    "Operator",
    "Problem",
    "Rejected",
    "Tensor",
    "describe",
]
