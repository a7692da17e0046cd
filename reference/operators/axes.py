"""Rules about axes and shapes that several operators share."""

import numpy as np

from ..errors import Invalid, require
from ..tensor import Tensor


def axis_of(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def axes_of(axes: list[int], rank: int) -> tuple[int, ...]:
    return tuple(sorted({axis_of(axis, rank) for axis in axes}))


def broadcast_shape(*tensors: Tensor) -> tuple[int, ...]:
    if all(tensor.shape == tensors[0].shape for tensor in tensors):
        return tensors[0].shape
    try:
        return np.broadcast_shapes(*(tensor.shape for tensor in tensors))
    except ValueError:
        shapes = " and ".join(str(list(tensor.shape)) for tensor in tensors)
        raise Invalid(f"shapes {shapes} must broadcast") from None


def require_rank(name: str, tensor: Tensor, rank: int) -> None:
    require(tensor.rank == rank, f"{name} must have rank {rank}")


def require_shape(name: str, tensor: Tensor, *shape: int) -> None:
    require(tensor.shape == shape, f"{name} must have shape {list(shape)}")


def require_pairs(name: str, pairs: list[list[int]], count: int) -> None:
    require(len(pairs) == count and all(len(pair) == 2 for pair in pairs), f"{name} must be {count} pairs")
    require(all(min(pair) >= 0 for pair in pairs), f"{name} must not be negative")
