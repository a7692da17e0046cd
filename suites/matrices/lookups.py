"""Cases of the operators that are steered by indices."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import product

import numpy as np
from msgspec import structs

from opconform.reference.dtypes import INDEX, STORAGE, Array, bits, is_float
from opconform.reference.operators import find

from ..case import Case
from ..later_dtypes import FIRST_ANY
from ..matrix import Shape, invalid, matrix
from ..sampler import Sampler
from ..suite import CATALOGUE, Suite, since
from .sizes import (
    ELEMENT_SIZES,
    LANDMARKS,
    LARGE,
    RAGGED_ROWS,
    SHARED_ROWS,
    TAIL_LENGTHS,
    UNEVEN,
    boundaries,
    every_layout,
    movable,
    named,
    tails,
)

EMBEDDING, HASHTABLE = "embedding_lookup", "hashtable_lookup"
BAD_INDICES = {
    "minus-1": -1,
    "past-end": 5,
    "least": -(2**31),
    "greatest": 2**31 - 1,
    "2-to-16": 2**16,
    "2-to-30": 2**30,
}
NEAR_MISSES = ("minus-1", "past-end")
FROM_END = {"negative_indices": "from_end"}


def _counts_from_end(sampler: Sampler) -> bool:
    return FROM_END.items() <= sampler.problem.attrs.items()


def _indices(sampler: Sampler) -> dict[str, Array]:
    problem = sampler.problem
    name, last = list(problem.inputs)[1], max(problem["input"].shape[problem.attrs.get("axis", 0)] - 1, 0)
    indices = sampler.draws.integers(problem[name].size, 0, last).astype(STORAGE[problem[name].dtype])
    indices[:3] = [last, 0, last][: len(indices)]
    if sampler.pattern == "sorted":  # one run of rows, but for a swapped pair that its ends do not betray
        indices = np.arange(len(indices), dtype=indices.dtype) % (last + 1)
        pair = indices[len(indices) // 3 :][:2]
        pair[:] = pair[::-1]
    if _counts_from_end(sampler):
        indices[sampler.launch % 2 :: 2] -= last + 1
        indices[3:4] = -last - 1
    return {"input": movable(sampler), name: indices.reshape(problem[name].shape)}


def _keys(sampler: Sampler) -> dict[str, Array]:
    draws, count = sampler.draws, sampler.problem["keys"].size
    # Spread over all of s32, so that a difference of two keys overflows.
    gap = 2**32 // (count + 1)
    keys = -(2**31) + np.arange(count) * gap + draws.integers(count, 0, gap - 1)
    if sampler.pattern == "edges" and count > 2:
        keys[[0, count // 2, -1]] = -(2**31), (keys[count // 2 - 1] + 1), 2**31 - 1
    pool = keys if count else np.zeros(1, "i8")

    def lookups(n: int) -> Array:
        near = draws.choice(n, pool) + draws.choice(n, np.array([0, 0, 0, 0, 0, 1, -1, 2**16]))
        near[:5] = [pool[-1], pool[0], pool[-1] + 1, pool[0] - 1, 0][:n]
        return np.asarray(np.clip(near, -(2**31), 2**31 - 1))

    return {"keys": keys.astype("i4"), "lookups": sampler.fill("lookups", lookups), "input": movable(sampler)}


def _classes(sampler: Sampler) -> dict[str, Array]:
    draws, depth = sampler.draws, sampler.problem.attrs["depth"]
    outside = np.array([-1, depth, -depth, 256, 65536, -(2**31), 2**31 - 1, depth - 1, depth - 1, 0])
    if sampler.problem["indices"].dtype == "s64":  # these are classes if the high half is dropped
        outside = np.append(outside, [2**32, 2**32 + depth - 1, -(2**32), -(2**63)])
    if _counts_from_end(sampler):
        outside = np.append(outside, [-depth - 1, -2 * depth, *draws.integers(10, -max(depth, 1), -1)])
    on, off = (np.array(movable(sampler, name)) for name in ("on_value", "off_value"))
    if sampler.pattern == "specials" and is_float(on):  # a NaN with a payload, and a negative zero
        bits(on)[...], off[...] = bits(np.array(np.inf, on.dtype)) | 5, -0.0
    if on.tobytes() == off.tobytes():
        bits(off)[...] ^= 1
    indices = sampler.fill(
        "indices",
        lambda n: np.where(
            draws.chance(n, 0.3), draws.choice(n, outside), draws.integers(n, 0, max(depth - 1, 0))
        ),
    )
    return {"indices": indices, "on_value": on, "off_value": off}


def _table(op: str, table: Shape, count: int) -> list[Shape]:
    return [(count,), table[:1], table] if op == HASHTABLE else [table, (count,)]


def _with_s64_indices(cases: Iterable[Case]) -> Iterator[Case]:
    for case in since(2, cases):
        (name,) = find(case.op).index_inputs
        inputs = case.inputs | {name: structs.replace(case.inputs[name], dtype="s64")}
        yield structs.replace(case, name=f"{case.name}/{name}=s64", inputs=inputs)


def _long_index_rows(op: str) -> Iterator[Case]:
    """The cases that are run with s64 indices."""
    (name,) = find(op).index_inputs
    counts = [*range(1, 34), 300, 65537]
    yield from matrix(op, ["f32"], [_table(op, (70, 3), count) for count in counts], data=["bits"])
    shapes = [_table(op, table, 19) for table in [(7, 35), (300, 64), (65539, 1)]]
    yield from matrix(op, ELEMENT_SIZES, shapes, layouts=["dense", *UNEVEN], data=["bits"])
    if op == "gather":
        shapes = [[(4, 5, 37), indices] for indices in [(), (2, 19), (70,)]]
        yield from matrix(op, ELEMENT_SIZES, shapes, [{"axis": 1}, {"axis": 2}], ["dense", *UNEVEN], ["bits"])
    # The low half of each of the last three is a good index.
    bad = BAD_INDICES | {"2-to-32": 2**32 + 1, "minus-2-to-32": 1 - 2**32, "least-s64": -(2**63)}
    for why, index in bad.items():
        indices = {name: ("s64", (41,), [*[2] * 40, index])}
        for width in (3, 64):
            yield invalid(op, f"{why}-width-{width}", None, input=("f32", (5, width)), **indices)
        if op == "gather":
            yield invalid(op, f"{why}-last-axis", {"axis": 1}, input=("f32", (2, 5)), **indices)


def _from_end(op: str) -> Iterator[Case]:
    if op == "gather":
        shapes: list[list[Shape]] = [[(4, 5, 37), indices] for indices in [(), (2, 19), (3, 70)]]
        attrs = [{"axis": axis} | FROM_END for axis in (0, 1, -1)]
    else:
        shapes = [[indices, (), ()] for indices in [(41,), (3, 70)]]
        attrs = [{"depth": depth, "axis": axis} | FROM_END for depth in (1, 19) for axis in (0, -1)]
    cases = list(matrix(op, ["f32", "u8"], shapes, attrs, ["dense", "padded"], ["bits"]))
    yield from since(2, cases)
    yield from _with_s64_indices(cases)
    if op == "gather":
        for dtype, index in [*product(INDEX, (-6, 5, -10, -(2**31))), ("s64", -1 - 2**32), ("s64", -(2**63))]:
            tensors = {"input": ("f32", (5, 9)), "indices": (dtype, (41,), [*[-2] * 40, index])}
            yield from since(2, [invalid(op, f"from-end-{dtype}={index}", FROM_END, **tensors)])


def _row_smoke(op: str) -> Iterator[Case]:
    yield from matrix(op, ["f32", "u8"], [_table(op, (21, 70), 9)], layouts=UNEVEN, data=["bits"])
    yield next(_rejected(op))
    if op != HASHTABLE:
        yield from _with_s64_indices(matrix(op, ["f32"], [_table(op, (21, 70), 9)], layouts=["padded"]))


def _rejected(op: str) -> Iterator[Case]:
    if op == HASHTABLE:
        for why, keys in {"repeated": [1, 3, 3], "descending": [5, 4, 9], "late": [*range(299), 7]}.items():
            count = len(keys)
            yield invalid(
                op,
                f"keys-{why}",
                lookups=("s32", (2,)),
                keys=("s32", (count,), keys),
                input=("f32", (count, 3)),
            )
        yield invalid(
            op, "no-lookups", lookups=("s32", (0,)), keys=("s32", (2,), [2, 1]), input=("f32", (2, 3))
        )
        yield invalid(op, "key-count", lookups=("s32", (2,)), keys=("s32", (3,)), input=("f32", (4, 3)))
        return
    name = "lookups" if op == EMBEDDING else "indices"
    for why, index in BAD_INDICES.items():
        for width, indices in ((64, [1, index, 0]), (3, [*[2] * 40, index])):
            tensors = {"input": ("f32", (5, width)), name: ("s32", (len(indices),), indices)}
            yield invalid(op, f"{why}-width-{width}", None, **tensors)
    for dtype, why, width in product(ELEMENT_SIZES, NEAR_MISSES, (3, 64)):
        tensors = {"input": (dtype, (5, width)), name: ("s32", (2,), [0, BAD_INDICES[why]])}
        yield invalid(op, f"{why}-last-{dtype}-width-{width}", None, **tensors)
    for count, place in [(300, 299), (4200, 2049), (4200, 4199)]:
        indices = [5 if i == place else 1 for i in range(count)]
        tensors = {"input": ("f32", (5, 3)), name: ("s32", (count,), indices)}
        yield invalid(op, f"past-end-at-{place}-of-{count}", None, **tensors)
    yield invalid(op, "empty-table", None, input=("f32", (0, 4)), **{name: ("s32", (1,), [0])})
    yield invalid(op, "empty-rows", None, input=("f32", (5, 0)), **{name: ("s32", (2,), [0, 5])})
    yield invalid(op, "float-indices", None, input=("f32", (5, 4)), **{name: ("f32", (2,))})


def _row_standard(op: str, wide: bool) -> Iterator[Case]:
    layouts, core = every_layout(wide), wide or op == EMBEDDING
    usual_layouts = ["dense", "aligned"] if core else ["dense"]
    for dtype in ELEMENT_SIZES:
        shapes = [_table(op, (6, n), 5) for n in tails(dtype, wide)]
        yield from matrix(op, [dtype], shapes, layouts=layouts if wide else usual_layouts, data=["bits"])
    sizes: list[tuple[Shape, int]] = [((rows + 3, width), rows + 3) for rows, width in LANDMARKS]
    if core:
        sizes += [((6, n), 5) for n in TAIL_LENGTHS]
    yield from matrix(op, FIRST_ANY, [_table(op, *size) for size in sizes], data=["bits"])
    sizes = [size for n in boundaries(wide) for size in [((3, n), 4), ((n, 2), 300), ((9, 3), n)]]
    yield from matrix(
        op, ELEMENT_SIZES if core else ["f32"], [_table(op, *size) for size in sizes], data=["bits"]
    )
    sizes = [
        ((7, 35), 11),
        ((4, 2, 3, 19), 5),
        ((3, 2, 1, 2, 2, 3), 4),
        ((1, 1), 1),
        ((4, 0), 3),
        ((4, 3), 0),
        ((0, 3), 0),
    ]
    yield from matrix(op, FIRST_ANY, [_table(op, *size) for size in sizes], layouts=layouts, data=["edges"])
    shapes = [_table(op, (6, n), 9) for _, n in (SHARED_ROWS, *RAGGED_ROWS)]
    yield from matrix(op, ELEMENT_SIZES, shapes, layouts=["padded"], data=["bits"])
    yield from matrix(op, ELEMENT_SIZES, [_table(op, (70, n), 64) for n in (1, 35)], data=["sorted"])
    sizes = [((2000, 384), 128), ((9, 4099), 520)] if core else [((500, 64), 700)]
    yield from matrix(op, ["f32"], [_table(op, *size) for size in sizes])
    if wide:
        yield from matrix(op, ["u8"], [_table(op, (2**21 + 9, 1025), 64)], data=["bits"])
    yield from _rejected(op)
    if op != HASHTABLE:
        yield from _with_s64_indices(_long_index_rows(op))
    if op == EMBEDDING:
        yield invalid(op, "table-rank-1", input=("f32", (5,)), lookups=("s32", (2,)))
        yield invalid(op, "lookups-rank-2", input=("f32", (5, 3)), lookups=("s32", (2, 2)))
        yield invalid(
            op, "other-scale", input=("qasymm8", (5, 3)), lookups=("s32", (2,)), output=("qasymm8=1,0", None)
        )
    elif op == HASHTABLE:
        shapes = [_table(op, (n,), 60) for n in range(36)] + [_table(op, (0, 35), 3)]
        yield from matrix(op, ["qasymm8_signed"], shapes, layouts=["offset"], data=["random", "edges"])
        shapes = [_table(op, (3,), n) for _, n in (SHARED_ROWS, *RAGGED_ROWS)]
        yield from matrix(op, ELEMENT_SIZES, shapes, layouts=["padded"], data=["bits"])
    else:
        shapes = [[(4, 5, 37), indices] for indices in [(), (7,), (2, 19), (2, 1, 3), (2, 3, 2, 4), (0, 2)]]
        yield from matrix(
            op, ELEMENT_SIZES, shapes, [{"axis": a} for a in (0, 1, 2, -1, -3)], layouts, ["bits"]
        )
        shapes = [[(n,), (70,)] for n in (1, 257, 65537)]
        shapes.append([(3, 300), (9000,)])
        yield from matrix(op, ELEMENT_SIZES, shapes, [{"axis": -1}], data=["bits"])
        shapes = [[(rows, 3), (n,)] for rows, n in (SHARED_ROWS, *RAGGED_ROWS)]
        yield from matrix(op, ELEMENT_SIZES, shapes, [{"axis": -1}], ["padded"], ["bits"])
        # Each element has an index of its own, so each iteration of an unrolled loop must check one.
        for dtype, why, place in product(ELEMENT_SIZES, NEAR_MISSES, range(0, 64, 9)):
            indices = ("s32", (64,), [BAD_INDICES[why] if i == place else 1 for i in range(64)])
            name = f"last-axis-{why}-{dtype}-at-{place}"
            yield invalid(op, name, {"axis": 1}, input=(dtype, (2, 5)), indices=indices)
        yield from matrix(op, ELEMENT_SIZES, [[(3, 70), (64,)]], [{"axis": 1}], data=["sorted"])
        for axis in range(3):  # an index that any other axis would hold
            table = ("f32", tuple(5 if other == axis else 9 for other in range(3)))
            yield invalid(op, f"past-axis-{axis}", {"axis": axis}, input=table, indices=("s32", (1,), [5]))
        yield invalid(op, "axis", {"axis": 2}, input=("f32", (5, 3)), indices=("s32", (2,)))
        yield from _from_end(op)


def _row_bench(op: str) -> Iterator[Case]:
    tables = [(1048576, 64), LARGE]
    if op == EMBEDDING:
        tables.append((262147, 251))
    yield from named("large", matrix(op, ["f32"], [_table(op, table, table[0]) for table in tables]))
    yield from named("layer", matrix(op, ["f32"], [_table(op, (30522, 384), 128)]))


def _hot(
    dtypes: list[str],
    indices: list[Shape],
    depths: list[int],
    axes: list[int],
    layouts: tuple[str, ...] = ("dense",),
) -> Iterator[Case]:
    attrs = [{"depth": depth} | ({"axis": axis} if axis != -1 else {}) for depth in depths for axis in axes]
    return matrix("one_hot", dtypes, [[shape, (), ()] for shape in indices], attrs, layouts, ["bits"])


def _hot_standard(wide: bool) -> Iterator[Case]:
    for dtype in ELEMENT_SIZES:
        yield from _hot([dtype], [(23,)], list(tails(dtype if wide else "f32", wide)), [-1], ("aligned",))
        yield from _hot([dtype], [(n,) for n in tails(dtype if wide else "f32", wide)], [3], [0])
        yield from _hot([dtype], [SHARED_ROWS], [3], [0], UNEVEN)
        yield from _hot([dtype], list(RAGGED_ROWS), [3], [0], ("padded",))
        yield from _hot([dtype], [(40,)], [n for _, n in RAGGED_ROWS], [-1], ("padded",))
        yield from _hot([dtype], [(40,)], [131], [-1], UNEVEN)
    yield from _hot(list(FIRST_ANY), [(3, 35)], [5], [0, 1, -1], every_layout(wide))
    yield from _hot(["f32"], [(), (0,), (2, 1, 3, 2, 2)], [0, 1, 4], [0, -1], UNEVEN)
    yield from _hot(["u8"], [(13,)], boundaries(wide), [-1])
    for rows, depth in LANDMARKS:
        yield from _hot(list(FIRST_ANY), [(rows + 11,)], [depth], [-1])
    shapes: list[list[Shape]] = [[(n,), (), ()] for n in range(15, 19)]
    yield from matrix("one_hot", ["f32", "f16"], shapes, [{"depth": 19}], data=["specials", "tiny", "edges"])
    yield from _with_s64_indices(_hot(list(ELEMENT_SIZES), [(3, 70)], [19], [0, -1], ("dense", *UNEVEN)))
    yield from _with_s64_indices(_hot(["f32"], [(n,) for n in TAIL_LENGTHS], [3], [0]))
    yield from _from_end("one_hot")
    scalars = {"on_value": ("f32", ()), "off_value": ("f32", ())}
    yield invalid("one_hot", "negative-depth", {"depth": -1}, indices=("s32", (2,)), **scalars)
    yield invalid("one_hot", "axis", {"depth": 3, "axis": 2}, indices=("s32", (2,)), **scalars)
    yield invalid(
        "one_hot",
        "mixed-types",
        {"depth": 3},
        indices=("s32", (2,)),
        on_value=("u8", ()),
        off_value=("s8", ()),
    )


def _hot_bench() -> Iterator[Case]:
    yield from named("large", _hot(["f32"], [(65536,)], [1000], [-1]))
    yield from named("layer", _hot(["f32"], [(128,)], [1000], [-1]))


for _op in (EMBEDDING, "gather", HASHTABLE):
    _data = _keys if _op == HASHTABLE else _indices
    CATALOGUE[_op] = Suite(
        partial(_row_smoke, _op), partial(_row_standard, _op), partial(_row_bench, _op), _data
    )
CATALOGUE["one_hot"] = Suite(
    partial(_hot, ["f32"], [(3, 21)], [19], [0, -1], UNEVEN), _hot_standard, _hot_bench, _classes
)
