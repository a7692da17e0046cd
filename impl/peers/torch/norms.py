"""Softmax and the norms in PyTorch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from opconform.reference import Problem

from .. import attributes
from ..copies import Call, Views
from ..peer import only_if
from .common import Adapter


def _instance_norm(p: Problem, t: Views) -> Call:
    _, height, width, _ = p["input"].shape
    only_if(p["input"].size and height * width > 1, "PyTorch needs images of two pixels or more")
    image = t["input"].permute(0, 3, 1, 2).contiguous()
    normalise = partial(functional.instance_norm, weight=t["gamma"], bias=t["beta"], eps=p.attrs["epsilon"])
    return lambda: normalise(image).permute(0, 2, 3, 1)


def _exponential(function: Callable[..., Any], p: Problem, t: Views) -> Call:
    axis, beta = p.attrs["axis"], p.attrs["beta"]
    if beta == 1:
        return partial(function, t["input"], axis, out=t["output"])
    values = t["input"].float()  # in 16 bits, the product would be rounded
    return lambda: function(values * beta, axis)


def _layer_norm(p: Problem, t: Views) -> Call:
    shape = attributes.normalized_shape(p)
    return partial(
        functional.layer_norm, t["input"], shape, t.get("gamma"), t.get("beta"), p.attrs["epsilon"]
    )


def _rms_norm(p: Problem, t: Views) -> Call:
    shape = attributes.normalized_shape(p)
    return partial(functional.rms_norm, t["input"], shape, t.get("gamma"), p.attrs["epsilon"])


ADAPTERS: dict[str, Adapter] = {
    "instance_norm": _instance_norm,
    "softmax": partial(_exponential, torch.softmax),
    "log_softmax": partial(_exponential, torch.log_softmax),
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
}
