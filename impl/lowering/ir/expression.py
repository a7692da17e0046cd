"""Typed expressions, which each backend prints in its own language, for scalars and for vectors.

A type is "f32", "s32", "u32", "s64", "u64" or `MASK`. Nothing converts by itself, except that a Python number
takes the type of the one beside it. As in C, only unsigned arithmetic may overflow; negation wraps too.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from ctypes import c_float

from opconform.reference.dtypes import limits

from .elements import Element, bit_width

MASK = "mask"  # what a comparison gives
LOG2_E = math.log2(math.e)


def _operator(symbol: str) -> Callable[[Expr, Operand], Expr]:
    def operate(left: Expr, right: Operand) -> Expr:
        return Expr(symbol, left.type, *_alike(left, right))

    return operate


def _reflected(symbol: str) -> Callable[[Expr, float], Expr]:
    def operate(right: Expr, left: float) -> Expr:
        return Expr(symbol, right.type, *_alike(left, right))

    return operate


def _comparison(symbol: str) -> Callable[[Expr, Operand], Expr]:
    def compare(left: Expr, right: Operand) -> Expr:
        return Expr(symbol, MASK, *_alike(left, right))

    return compare


class Expr:
    """An operation on its arguments. One that is used twice is computed once."""

    def __init__(self, op: str, type: str, *arguments: Expr) -> None:
        self.op = op
        self.type = type
        self.arguments = arguments
        self.varies: bool = any(argument.varies for argument in arguments)  # from lane to lane

    __add__, __radd__ = _operator("+"), _reflected("+")
    __sub__, __rsub__ = _operator("-"), _reflected("-")
    __mul__, __rmul__ = _operator("*"), _reflected("*")
    __truediv__, __rtruediv__ = _operator("/"), _reflected("/")
    __and__, __or__, __xor__ = _operator("&"), _operator("|"), _operator("^")
    __lshift__, __rshift__ = _operator("<<"), _operator(">>")
    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")
    equals, differs = _comparison("=="), _comparison("!=")

    def __neg__(self) -> Expr:
        return Expr("negate", self.type, self)

    def __invert__(self) -> Expr:
        return Expr("invert", self.type, self)

    def __bool__(self) -> bool:
        raise TypeError("an expression has no value until the kernel runs; use `where`")

    def to(self, type: str) -> Expr:
        """An integer wraps, or rounds to the nearest f32, and a mask gives 0 or 1."""
        if type == self.type:
            return self
        if self.type == "f32":
            raise TypeError(f"an f32 becomes {type} by `saturate`")
        return Expr("convert", type, self)

    def view(self, type: str) -> Expr:
        """The same bits as another type."""
        if bit_width(type) != bit_width(self.type):
            raise TypeError(f"{self.type} cannot be viewed as {type}")
        return self if type == self.type else Expr("view", type, self)

    def nodes(self) -> list[Expr]:
        """Each subexpression once, after its arguments."""
        seen: set[Expr] = set()

        def visit(node: Expr) -> Iterator[Expr]:
            if node not in seen:
                seen.add(node)
                for argument in node.arguments:
                    yield from visit(argument)
                yield node

        return list(visit(self))


Operand = Expr | float


class Constant(Expr):
    def __init__(self, value: float, type: str) -> None:
        super().__init__("constant", type)
        self.value = c_float(value).value if type == "f32" else int(value)


class Parameter(Expr):
    """A number that the step passes at run time."""

    def __init__(self, name: str, type: str = "f32") -> None:
        super().__init__("parameter", type)
        self.name = name


class Variable(Expr):
    """A value for each lane, which the kernel supplies."""

    def __init__(self, name: str, type: str) -> None:
        super().__init__("variable", type)
        self.name = name
        self.varies = True


class Input(Variable):
    """An element of a tensor, widened to its register type."""

    def __init__(self, name: str, element: Element) -> None:
        super().__init__(name, element.register)
        self.element = element


class Saturation(Expr):
    def __init__(self, x: Expr, target: Element, may_be_nan: bool) -> None:
        super().__init__("saturate", target.register, x)
        self.target = target
        self.may_be_nan = may_be_nan


class Shortcut(Expr):
    """The operation `quick`, which is right only where floats round to nearest."""

    def __init__(self, quick: Expr, in_any_mode: Expr) -> None:
        super().__init__(quick.op, quick.type, *quick.arguments)
        self.in_any_mode = in_any_mode


class Winner(Expr):
    """The float `b` if it `wins`, and else `a`. If either is NaN, any NaN will do."""

    def __init__(self, wins: Expr, b: Expr, a: Expr) -> None:
        super().__init__("where", "f32", wins | is_nan(b), b, a)


def without_shortcuts(result: Expr) -> Expr:
    rewritten: dict[Expr, Expr] = {}

    def rewrite(node: Expr) -> Expr:
        if isinstance(node, Shortcut):
            return rewrite(node.in_any_mode)
        if node not in rewritten:
            rewritten[node] = copy(node)
            rewritten[node].arguments = tuple(map(rewrite, node.arguments))
        return rewritten[node]

    return rewrite(result)


def _alike(*operands: Operand) -> list[Expr]:
    types = {x.type for x in operands if isinstance(x, Expr)}
    if len(types) != 1:
        raise TypeError(f"the operands must have one type, not {sorted(types)}")
    (type,) = types
    return [x if isinstance(x, Expr) else Constant(x, type) for x in operands]


def where(condition: Expr, if_true: Operand, if_false: Operand) -> Expr:
    branches = _alike(if_true, if_false)
    return Expr("where", branches[0].type, condition, *branches)


def absolute(x: Expr) -> Expr:
    """Of a float."""
    return Expr("fabs", "f32", x)


def sqrt(x: Expr) -> Expr:
    return Expr("sqrt", "f32", x)


def rsqrt(x: Expr) -> Expr:
    """`1 / sqrt(x)`, which it may be quicker than, and a few ulps from."""
    return Expr("rsqrt", "f32", x)


def exp(x: Expr) -> Expr:
    """Within 3 ulp, down to the subnormals and up to infinity."""
    return Expr("exp", "f32", x)


def exp2(x: Expr) -> Expr:
    """Quicker, and within 3 ulp too. `x` is NaN or at most 127, and a subnormal result may be 0."""
    return Expr("exp2", "f32", x)


def log(x: Expr) -> Expr:
    """Within 3 ulp, of subnormals too."""
    return Expr("log", "f32", x)


def power(x: Expr, y: Expr) -> Expr:
    """Within 16 ulp, with the special cases of C's `pow`."""
    return Expr("pow", "f32", x, y)


def sin(x: Expr) -> Expr:
    """Within 4 ulp however large x is, as `cos`."""
    return Expr("sin", "f32", x)


def cos(x: Expr) -> Expr:
    return Expr("cos", "f32", x)


def multiply_add(a: Operand, b: Operand, c: Operand) -> Expr:
    """`a * b + c` of floats, fused where that is quicker."""
    return Expr("multiply_add", "f32", *_alike(a, b, c))


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """The constant term comes first."""
    total: Expr = Constant(coefficients[-1], "f32")
    for coefficient in reversed(coefficients[:-1]):
        total = multiply_add(total, x, coefficient)
    return total


def minimum(a: Expr, b: Operand) -> Expr:
    """Of integers."""
    return Expr("min", a.type, *_alike(a, b))


def saturate(x: Expr, target: Element, may_be_nan: bool = True) -> Expr:
    """Toward zero, within the limits of an integer dtype; NaN gives 0."""
    if isinstance(x, Input) and x.type != "f32":
        low, high = limits(target.name)
        own_low, own_high = limits(x.element.name)
        if low <= own_low and own_high <= high:
            return x.to(target.register)
    return Saturation(x, target, may_be_nan)


def is_nan(x: Expr) -> Expr:
    return x.differs(x)


def at_least(x: Expr, bound: Operand) -> Expr:
    """NaN stays NaN, as in `at_most` and `clamp`."""
    return where(x < bound, bound, x)


def at_most(x: Expr, bound: Operand) -> Expr:
    return where(x > bound, bound, x)


def clamp(x: Expr, low: Operand, high: Operand) -> Expr:
    return at_most(at_least(x, low), high)
