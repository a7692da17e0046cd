"""The OpenCL devices. Kernels are OpenCL C 1.2 without extensions, rendered from `kernels/`."""
