"""Element-wise operators. For a unary or binary one, a formula of its name is all that both backends need."""

from opconform.reference.operators import BUILT_IN

from ..few_channels import map_by_channel
from ..ir.elements import Element
from ..ir.encodings import centered, code_of
from ..ir.expression import LOG2_E, Expr, Input, Parameter, absolute, exp2, minimum, where
from ..ir.formula import FORMULAS, formula, typed_formula
from ..ir.program import Lowering, Program


@formula
def neg(x: Expr) -> Expr:
    return -x


@formula
def abs_(x: Expr) -> Expr:
    return absolute(x)


def logistic(x: Expr) -> Expr:
    small = exp2(absolute(x) * -LOG2_E)  # it cannot overflow
    return where(x < 0, small, 1) / (1 + small)


@formula
def sigmoid(x: Expr) -> Expr:
    return logistic(x)


@formula
def div(x: Expr, y: Expr) -> Expr:
    return x / y


@formula
def logical_and(x: Expr, y: Expr) -> Expr:
    return minimum(minimum(x, y), 1)


@formula
def logical_or(x: Expr, y: Expr) -> Expr:
    return minimum(x | y, 1)


@formula
def logical_not(x: Expr) -> Expr:
    return minimum(x, 1) ^ 1  # not a comparison, which Oclgrind 21.10 turns into 255 in optimised code


@typed_formula
def prelu(output: Element, x: Input, alpha: Input) -> Expr:
    if output.kind == "float":
        return where(x >= 0, x, x * alpha)
    steps = centered(x)
    positive = steps * Parameter("positive_factor")
    negative = steps * centered(alpha) * Parameter("negative_factor")
    return code_of(where(steps >= 0, positive, negative), output)


def _prelu(p: Program) -> None:
    output_scale, scale, alpha_scale = (
        p.problem[name].quantization[0] for name in ("output", "input", "alpha")
    )
    ratio = scale / output_scale
    factors = {"positive_factor": ratio, "negative_factor": ratio * alpha_scale}
    parameters = factors | p.quantization("input", "alpha")
    map_by_channel(p, prelu, p["output"], p["input"], p["alpha"], **parameters)


def by_formula(p: Program) -> None:
    """The formula can read each numeric attribute as a `Parameter` of the same name."""
    names = BUILT_IN[p.problem.op].inputs
    inputs = (p[name] for name in names)
    map_by_channel(p, FORMULAS[p.problem.op], p["output"], *inputs, **p.attrs, **p.quantization(*names))


LOWERINGS: dict[str, Lowering] = {
    name: by_formula
    for name, operator in BUILT_IN.items()
    if operator.family == "elementwise" and name in FORMULAS
}
LOWERINGS["prelu"] = _prelu
