"""Faults of broadcasting arithmetic, comparison and selection, and of `clamp` and `leaky_relu`."""

from collections.abc import Callable

import numpy as np

from opconform.reference import Problem
from opconform.reference.dtypes import FLOAT, INDEX, STORAGE, Array
from opconform.reference.operators import find

from ..kernels.device import Body, Call
from ..kernels.methods import Formula, saturate
from . import broadcasts, elementwise, movement, rounding
from .common import ONE_OF_EACH_SIZE
from .damage import flushed_to_zero, integers_through, low_half, through, without_infinity
from .planting import (
    Condition,
    Faults,
    correct,
    dtypes_of,
    each,
    each_part,
    mapping,
    reading,
    with_attr,
    with_method,
)
from .products import activation_faults

_OPERATIONS = {"add": np.add, "sub": np.subtract, "mul": np.multiply}
_OPPOSITES = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "ne": "eq"}
_NEIGHBOURS = {"lt": "le", "le": "lt", "gt": "ge", "ge": "gt", "eq": "le", "ne": "gt"}


def _computing(wrong: Callable[..., Array]) -> Body:
    """`wrong` gets the right formula and the real operands."""
    return with_method(evaluate=wrong)


def _has(name: str, value: object) -> Condition:
    return lambda p: p.attrs[name] == value


def _reading_both(change: Callable[[Array], Array]) -> Body:
    return reading("x", change, then=reading("y", change))


def _narrow_integers() -> Faults:
    yield from each_part(["s64"], "bits lost", "the operands' high halves", _reading_both(low_half))
    for dtype, storage in (("s32", "f4"), ("s64", "f8")):
        yield from each_part(
            [dtype], "bits lost", "integers become floats", _reading_both(integers_through(storage))
        )


def _swapped_operands(op: str) -> Faults:
    """A kernel that puts the broadcast operand second must remember that it did."""

    def swapped(call: Call) -> None:
        call.x = {"x": call.x["y"], "y": call.x["x"]}
        correct(call)

    yield from each(
        dtypes_of(op), "swapped operands", "if x is smaller", swapped, lambda p: p["x"].size < p["y"].size
    )
    yield from each(["f32"], "swapped operands", "if x is a scalar", swapped, lambda p: p["x"].rank == 0)


def _activated(op: str) -> Faults:
    def saturating(call: Call) -> None:
        exact = _OPERATIONS[op](call.x["x"].astype("f8"), call.x["y"])
        (right,) = call.results()
        call.write(
            [np.where(np.abs(exact) > np.iinfo(right.dtype).max, saturate(exact, call.p["x"].dtype), right)]
        )

    def broadcasts_and_activates(p: Problem) -> bool:
        return p["x"].shape != p["y"].shape and p.attrs["activation"] != "none"

    skipped = with_attr("activation", lambda activation: "none")
    yield from activation_faults(op)
    yield from each(
        dtypes_of(op), "attribute", "no activation if it broadcasts", skipped, broadcasts_and_activates
    )
    yield from _narrow_integers()
    yield from each_part(["s64"], "bits lost", "the result's high half", mapping(low_half))
    yield from each_part(INDEX, "wraps", "it saturates instead", saturating, _has("activation", "none"))


def _extreme(op: str) -> Faults:
    """As x86's instructions, which give the second operand if either is NaN."""
    only_x = _computing(lambda right, x, y: np.where(np.isnan(x), y, right(x, y)))
    only_y = _computing(lambda right, x, y: np.where(np.isnan(y), x, right(x, y)))
    yield from each_part(FLOAT, "NaN dropped", "in x", only_x)
    yield from each_part(FLOAT, "NaN dropped", "in y", only_y)


def _squared_difference(op: str) -> Faults:
    def expanded(right: Formula, x: Array, y: Array) -> Array:
        result = x * x - 2 * x * y + y * y
        return np.where(np.isfinite(result), result, right(x, y))

    def rounding_to(dtype: str) -> Body:
        return _computing(lambda right, x, y: through(dtype)(x - y) ** 2)

    yield from each_part(["f32"], "cancellation", "the square is multiplied out", _computing(expanded))
    for dtype in ("f16", "bf16"):
        yield from each_part([dtype], "rounds twice", "", rounding_to(dtype))


def _pow(op: str) -> Faults:
    def through_log(right: Formula, x: Array, y: Array) -> Array:
        return np.where((x > 0) & (x != 1) & (y != 0), np.exp(y * np.log(x)), right(x, y))

    special: dict[str, Callable[[Formula, Array, Array], Array]] = {
        "a negative base gives NaN": lambda right, x, y: np.where(x < 0, np.nan, right(x, y)),
        "an odd power loses its sign": lambda right, x, y: np.abs(right(x, y)),
        "a negative base has roots": lambda right, x, y: right(np.where(y % 1 > 0, np.abs(x), x), y),
        "0^0 is NaN": lambda right, x, y: np.where((x == 0) & (y == 0), np.nan, right(x, y)),
        "1^NaN is NaN": lambda right, x, y: np.where(np.isnan(y), np.nan, right(x, y)),
        "NaN^0 is NaN": lambda right, x, y: np.where(np.isnan(x), np.nan, right(x, y)),
    }
    by_root = _computing(lambda right, x, y: np.where(y == 0.5, np.sqrt(x), right(x, y)))
    for detail, wrong in special.items():
        yield from each_part(FLOAT, "special value", detail, _computing(wrong))
    yield from each_part(["f32"], "crude approximation", "exp(y * log(x)) in f32", _computing(through_log))
    yield from each(
        ["f32"], "short cut", "a square root for a scalar 0.5", by_root, lambda p: p["y"].rank == 0
    )


def _compare(op: str) -> Faults:
    def of_difference(call: Call) -> None:
        call.x = {"x": np.asarray(call.x["x"] - call.x["y"]), "y": np.zeros_like(call.x["y"])}
        correct(call)

    def negating(call: Call) -> None:
        with_attr("relation", _OPPOSITES.get)(call)
        call.outputs[0] ^= 1

    for relation, neighbour in _NEIGHBOURS.items():
        chosen, mixed_up = _has("relation", relation), with_attr("relation", _NEIGHBOURS.get)
        yield from each_part(
            dtypes_of(op), "attribute", f"{relation} is taken for {neighbour}", mixed_up, chosen
        )
        if relation not in ("eq", "ne"):
            yield from each_part(FLOAT, "NaN dropped", f"{relation} negates its opposite", negating, chosen)
    unequal_zeros = _computing(lambda right, x, y: right(x, y) & (np.signbit(x) == np.signbit(y)))
    yield from each_part(FLOAT, "special value", "-0 is not 0", unequal_zeros, _has("relation", "eq"))
    yield from each_part(dtypes_of(op), "short cut", "the difference is compared with 0", of_difference)
    yield from each(FLOAT, "bits lost", "subnormal operands", _reading_both(flushed_to_zero))
    yield from each(["f32"], "f16 intermediate", "the operands", _reading_both(through("f16")))
    yield from _narrow_integers()
    yield from each_part(dtypes_of(op), "true is 255", "", mapping(lambda values: values * 255))


def _select(op: str) -> Faults:
    def blending(call: Call) -> None:
        weight = (call.x["condition"] != 0).astype("f4")
        call.write([weight * call.x["x"] + (1 - weight) * call.x["y"]])

    dtypes = dtypes_of(op, ONE_OF_EACH_SIZE)
    yield from movement.lost_bits()
    yield from each_part(FLOAT, "short cut", "the two are weighted and added", blending)
    yield from each_part(dtypes, "bool misread", "by its lowest bit", reading("condition", lambda c: c & 1))
    yield from each_part(
        dtypes, "bool misread", "as signed", reading("condition", lambda c: c.view("i1") > 0)
    )


def _rounded_attribute(name: str, dtype: str) -> Body:
    return with_attr(name, lambda value: float(np.array(value).astype(STORAGE[dtype])))


def _clamp(op: str) -> Faults:
    def nan_as(value: float) -> Body:
        return reading("input", lambda values: np.where(np.isnan(values), value, values))

    def ignoring(name: str, default: float) -> Body:
        return with_attr(name, lambda bound: default)

    for name, default in (("low", -np.inf), ("high", np.inf)):
        yield from each_part(FLOAT, "attribute", f"{name} is ignored", ignoring(name, default))
        yield from each_part(FLOAT, "NaN dropped", f"gives {name}", nan_as(default))
        yield from each(["f32"], "f16 intermediate", name, _rounded_attribute(name, "f16"))
    yield from each(FLOAT, "attribute", "an open end is finite", reading("input", without_infinity))
    yield from each(FLOAT, "attribute", "a positive low is 0", with_attr("low", lambda low: min(low, 0)))
    yield from rounding.bf16_arithmetic(op)


def _leaky_relu(op: str) -> Faults:
    greater = _computing(lambda right, x: np.maximum(x, np.where(x < 0, right(x), -right(-x))))
    yield from each_part(FLOAT, "short cut", "the greater of x and alpha * x", greater)
    yield from each(FLOAT, "attribute", "alpha is ignored", with_attr("alpha", lambda alpha: 0.01))
    yield from each(FLOAT, "attribute", "alpha loses its sign", with_attr("alpha", abs))
    for dtype in ("f16", "bf16"):
        yield from each([dtype], "rounds twice", "alpha first", _rounded_attribute("alpha", dtype))


_OWN: dict[str, Callable[[str], Faults]] = {
    **dict.fromkeys(_OPERATIONS, _activated),
    "minimum": _extreme,
    "maximum": _extreme,
    "squared_difference": _squared_difference,
    "pow": _pow,
    "compare": _compare,
    "select": _select,
    "clamp": _clamp,
    "leaky_relu": _leaky_relu,
}


def faults(op: str) -> Faults:
    yield from _OWN[op](op)
    dtypes = dtypes_of(op, ONE_OF_EACH_SIZE) if op == "select" else dtypes_of(op)
    if op in ("select", "compare"):  # they round nothing
        for name in find(op).inputs:
            yield from elementwise.broadcast_operand(name, dtypes)
    else:
        yield from elementwise.faults(op)
    if "x" in find(op).inputs:
        yield from broadcasts.faults(op, dtypes)
    if op in ("sub", "pow", "compare"):
        yield from _swapped_operands(op)
