"""The table of data types, and what follows from it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import ml_dtypes
import numpy as np
import numpy.typing as npt

from .arithmetic import ceil_div
from .errors import unknown

Array = npt.NDArray[Any]


@dataclass(frozen=True)
class DType:
    name: str
    kind: Literal["bool", "integer", "float", "quantized"]
    storage: np.dtype[Any]
    revision: int = 1  # of the suite that brought it; a plug-in's kernel gets a later one only if it asks

    @property
    def itemsize(self) -> int:
        return self.storage.itemsize


DTYPES = {
    dtype.name: dtype
    for dtype in (
        DType("bool", "bool", np.dtype("u1")),
        DType("u8", "integer", np.dtype("u1")),
        DType("s8", "integer", np.dtype("i1")),
        DType("u16", "integer", np.dtype("u2")),
        DType("s16", "integer", np.dtype("i2")),
        DType("u32", "integer", np.dtype("u4")),
        DType("s32", "integer", np.dtype("i4")),
        DType("s64", "integer", np.dtype("i8"), revision=2),
        DType("f16", "float", np.dtype("f2")),
        DType("bf16", "float", np.dtype(ml_dtypes.bfloat16), revision=2),
        DType("f32", "float", np.dtype("f4")),
        DType("qasymm8", "quantized", np.dtype("u1")),
        DType("qasymm8_signed", "quantized", np.dtype("i1")),
    )
}


def _of_kind(kind: str) -> tuple[str, ...]:
    return tuple(name for name, dtype in DTYPES.items() if dtype.kind == kind)


STORAGE = {name: dtype.storage for name, dtype in DTYPES.items()}
ANY = tuple(DTYPES)
INTEGER = _of_kind("integer")
FLOAT = _of_kind("float")
QUANTIZED = _of_kind("quantized")
S32 = ("s32",)
INDEX = ("s32", "s64")

F32_MAX = float(np.finfo("f4").max)
F32_TINY = 2.0**-126  # the smallest normal value

_LIMITS = {
    name: (int(np.iinfo(storage).min), int(np.iinfo(storage).max))
    for name, storage in STORAGE.items()
    if name not in FLOAT
}
_FLOAT_STORAGE = {np.dtype("f8"), *(STORAGE[name] for name in FLOAT)}
_LONG_PREFIXES = {"bfloat": "bf", "float": "f", "fp": "f", "uint": "u", "int": "s", "i": "s"}


def dtype_named(name: str) -> str:
    """Also takes `F32`, `float32`, `int8` and the like."""
    short = name.strip().lower()
    if match := re.fullmatch(r"([a-z]+)(\d+)", short):
        short = _LONG_PREFIXES.get(match[1], match[1]) + match[2]
    if short not in DTYPES:
        raise ValueError(unknown("dtype", name, DTYPES))
    return short


def limits(dtype: str) -> tuple[int, int]:
    """The least and greatest stored value of a type that is not a float."""
    return _LIMITS[dtype]


def is_float(array: Array) -> bool:
    """numpy's own `dtype.kind` is not "f" for bf16."""
    return array.dtype in _FLOAT_STORAGE


def float_info(storage: npt.DTypeLike) -> Any:
    """As `numpy.finfo`, which does not know bf16."""
    return ml_dtypes.finfo(storage)


def comparable(array: Array) -> Array:
    """The same values in a type that numpy compares and sorts properly, NaN included."""
    return array.astype("f4") if array.dtype.kind == "V" else array


Room = Callable[[int], Array]  # gives so many uninitialised bytes


def fresh_bytes(size: int) -> Array:
    return np.empty(size, "u1")


def repeated(pattern: Array, count: int, room: Room = fresh_bytes) -> Array:
    """As `numpy.resize`, but several times quicker for long results."""
    if count <= pattern.size:
        return pattern[:count].copy()
    values = room(ceil_div(count, pattern.size) * pattern.nbytes).view(pattern.dtype)
    values.reshape(-1, pattern.size)[:] = pattern
    return values[:count]


def bits(array: Array) -> Array:
    """The same memory as unsigned integers."""
    return array.view(f"u{array.itemsize}")


def half_away(values: Array) -> Array:
    """As C's `round`. Adding a half first would round up the last value below a half."""
    whole = np.trunc(values)
    return np.asarray(np.copysign(whole + np.trunc(2 * (values - whole)), values))
