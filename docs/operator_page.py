"""Prints docs/operators.md from the declarations: python docs/operator_page.py > docs/operators.md"""

import inspect
import json
from typing import Literal, get_args, get_origin

from msgspec import NODEFAULT

from opconform.reference import Attribute, Operator
from opconform.reference.dtypes import ANY
from opconform.reference.operators import OPERATORS

INTRODUCTION = """\
# Operators

<!-- Written by docs/operator_page.py; edit the declarations in reference/operators. -->

These are the operators of Samsung ONE's ARMComputeEx, each with one fixed meaning.
[How results are judged](judging.md) gives their accepted ranges.

- Shapes and axes are in numpy's order; Arm Compute Library counts from the innermost axis instead.
  Negative axes count from the end. Images are NHWC.
- Rank is 0 to 6, and extents may be 0. Any tensor may have a start offset and padded rows; its innermost
  axis is contiguous.
- The dtypes are `bool` (a byte, true unless zero, written as 0 or 1), `u8`, `s8`, `u16`, `s16`, `u32`,
  `s32`, `f16`, `f32`, `qasymm8` (u8 codes) and `qasymm8_signed` (s8 codes). The float operands of a case
  share one dtype.
- A quantized tensor has an f32 `scale` within 2^-100 .. 2^100 and a `zero_point` among its codes. Code q
  stands for `(q - zero_point) * scale`.
- An attribute's first value below is its default.
"""


def _attribute(name: str, attribute: Attribute) -> str:
    values = get_args(attribute.type) if get_origin(attribute.type) is Literal else [attribute.default]
    return f"`{name}`" + ("" if values[0] is NODEFAULT else " = " + " or ".join(map(json.dumps, values)))


def _section(operator: Operator) -> str:
    inputs = (
        f"`{name}` ({'any' if types == ANY else ', '.join(types)})" for name, types in operator.inputs.items()
    )
    lines = [f"\n## {operator.name}\n", inspect.getdoc(operator) or "", f"\n- Inputs: {', '.join(inputs)}"]
    if operator.attrs:
        lines.append(f"- Attributes: {'; '.join(_attribute(*item) for item in operator.attrs.items())}")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(INTRODUCTION + "".join(map(_section, OPERATORS.values())), end="")
