"""Data movement in numpy."""

from functools import partial

import numpy as np

from opconform.reference import Problem

from ..copies import Call, Views
from .common import Adapter


def _concat(p: Problem, t: Views) -> Call:
    return partial(np.concatenate, [t[name] for name in p.inputs], p.attrs["axis"], t["output"])


ADAPTERS: dict[str, Adapter] = {
    "concat": _concat,
}
