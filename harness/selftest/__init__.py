"""Measures the harness itself, on kernels that are known to be wrong or right."""
