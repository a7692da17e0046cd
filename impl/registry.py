"""The built-in devices, by name."""

import importlib
import os
from dataclasses import dataclass, field

from opconform.reference.errors import install_hint, unknown

from .device import Device
from .errors import Unavailable

# name: the module in `peers`, and the extra that installs what it needs
PEERS = {
    "numpy": ("numpy_peer", ""),
    "torch:cpu": ("torch_peer", "torch"),
    "torch:cuda": ("torch_peer", "torch"),
    "litert": ("litert_peer", "litert"),
    "onnxruntime": ("onnxruntime_peer", "onnx"),
}


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Settings:
    threads: int = field(default_factory=core_count)
    cl_options: str = ""
    tuning_file: str | None = None


def is_reserved(name: str) -> bool:
    return name in PEERS or name.partition(":")[0] in ("cpu", "opencl", "torch")


def open_with(name: str, settings: Settings) -> Device:
    if name == "cpu":
        from .neon.device import CpuDevice

        return CpuDevice(settings.threads)
    if name.partition(":")[0] == "opencl":
        from .opencl.device import OpenCLDevice

        return OpenCLDevice(name, settings.cl_options, settings.tuning_file)
    if name not in PEERS:
        raise Unavailable(unknown("device", name, ["cpu", "opencl", *PEERS]))
    module, extra = PEERS[name]
    try:
        peer = importlib.import_module(f"{__package__}.peers.{module}")
    except ModuleNotFoundError as error:
        raise Unavailable(f"{error}. {install_hint(extra)}") from None
    device: Device = peer.open_peer(name, settings.threads)
    return device


def open_device(name: str, *, threads: int | None = None) -> Device:
    """A device by the name that `opconform devices` shows. "opencl" is the first OpenCL device."""
    return open_with(name, Settings(threads or core_count()))
