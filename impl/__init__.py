"""Kernels, usable on their own. The names listed here are public; the submodules are not."""

from .device import Device, Kernel
from .errors import Unsupported
from .registry import open_device

__all__ = ["Device", "Kernel", "Unsupported", "open_device"]
