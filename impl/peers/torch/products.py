"""Matrix products in PyTorch."""

from functools import partial
from typing import Any

import torch

from opconform.reference import Problem
from opconform.reference.arithmetic import round_up

from .. import attributes
from ..copies import Call, Views
from ..peer import only_if
from .common import Adapter, accumulator, activated
from .conversions import symmetric


def _integer_product(rows: int, weights: Any) -> tuple[Any, Call]:
    """A place for the codes of so many rows, and the call that multiplies them by the weights."""
    units, depth = weights.shape
    only_if(rows and units and depth, "torch._int_mm takes no empty matrices")
    # cuBLAS wants more than 16 rows and aligned extents. Zeros fill the rest.
    multiple = 32 if weights.is_cuda else 1
    m, n, k = (round_up(extent, multiple) for extent in (rows, units, depth))
    codes = weights.new_zeros(m, k)
    total = weights.new_empty((m, n), dtype=torch.int32)
    columns = weights.new_zeros(n, k)
    columns[:units, :depth] = weights
    columns = columns.t()
    wanted = total[:rows, :units]

    def call() -> Any:
        torch._int_mm(codes, columns, out=total)
        return wanted

    return codes[:rows, :depth], call


def _matmul_s8(p: Problem, t: Views) -> Call:
    codes, product = _integer_product(len(t["input"]), t["weights"])
    codes.copy_(t["input"])
    return product


def _fully_connected(p: Problem, t: Views) -> Call:
    rows = t["input"].reshape(len(t["output"]), p["weights"].width)
    columns = t["weights"].t()
    product = partial(torch.addmm, t["bias"]) if "bias" in t else torch.mm
    return lambda: activated(p, product(rows, columns, out=t["output"]))


def _fully_connected_hybrid(p: Problem, t: Views) -> Call:
    output = t["output"]
    rows = t["input"].reshape(len(output), p["weights"].width)
    steps = rows.new_empty(rows.shape)
    codes, product = _integer_product(len(rows), t["weights"])
    weight_scales = torch.from_numpy(attributes.weight_scales(p)).to(rows.device)
    rescale = partial(torch.addcmul, t["bias"]) if "bias" in t else torch.mul

    def call() -> Any:
        scale = symmetric(rows, steps, codes) * weight_scales
        return activated(p, rescale(output.copy_(product()), scale, out=output))

    return call


def _rnn(p: Problem, t: Views) -> Call:
    # In 16 bits, the first of the two products would be rounded.
    rows, weights, recurrent, bias, state = (t[name].float() for name in p.inputs)
    weights, recurrent = weights.t(), recurrent.t()
    total = accumulator(t["output"])
    return lambda: activated(p, torch.addmm(bias, rows, weights, out=total).addmm_(state, recurrent))


def _matmul(p: Problem, t: Views) -> Call:
    x, y = (t[name].mT if p.attrs[f"transpose_{name}"] else t[name] for name in p.inputs)
    # With a vector, or rows that are padded, PyTorch may try to resize `out` or to view it as a matrix.
    fits = min(x.dim(), y.dim()) > 1 and t["output"].is_contiguous()
    return partial(torch.matmul, x, y, out=t["output"] if fits else None)


ADAPTERS: dict[str, Adapter] = {
    "matmul_s8": _matmul_s8,
    "fully_connected": _fully_connected,
    "fully_connected_hybrid": _fully_connected_hybrid,
    "rnn": _rnn,
    "matmul": _matmul,
}
