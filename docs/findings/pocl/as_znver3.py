"""wide_load.py, with the embedded PoCL told that an AVX-512 processor which it does not know is a Zen 3."""

from wide_load import plugin  # noqa: F401

from opconform.impl.opencl import pocl

pocl.LIBRARY_TARGETS["avx512f"] = b"znver3"
