"""Tile kernels that normalize along contiguous rows, or down columns. Later passes read from the cache."""

from collections.abc import Callable
from functools import partial
from operator import add

from ...lowering.ir.normalization import Normalization
from ..emit.control import Variable, either, loop, sweep
from ..emit.memory import LINE, first_lanes, load, prefetch, stack, store, write_row
from ..emit.target import REGISTER_BYTES
from ..emit.tile import LANES, Tile
from ..emit.vector import Value, at_most, constant, where

ROW_LANES = max(LANES, REGISTER_BYTES // 2)  # at least two registers, to hide the latency of an addition
CHAIN = 1024  # additions in a lane, after which a long sum starts a new block
KEPT_TERMS = 8192  # a power of two; those of a longer row are computed again

Term = Callable[[Value], Value]
Combine = Callable[[Value, Value], Value]
Pass = Callable[[Term, Combine, float], Value]  # combines a term of each element, from an identity


def _statistics(t: Tile, first_pass: Pass, second_pass: Pass) -> dict[str, Value]:
    assert isinstance(t.signature.arithmetic, Normalization)
    steps = t.signature.normalization
    center = constant(0, "f32")
    if t.signature.arithmetic.centers:
        combined = first_pass(
            lambda x: x, lambda a, b: t.evaluate(steps.combine, a=a, b=b), steps.identity.value
        )
        center = t.evaluate(steps.center, combined=combined)
    total = second_pass(lambda x: t.evaluate(steps.term, x=x, center=center), add, 0)
    return {"center": center, "spread": t.evaluate(steps.spread, total=total)}


def _along(t: Tile, row: Value, prefetches: bool, kept: Value | None = None) -> Pass:
    """The terms of a row that is short enough are left at `kept`."""
    source = t["source"]

    def run(term: Term, combine: Combine, identity: float) -> Value:
        nothing = constant(identity, "f32", ROW_LANES)
        total, block = Variable(nothing), Variable(nothing)

        def take(position: Value, count: Value | None) -> None:
            address = row + position * source.itemsize
            if prefetches:  # the next row arrives while this one is worked on
                for line in range(0, ROW_LANES * source.itemsize, LINE):
                    prefetch(address + source.row_stride + line)
            value = term(source.read(address, ROW_LANES, count))
            if kept is not None:
                store(kept + (position & (KEPT_TERMS - 1)) * 4, value)
            if count is not None:
                value = where(first_lanes(count, ROW_LANES), value, nothing)
            block.set(combine(block.get(), value))

        with loop(0, t.depth, CHAIN * ROW_LANES) as start:
            block.set(nothing)
            sweep(start, at_most(start + CHAIN * ROW_LANES, t.depth), ROW_LANES, take)
            total.set(combine(total.get(), block.get()))
        return total.get().across(combine)

    return run


def normalize_rows(t: Tile) -> None:
    output = t["output"]
    inputs = {"x": t["source"]} | {name: t[name] for name in ("gamma", "beta") if name in t.operands}
    lanes = LINE // output.itemsize if t.stream else LANES
    assert isinstance(t.signature.arithmetic, Normalization)
    kept = stack(4 * (KEPT_TERMS + lanes)) if t.signature.arithmetic.scales_terms else None
    with loop(0, t.rows) as y:
        row = t["source"].row(y)
        passes = _along(t, row, prefetches=False), _along(t, row, prefetches=True, kept=kept)
        statistics = _statistics(t, *passes)

        def produce(position: Value, count: Value | None) -> Value:
            if t.stream:  # so that memory is read while it is written, too
                prefetch(t["source"].row(y + 2) + position * output.itemsize)
            values = {
                name: operand.read(operand.row(y) + position * operand.itemsize, lanes, count)
                for name, operand in inputs.items()
            }
            return t.for_output(t.evaluate(t.signature.normalization.result, **values, **statistics))

        write = partial(write_row, output.row(y), t.depth, output.itemsize, lanes, t.stream)
        if kept is None:
            write(produce)
        else:
            with either(t.depth <= KEPT_TERMS) as (then, otherwise):
                with then:
                    write(lambda x, _: t.for_output(load(kept + x * 4, "f32", lanes) * statistics["spread"]))
                with otherwise:
                    write(produce)


def normalize_columns(t: Tile) -> None:
    output, source = t["output"], t["source"]
    with loop(0, t.rows) as y:

        def strip(x: Value, count: Value | None) -> None:
            def read(level: Value) -> Value:
                address = source.row(y) + level * source.depth_stride + x * source.itemsize
                prefetch(address + 2 * LINE)  # for a later strip
                return source.read(address, LANES, count)

            def down(term: Term, combine: Combine, identity: float) -> Value:
                nothing = constant(identity, "f32", LANES)
                total, block = Variable(nothing), Variable(nothing)
                with loop(0, t.depth, CHAIN) as start:
                    block.set(nothing)
                    with loop(start, at_most(start + CHAIN, t.depth)) as level:
                        block.set(combine(block.get(), term(read(level))))
                    total.set(combine(total.get(), block.get()))
                return total.get()

            statistics = _statistics(t, down, down)
            with loop(0, t.depth) as level:
                result = t.evaluate(t.signature.normalization.result, x=read(level), **statistics)
                store(
                    output.row(y) + level * output.depth_stride + x * output.itemsize,
                    t.for_output(result),
                    count,
                )

        sweep(0, t.columns, LANES, strip)
