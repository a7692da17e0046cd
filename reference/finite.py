"""What a device may give if its arithmetic has no infinity or NaN, as OpenCL's embedded profile allows."""

from collections.abc import Mapping

import numpy as np

from .dtypes import Array, comparable, is_float
from .expected import Expected


def where_finite(expected: Expected, x: Mapping[str, Array]) -> Expected:
    """Data movement still keeps every bit. Otherwise one such input may spoil any result."""
    if expected.compare == "bits":
        return expected
    if not all(_is_finite(values).all() for values in x.values() if is_float(values)):
        return Expected(expected.low, expected.high).unless(np.array(True))
    return expected.unless(~(_is_finite(expected.low) & _is_finite(expected.high)))


def _is_finite(values: Array) -> Array:
    return np.asarray(np.isfinite(comparable(values)))
