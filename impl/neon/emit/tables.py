"""Looks bytes up in a table of 256, a register at a time."""

from .memory import load, stack, store
from .target import FEATURES, IS_ARMV7, IS_X86, REGISTER_BYTES
from .vector import Value, call, constant, intrinsic, joined, where

HAS_TABLES = REGISTER_BYTES > 16 if IS_X86 else not IS_ARMV7
PART = 16  # entries, as many as one shuffle of x86 chooses from
_PARTS = 256 // PART
_PERMUTES_BYTES = "avx512vbmi" in FEATURES


def _shuffled(part: Value, indices: Value) -> Value:
    """A negative index gives 0. Of any other, only the low four bits count."""
    name = "avx512.pshuf.b.512" if "avx512bw" in FEATURES else "avx2.pshuf.b"
    repeated = joined([part] * (REGISTER_BYTES // PART))
    return Value(call(f"llvm.x86.{name}", indices.ir.type, repeated.ir, indices.ir), "s8")


def _of_128(entries: Value, indices: Value) -> Value:
    """Only the low seven bits of an index count."""
    low, high = (load(entries + first, "s8", 64).ir for first in (0, 64))
    return Value(call("llvm.x86.avx512.vpermi2var.qi.512", indices.ir.type, low, indices.ir, high), "s8")


class Table:
    def __init__(self, entries: Value) -> None:
        """`entries` is an address."""
        self._parts = entries
        if not IS_X86 or _PERMUTES_BYTES:
            return
        # An index meets its own part and the seven before it. All but its own then cancel.
        self._parts = stack(256)
        plain = [load(entries + i * PART, "s8", PART) for i in range(_PARTS)]
        steps = [plain[0], *(plain[i] ^ plain[i - 1] for i in range(1, _PARTS))]
        for i, step in enumerate(steps):
            store(self._parts + i * PART, step ^ steps[i - 8] if i >= 8 else step)

    def _part(self, number: int) -> Value:
        return load(self._parts + number * PART, "s8", PART)

    def __getitem__(self, codes: Value) -> Value:
        indices, found = codes.to("s8"), constant(0, "s8", REGISTER_BYTES)
        if _PERMUTES_BYTES:
            return where(indices < 0, _of_128(self._parts + 128, indices), _of_128(self._parts, indices))
        if IS_X86:
            for number in range(_PARTS):
                found ^= _shuffled(self._part(number), indices)
                indices = indices - PART if number < 8 else intrinsic("ssub.sat", indices, PART)
            return found
        for first in range(0, _PARTS, 4):
            parts = (self._part(first + i).ir for i in range(4))
            found = Value(
                call("llvm.aarch64.neon.tbx4.v16i8", found.ir.type, found.ir, *parts, indices.ir), "s8"
            )
            indices -= 4 * PART
        return found
