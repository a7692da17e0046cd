"""The least that a kernel can do, to find this processor's ceilings. Columns count bytes."""

from functools import reduce

from .control import Variable, loop
from .memory import AHEAD, LINE, load, prefetch, store
from .target import REGISTER_BYTES
from .tile import Tile
from .vector import Value, constant, intrinsic

CHAINS = 12  # independent multiply-adds, enough to fill every pipeline
OPERATIONS_PER_COLUMN = 2 * CHAINS * REGISTER_BYTES // 4


def probe(t: Tile) -> None:
    output, source = t.addresses
    if t.formula == "flops":
        factor = load(source, "f32", REGISTER_BYTES // 4)
        chains = [Variable(factor + i) for i in range(CHAINS)]
        with loop(0, t.columns):
            for chain in chains:
                chain.set(intrinsic("fmuladd", factor, factor, chain.get()))
        store(output, reduce(Value.__add__, (chain.get() for chain in chains)))
        return
    # Some memory systems need prefetching, or several streams at once, to reach their rate.
    streams = int(t.formula[-1])
    length, total = t.columns // streams, Variable(constant(1, "u32", LINE // 4))
    with loop(0, length, LINE) as position:
        for offset in (position + length * i for i in range(streams)):
            if streams == 1 and "write" not in t.formula:
                prefetch(source + offset + AHEAD)
            value = total.get() if "write" in t.formula else load(source + offset, "u32", LINE // 4)
            if "read" in t.formula:
                total.set(total.get() | value)
            else:
                store(output + offset, value, stream=t.stream)
    store(output, total.get())
