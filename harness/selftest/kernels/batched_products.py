"""The kernel of the batched matrix product."""

import numpy as np

from opconform.reference import Problem
from opconform.reference.dtypes import Array
from opconform.reference.operator import Arrays

from .methods import Method, NumpyKernel, Results


def along_depth(p: Problem, name: str, values: Array) -> Array:
    """A view of an operand as matrices whose last axis is the depth."""
    if values.ndim == 1:
        return values[None]
    return values if p.attrs[f"transpose_{name}"] == (name == "y") else values.swapaxes(-1, -2)


def _matmul(p: Problem, x: Arrays, method: Method) -> Results:
    rows, columns = (along_depth(p, name, x[name]).astype("f8") for name in ("x", "y"))
    return method.fold(np.add, rows[..., :, None, :] * columns[..., None, :, :])


KERNELS: dict[str, NumpyKernel] = {"matmul": _matmul}
