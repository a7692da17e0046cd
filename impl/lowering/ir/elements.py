"""How the backends hold an element of each dtype, derived from the references' table."""

from typing import NamedTuple

from opconform.reference.dtypes import DTYPES, DType


class Element(NamedTuple):
    """`stored` and `register` are machine types, named by a letter and a number of bits."""

    name: str
    kind: str  # bool, integer, float or quantized
    itemsize: int
    stored: str  # in memory; a float narrower than f32 is only its bits
    register: str  # in arithmetic, which is at least 32 bits wide


def _element(dtype: DType) -> Element:
    bits = 8 * dtype.itemsize
    if dtype.kind == "float":
        stored = "f32" if bits == 32 else f"u{bits}"
        register = "f32"
    else:
        stored = f"s{bits}" if dtype.storage.kind == "i" else f"u{bits}"
        register = "s32" if bits < 32 else stored
    return Element(dtype.name, dtype.kind, dtype.itemsize, stored, register)


ELEMENTS = {name: _element(dtype) for name, dtype in DTYPES.items()}
RAW = {1: "u8", 2: "u16", 4: "u32", 8: "s64"}  # the dtype that moves elements of each itemsize


def bit_width(machine_type: str) -> int:
    return int(machine_type[1:])
