"""The batched matrix product, whose batch axes are outer axes of one step."""

from ..ir.expression import Expr, Parameter
from ..ir.formula import formula
from ..ir.loop import merge
from ..ir.program import Lowering, Program
from ..ir.view import View
from ..passes import reduce
from ..transposition import transposing_copy
from .byte_products import Coding, byte_matmul, quantized_coding
from .products import UNBOUNDED, float_matmul
from .reductions import SUM


def _swapped(view: View) -> View:
    return view.to_end(view.rank - 2)


def _as_matrices(p: Program) -> tuple[View, View, View]:
    """The output `[..., M, N]`, the rows `[..., M, K]` and the weights `[..., N, K]`."""
    output, rows, weights = p["output"], p["x"], p["y"]
    if weights.rank == 1:
        weights, output = weights.insert(0, 1), output.insert(output.rank, 1)
    elif not p.attrs.get("transpose_y"):
        weights = _swapped(weights)
    if rows.rank == 1:
        rows, output = rows.insert(0, 1), output.insert(output.rank - 1, 1)
    elif p.attrs.get("transpose_x"):
        rows = _swapped(rows)
    if rows.strides[-1] != rows.itemsize:
        rows = transposing_copy(p, p.temporary(rows.dtype, rows.shape), rows)
    return output, rows, weights


def _with_most_rows(output: View, rows: View, *of_columns: View) -> list[View]:
    """Matrices that meet the same weights are joined into one, where they follow each other evenly.

    `of_columns` are the weights, and any other `[..., N, _]`.
    """
    batch = output.shape[:-2]
    by_row, by_column = (
        [view.broadcast((*batch, *view.shape[-2:])) for view in views]
        for views in ((output, rows), of_columns)
    )
    strides = [view.strides[:-1] for view in by_row] + [(*view.strides[:-2], 0) for view in by_column]
    axes = merge(zip(output.shape[:-1], zip(*strides, strict=True), strict=True))
    if not axes or any(axes[-1][1][2:]):  # each row has weights of its own
        axes.append((1, (0,) * len(strides)))
    shape, outer_strides = zip(*axes, strict=True)
    by_output, by_rows, *by_others = zip(*outer_strides, strict=True)
    return [
        output._replace(shape=(*shape, output.shape[-1]), strides=(*by_output, output.itemsize)),
        rows._replace(shape=(*shape, rows.shape[-1]), strides=(*by_rows, rows.itemsize)),
        *(
            view._replace(shape=shape[:-1] + view.shape[-2:], strides=outer[:-1] + view.strides[-2:])
            for view, outer in zip(of_columns, by_others, strict=True)
        ),
    ]


def _multiply_bytes(p: Program, output: View, rows: View, weights: View, coding: Coding) -> None:
    zero_points = coding.weight_zero_points.broadcast(weights.shape[:-1]).insert(weights.rank - 1, 1)
    output, rows, weights, zero_points = _with_most_rows(output, rows, weights, zero_points)
    for axis in range(weights.rank - 2):
        if weights.strides[axis] == zero_points.strides[axis] == 0:  # repeated weights are packed once
            weights, zero_points = weights.part(axis, 0, 1), zero_points.part(axis, 0, 1)
    byte_matmul(
        p, output, rows, weights, coding._replace(weight_zero_points=zero_points.first(weights.rank - 1))
    )


def matmul(p: Program) -> None:
    if not p["output"].size:
        return
    output, rows, weights = _as_matrices(p)
    if output.element.kind == "quantized":
        _multiply_bytes(p, output, rows, weights, quantized_coding(p, "x", "y", output.shape[-1], UNBOUNDED))
    else:
        output, rows, weights = _with_most_rows(output, rows, weights)
        float_matmul(p, output, rows, weights, p.zeros("f32", output.shape[-1:]))


@formula
def center_rows(sums: Expr, row_zero_point: Expr, column_sum: Expr, column_zero_point: Expr) -> Expr:
    """From the products of the rows as they are, those of the rows less their zero point. It wraps."""
    centered_sum = column_sum.view("u32") - column_zero_point.view("u32") * Parameter("terms", "s64").to(
        "u32"
    )
    return sums.view("u32") - row_zero_point.view("u32") * centered_sum


def _zero_points(p: Program, name: str, depth_axis: int) -> View:
    """An operand's, as `[..., rows]` or `[..., columns]`."""
    if f"{name}_zero_point" not in p.problem.inputs:
        return p.zeros(p[name].dtype, [1])
    view = p[f"{name}_zero_point"]
    return view.first(view.rank + depth_axis) if view.rank > 1 else view.broadcast((view.size,))


def matmul_integer(p: Program) -> None:
    if not p["output"].size:
        return
    output, rows, weights = _as_matrices(p)
    of_rows, of_columns = _zero_points(p, "x", -1), _zero_points(p, "y", -2)
    symmetric = weights.dtype == "s8" and "y_zero_point" not in p.problem.inputs
    coding = Coding(of_columns, symmetric, is_constant=True)
    if of_rows.size == 1:
        if "x_zero_point" in p.problem.inputs:
            coding = coding._replace(run_time_zero_point=of_rows._replace(shape=(), strides=()))
        _multiply_bytes(p, output, rows, weights, coding)
        return
    sums = p.temporary("s32", output.shape)
    _multiply_bytes(p, sums, rows, weights, coding)
    column_sums = reduce(p, SUM, p.packed("s32", weights.shape[:-1]), weights, [weights.rank - 1])
    by_column = (view.insert(view.rank - 1, 1) for view in (column_sums, of_columns))
    p.map(center_rows, output, sums, of_rows.insert(of_rows.rank, 1), *by_column, terms=rows.shape[-1])


LOWERINGS: dict[str, Lowering] = {"matmul": matmul, "matmul_integer": matmul_integer}
