"""The matrix product of two tensors, for each index of their batch axes."""

import numpy as np

from ..conventions import Conventions
from ..dtypes import F32_MAX, FLOAT, Array
from ..errors import require
from ..expected import Expected
from ..operator import Arrays, Attribute, Operator, Problem
from ..sums import dot, dot_error
from ..tensor import Tensor
from ..variance import Sums
from .axes import broadcast_shape


def _matrix_extents(p: Problem, name: str) -> tuple[int, ...]:
    """An operand's last two extents after any transposition, or a vector's one."""
    tensor, transposed = p[name], p.attrs[f"transpose_{name}"]
    require(tensor.rank >= 1, f"{name} must have rank 1 or more")
    require(tensor.rank >= 2 or not transposed, f"a transposed {name} must have rank 2 or more")
    return tensor.shape[-2:][::-1] if transposed else tensor.shape[-2:]


def _rows_and_columns(p: Problem, x: Arrays) -> tuple[Array, Array]:
    """`[..., M, K]` and `[..., N, K]`."""
    rows = x["x"].mT if p.attrs["transpose_x"] else x["x"]
    columns = x["y"] if p.attrs["transpose_y"] or p["y"].rank == 1 else x["y"].mT
    return np.atleast_2d(rows), np.atleast_2d(columns)


def _factors(rows: Array, columns: Array, positions: Array) -> tuple[Array, Array]:
    """The row and the column behind each of some flat positions in the output."""
    left, right = np.broadcast_arrays(rows[..., :, None, :], columns[..., None, :, :])
    index = np.unravel_index(positions, left.shape[:-1])
    return left[index], right[index]


class Matmul(Operator):
    """`numpy.matmul`: `x` `[..., M, K]` times `y` `[..., K, N]`, with the leading axes broadcast.
    `transpose_x` and `transpose_y` first swap the last two axes of their operand. An operand of rank 1 is
    `[K]`, gives the output no axis, and cannot be transposed."""

    name = "matmul"
    family = "batched_products"
    revision = 2
    inputs = {"x": FLOAT, "y": FLOAT}
    attrs = {"transpose_x": Attribute(bool, False), "transpose_y": Attribute(bool, False)}

    def infer(self, p: Problem) -> Tensor:
        (*rows, depth), (y_depth, *columns) = _matrix_extents(p, "x"), _matrix_extents(p, "y")
        require(depth == y_depth, "the rows of x must be as long as the columns of y")
        batch = broadcast_shape(*(tensor.like(tensor.shape[:-2]) for tensor in p.inputs.values()))
        return p["x"].like((*batch, *rows, *columns))

    def golden(self, p: Problem, x: Arrays, conventions: Conventions) -> Expected:
        rows, columns = _rows_and_columns(p, x)
        depth = rows.shape[-1]
        total, magnitude, finest = dot(rows, columns)
        error = dot_error(depth, magnitude, finest)
        overflows = magnitude + error > F32_MAX

        def products(positions: Array) -> Array:
            return np.asarray(np.multiply(*_factors(rows, columns, positions), dtype="f8"))

        expected = Expected.around(total, error, p["output"].dtype).unless(overflows)
        return Sums(total, error * ~overflows, depth, products).limit(expected)

    def operands(self, p: Problem, x: Arrays, index: tuple[int, ...]) -> dict[str, Array]:
        position = np.asarray(np.ravel_multi_index(index, p["output"].shape))
        return dict(zip(self.inputs, _factors(*_rows_and_columns(p, x), position), strict=True))

    def reference_bytes(self, p: Problem) -> int:
        return 48 * sum(tensor.size for tensor in p.tensors.values())

    def operations(self, p: Problem) -> int:
        return 2 * p["output"].size * _matrix_extents(p, "x")[-1]


OPERATORS = (Matmul(),)
