"""Movement between the spatial axes of NHWC images and their depth or batch."""

from typing import Literal

import numpy as np

from ..conventions import Conventions
from ..dtypes import ANY
from ..errors import require
from ..expected import Expected
from ..operator import Arrays, Attribute, Operator, Problem
from ..tensor import Tensor
from .axes import require_pairs, require_rank


def _image(p: Problem) -> tuple[int, ...]:
    require_rank("input", p["input"], 4)
    return p["input"].shape


def _block_size(p: Problem) -> int:
    require(p.attrs["block_size"] >= 1, "block_size must be at least 1")
    return int(p.attrs["block_size"])


def _block_shape(p: Problem) -> list[int]:
    block: list[int] = p.attrs["block_shape"]
    require(len(block) == 2 and min(block) >= 1, "block_shape must be two extents of at least 1")
    return block


class _Rearrangement(Operator):
    family = "rearrangements"
    inputs = {"input": ANY}


class SpaceToDepth(_Rearrangement):
    """Each square of `block_size` pixels becomes one pixel, row by row, as in TensorFlow."""

    name = "space_to_depth"
    attrs = {"block_size": Attribute(int)}

    def infer(self, p: Problem) -> Tensor:
        (n, h, w, c), size = _image(p), _block_size(p)
        require(h % size == w % size == 0, "height and width must be multiples of block_size")
        return p["input"].like((n, h // size, w // size, c * size * size))

    def golden(self, p: Problem, x: Arrays, conventions: Conventions) -> Expected:
        size = p.attrs["block_size"]
        phases = [x["input"][:, i::size, j::size] for i, j in np.ndindex(size, size)]
        return Expected.moved(np.concatenate(phases, 3))


class DepthToSpace(_Rearrangement):
    """Each pixel becomes a square of `block_size` pixels. With the `order` dcr this is the inverse of
    `space_to_depth`: the depth holds one whole pixel after another. With crd, as in PyTorch's
    `pixel_shuffle`, it holds one channel's whole square after another."""

    name = "depth_to_space"
    attrs = {
        "block_size": Attribute(int),
        "order": Attribute(Literal["dcr", "crd"], "dcr", later_values=("crd",)),
    }

    def infer(self, p: Problem) -> Tensor:
        (n, h, w, c), size = _image(p), _block_size(p)
        require(c % (size * size) == 0, "depth must be a multiple of block_size squared")
        return p["input"].like((n, h * size, w * size, c // (size * size)))

    def golden(self, p: Problem, x: Arrays, conventions: Conventions) -> Expected:
        size, output = p.attrs["block_size"], np.empty(p["output"].shape, x["input"].dtype)
        if p.attrs["order"] == "dcr":
            phases = np.split(x["input"], size * size, 3)
        else:
            phases = [x["input"][..., first :: size * size] for first in range(size * size)]
        for (i, j), phase in zip(np.ndindex(size, size), phases, strict=True):
            output[:, i::size, j::size] = phase
        return Expected.moved(output)


class SpaceToBatch(_Rearrangement):
    """Pads height and width with zero (the zero point if quantized), then makes a batch of each position
    within a block, as in TensorFlow: position `(i, j)` of image `n` is image `(i * columns + j) * N + n`.
    `block_shape` is `[rows, columns]`, and `paddings` is `[[top, bottom], [left, right]]`."""

    name = "space_to_batch"
    attrs = {"block_shape": Attribute(list[int]), "paddings": Attribute(list[list[int]])}

    def infer(self, p: Problem) -> Tensor:
        (n, h, w, c), (rows, cols) = _image(p), _block_shape(p)
        require_pairs("paddings", p.attrs["paddings"], 2)
        h, w = h + sum(p.attrs["paddings"][0]), w + sum(p.attrs["paddings"][1])
        require(h % rows == w % cols == 0, "padded height and width must be multiples of block_shape")
        return p["input"].like((n * rows * cols, h // rows, w // cols, c))

    def golden(self, p: Problem, x: Arrays, conventions: Conventions) -> Expected:
        rows, cols = p.attrs["block_shape"]
        paddings = [(0, 0), *p.attrs["paddings"], (0, 0)]
        padded = np.pad(x["input"], paddings, constant_values=p["input"].quantization[1])
        return Expected.moved(
            np.concatenate([padded[:, i::rows, j::cols] for i, j in np.ndindex(rows, cols)])
        )


class BatchToSpace(_Rearrangement):
    """The inverse of `space_to_batch`, with `crops` in place of paddings."""

    name = "batch_to_space"
    attrs = {"block_shape": Attribute(list[int]), "crops": Attribute(list[list[int]])}

    def infer(self, p: Problem) -> Tensor:
        (n, h, w, c), (rows, cols) = _image(p), _block_shape(p)
        require_pairs("crops", p.attrs["crops"], 2)
        require(n % (rows * cols) == 0, "batch must be a multiple of the block's size")
        h, w = h * rows - sum(p.attrs["crops"][0]), w * cols - sum(p.attrs["crops"][1])
        require(min(h, w) >= 0, "crops must not exceed the image")
        return p["input"].like((n // (rows * cols), h, w, c))

    def golden(self, p: Problem, x: Arrays, conventions: Conventions) -> Expected:
        (rows, cols), ((top, _), (left, _)) = p.attrs["block_shape"], p.attrs["crops"]
        n, height, width, c = p["output"].shape
        whole = np.empty((n, p["input"].shape[1] * rows, p["input"].shape[2] * cols, c), x["input"].dtype)
        for (i, j), phase in zip(np.ndindex(rows, cols), np.split(x["input"], rows * cols), strict=True):
            whole[:, i::rows, j::cols] = phase
        return Expected.moved(whole[:, top : top + height, left : left + width])

    def bytes_read(self, p: Problem) -> int:
        return p["output"].nbytes


OPERATORS = (SpaceToDepth(), DepthToSpace(), SpaceToBatch(), BatchToSpace())
