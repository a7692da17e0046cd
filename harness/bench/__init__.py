"""Times the cases that have passed, and tunes OpenCL kernels."""
