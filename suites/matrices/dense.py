"""Cases of the matrix products."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import product
from typing import Any

from msgspec import structs

from opconform.reference.dtypes import FLOAT
from opconform.reference.operators import find

from ..case import Case
from ..catalogue import CATALOGUE, Suite
from ..matrix import Shape, invalid, matrix
from .product_data import CONV, FC, HYBRID, RNN, S8
from .sizes import (
    LANDMARKS,
    LONG_ROW,
    RAGGED_ROWS,
    SHARED_ROWS,
    TAIL_LENGTHS,
    UNEVEN,
    boundaries,
    every_layout,
    named,
    tail_layouts,
    tails,
)

Size = tuple[int, int, int]  # M, N, K


def _products(
    op: str,
    dtypes: Iterable[str],
    sizes: Iterable[Size],
    attrs: Iterable[dict[str, Any]] = ({},),
    layouts: Iterable[str] = ("dense",),
    data: Iterable[str] = ("random",),
) -> Iterator[Case]:
    def shapes(m: int, n: int, k: int) -> list[Shape]:
        if op == RNN:
            return [(m, k), (n, k), (n, n), (n,), (m, n)]
        return [(m, k), (n, k), (n,)][: 2 if op == S8 else 3]

    return map(_symmetric, matrix(op, dtypes, [shapes(*size) for size in sizes], attrs, layouts, data))


def _symmetric(case: Case) -> Case:
    if case.op != HYBRID:
        return case
    weights = structs.replace(case.inputs["weights"], scale=0.004, zero_point=0)
    return structs.replace(case, inputs=case.inputs | {"weights": weights})


def _dtypes(op: str) -> tuple[str, ...]:
    return {S8: ("s8",), HYBRID: ("f32",)}.get(op, ("f32", "f16"))


def _smoke(op: str) -> Iterator[Case]:
    attrs = [{} if op == S8 else {"activation": "relu6"}]
    yield from _products(op, _dtypes(op)[:1], [(5, 7, 70), (1, 9, 33)], attrs, ["padded"])
    yield from _products(op, ["f32"] * (op == FC), [(25, 27, 5)], attrs, ["padded"])


def _standard(op: str, wide: bool) -> Iterator[Case]:
    dtypes, layouts = _dtypes(op), every_layout(wide)
    telling = ["random" if op == HYBRID else "exact"]
    depths = tails("s8" if op in (S8, HYBRID) else "f32", wide)
    yield from _products(op, dtypes, [(m, 17 + m * k % 16, k) for k in depths for m in (1, 3)], data=telling)
    sizes = [size for rows, n in LANDMARKS for size in [(rows, n, 3), (rows, 3, n)]]
    yield from _products(op, dtypes, sizes, data=telling)
    edges = [*range(1, 18), 31, 32, 33, 63, 64, 65, 129, 257]
    sizes = [size for n in edges for size in [(n, 6, 9), (6, n, 9), (1, n, 9)]]
    yield from _products(op, dtypes if wide else dtypes[:1], sizes, layouts=layouts if wide else ["padded"])
    yield from _products(
        op, dtypes if wide else dtypes[:1], [(2, 3, k) for k in boundaries(wide)], data=telling
    )
    activations = [{}] if op == S8 else [{}, {"activation": "relu"}, {"activation": "relu6"}]
    patterns = {S8: ["random", "low", "high", "few", "edges"], HYBRID: ["random", "few", "wide", "specials"]}
    yield from _products(
        op,
        dtypes,
        [(7, 19, 70), (1, 19, 70), (9, 9, 2)],
        activations,
        layouts,
        patterns.get(op, ["random", "specials", "wide"]),
    )
    yield from _products(op, dtypes, [(7, n, 5) for _, n in RAGGED_ROWS], activations[-1:], ["padded"])
    yield from _products(op, dtypes, [(m, 1, 5) for _, m in RAGGED_ROWS], layouts=["offset"])
    # Kernels change their method where a product is large in every direction, and that has its own tails.
    blocked = [(33 + n, 65 + 17 * n % 64, 33 + n) for n in range(16)]
    yield from _products(op, dtypes[:1], blocked, activations[-1:], ["padded"])
    yield from _products(op, dtypes[:1], [(33, 33, 2048), (33, 33, 2049)], data=telling)
    yield from _products(op, dtypes[:1], blocked[:1], activations, data=patterns.get(op, ["specials"]))
    yield from _products(op, dtypes, [(2, 5, 8300)], activations, ["offset"], telling)
    deep = [(7, 19, LONG_ROW), (1, 19, LONG_ROW), (7, 9, 8300)]
    yield from _products(op, dtypes, deep, activations, data=patterns.get(op, ["random", "specials"]))
    empty = [(0, 3, 4), (3, 0, 4)] + [(3, 4, 0)] * (op in (S8, RNN))
    tall = [(32769, 2, 3)] + [(2, 32769, 3), (*SHARED_ROWS, 3)] * (op != RNN)
    yield from _products(
        op,
        dtypes,
        [*empty, *tall, (1, 1000, 256), (70, 130, 200), (9, 70, 1100)],
        layouts=["dense", "aligned"],
    )
    if op == S8:
        yield from _products(op, dtypes, [(2, 3, 2**17 - 1), (1, 3, 2**17 - 1)], data=["low", "high"])
        yield invalid(op, "too-deep", input=("s8", (1, 2**17)), weights=("s8", (1, 2**17)))
        yield invalid(op, "depths-differ", input=("s8", (2, 3)), weights=("s8", (2, 4)))
        return
    idle = [f"zero={name}" for name in find(op).inputs if not name.endswith("weights")]
    yield from _products(op, dtypes, [(1, 19, 35), (7, 19, 35)], activations[::2], data=idle)
    if op == HYBRID:
        yield from _products(
            op, dtypes, [(4, 3, k) for k in (*TAIL_LENGTHS, *boundaries(wide))], data=["peaks"]
        )
        yield from _products(op, dtypes, [(9, 19, 70)], data=["binades"])
        yield from _products(op, dtypes, [(2, 3, 2**17 - 1), (1, 3, 2**17 - 1)], data=["low", "high"])
    else:
        yield from _products(op, dtypes, [*deep, (70, 130, 300)], data=["sparse"])
        yield from _products(op, ["f16"], [(1, 19, 35), (7, 19, 35)], data=["high"])
        yield from _products(op, ["f32"], [(1, 2, 2**19)], data=["tenths"])
        yield from _products(op, ["f16"], [(2, 3, 4100)], data=["tenths"])
        yield from _products(op, ["f16"], [(1, 3, 256), (9, 3, 256), *deep], data=["cancelling"])
        yield from _products(op, dtypes, [(1, 19, 35), (7, 19, 35)], data=["tiny"])
    if op == RNN:
        rest = {"weights": ("f32", (4, 3)), "bias": ("f32", (4,)), "input": ("f32", (2, 3))}
        yield invalid(
            op, "state-shape", recurrent_weights=("f32", (4, 4)), state=("f32", (3, 4)), attrs=None, **rest
        )
        yield invalid(
            op, "not-square", recurrent_weights=("f32", (4, 3)), state=("f32", (2, 4)), attrs=None, **rest
        )
        return
    flattened = [
        [shape, (5, 12), (5,)] for shape in [(12,), (24,), (2, 3, 4), (2, 3, 12), (1, 24), (4, 6), (12, 1)]
    ]
    yield from map(_symmetric, matrix(op, dtypes, flattened, layouts=layouts))
    weights = "qasymm8_signed=0.1,0" if op == HYBRID else "f32"
    yield invalid(op, "indivisible", input=("f32", (2, 5)), weights=(weights, (3, 4)), bias=("f32", (3,)))
    yield invalid(op, "bias-count", input=("f32", (2, 4)), weights=(weights, (3, 4)), bias=("f32", (4,)))
    if op == HYBRID:
        yield invalid(
            op, "zero-point", input=("f32", (2, 4)), weights=("qasymm8_signed", (3, 4)), bias=("f32", (3,))
        )


def _bench(op: str) -> Iterator[Case]:
    yield from named(
        "large", _products(op, _dtypes(op)[:1], [(512, 1024, 1024), *[(1, 4096, 4096)] * (op != RNN)])
    )
    yield from named("layer", _products(op, _dtypes(op)[:1], [(1, 1000, 1280)]))


def _convolutions(
    dtypes: Iterable[str],
    image: Shape,
    filters: Shape,
    strides: Iterable[tuple[int, int]] = ((2, 2),),
    paddings: Iterable[str] = ("valid", "same"),
    **rest: Any,
) -> Iterator[Case]:
    """`filters` is (count, height, width)."""
    attrs = [
        {"strides": list(s)} | ({"padding": p} if p == "same" else {}) for s, p in product(strides, paddings)
    ]
    return matrix(CONV, dtypes, [[image, (*filters, image[3]), filters[:1]]], attrs, **rest)


def _conv_standard(wide: bool) -> Iterator[Case]:
    extents = range(1, 8 if wide else 6)
    for kernel, stride in product(extents, extents[:4]):
        strides = [(stride, 2), (1, stride)]
        yield from _convolutions(["f32"], (2, 3, 4, 2), (3, kernel, 6 - kernel % 5), strides, data=["exact"])
    for window in [(7, 7), (9, 9), (1, 17), (17, 2), (16, 16)]:
        yield from _convolutions(FLOAT, (1, 9, 10, 2), (3, *window), [(1, 1), (2, 3), (8, 8)], data=["exact"])
    for n in tails("f32", wide):
        yield from _convolutions(FLOAT, (1, 2, 3, n), (2, 3, 2), paddings=["same"], data=["exact"])
        yield from _convolutions(
            FLOAT, (1, 2, 3, 2), (n, 3, 2), paddings=["valid"], layouts=tail_layouts(n, False)
        )
    for rows, n in LANDMARKS:
        yield from _convolutions(FLOAT, (1, 1, rows, 2), (n, 1, 2), paddings=["same"], data=["exact"])
        yield from _convolutions(FLOAT, (1, 1, rows, n), (2, 1, 2), paddings=["same"], data=["exact"])
    yield from _convolutions(FLOAT, (1, 1, 2, 1), (SHARED_ROWS[1], 1, 1), [(1, 1)], ["valid"], layouts=UNEVEN)
    yield from _convolutions(["f32"], (1, 65, 65, 1), (4, 2, 2), paddings=["valid"], data=["exact"])
    yield from _convolutions(["f32"], (1, 1, 1, 2**19), (1, 1, 1), paddings=["valid"], data=["tenths"])
    yield from _convolutions(["f16"], (1, 3, 3, 256), (3, 2, 2), paddings=["valid"], data=["cancelling"])
    patterns = ["random", "specials", "wide", "tiny", "high", "zero=input"]
    yield from _convolutions(FLOAT, (1, 3, 3, 300), (5, 2, 2), data=["specials", "sparse"])
    yield from _convolutions(FLOAT, (1, 2, 3, 19), (5, 2, 2), data=["specials"])  # no NaN hides 0 x inf
    yield from _convolutions(
        FLOAT, (2, 4, 3, 19), (21, 3, 4), [(2, 1)], layouts=every_layout(wide), data=patterns
    )
    images = [
        (0, 2, 2, 3),
        (1, 0, 2, 3),
        (1, 2, 2, 0),
        (1, 1, 1, 1),
        (1, 257, 1, 2),
        (1, 1, 32769, 1),
        (1, 2, 2, 8300),
    ]
    for image, filters in product(images, [(1, 3, 3), (2, 2, 2), (0, 2, 2)]):
        yield from _convolutions(["f32"], image, filters, layouts=["padded"], data=["exact"])
    yield from _convolutions(FLOAT, (1, 16, 16, 64), (32, 4, 4), paddings=["same"])
    tensors = {"input": ("f32", (1, 2, 2, 3)), "bias": ("f32", (2,))}
    yield invalid(CONV, "zero-stride", {"strides": [0, 1]}, weights=("f32", (2, 2, 2, 3)), **tensors)
    yield invalid(CONV, "depths-differ", {"strides": [1, 1]}, weights=("f32", (2, 2, 2, 4)), **tensors)
    yield invalid(CONV, "bias-count", {"strides": [1, 1]}, weights=("f32", (3, 2, 2, 3)), **tensors)


def _conv_bench() -> Iterator[Case]:
    yield from named("large", _convolutions(["f32"], (1, 32, 32, 256), (128, 4, 4), paddings=["same"]))
    yield from named("layer", _convolutions(["f32"], (1, 16, 16, 64), (32, 3, 3), paddings=["same"]))


for _op in (S8, FC, HYBRID, RNN):
    CATALOGUE[_op] = Suite(partial(_smoke, _op), partial(_standard, _op), partial(_bench, _op))
CATALOGUE[CONV] = Suite(
    partial(_convolutions, ["f32"], (2, 3, 2, 5), (19, 3, 2), layouts=UNEVEN), _conv_standard, _conv_bench
)
