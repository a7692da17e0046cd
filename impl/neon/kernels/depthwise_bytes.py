"""The tile kernel of depthwise convolutions on bytes.

It lists the address of every tap for a band of pixels, and padding is a row of zero points. So a pixel at the
border, as most of a small image's are, costs no more than any other.
"""

from contextlib import AbstractContextManager

from ...lowering.ir.primitives import LONGEST_CHAIN
from ...lowering.ir.sliding import BIAS
from ..emit.control import Variable, either, loop, when
from ..emit.dots import TwoProducts
from ..emit.memory import LINE, load, prefetch, stack, store
from ..emit.target import REGISTER_BYTES
from ..emit.tile import Tile
from ..emit.vector import Value, at_least, at_most, constant, where
from .sliding import Window, extents, filter_field, for_byte_output

BAND_TAPS = 1024  # addresses, which should stay in the first-level cache with the pixels that they point to
SEGMENT = 4096  # channels, for which there is padding
UNROLLED_SIDE = 3
NARROWEST = 8  # channels at a time
ADDRESSES = REGISTER_BYTES // 8  # in a vector
_LIST_BYTES = 8 * (LONGEST_CHAIN + 2 * ADDRESSES)


class _Band:
    """Each pixel has the addresses of its taps. An odd last one is paired with itself, at a weight of 0."""

    def __init__(self, t: Tile, side: int | None) -> None:
        self._t, self._unrolls = t, side is not None
        height, width = [constant(side)] * 2 if side else extents(t)[:2]
        self.taps = height * width
        self.pitch = (self.taps + 1 & -2) * 8
        self.capacity = at_least(constant(8 * BAND_TAPS) // self.pitch, 1)
        self.addresses, self._padding = stack(_LIST_BYTES), stack(SEGMENT)
        with loop(0, at_most(t.columns, SEGMENT), LINE, short=True) as x:
            store(self._padding + x, t.parameters["zero_point"].to("s8").splat(LINE))
        self._rows, self._columns, self._offsets = (stack(_LIST_BYTES) for _ in range(3))
        with loop(0, self.taps + ADDRESSES, short=True) as tap:
            real = at_most(tap, self.taps - 1)
            i = (real.to("u32") // width.to("u32")).to("s64")
            j = real - i * width
            store(self._rows + tap * 8, i)
            store(self._columns + tap * 8, j)
            store(self._offsets + tap * 8, i * t.parameters["row_step"] + j * t.parameters["column_step"])

    def along_taps(self, step: int) -> AbstractContextManager[Value]:
        """A loop over a pixel's entries, by bytes."""
        return loop(0, self.pitch, step, short=not self._unrolls)

    def list(self, top: Value, count: Value, first_channel: Value) -> None:
        with loop(0, count, short=True) as number:
            window, entries = Window(self._t, top + number), self.addresses + number * self.pitch

            def in_image(at: Value) -> Value:
                return load(self._offsets + at, "s64", ADDRESSES) + (window.corner + first_channel)

            with either(window.is_whole) as (whole, padded):
                with whole, self.along_taps(REGISTER_BYTES) as at:
                    store(entries + at, in_image(at))
                with padded, self.along_taps(REGISTER_BYTES) as at:
                    i, j = (load(each + at, "s64", ADDRESSES) for each in (self._rows, self._columns))
                    inside = (i >= window.top) & (i < window.bottom) & (j >= window.left) & (j < window.right)
                    store(entries + at, where(inside, in_image(at), self._padding))


def _pair_weights(t: Tile, taps: Value, room: Value, x: Value, lanes: int) -> Value:
    """Puts them in the room as `TwoProducts` takes them, and returns the sum for each filter."""
    weights, total = t["weights"], Variable(constant(0, "s32", lanes))
    with loop(0, taps, 2, short=True) as tap:
        first, second = (
            load(weights.address + at_most(tap + i, taps - 1) * weights.depth_stride + x * 4, "s32", lanes)
            for i in range(2)
        )
        second = where(tap + 1 < taps, second, 0)
        total.set(total.get() + first + second)
        store(room + tap * (2 * lanes), TwoProducts.paired(first, second))
    return total.get()


def depthwise_bytes(t: Tile, side: int | None = None) -> None:
    """`side` is the windows', if they are square and it is `UNROLLED_SIDE`."""
    output, source = t["output"], t["source"]
    band, paired = _Band(t, side), stack(2 * REGISTER_BYTES * (LONGEST_CHAIN + 1))
    segments = (t.columns + (SEGMENT - 1)) // SEGMENT
    with loop(0, segments) as segment, loop(0, t.rows, band.capacity) as top:
        first, pixels = segment * SEGMENT, at_most(t.rows - top, band.capacity)
        channels = at_most(t.columns - first, SEGMENT)
        band.list(top, pixels, first)
        next_band = Window(t, top + pixels - 1).corner - Window(t, top).corner + t.parameters["column_step"]

        def weigh(offset: Value, lanes: int, count: Value | None = None) -> None:
            x = first + offset
            weight_sums = _pair_weights(t, band.taps, paired, x, lanes)
            bias = filter_field(t, BIAS, x, lanes) - weight_sums * t.parameters["zero_point"]
            with loop(0, pixels, short=True) as number:
                sums, entries = TwoProducts(bias), band.addresses + number * band.pitch
                with band.along_taps(16) as at:
                    cells = (load(entries + at + 8 * i, "s64") + offset for i in range(2))
                    weights = load(paired + at * (lanes // 4), "s16", 2 * lanes)
                    one, other = (source.load(cell, lanes, count) for cell in cells)
                    sums.add(one, other, weights)
                results = t.for_output(for_byte_output(t, sums.totals(), x))
                target = output.row(top + number) + x * output.itemsize
                store(target, results, count)
                if lanes > NARROWEST:  # the processor does not foresee this order
                    prefetch(load(entries + band.pitch - 8, "s64") + (offset + next_band))
                    prefetch(target + pixels * output.row_stride)

        start, lanes = constant(0), REGISTER_BYTES
        while lanes > NARROWEST:
            with loop(start, channels & -lanes, lanes, short=True) as offset:
                weigh(offset, lanes)
            start, lanes = channels & -lanes, lanes // 2
        with when(channels >= NARROWEST), loop(start, channels, NARROWEST, short=True) as offset:
            weigh(at_most(offset, channels - NARROWEST), NARROWEST)  # overlapping costs less than a mask
        with when(channels < NARROWEST):
            weigh(constant(0), NARROWEST, channels)
