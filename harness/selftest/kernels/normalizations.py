"""Kernels that scale their input by its own statistics."""

import numpy as np

from opconform.reference import Problem
from opconform.reference.operator import Arrays

from .methods import F32, Method, NumpyKernel, Results


def _instance_norm(p: Problem, x: Arrays, method: Method) -> Results:
    image, gamma, beta = (values.astype(F32) for values in x.values())
    n, h, w, c = image.shape
    planes = image.reshape(n, h * w, c).swapaxes(1, 2)
    mean, variance = (moment[:, None, None] for moment in method.moments(method, planes))
    deviation = np.sqrt(variance + F32(p.attrs["epsilon"]))
    return method.normalize(image, mean, method.divide(gamma, deviation), beta)


KERNELS: dict[str, NumpyKernel] = {"instance_norm": _instance_norm}
