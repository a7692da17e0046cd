"""Factors of the operators that trade space for depth or batch."""

import math

from ..case import Case
from .mixing import moved_data
from .networks import IMAGES, with_networks
from .shapes import IMAGE, tensor_shape
from .slicing import MARGINS, margins
from .space import Levels, Point, Space
from .tensors import DTYPE_CLASSES, LAYOUTS, case_at, typed


def _grid(point: Point, rows: int, columns: int) -> tuple[int, int, int, int]:
    """Images, rows and columns of blocks, and channels. A large image gets fewer blocks than pixels."""
    n, h, w, c = shape = tensor_shape(point, 4)
    if math.prod(shape) * rows * columns > 2**13:
        h = max(h // rows, 1)
    if n * h * w * c * rows * columns > 2**14:
        w = max(w // columns, 1)
    if n * h * w * c * rows * columns > 2**18:  # the image was a few pixels, so the size is in the other axes
        n, c = (
            (max(n // rows // columns, 1), c)
            if n > c
            else (n, c // (16 * rows * columns) * 16 + c % 16 or 16)
        )
    return n, h, w, c


def _with_depth(op: str, point: Point) -> Case:
    size = point.member("block")
    n, h, w, c = _grid(point, size, size)
    shape = (n, h * size, w * size, c) if op == "space_to_depth" else (n, h, w, c * size * size)
    return case_at(point, op, [typed(point, point.member("dtype"))], [shape], {"block_size": size})


def _with_batch(op: str, point: Point) -> Case:
    rows, columns = point.member("block")
    n, h, w, c = _grid(point, rows, columns)
    pairs = [[0, 0], [0, 0]] if point["margins"] == "none" else margins(point, 2)
    if "tensor" in point and w == 1 < h:  # a dilated convolution of a signal works along that alone
        rows, columns, pairs[1] = max(rows, columns), 1, [0, 0]
    elif "tensor" in point and h == 1 < w:
        rows, columns, pairs[0] = 1, max(rows, columns), [0, 0]
    # The margins must leave a pixel, so there may have to be more blocks.
    h, w = max(h, sum(pairs[0]) // rows + 1), max(w, sum(pairs[1]) // columns + 1)
    if max(h, w) > 64 and n * h * w * c * rows * columns > 2**19:  # a long signal, widened by its margins
        h, w = min(h, 64), min(w, 64)
    if op == "space_to_batch":
        shape, name = (n, h * rows - sum(pairs[0]), w * columns - sum(pairs[1]), c), "paddings"
    else:
        shape, name = (n * rows * columns, h, w, c), "crops"
    attrs = {"block_shape": [rows, columns], name: pairs}
    return case_at(point, op, [typed(point, point.member("dtype"))], [shape], attrs)


_COMMON = {"dtype": DTYPE_CLASSES, "layout": LAYOUTS, **IMAGE}
_DEPTH = _COMMON | {"block": {(2,): 5, (3,): 2, (4,): 2, (1, 5, 8): 1, (6,): 0.3}}
_BATCH: dict[str, Levels] = _COMMON | {
    "block": {
        ((2, 2),): 4,
        ((3, 3), (4, 4), (6, 6)): 2,
        ((1, 2), (2, 1), (1, 4), (3, 1), (1, 1)): 2,
        ((2, 3), (4, 2)): 2,
    },
    "margins": {"none": 4, **MARGINS},
}
SPACES = (
    with_networks(Space("space_to_depth", _DEPTH, _with_depth, moved_data), IMAGES),
    with_networks(Space("depth_to_space", _DEPTH, _with_depth, moved_data), IMAGES),
    with_networks(Space("space_to_batch", _BATCH, _with_batch, moved_data), IMAGES),
    with_networks(Space("batch_to_space", _BATCH, _with_batch, moved_data), IMAGES),
)
