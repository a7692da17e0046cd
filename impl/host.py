"""Buffers and timing for devices that run in the host's memory."""

import ctypes
import mmap
import platform
import time
import weakref
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np

from opconform.reference.arithmetic import round_up
from opconform.reference.dtypes import Array

from .cpuinfo import arm_cores, cpuinfo_values
from .device import Buffer, Device

_NO_ACCESS, _READ_AND_WRITE = 0, 3  # Windows can list cases, but has no names for these
_NO_BYTES = ctypes.c_char * 0
_RECYCLED_BYTES = 32 << 20  # how a smaller buffer's pages fall in the caches can change a time
# By usable size. For a small tensor, protecting a page takes longer than any kernel.
_spare_blocks: dict[int, list[Array]] = {pages * mmap.PAGESIZE: [] for pages in range(1, 17)}


@cache
def c_library() -> ctypes.CDLL:
    """Opened late, since Windows has none by this name."""
    return ctypes.CDLL(None)


def _address(memory: Array) -> int:
    """A quarter of the time that `memory.ctypes.data` takes."""
    if not memory.flags.writeable:
        return int(memory.ctypes.data)
    return ctypes.addressof(_NO_BYTES.from_buffer(memory))  # type: ignore[arg-type]


def _from_a_page(spare: Array, size: int, origin: int) -> Array:
    start = -(_address(spare) + origin) % mmap.PAGESIZE
    return spare[start : start + size]


def aligned_bytes(size: int, origin: int = 0) -> Array:
    """Uninitialised memory whose byte `origin` starts a page."""
    return _from_a_page(np.empty(size + mmap.PAGESIZE, "u1"), size, origin)


def _protect_last_page(block: Array, access: int) -> None:
    page = ctypes.c_void_p(_address(block) + block.size - mmap.PAGESIZE)
    if c_library().mprotect(page, mmap.PAGESIZE, access):
        raise MemoryError("cannot protect a page")


def _lent(block: Array, on_return: Callable[[Array], object]) -> Array:
    """The same bytes. `on_return` gets the block once they and all views of them are gone."""
    lent = np.frombuffer(block.data, "u1")
    weakref.finalize(lent, on_return, block)
    return lent


def fenced_bytes(size: int) -> Array:
    """Uninitialised memory that ends where a protected page begins."""
    usable = round_up(size, mmap.PAGESIZE)
    spare = _spare_blocks.get(usable)
    if spare:
        block = spare.pop()
    else:
        unprotect = partial(_protect_last_page, access=_READ_AND_WRITE)
        block = _lent(aligned_bytes(usable + mmap.PAGESIZE), unprotect)
        _protect_last_page(block, _NO_ACCESS)
    return (block if spare is None else _lent(block, spare.append))[usable - size : usable]


class RecycledMemory:
    """Hands out large blocks again once they are free, since fresh pages cost more than filling them does."""

    def __init__(self) -> None:
        self._free: dict[int, Array] = {}  # by id

    def aligned_bytes(self, size: int, origin: int = 0) -> Array:
        if size < _RECYCLED_BYTES:
            return aligned_bytes(size, origin)
        needed = round_up(size + mmap.PAGESIZE, _RECYCLED_BYTES)
        fitting = [block for block in list(self._free.values()) if needed <= block.size <= 4 * needed]
        if fitting:
            block = self._free.pop(id(min(fitting, key=len)))
        else:
            self._free.clear()  # so that blocks do not pile up
            block = np.empty(needed, "u1")
        return _from_a_page(_lent(block, partial(self._free.__setitem__, id(block))), size, origin)


class HostBuffer(Buffer):
    """`bytes` is a writable array of what lies from the origin on, and `address` is where it starts."""

    def __init__(self, whole: Array, origin: int) -> None:
        self._whole = whole
        self.bytes = whole[origin:]
        self.size = self.bytes.size
        self.address = _address(whole) + origin

    def read(self) -> Array:
        return self._whole


class HostDevice(Device):
    """A device whose buffers are `HostBuffer`s. A subclass gives `operators` and `configure`."""

    fences = True
    on_host = True
    _recycled: RecycledMemory | None = None

    def begin_benchmark(self) -> None:
        self._recycled = self._recycled or RecycledMemory()

    def allocate(self, image: Array, origin: int = 0, fenced: bool = False) -> HostBuffer:
        if fenced:
            whole = fenced_bytes(image.size)
        elif self._recycled:
            whole = self._recycled.aligned_bytes(image.size, origin)
        else:
            whole = aligned_bytes(image.size, origin)
        whole[:] = image
        return HostBuffer(whole, origin)


def timed(call: Callable[[], object]) -> Callable[[], float]:
    """A `Launch.run` that makes the call, and returns its seconds by the wall clock."""

    def run() -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    return run


def _cpuinfo() -> str:
    info = Path("/proc/cpuinfo")
    return info.read_text() if info.exists() else ""


def has_vnni() -> bool:
    flags = next(iter(cpuinfo_values(_cpuinfo(), "flags")), "").split()
    return "avx512_vnni" in flags or "avx_vnni" in flags


def processor_name() -> str:
    cpuinfo = _cpuinfo()
    models = (model.strip() for model in cpuinfo_values(cpuinfo, "model name"))
    return arm_cores(cpuinfo) or next(models, platform.machine())
