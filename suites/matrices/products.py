"""Cases of the matrix products, and of the quantization that feeds them."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import product
from typing import Any

from msgspec import structs

from opconform.reference.operators import find

from ..case import Case
from ..later_dtypes import FIRST_FLOAT
from ..matrix import Shape, invalid, matrix
from ..suite import CATALOGUE, Suite, since
from .product_data import CONV, FC, HYBRID, RNN, S8, product_data
from .quantized_products import with_quantized
from .reduced_data import reduced_data
from .sizes import (
    LANDMARKS,
    LARGE,
    LONG_ROW,
    RAGGED_COLUMNS,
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

QUANTIZE = "quantize_symmetric"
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
        return [(m, k), (n, k)] if op == S8 else [(m, k), (n, k), (n,)]

    return map(_symmetric, matrix(op, dtypes, [shapes(*size) for size in sizes], attrs, layouts, data))


def _symmetric(case: Case) -> Case:
    if case.op != HYBRID:
        return case
    weights = structs.replace(case.inputs["weights"], scale=0.004, zero_point=0)
    return structs.replace(case, inputs=case.inputs | {"weights": weights})


def without_bias(cases: Iterable[Case]) -> Iterator[Case]:
    for case in since(2, cases):
        inputs = {name: tensor for name, tensor in case.inputs.items() if name != "bias"}
        yield structs.replace(case, name=f"{case.name}/no-bias", inputs=inputs)


def by_channel(cases: Iterable[Case]) -> Iterator[Case]:
    """The scales' period is prime, so no block of channels fits it. Every 37th channel is dead."""
    for case in since(2, cases):
        channels, _ = case.inputs["weights"].shape or ()
        scales = tuple((channel + 34) % 37 * 0.00025 for channel in range(channels))
        weights = structs.replace(case.inputs["weights"], scale=scales, quantized_axis=0)
        yield structs.replace(
            case, name=f"{case.name}/per-channel", inputs=case.inputs | {"weights": weights}
        )


def _dtypes(op: str) -> tuple[str, ...]:
    return {S8: ("s8",), HYBRID: ("f32",)}.get(op, ("f32", "f16"))


def _smoke(op: str) -> Iterator[Case]:
    attrs = [{} if op == S8 else {"activation": "relu6"}]
    yield from _products(op, _dtypes(op)[:1], [(5, 7, 70), (1, 9, 33)], attrs, ["padded"])
    if op == FC:
        yield from _products(op, ["f32"], [(25, 27, 5)], attrs, ["padded"])
    if op == HYBRID:
        yield from by_channel(_products(op, ["f32"], [(5, 7, 70)], attrs, ["padded"]))


def _standard(op: str, wide: bool) -> Iterator[Case]:
    dtypes, layouts = _dtypes(op), every_layout(wide)
    telling = ["random" if op == HYBRID else "exact"]
    depths = tails("s8" if op in (S8, HYBRID) else "f32", wide)
    yield from _products(op, dtypes, [(m, 17 + m * k % 16, k) for k in depths for m in (1, 3)], data=telling)
    sizes = [size for rows, n in LANDMARKS for size in [(rows, n, 3), (rows, 3, n)]]
    yield from _products(op, dtypes, sizes, data=telling)
    if op == S8:  # so many outputs that a GPU takes its largest tiles
        yield from since(2, _products(op, dtypes, [(1410, 1512, 208)], data=telling))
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
    empty, tall = [(0, 3, 4), (3, 0, 4)], [(32769, 2, 3)]
    if op in (S8, RNN):  # the others could not flatten their input to such rows
        empty.append((3, 4, 0))
    if op != RNN:  # its recurrent weights would be too large
        tall += [(2, 32769, 3), (*SHARED_ROWS, 3)]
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
    # Each method of a kernel once: one row, few rows, large in every direction, and deep.
    methods = [(1, 19, 70), (7, 19, 70), (33, 67, 35), (2, 5, 8300)]
    # A GPU cuts such a depth into pieces, and adds the only bias to a column of their sums.
    yield from since(2, _products(op, dtypes, [(33, 1, 256)], activations[::2]))
    yield from without_bias(_products(op, dtypes, methods, activations[::2], layouts))
    if op == HYBRID:
        channels = [(3, n, 9) for n in (*range(34), 257, 1100)]
        yield from by_channel(_products(op, dtypes, channels))
        yield from by_channel(_products(op, dtypes, methods, activations[::2], layouts))
        yield from by_channel(without_bias(_products(op, dtypes, methods)))
    weights = "qasymm8_signed=0.1,0" if op == HYBRID else "f32"
    yield invalid(op, "indivisible", input=("f32", (2, 5)), weights=(weights, (3, 4)), bias=("f32", (3,)))
    yield invalid(op, "bias-count", input=("f32", (2, 4)), weights=(weights, (3, 4)), bias=("f32", (4,)))
    if op == HYBRID:
        yield invalid(
            op, "zero-point", input=("f32", (2, 4)), weights=("qasymm8_signed", (3, 4)), bias=("f32", (3,))
        )


def _bench(op: str) -> Iterator[Case]:
    sizes = [(512, 1024, 1024)] if op == RNN else [(512, 1024, 1024), (1, 4096, 4096)]
    yield from named("large", _products(op, _dtypes(op)[:1], sizes))
    yield from named("layer", _products(op, _dtypes(op)[:1], [(1, 1000, 1280)]))


def _sized(m: int, n: int, k: int, activation: str = "none", has_bias: bool = True) -> Case:
    attrs = {} if activation == "none" else {"activation": activation}
    return next(matrix(FC, ["f32"], [[(m, k), (n, k), (n,) if has_bias else None]], [attrs]))


def _convolutions(
    dtypes: Iterable[str],
    image: Shape,
    filters: Shape,
    strides: Iterable[tuple[int, int]] = ((2, 2),),
    paddings: Iterable[str | list[list[int]]] = ("valid", "same"),
    **rest: Any,
) -> Iterator[Case]:
    """`filters` is (count, height, width)."""
    attrs = [
        {"strides": list(s)} | ({"padding": p} if p != "valid" else {}) for s, p in product(strides, paddings)
    ]
    return matrix(CONV, dtypes, [[image, (*filters, image[3]), filters[:1]]], attrs, **rest)


def _conv_smoke() -> Iterator[Case]:
    return _convolutions(["f32"], (2, 3, 2, 5), (19, 3, 2), layouts=UNEVEN)


def _explicit_crops(wide: bool) -> Iterator[Case]:
    image, filters = (2, 4, 5, 3), (5, 3, 4)
    pairs = [[before, after] for before in range(4) for after in range(-1, 4)]
    crops = [[pair, other] for pair, other in zip(pairs, pairs[7:] + pairs[:7], strict=True)]
    yield from _convolutions(["f32"], image, filters, [(2, 2), (3, 2)], crops, data=["exact"])
    yield from _convolutions(["f32"], image, filters, [(4, 5)], [[[0, -3], [5, -4]], [[8, 7], [0, 0]]])
    # PyTorch's usual ways to keep an image's size, and to double it.
    for taps, stride, pair in [(3, 1, [1, 1]), (3, 2, [1, 0]), (4, 2, [1, 1]), (5, 2, [2, 1])]:
        usual = (1, 6, 7, 19), (21, taps, taps), [(stride, stride)], [[pair, pair]]
        yield from _convolutions(FIRST_FLOAT, *usual, layouts=every_layout(wide))
    uneven = image, filters, [(2, 3)], [[[2, -1], [1, 3]]]
    yield from _convolutions(FIRST_FLOAT, *uneven)
    yield from without_bias(_convolutions(FIRST_FLOAT, *uneven))
    tensors = {"input": ("f32", (1, 2, 2, 3)), "weights": ("f32", (2, 2, 2, 3)), "bias": ("f32", (2,))}
    wrong = {"negative-start": [-1, 0], "adds-a-stride": [0, -2], "crops-too-much": [3, 2], "no-pair": [1]}
    for why, pair in wrong.items():
        yield invalid(CONV, why, {"strides": [2, 2], "padding": [[0, 0], pair]}, **tensors)


def _conv_standard(wide: bool) -> Iterator[Case]:
    extents = range(1, 8 if wide else 6)
    for kernel, stride in product(extents, extents[:4]):
        strides = [(stride, 2), (1, stride)]
        yield from _convolutions(["f32"], (2, 3, 4, 2), (3, kernel, 6 - kernel % 5), strides, data=["exact"])
    for window in [(7, 7), (9, 9), (1, 17), (17, 2), (16, 16)]:
        yield from _convolutions(
            FIRST_FLOAT, (1, 9, 10, 2), (3, *window), [(1, 1), (2, 3), (8, 8)], data=["exact"]
        )
    for n in tails("f32", wide):
        yield from _convolutions(FIRST_FLOAT, (1, 2, 3, n), (2, 3, 2), paddings=["same"], data=["exact"])
        yield from _convolutions(
            FIRST_FLOAT, (1, 2, 3, 2), (n, 3, 2), paddings=["valid"], layouts=tail_layouts(n, False)
        )
    for rows, n in LANDMARKS:
        yield from _convolutions(FIRST_FLOAT, (1, 1, rows, 2), (n, 1, 2), paddings=["same"], data=["exact"])
        yield from _convolutions(FIRST_FLOAT, (1, 1, rows, n), (2, 1, 2), paddings=["same"], data=["exact"])
    yield from _convolutions(
        FIRST_FLOAT, (1, 1, 2, 1), (SHARED_ROWS[1], 1, 1), [(1, 1)], ["valid"], layouts=UNEVEN
    )
    yield from _convolutions(["f32"], (1, 65, 65, 1), (4, 2, 2), paddings=["valid"], data=["exact"])
    yield from _convolutions(["f32"], (1, 1, 1, 2**19), (1, 1, 1), paddings=["valid"], data=["tenths"])
    yield from _convolutions(["f16"], (1, 3, 3, 256), (3, 2, 2), paddings=["valid"], data=["cancelling"])
    patterns = ["random", "specials", "wide", "tiny", "high", "zero=input"]
    yield from _convolutions(FIRST_FLOAT, (1, 3, 3, 300), (5, 2, 2), data=["specials", "sparse"])
    yield from _convolutions(FIRST_FLOAT, (1, 2, 3, 19), (5, 2, 2), data=["specials"])  # no NaN hides 0 x inf
    yield from _convolutions(
        FIRST_FLOAT, (2, 4, 3, 19), (21, 3, 4), [(2, 1)], layouts=every_layout(wide), data=patterns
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
    yield from _convolutions(FIRST_FLOAT, (1, 16, 16, 64), (32, 4, 4), paddings=["same"])
    # With one pixel and one filter, neighbouring outputs belong to different images.
    yield from since(2, _convolutions(FIRST_FLOAT, (19, 1, 1, 3), (1, 1, 1), [(1, 1)], ["valid"]))
    yield from since(2, _explicit_crops(wide))
    # With a stride past the kernel, no product reaches some pixels.
    strides = [(2, 1), (4, 5)]
    yield from without_bias(
        _convolutions(FIRST_FLOAT, (2, 4, 3, 19), (21, 3, 4), strides, layouts=["dense", *UNEVEN])
    )
    tensors = {"input": ("f32", (1, 2, 2, 3)), "bias": ("f32", (2,))}
    yield invalid(CONV, "zero-stride", {"strides": [0, 1]}, weights=("f32", (2, 2, 2, 3)), **tensors)
    yield invalid(CONV, "depths-differ", {"strides": [1, 1]}, weights=("f32", (2, 2, 2, 4)), **tensors)
    yield invalid(CONV, "bias-count", {"strides": [1, 1]}, weights=("f32", (3, 2, 2, 3)), **tensors)


def _conv_bench() -> Iterator[Case]:
    yield from named("large", _convolutions(["f32"], (1, 32, 32, 256), (128, 4, 4), paddings=["same"]))
    yield from named("layer", _convolutions(["f32"], (1, 16, 16, 64), (32, 3, 3), paddings=["same"]))


def _quantize_smoke() -> Iterator[Case]:
    yield from matrix(QUANTIZE, ["f32"], [(5, 37)], layouts=UNEVEN, data=["random", "few"])


def _quantize_standard(wide: bool) -> Iterator[Case]:
    layouts = every_layout(wide)
    for n in tails("s8" if wide else "f16", wide):
        yield from matrix(QUANTIZE, FIRST_FLOAT, [(5, n)], layouts=tail_layouts(n, False), data=["peaks"])
    yield from matrix(QUANTIZE, FIRST_FLOAT, [(rows + 3, n) for rows, n in LANDMARKS], data=["peaks"])
    yield from matrix(
        QUANTIZE, FIRST_FLOAT if wide else ["f32"], [(4, n) for n in boundaries(wide)], data=["peaks"]
    )
    patterns = ["random", "few", "negative", "wide", "high", "specials", "binades"]
    yield from matrix(QUANTIZE, FIRST_FLOAT, [(9, 67), (9, 1)], layouts=layouts, data=patterns)
    yield from matrix(QUANTIZE, FIRST_FLOAT, [(9, LONG_ROW)], data=patterns)
    yield from matrix(QUANTIZE, ["f16"], [(9, 67)], data=["tiny"])
    yield from matrix(QUANTIZE, FIRST_FLOAT, [(0, 3), (257, 3), (65537, 2), (128, 768)], layouts=layouts)
    yield from matrix(QUANTIZE, FIRST_FLOAT, [SHARED_ROWS, (131, 1)], layouts=layouts)
    yield from matrix(QUANTIZE, FIRST_FLOAT, RAGGED_ROWS, layouts=["padded"])
    yield from matrix(QUANTIZE, FIRST_FLOAT, RAGGED_COLUMNS, layouts=["dense", "offset"])
    yield from matrix(
        QUANTIZE, FIRST_FLOAT, [(67, n) for n in range(2, 18)], layouts=["padded"], data=["peaks"]
    )
    yield invalid(QUANTIZE, "empty-rows", input=("f32", (3, 0)))
    yield invalid(QUANTIZE, "rank-3", input=("f32", (3, 2, 2)))


def _quantize_bench() -> Iterator[Case]:
    yield from named("large", matrix(QUANTIZE, ["f32"], [(8192, LARGE[1])]))
    yield from named("layer", matrix(QUANTIZE, ["f32"], [(128, 768)]))


CATALOGUE[QUANTIZE] = Suite(_quantize_smoke, _quantize_standard, _quantize_bench, reduced_data)
for _op in (S8, FC, HYBRID, RNN):
    CATALOGUE[_op] = Suite(partial(_smoke, _op), partial(_standard, _op), partial(_bench, _op), product_data)
CATALOGUE[FC] = with_quantized(FC, CATALOGUE[FC], _sized)
CATALOGUE[CONV] = Suite(_conv_smoke, _conv_standard, _conv_bench, product_data)
