"""Chooses the processor that this process emits code for.

Kernels derive their block sizes from it when they are imported, so it is chosen once, before that.
"""

import ctypes
import platform
from typing import NamedTuple

import numba
from numba.core.registry import cpu_target

from ...errors import Unavailable

# Each extension's word of capabilities on Linux, and its bit there.
ARM64_EXTENSIONS = {"dotprod": ("hwcap", 20), "i8mm": ("hwcap2", 13)}
_AUXILIARY_ENTRIES = {"hwcap": 16, "hwcap2": 26}


class Processor(NamedTuple):
    """In LLVM's terms."""

    triple: str
    name: str
    features: frozenset[str]
    unlisted: tuple[str, ...] = ()  # those of its features that LLVM is not told of
    flags: str = ""  # of the host, as "+avx2,-avx512f": its name may imply features that it lacks


def _unlisted_on_host() -> tuple[str, ...]:
    """LLVM leaves these out of the host's features."""
    if platform.machine() != "aarch64" or numba.config.CPU_FEATURES is not None:
        return ()
    auxiliary_value = ctypes.CDLL(None).getauxval
    words = {word: auxiliary_value(ctypes.c_ulong(entry)) for word, entry in _AUXILIARY_ENTRIES.items()}
    return tuple(name for name, (word, bit) in ARM64_EXTENSIONS.items() if words[word] >> bit & 1)


def _host() -> Processor:
    """As numba describes it, which NUMBA_CPU_NAME and NUMBA_CPU_FEATURES can change."""
    triple, name, features = cpu_target.target_context.codegen().magic_tuple()
    listed = frozenset(feature[1:] for feature in features.split(",") if feature.startswith("+"))
    unlisted = _unlisted_on_host()
    return Processor(triple, name, listed.union(unlisted), unlisted, features)


_chosen: Processor | None = None


def choose(processor: Processor | None = None) -> None:
    """By default, the host's."""
    global _chosen
    processor = processor or _host()
    if _chosen not in (None, processor):
        raise Unavailable("this process already compiles the cpu kernels for another processor")
    _chosen = processor


def chosen() -> Processor:
    if not _chosen:
        choose()
    assert _chosen
    return _chosen
