"""Attention and rope in PyTorch."""

from functools import partial
from typing import Any

import torch
from torch.nn import functional

from opconform.reference import Problem

from .. import attributes
from ..copies import Call, Views
from .common import Adapter, accumulator


def _rope(p: Problem, t: Views) -> Call:
    # In 16 bits, the first of the two products would be rounded.
    values, result = t["input"].float(), accumulator(t["output"])
    cos, sin = (t[name].float().unsqueeze(-3) for name in ("cos", "sin"))
    first, second, rest = attributes.rope_parts(p)

    def call() -> Any:
        torch.mul(values[first], cos, out=result[first]).addcmul_(values[second], sin, value=-1)
        torch.mul(values[second], cos, out=result[second]).addcmul_(values[first], sin)
        result[rest].copy_(values[rest])
        return result

    return call


def _aligned(operand: Any) -> Any:
    """The fused GPU kernels need aligned rows."""
    return operand.clone(memory_format=torch.contiguous_format) if operand.is_cuda else operand


def _whole_mask(p: Problem, t: Views) -> Any:
    query, mask = t["query"], t.get("mask")
    if mask is not None:  # by way of numpy, to which PyTorch hands no bf16
        mask = (mask.float() if mask.is_floating_point() else mask).cpu().numpy()
    whole = attributes.whole_mask(p, mask)
    if whole is None:
        return None
    return torch.tensor(whole, dtype=torch.bool if whole.dtype == bool else query.dtype, device=query.device)


def _attention(p: Problem, t: Views) -> Call:
    is_causal = attributes.is_only_causal(p)
    query, key, value = (_aligned(t[name]) for name in ("query", "key", "value"))
    return partial(
        functional.scaled_dot_product_attention,
        query,
        key,
        value,
        attn_mask=None if is_causal else _whole_mask(p, t),
        is_causal=is_causal,
        scale=p.attrs["scale"],
        enable_gqa=p["query"].shape[1] != p["key"].shape[1],
    )


ADAPTERS: dict[str, Adapter] = {
    "rope": _rope,
    "attention": _attention,
}
