"""wide_load.py, with the embedded PoCL told that an AVX-512 processor is a Zen 3, its name for a Zen 4."""

from wide_load import plugin  # noqa: F401

from opconform.impl.opencl import pocl

pocl.LIBRARY_TARGETS["avx512f"] = b"znver3"
