"""Cases that stay sharp for kernels that sum in f16, whose range on ordinary data grows with each term.

Sums and products get terms of one size, and zeros enough that no partial sum rounds. Operators whose terms
cannot be exact get rows in which only a few count.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from heapq import nlargest
from operator import itemgetter

import numpy as np
from msgspec import structs

from opconform.reference import Problem
from opconform.reference.dtypes import FLOAT, Array
from opconform.reference.operators import find

from .case import Case
from .draws import Draws
from .matrix import Shape, matrix
from .sampler import Maker, Sampler

PATTERN = "half-exact"
NONZERO_TERMS = 1500  # expected in a sum; chance and the bias do not take that past 2^11
SHORT_SUM = 32  # up to here, ordinary data shows a lost term
MOST_CASES = 48  # of one operator
MOST_ELEMENTS = 1 << 20  # in all tensors of a case
NEGLIGIBLE_SCORE = -25.0  # its exponential is 0 in f16
_Layer = tuple[list[Shape | None], dict[str, object]]  # the inputs' shapes, and the attributes

# Many sums of an odd length just past 2^11, which the other cases of these operators lack.
_LONG_SHAPES: dict[str, _Layer] = {
    "average_pool2d": ([(1, 48, 49, 16)], {"window": [47, 47]}),
    "layer_norm": ([(32, 2309), (2309,), (2309,)], {}),
    "instance_norm": ([(2, 47, 47, 16), (16,), (16,)], {}),
    "attention": ([(2, 8, 2, 8), (2, 8, 2309, 8), (2, 8, 2309, 8), None], {}),
    "matmul_blocks": ([(64, 2309), (5, 1168), (5, 73), None], {"bits": 4, "block": 32}),
    "transpose_conv": ([(1, 2, 3, 2309), (5, 1, 1, 2309), (5,)], {"strides": [1, 1]}),
}
# With positive terms, a chain in f16 stops growing, so these hold a kernel to the chain that it declares.
# They are so long that a chain of blocks stops too, and so does a chain within one tap.
STALLING_SHAPES: dict[str, list[_Layer]] = {
    "reduce_sum": [([(3, 60008)], {"axes": [1]}), ([(60007, 4)], {"axes": [0]})],
    "reduce_mean": [([(3, 60008)], {"axes": [1]}), ([(60007, 4)], {"axes": [0]})],
    "average_pool2d": [([(1, 240, 248, 4)], {"window": [240, 248]})],
    "fully_connected": [([(2, 60008), (4, 60008), (4,)], {})],
    "matmul": [([(3, 60007), (60007, 5)], {}), ([(1, 60008), (4, 60008)], {"transpose_y": True})],
    "conv2d": [
        ([(1, 3, 4, 6151), (5, 3, 3, 6151), (5,)], {}),
        ([(1, 1, 2, 60008), (4, 1, 1, 60008), (4,)], {}),
    ],
    "transpose_conv": [([(1, 1, 2, 60007), (5, 1, 1, 60007), (5,)], {"strides": [1, 1]})],
}


def _row_axes(p: Problem) -> tuple[int, ...]:
    if p.op == "instance_norm":
        return (1, 2)
    axis = p.attrs["axis"] % p["input"].rank
    return (axis,) if p.op.endswith("softmax") else tuple(range(axis, p["input"].rank))


def terms_per_sum(p: Problem) -> int:
    if p.op in ("reduce_sum", "reduce_mean"):
        return p["input"].size // p["output"].size
    if p.op == "average_pool2d":
        return math.prod(map(min, p.attrs["window"], p["input"].shape[1:3]))
    if p.op == "attention":
        return p["key"].shape[2]
    if p.op == "transpose_conv":
        taps = zip(p["weights"].shape[1:3], p.attrs["strides"], strict=True)
        return p["weights"].width * math.prod(math.ceil(count / stride) for count, stride in taps)
    if MAKERS[p.op] in (_exponentials, _norms):
        return math.prod(p["input"].shape[axis] for axis in _row_axes(p))
    return find(p.op).operations(p) // 2 // p["output"].size


def _signs(draws: Draws, count: int) -> Array:
    return np.where(draws.chance(count, 0.5), 1.0, -1.0)


def _thinned(sampler: Sampler, name: str, size: float, nonzero: int = NONZERO_TERMS) -> Array:
    """`size` with either sign, or zero. Both ends of the tensor, where kernels go wrong, have no zeros."""
    draws, density, ends = sampler.draws, nonzero / terms_per_sum(sampler.problem), nonzero // 24 + 1
    kept = draws.chance(sampler.problem[name].size, min(density, 1.0))
    kept[:ends] = kept[-ends:] = True
    return sampler.fill(name, lambda count: size * _signs(draws, count) * kept[:count])


def _sums(sampler: Sampler) -> dict[str, Array]:
    return {"input": _thinned(sampler, "input", 1)}


def _products(sampler: Sampler) -> dict[str, Array]:
    """The larger factor of each pair gets the zeros, so that each place counts in some sum."""
    p = sampler.problem
    made = {name: sampler.fill(name, lambda count: _signs(sampler.draws, count) / 4) for name in p.inputs}
    for pair in (("input", "weights"), ("state", "recurrent_weights"), ("x", "y")):
        if pair[0] in p.inputs:
            larger = max(pair, key=lambda name: p[name].size)
            made[larger] = _thinned(sampler, larger, 1 / 4)
    return made


def _block_products(sampler: Sampler) -> dict[str, Array]:
    """A kernel may sum the bare codes and the zero points apart, so each term takes up twice their range."""
    nonzero = NONZERO_TERMS >> sampler.problem.attrs["bits"] + 1
    scales = sampler.fill("scales", lambda count: _signs(sampler.draws, count) / 16)
    return {"input": _thinned(sampler, "input", 1, nonzero), "scales": scales}


def _few_places(draws: Draws, shape: tuple[int, ...], axes: tuple[int, ...], count: int) -> Array:
    """Marks the first, the last and some other places of each row that lies along `axes`."""
    length = math.prod(shape[axis] for axis in axes)
    rows = math.prod(shape) // length
    places = draws.integers(rows * count, 0, length - 1).reshape(rows, count)
    places[:, :2] = 0, length - 1
    marks = np.zeros((rows, length), bool)
    np.put_along_axis(marks, places, True, 1)
    order = [axis for axis in range(len(shape)) if axis not in axes] + list(axes)
    return marks.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))


def _uniform(sampler: Sampler, name: str, low: float = -1, high: float = 1) -> Array:
    return sampler.fill(name, partial(sampler.draws.uniform, low=low, high=high))


def _exponentials(sampler: Sampler) -> dict[str, Array]:
    """Only -inf surely gives 0, which the longest rows need. The first launch does without it."""
    p = sampler.problem
    counts = _few_places(sampler.draws, p["input"].shape, _row_axes(p), 8)
    scores = np.where(counts, _uniform(sampler, "input") / 4, -np.inf if sampler.launch else NEGLIGIBLE_SCORE)
    return {"input": sampler.fill("input", lambda _: scores.astype("f8").ravel() / p.attrs["beta"])}


def _norms(sampler: Sampler) -> dict[str, Array]:
    p = sampler.problem
    counts = _few_places(sampler.draws, p["input"].shape, _row_axes(p), 12 if p.op == "rms_norm" else 4)
    peaks = sampler.fill("input", lambda n: sampler.draws.uniform(n, 12, 16) * _signs(sampler.draws, n))
    parameters = {name: _uniform(sampler, name, 0.5, 2) for name in p.inputs if name != "input"}
    return {"input": np.where(counts, peaks, 0), **parameters}


def _attention(sampler: Sampler) -> dict[str, Array]:
    """The first column of the keys hides all but a few of them."""
    p, draws = sampler.problem, sampler.draws
    reach = 0.25 / (p.attrs["scale"] or p["query"].width ** -0.5)
    query = _uniform(sampler, "query", -reach, reach) * _few_places(draws, p["query"].shape, (3,), 4)
    key = _uniform(sampler, "key")
    query[..., 0] = reach
    key[..., 0] = np.where(_few_places(draws, key.shape[:3], (2,), 6), 0, 4 * NEGLIGIBLE_SCORE)
    return {"query": query, "key": key, "value": _uniform(sampler, "value")}


MAKERS: dict[str, Maker] = {
    **dict.fromkeys(("reduce_sum", "reduce_mean", "average_pool2d"), _sums),
    **dict.fromkeys(("fully_connected", "rnn", "matmul"), _products),
    **dict.fromkeys(("conv2d", "depthwise_conv2d", "transpose_conv"), _products),
    **dict.fromkeys(("softmax", "log_softmax"), _exponentials),
    **dict.fromkeys(("layer_norm", "rms_norm", "instance_norm"), _norms),
    "matmul_blocks": _block_products,
    "attention": _attention,
}


def half_exact_data(sampler: Sampler) -> dict[str, Array]:
    """A case file may ask for the pattern where there are no sums of floats; it then gets the generic one."""
    p = sampler.problem
    has_sums = p.op in MAKERS and p["output"].dtype in FLOAT and all(t.size for t in p.tensors.values())
    return MAKERS[p.op](sampler) if has_sums else {}


def half_exact_cases(op: str, dense_cases: Iterable[Case]) -> Iterator[Case]:
    """Copies of f16 cases with long sums, spread evenly over the lengths that those have."""
    if op not in MAKERS:
        return
    if op in _LONG_SHAPES:
        shapes, attrs = _LONG_SHAPES[op]
        yield from matrix(op, ["f16"], [shapes], [attrs], data=[PATTERN])
    for shapes, attrs in STALLING_SHAPES.get(op, ()):
        yield from matrix(op, ["f16"], [shapes], [attrs], data=["small-positive"])
    by_length: dict[int, list[tuple[int, Case]]] = defaultdict(list)
    for case in dense_cases:
        if case.name.startswith("f16/") and not case.invalid and "mask" not in case.inputs:
            p, _ = case.resolve()
            sizes = [tensor.size for tensor in p.tensors.values()]
            if all(sizes) and sum(sizes) <= MOST_ELEMENTS and (length := terms_per_sum(p)) > SHORT_SUM:
                by_length[length].append((p["output"].size, case))
    # Of each length, from the longest down, the two cases with the most outputs.
    ranked = [
        case
        for length in sorted(by_length, reverse=True)
        for _, case in nlargest(2, by_length[length], key=itemgetter(0))
    ]
    for case in ranked[:: math.ceil(len(ranked) / MOST_CASES) or 1]:
        words = [word for word in case.name.split("/") if word != case.data]
        inputs = {name: structs.replace(tensor, values=None) for name, tensor in case.inputs.items()}
        yield structs.replace(case, name="/".join([*words, PATTERN]), inputs=inputs, data=PATTERN)
