"""Casts and quantization in PyTorch."""

from functools import partial
from typing import Any

import torch

from opconform.reference import Problem, Tensor
from opconform.reference.dtypes import QUANTIZED

from ..copies import Call, Views
from .common import Adapter, accumulator

_QUANTIZED_TYPES = {"qasymm8": torch.quint8, "qasymm8_signed": torch.qint8}


def _quantization(tensor: Tensor, device: Any) -> tuple[Any, ...]:
    """As PyTorch's functions take it: by channel, the axis comes last."""
    if tensor.quantized_axis is None:
        return tensor.quantization
    lists = (torch.tensor(entries.ravel(), device=device) for entries in tensor.channel_quantization)
    return *lists, tensor.channel_axis


def as_quantized(codes: Any, tensor: Tensor) -> Any:
    quantization = _quantization(tensor, codes.device)
    if tensor.per_channel:
        return torch._make_per_channel_quantized_tensor(codes, *quantization)
    return torch._make_per_tensor_quantized_tensor(codes, *quantization)


def _cast(p: Problem, t: Views) -> Call:
    source, target = p["input"], p["output"]
    values = t["input"]
    if source.dtype in QUANTIZED:
        values = as_quantized(values.contiguous(), source)
    real = values.dequantize if source.dtype in QUANTIZED else values.float
    if target.dtype in QUANTIZED:
        quantize: Any = torch.quantize_per_channel if target.per_channel else torch.quantize_per_tensor
        quantization = _quantization(target, values.device)
        return lambda: quantize(real(), *quantization, _QUANTIZED_TYPES[target.dtype])
    if source.dtype in QUANTIZED:
        return lambda: real().to(t["output"].dtype)
    return partial(t["output"].copy_, values)


def _multiply_scale_factor(p: Problem, t: Views) -> Call:
    scale = t["scale_factor"].float().reshape(*p["input"].shape[:-1], 1)
    values, output = t["input"], t["output"]
    multiplier = p.attrs["multiplier"]
    if multiplier == 1 and output.is_cuda:
        return partial(torch.mul, values, scale, out=output)
    if output.is_cuda:
        return lambda: torch.mul(values, scale * multiplier, out=output)
    # With mixed types, the CPU kernel would allocate these temporaries on every call.
    real = accumulator(output)
    return lambda: output.copy_(real.copy_(values).mul_(scale * multiplier))


def symmetric(rows: Any, steps: Any, codes: Any) -> Any:
    """Fills `codes` by way of `steps`, and returns a column of scales."""
    largest = torch.abs(rows, out=steps).amax(1, keepdim=True)
    scale = (largest / 127).masked_fill_(largest == 0, 1)
    codes.copy_(torch.div(rows, scale, out=steps).round_())
    return scale


def _quantize_symmetric(p: Problem, t: Views) -> Call:
    rows = t["input"].float()
    steps = rows.new_empty(rows.shape)
    return lambda: (t["output"], symmetric(rows, steps, t["output"]))


ADAPTERS: dict[str, Adapter] = {
    "cast": _cast,
    "multiply_scale_factor": _multiply_scale_factor,
    "quantize_symmetric": _quantize_symmetric,
}
