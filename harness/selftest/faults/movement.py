"""Faults that the families which move data share."""

import numpy as np

from opconform.reference.dtypes import FLOAT, QUANTIZED

from .damage import flushed_to_zero, integers_through, low_half, unsigned_zeros
from .planting import Faults, each, each_part, mapping, with_tensor


def lost_bits() -> Faults:
    default_nan = mapping(lambda values: np.where(np.isnan(values), np.nan, values))
    yield from each(FLOAT, "bits lost", "-0 becomes 0", mapping(unsigned_zeros))
    yield from each(FLOAT, "bits lost", "NaN payloads", default_nan)
    yield from each(FLOAT, "bits lost", "subnormals", mapping(flushed_to_zero))
    yield from each(["s32", "u32"], "bits lost", "integers pass through f32", mapping(integers_through("f4")))
    yield from each(["s64"], "bits lost", "integers pass through f64", mapping(integers_through("f8")))
    yield from each_part(["s64"], "bits lost", "the high half", mapping(low_half))


def gaps_without_zero_point() -> Faults:
    """For an operator whose output has places that no input fills."""
    return each(QUANTIZED, "zero point", "gaps are filled with 0", with_tensor("input", zero_point=0))
