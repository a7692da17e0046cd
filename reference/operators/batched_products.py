"""The matrix product of two tensors, for each index of their batch axes."""

import numpy as np

from ..conventions import Conventions
from ..dtypes import F32_MAX, Array
from ..errors import require
from ..expected import Expected
from ..operator import Arrays, Attribute, Operator, Problem
from ..requantize import S32_MAX, S32_MIN, leaves_s32
from ..sums import dot, dot_error
from ..tensor import Tensor
from ..variance import Sums
from .axes import broadcast_shape
from .quantized_products import FACTOR, Quantizable, exact_type

BYTES = ("u8", "s8")


def _matrix_extents(p: Problem, name: str) -> tuple[int, ...]:
    """An operand's last two extents after any transposition, or a vector's one."""
    tensor, transposed = p[name], p.attrs.get(f"transpose_{name}")
    require(tensor.rank >= 1, f"{name} must have rank 1 or more")
    require(tensor.rank >= 2 or not transposed, f"a transposed {name} must have rank 2 or more")
    return tensor.shape[-2:][::-1] if transposed else tensor.shape[-2:]


def _rows_and_columns(p: Problem, x: Arrays) -> tuple[Array, Array]:
    """`[..., M, K]` and `[..., N, K]`."""
    rows = x["x"].mT if p.attrs.get("transpose_x") else x["x"]
    columns = x["y"] if p.attrs.get("transpose_y") or p["y"].rank == 1 else x["y"].mT
    return np.atleast_2d(rows), np.atleast_2d(columns)


def _factors(rows: Array, columns: Array, positions: Array) -> tuple[Array, Array]:
    """The row and the column behind each of some flat positions in the output."""
    left, right = np.broadcast_arrays(rows[..., :, None, :], columns[..., None, :, :])
    index = np.unravel_index(positions, left.shape[:-1])
    return left[index], right[index]


class _Batched(Operator):
    family = "batched_products"
    revision = 2

    def infer(self, p: Problem) -> Tensor:
        (*rows, depth), (y_depth, *columns) = _matrix_extents(p, "x"), _matrix_extents(p, "y")
        require(depth == y_depth, "the rows of x must be as long as the columns of y")
        batch = broadcast_shape(*(p[name].like(p[name].shape[:-2]) for name in ("x", "y")))
        return p["x"].like((*batch, *rows, *columns))

    def operands(self, p: Problem, x: Arrays, index: tuple[int, ...]) -> dict[str, Array]:
        position = np.asarray(np.ravel_multi_index(index, p["output"].shape))
        return dict(zip(("x", "y"), _factors(*_rows_and_columns(p, x), position), strict=True))

    def reference_bytes(self, p: Problem) -> int:
        return 48 * sum(tensor.size for tensor in p.tensors.values())

    def operations(self, p: Problem) -> int:
        return 2 * p["output"].size * _matrix_extents(p, "x")[-1]


class Matmul(_Batched, Quantizable):
    """`numpy.matmul`: `x` `[..., M, K]` times `y` `[..., K, N]`, with the leading axes broadcast.
    `transpose_x` and `transpose_y` first swap the last two axes of their operand. An operand of rank 1 is
    `[K]`, gives the output no axis, and cannot be transposed. Quantized operands are as in `conv2d`, with
    `y` as the weights and its N columns as the channels."""

    name = "matmul"
    inputs = {"x": FACTOR, "y": FACTOR}
    attrs = {"transpose_x": Attribute(bool, False), "transpose_y": Attribute(bool, False)}
    per_channel_inputs = ("y",)
    weights_input = "y"

    def channel_axis(self, p: Problem) -> int | None:
        rank = p["y"].rank
        return None if rank < 2 else rank - (2 if p.attrs["transpose_y"] else 1)

    def golden(self, p: Problem, x: Arrays, conventions: Conventions) -> Expected:
        depth = _matrix_extents(p, "x")[-1]
        if self.is_quantized(p):
            rows, columns = _rows_and_columns(p, self.centred(p, x, depth))
            return self.codes(p, x, rows @ columns.mT, conventions)
        rows, columns = _rows_and_columns(p, x)
        total, magnitude, finest = dot(rows, columns)
        error = dot_error(depth, magnitude, finest)
        overflows = magnitude + error > F32_MAX

        def products(positions: Array) -> Array:
            return np.asarray(np.multiply(*_factors(rows, columns, positions), dtype="f8"))

        expected = Expected.around(total, error, p["output"].dtype).unless(overflows)
        return Sums(total, error * ~overflows, depth, products).limit(expected)


def _zero_point_shapes(p: Problem, name: str) -> list[tuple[int, ...]]:
    """One for the whole operand, or one for each row of x or column of y."""
    if p[name].rank == 1:
        return [(), (1,)]
    *batch, height, width = p[name].shape
    return [(), (1,), *([(height,), (*batch, height, 1)] if name == "x" else [(width,), (*batch, 1, width)])]


class MatmulInteger(_Batched):
    """`matmul` of `x - x_zero_point` and `y - y_zero_point`, exactly, in s32. A zero point has its
    operand's dtype, and is 0 if left out. It is one value (`[]` or `[1]`), or one for each row of `x` (`[M]`,
    or `[..., M, 1]` with the batch axes of `x`) or each column of `y` (`[N]` or `[..., 1, N]`). A result that
    s32 cannot hold is unspecified."""

    name = "matmul_integer"
    inputs = dict.fromkeys(("x", "y", "x_zero_point", "y_zero_point"), BYTES)
    optional_inputs = ("x_zero_point", "y_zero_point")
    constant_inputs = ("y", "y_zero_point")

    def infer(self, p: Problem) -> Tensor:
        shape = super().infer(p).shape
        for name in ("x", "y"):
            if zero_point := p.inputs.get(f"{name}_zero_point"):
                require(zero_point.dtype == p[name].dtype, f"{name}_zero_point must have the dtype of {name}")
                shapes = _zero_point_shapes(p, name)
                listed = " or ".join(str(list(each)) for each in dict.fromkeys(shapes))
                require(zero_point.shape in shapes, f"{name}_zero_point must have shape {listed}")
        return Tensor("s32", shape)

    def golden(self, p: Problem, x: Arrays, conventions: Conventions) -> Expected:
        wide = exact_type(p["x"].width)
        of_rows, of_columns = (np.asarray(x.get(name, 0), wide) for name in self.optional_inputs)
        if of_rows.ndim == 1 and p["x"].rank > 1:
            of_rows = of_rows[:, None]
        sums = np.asarray((x["x"] - of_rows) @ (x["y"] - of_columns), "f8")
        return Expected.exactly(np.clip(sums, S32_MIN, S32_MAX).astype("i4")).unless(leaves_s32(sums))


OPERATORS = (Matmul(), MatmulInteger())
