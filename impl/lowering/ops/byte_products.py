"""Exact sums of products of bytes, for convolutions and matrix products alike."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from opconform.reference.arithmetic import round_up

from ..ir.elements import Element
from ..ir.encodings import GREATEST_FACTOR, requantized
from ..ir.expression import Expr, Input, Parameter
from ..ir.formula import formula, typed_formula
from ..ir.primitives import FEW_ROWS
from ..ir.program import Program
from ..ir.sliding import (
    BIAS,
    FILTER_FIELDS,
    MULTIPLIER,
    PANEL,
    TERM_MULTIPLE,
    WEIGHT_SUM,
    WINDOW,
    WORD,
    ZERO_POINT,
    ConvolveBytes,
    DepthwiseBytes,
    SlidingBytes,
)
from ..ir.view import View
from ..passes import reduce
from ..pieces import Pieces, Reach, cut
from ..transposition import transposing_copy
from .reductions import SUM

SIGN_SHIFTS = {"s8": 0, "u8": 128}  # what is taken from a weight to make it an s8


@formula
def less_multiple(x: Expr, y: Expr) -> Expr:
    """It wraps."""
    return x.view("u32") - y.view("u32") * Parameter("times", "s32").view("u32")


@formula
def less_product(x: Expr, a: Expr, b: Expr, c: Expr) -> Expr:
    """It wraps."""
    return x.view("u32") - a.view("u32") * b.view("u32") * c.view("u32")


@typed_formula
def requantize_sums(output: Element, sums: Input, multiplier: Input) -> Expr:
    return requantized(sums, multiplier)


class Coding(NamedTuple):
    """How codes become sums, and sums the output. Each view has the weights' axes as far as their filters."""

    weight_zero_points: View
    symmetric: bool  # they are known to be 0 once the weights are s8
    is_constant: bool  # the weights and these views
    zero_point: int = 0
    run_time_zero_point: View | None = None  # in its place, if that is a tensor of one element
    bias: View | None = None
    multipliers: View | None = None  # none for an output of s32
    low: float = 0.0
    high: float = 0.0
    output_zero_point: int = 0

    def with_views(self, change: Callable[[View], View]) -> Self:
        views: dict[str, Any] = {name: change(x) for name, x in self._asdict().items() if isinstance(x, View)}
        return self._replace(**views)

    @property
    def rounding(self) -> dict[str, Any]:
        return {"low": self.low, "high": self.high, "output_zero_point": self.output_zero_point}


def quantized_coding(
    p: Program, source: str, weights: str, filters: int, bounds: tuple[float, float]
) -> Coding:
    """Of the inputs with these names. `bounds` are the activation's."""
    scale, zero_point = p.problem[source].quantization
    output_scale, output_zero_point = p.problem["output"].quantization
    scales, zero_points = (
        np.broadcast_to(x.ravel(), filters) for x in p.problem[weights].channel_quantization
    )
    multipliers = np.minimum(scale * scales / output_scale, GREATEST_FACTOR)
    low, high = p.output_steps(bounds)
    return Coding(
        p.constant("s32", zero_points.astype("i4")),
        symmetric=bool(np.all(zero_points == SIGN_SHIFTS[p[weights].codes().dtype])),
        is_constant=p.is_constant(weights),
        zero_point=zero_point,
        bias=p["bias"] if "bias" in p.problem.inputs else None,
        multipliers=p.constant("f32", multipliers.astype("f4")),
        low=low,
        high=high,
        output_zero_point=output_zero_point,
    )


class _Packer:
    """Makes a step's `weights` and `bias` from weights `[pieces, ..., filters, height, width, depth]`."""

    def __init__(self, p: Program, weights: View, pieces: Pieces, coding: Coding) -> None:
        self._p, self._weights, self._coding = p, weights, coding
        self._room = p.packed if coding.is_constant else p.temporary
        *self._outer, self._filters, height, width, depth = weights.shape
        self._terms = height * width * depth
        self._axis = len(self._outer)  # of the filters
        table = self._room("s32", (len(FILTER_FIELDS), *self._outer, round_up(self._filters, PANEL)))
        self._table = table.part(self._axis + 1, 0, self._filters)
        if coding.multipliers:
            p.copy(self._field(MULTIPLIER), coding.multipliers)
        has_bias = coding.bias and pieces.come_first
        self._bias = coding.bias if coding.bias and has_bias else p.zeros("s32", [1])
        if coding.bias and has_bias and pieces.number > 1:
            self._bias = self._cleared("s32", self._field(BIAS).shape)
            p.copy(self._bias.first(0), coding.bias)

    def _field(self, number: int) -> View:
        return self._table.restride(0, number)

    def _cleared(self, dtype: str, shape: tuple[int, ...]) -> View:
        return self._p.copy(self._room(dtype, shape), self._p.zeros(dtype, [1]))

    def _shift_to_signed(self, output: View, codes: View) -> None:
        shift = self._p.constant("s32", np.array([SIGN_SHIFTS[self._weights.dtype]], "i4"))
        self._p.map(less_multiple, output, codes, shift, times=1)

    def _signed_rows(self) -> View:
        """`[..., filters, terms]` in s8, filled up with zeros along both."""
        p, weights, axis = self._p, self._weights, self._axis
        shape = (*self._outer, round_up(self._filters, PANEL), round_up(self._terms, TERM_MULTIPLE))
        is_full = shape[-2:] == (self._filters, self._terms)
        rows = self._room("s8", shape) if is_full else self._cleared("s8", shape)
        filled = rows.part(axis, 0, self._filters).unfold(axis + 1, *weights.shape[-3:])
        if weights.dtype == "s8":
            transposing_copy(p, filled, weights)
            return rows
        if weights.strides[-1] != 1:
            weights = transposing_copy(p, self._room("u8", weights.shape), weights)
        self._shift_to_signed(filled, weights)
        return rows

    def in_panels(self) -> tuple[View, View]:
        """For `ConvolveBytes`."""
        p, coding, axis, rows = self._p, self._coding, self._axis, self._signed_rows()
        filters, terms = rows.shape[-2:]
        words = rows.part(axis + 1, 0, terms // WORD, WORD)._replace(dtype="u32")
        words = words.unfold(axis, filters // PANEL, PANEL).to_end(axis + 1)
        packed = transposing_copy(p, self._room("u32", words.shape), words)
        weights = rows._replace(buffer=packed.buffer, offset=packed.offset)  # whose strides hold for panels

        zero_points, sums = self._field(ZERO_POINT), self._field(WEIGHT_SUM)
        self._shift_to_signed(zero_points, coding.weight_zero_points)
        plain_sums = sums if coding.symmetric else self._room("s32", sums.shape)
        reduce(p, SUM, plain_sums, rows.part(axis, 0, self._filters), [axis + 1])
        if not coding.symmetric:
            p.map(less_multiple, sums, plain_sums, zero_points, times=self._terms)
        p.map(less_multiple, self._field(BIAS), self._bias, sums, times=coding.zero_point)
        table = self._table
        if coding.run_time_zero_point:  # each launch then folds it into the biases of a copy of the table
            is_bias = p.constant("s32", np.equal(FILTER_FIELDS, BIAS).astype("i4")).insert(1, *sums.shape)
            room = p.temporary("s32", (*table.shape[:-1], round_up(self._filters, PANEL)))
            room = room.part(axis + 1, 0, self._filters)
            table = p.map(less_product, room, table, is_bias, sums, coding.run_time_zero_point)
        return weights.first(axis + 1).part(axis, 0, self._filters), table.to_end(0)

    def by_taps(self) -> tuple[View, View]:
        """For `DepthwiseBytes`."""
        p, axis, taps = self._p, self._axis, self._weights.first(self._axis + 3)
        packed = self._room("s32", (*self._outer, self._terms, round_up(self._filters, PANEL)))
        packed = packed.to_end(axis).part(axis, 0, self._filters)
        zero_points = self._coding.weight_zero_points
        zero_points = zero_points.insert(zero_points.rank, 1, 1)
        p.map(less_multiple, packed.unfold(axis + 1, *taps.shape[-2:]), taps, zero_points, times=1)
        p.copy(self._field(BIAS), self._bias)
        return packed, self._table.to_end(0)


def _add_step(
    p: Program, primitive: type[SlidingBytes], sums: View, packer: _Packer, reach: Reach, coding: Coding
) -> None:
    def for_each_row(view: View) -> View:
        """Which keeps any depth."""
        return view.insert(sums.rank - 2, 1).broadcast(sums.shape + view.shape[sums.rank - 1 :])

    fields: dict[str, Any] = reach.fields(sums.shape) | coding.rounding | {"zero_point": coding.zero_point}
    if primitive is DepthwiseBytes:
        weights, bias = packer.by_taps()
    else:
        weights, bias = packer.in_panels()
        fields["symmetric"] = coding.symmetric
    p.add(primitive(sums, weights=for_each_row(weights), bias=for_each_row(bias), **fields))


def slide_bytes(
    p: Program,
    primitive: type[SlidingBytes],
    output: View,
    weights: View,
    coding: Coding,
    reach_of: Callable[[Pieces], Reach],
) -> None:
    """`output` is `[..., rows, filters]`, and `weights` are bytes `[..., filters, height, width, depth]`."""
    if coding.multipliers:
        output = output.raw()
    # A step of few rows shares out its terms by itself.
    wanted = 1 if output.shape[-2] <= FEW_ROWS else p.pieces_to_fill(output.size, weights.dtype)
    height, width, depth = weights.shape[-3:]
    cuts = list(cut(height, width, depth, primitive.longest, wanted))
    count, done = sum(pieces.number for pieces in cuts), 0
    partials = output.insert(0, 1) if count == 1 else p.temporary("s32", (count, *output.shape))
    for pieces in cuts:
        packer = _Packer(p, pieces.of_weights(weights), pieces, coding)
        _add_step(p, primitive, partials.part(0, done, pieces.number), packer, reach_of(pieces), coding)
        done += pieces.number
    if count == 1:
        return
    sums = reduce(p, SUM, p.temporary("s32", output.shape) if coding.multipliers else output, partials, [0])
    if multipliers := coding.multipliers:
        p.map(requantize_sums, output, sums, multipliers.insert(multipliers.rank - 1, 1), **coding.rounding)


def reach_of_rows(p: Program, rows: View, pieces: Pieces) -> Reach:
    """Each of the `rows` `[..., M, K]` is a window of one tap, so they need no table."""
    window = p.constant("s64", np.array([(0, 0, 1, 0, 1)], WINDOW).view("i8")).first(0)
    source = pieces.of_channels(rows).part(rows.rank, 0, 1)
    return Reach(source, window, rows.strides[-2], 0, 0, 1, 1, pieces.channels)


def byte_matmul(p: Program, output: View, rows: View, weights: View, coding: Coding) -> View:
    """A convolution whose windows are the `rows` `[..., M, K]`, which are contiguous along the depth.

    `weights` `[..., N, K]` have all the batch axes, if only with extent 1.
    """
    if not output.size:
        return output
    weights = weights.codes().insert(weights.rank - 1, 1, 1)
    slide_bytes(p, ConvolveBytes, output, weights, coding, partial(reach_of_rows, p, rows.codes()))
    return output
