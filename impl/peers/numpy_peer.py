"""numpy as a device. It works on the guarded buffers themselves, whatever their layout."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from opconform.reference import Conventions, Problem
from opconform.reference.dtypes import QUANTIZED, Array, limits

from ..device import Device, Launch
from ..host import HostDevice, processor_name, timed
from . import attributes
from .copies import Call, Library, Views, copying_rows
from .eager import eager_launch
from .peer import C_CAST, INDEXED, TRUSTING, Peer, host_arrays, only_if


def _wide(values: Array) -> Array:
    """numpy's BLAS and its sums would otherwise round to f16 along the way."""
    return values.astype("f4", copy=False)


def _accumulator(output: Array) -> Array:
    """The output itself, if it can hold f32 intermediates."""
    return output if output.dtype == np.float32 else np.empty(output.shape, "f4")


def _unquantized(p: Problem) -> None:
    only_if(p["input"].dtype not in QUANTIZED, "numpy has no quantized arithmetic")


def _take(p: Problem, t: Views) -> Call:
    indices = t["indices" if p.op == "gather" else "lookups"].astype(np.intp)
    # The default mode works in a copy of the output.
    return partial(np.take, t["input"], indices, p.attrs.get("axis", 0), t["output"], "clip")


def _hashtable_lookup(p: Problem, t: Views) -> Call:
    keys, lookups, hits = t["keys"], t["lookups"], t["hits"].view(bool)
    only_if(keys.size, "numpy cannot take from an empty table")
    fill = attributes.fill_value(p)

    def call() -> None:
        rows = np.searchsorted(keys, lookups)
        np.equal(keys.take(rows, mode="clip"), lookups, out=hits)
        np.take(t["input"], rows, 0, t["output"], "clip")
        t["output"][~hits] = fill

    return call


def _one_hot(p: Problem, t: Views) -> Call:
    indices, depth = t["indices"][None], p.attrs["depth"]
    output = np.moveaxis(t["output"], p.attrs["axis"], -1)[None]

    def call() -> None:
        output[...] = t["off_value"]
        inside = np.nonzero((indices >= 0) & (indices < depth))
        output[(*inside, indices[inside])] = t["on_value"]

    return call


def _cast(p: Problem, t: Views) -> Call:
    source, target, output = p["input"], p["output"], t["output"]
    if source.dtype not in QUANTIZED and target.dtype not in QUANTIZED:
        return partial(np.copyto, output, t["input"], "unsafe")
    real = _accumulator(output)

    def call() -> None:
        values = t["input"]
        if source.dtype in QUANTIZED:
            np.subtract(values, source.quantization[1], out=real, dtype="f4")
            values = np.multiply(real, source.quantization[0], out=real)
        if target.dtype in QUANTIZED:
            np.rint(np.divide(values, target.quantization[0], out=real, dtype="f4"), out=real)
            np.add(real, target.quantization[1], out=real)
            np.clip(real, *limits(target.dtype), out=output, casting="unsafe")
        elif real is not output:
            np.copyto(output, real, "unsafe")

    return call


def _multiply_scale_factor(p: Problem, t: Views) -> Call:
    scale = _wide(t["scale_factor"]).reshape(*p["input"].shape[:-1], 1)
    return lambda: np.multiply(t["input"], scale * p.attrs["multiplier"], out=t["output"], dtype="f4")


def _ufunc(function: np.ufunc, p: Problem, t: Views) -> Call:
    return partial(function, *(t[name] for name in p.inputs), out=t["output"])


def _prelu(p: Problem, t: Views) -> Call:
    _unquantized(p)
    values, alpha, one = t["input"], t["alpha"], t["alpha"].dtype.type(1)
    return lambda: np.multiply(values, np.where(values < 0, alpha, one), out=t["output"])


def _extreme(function: Callable[..., Array], p: Problem, t: Views) -> Call:
    return partial(
        function, t["input"], attributes.reduced_axes(p), out=t["output"], keepdims=p.attrs["keep_dims"]
    )


def _accumulate(function: Callable[..., Array], p: Problem, t: Views) -> Call:
    _unquantized(p)
    total = t["output"] if p["input"].dtype == "s32" else _accumulator(t["output"])
    return partial(function, t["input"], attributes.reduced_axes(p), total.dtype, total, p.attrs["keep_dims"])


def _arg_extreme(function: Callable[..., Array], p: Problem, t: Views) -> Call:
    return partial(function, t["input"], p.attrs["axis"], np.empty(p["output"].shape, np.intp))


def _top_k(p: Problem, t: Views) -> Call:
    values, first = t["input"], p["input"].width - p.attrs["k"]
    only_if(p.attrs["k"], "numpy's argpartition needs a k of 1 or more")

    def call() -> tuple[Array, Array]:
        chosen = np.argpartition(values, first)[..., first:]
        order = np.argsort(np.take_along_axis(values, chosen, -1))[..., ::-1]
        indices = np.take_along_axis(chosen, order, -1)
        return np.take_along_axis(values, indices, -1), indices

    return call


def _instance_norm(p: Problem, t: Views) -> Call:
    image, gamma, beta = (_wide(t[name]) for name in p.inputs)
    result, area = _accumulator(t["output"]), image.shape[1] * image.shape[2]

    def call() -> Array:
        np.subtract(image, image.sum((1, 2), keepdims=True) / area, out=result)
        variance = np.einsum("nhwc,nhwc->nc", result, result)[:, None, None] / area
        np.multiply(result, gamma / np.sqrt(variance + p.attrs["epsilon"]), out=result)
        return np.add(result, beta, out=result)

    return call


def _symmetric(rows: Array, steps: Array) -> Array:
    """Leaves the unrounded codes in `steps`, and returns a column of scales."""
    largest = np.maximum(rows.max(1, keepdims=True), -rows.min(1, keepdims=True))
    scale = np.where(largest == 0, 1, largest / 127)
    np.divide(rows, scale, out=steps)
    return scale


def _quantize_symmetric(p: Problem, t: Views) -> Call:
    rows, steps = _wide(t["input"]), np.empty(p["input"].shape, "f4")

    def call() -> None:
        t["scale_factor"][:, None] = _symmetric(rows, steps)
        np.rint(steps, out=t["output"], casting="unsafe")

    return call


def _exact_float(depth: int) -> str:
    """numpy has BLAS only for floats. This one holds any sum of so many s8 products."""
    return "f4" if depth * 128 * 128 <= 2**24 else "f8"


def _matmul_s8(p: Problem, t: Views) -> Call:
    dtype = _exact_float(p["input"].width)
    total = np.empty(p["output"].shape, dtype)
    return partial(np.matmul, t["input"].astype(dtype), t["weights"].astype(dtype).T, out=total)


def _with_bias(p: Problem, total: Array, bias: Array) -> Array:
    total += bias
    if bounds := attributes.ACTIVATED_RANGE.get(p.attrs.get("activation", "")):
        total.clip(*bounds, out=total)
    return total


def _fully_connected(p: Problem, t: Views) -> Call:
    rows, weights, bias = (_wide(t[name]) for name in p.inputs)
    rows, total = rows.reshape(-1, p["weights"].width), _accumulator(t["output"])
    return lambda: _with_bias(p, np.matmul(rows, weights.T, out=total), bias)


def _fully_connected_hybrid(p: Problem, t: Views) -> Call:
    rows, dtype = t["input"].reshape(-1, p["weights"].width), _exact_float(p["weights"].width)
    steps, weights = np.empty(rows.shape, dtype), t["weights"].astype(dtype).T

    def call() -> Array:
        scale = _symmetric(rows, steps) * p["weights"].quantization[0]
        np.multiply(np.rint(steps, out=steps) @ weights, scale, out=t["output"])
        return _with_bias(p, t["output"], t["bias"])

    return call


def _rnn(p: Problem, t: Views) -> Call:
    rows, weights, recurrent, bias, state = (_wide(t[name]) for name in p.inputs)
    total = _accumulator(t["output"])
    return lambda: _with_bias(p, np.add(rows @ weights.T, state @ recurrent.T, out=total), bias)


def _transpose_conv(p: Problem, t: Views) -> Call:
    (n, h, w, depth), (filters, kh, kw, _) = p["input"].shape, p["weights"].shape
    (sh, sw), (_, height, width, _) = p.attrs["strides"], p["output"].shape
    pixels, bias = _wide(t["input"]).reshape(n * h * w, depth), _wide(t["bias"])
    taps = np.ascontiguousarray(t["weights"].transpose(1, 2, 3, 0), "f4")
    canvas, result = np.empty((n, h * sh + kh, w * sw + kw, filters), "f4"), _accumulator(t["output"])
    top, left = attributes.convolution_margins(p)[0]

    def call() -> Array:
        canvas.fill(0)
        for i, j in np.ndindex(kh, kw):
            canvas[:, i : i + h * sh : sh, j : j + w * sw : sw] += (pixels @ taps[i, j]).reshape(
                n, h, w, filters
            )
        return np.add(canvas[:, top : top + height, left : left + width], bias, out=result)

    return call


def _deliver(output: Array, result: Array) -> None:
    if result is not output:
        output[...] = result


_NUMPY = Library(
    copy=np.copyto,
    flip=np.flip,
    permute=np.transpose,
    empty=lambda like, shape: np.empty(shape, like.dtype),
    scalar=lambda like, value: value,
)


class NumpyPeer(Peer, HostDevice):
    name = "numpy"
    table = copying_rows(_NUMPY) | {
        "embedding_lookup": _take,
        "gather": _take,
        "hashtable_lookup": _hashtable_lookup,
        "one_hot": _one_hot,
        "cast": _cast,
        "multiply_scale_factor": _multiply_scale_factor,
        "neg": partial(_ufunc, np.negative),
        "prelu": _prelu,
        "div": partial(_ufunc, np.divide),
        "logical_and": partial(_ufunc, np.logical_and),
        "logical_or": partial(_ufunc, np.logical_or),
        "logical_not": partial(_ufunc, np.logical_not),
        "reduce_mean": partial(_accumulate, np.mean),
        "reduce_sum": partial(_accumulate, np.add.reduce),
        "reduce_prod": partial(_accumulate, np.multiply.reduce),
        "reduce_min": partial(_extreme, np.minimum.reduce),
        "reduce_max": partial(_extreme, np.maximum.reduce),
        "arg_min": partial(_arg_extreme, np.argmin),
        "arg_max": partial(_arg_extreme, np.argmax),
        "top_k": _top_k,
        "instance_norm": _instance_norm,
        "quantize_symmetric": _quantize_symmetric,
        "matmul_s8": _matmul_s8,
        "fully_connected": _fully_connected,
        "fully_connected_hybrid": _fully_connected_hybrid,
        "rnn": _rnn,
        "transpose_conv": _transpose_conv,
    }
    declared = dict.fromkeys(INDEXED, TRUSTING) | {
        "cast": C_CAST,
        "top_k": Conventions(tie_order_unspecified=True),
    }

    def __init__(self) -> None:
        self.description = f"numpy {np.__version__} on {processor_name()}"
        self.details = {"numpy": np.__version__}

    def launch(self, problem: Problem, buffers: Mapping[str, Any]) -> Launch:
        arrays, quietly = host_arrays(problem, buffers), np.errstate(all="ignore")
        call = quietly(self.table[problem.op])(problem, arrays)
        run, finish = eager_launch(call, [arrays[name] for name in problem.outputs], timed, _deliver)
        return Launch(quietly(run), quietly(finish))


def open_peer(name: str, threads: int) -> Device:
    """Only numpy's BLAS has threads, and it takes their number from the environment."""
    return NumpyPeer()
