"""Prints the expressions of `lowering` as LLVM code."""

import operator
from collections.abc import Callable, Mapping

from opconform.reference.dtypes import limits

from ...lowering.ir.expression import Constant, Expr, Parameter, Saturation, Variable, Winner
from . import functions
from .vector import Value, at_least, at_most, clamp, constant, intrinsic, where


def _saturated(x: Value, node: Saturation) -> Value:
    low, high = limits(node.target.name)
    if x.dtype != "f32":
        own_low, own_high = limits(x.dtype)
        return clamp(x, max(low, own_low), min(high, own_high)).to(node.type)
    if node.may_be_nan:
        x = where(x.is_nan(), 0, x)
    x = at_least(x, low)
    if high < 2**24:
        return at_most(x, high).to(node.type)
    return where(x >= high + 1, high, x.to(node.type))  # f32 cannot hold `high` itself


_OPERATIONS: dict[str, Callable[..., Value]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": Value.equals,
    "!=": Value.differs,
    "negate": operator.neg,
    "invert": lambda x: x ^ -1,
    "where": where,
    "fabs": lambda x: intrinsic("fabs", x),
    "sqrt": lambda x: intrinsic("sqrt", x),
    "min": lambda a, b: intrinsic("umin" if a.dtype[0] == "u" else "smin", a, b),
    "multiply_add": lambda a, b, c: intrinsic("fmuladd", a, b, c),
    "rsqrt": functions.rsqrt,
    "exp": functions.exp,
    "exp2": functions.exp2,
    "log": functions.log,
    "pow": functions.power,
    "sin": functions.sin,
    "cos": functions.cos,
}


def emit(expression: Expr, bindings: Mapping[str, Value]) -> Value:
    """`bindings` has a scalar or a vector for each variable and parameter."""
    values: dict[Expr, Value] = {}
    for node in expression.nodes():
        arguments = [values[argument] for argument in node.arguments]
        match node:
            case Constant():
                values[node] = constant(node.value, node.type)
            case Variable() | Parameter():
                values[node] = bindings[node.name]
            case Saturation():
                values[node] = _saturated(arguments[0], node)
            case Winner():
                wins, is_nan = (values[test] for test in node.arguments[0].arguments)
                # A minimum or a maximum and an `or`, which is quicker than a blend by both tests.
                values[node] = where(is_nan, -1, where(wins, *arguments[1:]).view("s32")).view("f32")
            case Expr(op="convert"):
                values[node] = arguments[0].to(node.type)
            case Expr(op="view"):
                values[node] = arguments[0].view(node.type)
            case _:
                values[node] = _OPERATIONS[node.op](*arguments)
    return values[expression]


def apply(function: Callable[..., Expr], *arguments: Value) -> Value:
    """A function of expressions, on values."""
    variables = [Variable(f"argument{i}", argument.dtype) for i, argument in enumerate(arguments)]
    bindings = {variable.name: value for variable, value in zip(variables, arguments, strict=True)}
    return emit(function(*variables), bindings)
