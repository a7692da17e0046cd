"""The tile kernel that rotates pairs of elements."""

from ..emit.control import either, loop, sweep
from ..emit.memory import AHEAD, LINE, prefetch, store
from ..emit.tile import LANES, Tile
from ..emit.vector import Value, intrinsic


def _rotated(t: Tile, y: Value, x: Value, count: Value | None, a: Value, b: Value) -> tuple[Value, Value]:
    cos, sin = (
        t[name].read(t[name].row(y) + x * t[name].itemsize, LANES, count) for name in ("cosines", "sines")
    )
    return intrinsic("fmuladd", a, cos, -(b * sin)), intrinsic("fmuladd", b, cos, a * sin)


def _read(t: Tile, y: Value, position: Value, lanes: int, count: Value | None) -> Value:
    source = t["source"]
    address = source.row(y) + position * source.itemsize
    if t.stream:
        for line in range(0, lanes * source.itemsize, LINE):
            prefetch(address + (AHEAD + line))
    return source.read(address, lanes, count)


def _write(t: Tile, y: Value, position: Value, values: Value, count: Value | None) -> None:
    output = t["output"]
    address, stored = output.row(y) + position * output.itemsize, t.for_output(values)
    if not t.stream or count is not None:
        store(address, stored, count)
        return
    misalignment = address & (min(LINE, values.lanes * output.itemsize) - 1)
    with either(misalignment.equals(0)) as (aligned, otherwise):
        with aligned:
            store(address, stored, stream=True)
        with otherwise:
            store(address, stored)


def rotate_pairs(t: Tile) -> None:
    gap = t.parameters["gap"]

    def interleaved(x: Value, count: Value | None) -> None:
        elements = None if count is None else count * 2
        both = _read(t, y, x * 2, 2 * LANES, elements)
        a, b = _rotated(t, y, x, count, *(both.shuffle(range(side, 2 * LANES, 2)) for side in (0, 1)))
        _write(t, y, x * 2, a.shuffle([i + side for i in range(LANES) for side in (0, LANES)], b), elements)

    def apart(x: Value, count: Value | None) -> None:
        a, b = _rotated(t, y, x, count, _read(t, y, x, LANES, count), _read(t, y, x + gap, LANES, count))
        _write(t, y, x, a, count)
        _write(t, y, x + gap, b, count)

    with loop(0, t.rows) as y, either(gap.equals(1)) as (then, otherwise):
        with then:
            sweep(0, t.columns, LANES, interleaved)
        with otherwise:
            sweep(0, t.columns, LANES, apart)
