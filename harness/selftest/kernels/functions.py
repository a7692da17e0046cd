"""Kernels of the real functions, and the other right ways to compute each."""

import math
from functools import partial

import numpy as np

from opconform.reference.dtypes import Array, bits

from .elementwise import kernel_of
from .methods import F32, FUNCTION_METHODS, Formula, Method, NumpyKernel

_ROOT_HALF = math.sqrt(0.5)


def _erf_by_series(x: Array) -> Array:
    """A series whose terms are all positive."""
    is_far = np.abs(x) > 4.5  # where it rounds to 1 in f32
    twice_square, total = 2 * x * x, np.ones_like(x)
    for odd in range(121, 1, -2):
        total *= twice_square / odd
        total += 1
    return np.where(is_far, np.sign(x), 2 / math.sqrt(math.pi) * x * total * np.exp(-x * x))


def _pow(x: Array, y: Array) -> Array:
    """numpy takes a square root for a lone exponent of 0.5, which C does not at -inf."""
    return np.where((x == -np.inf) & (y == 0.5), np.inf, np.power(x, y))


# A device's built-in functions, in f64, each with the ulps by which OpenCL lets it be off.
_BUILT_INS: dict[str, tuple[Formula, int]] = {
    "exp": (np.exp, 3),
    "log": (np.log, 3),
    "sqrt": (np.sqrt, 3),
    "sin": (np.sin, 4),
    "cos": (np.cos, 4),
    "tanh": (np.tanh, 5),
    "erf": (_erf_by_series, 16),
    "pow": (_pow, 16),
}


def _in_f64(name: str, *operands: Array) -> Array:
    function, _ = _BUILT_INS[name]
    return np.asarray(function(*(values.astype("f8") for values in operands)))


def call(method: Method, name: str, *operands: Array) -> Array:
    """A built-in function: the method's own, or else one that is correctly rounded."""
    if name in method.built_ins:
        return method.built_ins[name](*operands)
    return _in_f64(name, *operands).astype(operands[0].dtype)


def _loose(name: str, *operands: Array) -> Array:
    """As far above or below as OpenCL allows. It still reaches 0, 1 and infinity, as real ones do."""
    exact = _in_f64(name, *operands)
    nearest = exact.astype(F32)
    _, ulps = _BUILT_INS[name]
    error = (ulps - 0.51) * np.ldexp(1.0, np.maximum(np.frexp(exact)[1] - 24, -149))
    moved = np.where(bits(nearest) & 1, exact + error, exact - error).astype(F32)
    return np.where(np.isin(np.abs(nearest), (0, 1, np.inf)), nearest, moved)


def _erf_by_polynomial(x: Array) -> Array:
    """Abramowitz and Stegun's 7.1.26, which many vector libraries use."""
    t = 1 / (1 + 0.3275911 * np.abs(x))
    factor = (((1.061405429 * t - 1.453152027) * t + 1.421413741) * t - 0.284496736) * t + 0.254829592
    return np.asarray(np.copysign(1 - factor * t * np.exp(-x * x), x))


def _refined_rsqrt(x: Array) -> Array:
    """An estimate of 12 bits, as processors give, and one step of Newton's method."""
    estimate = ((bits(np.asarray(x**-0.5)) + 0x800) >> 12 << 12).view(F32)
    refined = estimate * (1.5 - 0.5 * (x * estimate) * estimate)
    return np.where(np.isfinite(refined), refined, 1 / np.sqrt(x))


def _gelu(method: Method, x: Array, approximate: bool) -> Array:
    if approximate:
        step = call(method, "tanh", 0.7978845608028654 * (x + 0.044715 * x * x * x))
    else:
        step = call(method, "erf", x * _ROOT_HALF)
    return np.asarray(0.5 * x * (1 + step))


def _built_in(name: str) -> Formula:
    return lambda method, x: call(method, name, x)


def _instead(other: Formula) -> Method:
    return Method(evaluate=lambda formula, x: other(x))


_FORMULAS: dict[str, Formula] = {
    **{name: _built_in(name) for name in ("exp", "log", "sqrt", "sin", "cos", "tanh", "erf")},
    "rsqrt": lambda method, x: 1 / call(method, "sqrt", x),
    "hard_swish": lambda method, x: method.divide(x * np.minimum(np.maximum(x + 3, 0), 6), F32(6)),
    "silu": lambda method, x: x * method.logistic(method, x),
    "gelu": _gelu,
}
KERNELS: dict[str, NumpyKernel] = {op: kernel_of(formula) for op, formula in _FORMULAS.items()}

_LOOSE = {
    "built-ins as far off as OpenCL allows": Method(built_ins={n: partial(_loose, n) for n in _BUILT_INS})
}
_THROUGH_EXP = {
    "tanh and erf through exp": Method(
        built_ins={"tanh": lambda x: 1 - 2 / (np.exp(2 * x) + 1), "erf": _erf_by_polynomial}
    )
}
OTHER_METHODS: dict[str, dict[str, Method]] = {
    **dict.fromkeys(("exp", "log", "sqrt", "sin", "cos", "pow"), _LOOSE),
    **dict.fromkeys(("tanh", "erf", "gelu"), _LOOSE | _THROUGH_EXP),
    **dict.fromkeys(("sigmoid", "silu"), FUNCTION_METHODS),
    "rsqrt": _LOOSE | {"an estimate and a Newton step": _instead(_refined_rsqrt)},
    "hard_swish": {"ONNX's gate": _instead(lambda x: x * np.clip(x * (1 / 6) + 0.5, 0, 1))},
}
