"""The least that a kernel can do, to find this processor's ceilings. Columns count bytes."""

from functools import partial, reduce

from ..emit.control import Variable, loop
from ..emit.dots import HAS_DOT, HAS_MATRICES, dot_bytes, dot_matrices, pair_sums
from ..emit.memory import AHEAD, LINE, load, prefetch, store
from ..emit.target import REGISTER_BYTES
from ..emit.tile import Tile
from ..emit.vector import Value, intrinsic, lane_numbers

CHAINS = 12  # independent multiply-adds, enough to fill every pipeline
OPERATIONS_PER_COLUMN = 2 * CHAINS * REGISTER_BYTES // 4
SECTIONS = (1, 2, 4)
BYTE_PRODUCTS = 8 if HAS_MATRICES else 4 if HAS_DOT else 2  # that one instruction adds to a lane


def _flops(t: Tile) -> None:
    factor = load(t["source"].address, "f32", REGISTER_BYTES // 4)
    chains = [Variable(factor + i) for i in range(CHAINS)]
    with loop(0, t.columns):
        for chain in chains:
            chain.set(intrinsic("fmuladd", factor, factor, chain.get()))
    store(t["output"].address, reduce(Value.__add__, (chain.get() for chain in chains)))


def _byte_ops(t: Tile) -> None:
    factor = load(t["source"].address, "s32", REGISTER_BYTES // 4)
    chains = [Variable(factor + i) for i in range(CHAINS)]
    with loop(0, t.columns):
        for chain in chains:
            if HAS_DOT:
                chain.set((dot_matrices if HAS_MATRICES else dot_bytes)(chain.get(), factor, factor))
            else:  # other units than the multipliers could add these up
                chain.set(pair_sums(chain.get().view("s16"), factor.view("s16")))
    store(t["output"].address, reduce(Value.__add__, (chain.get() for chain in chains)))


def _memory(t: Tile, *, reads: bool, writes: bool, sections: int) -> None:
    """Some memory systems reach their rate only with prefetching, or in several sections at once."""
    output, source = t["output"].address, t["source"].address
    length = t.columns // sections
    total = Variable((lane_numbers(LINE // 4).to("f32") * 0.0371 + 0.37).view("u32"))  # ordinary numbers
    with loop(0, length, LINE) as position:
        for offset in (position + length * i for i in range(sections)):
            if reads and sections <= 2:
                prefetch(source + offset + AHEAD)
            value = load(source + offset, "u32", LINE // 4) if reads else total.get()
            if writes:
                store(output + offset, value, stream=t.stream)
            else:
                total.set(total.get() | value)
    store(output, total.get())


PROBES = {"flops": _flops, "byte_ops": _byte_ops} | {
    f"{name}{sections}": partial(_memory, reads=name != "write", writes=name != "read", sections=sections)
    for name in ("read", "write", "copy")
    for sections in SECTIONS
}
