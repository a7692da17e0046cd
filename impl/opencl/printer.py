"""Prints the expressions of `lowering` as OpenCL C, around the known faults of drivers.

`n` is a vector's number of lanes, or "" for a scalar, so that it can be appended to a name. Infix operators
have a space on each side, by which the self-test finds them.
"""

import math
from collections import Counter
from typing import Literal

from opconform.reference.dtypes import limits

from ..lowering.ir.elements import bit_width
from ..lowering.ir.expression import (
    MASK,
    Constant,
    Expr,
    Input,
    Parameter,
    Saturation,
    Variable,
    without_shortcuts,
)

Lanes = int | Literal[""]
C_TYPES = {
    "u8": "uchar",
    "s8": "char",
    "u16": "ushort",
    "s16": "short",
    "u32": "uint",
    "s32": "int",
    "u64": "ulong",
    "s64": "long",
    "f32": "float",
}
_BUILT_INS = ("fabs", "sqrt", "exp", "exp2", "log", "pow", "sin", "cos", "min")
_ON_MASKS = {"&": "&&", "|": "||", "^": "!="}


def literal(value: float, type: str) -> str:
    if type == "f32":
        if math.isinf(value):
            return "INFINITY" if value > 0 else "-INFINITY"
        return f"{float(value)!r}f"
    if value == -(1 << (bit_width(type) - 1)):  # C would negate a number that does not fit
        return f"{C_TYPES[type].upper()}_MIN"
    digits = f"0x{value:X}" if value > 0xFFF else str(value)
    return digits + {"s32": "", "u32": "u", "s64": "L", "u64": "UL"}[type]


def _machine_type(node: Expr) -> str:
    """A vector of masks has lanes as wide as what was compared."""
    if node.type != MASK:
        return node.type
    return f"s{bit_width(_machine_type(node.arguments[0]))}"


class _Body:
    """The statements that compute one expression."""

    def __init__(self, result: Expr, n: Lanes) -> None:
        self._result = result
        self._n = n
        self._uses = Counter(argument for node in result.nodes() for argument in node.arguments)
        self._names: dict[Expr, str] = {}
        self.statements: list[str] = []
        self.statements.append(f"return {self._value(result)};")

    def _type(self, node: Expr, machine_type: str = "") -> str:
        """The node's type, or another with its number of lanes."""
        return f"{C_TYPES[machine_type or _machine_type(node)]}{self._n if node.varies else ''}"

    def _declare(self, like: Expr, text: str) -> str:
        name = f"t{len(self.statements)}"
        self.statements.append(f"const {self._type(like)} {name} = {text};")
        return name

    def _named(self, node: Expr) -> str:
        if not node.arguments:
            return self._text(node)
        if node not in self._names:
            self._names[node] = self._declare(node, self._text(node))
        return self._names[node]

    def _value(self, node: Expr) -> str:
        return self._named(node) if self._uses[node] > 1 else self._text(node)

    def _operand(self, node: Expr) -> str:
        text = self._value(node)
        return f"({text})" if " " in text else text

    def _vector(self, node: Expr, like: Expr) -> str:
        """With the lanes of `like`."""
        if self._n and like.varies and not node.varies:
            return f"({self._type(like, node.type)}){self._operand(node)}"
        return self._value(node)

    def _mask(self, mask: Expr, bits: int) -> str:
        """As an operand whose lanes have so many bits."""
        if self._n and mask.varies and bit_width(_machine_type(mask)) != bits:
            return f"convert_{self._type(mask, f's{bits}')}({self._value(mask)})"
        return self._operand(mask)

    def _text(self, node: Expr) -> str:
        match node:
            case Constant():
                return literal(node.value, node.type)
            case Variable() | Parameter():
                return node.name
            case Saturation():
                return self._saturation(node)
            case Expr(op="convert"):
                return self._conversion(node)
            case Expr(op="view", arguments=[x]):
                return f"as_{self._type(node)}({self._value(x)})"
            case Expr(op="negate"):
                return self._negation(node)
            case Expr(op="invert", arguments=[x]):
                return f"!{self._operand(x)}" if x.type == MASK else f"~{self._operand(x)}"
            case Expr(op="where"):
                return self._selection(node)
            case Expr(op="multiply_add", arguments=[a, b, c]):  # within one statement, it may be fused
                return f"{self._operand(a)} * {self._operand(b)} + {self._operand(c)}"
            case Expr(op="sin" | "cos") if self._n and node.varies:
                return self._periodic(node)
            case Expr(op="rsqrt", arguments=[x]):
                return f"1.0f / sqrt({self._value(x)})"
            case Expr(op=name) if name in _BUILT_INS:
                # Oclgrind 21.10 gets the min of a vector and a scalar wrong, so all arguments are vectors.
                return f"{name}({', '.join(self._vector(x, node) for x in node.arguments)})"
            case Expr(op=symbol, arguments=[left, right]) if left.type == MASK:
                bits = bit_width(_machine_type(left))
                return f"{self._operand(left)} {_ON_MASKS[symbol]} {self._mask(right, bits)}"
        left, right = node.arguments
        return f"{self._operand(left)} {node.op} {self._operand(right)}"

    def _selection(self, node: Expr) -> str:
        """Both values are computed first, so that scalar code has no branch either."""
        condition, if_true, if_false = node.arguments
        mask = self._mask(condition, bit_width(node.type))
        if self._n and condition.varies and bit_width(_machine_type(condition)) < bit_width(node.type):
            # rusticl 22.3 loses the sign of a mask that was widened to 64 bits, but keeps its bits.
            first, second = self._vector(if_true, node), self._vector(if_false, node)
            return f"bitselect({second}, {first}, as_{self._type(node)}({mask}))"
        first, second = self._named(if_true), self._named(if_false)
        if not (if_true.varies or if_false.varies):  # a vector condition needs at least one vector
            second = self._vector(if_false, node)
        return f"{mask} ? {first} : {second}"

    def _periodic(self, node: Expr) -> str:
        """If one lane is huge, PoCL reduces all by a method that is wrong for small ones, so they part."""
        x = self._named(node.arguments[0])
        is_huge = f"fabs({x}) >= {literal(2**23, 'f32')}"
        others = self._declare(node, f"{node.op}({is_huge} ? 0.0f : {x})")
        return f"any({is_huge}) ? ({is_huge} ? {node.op}({x}) : {others}) : {others}"

    def _negation(self, node: Expr) -> str:
        """In unsigned bits: integers then wrap, and a float's zero or subnormal keeps all but its sign."""
        unsigned = "ulong" if node.type == "s64" else "uint"
        bits = f"as_{unsigned}{self._n if node.varies else ''}({self._value(node.arguments[0])})"
        negated = f"{bits} ^ 0x80000000" if node.type == "f32" else f"0u - {bits}"
        return f"as_{self._type(node)}({negated})"

    def _conversion(self, node: Expr) -> str:
        (x,) = node.arguments
        if x.type == MASK:
            bit = f"{self._operand(x)} & 1"  # true is 1 in a scalar, but -1 in a vector
            return bit if _machine_type(x) == node.type else f"convert_{self._type(node)}({bit})"
        if node.type != "f32":
            verb = "as" if bit_width(x.type) == bit_width(node.type) else "convert"
            return f"{verb}_{self._type(node)}({self._value(x)})"
        if not x.varies:
            return f"(float){self._operand(x)}"
        # To nearest is the default. It is spelt out where it decides the result, for the self-test to change.
        decides = node is self._result and isinstance(x, Input) and x.element.itemsize >= 4
        return f"convert_{self._type(node)}{'_rte' if decides else ''}({self._value(x)})"

    def _saturation(self, node: Saturation) -> str:
        (source,) = node.arguments
        x = self._named(source)
        stored, register = self._type(node, node.target.stored), self._type(node)
        if source.type != "f32":
            narrow = f"convert_{stored}_sat({x})"
            return narrow if stored == register else f"convert_{register}({narrow})"
        if stored == register:
            # PoCL 3.0 does not turn NaN into 0 by itself.
            number = f"{x} == {x} ? {x} : 0.0f" if node.may_be_nan else x
            return f"convert_{stored}_sat({number})"
        low, high = limits(node.target.name)
        floor, ceiling = literal(low, "f32"), literal(high, "f32")
        # NaN fails the first comparison, as what is too low does.
        otherwise = (
            f"({x} == {x} ? {floor} : ({self._type(source)})0.0f)" if low and node.may_be_nan else floor
        )
        raised = self._declare(source, f"{x} > {floor} ? {x} : {otherwise}")
        return f"convert_{register}_rtz({raised} > {ceiling} ? {ceiling} : {raised})"


class Function:
    """An expression as a C function of the variables that it reads, by alphabet, and its parameters."""

    def __init__(self, name: str, result: Expr) -> None:
        self._name = name
        self._result = result
        nodes = result.nodes()
        self._variables = dict(sorted((x.name, x.type) for x in nodes if isinstance(x, Variable)))
        self._parameters = {x.name: x.type for x in nodes if isinstance(x, Parameter)}

    @property
    def needs_int64(self) -> bool:
        """A parameter does not count, since it is packed in the width that the device has."""
        values = (node for node in self._result.nodes() if not isinstance(node, Parameter))
        return any(node.type in ("s64", "u64") for node in values)

    def in_any_rounding_mode(self) -> "Function":
        return Function(self._name, without_shortcuts(self._result))

    def body(self, n: Lanes) -> str:
        return "\n".join(f"    {statement}" for statement in _Body(self._result, n).statements)

    def define(self, n: Lanes) -> str:
        arguments = [f"{C_TYPES[type]}{n} {name}" for name, type in self._variables.items()]
        arguments += [f"{C_TYPES[type]} {name}" for name, type in self._parameters.items()]
        head = f"{C_TYPES[self._result.type]}{n} {self._name}{n}({', '.join(arguments)})"
        return f"{head} {{\n{self.body(n)}\n}}\n"

    def call(self, n: Lanes, **variables: str) -> str:
        """From a kernel that has begun with `read_parameters` of `common.cl`."""
        arguments = [variables[name] for name in self._variables]
        arguments += [f"{name}_parameter" for name in self._parameters]
        return f"{self._name}{n}({', '.join(arguments)})"
