"""What the convolutions and matrix products share when their operands are quantized."""

from typing import ClassVar

import numpy as np

from ..conventions import Conventions
from ..dtypes import FLOAT, QUANTIZED, S32, Array
from ..errors import require
from ..expected import Expected
from ..operator import Arrays, Operator, Problem
from ..requantize import requantized

FACTOR = (*FLOAT, *QUANTIZED)
BIAS = (*FLOAT, *S32)
_EXACT_IN_F32 = 2**24 // 255**2  # products of codes less their zero points


def exact_type(count: int) -> str:
    """The narrower float in which BLAS adds up so many products of codes exactly."""
    return "f4" if count <= _EXACT_IN_F32 else "f8"


class Quantizable(Operator):
    """Sums of products of the main input and `weights_input`, which are both float or both quantized."""

    chosen_output = "quantization"
    later_dtypes = QUANTIZED
    weights_input: ClassVar[str] = "weights"

    def channel_axis(self, p: Problem) -> int | None:
        """The weights' axis that becomes the output's last, counted from their first."""
        return 0

    def is_quantized(self, p: Problem) -> bool:
        return p[self.main_input].dtype in QUANTIZED

    def check_dtypes(self, p: Problem) -> None:
        super().check_dtypes(p)
        both = f"{self.main_input} and {self.weights_input}"
        weights, is_quantized = p[self.weights_input], self.is_quantized(p)
        require(is_quantized == (weights.dtype in QUANTIZED), f"{both} must both be float or both quantized")
        if "bias" in p.inputs:
            require(
                is_quantized == (p["bias"].dtype in S32), f"bias must be s32 just if {both} are quantized"
            )
        if weights.quantized_axis is not None:
            rule = f"the scales of {self.weights_input} must be one, or one for each channel of the output"
            require(weights.channel_axis == self.channel_axis(p), rule)

    def scale_products(self, p: Problem) -> Array:
        """The units of the accumulators, in an array that broadcasts against the weights."""
        return p[self.main_input].quantization[0] * p[self.weights_input].channel_quantization[0]

    def centred(self, p: Problem, x: Arrays, count: int) -> dict[str, Array]:
        """Both operands less their zero points, as floats that hold sums of `count` products."""
        return {
            name: np.subtract(x[name], p[name].channel_quantization[1], dtype=exact_type(count))
            for name in (self.main_input, self.weights_input)
        }

    def codes(self, p: Problem, x: Arrays, sums: Array, conventions: Conventions) -> Expected:
        """From the sums of `centred` products."""
        accumulators = sums.reshape(p["output"].shape).astype("i8") + x.get("bias", 0)
        activation = p.attrs.get("activation", "none")
        return requantized(accumulators, self.scale_products(p), p["output"], activation, conventions)
