"""Convolutions of NHWC images."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from .. import winograd
from ..arithmetic import ceil_div
from ..conventions import Conventions
from ..dtypes import STORAGE, Array
from ..errors import require
from ..expected import Expected
from ..operator import Arrays, Attribute, Problem
from ..precision import MAX_DEPTH
from ..sums import Factors
from ..tensor import Tensor
from .axes import require_rank
from .products import ACTIVATION, require_bias, with_bias
from .quantized_products import BIAS, FACTOR, Quantizable
from .windows import SLIDING, Slide, slides


def _inside(slide: Slide) -> Array:
    """`[outputs, taps]`: which taps lie in the image."""
    cells = slide.cells()
    return np.asarray((cells >= 0) & (cells < slide.extent))


def _reaches(slide: Slide) -> Iterator[tuple[int, slice, slice]]:
    """Each tap that ever lies in the image, the outputs for which it does, and the cells that it reads."""
    for tap in range(slide.taps):
        origin, step = tap * slide.dilation - slide.before, slide.stride
        first, stop = (
            max(ceil_div(-origin, step), 0),
            min(ceil_div(slide.extent - origin, step), slide.outputs),
        )
        if first < stop:
            yield tap, slice(first, stop), slice(origin + first * step, origin + (stop - 1) * step + 1, step)


def _times(pixels: Array, weights: Array) -> Array:
    """`[..., groups, depth]` and `[groups, filters, depth]` give `[..., groups, filters]`."""
    *outer, groups, depth = pixels.shape
    if depth == 1:
        return np.asarray(pixels * weights[..., 0])
    rows = pixels.reshape(math.prod(outer), groups, depth).swapaxes(0, 1)
    return np.asarray((rows @ weights.mT).swapaxes(0, 1).reshape(*outer, *weights.shape[:2]))


@dataclass(frozen=True)
class _Grouped:
    """The operands of either convolution, with an axis for the groups."""

    image: Array  # [batch, height, width, groups, depth]
    weights: Array  # [height, width, groups, filters, depth]
    down: Slide
    across: Slide

    @property
    def shape(self) -> tuple[int, ...]:
        """The output's, with its channels as groups and filters."""
        return (len(self.image), self.down.outputs, self.across.outputs, *self.weights.shape[2:4])

    @property
    def count(self) -> int:
        """The products in one sum."""
        return self.down.taps * self.across.taps * int(self.weights.shape[-1])

    def total(self) -> Array:
        """Just the sums, in the operands' own type."""
        total, weights = np.zeros(self.shape, self.image.dtype), np.ascontiguousarray(self.weights)
        for (i, rows, ys), (j, columns, xs) in product(_reaches(self.down), _reaches(self.across)):
            total[:, rows, columns] += _times(self.image[:, ys, xs], weights[i, j])
        return total

    def sums(self) -> tuple[Array, Array, Array]:
        """As `dot` gives them."""
        image, left, finest_left = Factors.of(self.image)
        weights, right, finest_right = Factors.of(np.ascontiguousarray(self.weights))
        total, magnitude, finest = np.zeros(self.shape), np.zeros(self.shape), np.full(self.shape, np.inf)
        for (i, rows, ys), (j, columns, xs) in product(_reaches(self.down), _reaches(self.across)):
            reached, read = np.s_[:, rows, columns], np.s_[:, ys, xs]
            total[reached] += _times(image[read], weights[i, j])
            magnitude[reached] += _times(left[read], right[i, j])
            np.minimum(finest[reached], _times(finest_left[read], finest_right[i, j]), out=finest[reached])
        return total, magnitude, finest

    def factors(
        self, image: Array, row: Array, column: Array, channel: Array, *, padding: int = 0
    ) -> tuple[Array, Array]:
        """For each of some outputs, a row of its pixels, padding included, and a row of its weights."""
        group, unit = np.divmod(channel, self.shape[-1])
        ys, xs = self.down.cells()[row], self.across.cells()[column]
        which, i, j = np.nonzero(_inside(self.down)[row, :, None] & _inside(self.across)[column, None, :])
        weights = np.moveaxis(self.weights[:, :, group, unit], 2, 0)
        pixels = np.full(weights.shape, padding, self.image.dtype)
        pixels[which, i, j] = self.image[image[which], ys[which, i], xs[which, j], group[which]]
        return pixels.reshape(len(row), self.count), weights.reshape(len(row), self.count)

    def products(self, *index: Array) -> Array:
        pixels, weights = self.factors(*index)
        return np.asarray(pixels.astype("f8") * weights.astype("f8"))

    def depends_on_padding(self) -> Array:
        """Where padding meets an infinite or NaN weight, which a kernel may skip or multiply by zero."""
        special = np.asarray(~np.isfinite(self.weights).all(-1))
        if not special.any():
            return np.zeros(1, bool)
        by_rows = np.tensordot(~_inside(self.down), special.any(1), 1)
        by_columns = np.tensordot(~_inside(self.across), special.any(0), 1)
        return np.asarray(by_rows[:, None] | by_columns).reshape(*self.shape[1:3], -1)

    def winograd_magnitude(self, most_outputs: int) -> tuple[Array, int] | None:
        """A stand-in for the sum of absolute terms, and the further roundings. None if no tile fits."""
        axes = (self.down, self.across)
        transforms = [winograd.transform(most_outputs, slide.taps) for slide in axes]
        is_plain = all(slide.stride == slide.dilation == 1 for slide in axes)
        if not (is_plain and any(transform.reach for transform in transforms)):
            return None
        largest = winograd.safe_absolute(self.image)
        weights = winograd.safe_absolute(self.weights).sum((0, 1))
        for axis, (slide, (reach, growth, _)) in enumerate(zip(axes, transforms, strict=True), 1):
            tiles = slide._replace(taps=slide.taps + 2 * reach, before=slide.before + reach)
            largest = _window_maximum(largest, tiles, axis)
            weights *= growth
        roundings = sum(transform.roundings for transform in transforms)
        # Its chain of additions leaves out the taps of a transformed axis, so it has a share of the error.
        joined = math.prod(slide.taps for slide, each in zip(axes, transforms, strict=True) if each.reach)
        chain, whole = (min(terms + roundings + 1, MAX_DEPTH) for terms in (self.count // joined, self.count))
        return _times(largest, weights) * (chain / whole), roundings


def _window_maximum(absolute: Array, slide: Slide, axis: int) -> Array:
    cells = np.moveaxis(absolute, axis, 0)
    largest = np.zeros((slide.outputs, *cells.shape[1:]))
    for _, outputs, read in _reaches(slide):
        largest[outputs] = np.maximum(largest[outputs], cells[read])
    return np.moveaxis(largest, 0, axis)


class _Convolution(Quantizable):
    family = "convolutions"
    revision = 2
    inputs = {"input": FACTOR, "weights": FACTOR, "bias": BIAS}
    per_channel_inputs = ("weights",)
    optional_inputs = ("bias",)
    constant_inputs = ("weights", "bias")
    flat_tensors = ("bias",)

    def filters(self, p: Problem) -> int:
        """The output's channels, or raise `Invalid` if the weights do not fit the input's."""
        raise NotImplementedError

    def grouped_weights(self, p: Problem, weights: Array) -> Array:
        raise NotImplementedError

    def infer(self, p: Problem) -> Tensor:
        require_rank("weights", p["weights"], 4)
        down, across = slides(p, p["weights"].shape[1:3])
        filters = self.filters(p)
        require_bias(p, filters)
        return p["input"].like((p["input"].shape[0], down.outputs, across.outputs, filters))

    def _grouped(self, p: Problem, x: Arrays) -> _Grouped:
        weights = self.grouped_weights(p, x["weights"])
        *window, groups, _, depth = weights.shape
        return _Grouped(x["input"].reshape(*p["input"].shape[:3], groups, depth), weights, *slides(p, window))

    def golden(self, p: Problem, x: Arrays, conventions: Conventions) -> Expected:
        shape = p["output"].shape
        if not p["output"].size:
            return Expected.exactly(np.empty(shape, STORAGE[p["output"].dtype]))
        if self.is_quantized(p):
            centred = self.centred(p, x, p["weights"].size // shape[-1])
            return self.codes(p, x, self._grouped(p, centred).total(), conventions)
        operands = self._grouped(p, x)
        total, magnitude, finest = (array.reshape(shape) for array in operands.sums())
        count, unspecified = operands.count, operands.depends_on_padding()
        if transformed := operands.winograd_magnitude(conventions.winograd):
            magnitude, roundings = np.maximum(magnitude, transformed[0].reshape(shape)), transformed[1]
            count, finest = count + roundings, np.zeros(shape)  # no sum is exact
            unspecified = unspecified | ~np.isfinite(magnitude)
        return with_bias(p, x, count, (total, magnitude, finest), operands.products).unless(unspecified)

    def operands(self, p: Problem, x: Arrays, index: tuple[int, ...]) -> dict[str, Array]:
        padding = p["input"].quantization[1]
        (pixels,), (weights,) = self._grouped(p, x).factors(*np.array(index)[:, None], padding=padding)
        return {"input": pixels, "weights": weights}

    def reference_bytes(self, p: Problem) -> int:
        cells = sum(slide.outputs * slide.taps for slide in slides(p, p["weights"].shape[1:3]))
        return 48 * sum(tensor.size for tensor in p.inputs.values()) + 96 * p["output"].size + 32 * cells

    def bytes_read(self, p: Problem) -> int:
        """A stride can pass over pixels."""
        axes = slides(p, p["weights"].shape[1:3])
        height, width = (np.unique(slide.cells()[_inside(slide)]).size for slide in axes)
        image = p["input"].like((p["input"].shape[0], height, width, p["input"].width))
        return super().bytes_read(p) - p["input"].nbytes + image.nbytes

    def operations(self, p: Problem) -> int:
        batch, height, width, _ = p["output"].shape
        return 2 * batch * height * width * p["weights"].size


class Conv2d(_Convolution):
    """The correlation of an NHWC `input` with `weights` `[O, H, W, I / groups]`, plus `bias` `[O]`, then the
    activation. The input's channels and the filters each form `groups` consecutive groups, and a filter
    reads only its own. `strides` and `dilations` are for height and width. `padding` is "valid", "same" or
    `[[top, bottom], [left, right]]`; "same" gives `n / stride` outputs, rounded up, and puts an odd cell
    at the end. Padding is zero, and where it meets a weight that is not finite, the result is unspecified.
    A 1-D convolution has height 1.

    A quantized `input` and `weights` may differ in dtype, and the output has the input's. The weights may
    have a scale and a zero point for each output channel. `bias` is then s32, in units of the input's scale
    times the weights', and padding is the zero point. The accumulator is exact, and the convention
    `requantize` turns it into a code."""

    name = "conv2d"
    attrs = SLIDING | {"groups": Attribute(int, 1)} | ACTIVATION

    def filters(self, p: Problem) -> int:
        (filters, _, _, depth), groups = p["weights"].shape, p.attrs["groups"]
        require(groups >= 1, "groups must be at least 1")
        require(depth * groups == p["input"].width, "the weights' depth times groups must be the input's")
        require(filters % groups == 0, "the number of filters must be a multiple of groups")
        return filters

    def grouped_weights(self, p: Problem, weights: Array) -> Array:
        (filters, *rest), groups = weights.shape, p.attrs["groups"]
        return weights.reshape(groups, filters // groups, *rest).transpose(2, 3, 0, 1, 4)


class DepthwiseConv2d(_Convolution):
    """`conv2d` in which each of the C channels is a group. `weights` are `[1, H, W, C * m]`, and output
    channel `c * m + j` reads input channel `c`."""

    name = "depthwise_conv2d"
    attrs = SLIDING | ACTIVATION

    def channel_axis(self, p: Problem) -> int:
        return 3

    def filters(self, p: Problem) -> int:
        (first, _, _, filters), channels = p["weights"].shape, p["input"].width
        require(first == 1, "the first extent of weights must be 1")
        is_multiple = filters % channels == 0 if channels else filters == 0
        require(is_multiple, "the weights' channels must be a multiple of the input's")
        return filters

    def grouped_weights(self, p: Problem, weights: Array) -> Array:
        return weights.reshape(*weights.shape[1:3], p["input"].width, -1, 1)


OPERATORS = (Conv2d(), DepthwiseConv2d())
