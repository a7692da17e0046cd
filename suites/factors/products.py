"""Factors of the matrix products, and of the quantization that feeds them."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

from msgspec import structs

from opconform.reference.operators import find

from ..case import Case
from ..later_dtypes import own_dtypes
from ..matrices.products import by_channel, without_bias
from ..matrix import Shape, matrix
from .mixing import turns
from .product_data import TO_QUANTIZE, operand_data
from .quantized_products import quantized_region, with_quantized
from .shapes import (
    BLOCKS,
    LONG_BLOCKS,
    LONG_RAGGED,
    MATRIX,
    MIDDLE,
    ONE,
    RAGGED,
    SHORT,
    TINY,
    VOLUMES,
    affordable,
    enlarged,
    matrix_shape,
)
from .space import Builder, Levels, Point, Region, Space
from .tensors import LAYOUTS, case_at, dtype_levels, long_rows

# M, N and K in MobileNet, MLPerf Tiny, MiniLM and a small language model.
_LAYERS = ((1, 1000, 1280), (1, 128, 640), (49, 320, 960), (128, 384, 384), (196, 96, 576), (1, 576, 1536))


def _sizes(point: Point, op: str) -> Shape:
    def cost(sizes: Shape) -> int:
        m, n, k = sizes
        return (m * k + n * k + m * n + (n * n if op == "rnn" else 0)) // 2

    m, n, k = affordable(point, lambda pick: (pick("m"), pick("n"), pick("k")), cost)
    if point["relation"] == "equal":
        small = min(m, n, k, key=lambda extent: abs(extent - 32))
        m, n, k = point.one_of(
            [(small, small, k), (m, small, small), (small, n, small), (small, small, small)]
        )
    if point["volume"] == "large" and op != "rnn" and point.chance(0.03):
        m, n, k = point.one_of(_LAYERS)
    elif point["volume"] == "large" and m == 1 and op != "rnn":  # a language model's step, for one token
        n, k = min(max(n, 32), 64), point.one_of([2048, 2560, 4096])
    elif point["volume"] == "large":
        axis = point.one_of([0, 0, 2] if op == "rnn" else [0, 0, 1, 2])
        m, n, k = enlarged(point, (m, n, k), axis, m + n + k - (m, n, k)[axis])
    return m, min(n, 300) if op == "rnn" else n, min(k, 2**17 - 1)


def _product(op: str, point: Point) -> Case:
    m, n, k = _sizes(point, op)
    dtypes = [point.member("dtype")]
    if op == "matmul_s8":
        return case_at(point, op, dtypes, [(m, k), (n, k)])
    attrs = {"activation": point["activation"]}
    if op == "rnn":
        return case_at(point, op, dtypes, [(m, k), (n, k), (n, n), (n,), (m, n)], attrs)
    rows: Shape = (m, k)
    if point["input"] == "of another rank":
        batch, part = math.gcd(m, point.one_of([2, 3, 4])), math.gcd(k, point.one_of([4, 8, 49]))
        rows = point.one_of(
            [(batch, m // batch, k), (m // batch, batch, k), (m, k // part, 1, part), (m * k,)]
        )
    return _with_weights_scale(case_at(point, op, dtypes, [rows, (n, k), (n,)], attrs), k)


def _with_weights_scale(case: Case, depth: int) -> Case:
    if case.op != "fully_connected_hybrid":
        return case
    weights = structs.replace(case.inputs["weights"], scale=0.04 / math.sqrt(depth), zero_point=0)
    return structs.replace(case, inputs=case.inputs | {"weights": weights})


def _as_models_have_it(build: Builder, op: str, point: Point) -> Case:
    """In the forms that a plug-in must ask for, and which the general factors therefore leave out."""
    cases = iter([build(op, point)])
    if "scales by channel" in point["form"]:
        cases = by_channel(cases)
    return next(without_bias(cases) if "no bias" in point["form"] else cases)


def _with_forms(space: Space, *forms: tuple[str, ...]) -> Space:
    factors = {**space.factors, "form": dict.fromkeys(forms, 1), "layout": {"dense": 3, "some dense": 1}}
    return space.with_regions(Region(factors, partial(_as_models_have_it, space.build), 2, 100))


def _quantize(op: str, point: Point) -> Case:
    return case_at(point, op, [point.member("dtype")], [matrix_shape(point)])


def _crop(point: Point, extent: int, taps: int, stride: int) -> list[int]:
    """It leaves a cell."""
    whole = (extent - 1) * stride + taps
    before = point.between(0, taps - 1)
    return [before, point.between(1 - stride, min(taps, whole - before - 1))]


def _convolution(op: str, point: Point) -> Case:
    kernel, strides = point.member("kernel"), point.member("strides")
    if strides == "kernel":
        strides = kernel

    def cost(sizes: Shape) -> int:
        h, w, depth, filters = sizes
        return (h * w * math.prod(kernel) * filters * max(depth // 16, 1)) // 4

    h, w, depth, filters = affordable(
        point, lambda pick: (*pick("image"), pick("depth"), pick("filters")), cost
    )
    shapes = [(point.member("batch"), h, w, depth), (filters, *kernel, depth), (filters,)]
    attrs: dict[str, Any] = {"strides": list(strides), "padding": point["padding"]}
    if point["padding"] == "explicit":
        attrs["padding"] = [_crop(point, *axis) for axis in zip((h, w), kernel, strides, strict=True)]
    return case_at(point, op, [point.member("dtype")], shapes, attrs)


_ROWS: Levels = {ONE: 3, TINY: 2, SHORT: 1.5, BLOCKS: 3, RAGGED: 2, (96, 128, 129, 256, 260): 1}
_DEPTHS: Levels = {
    ONE + TINY + SHORT: 2,
    BLOCKS: 3,
    RAGGED: 2,
    LONG_BLOCKS[:6]: 1.5,
    LONG_BLOCKS[6:]: 2,
    LONG_RAGGED: 2,
}
_CHANNELS: Levels = {ONE: 1, TINY: 2, SHORT + RAGGED[:8]: 2, BLOCKS: 4, (65, 96, 128, 256): 0.5}
_CONVOLUTION: dict[str, Levels] = {
    "kernel": {
        ((2, 2),): 2,
        ((3, 3),): 3,
        ((4, 4),): 2,
        ((1, 1), (5, 5)): 1.5,
        ((1, 3), (3, 1), (2, 3), (4, 2), (1, 8)): 2,
    },
    "strides": {
        ((1, 1),): 1.5,
        ((2, 2),): 4,
        ("kernel",): 1.5,
        ((3, 3), (4, 4), (1, 2), (2, 1), (2, 3)): 2.5,
    },
    "padding": {"valid": 1, "same": 1.3, "explicit": 0.7},
    "image": {
        ((1, 1), (1, 7), (1, 16), (5, 1)): 1,
        ((2, 2), (4, 4), (7, 7), (8, 8), (16, 16)): 2,
        ((3, 4), (5, 3), (6, 9), (4, 17), (3, 32), (17, 3), (35, 2)): 2,
    },
    "batch": {ONE: 3, (2, 3): 2},
    "depth": _CHANNELS,
    "filters": _CHANNELS,
}
_PARITIES: Levels = {ONE: 1, (3, 5, 7, 17): 1, (2, 6, 12, 20): 1, BLOCKS[:7]: 1}
# A decoder's. The kernel and the strides open the path together, so each pair meets any two other factors.
_DOUBLING: dict[str, Levels] = {
    "layout": {"dense": 1},
    "kernel": {((side, side),): 1 for side in (2, 3, 4)},
    "strides": {((2, 2),): 1},
    "padding": {"valid": 1, "same": 2},
    "depth": _PARITIES,
    "filters": _PARITIES,
}
# A vocoder's, which lengthen one row many times.
_SIGNALS: dict[str, Levels] = {
    "layout": {"dense": 1},
    "kernel": {((1, 4), (1, 8), (1, 10), (1, 16)): 1, ((1, 7), (1, 11), (1, 15)): 1},
    "strides": {((1, 2), (1, 4), (1, 8)): 1, ((1, 3), (1, 5), (1, 5)): 1},
    "image": {((1, 9), (1, 20), (1, 32)): 1},
}


def _blocked(op: str) -> Iterator[Case]:
    """Past a packed kernel's blocks in every direction, and with each tensor in turn the one not dense."""
    operator = find(op)
    activations = [{"activation": name} for name in _ACTIVATIONS] if operator.attrs else [{}]
    places = range(len(operator.inputs) + len(operator.outputs))
    one_padded = [",".join("padded" if place == odd else "dense" for place in places) for odd in places]
    for sizes, attrs, layouts in [
        ([(16, 48, 1100), (33, 64, 2052)], activations, ["dense"]),
        ([(32, 32, 32), (1, 64, 64)], activations[:1], one_padded),
    ]:
        for m, n, k in sizes:
            others: list[Shape] = [(n, n), (n,), (m, n)] if op == "rnn" else [(n,)]
            shapes = [(m, k), (n, k), *others][: len(operator.inputs)]
            for case in matrix(op, own_dtypes(op), [shapes], attrs, layouts, ["mixed"]):
                yield _with_weights_scale(case, k)


def _upsampling(op: str) -> Iterator[Case]:
    """A decoder's layers: deep ones, and large ones that kernels take in bands of rows."""
    attrs = [{"strides": [2, 2], "padding": padding} for padding in ("same", "valid")]
    for image, filters, sizes in [((1, 5, 6, 32), 16, (2, 3, 4, 5)), ((1, 44, 40, 8), 24, (3, 4))]:
        shapes: list[list[Shape]] = [[image, (filters, size, size, image[-1]), (filters,)] for size in sizes]
        yield from matrix(op, ["f32", "f16"], shapes, attrs, data=["mixed"])


def _space(op: str, least_cases: int, **more: Levels) -> Space:
    factors = {"dtype": dtype_levels(op), "layout": LAYOUTS, "m": _ROWS, "n": MIDDLE, "k": _DEPTHS}
    factors |= {"relation": {"distinct": 6, "equal": 1}, "volume": VOLUMES}
    return Space(op, factors | more, _product, operand_data, least_cases, _blocked)


def _rows_to_quantize(op: str) -> Iterator[Case]:
    """Long ones, and several that each fill a work-group, in scalars and in vectors."""
    yield from long_rows(op, {}, len(TO_QUANTIZE))
    shapes = [(13, 2051), (13, 2307), (7, 4611), (7, 8200)]
    yield from matrix(op, own_dtypes(op), shapes, data=turns(7, len(TO_QUANTIZE)))


_ACTIVATIONS = {"none": 3, "relu": 1.5, "relu6": 1.5}
_INPUTS = {"a matrix": 3, "of another rank": 1}
_TRANSPOSED_FACTORS = {"dtype": dtype_levels("transpose_conv"), "layout": LAYOUTS, **_CONVOLUTION}
_TRANSPOSED = Space("transpose_conv", _TRANSPOSED_FACTORS, _convolution, operand_data, 400, _upsampling)
_DENSE = _with_forms(_space("fully_connected", 400, activation=_ACTIVATIONS, input=_INPUTS), ("no bias",))
SPACES = (
    Space(
        "quantize_symmetric",
        {"dtype": dtype_levels("quantize_symmetric"), "layout": LAYOUTS, **MATRIX},
        _quantize,
        operand_data,
        200,
        _rows_to_quantize,
    ),
    _space("matmul_s8", 300),
    with_quantized(_DENSE, 500, quantized_region(_DENSE.regions[0], 1, 60)),
    _with_forms(
        _space("fully_connected_hybrid", 300, activation=_ACTIVATIONS, input=_INPUTS),
        ("scales by channel",),
        ("scales by channel", "no bias"),
        ("no bias",),
    ),
    _space("rnn", 300, activation=_ACTIVATIONS),
    _with_forms(_TRANSPOSED, ("no bias",)).with_regions(
        Region(_TRANSPOSED_FACTORS | _SIGNALS, _convolution, 2),
        Region(_TRANSPOSED_FACTORS | _DOUBLING, _convolution, 3, name="doubling"),
    ),
)
