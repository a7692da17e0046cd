"""The reducing operators."""

import math
from collections.abc import Callable

from opconform.reference.dtypes import QUANTIZED

from .program import Program
from .reducing import reduce


def _reduction(p: Program) -> None:
    source, output, formula = p["input"], p["output"], p.problem.op.removeprefix("reduce_")
    axes = sorted({axis % source.rank for axis in p.attrs["axes"]})
    for axis in reversed(axes if p.attrs["keep_dims"] else []):
        output = output.restride(axis, 0)
    if formula not in ("mean", "sum"):
        reduce(p, formula, output.codes(), source.codes(), axes)
        return
    count = math.prod(source.shape[axis] for axis in axes)
    (scale, zero_point), (output_scale, output_zero) = (t.quantization for t in p.problem.tensors.values())
    factor = scale / output_scale / (count if formula == "mean" else 1)
    ints = (output_zero, zero_point * count) if source.dtype in QUANTIZED else ()
    reduce(p, "sum", output, source, axes, ints=ints, factor=factor)


def _arg_extreme(p: Program) -> None:
    flip = -1 if p.problem.op == "arg_min" else 0
    reduce(p, "arg", p["output"], p["input"].codes(), [p.attrs["axis"] % p["input"].rank], ints=[flip])


def top_k(p: Program) -> None:
    last = p["input"].rank - 1
    if p.attrs["k"]:
        values, indices = p["values"].codes().restride(last, 0), p["indices"].restride(last, 0)
        p.add("top_k", "", values, p["input"].codes(), indices, ints=[p.attrs["k"]])


def instance_norm(p: Program) -> None:
    image = p["input"]
    if not image.size:
        return
    batch, height, width, channels = image.shape
    mean, variance, factor = (p.temporary("f32", (batch, channels)) for _ in range(3))
    reduce(p, "sum", mean, image, [1, 2], factor=1 / (height * width))
    reduce(p, "deviation", variance, image, [1, 2], extra=mean, factor=1 / (height * width))
    p.map("norm_factor", factor, variance, p["gamma"], floats=[p.attrs["epsilon"]])
    p.map("normalize", p["output"], image, mean.insert(1, 1, 1), factor.insert(1, 1, 1), p["beta"])


LOWERINGS: dict[str, Callable[[Program], None]] = {
    **{f"reduce_{name}": _reduction for name in ("mean", "sum", "prod", "min", "max")},
    **dict.fromkeys(("arg_min", "arg_max"), _arg_extreme),
    "top_k": top_k,
    "instance_norm": instance_norm,
}
