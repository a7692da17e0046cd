"""An operator whose range is composed from intervals: opconform run --plugin examples/softmax.py"""

import numpy as np

from opconform.harness import Plugin
from opconform.reference import Interval, Invalid, Operator
from opconform.suites import Case, CaseTensor, matrix

SMALLEST_NORMAL = 2.0**-126


class Softmax(Operator):
    """`exp(x) / sum(exp(x))` along the last axis, however large `x` is."""

    name = "softmax"
    inputs = {"input": ("f16", "bf16", "f32")}

    def infer(self, p):
        if not p["input"].shape or not p["input"].shape[-1]:
            raise Invalid("the last axis must have an element")
        return p["input"].like(p["input"].shape)

    def golden(self, p, x, conventions):
        # The steps of a good f32 kernel. Each widens the interval by the error that it may make.
        values = x["input"].astype(np.float64)
        shifted = Interval(values) - values.max(-1, keepdims=True)
        powers = shifted.exp().widened(SMALLEST_NORMAL)  # a fast exp gives 0 for a subnormal
        # Multiplying by the reciprocal rounds twice, so its range also holds a plain division.
        reciprocal = Interval(1.0).divide(powers.sum(-1), conventions.division_ulps)
        return (powers * reciprocal).expected(p["output"].dtype)


DTYPES = Softmax.inputs["input"]
LARGE = (100, 101, 102, -200, -201, -202)  # the exp of one row overflows f32, and of the other underflows

plugin = Plugin("my-softmax")
plugin.operator(
    Softmax(),
    matrix("softmax", DTYPES, [(3, n) for n in (1, 2, 7, 16, 33, 1000)], layouts=["dense", "padded"]),
    matrix("softmax", DTYPES, [(2, 5000), (40, 9)], data=["few", "wide"]),
    [
        Case(f"{dtype}/large", "softmax", {"input": CaseTensor(dtype, (2, 3), values=LARGE)})
        for dtype in DTYPES
    ],
)


@plugin.kernel("softmax")
def softmax(input, output):
    values = input.array.astype(np.float32)
    powers = np.exp(values - values.max(-1, keepdims=True))
    output.array[...] = powers / powers.sum(-1, np.float32, keepdims=True)
