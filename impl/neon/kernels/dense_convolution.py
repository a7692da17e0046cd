"""The float convolution: a product with panels of filters, whose rows are lists of runs in the image."""

from functools import reduce
from operator import and_

from ...lowering.ir.primitives import LONGEST_CHAIN
from ..emit.control import Variable, either, loop
from ..emit.memory import load, stack, store
from ..emit.tile import LANES, Tile
from ..emit.vector import Value, at_least, at_most, constant, where
from .outer import (
    PITCH,
    SUM_LANES,
    NextSlab,
    Rows,
    Sums,
    across_columns,
    bands_of_rows,
    down_rows,
    in_panels,
    slab_columns,
    store_block,
)
from .sliding import Window, extents

_ENTRY = 64  # bytes, with room for an address for each pixel of a block


class _Runs:
    """For a block of pixels, where each contiguous run of terms starts. If the taps touch and none is
    padding, a run is a row of taps, and only the first is listed. Else it is one tap."""

    def __init__(self, t: Tile, rows: Rows, room: Value, zeros: Value) -> None:
        self._room, self._height = room, rows.height
        height, width, channels = extents(t)
        row_step, column_step = t.parameters["row_step"], t.parameters["column_step"]
        pixels = rows.addresses(constant(0), 1)
        touching = column_step.equals(channels * 4) | width.equals(1)
        joined = reduce(and_, (Window(t, pixel).is_whole for pixel in pixels), touching)
        self.first, self.end = Variable(constant(0)), Variable(height)
        with either(joined) as (by_rows, by_taps):
            with by_rows:
                for place, pixel in enumerate(pixels):
                    store(room + 8 * place, Window(t, pixel).corner)
            with by_taps:
                self._list_taps(t, rows, zeros)
        self.length = where(joined, width * channels, channels)
        self._list_step, self._image_step = where(joined, 0, _ENTRY), where(joined, row_step, 0)

    def _list_taps(self, t: Tile, rows: Rows, zeros: Value) -> None:
        """Rows of taps that are padding for all of the pixels are left out."""
        height, width, _ = extents(t)
        with loop(0, height * width, short=True) as tap:
            store(self._room + tap * _ENTRY, zeros.splat(_ENTRY // 8))
        self.first.set(height * width)
        self.end.set(constant(0))
        with loop(0, rows.height, short=True) as place:
            window = Window(t, at_most(rows.top + place, t.rows - 1))
            self.first.set(at_most(self.first.get(), window.top * width))
            self.end.set(at_least(self.end.get(), window.bottom * width))
            with (
                loop(window.top, window.bottom, short=True) as i,
                loop(window.left, window.right, short=True) as j,
            ):
                address = window.corner + i * t.parameters["row_step"] + j * t.parameters["column_step"]
                store(self._room + (i * width + j) * _ENTRY + place * 8, address)

    def starts(self, run: Value) -> list[Value]:
        entry = self._room + run * self._list_step
        return [load(entry + 8 * place, "s64") + run * self._image_step for place in range(self._height)]


def convolve(t: Tile) -> None:
    weights, (_, width, channels) = t["weights"], extents(t)
    zeros, room = stack(4 * LONGEST_CHAIN), stack(_ENTRY * LONGEST_CHAIN)
    with loop(0, width * channels, LANES) as level:
        store(zeros + level * 4, constant(0, "f32", LANES))
    slab = slab_columns(weights.column_stride)
    with bands_of_rows(t) as (first_row, count), loop(0, t.columns, slab) as first:
        next_slab = NextSlab(weights, first, slab)

        def of_pixels(rows: Rows) -> None:
            runs = _Runs(t, rows, room, zeros)

            def block(columns: list[Value]) -> None:
                sums = Sums(rows.height, [load(t["bias"].address + x * 4, "f32", SUM_LANES) for x in columns])
                panels = in_panels(weights.address, weights.column_stride, columns)
                with loop(runs.first.get(), runs.end.get(), short=True) as run:
                    levels = [panel + run * runs.length * PITCH for panel in panels]
                    sums.add_levels(runs.starts(run), levels, runs.length, next_slab)
                store_block(t, rows, columns, sums)

            across_columns(first, at_most(first + slab, t.columns), block)

        down_rows(first_row, count, of_pixels)
