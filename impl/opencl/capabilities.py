"""What an OpenCL device offers its kernels, and the settings of its driver."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import pyopencl as cl

from .info import DeviceInfo

FULL_ARGUMENT_BYTES = 1024  # the least that the full profile allows
# By a word of the platform's name, the variables that can change what a kernel computes.
_SETTINGS = {
    "Intel": r"CL_CONFIG_|IGC_",
    "Portable Computing Language": r"POCL_(?!CACHE_DIR|DEBUG|MAX_PTHREAD_COUNT|CPU_MAX_CU_COUNT)",
    "rusticl": r"RUSTICL_(?!ENABLE)|LP_NATIVE_VECTOR_WIDTH",
    "AMD": r"AMD_OCL_BUILD_OPTIONS",
    "Oclgrind": r"OCLGRIND_(?!LOG|MAX_ERRORS)",
    "": r"PYOPENCL_BUILD_OPTIONS",
}


class Capabilities(NamedTuple):
    extensions: tuple[str, ...]
    work_group_size: int  # the largest
    local_memory: int  # bytes
    largest_buffer: int  # bytes
    largest_images: dict[int, tuple[int, ...]]  # extents, by the number of dimensions; empty without images
    sub_group_size: int | None  # of a kernel that asks for none
    embedded: bool = False  # whether it has the embedded profile, which alone may lack what follows
    argument_bytes: int = FULL_ARGUMENT_BYTES  # of all that one kernel takes
    rounds_to_nearest: bool = True  # or else f32 arithmetic rounds toward zero
    has_infinities: bool = True  # and NaN
    has_fma: bool = False

    @property
    def has_int64(self) -> bool:
        return not self.embedded or "cles_khr_int64" in self.extensions

    def described(self) -> dict[str, str]:
        images = ", ".join(f"{n}D {'x'.join(map(str, extent))}" for n, extent in self.largest_images.items())
        return {
            "profile": "embedded" if self.embedded else "full",
            "work_group_size": str(self.work_group_size),
            "local_memory": str(self.local_memory),
            "largest buffer": str(self.largest_buffer),
            "sub_group_size": str(self.sub_group_size or "none"),
            "images": images or "none",
            "extensions": " ".join(self.extensions),
        }


def has_sub_groups(device: DeviceInfo) -> bool:
    """Whether it can be asked for their size, which came with OpenCL 2.1."""
    version = tuple(map(int, device.version.split()[1].split(".")))
    return version >= (2, 1) and device.max_num_sub_groups > 0


def capabilities_of(device: DeviceInfo, sub_group_size: int | None) -> Capabilities:
    images: dict[int, tuple[int, ...]] = {}
    if device.image_support:
        images[1] = (device.image_max_buffer_size,)
        images[2] = (device.image2d_max_width, device.image2d_max_height)
        images[3] = (device.image3d_max_width, device.image3d_max_height, device.image3d_max_depth)
    return Capabilities(
        extensions=tuple(sorted(set(device.extensions.split()))),
        work_group_size=device.max_work_group_size,
        local_memory=device.local_mem_size,
        largest_buffer=device.max_mem_alloc_size,
        largest_images=images,
        sub_group_size=sub_group_size,
        embedded=device.profile == "EMBEDDED_PROFILE",
        argument_bytes=device.max_parameter_size,
        rounds_to_nearest=bool(device.single_fp_config & cl.device_fp_config.ROUND_TO_NEAREST),
        has_infinities=bool(device.single_fp_config & cl.device_fp_config.INF_NAN),
        has_fma=bool(device.single_fp_config & cl.device_fp_config.FMA),
    )


def driver_settings(platform_name: str, environment: Mapping[str, str]) -> dict[str, str]:
    pattern = "|".join(names for word, names in _SETTINGS.items() if word in platform_name)
    return {name: value for name, value in sorted(environment.items()) if re.match(pattern, name)}
