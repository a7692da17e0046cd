"""The kernels for tensors that outgrow the cache, on outputs that are small enough to check quickly."""

import os
import subprocess
import sys

import numpy as np
import pytest

from opconform.impl import open_device
from opconform.impl.lowering import lower
from opconform.impl.lowering.ir.loop import flatten
from opconform.impl.neon import device as cpu_module
from opconform.reference import Tensor, describe
from opconform.reference.dtypes import STORAGE


def f32(*shape):
    return Tensor("f32", shape)


def depthwise(channels, side, stride):
    image, weights = f32(1, 6, 15, channels), f32(1, side, 3, channels)
    return describe("depthwise_conv2d", input=image, weights=weights, strides=[stride] * 2, padding="same")


def lookup(width):
    return describe("embedding_lookup", input=f32(9, width), lookups=Tensor("s32", (37,)))


PROBLEMS = {
    "depthwise": [depthwise(80, 3, 1), depthwise(75, 2, 2), depthwise(72, 3, 1)],
    "softmax": [describe("softmax", input=f32(21, width)) for width in (64, 197, 2051, 16411, 65539)],
    "layer_norm": [describe("layer_norm", input=Tensor("f16", (19, width))) for width in (128, 201)],
    "lookup": [lookup(width) for width in (3, 16, 50, 64, 131)],
    "copy": [describe("transpose", input=f32(3, 37, width), axes=[1, 0, 2]) for width in (33, 80, 131)],
    "transpose": [describe("transpose", input=f32(rows, 2048), axes=[1, 0]) for rows in (144, 203)],
    "pixels": [describe("transpose", input=f32(2, n, 100 + n), axes=[0, 2, 1]) for n in (2, 3, 4)],
    "products": [
        describe("matmul", x=f32(2, 31, 40), y=f32(2, 40, 70)),
        describe("matmul", x=Tensor("f16", (31, 40)), y=Tensor("f16", (70, 40)), transpose_y=True),
        describe("fully_connected", input=f32(31, 19), weights=f32(70, 19)),
    ],
    "functions": [describe(op, input=Tensor("f16", (3, 333))) for op in ("exp", "gelu")],
    "resize": [describe("resize", input=f32(1, 3, 3, n), size=[4, 5], mode="bilinear") for n in (64, 70)],
}


@pytest.mark.parametrize("kind", PROBLEMS)
def test_streaming_changes_no_result(kind, monkeypatch):
    cpu, random = open_device("cpu"), np.random.default_rng(1)
    for problem in PROBLEMS[kind]:
        x = {
            name: random.uniform(0, 9, t.shape).astype(STORAGE[t.dtype]) for name, t in problem.inputs.items()
        }
        plain = cpu.configure(problem)(**x)["output"]
        with monkeypatch.context() as patch:
            patch.setattr(cpu_module, "STREAM_BYTES", 0)
            assert cpu_module.variant_for(flatten(lower(problem, cpu_module.ABILITIES).steps[-1])).stream
            assert cpu.configure(problem)(**x)["output"].tobytes() == plain.tobytes()


EMIT_FOR_SAPPHIRE_RAPIDS = """
from opconform.impl.neon.emit import processor
features = frozenset({"avx512bw", "avx512vl", "avx512fp16", "f16c"})
processor.choose(processor.Processor("x86_64-unknown-linux-gnu", "", features))
from opconform.impl.lowering import lower
from opconform.impl.lowering.ir.loop import flatten
from opconform.impl.neon import compiler, device
from opconform.reference import Tensor, describe
(step,) = lower(describe("tanh", input=Tensor("f16", (1 << 24,))), device.ABILITIES).steps
print(compiler.target_machine().emit_assembly(compiler.optimized(device.variant_for(flatten(step)))))
"""


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="llvmlite may have no other processor's compiler")
def test_halves_are_streamed_where_the_processor_computes_in_them():
    assert "vmovnt" in subprocess.check_output(
        [sys.executable, "-P", "-c", EMIT_FOR_SAPPHIRE_RAPIDS], text=True
    )
