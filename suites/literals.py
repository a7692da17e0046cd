"""Values as case files spell them."""

import math
from collections.abc import Sequence

import numpy as np

from opconform.reference import Tensor
from opconform.reference.dtypes import FLOAT, STORAGE, Array, bits, limits

from .case import Literal


def _is_bit_pattern(literal: Literal) -> bool:
    return isinstance(literal, str) and literal.lower().startswith("0x")


def _number(literal: Literal, position: int) -> float:
    try:
        return float(int(str(literal), 16) if _is_bit_pattern(literal) else literal)
    except (ValueError, OverflowError):
        raise ValueError(f"value {position} is {literal!r:.40}, which is not a number") from None


def parse(literals: Sequence[Literal], tensor: Tensor) -> Array:
    """Floats are rounded to the dtype; "0x..." gives a float's bits, such as a NaN's payload."""
    if len(literals) != tensor.size:
        raise ValueError(f"shape {list(tensor.shape)} needs {tensor.size} values, not {len(literals)}")
    numbers = np.array([_number(literal, i) for i, literal in enumerate(literals)], "f8")
    patterns = np.array([_is_bit_pattern(literal) for literal in literals], bool)
    if tensor.dtype in FLOAT:
        wrong = patterns & (numbers >= 256**tensor.itemsize)
    else:
        low, high = limits(tensor.dtype)
        wrong = (numbers != np.rint(numbers)) | (numbers < low) | (numbers > high)
    for position in np.flatnonzero(wrong)[:1]:
        raise ValueError(f"value {position} is {literals[position]!r}, which {tensor.dtype} cannot hold")
    with np.errstate(over="ignore"):
        values = numbers.astype(STORAGE[tensor.dtype])
    bits(values)[patterns] = numbers[patterns]
    return values.reshape(tensor.shape)


def spell(values: Array) -> tuple[Literal, ...]:
    """Literals that `parse` turns back into the very same bits."""
    if values.dtype.kind != "f":
        return tuple(values.ravel().tolist())
    plain_nan = bits(np.array(np.nan, values.dtype))

    def literal(value: np.generic, pattern: int) -> Literal:
        number = float(str(value))
        if math.isnan(number) and pattern != plain_nan:
            return hex(pattern)
        return number if math.isfinite(number) else str(number)

    return tuple(map(literal, values.ravel(), bits(values.ravel()).tolist()))
