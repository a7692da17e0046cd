"""Tile kernels that normalize along contiguous rows, or down columns. Later passes read from the cache."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from operator import add

from ...lowering.ir.normalization import Normalization
from ..emit.control import Variable, either, loop, sweep
from ..emit.memory import LINE, first_lanes, load, prefetch, prefetch_partial_line, stack, store, write_row
from ..emit.target import REGISTER_BYTES
from ..emit.tile import LANES, Tile
from ..emit.vector import Value, at_least, at_most, clamp, constant, where

WIDE = REGISTER_BYTES  # lanes in four registers, whose instructions alternate and hide each other's latency
CHAIN = 1024  # additions in a lane, after which a long sum starts a new block
BATCH_TERMS = 2048  # of short rows that go through each pass together, within the first-level cache
KEPT_TERMS = 65536  # a power of two; those of a longer row are computed again

Term = Callable[[Value, Value], Value]  # of an element and its center
Combine = Callable[[Value, Value], Value]
# Combines the terms from an identity, given the centers. Each row or column has a lane.
Pass = Callable[[Term, Combine, float, Value], Value]


def _normalization(t: Tile) -> Normalization:
    assert isinstance(t.signature.arithmetic, Normalization)
    return t.signature.arithmetic


def _statistics(t: Tile, first_pass: Pass, second_pass: Pass) -> dict[str, Value]:
    steps = t.signature.normalization
    center = constant(0, "f32", LANES)
    if _normalization(t).centers:
        combined = first_pass(
            lambda x, _: x, lambda a, b: t.evaluate(steps.combine, a=a, b=b), steps.identity.value, center
        )
        center = t.evaluate(steps.center, combined=combined)
    total = second_pass(lambda x, center: t.evaluate(steps.term, x=x, center=center), add, 0, center)
    return {"center": center, "spread": t.evaluate(steps.spread, total=total)}


def _combined(
    t: Tile, terms: Callable[[Value, int, Value | None], Value], combine: Combine, identity: float
) -> Value:
    """`terms(position, lanes, count)` along a whole row."""
    nothing = constant(identity, "f32", LANES)
    total, unrolled = Variable(nothing), t.depth & -WIDE
    with loop(0, unrolled, CHAIN * WIDE) as start:
        block = Variable(constant(identity, "f32", WIDE))
        with loop(start, at_most(start + CHAIN * WIDE, unrolled), WIDE, short=True) as position:
            block.set(combine(block.get(), terms(position, WIDE, None)))
        parts = (block.get().shuffle(range(lane, lane + LANES)) for lane in range(0, WIDE, LANES))
        total.set(combine(total.get(), reduce(combine, parts)))

    def take(position: Value, count: Value | None) -> None:
        value = terms(position, LANES, count)
        if count is not None:
            value = where(first_lanes(count, LANES), value, nothing)
        total.set(combine(total.get(), value))

    sweep(unrolled, t.depth, LANES, take, short=True)
    return total.get().across(combine)


class _Batch:
    """Rows that go through each pass together, so that none waits for its own sum, root or logarithm."""

    def __init__(self, t: Tile, top: Value, size: Value) -> None:
        self._t, self.top, self.size = t, top, size
        self.count = at_most(size, t.rows - top)  # the last batch may be short

    @contextmanager
    def rows(self, **vectors: Value) -> Iterator[tuple[Value, dict[str, Value]]]:
        """A loop that gives each row's number, and its lane of the vectors."""
        slots = {name: stack(4 * LANES) for name in vectors}
        for name, vector in vectors.items():
            store(slots[name], vector)
        with loop(0, self.count, short=True) as lane:
            yield self.top + lane, {name: load(slot + lane * 4, "f32") for name, slot in slots.items()}

    def kept_offset(self, y: Value, position: Value) -> Value:
        return ((y - self.top) * ((self._t.depth + (LANES - 1)) & -LANES) + (position & KEPT_TERMS - 1)) * 4

    def along(self, prefetches: bool, kept: Value | None = None) -> Pass:
        """The terms of rows that are short enough are left at `kept`."""
        source = self._t["source"]

        def run(term: Term, combine: Combine, identity: float, centers: Value) -> Value:
            totals = stack(4 * LANES)
            store(totals, constant(1, "f32", LANES))  # the lanes without a row need no special case
            with self.rows(center=centers) as (y, own):

                def terms(position: Value, lanes: int, count: Value | None) -> Value:
                    if prefetches:  # the next batch arrives while this one is worked on
                        for line in range(0, lanes * source.itemsize, LINE):
                            prefetch(source.row(y + self.size) + position * source.itemsize + line)
                    x = source.read(source.row(y) + position * source.itemsize, lanes, count)
                    value = term(x, own["center"])
                    if kept is not None:
                        store(kept + self.kept_offset(y, position), value)
                    return value

                store(totals + (y - self.top) * 4, _combined(self._t, terms, combine, identity))
            return load(totals, "f32", LANES)

        return run


def _write_results(t: Tile, batch: _Batch, statistics: dict[str, Value], kept: Value | None) -> None:
    output, source, stream = t["output"], t["source"], t.stream
    inputs = {"x": source} | {name: t[name] for name in ("gamma", "beta") if name in t.operands}
    lanes = LINE // output.itemsize if stream else LANES
    with batch.rows(**statistics) as (y, own):

        def compute(position: Value, count: Value | None) -> Value:
            # The other passes of a norm are too brief to fetch a batch, so this one helps.
            if stream and not _normalization(t).costly_terms:
                prefetch(source.row(y + batch.size * 2) + position * source.itemsize)
            values = {
                name: operand.read(operand.row(y) + position * operand.itemsize, lanes, count)
                for name, operand in inputs.items()
            }
            return t.for_output(t.evaluate(t.signature.normalization.result, **values, **own))

        def scale(position: Value, count: Value | None) -> Value:
            assert kept is not None
            terms = load(kept + batch.kept_offset(y, constant(0)) + position * 4, "f32", lanes)
            return t.for_output(terms * own["spread"])

        if stream:
            prefetch_partial_line(output.row(y + batch.size) + t.depth * output.itemsize)
        write = partial(write_row, output.row(y), t.depth, output.itemsize, lanes, stream)
        if kept is None:
            write(compute)
        else:
            with either(t.depth <= KEPT_TERMS) as (then, otherwise):
                with then:
                    write(scale)
                with otherwise:
                    write(compute)


def normalize_rows(t: Tile) -> None:
    kept = stack(4 * (KEPT_TERMS + LINE)) if _normalization(t).scales_terms else None
    size = clamp(constant(BATCH_TERMS) // at_least(t.depth, 1), 1, LANES)
    with loop(0, t.rows, size) as top:
        batch = _Batch(t, top, size)
        passes = batch.along(prefetches=False), batch.along(prefetches=True, kept=kept)
        _write_results(t, batch, _statistics(t, *passes), kept)


def normalize_columns(t: Tile) -> None:
    output, source = t["output"], t["source"]
    with loop(0, t.rows) as y:

        def strip(x: Value, count: Value | None) -> None:
            def read(level: Value) -> Value:
                address = source.row(y) + level * source.depth_stride + x * source.itemsize
                prefetch(address + 2 * LINE)  # for a later strip
                return source.read(address, LANES, count)

            def down(term: Term, combine: Combine, identity: float, centers: Value) -> Value:
                nothing = constant(identity, "f32", LANES)
                total, block = Variable(nothing), Variable(nothing)
                with loop(0, t.depth, CHAIN) as start:
                    block.set(nothing)
                    with loop(start, at_most(start + CHAIN, t.depth)) as level:
                        block.set(combine(block.get(), term(read(level), centers)))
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
