"""The tile kernel that convolves bytes, and so multiplies matrices of them too.

It gathers the terms of a few dozen pixels, and blocks of those then meet each panel of filters.
"""

from collections.abc import Callable
from itertools import product

from ...lowering.ir.sliding import BIAS, PANEL, WEIGHT_SUM, WORD, ZERO_POINT
from ..emit.control import Variable, loop, when
from ..emit.dots import HAS_DOT, HAS_MATRICES, dot_bytes, dot_matrices, evens_and_odds, pair_sums
from ..emit.memory import load, prefetch, store
from ..emit.target import IS_LATE_ZEN, REGISTER_BYTES, REGISTERS
from ..emit.tile import Tile
from ..emit.vector import Value, at_most, constant, joined, where
from .gathering import ODDS, Gathered
from .outer import SUM_LANES
from .sliding import filter_field, for_byte_output

# A block of sums. Without a dot product, the products need registers too.
HEIGHT, VECTORS = 6 if HAS_DOT else 5, REGISTERS // 8
WEIGHTS_AHEAD = 2048 if IS_LATE_ZEN else 1024  # bytes by which one pixel's panels are prefetched
Sums = list[list[Value]]  # for each pixel of a block, its vectors of filters


def _word_of(row: Value) -> Value:
    return load(row, "s32").splat(SUM_LANES)


def _by_dots(sums: Sums, rows: list[Value], panels: list[Value], terms: Value) -> Sums:
    totals = [[Variable(vector) for vector in row] for row in sums]
    with loop(0, terms, WORD, short=True) as level:
        right = [load(panel + level * PANEL, "s8", REGISTER_BYTES) for panel in panels]
        if len(rows) == 1:  # which waits for its weights
            for panel in panels[:: PANEL // SUM_LANES]:
                prefetch(panel + level * PANEL + WEIGHTS_AHEAD, cache_level=1)
        if HAS_DOT:
            for row, of_row in zip(rows, totals, strict=True):
                for vector, total in zip(right, of_row, strict=True):
                    total.set(dot_bytes(total.get(), _word_of(row + level).view("s8"), vector))
        else:
            for offset, halves in zip((0, ODDS), zip(*map(evens_and_odds, right), strict=True), strict=True):
                for row, of_row in zip(rows, totals, strict=True):
                    for vector, total in zip(halves, of_row, strict=True):
                        total.set(total.get() + pair_sums(_word_of(row + level + offset).view("s16"), vector))
    return [[total.get() for total in row] for row in totals]


def _swap_halves(a: Value, b: Value) -> list[Value]:
    """Between four sums for each of two pixels, and two squares of sums."""
    return [a.shuffle([0, 1, 4, 5], b), a.shuffle([2, 3, 6, 7], b)]


def _by_matrices(sums: Sums, rows: list[Value], panels: list[Value], terms: Value) -> Sums:
    """Two pixels, two filters and two words at a time."""
    places = list(product(range(0, len(rows), 2), range(len(panels))))
    squares = {(i, j): [Variable(x) for x in _swap_halves(sums[i][j], sums[i + 1][j])] for i, j in places}
    with loop(0, terms, 2 * WORD) as level:
        left = [load(row + level, "s8", 2 * WORD) for row in rows]
        for j, panel in enumerate(panels):
            first, second = (load(panel + (level + word * WORD) * PANEL, "s32", 4) for word in range(2))
            right = [first.shuffle(lanes, second).view("s8") for lanes in ([0, 4, 1, 5], [2, 6, 3, 7])]
            for i in range(0, len(rows), 2):
                for total, columns in zip(squares[i, j], right, strict=True):
                    total.set(dot_matrices(total.get(), joined(left[i : i + 2]), columns))
    pairs = {place: _swap_halves(a.get(), b.get()) for place, (a, b) in squares.items()}
    return [[pairs[i - i % 2, j][i % 2] for j in range(len(panels))] for i in range(len(rows))]


def _store_row(t: Tile, sums: list[Value], pixel: Value, columns: list[Value]) -> None:
    output = t["output"]
    vectors = [for_byte_output(t, vector, x) for vector, x in zip(sums, columns, strict=True)]
    if output.itemsize == 1:
        vectors, columns = [joined(vectors)], columns[:1]
    for vector, x in zip(vectors, columns, strict=True):
        count = at_most(t.columns - x, vector.lanes) if x is columns[-1] else None
        store(output.row(pixel) + x * output.itemsize, vector.to(output.element.stored), count)


def _block(t: Tile, gathered: Gathered, first: Value, numbers: list[Value], columns: list[Value]) -> None:
    """`numbers` count the gathered pixels from `first`, and a vector of filters starts at each column."""
    weights = t["weights"]
    panels = [
        weights.address + (x & -PANEL) * weights.column_stride + (x & PANEL - 1) * WORD for x in columns
    ]
    biases = [
        filter_field(t, BIAS, x, SUM_LANES) - filter_field(t, WEIGHT_SUM, x, SUM_LANES) * gathered.shift
        for x in columns
    ]
    multiply = _by_matrices if HAS_MATRICES and len(numbers) > 1 else _by_dots
    sums = multiply([biases] * len(numbers), [gathered.row(n) for n in numbers], panels, gathered.terms)
    totals = [[Variable(vector) for vector in row] for row in sums]
    with when(t.parameters["symmetric"].equals(0)):
        for number, row in zip(numbers, totals, strict=True):
            for x, total in zip(columns, row, strict=True):
                total.set(total.get() - filter_field(t, ZERO_POINT, x, SUM_LANES) * gathered.row_sum(number))
    for number, row in zip(numbers, totals, strict=True):
        _store_row(t, [total.get() for total in row], first + number, columns)


def _across_filters(t: Tile, body: Callable[[list[Value]], None]) -> None:
    """In the widest blocks whose every vector holds a filter."""
    start, end, vectors = constant(0), (t.columns + SUM_LANES - 1) & -SUM_LANES, VECTORS
    while vectors:
        stop = end & -(vectors * SUM_LANES)
        with loop(start, stop, vectors * SUM_LANES) as x:
            body([x + j * SUM_LANES for j in range(vectors)])
        start, vectors = stop, vectors // 2


def convolve_bytes(t: Tile) -> None:
    gathered = Gathered(t, HEIGHT)
    with loop(0, t.rows, gathered.capacity) as first:
        count = at_most(t.rows - first, gathered.capacity)
        gathered.fill(first, count)
        # The last block overlaps the one before it, unless it is for only one or two pixels.
        rest = count - count // HEIGHT * HEIGHT
        in_blocks = where((rest > 2) & (count > HEIGHT), count, count - rest)

        def pixels(columns: list[Value]) -> None:
            with loop(0, in_blocks, HEIGHT) as y:
                top = at_most(y, count - HEIGHT)
                _block(t, gathered, first, [top + i for i in range(HEIGHT)], columns)
            with loop(in_blocks, count) as y:
                _block(t, gathered, first, [y], columns)

        _across_filters(t, pixels)
