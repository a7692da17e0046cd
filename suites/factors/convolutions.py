"""Factors of conv2d and depthwise_conv2d."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from opconform.reference.dtypes import Array

from ..case import Case
from ..matrices.convolution_layers import CONV, DEPTHWISE, Layer, Pair
from ..matrices.convolutions import summed_axes
from ..matrices.quantization import INT8, UINT8, quantized
from ..matrix import Shape, matrix
from ..sampler import Sampler
from .mixing import by_rows
from .product_data import FLOAT_INPUTS, FLOAT_WEIGHTS, WITH_SPECIALS
from .quantized_products import quantized_region, with_quantized
from .shapes import BLOCKS, ONE, RAGGED, SHORT, TINY, Pick, affordable
from .space import Levels, Point, Space
from .tensors import LAYOUTS, case_at, dtype_levels
from .windows import (
    CHANNELS,
    DEPARTURES,
    TILED,
    WHOLE,
    Path,
    geometry,
    rows,
    squares,
    trait,
    with_outliers,
    with_paths,
)

Form = tuple[Pair, Pair, Pair]  # the window, the strides and the dilations
_PLAIN = (1, 1)


def _squares(sides: tuple[int, ...], stride: int = 1, dilations: tuple[int, ...] = (1,)) -> tuple[Form, ...]:
    return tuple(((n, n), (stride, stride), (d, d)) for n in sides for d in dilations)


# A fast path is written for a window, a stride and a dilation together, so they are one factor.
_FORMS: Levels = {
    _squares((1,)): 2,
    _squares((3,)): 4,
    _squares((3,), 2): 2.5,
    _squares((5, 5, 7)): 1.5,
    _squares((1, 5, 7), 2): 1.5,
    _squares((3, 3, 5), dilations=(2, 2, 3, 4)): 1.5,
    tuple(((n, n), (n, n), _PLAIN) for n in (2, 3, 4, 8)) + _squares((2, 4)): 1,  # patches, and even windows
    "one axis": 1.5,
    "uneven": 2.5,
}
_IMAGES: Levels = {
    ((1, 1), (2, 2), (3, 3), (1, 5), (4, 1)): 1,
    ((4, 4), (6, 6), (8, 8), (12, 12), (14, 14), (16, 16)): 2,
    ((5, 5), (7, 7), (7, 7), (9, 9), (13, 13), (17, 17)): 2,
    ((3, 8), (4, 17), (5, 12), (5, 32), (6, 9), (7, 35), (9, 4), (16, 5), (19, 6)): 3,
}
_CHANNELS: Levels = {
    ONE: 1,
    TINY: 2,
    SHORT + RAGGED[:12]: 2.5,
    BLOCKS: 4,
    (65, 72, 96, 100, 128, 130, 256, 260): 1,
}
_COMMON: dict[str, Levels] = {
    "layout": LAYOUTS,
    "form": _FORMS,
    "padding": {"valid": 2, "same": 3, "both ends": 2, "uneven": 2},
    "image": _IMAGES,
    "batch": {ONE: 3, (2, 2, 3): 2},
    "activation": {"none": 4, "relu": 1.5, "relu6": 1.5},
    "bias": {True: 3, False: 1},
    "channels": _CHANNELS,
}


def _form(point: Point) -> Form:
    def pair(*options: int) -> Pair:
        return point.one_of(options), point.one_of(options)

    if point["form"] == "uneven":
        return pair(1, 2, 3, 3, 4, 5), pair(1, 1, 2, 2, 3), pair(1, 1, 2, 3)
    if point["form"] != "one axis":
        form: Form = point.member("form")
        return form
    taps, stride, dilation = point.one_of([2, 3, 3, 4, 5, 7, 9]), *pair(1, 1, 1, 2, 4)
    if point.chance(0.7):
        return (1, taps), (1, stride), (1, dilation)
    return (taps, 1), (stride, 1), (dilation, 1)


def _padding(point: Point, spans: list[int]) -> Any:
    if point["padding"] == "both ends":
        return [[span // 2] * 2 for span in spans]
    if point["padding"] == "uneven":
        return [[point.between(0, span), point.between(0, span)] for span in spans]
    return point["padding"]


def _channels(point: Point, op: str, pick: Pick) -> Shape:
    """The groups, and each one's depth and filters."""
    if op == DEPTHWISE:
        return pick("channels"), 1, pick("multiplier")
    if point["groups"] == "one for each channel":
        return pick("channels"), 1, min(pick("filters"), point.one_of([1, 1, 2, 3]))
    return pick("groups"), pick("channels"), pick("filters")


def _convolution(op: str, point: Point) -> Case:
    window, strides, dilations = _form(point)
    spans = [(taps - 1) * dilation + 1 for taps, dilation in zip(window, dilations, strict=True)]
    padding = _padding(point, spans)

    def cost(sizes: Shape) -> int:
        batch, height, width, groups, depth, filters = sizes
        pixels = batch * height * width
        return groups * (pixels * (depth + filters) + math.prod(window) * depth * filters) // 4

    batch, *sides, groups, depth, filters = affordable(
        point, lambda pick: (pick("batch"), *pick("image"), *_channels(point, op, pick)), cost
    )
    for axis, span in enumerate(spans):
        margins = 0 if isinstance(padding, str) else sum(padding[axis])
        if padding != "same" and sides[axis] + margins < span:
            sides[axis] += span - 1
    image = (batch, *sides, groups * depth)
    layer = Layer(
        image,
        groups * filters,
        window,
        strides,
        dilations,
        padding,
        groups,
        point["activation"],
        point["bias"],
    )
    return case_at(point, op, [point.member("dtype")], layer.shapes(op), layer.attrs(op))


def _on_path(op: str, point: Point) -> Case:
    sides, window, strides, dilations, padding = geometry(point, meets_image=False)
    depth, groups = trait(point, "channels"), trait(point, "groups" if op == CONV else "multiplier")
    if point["departure"] == _GROUPED:
        groups += point.one_of([1, 1, 2, 3])
    channels, filters = (groups * depth, trait(point, "filters")) if op == CONV else (depth, depth)
    image = (trait(point, "batch"), *sides, channels)
    layer = Layer(image, groups * filters, window, strides, dilations, padding, groups)
    layer = layer._replace(activation=trait(point, "activation"), has_bias=point["bias"])
    return case_at(point, op, [point.member("dtype")], layer.shapes(op), layer.attrs(op))


def _data(sampler: Sampler) -> dict[str, Array]:
    """An output adds up several pixels, so all that it can read is of one kind."""
    kinds = WITH_SPECIALS if sampler.launch else FLOAT_INPUTS
    made = {
        "input": by_rows(sampler, "input", kinds, [1, 2, 3] if sampler.problem.op == CONV else [1, 2]),
        "weights": by_rows(sampler, "weights", FLOAT_WEIGHTS, summed_axes(sampler.problem)),
    }
    if sampler.draws.chance(1, 0.4)[0]:
        terms = math.prod(made["weights"].shape[axis] for axis in summed_axes(sampler.problem))
        made["input"] = with_outliers(sampler, made["input"], terms)
    if "bias" in sampler.problem.inputs:
        made["bias"] = sampler.fill("bias", lambda count: sampler.draws.integers(count, -12, 12) / 8)
    return made


def _deep_on_few_pixels(op: str) -> Iterator[Case]:
    """Kernels share out the terms of such a layer, and load them by vectors, by words or one by one."""
    shapes: list[list[Shape]] = [[(1, 2, 2, n), (5, 3, 3, n), (5,)] for n in (1024, 1028, 1027)]
    for case in matrix(op, ["f32"], shapes, [{"padding": "same"}]):
        yield from (quantized(case, scheme, "mixed") for scheme in (INT8, UINT8))


def _space(op: str, least_cases: int, **more: Levels) -> Space:
    return Space(op, {"dtype": dtype_levels(op), **_COMMON, **more}, _convolution, _data, least_cases)


_GROUPS: Levels = {ONE: 7, (2, 2, 3, 4, 8): 2, "one for each channel": 1}
_GROUPED = ("groups", None)
_HALVING = squares(2)
_SHARED_PATHS = [
    Path(window=squares(3)),
    Path(window=squares(3), strides=_HALVING),
    Path(window=squares(5)),
    Path(window=squares(5, 5, 7), strides=_HALVING),
    Path(window=squares(3), dilations=squares(2, 2, 2, 3, 4, 6)),
    Path(window=[*rows(3, 5, 7), (3, 1), (5, 1), (7, 1)]),  # half of a separable filter
    Path(window=rows(2, 3, 3, 4, 5, 9, 15, 31), height=ONE, strides=rows(1, 1, 2)),
    Path(window=rows(2, 3, 3, 5), height=ONE, dilations=rows(2, 4, 8)),
    Path(window=rows(2, 3, 4, 4), height=ONE, padding=["causal"]),
    Path(window=squares(WHOLE), height=(3, 4), width=(3, 4, 6), padding=["valid"]),  # a dense layer
]
_CONV_PATHS = [
    *_SHARED_PATHS,
    Path(window=squares(1)),
    Path(window=squares(1), height=ONE, width=ONE),  # squeeze and excite
    Path(window=squares(1), strides=_HALVING),
    Path(window=squares(3, 3, 7), strides=_HALVING, channels=(3,)),  # a network's stem
    Path(window=squares(3, 3, 5), channels=(1, 3, 3, 4)),
    Path(window=squares(2, 4, 4, 8, 14, 16), strides=TILED, channels=(3, 3, 4, 8)),  # patches
    Path(window=squares(1, 3), filters=(1, 2, 3, 4)),  # its head
    Path(window=squares(1, 3, 3), groups=(2, 3, 4)),
    Path(window=squares(3, 3, 5), groups=(8, 16, 19, 32), channels=(1, 1, 4), filters=(1, 1, 2, 4)),
]
_DEPTHWISE_PATHS = [
    *_SHARED_PATHS,
    Path(window=squares(7, 7, 7, 9, 11, 13)),  # in several passes
    Path(window=squares(1, 2, 2, 4), strides=[(1, 1), *TILED]),
    Path(window=squares(3, 3, 5), strides=squares(1, 1, 2), multiplier=(2, 2, 3, 4)),
    Path(window=squares(3), strides=squares(1, 2), multiplier=(8, 16, 20, 32), channels=(1, 1, 2, 3)),
]
_with_paths = partial(
    with_paths, build=_on_path, departures=[*DEPARTURES, _GROUPED], each=60, bias=_COMMON["bias"]
)
_DENSE = replace(_space(CONV, 400, filters=_CHANNELS, groups=_GROUPS), listed=_deep_on_few_pixels)
_FLOAT_SPACES = (
    _with_paths(_DENSE, paths=_CONV_PATHS, filters=CHANNELS),
    _with_paths(_space(DEPTHWISE, 300, multiplier={ONE: 5, (2,): 1, (3, 4, 8): 1}), paths=_DEPTHWISE_PATHS),
)


def _with_quantized(space: Space) -> Space:
    paths = (quantized_region(each, each.strength - 1, each.least_cases // 4) for each in space.regions)
    return with_quantized(space, 150, *paths)


SPACES = tuple(map(_with_quantized, _FLOAT_SPACES))
