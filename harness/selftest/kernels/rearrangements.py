"""Kernels that move blocks of an image into its channels or its batch, and back."""

from opconform.reference import Problem
from opconform.reference.operator import Arrays

from .methods import Method, NumpyKernel, Results
from .slicing import padded


def _space_to_depth(p: Problem, x: Arrays, method: Method) -> Results:
    block = p.attrs["block_size"]
    n, h, w, c = p["output"].shape
    return x["input"].reshape(n, h, block, w, c // block).swapaxes(2, 3)


def _depth_to_space(p: Problem, x: Arrays, method: Method) -> Results:
    block = p.attrs["block_size"]
    n, h, w, c = p["input"].shape
    if p.attrs["order"] == "crd":
        return x["input"].reshape(n, h, w, c // block**2, block, block).transpose(0, 1, 4, 2, 5, 3)
    return x["input"].reshape(n, h, w, block, c // block).swapaxes(2, 3)


def _space_to_batch(p: Problem, x: Arrays, method: Method) -> Results:
    rows, columns = p.attrs["block_shape"]
    _, h, w, c = p["output"].shape
    whole = padded(x["input"], [(0, 0), *p.attrs["paddings"], (0, 0)], p["input"].zero_point or 0)
    return whole.reshape(len(whole), h, rows, w, columns, c).transpose(2, 4, 0, 1, 3, 5)


def _batch_to_space(p: Problem, x: Arrays, method: Method) -> Results:
    rows, columns = p.attrs["block_shape"]
    (top, _), (left, _) = p.attrs["crops"]
    _, h, w, c = p["input"].shape
    n, height, width, _ = p["output"].shape
    whole = x["input"].reshape(rows, columns, n, h, w, c).transpose(2, 3, 0, 4, 1, 5)
    return whole.reshape(n, h * rows, w * columns, c)[:, top : top + height, left : left + width]


KERNELS: dict[str, NumpyKernel] = {
    "space_to_depth": _space_to_depth,
    "depth_to_space": _depth_to_space,
    "space_to_batch": _space_to_batch,
    "batch_to_space": _batch_to_space,
}
