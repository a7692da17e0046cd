"""The batched matrix product, whose batch axes are outer axes of one step."""

from ..ir.loop import merge
from ..ir.program import Lowering, Program
from ..ir.view import View
from ..transposition import transposing_copy
from .products import float_matmul


def _swapped(view: View) -> View:
    return view.to_end(view.rank - 2)


def _as_matrices(p: Program) -> tuple[View, View, View]:
    """The output `[..., M, N]`, the rows `[..., M, K]` and the weights `[..., N, K]`."""
    output, rows, weights = p["output"], p["x"], p["y"]
    if weights.rank == 1:
        weights, output = weights.insert(0, 1), output.insert(output.rank, 1)
    elif not p.attrs["transpose_y"]:
        weights = _swapped(weights)
    if rows.rank == 1:
        rows, output = rows.insert(0, 1), output.insert(output.rank - 1, 1)
    elif p.attrs["transpose_x"]:
        rows = _swapped(rows)
    if rows.strides[-1] != rows.itemsize:
        rows = transposing_copy(p, p.temporary(rows.dtype, rows.shape), rows)
    return output, rows, weights


def _with_most_rows(output: View, rows: View, weights: View) -> tuple[View, View, View]:
    """Matrices that meet the same weights are joined into one, where they follow each other evenly."""
    batch = output.shape[:-2]
    rows = rows.broadcast((*batch, *rows.shape[-2:]))
    weights = weights.broadcast((*batch, *weights.shape[-2:]))
    strides = zip(output.strides[:-1], rows.strides[:-1], (*weights.strides[:-2], 0), strict=True)
    axes = merge(zip(output.shape[:-1], strides, strict=True))
    if not axes or axes[-1][1][2]:  # each row has weights of its own
        axes.append((1, (0, 0, 0)))
    shape, outer_strides = zip(*axes, strict=True)
    by_output, by_rows, by_weights = zip(*outer_strides, strict=True)
    return (
        output._replace(shape=(*shape, output.shape[-1]), strides=(*by_output, output.itemsize)),
        rows._replace(shape=(*shape, rows.shape[-1]), strides=(*by_rows, rows.itemsize)),
        weights._replace(
            shape=shape[:-1] + weights.shape[-2:], strides=by_weights[:-1] + weights.strides[-2:]
        ),
    )


def matmul(p: Program) -> None:
    if p["output"].size:
        output, rows, weights = _with_most_rows(*_as_matrices(p))
        float_matmul(p, output, rows, weights, p.zeros("f32", output.shape[-1:]))


LOWERINGS: dict[str, Lowering] = {"matmul": matmul}
