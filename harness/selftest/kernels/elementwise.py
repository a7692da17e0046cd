"""Kernels that work on each element alone. A new one needs only a line in `FORMULAS`."""

from functools import partial

import numpy as np

from opconform.reference import Problem
from opconform.reference.dtypes import INTEGER
from opconform.reference.operator import Arrays

from .conversions import convert, real
from .methods import Formula, Method, NumpyKernel, Results

# The operands are booleans, integers, or else real values, which are already dequantized.
FORMULAS: dict[str, Formula] = {
    "neg": lambda method, x: -x,
    "abs": lambda method, x: np.copysign(x, 1),
    "sigmoid": lambda method, x: method.logistic(method, x),
    "prelu": lambda method, x, alpha: np.where(x < 0, x * alpha, x),
    "div": lambda method, x, y: x / y,
    "logical_and": lambda method, x, y: x & y,
    "logical_or": lambda method, x, y: x | y,
    "logical_not": lambda method, x: ~x,
}


def _elementwise(formula: Formula, p: Problem, x: Arrays, method: Method) -> Results:
    of_operands = partial(formula, method, **p.attrs)
    dtype = next(iter(p.inputs.values())).dtype
    if dtype == "bool":
        return of_operands(*map(method.truth, x.values()))
    if dtype in INTEGER:
        return of_operands(*x.values())
    operands = [real(values, p[name]) for name, values in x.items()]
    return convert(method.evaluate(of_operands, *operands), p["output"], method)


def kernel_of(formula: Formula) -> NumpyKernel:
    """The formula takes the method, the operands, and the attributes by name."""
    return partial(_elementwise, formula)


KERNELS: dict[str, NumpyKernel] = {op: kernel_of(formula) for op, formula in FORMULAS.items()}
