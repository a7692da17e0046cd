"""Cases of the real functions. Each gets them from its domain."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from opconform.reference.dtypes import FLOAT, STORAGE, Array
from opconform.reference.operators import BUILT_IN, operators_with
from opconform.reference.operators.bases import Function

from ..case import Case
from ..matrix import Shape, invalid, matrix
from ..sampler import Sampler
from ..suite import CATALOGUE, Suite, since
from . import pointwise
from .conversions import EXHAUSTIVE_BITS
from .elementwise import elementwise_data
from .pointwise import Attrs
from .sizes import named

# Where a function has a root or a corner, or its result leaves the normal numbers.
_LANDMARKS = {
    "exp": np.log([2.0**-150, 2.0**-126, 2.0**128, 2.0**-25, 65520]),
    "log": np.array([1, 0.5**0.5, 2**0.5]),
    "hard_swish": np.array([-3, 3]),
    **dict.fromkeys(("sin", "cos"), np.pi / 2 * np.array([1, 2, 3, 4, -1, -2, 161, 322, 22919, 45838])),
}
_LAYERS: dict[str, Shape] = {
    "gelu": (1, 197, 3072),  # ViT
    "erf": (1, 128, 1536),  # MiniLM
    "silu": (1, 128, 1536),  # SmolLM2
    "hard_swish": (1, 128, 128, 16),  # MediaPipe's segmenter
    **dict.fromkeys(("sin", "cos"), (1, 128, 64)),  # SmolLM2's rotations
}


def forms(op: str) -> list[Attrs]:
    return [{}, {"approximate": True}] if op == "gelu" else [{}]


def about_landmarks(op: str) -> Array:
    offsets = 2.0 ** np.arange(-20, -4, 2)
    return np.outer(_LANDMARKS.get(op, ()), [*1 - offsets, *1 + offsets, *[1] * 4]).ravel()


def function_data(sampler: Sampler) -> dict[str, Array]:
    draws, tensor = sampler.draws, sampler.problem["input"]

    def binades(count: int) -> Array:
        """Ascending, because one huge value may send a whole vector down a slower and more careful path."""
        return np.asarray(np.exp2(np.sort(draws.uniform(count, -150, 128))) * draws.signs(count))

    def near_landmarks(count: int) -> Array:
        distances = np.exp2(draws.uniform(count, -26, -4)) * draws.signs(count)
        return np.asarray(draws.choice(count, _LANDMARKS[sampler.problem.op]) * (1 + distances))

    if sampler.pattern == "binades" and tensor.dtype in FLOAT:
        return {"input": sampler.fill("input", binades)}
    if sampler.pattern == "ties" and sampler.problem.op in _LANDMARKS:
        return {"input": sampler.fill("input", near_landmarks)}
    return elementwise_data(sampler)


def _values(op: str, wide: bool) -> Iterator[Case]:
    """An approximation can be wrong at few inputs: all of 16 bits, and many of f32."""
    yield from matrix(op, ["f16", "bf16"], [(2**16,)], forms(op), data=["sweep"])
    many = (2**20 if wide else 2**16) + 7
    yield from matrix(op, ["f32"], [(many,)], forms(op), data=["random", "wide", "binades"])
    # These rows are mostly tail.
    yield from matrix(op, FLOAT, [(200, 31)], forms(op), data=["random", "wide"])
    if op in _LANDMARKS:
        yield from matrix(op, ["f32"], [(many // 128, 31)], data=["ties"])


def _standard(op: str, wide: bool) -> Iterator[Case]:
    dtypes = pointwise.dtypes_of(op)
    for form in forms(op):  # each has a kernel of its own
        yield from pointwise.row_sweeps(op, dtypes, [form], wide)
        yield from pointwise.value_sweeps(op, dtypes, [form], wide)
    yield from _values(op, wide)
    yield invalid(op, "s32", input=("s32", (3,)))
    yield invalid(op, "other-output-type", input=("f32", (3,)), output=("f16", (3,)))


def _bench(op: str) -> Iterator[Case]:
    yield from pointwise.large_benchmarks(op, forms(op))
    yield from named("layer", matrix(op, ["f32"], [_LAYERS.get(op, (1, 128, 384))], forms(op)))


def exhaustive() -> Iterator[Case]:
    """Every float input of every function, in cases small enough for any machine."""
    for op in (name for name, operator in BUILT_IN.items() if isinstance(operator, Function)):
        for dtype in FLOAT:
            inputs = 256 ** STORAGE[dtype].itemsize
            size = min(inputs, 1 << EXHAUSTIVE_BITS)
            sweeps = [f"sweep={start}" for start in range(0, inputs, size)]
            yield from since(BUILT_IN[op].revision, matrix(op, [dtype], [(size,)], forms(op), data=sweeps))


for _op in operators_with(family="functions"):
    CATALOGUE[_op] = Suite(
        partial(pointwise.smoke, _op, forms(_op)),
        partial(_standard, _op),
        partial(_bench, _op),
        function_data,
    )
