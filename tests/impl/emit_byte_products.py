"""Emits the last step of pickled problems for the processor `TRIPLE FEATURES`.

It prints the first one's assembly, and for each a module that any host can run. A process emits for one
processor only, which is why this is a script.
"""

import json
import pickle
import sys

from opconform.impl.lowering import lower
from opconform.impl.lowering.ir.loop import flatten
from opconform.impl.neon.emit import processor
from opconform.impl.neon.emit.vector import Value


def spelled_out(name, result, total, left, right):
    """An instruction as its maker's manual defines it, in plain vector code."""
    total = Value(total, "s32")
    left = Value(left, "s32").view("u8") if "vpdpbusd" in name else Value(left, "s8")
    right = Value(right, "s32").view("s8") if "vpdpbusd" in name else Value(right, "s8")
    left, right = left.to("s32"), right.to("s32")
    if "smmla" in name:
        depth, rows, columns = 8, (0, 0, 1, 1), (0, 1, 0, 1)
    else:
        depth, rows, columns = 4, range(total.lanes), range(total.lanes)
    for k in range(depth):
        total += left.shuffle([depth * i + k for i in rows]) * right.shuffle([depth * j + k for j in columns])
    return total.ir


def main(triple, features):
    processor.choose(processor.Processor(triple, "", frozenset(features.split())))
    from opconform.impl.neon import compiler, device
    from opconform.impl.neon.emit import dots

    problems = pickle.load(sys.stdin.buffer)
    variants = [device.variant_for(flatten(lower(p, device.ABILITIES).steps[-1])) for p in problems]
    assembly = compiler.target_machine().emit_assembly(compiler.optimized(variants[0]))
    modules = {}
    if dots.HAS_DOT:
        dots.call = spelled_out
        modules = {variant.name: str(compiler.optimized(variant)) for variant in variants}
    json.dump({"assembly": assembly, "modules": modules}, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
