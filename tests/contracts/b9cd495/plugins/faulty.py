"""Kernels for what a baseline can say: known failures, a crash, skips and an allowance."""

import os

import numpy as np

from opconform.harness import Conventions, Plugin

plugin = Plugin("board")


@plugin.kernel("logical_not")
def logical_not(input, output):
    body = ..., slice(input.array.shape[-1] // 16 * 16)
    output.array[body] = input.array[body] == 0


@plugin.kernel("neg", conventions=Conventions(flush_subnormals=True))
def neg(input, output):
    """It has no `dtypes`, and knows only those of its day."""
    assert input.dtype in ("f16", "f32", "s16", "s32")
    output.array[...] = -input.array


@plugin.kernel("embedding_lookup", dtypes=["f32"], conventions=Conventions(trusted_indices=True))
def embedding_lookup(input, lookups, output):
    assert lookups.dtype == "s32"
    output.array[...] = input.array[lookups.array]


@plugin.kernel("fully_connected")
def fully_connected(input, weights, bias, output, activation):
    if output.shape[0] == 25:
        os.abort()
    rows = input.array.reshape(-1, weights.shape[1])
    output.array[...] = np.clip(rows @ weights.array.T + bias.array, 0, 6)
