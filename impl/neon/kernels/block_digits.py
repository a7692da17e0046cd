"""One row times 4-bit weights, by integer dot products, which take a third of the instructions of float ones.

Each span of the row becomes integers of 24 bits, in three signed digits of a byte. An input is then off by at
most 2^-23 of its span's largest, as that one would be after two roundings in f32.
"""

from itertools import product

from ...lowering.ir.blocks import RUN, STRIP, BlockProducts
from ..emit.control import loop
from ..emit.dots import HAS_DOT, HAS_PAIRS, dot_bytes, pairs_of_bytes, sum_of_pairs
from ..emit.memory import load, stack, store
from ..emit.tile import Tile
from ..emit.vector import Value, at_least, at_most, constant, intrinsic, where
from .blocks import Columns, block_number, store_results
from .outer import SUM_LANES

# From this depth on, the worst that the digits can lose is less than the worst of adding up the spans in f32.
SHALLOWEST = 512
DEEPEST = 32768  # levels, whose digits lie on the stack
LONGEST_SPAN = 2 * RUN  # the most levels whose sums fit s16
DIGITS = 3
_PER_WORD = 8
_LEADING_BIT = 22  # of a span's largest integer
_EXPONENT, _ABSOLUTE, _NIBBLES = 0x7F800000, 0x7FFFFFFF, 0x0F0F0F0F
_CARRIES = 0x8080  # added and then flipped, they make the two lower bytes signed
# It carries into the exponent of the few values whose carries would overflow the top digit.
_HEADROOM = _CARRIES * 2 + 2


def suits(step: BlockProducts, depth: int) -> bool:
    is_one_row = (step.decoding.bits, step.decoding.height) == (4, 1)
    return (HAS_DOT or HAS_PAIRS) and is_one_row and SHALLOWEST <= depth <= DEEPEST


class _Row:
    """The input's digits, and for each span what one integer stands for and the sum of its integers."""

    def __init__(self, t: Tile, span: int) -> None:
        self.span = span
        self._digits, self._spans = stack(DIGITS * DEEPEST), stack(8 * DEEPEST // span)
        # For each word of weights: what meets its low nibbles and then its high ones, digit by digit.
        places = product(range(0, span, _PER_WORD), range(2), range(DIGITS), range(4))
        order = [4 * (word + nibble + 2 * byte) + digit for word, nibble, digit, byte in places]
        with loop(0, t.depth, span) as first:
            values = load(t["source"].address + first * 4, "f32", span, at_most(t.depth - first, span))
            largest = (values.view("s32") & _ABSOLUTE).across(at_least)
            power = at_most(largest, _EXPONENT) + _HEADROOM & _EXPONENT
            step = at_least(power.view("f32") * 2.0**-_LEADING_BIT, 2.0**-149)
            step = where(largest.equals(0), 1, step)  # a subnormal is slow
            # Infinity or NaN makes the step infinite and every integer 0, and so the sums NaN.
            whole = intrinsic("rint", values / step)
            whole = where(whole.is_nan(), 0, whole).to("s32")
            store(self._digits + first * DIGITS, (whole + _CARRIES ^ _CARRIES).view("s8").shuffle(order))
            store(self._entry(first), step)
            store(self._entry(first) + 4, whole.across(Value.__add__).to("f32"))

    def _entry(self, first: Value) -> Value:
        return self._spans + (first >> (self.span // 8).bit_length() - 1)

    def step_and_sum(self, first: Value) -> list[Value]:
        return [load(self._entry(first) + offset, "f32") for offset in (0, 4)]

    def digits(self, first: Value, offset: int, nibble: int, digit: int) -> Value:
        """In every lane, those for the word of weights that begins `offset` levels into a span."""
        place = offset * DIGITS + 4 * (nibble * DIGITS + digit)
        return load(self._digits + first * DIGITS + place, "s32").splat(SUM_LANES)


def _multiply_add(total: Value, codes: Value, digits: Value) -> Value:
    if HAS_DOT:
        return dot_bytes(total, codes, digits)
    return (total.view("s16") + pairs_of_bytes(codes, digits)).view("s32")


def _from_digits(low: Value, middle: Value, high: Value) -> Value:
    if HAS_DOT:
        low += middle << 8
    else:
        low, high = sum_of_pairs(low, 1) + sum_of_pairs(middle, 256), sum_of_pairs(high, 1)
    return intrinsic("fmuladd", high.to("f32"), 2**16, low.to("f32"))


def _dots(row: _Row, columns: Columns, first: Value) -> list[Value]:
    """For each vector, the dot product of a span's integers and the bare codes."""
    sums = [[constant(0, "s32", SUM_LANES)] * DIGITS for _ in range(columns.vectors)]
    for offset in range(0, row.span, _PER_WORD):
        words = list(columns.words(first, _PER_WORD, offset))
        for nibble, digit in product(range(2), range(DIGITS)):
            digits = row.digits(first, offset, nibble, digit)
            for totals, word in zip(sums, words, strict=True):
                totals[digit] = _multiply_add(totals[digit], word >> 4 * nibble & _NIBBLES, digits)
    return [_from_digits(*totals) for totals in sums]


def row_by_digits(t: Tile, span: int) -> None:
    row, vectors = _Row(t, span), min(4, STRIP // SUM_LANES)
    totals = stack(4 * 2 * STRIP)
    # Memory is quicker with two streams, so a strip goes together with one from the second half.
    half = (t.columns + (2 * STRIP - 1)) // (2 * STRIP) * STRIP
    with loop(0, half, STRIP) as left:
        width = where(left + half < t.columns, constant(2 * STRIP), STRIP)

        def strip_of(column: Value) -> Value:
            return where(column < STRIP, left, left + half)

        store(totals, constant(0, "f32", 2 * STRIP))
        # Whole strips for each span, so that each is read in order.
        with (
            loop(0, t.depth, span, short=True) as first,
            loop(0, width, vectors * SUM_LANES, short=True) as column,
        ):
            columns = Columns(t, strip_of(column), column & STRIP - 1, vectors)
            number = block_number(t, first)
            dots, (step, input_sum) = _dots(row, columns, first), row.step_and_sum(first)
            each = zip(dots, columns.zero_points(number), columns.scales(number), strict=True)
            for j, (bare, zero_points, scales) in enumerate(each):
                slot = totals + (column + j * SUM_LANES) * 4
                centered = intrinsic("fmuladd", -zero_points.to("f32"), input_sum, bare)
                store(slot, intrinsic("fmuladd", centered * step, scales, load(slot, "f32", SUM_LANES)))
        with loop(0, width, SUM_LANES, short=True) as x:
            results = load(totals + x * 4, "f32", SUM_LANES)
            store_results(t, constant(0), strip_of(x) + (x & STRIP - 1), results)
