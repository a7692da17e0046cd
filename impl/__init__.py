"""Kernels, usable on their own. The names listed here are public; the submodules are not."""

from .device import Buffer, Device, Kernel, Launch, Needs, Probe
from .errors import BuildError, Unsupported
from .host import HostBuffer, HostDevice, timed
from .registry import open_device

__all__ = [
    "Buffer",
    "BuildError",
    "Device",
    "HostBuffer",
    "HostDevice",
    "Kernel",
    "Launch",
    "Needs",
    "Probe",
    "Unsupported",
    "open_device",
    "timed",
]
