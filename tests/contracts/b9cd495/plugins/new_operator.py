"""A new operator, its cases and a kernel: opconform run --plugin examples/new_operator.py"""

import numpy as np

from opconform.harness import Plugin
from opconform.reference import Attribute, Expected, Invalid, Operator
from opconform.suites import matrix


class Softsign(Operator):
    """`x / (bias + abs(x))`."""

    name = "softsign"
    inputs = {"input": ("f16", "f32")}
    attrs = {"bias": Attribute(float, 1.0)}

    def infer(self, p):
        if not p.attrs["bias"] > 0:
            raise Invalid("bias must be positive")
        return p["input"].like(p["input"].shape)

    def golden(self, p, x, conventions):
        values = x["input"].astype(np.float64)
        exact = values / (np.float32(p.attrs["bias"]) + np.abs(values))
        # The sum is rounded once, and `around` adds the last half ulp of the division.
        error = np.abs(exact) * 2.0**-24 * (1.001 + 2 * (conventions.division_ulps - 0.5))
        return Expected.around(exact, error, p["output"].dtype)


plugin = Plugin("my-softsign")
plugin.operator(
    Softsign(),
    matrix("softsign", ["f16", "f32"], [(3, n) for n in range(1, 34)], layouts=["dense", "padded"]),
    matrix("softsign", ["f16", "f32"], [(), (0, 4), (200, 19)], [{}, {"bias": 0.3}], data=["wide", "edges"]),
)


@plugin.kernel("softsign")
def softsign(input, output, bias):
    values = input.array.astype(np.float32)
    output.array[...] = values / (np.float32(bias) + np.abs(values))
