"""The tile kernel of depthwise convolutions, which keeps a block of pixels and filters in registers."""

from functools import reduce
from itertools import product
from operator import and_

from ...lowering.ir.primitives import LONGEST_CHAIN
from ...lowering.ir.sliding import BIAS
from ..emit.control import Variable, either, loop, when
from ..emit.dots import add_product
from ..emit.memory import AHEAD, load, prefetch, stack, store
from ..emit.tile import LANES, Tile
from ..emit.vector import Value, at_most, clamp, constant, intrinsic, where
from .sliding import Window, extents, filter_field, for_byte_output

PIXELS = 4  # that share each load of a depthwise convolution's weights


class _Taps:
    """Where the taps that lie in the image are, in a window and in the weights. One flat loop over this list
    costs far less than two short ones over rows and columns."""

    def __init__(self, t: Tile) -> None:
        self._t = t
        self._pairs = stack(16 * LONGEST_CHAIN)
        self._bounds = Variable(constant(-1))
        self.count = Variable(constant(0))

    def list_for(self, window: Window) -> None:
        t, (_, width, _) = self._t, extents(self._t)
        with when(window.bounds.differs(self._bounds.get())):
            self._bounds.set(window.bounds)
            self.count.set(constant(0))
            with loop(window.top, window.bottom) as i, loop(window.left, window.right) as j:
                pair = self._pairs + self.count.get() * 16
                store(pair, i * t.parameters["row_step"] + j * t.parameters["column_step"])
                store(pair + 8, t["weights"].address + (i * width + j) * t["weights"].depth_stride)
                self.count.set(self.count.get() + 1)

    def __getitem__(self, number: Value) -> tuple[Value, Value]:
        """The bytes from the window's corner, and the address of the weights."""
        return load(self._pairs + number * 16, "s64"), load(self._pairs + number * 16 + 8, "s64")


def _weigh_floats(
    t: Tile, taps: _Taps, starts: list[Value], x: Value, lanes: int, count: Value | None
) -> list[Value]:
    totals = [Variable(load(t["bias"].address + x * 4, "f32", lanes)) for _ in starts]
    with loop(0, taps.count.get()) as number:
        tap, weights = taps[number]
        right = load(weights + x * 4, "f32", lanes)
        for start, total in zip(starts, totals, strict=True):
            total.set(intrinsic("fmuladd", t["source"].read(start + tap, lanes, count), right, total.get()))
    return [clamp(total.get(), t.parameters["low"], t.parameters["high"]) for total in totals]


def _weigh_bytes(
    t: Tile, taps: _Taps, starts: list[Value], x: Value, lanes: int, count: Value | None
) -> list[Value]:
    """The image's zero point is taken off at the end, for as many weights as met the image."""
    weight_sum, *totals = (Variable(constant(0, "s32", lanes)) for _ in range(len(starts) + 1))
    with loop(0, taps.count.get()) as number:
        tap, weights = taps[number]
        right = load(weights + x * 4, "s32", lanes)
        weight_sum.set(weight_sum.get() + right)
        for start, total in zip(starts, totals, strict=True):
            total.set(add_product(total.get(), t["source"].read(start + tap, lanes, count), right))
    bias = filter_field(t, BIAS, x, lanes) - weight_sum.get() * t.parameters["zero_point"]
    return [for_byte_output(t, total.get() + bias, x) for total in totals]


def _weigh(t: Tile, taps: _Taps, pixels: list[Value]) -> None:
    """All channels of pixels whose windows have the same taps in the image."""
    source, corners = t["source"], [Window(t, pixel).corner for pixel in pixels]
    height, width, _ = extents(t)
    row_step, column_step = t.parameters["row_step"], t.parameters["column_step"]
    last_tap = (height - 1) * row_step + (width - 1) * column_step
    is_strided = corners[-1] - corners[0] > column_step * (len(pixels) - 1)

    def channels(x: Value, lanes: int, count: Value | None = None) -> None:
        starts = [corner + x * source.itemsize for corner in corners]
        # Only the last taps of a window meet pixels that no window has read before.
        for start in starts:
            prefetch(start + last_tap + AHEAD)
        with when(is_strided):
            for start, back in product(starts, (column_step, row_step, row_step + column_step)):
                prefetch(start + last_tap - back + AHEAD)
        weigh = _weigh_floats if source.element.kind == "float" else _weigh_bytes
        for pixel, results in zip(pixels, weigh(t, taps, starts, x, lanes, count), strict=True):
            store(t["output"].row(pixel) + x * t["output"].itemsize, t.for_output(results), count)

    half, whole = LANES // 2, t.columns & -LANES
    with loop(0, whole, LANES) as x:
        channels(x, LANES)
    with either(t.columns >= half) as (overlapping, masked):
        with overlapping, loop(whole, t.columns, half) as x:  # which costs less than a mask
            channels(at_most(x, t.columns - half), half)
        with masked:
            channels(constant(0), half, t.columns)


def depthwise(t: Tile) -> None:
    taps, done = _Taps(t), Variable(constant(0))
    with loop(0, t.rows) as y, when(y.equals(done.get())):
        pixels = [at_most(y + i, t.rows - 1) for i in range(PIXELS)]
        first, *others = (Window(t, pixel) for pixel in pixels)
        are_alike = reduce(and_, (first.bounds.equals(other.bounds) for other in others))
        taps.list_for(first)
        done.set(y + where(are_alike, PIXELS, 1))
        with either(are_alike) as (together, alone):
            with together:
                _weigh(t, taps, pixels)
            with alone:
                _weigh(t, taps, [y])
