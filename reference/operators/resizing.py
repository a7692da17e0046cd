"""An NHWC image at another height and width."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, reduce
from itertools import product
from typing import Literal

import numpy as np

from .. import rescaling
from ..conventions import Conventions
from ..dtypes import F32_TINY, FLOAT, QUANTIZED, Array, half_away
from ..errors import require
from ..expected import Expected, by_blocks
from ..interval import Interval
from ..operator import Arrays, Attribute, Operator, Problem
from ..precision import computing_in, precision
from ..requantize import MANTISSA_RULES
from ..rounding import gamma, to_float
from ..sums import finite_absolute
from ..tensor import Tensor
from .axes import require_rank

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "half_up": lambda coordinates: np.floor(coordinates + 0.5),
    "half_down": lambda coordinates: np.ceil(coordinates - 0.5),
}
# `a + (b - a) * f` is off by at most 5u of the larger of `a` and `b`, and there are two such steps.
# The form with four weights needs 7u.
BLEND_ROUNDINGS = 10
FIXED_ONE = 1 << 10
SHORT_WEIGHTS = 2 * 2.0**-12  # of the cells' contrast: XNNPACK rounds the weight along each axis to 11 bits


def _hull(*intervals: Interval) -> Interval:
    lows, highs = zip(*((each.low, each.high) for each in intervals), strict=True)
    return Interval(reduce(np.minimum, lows), reduce(np.maximum, highs))


@lru_cache(8)  # both launches need them, and intervals are slow
def _coordinates(source: int, target: int, mapping: str, division_ulps: float) -> Interval:
    """Where each output lies along an axis of the input: exactly, or as rounded arithmetic has it."""
    positions, last = np.arange(target, dtype="f8"), source - 1
    if mapping == "align_corners":
        source, target = source - 1, target - 1
    if not source or not target:
        return Interval(np.zeros_like(positions))
    half = 0.5 if mapping == "half_pixel" else 0.0
    exact = ((positions + half) * source - half * target) / target
    centres = positions + half
    # Runtimes multiply by the ratio or divide by its inverse, and some fold the two halves into one offset.
    ratio, inverse = (Interval(a).divide(b, division_ulps) for a, b in ((source, target), (target, source)))
    in_f32 = _hull(
        centres * ratio - half,
        Interval(centres).divide(inverse, division_ulps) - half,
        centres * Interval(1).divide(inverse, division_ulps) - half,
        (Interval(centres) * source).divide(target, division_ulps) - half,
        positions * ratio + (half * ratio - half),
    )
    # f64 can fall just short of a whole number too.
    in_f64 = (exact, centres * (source / target) - half, centres / (target / source) - half)
    whole = _hull(Interval(in_f32.low.astype("f4"), in_f32.high.astype("f4")), *map(Interval, in_f64))
    return Interval(np.clip(whole.low, 0, last), np.clip(whole.high, 0, last))


def _spans(p: Problem, division_ulps: float = 0.5) -> list[Interval]:
    """The coordinates of the rows, and of the columns."""
    extents = zip(p["input"].shape[1:3], p.attrs["size"], strict=True)
    # Also in a half kernel, since half cannot tell the cells of a wide image apart.
    with computing_in("f32", truncates=precision().truncates):
        return [_coordinates(*pair, p.attrs["coordinates"], division_ulps) for pair in extents]


def _from_to(first: Array, last: Array) -> list[Array]:
    """Arrays of indices, among which each element has all of `first .. last`."""
    return [np.minimum(first + step, last).astype("i8") for step in range(int((last - first).max()) + 1)]


def _copied(p: Problem, cells: Array, conventions: Conventions) -> Expected:
    source, output = p["input"], p["output"]
    if source.quantization == output.quantization:
        return Expected.moved(cells)
    return rescaling.in_quantization(cells, source, output, conventions)


def _nearest(p: Problem, image: Array, conventions: Conventions) -> Expected:
    rounded = _ROUNDINGS[p.attrs["rounding"]]
    # No device's loose division excuses another cell, or even a doubled image could be shifted.
    choices = product(*(_from_to(rounded(span.low), rounded(span.high)) for span in _spans(p)))
    first, *others = (
        _copied(p, image.take(rows, 1).take(columns, 2), conventions) for rows, columns in choices
    )
    return replace(first, also=tuple(others))


def _interpolated(image: Array, axis: int, coordinates: Array) -> Array:
    before, after = (image.take(end(coordinates).astype("i8"), axis) for end in (np.floor, np.ceil))
    fraction = (coordinates % 1).reshape(-1, *[1] * (3 - axis))
    return np.asarray(before * (1 - fraction) + after * fraction)


def _turning_points(span: Interval) -> list[Array]:
    """Where the interpolated value can have an extreme: at the span's ends, and on a cell between them."""
    if np.array_equal(span.low, span.high):
        return [span.low]
    cells = _from_to(np.floor(span.low), np.floor(span.high))[1:]
    return [span.low, span.high, *(np.clip(cell, span.low, span.high) for cell in cells)]


def _greatest_read(values: Array, spans: list[Interval]) -> Array:
    """Over the cells that a kernel may read for each output, which include those of weight 0."""
    for axis, span in enumerate(spans, 1):
        first = np.maximum(np.ceil(span.low) - 1, 0)
        last = np.minimum(np.floor(span.high) + 1, values.shape[axis] - 1)
        values = reduce(np.maximum, [values.take(cells, axis) for cells in _from_to(first, last)])
    return values


def _blends(numbers: Array, spans: list[Interval]) -> tuple[Array, Array, Array]:
    """The least and the greatest that the coordinates allow, and where every one is NaN."""
    low, high, always_nan = np.asarray(np.inf), np.asarray(-np.inf), np.asarray(True)
    for rows in _turning_points(spans[0]):
        lines = _interpolated(numbers, 1, rows)
        for columns in _turning_points(spans[1]):
            values = _interpolated(lines, 2, columns)
            low, high = np.minimum(low, values), np.maximum(high, values)
            always_nan = always_nan & np.isnan(values)
    return low, high, always_nan


def _bilinear(p: Problem, image: Array, conventions: Conventions) -> Expected:
    image = image.astype("f8")
    spans = _spans(p, conventions.division_ulps)
    low, high, always_nan = _blends(np.where(np.isinf(image), 0, image), spans)  # only a NaN gives one
    largest = _greatest_read(np.where(np.isnan(image), np.inf, np.abs(image)), spans)
    least = max(F32_TINY * conventions.flush_subnormals, 2.0 ** precision().least_exponent)
    underflow = BLEND_ROUNDINGS * least * (largest > 0)
    roundings = BLEND_ROUNDINGS + (2 if precision().is_half else 0)  # each axis's fraction is narrowed
    error = gamma(roundings) * finite_absolute(largest) + underflow
    return to_float(low - error, high + error, p["output"].dtype).unless(
        (largest > precision().largest / 2) & ~always_nan
    )


def _in_fixed_point(p: Problem, image: Array) -> Array:
    """The codes of LiteRT's signed kernel, whose step from one coordinate to the next has ten bits."""
    blended, mapping = image.astype("f8"), p.attrs["coordinates"]
    for axis, target in enumerate(p.attrs["size"], 1):
        last, corner = image.shape[axis] - 1, int(mapping == "align_corners" and target > 1)
        step = (FIXED_ONE * (last + 1 - corner) + (target - corner) // 2) // (target - corner)
        start = step // 2 - FIXED_ONE // 2 if mapping == "half_pixel" else 0
        blended = _interpolated(
            blended, axis, np.clip((start + np.arange(target) * step) / FIXED_ONE, 0, last)
        )
    return half_away(blended).astype(image.dtype)


def _bilinear_codes(p: Problem, image: Array, conventions: Conventions) -> Expected:
    source, output = p["input"], p["output"]
    has_fixed_point = source.dtype == "qasymm8_signed" and source.quantization == output.quantization
    if has_fixed_point and conventions.requantize in MANTISSA_RULES:
        return Expected.exactly(_in_fixed_point(p, image))
    multiplier, spans = rescaling.ratio(source, output), _spans(p, conventions.division_ulps)
    low, high, _ = _blends(rescaling.centered(image, source) * multiplier, spans)
    # Codes may be blended as they are stored, and the zero point taken off afterwards.
    error = gamma(BLEND_ROUNDINGS) * 256
    if conventions.requantize == "any":
        stored = image.astype("f8")
        error += SHORT_WEIGHTS * (_greatest_read(stored, spans) + _greatest_read(-stored, spans))
    result = rescaling.codes_between(low - error * multiplier, high + error * multiplier, output, conventions)
    if has_fixed_point and conventions.requantize == "any":
        return replace(result, also=(Expected.exactly(_in_fixed_point(p, image)),))
    return result


class Resize(Operator):
    """An NHWC image with the height and width `size`. Along an axis of n cells, output i of m lies at the
    coordinate `i * n / m` (asymmetric), `(i + 0.5) * n / m - 0.5` (half_pixel) or `i * (n - 1) / (m - 1)`
    (align_corners; 0 if m is 1), clamped to `0 .. n-1`. The coordinate may be formed in f32. Nearest copies
    the cell that `rounding` gives. Bilinear, which ignores `rounding`, blends the four cells around the
    coordinate; a NaN among them propagates, and beside an infinity, or a NaN of weight 0, the result is
    unspecified. Neither image may have a side of 0. A quantized output may have its own quantization."""

    name = "resize"
    family = "resizing"
    revision = 2
    inputs = {"input": FLOAT + QUANTIZED}
    later_dtypes = QUANTIZED
    chosen_output = "quantization"
    attrs = {
        "size": Attribute(list[int]),
        "mode": Attribute(Literal["nearest", "bilinear"], "nearest"),
        "coordinates": Attribute(Literal["asymmetric", "half_pixel", "align_corners"], "asymmetric"),
        "rounding": Attribute(Literal["floor", "half_up", "half_down", "ceil"], "floor"),
    }

    def infer(self, p: Problem) -> Tensor:
        require_rank("input", p["input"], 4)
        (images, *extents, channels), size = p["input"].shape, p.attrs["size"]
        require(len(size) == 2 and min(size) >= 1, "size must be two extents of at least 1")
        require(min(extents) >= 1, "the image must have a height and a width of at least 1")
        return p["input"].like((images, *size, channels))

    def golden(self, p: Problem, x: Arrays, conventions: Conventions) -> Expected:
        images, output = x["input"], p["output"]
        if not output.size:
            return Expected.moved(np.empty(output.shape, images.dtype))
        if p.attrs["mode"] == "nearest":
            return _nearest(p, images, conventions)
        if output.dtype in QUANTIZED:
            return _bilinear_codes(p, images, conventions)
        count = len(images)
        return by_blocks(lambda some: _bilinear(p, images[some], conventions), count, output.size // count)

    def operands(self, p: Problem, x: Arrays, index: tuple[int, ...]) -> dict[str, Array]:
        image, *pixel, channel = index
        top, left = (int(span.low[i]) for span, i in zip(_spans(p), pixel, strict=True))
        return {"input": x["input"][image, top : top + 2, left : left + 2, channel].ravel()}

    def reference_bytes(self, p: Problem) -> int:
        (_, height, width, channels), (rows, columns) = p["input"].shape, p.attrs["size"]
        one_image = channels * (32 * (height + rows) * width + 80 * rows * columns)
        at_once = p["input"].shape[0] if p["input"].dtype in QUANTIZED else 1
        return int(at_once * one_image + 4 * p["output"].nbytes)

    def bytes_read(self, p: Problem) -> int:
        """A smaller image needs only some of the input's pixels."""
        (images, *source, channels), cells = p["input"].shape, 1 if p.attrs["mode"] == "nearest" else 2
        rows, columns = (min(n, cells * m) for n, m in zip(source, p.attrs["size"], strict=True))
        return int(images * rows * columns * channels * p["input"].itemsize)


OPERATORS = (Resize(),)
