"""Data movement in PyTorch."""

from functools import partial

import torch

from opconform.reference import Problem

from ..copies import Call, Views
from .common import Adapter


def _concat(p: Problem, t: Views) -> Call:
    return partial(torch.cat, [t[name] for name in p.inputs], p.attrs["axis"], out=t["output"])


ADAPTERS: dict[str, Adapter] = {
    "concat": _concat,
}
