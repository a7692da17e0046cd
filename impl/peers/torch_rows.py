"""Each operator in PyTorch. No call reads a value on the host, so none waits for a GPU."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from opconform.reference import Problem, Rejected
from opconform.reference.dtypes import QUANTIZED

from . import attributes
from .copies import Call, Library, Views, copying_rows
from .peer import only_if

_QUANTIZED_TYPES = {"qasymm8": torch.quint8, "qasymm8_signed": torch.qint8}
_TORCH = Library(
    copy=torch.Tensor.copy_,
    flip=torch.flip,
    permute=torch.permute,
    empty=torch.Tensor.new_empty,
    scalar=lambda like, value: torch.from_numpy(value).view(like.dtype).to(like.device),
)


def _accumulator(output: Any) -> Any:
    """The output itself, if it can hold f32 intermediates."""
    return output if output.dtype == torch.float32 else output.new_empty(output.shape, dtype=torch.float32)


def _unquantized(p: Problem) -> None:
    only_if(
        p["input"].dtype not in QUANTIZED, "PyTorch's quantized form has rules of its own, or does not exist"
    )


def _index_select(p: Problem, t: Views) -> Call:
    table, indices = t["input"], t["indices" if p.op == "gather" else "lookups"].flatten()
    axis = p.attrs.get("axis", 0) % table.dim()
    output = t["output"].reshape(*table.shape[:axis], len(indices), *table.shape[axis + 1 :])

    def call() -> Any:
        try:
            return torch.index_select(table, axis, indices, out=output)
        except (IndexError, RuntimeError) as error:
            if any(
                words in str(error) for words in ("out of range", "out of DATA bounds", "should be positive")
            ):
                raise Rejected(str(error)) from None
            raise

    return call


def _hashtable_lookup(p: Problem, t: Views) -> Call:
    keys, lookups, hits = t["keys"], t["lookups"], t["hits"].view(torch.bool)
    only_if(len(keys), "PyTorch cannot select from an empty table")
    # The table is a constant, so it can have a last row for misses.
    missing = _TORCH.scalar(t["input"], attributes.fill_value(p)).expand(1, *t["input"].shape[1:])
    table = torch.cat([t["input"], missing])

    def call() -> None:
        rows = torch.searchsorted(keys, lookups).clamp_(max=len(keys) - 1)
        torch.eq(keys[rows], lookups, out=hits)
        torch.index_select(table, 0, rows.masked_fill_(~hits, len(keys)), out=t["output"])

    return call


def _one_hot(p: Problem, t: Views) -> Call:
    axis, depth = p.attrs["axis"], p.attrs["depth"]
    only_if(depth, "PyTorch cannot scatter along an empty axis")
    indices, on, off = t["indices"].long().unsqueeze(axis), t["on_value"], t["off_value"]

    def call() -> Any:
        inside = indices.clamp(0, depth - 1)
        return t["output"].copy_(off).scatter_(axis, inside, torch.where(inside == indices, on, off))

    return call


def _cast(p: Problem, t: Views) -> Call:
    source, target, values = p["input"], p["output"], t["input"]
    if source.dtype in QUANTIZED:
        values = torch._make_per_tensor_quantized_tensor(values.contiguous(), *source.quantization)
    real = values.dequantize if source.dtype in QUANTIZED else values.float
    if target.dtype in QUANTIZED:
        return lambda: torch.quantize_per_tensor(real(), *target.quantization, _QUANTIZED_TYPES[target.dtype])
    if source.dtype in QUANTIZED:
        return lambda: real().to(t["output"].dtype)
    return partial(t["output"].copy_, values)


def _multiply_scale_factor(p: Problem, t: Views) -> Call:
    scale = t["scale_factor"].float().reshape(*p["input"].shape[:-1], 1)
    values, multiplier, output = t["input"], p.attrs["multiplier"], t["output"]
    if multiplier == 1 and output.is_cuda:
        return partial(torch.mul, values, scale, out=output)
    if output.is_cuda:
        return lambda: torch.mul(values, scale * multiplier, out=output)
    # With mixed types, the CPU kernel would allocate these temporaries on every call.
    real = _accumulator(output)
    return lambda: output.copy_(real.copy_(values).mul_(scale * multiplier))


def _elementwise(function: Callable[..., Any], p: Problem, t: Views) -> Call:
    return partial(function, *(t[name] for name in p.inputs), out=t["output"])


def _prelu(p: Problem, t: Views) -> Call:
    _unquantized(p)
    # The kernel behind functional.prelu, which broadcasts freely.
    return partial(torch.ops.aten._prelu_kernel.default, t["input"], t["alpha"])


def _reduce(function: Callable[..., Any], p: Problem, t: Views, **options: Any) -> Call:
    # No axes would mean all of them, so a leading axis of extent 1 stands in.
    values, axes = t["input"][None], [axis + 1 for axis in attributes.reduced_axes(p)] or [0]
    output = t["output"].reshape(1, *attributes.kept_shape(p))
    return partial(function, values, axes, keepdim=True, out=output, **options)


def _accumulate(function: Callable[..., Any], p: Problem, t: Views) -> Call:
    _unquantized(p)
    return _reduce(function, p, t, dtype=t["input"].dtype)


def _reduce_prod(p: Problem, t: Views) -> Call:
    axes = attributes.reduced_axes(p)
    first, last = min(axes, default=0), max(axes, default=0)
    only_if(len(axes) == last - first + 1, "torch.prod reduces one run of adjacent axes")
    values = t["input"].flatten(first, last)
    total = t["output"] if p["input"].dtype == "s32" else _accumulator(t["output"])
    total = total.reshape(values.shape[:first] + values.shape[first + 1 :])
    return partial(torch.prod, values, first, dtype=total.dtype, out=total)


def _arg_extreme(function: Callable[..., Any], p: Problem, t: Views) -> Call:
    indices = t["output"].new_empty(p["output"].shape, dtype=torch.int64)
    return partial(function, t["input"], p.attrs["axis"], out=indices)


def _top_k(p: Problem, t: Views) -> Call:
    indices = t["indices"].new_empty(p["indices"].shape, dtype=torch.int64)
    return partial(torch.topk, t["input"], p.attrs["k"], out=(t["values"], indices))


def _instance_norm(p: Problem, t: Views) -> Call:
    _, height, width, _ = p["input"].shape
    only_if(p["input"].size and height * width > 1, "PyTorch needs images of two pixels or more")
    image = t["input"].permute(0, 3, 1, 2).contiguous()
    normalise = partial(functional.instance_norm, weight=t["gamma"], bias=t["beta"], eps=p.attrs["epsilon"])
    return lambda: normalise(image).permute(0, 2, 3, 1)


def _symmetric(rows: Any, steps: Any, codes: Any) -> Any:
    """Fills `codes` by way of `steps`, and returns a column of scales."""
    largest = torch.abs(rows, out=steps).amax(1, keepdim=True)
    scale = (largest / 127).masked_fill_(largest == 0, 1)
    codes.copy_(torch.div(rows, scale, out=steps).round_())
    return scale


def _quantize_symmetric(p: Problem, t: Views) -> Call:
    rows = t["input"].float()
    steps = rows.new_empty(rows.shape)
    return lambda: (t["output"], _symmetric(rows, steps, t["output"]))


def _integer_product(rows: int, weights: Any) -> tuple[Any, Call]:
    """A place for the codes of so many rows, and the call that multiplies them by the weights."""
    units, depth = weights.shape
    only_if(rows and units and depth, "torch._int_mm takes no empty matrices")
    # cuBLAS wants more than 16 rows and aligned extents. Zeros fill the rest.
    m, n, k = (-(-e // 32) * 32 if weights.is_cuda else e for e in (rows, units, depth))
    codes, total = weights.new_zeros(m, k), weights.new_empty((m, n), dtype=torch.int32)
    columns = weights.new_zeros(n, k)
    columns[:units, :depth] = weights
    columns, wanted = columns.t(), total[:rows, :units]

    def call() -> Any:
        torch._int_mm(codes, columns, out=total)
        return wanted

    return codes[:rows, :depth], call


def _matmul_s8(p: Problem, t: Views) -> Call:
    codes, product = _integer_product(len(t["input"]), t["weights"])
    codes.copy_(t["input"])
    return product


def _activated(p: Problem, total: Any) -> Any:
    bounds = attributes.ACTIVATED_RANGE.get(p.attrs["activation"])
    return total.clamp_(*bounds) if bounds else total


def _fully_connected(p: Problem, t: Views) -> Call:
    rows, columns = t["input"].reshape(len(t["output"]), p["weights"].width), t["weights"].t()
    return lambda: _activated(p, torch.addmm(t["bias"], rows, columns, out=t["output"]))


def _fully_connected_hybrid(p: Problem, t: Views) -> Call:
    rows, output = t["input"].reshape(len(t["output"]), p["weights"].width), t["output"]
    (codes, product), steps = _integer_product(len(rows), t["weights"]), rows.new_empty(rows.shape)

    def call() -> Any:
        scale = _symmetric(rows, steps, codes).mul_(p["weights"].quantization[0])
        return _activated(p, torch.addcmul(t["bias"], output.copy_(product()), scale, out=output))

    return call


def _rnn(p: Problem, t: Views) -> Call:
    # In f16, the first of the two products would be rounded.
    rows, weights, recurrent, bias, state = (t[name].float() for name in p.inputs)
    weights, recurrent, total = weights.t(), recurrent.t(), _accumulator(t["output"])
    return lambda: _activated(p, torch.addmm(bias, rows, weights, out=total).addmm_(state, recurrent))


def _transpose_conv(p: Problem, t: Views) -> Call:
    only_if(all(tensor.size for tensor in p.tensors.values()), "PyTorch convolves no empty tensors")
    image = t["input"].permute(0, 3, 1, 2).contiguous(memory_format=torch.channels_last)
    weights = t["weights"].permute(3, 0, 1, 2).contiguous(memory_format=torch.channels_last)
    (cut, _, added), (_, height, width, _) = attributes.convolution_margins(p), p["output"].shape
    convolve = partial(functional.conv_transpose2d, image, weights, t["bias"], p.attrs["strides"], cut, added)
    return lambda: convolve().permute(0, 2, 3, 1)[:, :height, :width]


TABLE: dict[str, Callable[..., Call]] = {
    **copying_rows(_TORCH),
    "embedding_lookup": _index_select,
    "gather": _index_select,
    "hashtable_lookup": _hashtable_lookup,
    "one_hot": _one_hot,
    "cast": _cast,
    "multiply_scale_factor": _multiply_scale_factor,
    "neg": partial(_elementwise, torch.neg),
    "prelu": _prelu,
    "div": partial(_elementwise, torch.div),
    "logical_and": partial(_elementwise, torch.logical_and),
    "logical_or": partial(_elementwise, torch.logical_or),
    "logical_not": partial(_elementwise, torch.logical_not),
    "reduce_mean": partial(_accumulate, torch.mean),
    "reduce_sum": partial(_accumulate, torch.sum),
    "reduce_prod": _reduce_prod,
    "reduce_min": partial(_reduce, torch.amin),
    "reduce_max": partial(_reduce, torch.amax),
    "arg_min": partial(_arg_extreme, torch.argmin),
    "arg_max": partial(_arg_extreme, torch.argmax),
    "top_k": _top_k,
    "instance_norm": _instance_norm,
    "quantize_symmetric": _quantize_symmetric,
    "matmul_s8": _matmul_s8,
    "fully_connected": _fully_connected,
    "fully_connected_hybrid": _fully_connected_hybrid,
    "rnn": _rnn,
    "transpose_conv": _transpose_conv,
}
