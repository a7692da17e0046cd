"""Every operator in plain numpy, in the arithmetic of a real kernel. None of it comes from the references."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opconform.reference import Problem, Rejected, Tensor
from opconform.reference.dtypes import FLOAT, QUANTIZED, STORAGE, Array
from opconform.reference.operator import Arrays

from .methods import F32, PLAIN, Method

Results = Array | list[Array]
KERNELS: dict[str, Callable[[Problem, Arrays, Method], Results]] = {}


def compute(p: Problem, x: Arrays, method: Method = PLAIN) -> list[Array]:
    """Each output, in its shape and storage type."""
    results = KERNELS[p.op](p, x, method)
    return [
        np.array(values).astype(STORAGE[tensor.dtype]).reshape(tensor.shape)
        for values, tensor in zip(
            results if isinstance(results, list) else [results], p.outputs.values(), strict=True
        )
    ]


def _kernel(*ops: str) -> Callable[[Callable[[Problem, Arrays, Method], Results]], None]:
    return lambda function: KERNELS.update(dict.fromkeys(ops, function))


@_kernel("embedding_lookup", "gather")
def _gather(p: Problem, x: Arrays, m: Method) -> Results:
    table, indices = x.values()
    axis = p.attrs.get("axis", 0) % table.ndim
    if (indices.view("u4") >= table.shape[axis]).any():
        raise Rejected("an index is out of range")
    return np.asarray(table[(slice(None),) * axis + (indices,)])


@_kernel("hashtable_lookup")
def _hashtable(p: Problem, x: Arrays, m: Method) -> Results:
    if (np.diff(x["keys"].astype("i8")) <= 0).any():
        raise Rejected("the keys do not ascend")
    row_of = {key: row for row, key in enumerate(x["keys"].tolist())}
    rows = np.array([row_of.get(key, -1) for key in x["lookups"].tolist()], int)
    blank = np.full((1, *x["input"].shape[1:]), p["input"].zero_point or 0, x["input"].dtype)
    return [np.concatenate([x["input"], blank])[rows], rows >= 0]


@_kernel("one_hot")
def _one_hot(p: Problem, x: Arrays, m: Method) -> Results:
    shape, axis = p["output"].shape, p.attrs["axis"]
    hot = np.indices(shape, sparse=True)[axis] == np.expand_dims(x["indices"], axis)
    return np.asarray(np.stack([x["off_value"], x["on_value"]])[hot.astype(int)])


def subscript(attrs: dict[str, Any]) -> list[Any]:
    def entry(i: int) -> Any:
        def masked(name: str) -> int:
            return int(attrs[f"{name}_mask"] >> i & 1)

        if masked("ellipsis") or masked("new_axis"):
            return ... if masked("ellipsis") else None
        start, stop = (None if masked(end) else attrs[end][i] for end in ("begin", "end"))
        return attrs["begin"][i] if masked("shrink_axis") else slice(start, stop, attrs["strides"][i])

    return [entry(i) for i in range(len(attrs["begin"]))]


@_kernel("strided_slice")
def _slice(p: Problem, x: Arrays, m: Method) -> Results:
    return np.asarray(x["input"][tuple(subscript(p.attrs))])


def _framed(values: Array, paddings: Sequence[Sequence[int]], fill: Any) -> Array:
    whole = np.full(
        [n + sum(pair) for n, pair in zip(values.shape, paddings, strict=True)], fill, values.dtype
    )
    whole[tuple(slice(pair[0], pair[0] + n) for n, pair in zip(values.shape, paddings, strict=True))] = values
    return whole


@_kernel("pad")
def _pad(p: Problem, x: Arrays, m: Method) -> Results:
    values, mode = x["input"], p.attrs["mode"]
    if mode == "constant":
        return _framed(values, p.attrs["paddings"], _convert(np.array(p.attrs["value"]), p["output"], m))
    for axis, (before, after) in enumerate(p.attrs["paddings"]):
        n, repeat = values.shape[axis], mode == "symmetric"
        at = np.arange(-before, n + after)
        values = values.take(np.select([at < 0, at >= n], [-at - repeat, 2 * n - 2 - at + repeat], at), axis)
    return values


@_kernel("split")
def _split(p: Problem, x: Arrays, m: Method) -> Results:
    axis = p.attrs["axis"]
    sizes = [tensor.shape[axis] for tensor in p.outputs.values()]
    return [
        x["input"].take(np.arange(end - n, end), axis) for n, end in zip(sizes, np.cumsum(sizes), strict=True)
    ]


@_kernel("space_to_depth", "depth_to_space")
def _depth(p: Problem, x: Arrays, m: Method) -> Results:
    size, deep = p.attrs["block_size"], p.op == "depth_to_space"
    n, h, w, c = p["input" if deep else "output"].shape
    middle = (w, size) if deep else (size, w)
    return x["input"].reshape(n, h, *middle, c // size).swapaxes(2, 3)


@_kernel("space_to_batch")
def _to_batch(p: Problem, x: Arrays, m: Method) -> Results:
    (rows, columns), (_, h, w, c) = p.attrs["block_shape"], p["output"].shape
    whole = _framed(x["input"], [(0, 0), *p.attrs["paddings"], (0, 0)], p["input"].zero_point or 0)
    return whole.reshape(len(whole), h, rows, w, columns, c).transpose(2, 4, 0, 1, 3, 5)


@_kernel("batch_to_space")
def _from_batch(p: Problem, x: Arrays, m: Method) -> Results:
    (rows, columns), ((top, _), (left, _)) = p.attrs["block_shape"], p.attrs["crops"]
    (_, h, w, c), (n, height, width, _) = p["input"].shape, p["output"].shape
    whole = x["input"].reshape(rows, columns, n, h, w, c).transpose(2, 3, 0, 4, 1, 5)
    return whole.reshape(n, h * rows, w * columns, c)[:, top : top + height, left : left + width]


def _real(values: Array, tensor: Tensor) -> Array:
    if tensor.dtype not in QUANTIZED:
        return values.astype(F32)
    scale, zero_point = tensor.quantization
    return np.asarray((values.astype(F32) - F32(zero_point)) * F32(scale))


def _convert(values: Array, target: Tensor, m: Method) -> Array:
    if target.dtype == "bool":
        return np.asarray(values != 0)
    if target.dtype in FLOAT:
        return np.asarray(values).astype(F32)
    scale, zero_point = target.quantization
    quantized = target.dtype in QUANTIZED
    whole = (
        m.nearest(m.divide(values.astype(F32), F32(scale))) if quantized else np.trunc(values.astype("f8"))
    )
    return m.narrow(np.asarray(np.where(np.isnan(whole), 0, whole) + zero_point), target.dtype)


@_kernel("cast")
def _cast(p: Problem, x: Arrays, m: Method) -> Results:
    values, source = x["input"], p["input"]
    if p.attrs["overflow"] == "wrap":
        return values
    if source.dtype in QUANTIZED:
        values = _real(values, source)
    return _convert(m.truth(values) if source.dtype == "bool" else values, p["output"], m)


@_kernel("multiply_scale_factor")
def _scale(p: Problem, x: Arrays, m: Method) -> Results:
    return m.scale(x["input"].astype(F32), x["scale_factor"].astype(F32)[:, None], F32(p.attrs["multiplier"]))


@_kernel("prelu")
def _prelu(p: Problem, x: Arrays, m: Method) -> Results:
    values, alpha = (_real(x[name], p[name]) for name in x)
    return _convert(np.where(values < 0, values * alpha, values), p["output"], m)


KERNELS["neg"] = lambda p, x, m: -x["input"]
KERNELS["div"] = lambda p, x, m: x["x"].astype(F32) / x["y"].astype(F32)
KERNELS["logical_and"] = lambda p, x, m: m.truth(x["x"]) & m.truth(x["y"])
KERNELS["logical_or"] = lambda p, x, m: m.truth(x["x"]) | m.truth(x["y"])
KERNELS["logical_not"] = lambda p, x, m: ~m.truth(x["input"])


def reduced_axes(p: Problem) -> list[int]:
    return sorted({axis % p["input"].rank for axis in p.attrs.get("axes", [p.attrs.get("axis", -1)])})


def _runs(p: Problem, x: Arrays) -> Array:
    """One row for each output."""
    axes = reduced_axes(p)
    moved = np.moveaxis(x["input"], axes, range(-len(axes), 0))
    return moved.reshape(p["output"].size, math.prod(x["input"].shape[axis] for axis in axes))


@_kernel("reduce_mean", "reduce_sum")
def _sum(p: Problem, x: Arrays, m: Method) -> Results:
    runs, (scale, zero_point) = _runs(p, x), p["input"].quantization
    if p["input"].dtype == "s32":
        return m.count(runs)
    if p["input"].dtype in QUANTIZED:
        total = m.count(runs.astype("i2") - zero_point).astype(F32) * F32(scale)
    else:
        total = m.fold(np.add, runs)
    return _convert(m.divide(total, F32(runs.shape[1])) if p.op == "reduce_mean" else total, p["output"], m)


@_kernel("reduce_prod")
def _product(p: Problem, x: Arrays, m: Method) -> Results:
    runs = _runs(p, x)
    return runs.prod(1, "i4") if p["input"].dtype == "s32" else m.fold(np.multiply, runs)


def descending(runs: Array) -> Array:
    """Positions along the last axis: NaNs, then from the greatest value down, and earlier ones first."""
    wide = runs.astype("f8")
    return np.asarray(np.lexsort([np.where(np.isnan(wide), 0, -wide), ~np.isnan(wide)]))


@_kernel("reduce_min", "reduce_max", "arg_min", "arg_max")
def _extreme(p: Problem, x: Arrays, m: Method) -> Results:
    runs = _runs(p, x)
    best = (np.minimum if p.op.endswith("min") else np.maximum).reduce(runs, 1, keepdims=True)
    return np.asarray(best if p.op.startswith("reduce") else ((runs == best) | (runs != runs)).argmax(1))


@_kernel("top_k")
def _top_k(p: Problem, x: Arrays, m: Method) -> Results:
    indices = descending(x["input"])[..., : p.attrs["k"]]
    return [np.take_along_axis(x["input"], indices, -1), indices]


@_kernel("instance_norm")
def _instance_norm(p: Problem, x: Arrays, m: Method) -> Results:
    image, gamma, beta = (values.astype(F32) for values in x.values())
    n, h, w, c = image.shape
    mean, variance = (v[:, None, None] for v in m.moments(m, image.reshape(n, h * w, c).swapaxes(1, 2)))
    return m.normalize(image, mean, m.divide(gamma, np.sqrt(variance + F32(p.attrs["epsilon"]))), beta)


def _symmetric(rows: Array, m: Method) -> list[Array]:
    largest = np.abs(rows.astype(F32)).max(1, keepdims=True)
    scale = np.where(largest == 0, F32(1), m.divide(largest, F32(127)))
    return [np.clip(np.nan_to_num(m.nearest(m.divide(rows.astype(F32), scale))), -127, 127), scale]


def _integer_dot(rows: Array, weights: Array, m: Method) -> Array:
    return m.count(rows.astype("i2")[:, None] * weights)


def _dot(rows: Array, weights: Array, m: Method) -> Array:
    return m.fold(np.add, rows.astype("f8")[..., None, :] * weights.astype("f8"))


def _activated(p: Problem, sums: Array, bias: Array) -> Array:
    low, high = {"none": (-np.inf, np.inf), "relu": (0, np.inf), "relu6": (0, 6)}[p.attrs["activation"]]
    return np.asarray(np.clip(sums + bias.astype(F32), low, high))


KERNELS["quantize_symmetric"] = lambda p, x, m: _symmetric(x["input"], m)
KERNELS["matmul_s8"] = lambda p, x, m: _integer_dot(x["input"], x["weights"], m)


@_kernel("fully_connected")
def _fully_connected(p: Problem, x: Arrays, m: Method) -> Results:
    return _activated(p, _dot(x["input"].reshape(-1, p["weights"].width), x["weights"], m), x["bias"])


@_kernel("fully_connected_hybrid")
def _hybrid(p: Problem, x: Arrays, m: Method) -> Results:
    codes, scale = _symmetric(x["input"].reshape(-1, p["weights"].width), m)
    sums = _integer_dot(codes, x["weights"], m).astype(F32)
    return _activated(p, m.scale(sums, scale, F32(p["weights"].quantization[0])), x["bias"])


@_kernel("rnn")
def _rnn(p: Problem, x: Arrays, m: Method) -> Results:
    sums = _dot(x["input"], x["weights"], m) + _dot(x["state"], x["recurrent_weights"], m)
    return _activated(p, sums, x["bias"])


@_kernel("transpose_conv")
def _transpose_conv(p: Problem, x: Arrays, m: Method) -> Results:
    strides, kernel = p.attrs["strides"], p["weights"].shape[1:3]
    sums = np.zeros(p["output"].shape, F32)

    def reach(axis: int, tap: int) -> tuple[Array, Array]:
        """The input positions whose products with this tap land in the output, and where."""
        crop = max(kernel[axis] - strides[axis], 0) // 2 * (p.attrs["padding"] == "same")
        targets = np.arange(p["input"].shape[axis + 1]) * strides[axis] + tap - crop
        inside = (targets >= 0) & (targets < sums.shape[axis + 1])
        return np.flatnonzero(inside), targets[inside]

    for i, j in np.ndindex(*kernel):
        (rows, down), (columns, across) = reach(0, i), reach(1, j)
        sums[:, down[:, None], across] += _dot(
            x["input"][:, rows[:, None], columns], x["weights"][:, i, j], m
        )
    return np.asarray(sums + x["bias"].astype(F32))
