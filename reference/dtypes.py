"""The eleven data types, and how numpy stores each."""

from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]

STORAGE: dict[str, np.dtype[Any]] = {
    "bool": np.dtype("u1"),
    "u8": np.dtype("u1"),
    "s8": np.dtype("i1"),
    "u16": np.dtype("u2"),
    "s16": np.dtype("i2"),
    "u32": np.dtype("u4"),
    "s32": np.dtype("i4"),
    "f16": np.dtype("f2"),
    "f32": np.dtype("f4"),
    "qasymm8": np.dtype("u1"),
    "qasymm8_signed": np.dtype("i1"),
}
ANY = tuple(STORAGE)
INTEGER = ("u8", "s8", "u16", "s16", "u32", "s32")
FLOAT = ("f16", "f32")
QUANTIZED = ("qasymm8", "qasymm8_signed")
S32 = ("s32",)

F32_MAX = float(np.finfo("f4").max)
F32_TINY = 2.0**-126  # the smallest normal value

_LIMITS = {
    name: (int(np.iinfo(STORAGE[name]).min), int(np.iinfo(STORAGE[name]).max))
    for name in ("bool", *INTEGER, *QUANTIZED)
}


def limits(dtype: str) -> tuple[int, int]:
    """The least and greatest stored value of a type that is not a float."""
    return _LIMITS[dtype]


def repeated(pattern: Array, count: int) -> Array:
    """As `numpy.resize`, but several times quicker for long results."""
    rows = np.empty((-(-count // pattern.size), pattern.size), pattern.dtype)
    rows[:] = pattern
    return rows.reshape(-1)[:count]


def bits(array: Array) -> Array:
    """The same memory as unsigned integers."""
    return array.view(f"u{array.itemsize}")
