"""What faulty kernels do to an array of values."""

import numpy as np

from opconform.reference.dtypes import STORAGE, Array, bits, float_info

from .planting import VECTOR, Change


def through(dtype: str) -> Change:
    """Rounds to a float dtype."""
    return lambda values: values.astype(STORAGE[dtype]).astype("f4")


def integers_through(storage: str) -> Change:
    """Integers become floats of that numpy type, and come back with saturation."""

    def change(values: Array) -> Array:
        rounded, greatest = values.astype(storage).astype("f8"), np.iinfo(values.dtype).max
        too_high = rounded >= greatest
        return np.where(too_high, greatest, np.where(too_high, 0, rounded).astype(values.dtype))

    return change


def low_half(values: Array) -> Array:
    """Of s64 values."""
    return values.astype("i4")


def without_last_bits(count: int) -> Change:
    return lambda values: np.where(
        np.isfinite(values), (bits(values) >> count << count).view(values.dtype), values
    )


def flushed_to_zero(values: Array) -> Array:
    return np.where(np.abs(values) < float_info(values.dtype).tiny, values * 0, values)


def unsigned_zeros(values: Array) -> Array:
    return np.where(values == 0, 0, values)


def without_infinity(values: Array) -> Array:
    """Infinities become the greatest finite values."""
    greatest = float_info(values.dtype).max
    return np.asarray(np.clip(values, -greatest, greatest))


def swapped_halves(rows: Array) -> Array:
    """The two halves of every whole vector change places."""
    columns = np.arange(rows.shape[-1] if rows.ndim else 1)
    in_body = columns < len(columns) // VECTOR * VECTOR
    order = np.where(in_body, columns ^ (VECTOR // 2), columns)
    return np.atleast_1d(rows)[..., order].reshape(rows.shape)
