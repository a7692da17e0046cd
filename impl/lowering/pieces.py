"""The sums of a convolution, cut into pieces that are added afterwards."""

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

from opconform.reference.arithmetic import ceil_div

from .ir.sliding import Grid
from .ir.view import View

SHORTEST_SHARE = 8  # a piece of less than an eighth of the longest does not repay writing a partial sum


class Pieces(NamedTuple):
    """Parts of each sum: a box of taps, with each of `number` consecutive runs of channels."""

    rows: range
    columns: range
    first_channel: int
    channels: int
    number: int

    @property
    def come_first(self) -> bool:
        return not (self.rows.start or self.columns.start or self.first_channel)

    def of_channels(self, view: View) -> View:
        """The last axis is cut to one run, and a new first axis counts the runs."""
        last = view.rank - 1
        runs = view.restride(last, self.first_channel, (self.number, self.channels), (self.channels, 1))
        return runs.permute(last, *range(last), last + 1)

    def of_weights(self, weights: View) -> View:
        """The same for `[..., height, width, channels]`, which are also cut to the box."""
        box = weights.part(weights.rank - 3, self.rows.start, len(self.rows))
        return self.of_channels(box.part(weights.rank - 2, self.columns.start, len(self.columns)))


def _runs(extent: int, longest: int) -> list[range]:
    return [range(extent)[start : start + longest] for start in range(0, extent, longest)]


def cut(height: int, width: int, depth: int, longest: int, wanted: int) -> Iterator[Pieces]:
    """So that none has over `longest` terms, and into about `wanted` if the sums are long enough for that."""
    box_width = min(width, longest)
    for rows, columns in product(_runs(height, longest // box_width), _runs(width, box_width)):
        taps = len(rows) * len(columns)
        most = min(max(ceil_div(depth, wanted), ceil_div(longest // SHORTEST_SHARE, taps)), longest // taps)
        if depth <= most:
            yield Pieces(rows, columns, 0, depth, 1)
            continue
        channels = 1 << (most.bit_length() - 1)  # the likeliest divisor, and it keeps vectors aligned
        number, rest = divmod(depth, channels)
        yield Pieces(rows, columns, 0, channels, number)
        if rest:
            yield Pieces(rows, columns, depth - rest, rest, 1)


class Reach(NamedTuple):
    """Where the terms of some pieces lie in the image, as the fields of a `Sliding` step."""

    source: View
    windows: View
    pixel_bytes: int
    row_step: int
    column_step: int
    window_height: int
    window_width: int
    channels: int
    grid: Grid | None = None

    def fields(self, shape: tuple[int, ...]) -> dict[str, Any]:
        """For an output of this shape."""
        views = {"source": self.source.broadcast(shape), "windows": self.windows.broadcast(shape)}
        return self._asdict() | views
