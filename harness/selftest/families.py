"""Groups of operators that can have the same faults, and pieces that those faults share."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from msgspec import structs

from opconform.reference.dtypes import Array

from .kernels import compute
from .planting import (
    Planted,
)
from .subject import Body, Call

PARTS = ("body", "tail")
LOOKUPS = ("embedding_lookup", "gather", "hashtable_lookup", "one_hot")
REARRANGEMENTS = ("space_to_depth", "depth_to_space", "space_to_batch", "batch_to_space")
MOVEMENT = (*LOOKUPS, *REARRANGEMENTS, "strided_slice", "pad", "split")
LOGICAL = ("logical_and", "logical_or", "logical_not")
SUMS = ("reduce_mean", "reduce_sum")
EXTREMES = ("reduce_min", "reduce_max", "arg_min", "arg_max", "top_k")
FLOAT_PRODUCTS = ("fully_connected", "rnn", "transpose_conv")
BYTE_PRODUCTS = ("matmul_s8", "fully_connected_hybrid")
ALONG_ROWS = (*SUMS, "reduce_prod", *EXTREMES, "quantize_symmetric", *FLOAT_PRODUCTS, *BYTE_PRODUCTS)
ROUNDED = ("multiply_scale_factor", "prelu", "div", *SUMS, "reduce_prod", "instance_norm", *FLOAT_PRODUCTS)

Family = Callable[[str], Iterator[Planted]]
FAMILIES: list[tuple[tuple[str, ...], Family]] = []


def family_of(*ops: str) -> Callable[[Family], None]:
    return lambda family: FAMILIES.append((ops, family))


def through(dtype: str) -> Callable[[Array], Array]:
    return lambda values: values.astype(dtype).astype("f8")


def without_nan(values: Array) -> Array:
    return np.where(np.isnan(values), 0, values)


def flushed_to_zero(values: Array) -> Array:
    return np.where(np.abs(values) < np.finfo(values.dtype).tiny, values * 0, values)


def retyped(name: str, **changes: Any) -> Body:
    def body(call: Call) -> None:
        side = "inputs" if name in call.x else "outputs"
        tensors = getattr(call.p, side) | {name: structs.replace(call.p[name], **changes)}
        call.write(compute(structs.replace(call.p, **{side: tensors}), call.x))

    return body
