"""Softmax and the norms in numpy."""

import math
from functools import partial

import numpy as np

from opconform.reference import Problem
from opconform.reference.dtypes import Array

from .. import attributes
from ..copies import Call, Views
from .common import Adapter, accumulator, wide


def _instance_norm(p: Problem, t: Views) -> Call:
    image, gamma, beta = (wide(t[name]) for name in p.inputs)
    result = accumulator(t["output"])
    area = image.shape[1] * image.shape[2]

    def call() -> Array:
        np.subtract(image, image.sum((1, 2), keepdims=True) / area, out=result)
        variance = np.einsum("nhwc,nhwc->nc", result, result)[:, None, None] / area
        np.multiply(result, gamma / np.sqrt(variance + p.attrs["epsilon"]), out=result)
        return np.add(result, beta, out=result)

    return call


def shifted(values: Array, axis: int, out: Array) -> Array:
    """Less their maximum, so that `exp` cannot overflow."""
    np.subtract(values, values.max(axis, keepdims=True, initial=-np.inf), out=out)
    return out


def _exponents(p: Problem, t: Views) -> Call:
    values, result, beta = wide(t["input"]), accumulator(t["output"]), p.attrs["beta"]
    shift = partial(shifted, values, p.attrs["axis"], result)
    return shift if beta == 1 else lambda: np.multiply(shift(), beta, out=result)


def shares(exponents: Array, axis: int) -> Array:
    """The exponentials over their sum, in place."""
    terms: Array = np.exp(exponents, out=exponents)
    terms /= terms.sum(axis, keepdims=True)
    return terms


def _softmax(p: Problem, t: Views) -> Call:
    exponents = _exponents(p, t)
    return lambda: shares(exponents(), p.attrs["axis"])


def _log_softmax(p: Problem, t: Views) -> Call:
    exponents = _exponents(p, t)

    def call() -> Array:
        result: Array = exponents()
        result -= np.log(np.exp(result).sum(p.attrs["axis"], keepdims=True))
        return result

    return call


def _row_norm(p: Problem, t: Views) -> Call:
    values, result = wide(t["input"]), accumulator(t["output"])
    axes = tuple(range(p["input"].rank)[p.attrs["axis"] :])
    count = math.prod(attributes.normalized_shape(p))
    affine = [(step, wide(t[name])) for name, step in (("gamma", np.multiply), ("beta", np.add)) if name in t]

    def call() -> Array:
        centred = values
        if p.op == "layer_norm":
            centred = np.subtract(values, values.sum(axes, keepdims=True) / count, out=result)
        mean_square = np.square(centred).sum(axes, keepdims=True) / count
        np.divide(centred, np.sqrt(mean_square + p.attrs["epsilon"]), out=result)
        for step, parameter in affine:
            step(result, parameter, out=result)
        return result

    return call


ADAPTERS: dict[str, Adapter] = {
    "instance_norm": _instance_norm,
    "softmax": _softmax,
    "log_softmax": _log_softmax,
    "layer_norm": _row_norm,
    "rms_norm": _row_norm,
}
