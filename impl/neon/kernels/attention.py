"""The tile kernels of attention. They differ in how they form the two products, and hold only the scores of a
few queries and one block of keys."""

from functools import partial
from itertools import product

from ..emit.control import Variable, loop, sweep, when
from ..emit.memory import LINE, load, prefetch, stack, store
from ..emit.target import IS_LATE_ZEN, REGISTERS
from ..emit.tile import LANES, Tile
from ..emit.vector import Value, at_most, constant, intrinsic
from .outer import HEIGHT, SUM_LANES, WIDTH, Sums, across_columns, slab_columns
from .panels import DEEPEST_PANEL, SLAB_ROOM, Slab, pack_levels, pack_transposing, padded_column_bytes
from .products import STREAMS, lane_sums
from .query_block import KEYS, QUERIES, WIDEST, Matrix, QueryBlock

FEW_QUERIES = 8  # which do not repay packing the keys and values
STREAMED_KEYS = KEYS if IS_LATE_ZEN else 64  # in a block that is read in place


class _ByPanels:
    """For many queries, whose heads fit a panel: each block of keys and of values is first packed."""

    def __init__(self, t: Tile, block: QueryBlock) -> None:
        self._tile, self._block, self._depth = t, block, t.parameters["head_size"]
        self._queries = Matrix.of(HEIGHT, DEEPEST_PANEL + LANES)
        self._key_room, self._value_room = stack(SLAB_ROOM), stack(4 * (KEYS + 1) * WIDEST)
        self.keys_at_a_time = at_most(slab_columns(padded_column_bytes(self._depth)), KEYS)

    def take(self, first_key: Value, keys: Value) -> None:
        key, value, starts = self._tile["key"], self._tile["value"], self._block.starts
        self._keys = Slab(self._key_room, padded_column_bytes(self._depth), constant(0), keys)
        self._values = Slab(self._value_room, (keys | 1) * 4, constant(0), self._block.width)
        key = key._replace(
            address=starts["key"] + first_key * key.depth_stride, column_stride=key.depth_stride
        )
        pack_transposing(key, self._depth, self._keys)
        pack_levels(
            value._replace(address=starts["value"] + first_key * value.depth_stride), keys, self._values
        )

    def score(self, top: Value, keys: Value) -> None:
        self._block.widen(self._queries, top, constant(0), self._depth)

        def multiply(columns: list[Value]) -> None:
            sums = Sums.zeros(HEIGHT, len(columns))
            sums.add_levels(
                [self._queries.at(i) for i in range(HEIGHT)], self._keys.vectors(columns), self._depth
            )
            for i, j, total in sums:
                store(self._block.scores.at(i, columns[j]), total.get())

        across_columns(constant(0), keys, multiply)

    def add_values(self, top: Value, keys: Value) -> None:
        def multiply(columns: list[Value]) -> None:
            sums = Sums.zeros(HEIGHT, len(columns))
            sums.add_levels(
                [self._block.scores.at(i) for i in range(HEIGHT)], self._values.vectors(columns), keys
            )
            self._block.add(top, columns, sums)

        across_columns(constant(0), self._block.width, multiply)


class _InPlace:
    """For a few queries, whose time is that of reading the keys and values. While one block of them is
    multiplied, the next is fetched at an even pace."""

    def __init__(self, t: Tile, block: QueryBlock) -> None:
        self._tile, self._block = t, block
        self._queries = Matrix.of(block.height, DEEPEST_PANEL + LANES)
        self.keys_at_a_time = constant(STREAMED_KEYS)
        self._fetched = Variable(constant(0))  # bytes
        # Where several queries read less than a line at a time, instructions are scarcer than bandwidth.
        self._spares_hints = block.height > 1 and WIDTH * t["value"].itemsize < LINE

    def take(self, first_key: Value, keys: Value) -> None:
        starts, t = self._block.starts, self._tile
        self._firsts = {name: starts[name] + first_key * t[name].depth_stride for name in ("key", "value")}

    def _fetch(self, reading: str, elements: int) -> None:
        """As many bytes as are read meanwhile, from each half of the next keys and of the next values, or
        only of those that are being read."""
        names = [reading] if self._spares_hints else ["key", "value"]
        share = elements * self._tile[reading].itemsize // (2 * len(names))
        for name, half in product(names, (0, STREAMED_KEYS // 2)):
            start = self._firsts[name] + self._tile[name].depth_stride * (STREAMED_KEYS + half)
            for line in range(0, share, LINE):
                prefetch(start + self._fetched.get() + line)
        self._fetched.set(self._fetched.get() + share)

    def _dots(self, keys: list[Value], levels: Value) -> list[Value]:
        """Vectors with the dot products of each query and each key, one after another."""
        key, height = self._tile["key"], self._block.height
        totals = [Variable(constant(0, "f32", SUM_LANES)) for _ in range(height * len(keys))]

        def add(level: Value, count: Value | None) -> None:
            self._fetch("key", len(keys) * SUM_LANES)
            left = [load(self._queries.at(i, level), "f32", SUM_LANES) for i in range(height)]
            right = [key.read(start + level * key.itemsize, SUM_LANES, count) for start in keys]
            for total, (a, b) in zip(totals, product(left, right), strict=True):
                total.set(intrinsic("fmuladd", a, b, total.get()))

        sweep(0, levels, SUM_LANES, add, short=True)
        vectors = [total.get() for total in totals]
        return [lane_sums(vectors[i : i + SUM_LANES]) for i in range(0, len(vectors), SUM_LANES)]

    def score(self, top: Value, keys: Value) -> None:
        key, block, depth = self._tile["key"], self._block, self._tile.parameters["head_size"]
        width = STREAMS if block.height == 1 else REGISTERS // 8
        self._fetched.set(constant(0))
        with loop(0, depth, DEEPEST_PANEL) as first_level:
            levels = at_most(depth - first_level, DEEPEST_PANEL)
            block.widen(self._queries, top, first_level, levels)
            with loop(0, keys, width) as x:
                # Past the end the last key is repeated, and its scores are not read.
                first = self._firsts["key"] + first_level * key.itemsize
                dots = self._dots(
                    [first + at_most(x + j, keys - 1) * key.depth_stride for j in range(width)], levels
                )
                for i in range(block.height):
                    register, lane = divmod(i * width, SUM_LANES)
                    scores = Variable(dots[register].shuffle(range(lane, lane + width)))
                    with when(first_level > 0):
                        scores.set(scores.get() + load(block.scores.at(i, x), "f32", width))
                    store(block.scores.at(i, x), scores.get())

    def add_values(self, top: Value, keys: Value) -> None:
        value, block = self._tile["value"], self._block
        if self._spares_hints:
            self._fetched.set(constant(0))

        def multiply(x: Value, count: Value | None) -> None:
            sums = Sums(block.height, [constant(0, "f32", WIDTH)])
            with loop(0, keys, short=count is not None) as number:
                self._fetch("value", WIDTH)
                address = self._firsts["value"] + number * value.depth_stride + x * value.itemsize
                weights = [block.scores.at(i, number) for i in range(block.height)]
                sums.add(weights, [value.read(address, WIDTH, count)])
            block.add(top, [x], sums)

        sweep(0, block.width, WIDTH, multiply, short=True)


def _attend(t: Tile, method: type[_ByPanels | _InPlace], height: int) -> None:
    with (
        loop(0, t.rows) as head,
        loop(0, t.columns, QUERIES) as first_query,
        loop(0, t.parameters["width"], WIDEST) as first_column,
    ):
        block = QueryBlock(t, head, first_query, first_column, height)
        products, all_keys = method(t, block), block.keys_seen(block.count)
        with loop(0, all_keys, products.keys_at_a_time) as first_key:
            keys = at_most(all_keys - first_key, products.keys_at_a_time)
            products.take(first_key, keys)
            with loop(0, block.count, height) as top:
                seen = at_most(block.keys_seen(top + (height - 1)) - first_key, keys)
                with when(seen > 0):
                    products.score(top, seen)
                    block.weigh(top, first_key, seen)
                    products.add_values(top, seen)
        block.write()


attend = partial(_attend, method=_ByPanels, height=HEIGHT)
attend_few = partial(_attend, method=_InPlace, height=4)
attend_one = partial(_attend, method=_InPlace, height=1)
