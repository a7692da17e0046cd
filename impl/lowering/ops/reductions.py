"""The reducing operators, and the arithmetic of each reduction."""

import math
from functools import partial

import numpy as np

from ..ir.elements import Element, bit_width
from ..ir.encodings import code_of, key_position, ordering, ordering_key
from ..ir.expression import Expr, Input, Parameter, Winner, where
from ..ir.formula import Reduction, formula
from ..ir.primitives import TopK
from ..ir.program import Lowering, Program
from ..ir.view import View
from ..passes import reduce


def _wrapping(source: Element) -> str:
    """Sums and products of s32 wrap, which only unsigned arithmetic promises."""
    return "u32" if source.name == "s32" else source.register


def signed(total: Expr) -> Expr:
    return total.view("s32") if total.type == "u32" else total


class Sum(Reduction):
    """Times `factor`, unless it is an integer. Codes also take `zero_point_sum` and `output_zero_point`."""

    name = "sum"

    def total_type(self, source: Element) -> str:
        return _wrapping(source)

    def identity(self, total_type: str) -> float:
        return 0

    def combine(self, a: Expr, b: Expr) -> Expr:
        return a + b

    def finish(self, total: Expr, output: Element) -> Expr:
        if output.kind == "quantized":
            centered = signed(total) - Parameter("zero_point_sum", signed(total).type)
            return code_of(centered.to("f32") * Parameter("factor"), output)
        return total * Parameter("factor") if output.kind == "float" else total

    def partial_dtype(self, source: Element) -> str:
        return "s64" if source.kind == "quantized" else source.register


class Product(Reduction):
    name = "prod"

    def total_type(self, source: Element) -> str:
        return _wrapping(source)

    def identity(self, total_type: str) -> float:
        return 1

    def combine(self, a: Expr, b: Expr) -> Expr:
        return a * b


class _Extreme(Reduction):
    """NaN wins."""

    selects = True

    def beats(self, a: Expr, b: Expr) -> Expr:
        raise NotImplementedError

    def combine(self, a: Expr, b: Expr) -> Expr:
        wins = self.beats(b, a)
        return Winner(wins, b, a) if b.type == "f32" else where(wins, b, a)

    def partial_dtype(self, source: Element) -> str:
        return source.name


class Minimum(_Extreme):
    name = "min"

    def identity(self, total_type: str) -> float:
        return math.inf if total_type == "f32" else (1 << (bit_width(total_type) - 1)) - 1

    def beats(self, a: Expr, b: Expr) -> Expr:
        return a < b


class Maximum(_Extreme):
    name = "max"

    def identity(self, total_type: str) -> float:
        return -math.inf if total_type == "f32" else -(1 << (bit_width(total_type) - 1))

    def beats(self, a: Expr, b: Expr) -> Expr:
        return a > b


class GreatestKey(Maximum):
    """Of ordering keys. The last pass, whose output is s32, gives the winner's position."""

    name = "key"

    def total_type(self, source: Element) -> str:
        return "s64"

    def finish(self, total: Expr, output: Element) -> Expr:
        return key_position(total) if output.name == "s32" else total

    def partial_dtype(self, source: Element) -> str:
        return "s64"


class ArgExtreme(GreatestKey):
    """The first position of the greatest value, or of the least if `flip` is all ones."""

    name = "arg"
    uses_positions = True

    def term(self, x: Input, extra: Expr | None, position: Expr) -> Expr:
        assert extra is not None
        along_axis = position * Parameter("position_step", "s32").to("u32") + extra.to("u32")
        return ordering_key(x, along_axis, Parameter("flip", "s32"))

    def next_pass(self) -> Reduction:
        return GREATEST_KEY


SUM, PRODUCT, MINIMUM, MAXIMUM = Sum(), Product(), Minimum(), Maximum()
GREATEST_KEY, ARG_EXTREME = GreatestKey(), ArgExtreme()


def _output_and_axes(p: Program) -> tuple[View, list[int]]:
    """The output without the reduced axes, and those."""
    output = p["output"]
    axes = sorted({axis % p["input"].rank for axis in p.attrs["axes"]})
    if p.attrs["keep_dims"]:
        for axis in reversed(axes):
            output = output.first(axis)
    return output, axes


def _sum(p: Program, *, mean: bool) -> None:
    output, axes = _output_and_axes(p)
    source = p["input"]
    count = math.prod(source.shape[axis] for axis in axes)
    scale, zero_point = p.problem["input"].quantization
    output_scale, output_zero_point = p.problem["output"].quantization
    factor = scale / output_scale
    reduce(
        p,
        SUM,
        output,
        source,
        axes,
        factor=factor / count if mean else factor,
        zero_point_sum=zero_point * count,
        output_zero_point=output_zero_point,
    )


def _of_codes(reduction: Reduction, p: Program) -> None:
    output, axes = _output_and_axes(p)
    reduce(p, reduction, output.codes(), p["input"].codes(), axes)


@formula
def order_of(x: Expr) -> Expr:
    return ordering(x, Parameter("flip", "s32"))


@formula
def position_if_best(order: Expr, best: Expr, position: Expr) -> Expr:
    return where(order.equals(best), position, MINIMUM.identity("s32"))


def _arg_extreme(p: Program, *, flip: int) -> None:
    source = p["input"].codes()
    axis = p.attrs["axis"] % source.rank
    if p.device.int64:
        reduce(p, ARG_EXTREME, p["output"], source, [axis], flip=flip)
        return
    # No key holds both a value and its position, so the one is found first, and then the other.
    orders = p.map(order_of, p.temporary("s32", source.shape), source, flip=flip)
    best = reduce(p, MAXIMUM, p.temporary("s32", p["output"].shape), orders, [axis]).insert(axis, 1)
    along_axis = np.arange(source.shape[axis], dtype="i4").reshape(-1, *[1] * (source.rank - 1 - axis))
    positions = p.constant("s32", along_axis)
    candidates = p.map(position_if_best, p.temporary("s32", source.shape), orders, best, positions)
    reduce(p, MINIMUM, p["output"], candidates, [axis])


def top_k(p: Program) -> None:
    source, k = p["input"].codes(), p.attrs["k"]
    if k:
        last = source.rank - 1
        p.add(TopK(p["values"].codes().first(last), source, p["indices"].first(last), k))


LOWERINGS: dict[str, Lowering] = {
    "reduce_mean": partial(_sum, mean=True),
    "reduce_sum": partial(_sum, mean=False),
    "reduce_prod": partial(_of_codes, PRODUCT),
    "reduce_min": partial(_of_codes, MINIMUM),
    "reduce_max": partial(_of_codes, MAXIMUM),
    "arg_min": partial(_arg_extreme, flip=-1),
    "arg_max": partial(_arg_extreme, flip=0),
    "top_k": top_k,
}
