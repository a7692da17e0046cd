"""Softmax and the norms of transformers, each as one fused step."""

import math
from functools import cache, partial

import numpy as np

from opconform.reference.dtypes import STORAGE

from ..ir.elements import Element
from ..ir.encodings import quantized
from ..ir.expression import LOG2_E, Expr, Input, Parameter, at_most, exp2, log, multiply_add, sqrt
from ..ir.formula import Formula, Reduction, formula
from ..ir.fused import NormalizeColumns, NormalizeRows
from ..ir.loop import merge
from ..ir.normalization import Normalization, greater
from ..ir.program import Lowering, Program
from ..ir.view import View
from ..passes import reduce
from .conversions import cast
from .reductions import MAXIMUM, SUM, Sum

# On an H200, several steps beat one work-group for each row only if the rows are this long, and few.
VERY_LONG_ROW = 100_000
PARALLELISM_PER_ROW = 4096
_GREATEST_F32 = float(np.finfo("f4").max)


def _exponent(x: Expr, greatest: Expr) -> Expr:
    return (x - greatest) * Parameter("sharpness")


def _weight(x: Expr, greatest: Expr) -> Expr:
    """The exponential of `_exponent`. An infinite factor would turn the greatest score into NaN."""
    return exp2((x - greatest) * at_most(Parameter("sharpness") * LOG2_E, _GREATEST_F32))


class Softmax(Normalization):
    name = "softmax"
    identity = -math.inf
    selects = costly_terms = scales_terms = True

    def combine(self, a: Expr, b: Expr) -> Expr:
        return greater(a, b)

    def term(self, x: Expr, center: Expr) -> Expr:
        return _weight(x, center)

    def spread(self, total: Expr) -> Expr:
        return 1 / total

    def result(self, x: Expr, center: Expr, spread: Expr, gamma: Expr, beta: Expr) -> Expr:
        return self.term(x, center) * spread


class LogSoftmax(Softmax):
    name = "log_softmax"
    scales_terms = False

    def spread(self, total: Expr) -> Expr:
        return log(total)

    def result(self, x: Expr, center: Expr, spread: Expr, gamma: Expr, beta: Expr) -> Expr:
        return _exponent(x, center) - spread


class SoftmaxOfCodes(Softmax):
    """Its `sharpness` includes the input's scale, and the zero point cancels."""

    scales_terms = False

    def __init__(self, output: Element) -> None:
        self.output = output

    def result(self, x: Expr, center: Expr, spread: Expr, gamma: Expr, beta: Expr) -> Expr:
        return quantized(super().result(x, center, spread, gamma, beta), self.output)


_softmax_of_codes = cache(SoftmaxOfCodes)


class RmsNorm(Normalization):
    name = "rms_norm"
    centers = False

    def term(self, x: Expr, center: Expr) -> Expr:
        return x * x

    def spread(self, total: Expr) -> Expr:
        return 1 / sqrt(total * Parameter("inverse_count") + Parameter("epsilon"))

    def result(self, x: Expr, center: Expr, spread: Expr, gamma: Expr, beta: Expr) -> Expr:
        return x * spread * gamma


class LayerNorm(RmsNorm):
    """The same of the distances from the mean."""

    name = "layer_norm"
    centers = True

    def center(self, combined: Expr) -> Expr:
        return combined * Parameter("inverse_count")

    def term(self, x: Expr, center: Expr) -> Expr:
        return super().term(x - center, center)

    def result(self, x: Expr, center: Expr, spread: Expr, gamma: Expr, beta: Expr) -> Expr:
        return multiply_add((x - center) * spread, gamma, beta)


class SumOfWeights(Sum):
    """`extra` is the greatest score."""

    name = "sum_of_weights"

    def term(self, x: Input, extra: Expr | None, position: Expr) -> Expr:
        assert extra is not None
        return _weight(x, extra)

    def next_pass(self) -> Reduction:
        return SUM


SUM_OF_WEIGHTS = SumOfWeights()


@formula
def share(x: Expr, greatest: Expr, total: Expr) -> Expr:
    return _weight(x, greatest) * (1 / total)


@formula
def log_share(x: Expr, greatest: Expr, total: Expr) -> Expr:
    return _exponent(x, greatest) - log(total)


def _in_passes(p: Program, last_pass: Formula, output: View, source: View) -> None:
    """Each of these steps cuts a row into chunks, so that a few rows can fill the device."""
    axis, sharpness = source.rank - 1, p.attrs["beta"]
    greatest, total = (p.temporary("f32", source.shape[:-1]) for _ in range(2))
    reduce(p, MAXIMUM, greatest, source, [axis])
    reduce(p, SUM_OF_WEIGHTS, total, source, [axis], greatest, sharpness=sharpness)
    p.map(last_pass, output, source, greatest.insert(axis, 1), total.insert(axis, 1), sharpness=sharpness)


def _of_floats(normalization: Normalization, last_pass: Formula, p: Program, *views: View) -> None:
    output, source = (view.to_end(p.attrs["axis"] % view.rank) for view in views)
    by_rows = output.strides[-1] == source.strides[-1] == source.itemsize
    are_few = math.prod(source.shape[:-1]) * PARALLELISM_PER_ROW <= p.device.parallelism
    if by_rows and are_few and source.shape[-1] >= VERY_LONG_ROW:
        _in_passes(p, last_pass, output, source)
        return
    primitive = NormalizeRows if by_rows else NormalizeColumns
    p.add(primitive(output, normalization, source, None, None, {"sharpness": p.attrs["beta"]}))


def _softmax(normalization: Normalization, last_pass: Formula, p: Program) -> None:
    if p["input"].element.kind != "quantized":
        _of_floats(normalization, last_pass, p, p["output"], p["input"])
        return
    output, source = (p[name].to_end(p.attrs["axis"] % p[name].rank) for name in ("output", "input"))
    if p.device.gpu and output.strides[-1] == source.strides[-1] == 1:
        parameters = p.quantization("input")
        parameters["sharpness"] = p.attrs["beta"] * parameters["input0_scale"]
        p.add(NormalizeRows(output, _softmax_of_codes(output.element), source, None, None, parameters))
        return
    scores, shares = (p.temporary("f32", p["input"].shape) for _ in range(2))
    p.map(cast, scores, p["input"], **p.quantization("input"))
    _of_floats(normalization, last_pass, p, shares, scores)
    p.map(cast, p["output"], shares, **p.quantization())


def _without_gaps(p: Program, view: View, axes: int) -> View:
    """The view itself, or else scratch memory, if padding lies between the rows of its last axes."""
    last = zip(view.shape[-axes:], view.strides[-axes:], strict=True)
    merged = merge((extent, (stride,)) for extent, stride in last)
    contiguous = all(strides == (view.itemsize,) for _, strides in merged)
    return view if contiguous else p.temporary(view.dtype, view.shape)


def _as_rows(view: View, axes: int) -> View:
    shape = (*view.shape[:-axes], math.prod(view.shape[-axes:]))
    return view._replace(shape=shape, strides=(*view.strides[:-axes], view.itemsize))


def _norm(normalization: Normalization, neutral: dict[str, int], p: Program) -> None:
    """`neutral` has, for each optional input, the value that stands in for it."""
    output = p["output"]
    if not output.size:
        return
    axes = output.rank - p.attrs["axis"] % output.rank
    target = _without_gaps(p, output, axes)
    rows = _as_rows(target, axes)

    def operand(name: str) -> View:
        if name not in p.problem.inputs:
            return p.constant(rows.dtype, np.full(rows.shape[-1], neutral[name], STORAGE[rows.dtype]))
        view = _without_gaps(p, p[name], axes)
        return _as_rows(view if view == p[name] else p.copy(view, p[name]), axes)

    affine = {name: operand(name).insert(0, *rows.shape[:-1]) for name in neutral}
    parameters = {"inverse_count": 1 / rows.shape[-1], "epsilon": p.attrs["epsilon"]}
    p.add(
        NormalizeRows(rows, normalization, operand("input"), affine["gamma"], affine.get("beta"), parameters)
    )
    if target != output:
        p.copy(output, target)


LOWERINGS: dict[str, Lowering] = {
    "softmax": partial(_softmax, Softmax(), share),
    "log_softmax": partial(_softmax, LogSoftmax(), log_share),
    "layer_norm": partial(_norm, LayerNorm(), {"gamma": 1, "beta": 0}),
    "rms_norm": partial(_norm, RmsNorm(), {"gamma": 1}),
}
