"""What the embedded profile may lack: what the built-in kernels do without it, and what is allowed for."""

import re
from typing import NamedTuple

from opconform.reference import Conventions

from .capabilities import FULL_ARGUMENT_BYTES, Capabilities

NARROW_BYTES = 1 << 30  # of a buffer that 32-bit indices reach, with room for the sum of two
NO_INT64 = "the device has no 64-bit integers (cles_khr_int64)"


class Dialect(NamedTuple):
    """What a kernel's source may rely on."""

    int64: bool = True
    rounds_to_nearest: bool = True
    large_arguments: bool = True  # or else its `Plan` lies in a buffer
    fuses: bool = False  # `fma` is one instruction, and rounds to nearest
    ptx: int = 0  # the compute capability of an NVIDIA GPU, as 90 for 9.0. Its compiler takes inline PTX


def dialect_of(device: Capabilities) -> Dialect:
    large_arguments = device.argument_bytes >= FULL_ARGUMENT_BYTES
    fuses = device.has_fma and device.rounds_to_nearest
    return Dialect(device.has_int64, device.rounds_to_nearest, large_arguments, fuses)


def with_narrow_indices(source: str) -> str:
    """Of a source in which only indices, offsets and strides are `long`."""
    return re.sub(r"(?<=\d)L\b", "", re.sub(r"\blong\b", "int", source))


def conventions_of(device: Capabilities, flushes: bool) -> Conventions:
    """The errors that OpenCL allows each profile."""
    if not device.embedded:
        return Conventions(flush_subnormals=flushes, division_ulps=2.5, sqrt_ulps=3)
    return Conventions(
        flush_subnormals=flushes,
        division_ulps=3,
        sqrt_ulps=4,
        function_ulps=4,
        rounds_toward_zero=not device.rounds_to_nearest,
        finite_only=not device.has_infinities,
    )
