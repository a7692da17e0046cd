"""Matrix products in LiteRT."""

import numpy as np

from opconform.reference import Problem
from opconform.reference.operator import Arrays

from ..peer import only_if
from .common import CODES, Adapter, fused_activation
from .graph import ABSENT, Graph


def _matmul_s8(g: Graph, p: Problem, t: Arrays) -> None:
    inputs = [g.input(t["input"], CODES), g.constant(t["weights"], like=CODES)]
    g("BATCH_MATMUL", inputs, g.output(t["output"]), options="BatchMatMul", adjY=True)


def _dense(g: Graph, p: Problem, t: Arrays, rows: int, weights: int) -> None:
    inputs = [rows, weights, g.constant(t["bias"]) if "bias" in t else ABSENT]
    output = g.output(t["output"])
    g("FULLY_CONNECTED", inputs, output, options="FullyConnected", **fused_activation(p))


def _fully_connected(g: Graph, p: Problem, t: Arrays) -> None:
    rows = g.input(t["input"].reshape(-1, p["weights"].width))
    _dense(g, p, t, rows, g.constant(t["weights"], like=p["weights"]))


def _fully_connected_hybrid(g: Graph, p: Problem, t: Arrays) -> None:
    only_if(t["weights"].min() > -128, "LiteRT's weights lie within -127 .. 127")
    g.delegated = False  # XNNPACK quantizes the input asymmetrically, which is another operator
    _fully_connected(g, p, t)


def _rnn(g: Graph, p: Problem, t: Arrays) -> None:
    """LiteRT's RNN overwrites its state, so its launch could not be repeated."""
    weights = np.hstack([t["weights"], t["recurrent_weights"]])
    rows = g.temporary((len(t["input"]), weights.shape[1]), weights.dtype)
    g("CONCATENATION", [g.input(t["input"]), g.input(t["state"])], rows, options="Concatenation", axis=1)
    _dense(g, p, t, rows, g.constant(weights))


def _matmul(g: Graph, p: Problem, t: Arrays) -> None:
    x, y, output = t["x"], t["y"], t["output"]
    if y.ndim == 1:
        y, output = y[:, None], output[..., None]
    if x.ndim == 1:
        x, output = x[None], output[..., None, :]
    transposed = {"adjX": p.attrs["transpose_x"], "adjY": p.attrs["transpose_y"]}
    g("BATCH_MATMUL", [g.input(x), g.input(y)], g.output(output), options="BatchMatMul", **transposed)


ADAPTERS: dict[str, Adapter] = {
    "matmul_s8": _matmul_s8,
    "fully_connected": _fully_connected,
    "fully_connected_hybrid": _fully_connected_hybrid,
    "rnn": _rnn,
    "matmul": _matmul,
}
