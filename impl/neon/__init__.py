"""The `cpu` device: explicit vectors that become NEON, AVX2 or AVX-512, compiled by numba.

A tile kernel is a Python function that runs once, inside a numba intrinsic, and emits LLVM vector
code through `vector`, `memory` and `control`. The scheduler calls the compiled tile on every thread.
"""
