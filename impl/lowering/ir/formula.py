"""The arithmetic of maps and reductions, written once for both backends."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import ClassVar, NamedTuple

from .elements import ELEMENTS, Element
from .encodings import dequantized, quantized
from .expression import Constant, Expr, Input, Variable

FORMULAS: dict[str, "Formula"] = {}


@dataclass(frozen=True, eq=False)
class Formula:
    """What a map computes from one element of each input. Its name is part of its kernels' names."""

    name: str
    build: Callable[..., Expr]  # from the output's `Element` and an `Input` for each input
    # These two spare a kernel the code that it would never run.
    scalar_inputs: int = 0  # how many of the last inputs are always one element
    one_row: bool = False  # whether the output always has one axis

    def __post_init__(self) -> None:
        if FORMULAS.setdefault(self.name, self) is not self:
            raise ValueError(f"two formulas are named {self.name}")


def typed_formula(build: Callable[..., Expr]) -> Formula:
    """Decorates a function of the output's `Element` and the inputs, whose codes it sees as they are."""
    return Formula(build.__name__, build)


def formula(function: Callable[..., Expr], *, scalar_inputs: int = 0, one_row: bool = False) -> Formula:
    """Decorates a function of numbers: quantized inputs are dequantized for it, and its result is quantized.

    A trailing underscore, as in `abs_`, is no part of the name.
    """

    def build(output: Element, *inputs: Input) -> Expr:
        result = function(*map(dequantized, inputs))
        return quantized(result, output) if output.kind == "quantized" else result

    return Formula(function.__name__.removesuffix("_"), build, scalar_inputs, one_row)


def formula_with(
    *, scalar_inputs: int = 0, one_row: bool = False
) -> Callable[[Callable[..., Expr]], Formula]:
    return partial(formula, scalar_inputs=scalar_inputs, one_row=one_row)


@cache
def input_names(count: int) -> tuple[str, ...]:
    """The operands of a map, after its output."""
    return tuple(f"input{i}" for i in range(count))


@cache
def map_expression(formula: Formula, dtypes: tuple[str, ...]) -> Expr:
    """`dtypes` are the output's and then the inputs'."""
    output, *inputs = (ELEMENTS[dtype] for dtype in dtypes)
    result = formula.build(output, *map(Input, input_names(len(inputs)), inputs))
    return result.to(output.register)


def needs_rounding(x: Expr, output: Element) -> bool:
    """Whether the result can lie between two values of a float output."""
    if isinstance(x, Input):
        is_byte = x.element.itemsize == 1 and x.element.kind != "float"
        return not is_byte and x.element != output
    if x.op in ("negate", "fabs", "convert"):
        return needs_rounding(x.arguments[0], output)
    return x.op not in ("==", "!=", "<", "<=", ">", ">=")


class Reduction:
    """A term for each element, a way to combine two totals, and a last step from the total to the output."""

    name: ClassVar[str]
    selects: ClassVar[bool] = False  # the total is one of the terms, so a term may be taken twice
    uses_positions: ClassVar[bool] = False  # `extra` is then the position at which the chunk starts
    rows_only: ClassVar[bool] = False  # it is not worth a kernel for columns

    def total_type(self, source: Element) -> str:
        return source.register

    def identity(self, total_type: str) -> float:
        raise NotImplementedError

    def term(self, x: Input, extra: Expr | None, position: Expr) -> Expr:
        """`extra` is the same along the depth, and `position` counts along it."""
        return x

    def combine(self, a: Expr, b: Expr) -> Expr:
        raise NotImplementedError

    def finish(self, total: Expr, output: Element) -> Expr:
        return total

    def partial_dtype(self, source: Element) -> str:
        """In which one pass hands its totals to the next."""
        return source.register

    def next_pass(self) -> "Reduction":
        """What reduces those totals."""
        return self


class ReductionExpressions(NamedTuple):
    identity: Constant
    term: Expr  # of x, extra and position
    combine: Expr  # of a and b
    finish: Expr  # of total


@cache
def reduction_expressions(reduction: Reduction, dtypes: tuple[str, ...]) -> ReductionExpressions:
    """`dtypes` are the output's, the source's, and the extra operand's if there is one."""
    output, source, *others = (ELEMENTS[dtype] for dtype in dtypes)
    extra = Input("extra", others[0]) if others else None
    total = reduction.total_type(source)
    return ReductionExpressions(
        Constant(reduction.identity(total), total),
        reduction.term(Input("x", source), extra, Variable("position", "u32")).to(total),
        reduction.combine(Variable("a", total), Variable("b", total)),
        reduction.finish(Variable("total", total), output).to(output.register),
    )
