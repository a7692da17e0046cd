"""The `cpu` device: explicit vectors that become NEON, AVX2 or AVX-512, compiled by LLVM.

A tile kernel is a Python function that runs once, and emits LLVM vector code through `vector`, `memory`
and `control`. The scheduler, which numba compiles, calls the compiled tile on every thread.
"""
