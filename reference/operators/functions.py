"""Real functions that kernels approximate. No bound is tighter than OpenCL's for its built-in function."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar

import numpy as np

from ..conventions import Conventions
from ..dtypes import FLOAT, QUANTIZED, Array
from ..expected import Expected
from ..operator import Attribute, Problem
from ..precision import precision
from ..rounding import UNIT_ROUNDOFF
from .bases import Function
from .elementwise import Sigmoid


def _each(function: Callable[[float], float], values: Array) -> Array:
    """For what numpy lacks."""
    return np.fromiter(map(function, values.ravel().tolist()), "f8", values.size).reshape(values.shape)


class _Function(Function):
    family = "functions"
    revision = 2


class Exp(_Function):
    """`e^x`, from the subnormals up to infinity."""

    name = "exp"
    ulps = 3
    domain = (-10.0, 10.0)

    def exact(self, values: Array) -> Array:
        return np.asarray(np.exp(values))


class Log(_Function):
    """The natural logarithm: -inf at zero, and NaN below it."""

    name = "log"
    ulps = 4  # one more than OpenCL, for the vector code of numpy and ONNX Runtime
    domain = (0.01, 8.0)

    def exact(self, values: Array) -> Array:
        return np.asarray(np.log(values))


class Sqrt(_Function):
    """The square root; NaN below zero."""

    name = "sqrt"
    ulps = 3
    domain = (0.0, 8.0)

    def exact(self, values: Array) -> Array:
        return np.asarray(np.sqrt(values))

    def allowed_ulps(self, conventions: Conventions) -> float:
        return max(self.ulps, conventions.sqrt_ulps)


class Rsqrt(_Function):
    """`1 / sqrt(x)`: an infinity with the sign of a zero, and NaN below zero."""

    name = "rsqrt"
    ulps = 2 * Sqrt.ulps + 2.5  # a root, whose ulp can be two of the result's, and OpenCL's division
    domain = (0.01, 8.0)

    def exact(self, values: Array) -> Array:
        return np.asarray(1 / np.sqrt(values))


class Tanh(_Function):
    """The hyperbolic tangent, for every `x`: a kernel must not let `exp` overflow into NaN. A quantized
    output may have its own quantization."""

    name = "tanh"
    inputs = {"input": FLOAT + QUANTIZED}
    later_dtypes = QUANTIZED
    ulps = 5
    absolute = 9 * UNIT_ROUNDOFF  # `1 - 2 / (exp(2x) + 1)`: 4 from the divisor, and 5 from the division
    domain = (-6.0, 6.0)

    def exact(self, values: Array) -> Array:
        return np.asarray(np.tanh(values))


class Erf(_Function):
    """The error function."""

    name = "erf"
    ulps = 16
    absolute = 12 * UNIT_ROUNDOFF  # near zero, for the common form `1 - polynomial * exp(-x^2)`
    domain = (-4.0, 4.0)

    def exact(self, values: Array) -> Array:
        return _each(math.erf, values)


class _Periodic(_Function):
    ulps = 4
    absolute = UNIT_ROUNDOFF  # near the roots, for an argument that is reduced in f32
    domain = (-10.0, 10.0)

    def absolute_error(self, values: Array, results: Array) -> Array:
        return self.absolute * np.minimum(np.abs(values), 1)


class Sin(_Periodic):
    """The sine of `x` radians, however large. Infinities give NaN."""

    name = "sin"

    def exact(self, values: Array) -> Array:
        return np.asarray(np.sin(values))


class Cos(_Periodic):
    """The cosine, and otherwise as `sin`."""

    name = "cos"

    def exact(self, values: Array) -> Array:
        return np.asarray(np.cos(values))


class _Gated(_Function):
    """`x` times a gate that rises from 0 to 1. `absolute` is the gate's error, so it grows with `abs(x)`,
    but only as far as `reach`, where the gate has closed or opened to the last bit."""

    reach: ClassVar[float]

    def absolute_error(self, values: Array, results: Array) -> Array:
        return self.absolute * np.minimum(np.abs(values), self.reach)

    def accepted(self, p: Problem, conventions: Conventions, *operands: Array) -> Expected:
        result = super().accepted(p, conventions, *operands)
        # At -inf the formula gives NaN, and its limit is 0.
        limit = np.where(operands[0] == -np.inf, np.zeros_like(result.low), result.low)
        return replace(result, also=(Expected.exactly(limit),))


class HardSwish(_Gated):
    """`x * relu6(x + 3) / 6`. At -inf, both 0 and NaN are right, and so is inf where `6x` overflows. A
    quantized output may have its own quantization."""

    name = "hard_swish"
    inputs = {"input": FLOAT + QUANTIZED}
    later_dtypes = QUANTIZED
    ulps = 1 + 1 + 2.5  # the sum, the product, and OpenCL's division
    absolute = 2 * UNIT_ROUNDOFF  # ONNX's gate, `x / 6 + 0.5`, cancels near -3
    reach = 3.0
    domain = (-5.0, 5.0)

    def exact(self, values: Array) -> Array:
        return np.asarray(values * np.clip(values + 3, 0, 6) / 6)

    def accepted(self, p: Problem, conventions: Conventions, *operands: Array) -> Expected:
        result = super().accepted(p, conventions, *operands)
        if p["output"].dtype in QUANTIZED:
            return result
        overflows = 6 * operands[0].astype("f8") > precision().largest
        if conventions.rounds_toward_zero:  # the product then stays finite
            return result.unless(overflows)
        overflowed = result.low.copy()
        overflowed[overflows] = np.inf
        return replace(result, also=(*result.also, Expected.exactly(overflowed)))


class Silu(_Gated):
    """`x * sigmoid(x)`, for every finite `x`: a kernel must not let `exp` overflow into NaN. At -inf, both 0
    and NaN are right."""

    name = "silu"
    ulps = 2 * Sigmoid.ulps + 0.5  # an ulp of the gate can be two of the product's
    absolute = Sigmoid.absolute + UNIT_ROUNDOFF
    reach = 18.0
    domain = (-12.0, 12.0)

    def exact(self, values: Array) -> Array:
        return np.asarray(values / (1 + np.exp(-values)))


class Gelu(_Gated):
    """`x * (1 + erf(x / sqrt(2))) / 2`. With `approximate`, `tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))` takes
    the place of `erf`. Far from zero it is as `silu`."""

    name = "gelu"
    attrs = {"approximate": Attribute(bool, False)}
    ulps = Erf.ulps / 2 + 4  # and one each for erf's argument, the sum and the two products
    absolute = ulps * UNIT_ROUNDOFF
    reach = 6.0
    domain = (-6.0, 6.0)

    def exact(self, values: Array) -> Array:
        return np.asarray(values * _each(math.erfc, -values / math.sqrt(2)) / 2)

    def _through_tanh(self, values: Array) -> Array:
        inner = math.sqrt(2 / math.pi) * (values + 0.044715 * values * values * values)
        return np.asarray(values * (1 + np.tanh(inner)) / 2)

    def curve(self, p: Problem) -> Callable[[Array], Array]:
        return self._through_tanh if p.attrs["approximate"] else self.exact


OPERATORS = (HardSwish(), Tanh(), Exp(), Log(), Sqrt(), Rsqrt(), Erf(), Sin(), Cos(), Silu(), Gelu())
