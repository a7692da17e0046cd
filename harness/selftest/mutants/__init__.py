"""Mechanical changes to the built-in OpenCL kernels."""
