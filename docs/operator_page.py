"""Prints docs/operators.md from the declarations: python docs/operator_page.py > docs/operators.md"""

import inspect
import json

from msgspec import NODEFAULT

from opconform.reference import Attribute, Operator
from opconform.reference.dtypes import ANY
from opconform.reference.operators import OPERATORS

INTRODUCTION = """\
# Operators

<!-- Written by docs/operator_page.py; edit the declarations in reference/operators. -->

These are the operators of Samsung ONE's ARMComputeEx and of real float networks, each with one fixed meaning.
[How results are judged](judging.md) gives their accepted ranges.

- Shapes and axes are in numpy's order; Arm Compute Library counts from the innermost axis instead.
  Negative axes count from the end. Images are NHWC.
- Rank is 0 to 6, and extents may be 0. Any tensor may have a start offset and padded rows; its innermost
  axis is contiguous.
- The dtypes are `bool` (a byte, true unless zero, written as 0 or 1), `u8`, `s8`, `u16`, `s16`, `u32`,
  `s32`, `s64`, `f16`, `bf16`, `f32`, `qasymm8` (u8 codes) and `qasymm8_signed` (s8 codes). The float
  operands of a case share one dtype.
- A quantized tensor has an f32 `scale` within 2^-100 .. 2^100 and a `zero_point` among its codes. Code q
  stands for `(q - zero_point) * scale`. An input with scales by channel has a list of them along its
  `quantized_axis`, and may have a list of zero points. Only such a scale may be 0, for a dead channel.
- An operator has one output, `output`, unless others are named. By default it has the data's dtype.
- An attribute's first value below is its default. A real one, such as `epsilon` or `scale`, counts as f32.
"""


def _attribute(name: str, attribute: Attribute) -> str:
    values = attribute.choices or [attribute.default]
    return f"`{name}`" + ("" if values[0] is NODEFAULT else " = " + " or ".join(map(json.dumps, values)))


def _input(operator: Operator, name: str) -> str:
    dtypes = operator.inputs[name]
    facts = ["any" if dtypes == ANY else ", ".join(dtypes)]
    if name in operator.optional_inputs:
        facts.append("optional")
    if name in operator.per_channel_inputs:
        facts.append("may have scales by channel")
    return f"`{name}` ({'; '.join(facts)})"


def _section(operator: Operator) -> str:
    inputs = (_input(operator, name) for name in operator.inputs)
    lines = [f"\n## {operator.name}\n", inspect.getdoc(operator) or "", f"\n- Inputs: {', '.join(inputs)}"]
    if operator.attrs:
        lines.append(f"- Attributes: {'; '.join(_attribute(*item) for item in operator.attrs.items())}")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(INTRODUCTION + "".join(map(_section, OPERATORS.values())), end="")
