"""Correct kernels in plain numpy, in which faults are planted."""
