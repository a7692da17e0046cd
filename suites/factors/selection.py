"""Factors of select."""

import numpy as np

from opconform.reference.dtypes import FLOAT, Array
from opconform.reference.operators import find

from ..case import Case
from ..sampler import Sampler
from .elementwise import OPERANDS, operand_shapes
from .mixing import movable, runs
from .networks import with_networks
from .shapes import TENSOR, tensor_shape
from .space import Levels, Point, Region, Space
from .tensors import ELEMENT_SIZES, LAYOUTS, case_at, typed


def _selection(op: str, point: Point) -> Case:
    first, second = operand_shapes(point, tensor_shape(point))
    shapes = {name: second if name in point["role"] else first for name in find(op).inputs}
    if scalar := point.member("scalar"):  # as a mask puts one value in place of many
        shapes[scalar] = point.one_of([(), (), (1,)])
    return case_at(point, op, [typed(point, point.member("dtype"))], list(shapes.values()))


def _data(sampler: Sampler) -> dict[str, Array]:
    # In the first launch the condition is 0 or 1, as kernels write it.
    condition = sampler.generic("condition", "random") if sampler.launch else movable(sampler, "condition")
    if sampler.draws.chance(1, 0.6)[0]:  # as masks are, with whole blocks true or false
        kinds = runs(sampler, condition.size, 3).reshape(condition.shape)
        condition = np.choose(kinds, [condition, np.maximum(condition, 1), np.zeros_like(condition)])
    made = {name: np.array(movable(sampler, name)) for name in ("x", "y")}
    for name, values in made.items():
        if values.size == 1 and sampler.draws.chance(1, 0.6)[0]:  # with which a kernel may multiply or add
            fills = [0.0, -0.0, -np.inf, -10000] if sampler.problem[name].dtype in FLOAT else [0]
            values[...] = sampler.draws.choice(1, np.array(fills))[0]
    return {"condition": condition, **made}


_FACTORS: dict[str, Levels] = {
    "dtype": ELEMENT_SIZES,
    "layout": LAYOUTS,
    **TENSOR,
    **OPERANDS,
    # The inputs that have the second operand's shape. The others have the first's.
    "role": {("condition",): 3, ("x",): 1, ("y",): 2, ("x", "y"): 1, ("condition", "y"): 1},
    "scalar": {("", "", "", "", "x", "y"): 1},
}
# A mask over scores or tokens.
_MASKING: dict[str, Levels] = {
    "dtype": {("f32",): 1, ("f16", "bf16"): 1, ("s32", "s64", "u8"): 1},
    "layout": {"dense": 1},
    "shape": {
        ((2, 3, 17, 17), (3, 2, 5, 35)): 1,
        ((2, 4, 16, 16), (2, 2, 8, 64)): 1,
        ((2, 19, 64), (37, 40)): 1,
    },
    "broadcast": OPERANDS["broadcast"],
    "smaller": {"second": 1},
    "role": {("condition",): 1},
    "scalar": {("",): 1, ("x",): 1, ("y",): 1},
}
_GENERAL = Space("select", _FACTORS, _selection, _data, 250)
SPACES = (with_networks(_GENERAL).with_regions(Region(_MASKING, _selection, 4)),)
