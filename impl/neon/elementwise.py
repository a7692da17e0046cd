"""The map kernel and its formulas. Each takes the tile and a vector of every operand."""

from collections.abc import Callable

from opconform.reference.dtypes import FLOAT, INTEGER, QUANTIZED

from .conversions import nearest, quantized, saturated, stored
from .memory import LINE, write_row
from .tile import LANES, RowReader, Tile
from .vector import Value, clamp, intrinsic, where


def _centred(code: Value, zero_point: Value) -> Value:
    return (code.to("s32") - zero_point).to("f32")


def cast(t: Tile, x: Value) -> Value:
    target, source = t.dtypes
    if source in QUANTIZED:
        x = _centred(x, t.ints[1]) * t.floats[1]
    elif source == "bool":
        x = x.differs(0).to("u8")
    if target == "bool":
        return x.differs(0)
    if target in INTEGER:
        return saturated(x, target)
    return x.to("f32") if target in FLOAT else quantized(x.to("f32") * t.floats[0], target, t.ints[0])


def prelu(t: Tile, x: Value, alpha: Value) -> Value:
    if t.dtypes[0] in FLOAT:
        return where(x >= 0, x, x * alpha)
    x, alpha = _centred(x, t.ints[1]), _centred(alpha, t.ints[2])
    return quantized(where(x >= 0, x * t.floats[0], x * alpha * t.floats[1]), t.dtypes[0], t.ints[0])


def rescale(t: Tile, sums: Value, scale: Value, bias: Value) -> Value:
    return clamp(sums.to("f32") * (scale * t.floats[2]) + bias, t.floats[0], t.floats[1])


FORMULAS: dict[str, Callable[..., Value]] = {
    "cast": cast,
    "wrap": lambda t, x: x,
    "scale": lambda t, x, factor: x.to("f32") * factor * t.floats[0],
    "neg": lambda t, x: -x,
    "prelu": prelu,
    "div": lambda t, x, y: x / y,
    "logical_and": lambda t, x, y: x.differs(0) & y.differs(0),
    "logical_or": lambda t, x, y: (x | y).differs(0),
    "logical_not": lambda t, x: x.equals(0),
    "one_hot": lambda t, index, position, on, off: where(index.equals(position), on, off),
    "unordered": lambda t, key, following: key >= following,
    "norm_factor": lambda t, variance, gamma: gamma / intrinsic("sqrt", variance + t.floats[0]),
    "normalize": lambda t, x, mean, factor, beta: (x - mean) * factor + beta,
    "row_scale": lambda t, largest: where(largest.equals(0), 1, largest / 127),
    "quantize": lambda t, x, scale: nearest(x / scale),
    "rescale": rescale,
}


def map_rows(t: Tile) -> None:
    # Streaming is fastest a whole line at a time.
    lanes = LINE // t.sizes[0] if t.stream or t.formula.startswith("logical") else LANES
    with t.each_row() as (output, *addresses):
        operands = [RowReader(t, i, address, lanes) for i, address in enumerate(addresses, 1)]

        def produce(position: Value, count: Value | None) -> Value:
            return stored(FORMULAS[t.formula](t, *(x.read(position, count) for x in operands)), t.dtypes[0])

        write_row(output, t.columns, t.sizes[0], lanes, t.stream, produce)
