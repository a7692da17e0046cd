"""The bytes that a few dozen pixels read, gathered on the stack in the form that the processor multiplies."""

from ...lowering.ir.sliding import WORD
from ..emit.control import Variable, either, loop, sweep, when
from ..emit.dots import HAS_DOT, LEFT_BYTE, dot_bytes, evens_and_odds
from ..emit.memory import first_lanes, load, stack, store
from ..emit.target import REGISTER_BYTES
from ..emit.tile import Tile
from ..emit.vector import Value, at_least, at_most, constant, where
from .outer import SUM_LANES
from .sliding import Window, extents

MOST_PIXELS = 96
GATHERED_BYTES = 256 * 1024  # which leaves most of the second-level cache to the weights
ODDS = GATHERED_BYTES + 5 * REGISTER_BYTES  # from a pair of even terms to its odd ones, in another cache set
SHORT_RUN = 16  # bytes, such as three taps of three channels, for which a small vector is quicker


class Gathered:
    """A row of `LEFT_BYTE`s for each of `capacity` pixels, padding included. That is a multiple of `block`.

    What follows a row's last term is arbitrary, and meets weights of 0. A processor without a dot product
    of bytes gets the even terms as s16 in their place, and the odd ones `ODDS` bytes further on.
    """

    def __init__(self, t: Tile, block: int) -> None:
        self._t = t
        height, width, channels = extents(t)
        self.terms = height * width * channels
        # What is added to each code to make it a `LEFT_BYTE`.
        self.shift = {"u8": 128, "s8": -128}[LEFT_BYTE] if t["source"].element.stored != LEFT_BYTE else 0
        self._touching = t.parameters["column_step"].equals(channels) | width.equals(1)
        is_matrix = t["windows"].row_stride.equals(0) & Window(t, constant(0)).is_whole
        follow = t["source"].row_stride.equals(self.terms) & channels.equals(self.terms)
        self._is_dense = is_matrix & follow & (self.terms & WORD - 1).equals(0) & (self.terms > 0)
        # Other rows have room for a whole vector to be stored at any term.
        self._pitch = where(
            self._is_dense, self.terms, (self.terms + 2 * REGISTER_BYTES - 1) & -REGISTER_BYTES
        )
        self.capacity = (
            at_most(constant(GATHERED_BYTES // block) // self._pitch, MOST_PIXELS // block) * block
        )
        self._rows = stack(ODDS if HAS_DOT else 2 * ODDS)
        self._sums = stack(4 * MOST_PIXELS)

    def row(self, number: Value) -> Value:
        return self._rows + number * self._pitch

    def row_sum(self, number: Value) -> Value:
        """Only for weights that are not symmetric."""
        return load(self._sums + number * 4, "s32")

    def _shifted(self, codes: Value) -> Value:
        return codes ^ -128 if self.shift else codes

    def _tap(self, i: Value, j: Value) -> tuple[Value, Value]:
        """The bytes to it from a row's start, and from a window's corner."""
        (_, width, channels), steps = extents(self._t), self._t.parameters
        return (i * width + j) * channels, i * steps["row_step"] + j * steps["column_step"]

    def _copy(self, target: Value, source: Value, length: Value) -> None:
        def move(level: Value, count: Value | None) -> None:
            store(target + level, self._shifted(load(source + level, "s8", REGISTER_BYTES, count)), count)

        sweep(0, length, REGISTER_BYTES, move, short=True)

    def _gather_padded(self, row: Value, window: Window) -> None:
        _, _, channels = extents(self._t)
        padding = self._shifted(self._t.parameters["zero_point"].to("s8").splat(REGISTER_BYTES))
        with loop(0, self.terms, REGISTER_BYTES, short=True) as level:
            store(row + level, padding)
        taps = where(self._touching, at_least(window.right - window.left, 1), 1)  # in one run
        with (
            loop(window.top, window.bottom, short=True) as i,
            loop(window.left, window.right, taps, short=True) as j,
        ):
            in_row, in_window = self._tap(i, j)
            self._copy(row + in_row, window.corner + in_window, taps * channels)

    def _gather_whole(self, pairs: Value, end: Value) -> None:
        """For a list of rows, each with the corner of a window that meets no padding. Runs are short and
        pixels many, so those are the inner loop."""
        height, width, channels = extents(self._t)
        taps = where(self._touching, width, 1)  # in one run
        with loop(0, height) as i, loop(0, width, taps) as j:
            in_row, in_window = self._tap(i, j)

            def move(level: Value, count: Value | None, lanes: int = REGISTER_BYTES) -> None:
                with loop(pairs, end, 16) as pair:
                    codes = load(load(pair + 8, "s64") + (in_window + level), "s8", lanes, count)
                    store(load(pair, "s64") + (in_row + level), self._shifted(codes))

            with either(taps * channels <= SHORT_RUN) as (short, long):
                with short:
                    move(constant(0), taps * channels, SHORT_RUN)
                with long:
                    sweep(0, taps * channels, REGISTER_BYTES, move)

    def _gather(self, first: Value, count: Value) -> None:
        pairs = stack(16 * MOST_PIXELS)
        end = Variable(pairs)
        with loop(0, count) as number:
            window = Window(self._t, first + number)
            with either(window.is_whole) as (whole, padded):
                with whole:
                    store(end.get(), self.row(number))
                    store(end.get() + 8, window.corner)
                    end.set(end.get() + 16)
                with padded:
                    self._gather_padded(self.row(number), window)
        self._gather_whole(pairs, end.get())

    def _add_up(self, number: Value) -> None:
        total = Variable(constant(0, "s32", SUM_LANES))

        def add(level: Value, count: Value | None) -> None:
            ones = constant(1, "s8", REGISTER_BYTES)
            if count is not None:
                ones = first_lanes(count, REGISTER_BYTES).to("u8")
            total.set(dot_bytes(total.get(), load(self.row(number) + level, "s8", REGISTER_BYTES), ones))

        sweep(0, self.terms, REGISTER_BYTES, add, short=True)
        store(self._sums + number * 4, total.get().across(Value.__add__))

    def fill(self, first: Value, count: Value) -> None:
        with either(self._is_dense) as (at_once, by_pixels):
            with at_once:
                self._copy(self._rows, Window(self._t, first).corner, count * self.terms)
            with by_pixels:
                self._gather(first, count)
        with when(self._t.parameters["symmetric"].equals(0)), loop(0, count) as number:
            self._add_up(number)
        if not HAS_DOT:
            with loop(self._rows, self.row(count), REGISTER_BYTES) as address:
                evens, odds = evens_and_odds(load(address, "s8", REGISTER_BYTES))
                store(address, evens)
                store(address + ODDS, odds)
