"""What a driver says of a device, under the names that pyopencl gives its answers."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import pyopencl as cl

from . import pocl


class PlatformInfo(NamedTuple):
    name: str
    version: str


class DeviceInfo(NamedTuple):
    """What a device cannot be asked is zero."""

    platform: PlatformInfo
    name: str
    version: str
    driver_version: str
    profile: str
    extensions: str
    type: int
    address_bits: int
    single_fp_config: int
    max_compute_units: int
    max_work_group_size: int
    max_num_sub_groups: int
    max_parameter_size: int
    max_constant_buffer_size: int
    max_mem_alloc_size: int
    global_mem_size: int
    local_mem_size: int
    mem_base_addr_align: int
    image_support: int
    image_max_buffer_size: int
    image2d_max_width: int
    image2d_max_height: int
    image3d_max_width: int
    image3d_max_height: int
    image3d_max_depth: int
    compute_capability_major_nv: int
    compute_capability_minor_nv: int


# By field, its type and OpenCL's number for it.
QUESTIONS: dict[str, tuple[type, int]] = {
    field: (kind, getattr(cl.device_info, field.upper()))
    for field, kind in DeviceInfo.__annotations__.items()
    if field != "platform"
}


def compute_capability(device: DeviceInfo) -> int:
    """As 90 for NVIDIA's 9.0, and 0 for any other device."""
    if "cl_nv_device_attribute_query" not in device.extensions.split():
        return 0
    return 10 * device.compute_capability_major_nv + device.compute_capability_minor_nv


def _slug(text: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", re.sub(r"\(.*?\)|@.*", "", text.lower())))


def _short_name(device: DeviceInfo) -> str:
    if not pocl.is_pocl(device.platform.name):
        return _slug(device.name)
    name = "pocl" if device.type & cl.device_type.CPU else f"pocl-{_slug(device.name)}"
    return f"{name}-embedded" if pocl.is_embedded(device.platform.version) else name


def device_names(devices: Iterable[DeviceInfo]) -> list[str]:
    """They outlive driver updates."""
    names = []
    seen: Counter[str] = Counter()
    for name in map(_short_name, devices):
        seen[name] += 1
        names.append(f"opencl:{name}" if seen[name] == 1 else f"opencl:{name}-{seen[name]}")
    return names
