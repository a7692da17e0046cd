"""Sums of products of bytes, by the best instruction that the processor has."""

from llvmlite import binding, ir

from .control import Variable
from .target import FEATURES, IS_X86, PROCESSOR, REGISTER_BYTES
from .vector import BUILDER, Value, call, constant, intrinsic, joined, llvm_type

HAS_VNNI = IS_X86 and ("avx512vnni" in FEATURES or ("avxvnni" in FEATURES and REGISTER_BYTES == 32))
HAS_DOT = HAS_VNNI or "dotprod" in FEATURES
HAS_MATRICES = "i8mm" in FEATURES
HAS_PAIRS = IS_X86 and REGISTER_BYTES > 16  # for `pairs_of_bytes`
LEFT_BYTE = "u8" if HAS_VNNI else "s8"  # x86 multiplies only unsigned by signed bytes
_PMADDWD = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}  # by lanes of s32


def _arm(extension: str, instruction: str, total: Value, left: Value, right: Value) -> Value:
    """As assembly where LLVM is not told of the extension. It has no assembler for other processors."""
    if extension not in PROCESSOR.unlisted:
        name = f"llvm.aarch64.neon.{instruction}.v4i32.v16i8"
        return Value(call(name, total.ir.type, total.ir, left.view("s8").ir, right.view("s8").ir), "s32")
    binding.initialize_native_asmparser()
    operands = [total.ir, left.ir, right.ir]
    signature = ir.FunctionType(total.ir.type, [operand.type for operand in operands])
    text = f".arch_extension {extension}\n{instruction} $0.4s, $2.16b, $3.16b"
    return Value(BUILDER.get().asm(signature, text, "=w,0,w,w", operands, side_effect=False), "s32")


def pair_sums(left: Value, right: Value) -> Value:
    """Of the products of s16, which x86 forms in one instruction."""
    lanes = left.lanes // 2
    if not IS_X86:
        products = left.to("s32") * right.to("s32")
        return products.shuffle(range(0, 2 * lanes, 2)) + products.shuffle(range(1, 2 * lanes, 2))
    if 4 * lanes > REGISTER_BYTES:
        halves = range(lanes), range(lanes, 2 * lanes)
        return joined([pair_sums(left.shuffle(half), right.shuffle(half)) for half in halves])
    return Value(call(f"llvm.x86.{_PMADDWD[lanes]}", llvm_type("s32", lanes), left.ir, right.ir), "s32")


def _by_halves(lanes: int) -> list[int]:
    """As x86 unpacks a register of s16: the lower four of every eight lanes, and then the upper."""
    return sorted(range(lanes), key=lambda lane: (lane // (REGISTER_BYTES // 2), lane & 4))


class TwoProducts:
    """Sums in s32, to each lane of which two products are added at a time. Their factors fit in s16."""

    def __init__(self, start: Value) -> None:
        self._totals = Variable(start.shuffle(_by_halves(start.lanes)) if IS_X86 else start)

    @staticmethod
    def paired(first: Value, second: Value) -> Value:
        lanes = first.lanes
        if not IS_X86:
            return joined([first.to("s16"), second.to("s16")])
        # Without the fence LLVM would interleave bytes before it widens them, which takes twice the shuffles.
        a, b = (intrinsic("arithmetic.fence", x.to("s16").view("f32")).view("s16") for x in (first, second))
        return a.shuffle([lane + side for lane in _by_halves(lanes) for side in (0, lanes)], b)

    def add(self, first: Value, second: Value, paired_factors: Value) -> None:
        paired, lanes = self.paired(first, second), first.lanes
        if IS_X86:
            self._totals.set(self._totals.get() + pair_sums(paired, paired_factors))
            return
        products = paired.to("s32") * paired_factors.to("s32")
        for half in (range(lanes), range(lanes, 2 * lanes)):
            self._totals.set(self._totals.get() + products.shuffle(half))

    def totals(self) -> Value:
        totals = self._totals.get()
        order = _by_halves(totals.lanes)
        return totals.shuffle(map(order.index, range(totals.lanes))) if IS_X86 else totals


def evens_and_odds(codes: Value) -> tuple[Value, Value]:
    """Every other s8, as s16."""
    pairs = codes.view("s16")
    return pairs << 8 >> 8, pairs >> 8


def dot_bytes(total: Value, left: Value, right: Value) -> Value:
    """Adds to each s32 lane the products of its own four `LEFT_BYTE`s and s8. All fill one register."""
    if HAS_VNNI:
        name = f"llvm.x86.avx512.vpdpbusd.{8 * REGISTER_BYTES}"
        return Value(call(name, total.ir.type, total.ir, left.view("s32").ir, right.view("s32").ir), "s32")
    if HAS_DOT:
        return _arm("dotprod", "sdot", total, left, right)
    evens, odds = map(pair_sums, evens_and_odds(left), evens_and_odds(right))
    return total + evens + odds


def pairs_of_bytes(left: Value, right: Value) -> Value:
    """In each s16 lane, the products of its two u8 and s8 together. They saturate."""
    name = "avx512.pmaddubs.w.512" if REGISTER_BYTES == 64 else "avx2.pmadd.ub.sw"
    sums = llvm_type("s16", REGISTER_BYTES // 2)
    return Value(call(f"llvm.x86.{name}", sums, left.view("u8").ir, right.view("s8").ir), "s16")


def sum_of_pairs(pairs: Value, factor: int) -> Value:
    """In each s32 lane, its two s16 together, times `factor`."""
    return pair_sums(pairs.view("s16"), constant(factor, "s16", REGISTER_BYTES // 2))


def dot_matrices(total: Value, rows: Value, columns: Value) -> Value:
    """Adds the products of two rows and two columns, each of eight s8, to 2 x 2 sums. It needs i8mm."""
    return _arm("i8mm", "smmla", total, rows, columns)
