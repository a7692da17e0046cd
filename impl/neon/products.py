"""Tile kernels of the matrix product, and the fold that makes one a transposed convolution."""

from functools import partial
from itertools import product

from .control import Variable, loop, sweep, when
from .conversions import read, stored
from .memory import load, prefetch, store
from .target import FEATURES, IS_X86, REGISTER_BYTES, REGISTERS
from .tile import LANES, Tile
from .vector import Value, at_least, at_most, call, clamp, constant, intrinsic

SUM_LANES = REGISTER_BYTES // 4
WEIGHT_BYTES = 256 * 1024  # reused by every row before moving on, so they should fit the second-level cache
ROW_AHEAD = 512  # bytes by which each stream of a one-row product is prefetched
# x86 multiplies unsigned by signed bytes, so the weights get 128 added and the sums are put right afterwards.
BIASED = IS_X86 and ("avx512vnni" in FEATURES or ("avxvnni" in FEATURES and REGISTER_BYTES == 32))


def _dot_bytes(total: Value, weights: Value, row: Value) -> Value:
    """Adds four products of bytes to each s32 lane."""
    if BIASED:
        name, operands = (
            f"llvm.x86.avx512.vpdpbusd.{8 * REGISTER_BYTES}",
            (weights.view("s32"), row.view("s32")),
        )
    elif "dotprod" in FEATURES:
        name, operands = "llvm.aarch64.neon.sdot.v4i32.v16i8", (weights, row)
    else:
        products = weights.to("s32") * row.to("s32")
        pairs = products.shuffle(range(0, row.lanes, 2)) + products.shuffle(range(1, row.lanes, 2))
        return total + pairs.shuffle(range(SUM_LANES)) + pairs.shuffle(range(SUM_LANES, 2 * SUM_LANES))
    return Value(call(name, total.ir.type, total.ir, *(x.ir for x in operands)), "s32")


def _lane_sums(vectors: list[Value]) -> Value:
    """A vector of each vector's sum. Neighbours are added in pairs, which shares the shuffles among them."""
    count = len(vectors)
    while len(vectors) > 1 or vectors[0].lanes > count:
        pairs = zip(vectors[::2], vectors[1::2] or vectors, strict=True)
        lanes = vectors[0].lanes * min(len(vectors), 2)
        vectors = [a.shuffle(range(0, lanes, 2), b) + a.shuffle(range(1, lanes, 2), b) for a, b in pairs]
    return vectors[0]


def matmul(t: Tile) -> None:
    """Both operands are contiguous along the depth, so a block of dot products needs no packing."""
    height, width = (1, min(8, SUM_LANES)) if t.option == "row" else (REGISTERS // 8, 4)
    integer = t.dtypes[1] == "s8"
    lanes, zero = (
        REGISTER_BYTES if integer else SUM_LANES,
        constant(0, "s32" if integer else "f32", SUM_LANES),
    )

    def starts(operand: int, first: Value, count: int) -> list[Value]:
        # Past the edge the last one is repeated, and its results are not stored.
        strides, extent = (t.row_strides, t.rows) if operand == 1 else (t.column_strides, t.columns)
        return [
            t.addresses[operand] + at_most(first + i, extent - 1) * strides[operand] for i in range(count)
        ]

    def dots(rows: list[Value], columns: list[Value] | None) -> list[Value]:
        """Without columns, against weights of zero: what the bias alone adds."""
        totals = [[Variable(zero) for _ in columns or rows[:1]] for _ in rows]

        def add(position: Value, count: Value | None) -> None:
            def vector(start: Value) -> Value:
                if t.option == "row":
                    prefetch(start + position * t.sizes[1] + ROW_AHEAD, cache_level=1)
                return read(start + position * t.sizes[1], t.dtypes[1], lanes, count)

            left, right = (
                list(map(vector, rows)),
                list(map(vector, columns)) if columns else [constant(0, "s8", lanes)],
            )
            right = [weights ^ -128 if integer and BIASED else weights for weights in right]
            for (i, a), (j, b) in product(enumerate(left), enumerate(right)):
                total = totals[i][j].get()
                totals[i][j].set(_dot_bytes(total, b, a) if integer else intrinsic("fmuladd", a, b, total))

        sweep(0, t.depth, lanes, add)
        return [total.get() for row in totals for total in row]

    block = at_least((constant(WEIGHT_BYTES) // at_least(t.depth * t.sizes[2], 1)) & -width, width)
    with loop(0, t.columns, block) as first_column, loop(0, t.rows, height) as y:
        rows = starts(1, y, height)
        excess = (
            [total.across(Value.__add__) for total in dots(rows, None)]
            if integer and BIASED
            else [0] * height
        )
        with loop(first_column, at_most(first_column + block, t.columns), width) as x:
            totals, count = dots(rows, starts(2, x, width)), at_most(t.columns - x, width)
            sums = [_lane_sums(totals[i : i + SUM_LANES]) for i in range(0, len(totals), SUM_LANES)]
            for i in range(height):
                with when(y + i < t.rows):
                    which, lane = divmod(i * width, SUM_LANES)
                    result = sums[which].shuffle(range(lane, lane + width))
                    if integer:
                        result -= excess[i]
                    else:
                        addend = load(
                            t.addresses[3] + (y + i) * t.row_strides[3] + x * 4, "f32", width, count
                        )
                        result = clamp(result + addend, t.floats[0], t.floats[1])
                    output = t.addresses[0] + (y + i) * t.row_strides[0] + x * t.sizes[0]
                    store(output, stored(result, t.dtypes[0]), count)


def fold(t: Tile) -> None:
    def pixel(addresses: list[Value], x: Value, count: Value | None) -> None:
        output, products, bias, row_taps, column_taps = addresses
        first = products + load(row_taps, "s64") + load(column_taps, "s64") + x * 4
        total = Variable(read(bias + x * t.sizes[2], t.dtypes[2], LANES, count))
        with loop(0, load(row_taps + 8, "s64")) as i, loop(0, load(column_taps + 8, "s64")) as j:
            total.set(total.get() + load(first + i * t.longs[0] + j * t.longs[1], "f32", LANES, count))
        store(output + x * t.sizes[0], stored(total.get(), t.dtypes[0]), count)

    with t.each_row() as addresses:
        sweep(0, t.columns, LANES, partial(pixel, addresses))
