"""Binary operators with a scalar operand, for whose value a kernel may have a short cut."""

from functools import partial

from msgspec import structs

from opconform.reference.dtypes import FLOAT, limits

from ..case import Case
from .elementwise_data import UNUSUAL
from .space import Builder, Levels, Point, Region, Space

_VALUES: Levels = {
    (0.0, 0.0, -0.0): 1,
    (1.0,): 1,
    (-1.0,): 1,
    (2.0,): 1,
    (0.5,): 1,
    (-0.5,): 1,
    (3.0,): 1,
    (4.0, 8.0, 256.0): 1,
    (0.25, 0.125, 0.125, 2.0**-8): 1,
    (-2.0, -4.0): 1,
    (-3.0, -5.0, -7.0): 1,
    (5.0, 6.0, 7.0, 10.0, 255.0, 10000.0): 1,
    (1.5, 1.702, 0.1, 1 / 3, -1.3, 1e-5): 1,
    ("inf", "-inf", "nan"): 1,
}
_SHAPES: Levels = {((1031,), (11, 67), (2, 9, 47), (1, 5, 7, 23)): 1, ((1024,), (2, 6, 64), (1, 6, 8, 16)): 1}


def _literal(value: float | str, dtype: str) -> float | str:
    """An integer type gets one of its limits for what it cannot hold."""
    if dtype in FLOAT:
        return value
    low, high = limits(dtype)
    return int(value) if float(value).is_integer() and low <= float(value) <= high else high


def _case(build: Builder, op: str, point: Point) -> Case:
    case = build(op, point)
    name = "y" if point["smaller"] == "second" else "x"
    value = _literal(point.member("value"), case.inputs[name].dtype or "")
    inputs = case.inputs | {name: structs.replace(case.inputs[name], values=(value,))}
    return structs.replace(case, name=f"{case.name}/{name}={value}", inputs=inputs)


def with_constants(space: Space) -> Space:
    """The other operand has unusual values in the first launch too, where the scalar has its given one."""
    factors: dict[str, Levels] = {
        "dtype": space.factors["dtype"],
        "attributes": space.factors["attributes"],
        "smaller": {"second": 2, "first": 1},
        "value": _VALUES,
        "shape": _SHAPES,
        "broadcast": {"scalar": 1},
        "layout": {"dense": 1},
        "data": {UNUSUAL: 1},
    }
    return space.with_regions(Region(factors, partial(_case, space.build), 3, name="constants"))
