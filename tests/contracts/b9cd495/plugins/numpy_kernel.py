"""Kernels in numpy: opconform run --plugin examples/numpy_kernel.py"""

import numpy as np

from opconform.harness import Plugin, Rejected

plugin = Plugin("my-numpy")


@plugin.kernel("reduce_mean", dtypes=["f16", "f32"])
def mean(input, output, axes, keep_dims):
    distinct = tuple({axis % len(input.shape) for axis in axes})
    output.array[...] = input.array.mean(distinct, np.float64, keepdims=keep_dims)


@plugin.kernel("embedding_lookup")
def lookup(input, lookups, output):
    if ((lookups.array < 0) | (lookups.array >= input.shape[0])).any():
        raise Rejected("a lookup is out of range")
    output.array[...] = input.array[lookups.array]


@plugin.validate("matmul_s8")
def check_product(input, weights, output):
    if {input.dtype, weights.dtype} != {"s8"} or not len(input.shape) == len(weights.shape) == 2:
        raise Rejected("the operands must be s8 matrices")
    if input.shape[1] != weights.shape[1] or input.shape[1] >= 2**17:
        raise Rejected("the operands must share a K below 2^17")
    if (output.dtype, output.shape) != ("s32", (input.shape[0], weights.shape[0])):
        raise Rejected("the output must be s32 [M, N]")


@plugin.configure("matmul_s8")
def product(input, weights, output):
    packed = weights.array.T.astype(np.int32)  # not timed
    return lambda: np.matmul(input.array, packed, out=output.array)
