"""Cases of conv2d and depthwise_conv2d."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from opconform.reference import Problem
from opconform.reference.arithmetic import ceil_div
from opconform.reference.dtypes import FLOAT, Array

from ..case import Case
from ..matrix import Shape, invalid, matrix
from ..sampler import Sampler
from ..suite import CATALOGUE, Suite
from .convolution_layers import CONV, DEPTHWISE, LAYERS, TYPICAL_LAYERS, VIT_PATCHES, Layer
from .quantized_products import with_quantized
from .sizes import INDEX_LIMITS, UNEVEN, cancelling, every_layout, named

# Kernels have a method for each of these windows and strides.
_FORMS = {
    CONV: [((3, 3), (1, 1)), ((1, 1), (1, 1)), ((3, 3), (2, 2))],
    DEPTHWISE: [((3, 3), (1, 1)), ((3, 3), (2, 2)), ((5, 5), (1, 1))],
}
_ACTIVATIONS = ("none", "relu", "relu6")
_MANY_CHANNELS = (40, 47, 48, 49, 56, 63, 64, 65, 80, 96, 127, 128, 129, 160, 256, 257)


def _cases(
    op: str,
    dtypes: Iterable[str],
    layers: Iterable[Layer],
    layouts: Iterable[str] = ("dense",),
    data: Iterable[str] = ("exact",),
) -> Iterator[Case]:
    for layer in layers:
        yield from matrix(op, dtypes, [layer.shapes(op)], [layer.attrs(op)], layouts, data)


def _layer(op: str, image: Shape, filters: int, *form: Any, **rest: Any) -> Layer:
    """A depthwise one has a filter for each channel instead."""
    return Layer(image, image[3] if op == DEPTHWISE else filters, *form, **rest)


def _smoke(op: str) -> Iterator[Case]:
    layers = [_layer(op, (2, 4, 7, 20), 27, (3, 2), (2, 1), activation="relu6")]
    yield from _cases(op, ["f32"], layers, UNEVEN, ["random"])
    uneven = Layer((1, 5, 4, 6), 12, (2, 3), (1, 2), (2, 1), [[1, 0], [2, 1]], groups=2, has_bias=False)
    yield from _cases(op, ["f32"], [uneven], ["padded"], ["random"])
    if op == CONV:  # so deep that a kernel may sum it in pieces
        deep = Layer((1, 3, 3, 68), 5, activation="relu")
        yield from _cases(op, ["f32"], [deep], ["aligned"], ["random"])


def _channels(op: str, wide: bool) -> Iterator[Case]:
    counts = range(1, 130) if wide else (*range(1, 34), *_MANY_CHANNELS)
    for place, form in enumerate(_FORMS[op]):
        dtypes = FLOAT if wide or not place else ["f32"]
        yield from _cases(op, dtypes, [Layer((1, 3, 7, n), n, *form) for n in counts])
        # A picture, as a network's first layer gets it.
        yield from _cases(op, dtypes, [Layer((1, 6, 9, n), 24, *form) for n in (1, 2, 3, 4)])
    for n in (768, 1100):
        yield from _cases(op, FLOAT, [_layer(op, (1, 2, 3, n), 3, (2, 2)), Layer((1, 2, 3, 2), n, (2, 2))])
    for n in (*range(2, 10), 16, 17, 32):
        yield from _cases(op, ["f32"], [Layer((1, 4, 5, c), c * n, groups=c) for c in (3, 16)])
        if op == CONV:
            shares = [(1, 1), (4, 4), (5, 19), (16, 32)]  # a group's depth and filters
            yield from _cases(op, ["f32"], [Layer((1, 3, 4, n * c), n * f, groups=n) for c, f in shares])


def _geometry(op: str, wide: bool) -> Iterator[Case]:
    def small(height: int, width: int, *form: Any, **rest: Any) -> Layer:
        return _layer(op, (1, height, width, 17 if op == DEPTHWISE else 4), 9, *form, **rest)

    layers = []
    for form, n in product(_FORMS[op], range(1, 67) if wide else (*range(1, 20), 31, 32, 33, 34)):
        layers += [small(3, n, *form), small(n, 2, *form)] if n < 10 or wide else [small(3, n, *form)]
    for height, width in product(range(1, 10 if wide else 8), repeat=2):
        strides = (1 + width % 3, 1 + height % 2)
        layers.append(small(9, 10, (height, width), strides, padding="same" if width % 2 else "valid"))
    for n in (*range(2, 10), 12, 16, 18, 24, 36):  # the last are DeepLab's rates
        layers += [small(n + 3, 2 * n + 2, dilations=(n, n)), small(n + 2, 2 * n + 1, strides=(n, n))]
    for top, bottom, left, right in product(range(3), repeat=4):
        layers.append(
            small(4, 7, strides=(1 + (top + left) % 2,) * 2, padding=[[top, bottom], [left, right]])
        )
    # Windows that lie wholly in the padding, or are wider than the image.
    layers += [small(2, 3, window, padding=[[4, 3], [3, 5]]) for window in [(1, 1), (2, 2), (7, 9)]]
    layers += [small(1, 70, (1, n), padding=[[0, 0], [n - 1, 0]]) for n in (2, 3, 4, 15, 31, 33)]  # causal
    yield from _cases(op, FLOAT if wide else ["f32"], layers)
    yield from _cases(op, FLOAT, [small(18, 19, window) for window in [(9, 9), (11, 11), (17, 2), (1, 17)]])


def _extents(op: str, wide: bool) -> Iterator[Case]:
    yield from _cases(op, FLOAT, [_layer(op, (1, 17, 18, 1), 1), _layer(op, (300, 1, 2, 2), 3)])
    for n in INDEX_LIMITS if wide else INDEX_LIMITS[-1:]:
        images = [(1, 1, n, 1), (1, n, 1, 1), (n, 1, 1, 1), (1, 1, 2, n)]
        yield from _cases(op, ["f32"], [_layer(op, image, 2, (2, 2)) for image in images])
        far = [
            Layer((1, 1, 2, 1), n, (1, 2)),
            _layer(op, (1, 1, n + 2, 1), 2, (1, 2), (1, n)),
            _layer(op, (1, n + 2, 1, 1), 2, (2, 1), dilations=(n, 1), padding="valid"),
            _layer(op, (1, 1, 3, 1), 1, (1, 2), padding=[[0, 0], [n, 0]]),
        ]
        yield from _cases(op, ["f32"], far)
    # Sums of more terms than one chain should take, by their taps alone.
    long = [
        _layer(op, (1, 1, 2060, 2), 3, (1, 2051), padding="valid"),
        _layer(op, (1, 46, 3, 2), 2, (89, 25)),
    ]
    yield from _cases(op, ["f32"], long, ["offset"])
    empty = [_layer(op, image, 2) for image in [(0, 3, 3, 2), (1, 0, 3, 2), (1, 3, 0, 2), (1, 3, 3, 0)]]
    empty += [Layer((1, 3, 3, 2), 0), _layer(op, (1, 0, 3, 2), 2, padding=[[2, 2], [1, 1]])]
    yield from _cases(op, ["f32"], empty, ["dense", "padded"])


def _values(op: str, wide: bool) -> Iterator[Case]:
    methods = [_layer(op, (2, 7, 8, 19), 21, *form) for form in _FORMS[op]]
    yield from _cases(op, FLOAT, methods, every_layout(wide), ["random"])
    yield from _cases(op, FLOAT, methods, data=["specials", "tiny", "high", "sparse", "zero=input"])
    bare = [layer._replace(padding="valid", has_bias=False) for layer in methods]
    yield from _cases(op, FLOAT, bare, data=["random"])
    for activation, has_bias in product(_ACTIVATIONS, (True, False)):
        finished = methods[0]._replace(activation=activation, has_bias=has_bias)
        yield from _cases(op, FLOAT, [finished], data=["random", "specials"])
    if op == DEPTHWISE:
        deep = [Layer((1, 19, 20, 19), 19, (17, 17), padding="valid")]
    else:
        deep = [Layer((1, 2, 3, 2100), 19, (1, 1)), Layer((1, 3, 3, 520), 19)]
        yield from _cases(op, ["f32"], [Layer((1, 1, 1, 2**18), 2, (1, 1))], data=["tenths"])
        # Enough long sums for the limit on their errors together. A flat image must raise no alarm.
        many = [Layer((1, 7, 7, 176), 32), Layer((1, 6, 7, 1536), 32, (1, 1))]
        yield from _cases(op, ["f32"], many, data=["random", "positive", "tenths", "close"])
    yield from _cases(op, FLOAT, deep, data=["random", "specials", "sparse", "cancelling"])
    yield from _cases(op, FLOAT, [layer._replace(activation=a) for layer in deep for a in _ACTIVATIONS[1:]])
    yield from _cases(op, FLOAT, [layer._replace(activation="relu") for layer in deep], data=["random"])


def _invalid(op: str) -> Iterator[Case]:
    fitting = (4, 3, 3, 4) if op == CONV else (1, 3, 3, 4)

    def breaking(why: str, weights: Shape = fitting, bias: int = 4, **attrs: Any) -> Case:
        image = ("f32", (1, 5, 5, 4))
        return invalid(op, why, attrs, input=image, weights=("f32", weights), bias=("f32", (bias,)))

    yield breaking("zero-stride", strides=[0, 1])
    yield breaking("one-stride", strides=[1])
    yield breaking("zero-dilation", dilations=[1, 0])
    yield breaking("negative-padding", padding=[[0, 0], [-1, 0]])
    yield breaking("one-pair-of-padding", padding=[[1, 1]])
    yield breaking("window-too-large", dilations=[3, 1])
    yield breaking("empty-window", (fitting[0], 0, 3, 4))
    yield breaking("weights-of-rank-3", fitting[1:])
    yield breaking("bias-count", bias=3)
    yield invalid(op, "rank-3", input=("f32", (5, 5, 4)), weights=("f32", fitting))
    yield invalid(op, "dtypes-differ", input=("f32", (1, 5, 5, 4)), weights=("f16", fitting))
    if op == DEPTHWISE:
        yield breaking("first-extent", (2, 3, 3, 4))
        yield breaking("no-multiple", (1, 3, 3, 6), bias=6)
    else:
        yield breaking("depths-differ", (4, 3, 3, 2))
        yield breaking("depth-of-all-groups", groups=2)
        yield breaking("zero-groups", groups=0)
        yield breaking("filters-do-not-divide", (3, 3, 3, 2), bias=3, groups=2)


def _standard(op: str, wide: bool) -> Iterator[Case]:
    for part in (_channels, _geometry, _extents, _values):
        yield from part(op, wide)
    strips = [layer.cropped(3) for layer in LAYERS[op]]
    yield from _cases(op, FLOAT if wide else ["f32"], strips, data=["random"])
    yield from _cases(op, ["f32"], LAYERS[op] if wide else TYPICAL_LAYERS[op], data=["random"])
    if op == CONV:  # so many outputs that a GPU takes its largest tiles
        yield from _cases(op, ["f16"], [Layer((4, 59, 61, 16), 120), Layer((3, 59, 61, 32), 120)])
    else:  # and several pixels for each work-item
        large = [Layer((2, 91, 93, 32), 32), Layer((1, 171, 323, 19), 38, (2, 9), (1, 2))]
        yield from _cases(op, ["f32", "f16"], large)
    yield from _invalid(op)


def _bench(op: str) -> Iterator[Case]:
    if op == CONV:
        large = [Layer((8, 28, 28, 128), 128, activation="relu"), Layer((8, 28, 28, 512), 256, (1, 1))]
    else:
        large = [Layer((images, 56, 56, 144), 144, activation="relu6") for images in (16, 64)]
    yield from named("large", _cases(op, ["f32"], large, data=["random"]))
    layers = [*TYPICAL_LAYERS[op], VIT_PATCHES] if op == CONV else TYPICAL_LAYERS[op]
    yield from named("layer", _cases(op, ["f32"], layers, data=["random"]))


def summed_axes(problem: Problem) -> list[int]:
    """Of the weights."""
    return [1, 2, 3] if problem.op == CONV else [0, 1, 2]


def _weights(sampler: Sampler) -> Array:
    pattern, draws, shape = sampler.pattern, sampler.draws, sampler.problem["weights"].shape
    terms = max(math.prod(shape[axis] for axis in summed_axes(sampler.problem)), 1)
    if pattern in ("random", "specials", "close"):
        # Centred and small, so that results lie on both sides of every activation's corners.
        reach = 3 / math.sqrt(terms)
        return sampler.fill("weights", partial(draws.uniform, low=-reach, high=reach))
    if pattern == "tiny":  # so that the products are not tiny
        return sampler.generic("weights", "random") * 4096
    if pattern == "sparse":  # a sum of few terms shows each one's last bits
        return sampler.fill("weights", lambda n: draws.uniform(n, -3, 3) * draws.chance(n, 2 / terms))
    return sampler.fill("weights", np.ones) if pattern == "cancelling" else sampler.generic("weights")


def _add_specials(sampler: Sampler, image: Array, weights: Array) -> None:
    """In the first and the last channels, and against zeros, which a kernel may skip. Each kind of NaN has a
    launch to itself, so that neither hides the other."""
    by_filter = weights if sampler.problem.op == CONV else weights.swapaxes(0, 3)
    _, height, width, _ = by_filter.shape
    middle = by_filter[:, height // 2, width // 2]  # these taps do not meet "same" padding
    if sampler.launch:
        image[0, 0, 0, 1], image[-1, -1, -1, -1] = np.nan, np.nan
    else:
        middle[0, -1], middle[-1, 0], middle[3, 0] = -np.inf, np.inf, 0
        image[0, 0, ::2], image[-1, -1, -2, 0], image[-1, -1, -2, 3] = 0, np.inf, -np.inf


def _data(sampler: Sampler) -> dict[str, Array]:
    made = {"weights": _weights(sampler), "input": sampler.generic("input")}
    if sampler.pattern == "cancelling":
        made["input"] = cancelling(sampler, "input", 3 if sampler.problem.op == CONV else 1)
    elif sampler.pattern == "zero=input":
        made["input"][...] = 0
    elif sampler.pattern == "specials":
        _add_specials(sampler, made["input"], made["weights"])
        if sampler.launch and "bias" in sampler.problem.inputs:
            made["bias"] = sampler.generic("bias")
            made["bias"][[2, -2]] = np.nan
    return made


def _sized(op: str, positions: int, channels: int, terms: int, **rest: Any) -> Case:
    """`terms` is the depth, under a padded window of 3 x 3 unless it is long."""
    depth = channels if op == DEPTHWISE else terms
    if terms >= 256:
        layer = Layer((1, 1, positions, depth), channels, (1, 1), padding="valid", **rest)
    else:
        height = 3 if positions >= 6 else 1
        layer = Layer((1, height, ceil_div(positions, height), depth), channels, **rest)
    return next(_cases(op, ["f32"], [layer]))


for _op in (CONV, DEPTHWISE):
    _floats = Suite(partial(_smoke, _op), partial(_standard, _op), partial(_bench, _op), _data)
    CATALOGUE[_op] = with_quantized(_op, _floats, partial(_sized, _op))
