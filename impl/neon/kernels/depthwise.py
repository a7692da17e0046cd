"""The tile kernel of depthwise convolutions on floats, which keeps a few pixels' sums in registers."""

from collections.abc import Callable
from functools import partial, reduce
from itertools import pairwise, product
from operator import and_

from ...lowering.ir.primitives import LONGEST_CHAIN
from ..emit.control import Variable, either, loop, when
from ..emit.memory import LINE, load, prefetch, prefetch_partial_line, stack, store, write_row
from ..emit.tile import LANES, Tile
from ..emit.vector import Value, at_most, clamp, constant, intrinsic, where
from .sliding import Window, extents

PIXELS = 4  # that share each load of the weights
FRESH_AHEAD = 5120  # bytes, past a few wide pixels
STAGED_BYTES = 64 * 1024
# Rows of so many channels outgrow the first-level cache, unless they go a few at a time.
MANY_CHANNELS, CHANNELS_AT_A_TIME = 512, 192
UNROLLED_WIDTHS = (3, 5)  # of windows; in their kernels, neighbours share loads of the image
UNROLLED_STRIDES = (1, 2)


class _Sums:
    """Of some channels of each pixel."""

    def __init__(self, t: Tile, pixels: int, x: Value, lanes: int, count: Value | None) -> None:
        self._t, self._x, self._lanes, self._count = t, x, lanes, count
        bias = load(t["bias"].address + x * 4, "f32", lanes)
        self._totals = [Variable(bias) for _ in range(pixels)]

    def cell(self, pixel_address: Value) -> Value:
        source = self._t["source"]
        return source.read(pixel_address + self._x * source.itemsize, self._lanes, self._count)

    def weights(self, tap_address: Value) -> Value:
        return load(tap_address + self._x * 4, "f32", self._lanes)

    def add(self, pixel: int, cell: Value, weights: Value) -> None:
        total = self._totals[pixel]
        total.set(intrinsic("fmuladd", cell, weights, total.get()))

    def results(self) -> list[Value]:
        low, high = self._t.parameters["low"], self._t.parameters["high"]
        return [clamp(total.get(), low, high) for total in self._totals]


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

    def add_all(self, corners: list[Value], sums: _Sums) -> None:
        with loop(self._pairs, self._pairs + self.count.get() * 16, 16) as pair:
            tap, weights = load(pair, "s64"), sums.weights(load(pair + 8, "s64"))
            for pixel, corner in enumerate(corners):
                sums.add(pixel, sums.cell(corner + tap), weights)


def _add_rows(t: Tile, first: Window, width: int, stride: int, sums: _Sums) -> None:
    """For evenly spaced windows with whole rows of taps. Each sum has the order that `_Taps` gives it."""
    weights, steps = t["weights"], t.parameters
    with loop(first.top, first.bottom, short=True) as i:
        taps = [sums.weights(weights.address + (i * width + j) * weights.depth_stride) for j in range(width)]
        for column in range((PIXELS - 1) * stride + width):
            cell = sums.cell(first.corner + i * steps["row_step"] + steps["column_step"] * column)
            for pixel in range(PIXELS):
                if 0 <= column - pixel * stride < width:
                    sums.add(pixel, cell, taps[column - pixel * stride])


def _weigh(t: Tile, windows: dict[Value, Window], add_terms: Callable[[_Sums], None]) -> None:
    """All channels of these pixels."""
    output, source = t["output"], t["source"]
    height, width, _ = extents(t)
    row_step, column_step = t.parameters["row_step"], t.parameters["column_step"]
    last_tap = (height - 1) * row_step + (width - 1) * column_step
    corners = [window.corner for window in windows.values()]
    is_strided = corners[-1] - corners[0] > column_step * (len(corners) - 1)

    target, size = output.row(next(iter(windows))), output.row_stride * len(windows)
    # Whole lines are streamed as they come. Other pixels that touch gather in the cache, and go as one run.
    are_lines = ((target | output.row_stride) & LINE - 1).equals(0) & (LANES * output.itemsize >= LINE)
    is_run = output.row_stride.equals(t.columns * output.itemsize) & (size <= STAGED_BYTES)
    staged, is_staged = stack(STAGED_BYTES), is_run & are_lines.equals(0) & t.stream
    first = where(is_staged, staged, target)

    def write(address: Value, value: Value, count: Value | None) -> None:
        if not t.stream or value.lanes < LANES:
            store(address, value, count)
            return
        with either(are_lines) as (streamed, plain):
            with streamed:
                store(address, value, stream=True)
            with plain:
                store(address, value)

    def prefetch_fresh(x: Value, lanes: int, stride: int) -> None:
        """Only the last taps meet pixels that no window has read. These are asked for in memory's order."""
        channel_bytes = len(corners) * stride * source.itemsize
        for up, line in product(range(stride), range(0, lanes * channel_bytes, LINE)):
            prefetch(
                corners[0] + last_tap - row_step * up + x * channel_bytes + (stride * FRESH_AHEAD + line)
            )

    def channels(x: Value, lanes: int, count: Value | None = None) -> None:
        with either(is_strided) as (strided, dense):
            with strided:
                prefetch_fresh(x, lanes, stride=2)
            with dense:
                prefetch_fresh(x, lanes, stride=1)
        sums = _Sums(t, len(windows), x, lanes, count)
        add_terms(sums)
        for i, results in enumerate(sums.results()):
            write(first + output.row_stride * i + x * output.itemsize, t.for_output(results), count)

    half, whole = LANES // 2, t.columns & -LANES
    start = constant(0)
    if len(windows) == 1:  # more channels then keep as many sums in flight
        start = t.columns & -PIXELS * LANES
        with loop(0, start, PIXELS * LANES, short=True) as x:
            channels(x, PIXELS * LANES)
    with loop(start, whole, LANES, short=True) as x:
        channels(x, LANES)
    with either(t.columns >= half) as (overlapping, masked):
        with overlapping, loop(whole, t.columns, half, short=True) as x:  # which costs less than a mask
            channels(at_most(x, t.columns - half), half)
        with masked:
            channels(constant(0), half, t.columns)
    if t.stream:
        with when(is_staged):
            prefetch_partial_line(target + size * 3)
            write_row(target, size, 1, LINE, True, lambda x, count: load(staged + x, "u8", LINE, count))


def _all_pixels(t: Tile, width: int | None) -> None:
    taps, done = _Taps(t), Variable(constant(0))
    with loop(0, t.rows) as y, when(y.equals(done.get())):
        pixels = [at_most(y + i, t.rows - 1) for i in range(PIXELS)]
        windows = {pixel: Window(t, pixel) for pixel in pixels}
        first, *others = windows.values()
        corners = [window.corner for window in windows.values()]
        are_alike = reduce(
            and_, (first.bounds.equals(other.bounds) for other in others), y + PIXELS <= t.rows
        )
        done.set(y + where(are_alike, PIXELS, 1))
        is_left = Variable(constant(1, "u1"))
        for stride in UNROLLED_STRIDES if width else ():
            assert width
            spacing = t.parameters["column_step"] * stride
            are_even = reduce(and_, ((b - a).equals(spacing) for a, b in pairwise(corners)))
            with when(are_alike & are_even & (first.right - first.left).equals(width)):
                _weigh(t, windows, partial(_add_rows, t, first, width, stride))
                is_left.set(constant(0, "u1"))
        with when(is_left.get()):
            taps.list_for(first)
            with either(are_alike) as (together, alone):
                with together:
                    _weigh(t, windows, partial(taps.add_all, corners))
                with alone:
                    _weigh(t, {y: first}, partial(taps.add_all, corners[:1]))


def depthwise(t: Tile, width: int | None = None) -> None:
    """`width` is the windows', if it is one of the `UNROLLED_WIDTHS`."""
    step = t.columns if t.stream else where(t.columns >= MANY_CHANNELS, CHANNELS_AT_A_TIME, t.columns)
    with loop(0, t.columns, step) as first:
        _all_pixels(t.part(first, at_most(t.columns - first, step)), width)
