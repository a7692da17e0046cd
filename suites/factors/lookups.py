"""Factors of the operators that are steered by indices."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from msgspec import structs

from opconform.reference.dtypes import STORAGE, Array, bits
from opconform.reference.operators import find

from ..case import Case
from ..draws import Draws
from ..matrix import Shape, matrix
from ..sampler import Sampler
from .mixing import movable
from .networks import with_networks
from .shapes import (
    AXES,
    IMAGE,
    INNER,
    MIDDLE,
    RANKS,
    VOLUMES,
    affordable,
    axis_at,
    enlarged,
    spelt,
    tensor_shape,
)
from .space import Levels, Point, Space
from .tensors import DTYPE_CLASSES, LAYOUTS, case_at, typed

BAD = "bad"  # values that must be rejected
_ONES = "mixed=ones"  # of `one_hot`, on zeros
S32_MIN, S32_MAX = -(2**31), 2**31 - 1


def _run(draws: Draws, count: int, rows: int) -> Array:
    return np.asarray((np.arange(count) + draws.integers(1, 0, max(rows - count, 0))) % rows)


def _nearly_a_run(draws: Draws, count: int, rows: int) -> Array:
    """Its ends, or its least and greatest index, say that it is one."""
    indices = _run(draws, count, rows)
    inner = indices[1:-1]
    inner[:] = inner[draws.permutation(len(inner))]
    return indices


def _short_runs(draws: Draws, count: int, rows: int) -> Array:
    return np.asarray(np.cumsum(draws.choice(count, np.array([1, 1, 1, 1, 0, 0, 2, rows // 3, -1]))) % rows)


_ORDERS: dict[str, Callable[[Draws, int, int], Array]] = {
    "random": lambda draws, count, rows: np.minimum(draws.integers(count, 0, rows + rows // 8), rows - 1),
    "runs": _short_runs,
    "sorted": lambda draws, count, rows: np.sort(draws.integers(count, 0, rows - 1)),
    "run": _run,
    "nearly-run": _nearly_a_run,
    "reversed": lambda draws, count, rows: _run(draws, count, rows)[::-1],
    "strided": lambda draws, count, rows: np.arange(count) * max(rows // max(count, 1), 1) % rows,
    "same": lambda draws, count, rows: draws.integers(1, 0, rows - 1).repeat(count),
}
ORDERS: Levels = {("runs", "sorted"): 3, ("run", "nearly-run", "reversed", "strided", "same"): 3, (BAD,): 1}


def _positions(sampler: Sampler, count: int, rows: int) -> Array:
    """In the order that the case names, and in later launches in any."""
    order = sampler.pattern.partition("=")[2]
    if order not in _ORDERS or sampler.launch:
        order = sampler.draws.choice(1, np.array(["random", "random", *_ORDERS]))[0]
    return _ORDERS[order](sampler.draws, count, rows)


def _indices(sampler: Sampler) -> dict[str, Array]:
    problem, draws = sampler.problem, sampler.draws
    (name,) = find(problem.op).index_inputs
    rows = problem["input"].shape[problem.attrs.get("axis", 0)]
    indices = _positions(sampler, problem[name].size, max(rows, 1)).astype(STORAGE[problem[name].dtype])
    if sampler.pattern.endswith(BAD) and indices.size:
        place = min(draws.integers(1, 0, indices.size * 3 // 2)[0], indices.size - 1)  # often in the tail
        indices[place] = draws.choice(1, np.array([-1, rows, rows, -rows, 2**16 + rows, S32_MIN]))[0]
    return {"input": movable(sampler), name: indices.reshape(problem[name].shape)}


def _keys(draws: Draws, count: int, spacing: str) -> Array:
    if spacing == "spread":
        gap = 2**32 // (count + 1)
        return np.asarray(S32_MIN + np.arange(count) * gap + draws.integers(count, 0, gap - 1))
    steps = {"consecutive": [1], "strided": [3], "gaps": [1, 1, 1, 1, 2], "clusters": [1, 1, 2, 5, 256, 1000]}
    keys = np.cumsum(draws.choice(count, np.array(steps.get(spacing, [1]))))
    last = int(keys.max(initial=0))
    # From 0, 1, further on, across zero, past what f32 holds, and at both ends of s32.
    starts = [-1, 0, 99, -last // 2, 2**24 + 6, S32_MIN - 1, S32_MAX - last]
    return np.asarray(keys + draws.choice(1, np.array(starts)))


def _table(sampler: Sampler) -> dict[str, Array]:
    draws, spacing = sampler.draws, sampler.pattern.partition("=")[2]
    count, wanted = sampler.problem["keys"].size, sampler.problem["lookups"].size
    keys = _keys(draws, count, spacing)
    order = list(_ORDERS.values())[draws.integers(1, 0, len(_ORDERS) - 1)[0]]
    lookups = keys[order(draws, wanted, count)] if count else np.zeros(wanted, "i8")
    if sampler.launch or draws.chance(1, 0.5)[0]:  # otherwise every lookup hits
        lookups = lookups + draws.choice(wanted, np.array([0, 0, 0, 0, 1, -1, count, -count, 2**16]))
    if spacing == "misses":
        lookups = np.where(draws.chance(wanted, 0.9), keys.max(initial=0) + 1 + np.arange(wanted), lookups)
    if spacing == BAD and count > 1:
        place = min(draws.integers(1, 1, count * 3 // 2)[0], count - 1)
        keys[place] = max(keys[place - 1] - draws.integers(1, 0, 1)[0], S32_MIN)
    lookups = np.clip(lookups, S32_MIN, S32_MAX)
    return {"keys": keys.astype("i4"), "lookups": lookups.astype("i4"), "input": movable(sampler)}


def _classes(sampler: Sampler) -> dict[str, Array]:
    problem, draws = sampler.problem, sampler.draws
    depth = problem.attrs["depth"]
    indices = _positions(sampler, problem["indices"].size, max(depth, 1))
    if sampler.launch:
        outside = draws.choice(indices.size, np.array([-1, depth, -depth, depth + 1, 256, 65536, S32_MIN]))
        indices = np.where(draws.chance(indices.size, 0.25), outside, indices)
    on, off = (np.array(movable(sampler, name)) for name in ("on_value", "off_value"))
    if sampler.pattern == _ONES:
        on[...], off[...] = 1, 0
    elif draws.chance(1, 0.4)[0]:  # the usual values, for which a kernel may clear and scatter
        on[...], off[...] = 1, draws.choice(1, np.array([0.0, -0.0]))[0]
    if on.tobytes() == off.tobytes():
        bits(off)[...] ^= 1
    return {
        "indices": sampler.fill("indices", lambda count: indices[:count]),
        "on_value": on,
        "off_value": off,
    }


def _lookup_case(point: Point, op: str, shapes: list[tuple[int, ...]], attrs: dict[str, int]) -> Case:
    order = point.member("data")
    case = case_at(point, op, [typed(point, point.member("dtype"))], shapes, attrs, f"mixed={order}")
    return structs.replace(case, invalid=order == BAD)


def _rows(op: str, point: Point) -> Case:
    rows, count, width = affordable(
        point,
        lambda pick: (pick("rows"), pick("count"), pick("inner")),
        lambda sizes: max(sizes[:2]) * sizes[2],
    )
    if point["volume"] == "large" and max(rows, count) < 16:
        (width,) = enlarged(point, (width,), 0, max(rows, count, 5))
    elif point["volume"] == "large":
        (rows,), (count,) = (
            enlarged(point, (n,), 0, width) if point.chance(0.6) else (n,) for n in (rows, count)
        )
    if point["relation"] == "as many as rows":
        count = rows
    if op == "embedding_lookup":
        return _lookup_case(point, op, [(rows, *point.member("between"), width), (count,)], {})
    rows = max(rows, 2)  # one key cannot be out of order
    table = (rows,) if width == 1 and point.chance(0.5) else (rows, *point.member("between"), width)
    return _lookup_case(point, op, [(count,), (rows,), table], {})


def _tables(op: str) -> Iterator[Case]:
    """A vocabulary past 2^16 rows with a batch of tokens, and rows so long that threads share each."""
    for (rows, width), count in [((70001, 4), 1030), ((70001, 16), 4100), ((5, 33001), 2), ((3, 40000), 3)]:
        table: list[Shape] = [(rows, width), (count,)]
        shapes = table if op == "embedding_lookup" else [(count,), (rows,), (rows, width)]
        yield from matrix(op, ["f32", "f16", "qasymm8"], [shapes], data=["mixed=spread"])


def _gather(op: str, point: Point) -> Case:
    shape = tensor_shape(point)
    axis = axis_at(point, len(shape))
    others = math.prod(shape) // shape[axis]
    (count,) = affordable(point, lambda pick: (pick("count"),), lambda drawn: drawn[0] * others)
    count = min(count, max(2**16 // others, 2))
    forms = [
        (count,),
        (min(count, shape[axis] // 2 + 1),),
        (shape[axis],),
        (2, count // 2 + 1) if count > 1 else (),
    ]
    indices = point.one_of(forms) if len(shape) < 6 else (count,)
    return _lookup_case(point, op, [shape, indices], {"axis": spelt(point, axis, len(shape))})


def _one_hot(op: str, point: Point) -> Case:
    shape = list(tensor_shape(point))
    axis = axis_at(point, len(shape))
    attrs = {"axis": spelt(point, axis, len(shape)), "depth": shape.pop(axis)}
    dtype, order = typed(point, point.member("dtype")), point.one_of(["random", "random", "runs", "sorted"])
    return case_at(point, op, [dtype], [tuple(shape), (), ()], attrs, f"mixed={order}")


def _vocabularies(op: str) -> Iterator[Case]:
    """More classes than 8 bits, a 16-bit float or 16 bits can tell apart."""
    depths = [{"depth": depth} for depth in (300, 4100, 70001)]
    yield from matrix(op, ["f32", "f16", "bf16", "u8"], [[(5,), (), ()]], depths, data=[_ONES])


_COMMON = {"dtype": DTYPE_CLASSES, "layout": LAYOUTS}
_ROWS = _COMMON | {
    "inner": INNER,
    "rows": MIDDLE,
    "count": MIDDLE,
    "between": {((),): 3, ((2,), (3,), (2, 2), (1,)): 1},
    "relation": {"distinct": 6, "as many as rows": 1},
    "volume": VOLUMES,
}
_SPACINGS: Levels = {
    ("consecutive",): 2,
    ("gaps", "strided", "clusters"): 3,
    ("spread",): 1.5,
    ("misses",): 1.5,
    (BAD,): 1,
}
_ALONG_AXIS = _COMMON | IMAGE | {"rank": RANKS, "axis": AXES}
SPACES = (
    Space("embedding_lookup", _ROWS | {"data": ORDERS}, _rows, _indices, listed=_tables),
    with_networks(Space("gather", _ALONG_AXIS | {"count": MIDDLE, "data": ORDERS}, _gather, _indices)),
    Space("hashtable_lookup", _ROWS | {"data": _SPACINGS}, _rows, _table, listed=_tables),
    with_networks(Space("one_hot", _ALONG_AXIS, _one_hot, _classes, 200, _vocabularies)),
)
