"""Cases of the operators that trade space for depth or batch."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import product
from typing import Any

from opconform.reference.operators import operators_with

from ..case import Case
from ..later_dtypes import FIRST_ANY
from ..matrix import Shape, invalid, matrix
from ..suite import CATALOGUE, Suite, since
from .sizes import ELEMENT_SIZES, INDEX_LIMITS, LANDMARKS, UNEVEN, every_layout, moved_data, named, tails

NO_MARGINS = [[0, 0], [0, 0]]


def _blocks(
    op: str,
    dtypes: Iterable[str],
    grid: Shape,
    block: tuple[int, int],
    margins: list[list[int]] = NO_MARGINS,
    layouts: Iterable[str] = ("dense",),
    data: str = "bits",
) -> Iterator[Case]:
    """`grid` is (images, rows and columns of blocks, channels). Depth has square blocks and no margins."""
    n, h, w, c = grid
    rows, columns = block
    attrs: dict[str, Any] = {"block_size": rows}
    if op == "space_to_depth":
        shape = (n, h * rows, w * rows, c)
    elif op == "depth_to_space":
        shape = (n, h, w, c * rows * rows)
    elif op == "space_to_batch":
        shape = (n, h * rows - sum(margins[0]), w * columns - sum(margins[1]), c)
        attrs = {"block_shape": list(block), "paddings": margins}
    else:
        shape, attrs = (n * rows * columns, h, w, c), {"block_shape": list(block), "crops": margins}
    return matrix(op, dtypes, [shape], [attrs], layouts, [data])


def _in_crd_order(
    dtypes: Iterable[str], grid: Shape, size: int, layouts: Iterable[str] = ("dense",)
) -> Iterator[Case]:
    *pixels, channels = grid
    shape, attrs = (*pixels, channels * size * size), {"block_size": size, "order": "crd"}
    return since(2, matrix("depth_to_space", dtypes, [shape], [attrs], layouts, ["bits"]))


def _crd_standard(wide: bool) -> Iterator[Case]:
    for size, channels in product((2, 3, 4), tails("f32") if wide else (1, 2, 3, 4, 8, 16, 19, 64)):
        yield from _in_crd_order(ELEMENT_SIZES, (1 + channels % 2, 3, 5, channels), size)
    yield from _in_crd_order(FIRST_ANY, (2, 3, 2, 35), 2, every_layout(wide))
    for grid, size in [((2, 3, 2, 5), 1), ((1, 2, 3, 5), 8), ((1, 0, 2, 3), 2), ((1, 48, 64, 3), 3)]:
        yield from _in_crd_order(["f32"], grid, size)


def _smoke(op: str) -> Iterator[Case]:
    yield from _blocks(op, ["f32"], (2, 3, 4, 19), (2, 3), [[1, 0], [2, 4]], UNEVEN)
    if op == "depth_to_space":
        yield from _in_crd_order(["f32"], (2, 3, 4, 19), 2, ["padded"])


def _standard(op: str, wide: bool) -> Iterator[Case]:
    layouts = every_layout(wide)
    for dtype in ELEMENT_SIZES:
        for channels in tails(dtype if wide else "f32", wide):
            yield from _blocks(op, [dtype], (2, 2, 3, channels), (2, 2), [[0, 1], [1, 0]])
        # An output pixel of space_to_depth holds a whole block, so only odd blocks give it every tail.
        for channels in range(2, 18) if op == "space_to_depth" else ():
            yield from _blocks(op, [dtype], (1, 2, 2, channels), (3, 3))
    for rows, width in LANDMARKS:
        side = 2 - width % 2
        channels = width // side**2 if op == "space_to_depth" else width
        yield from _blocks(op, FIRST_ANY, (1, 1, rows, channels), (side, side))
    yield from _blocks(op, FIRST_ANY, (2, 3, 2, 67), (3, 2), [[1, 2], [0, 1]], layouts, "edges")
    margins = [NO_MARGINS, [[1, 1], [2, 0]], [[0, 3], [1, 2]], [[2, 0], [0, 4]], [[2, 2], [1, 3]]]
    for block, margin in product([(1, 1), (2, 1), (1, 3), (2, 2), (3, 4), (5, 2)], margins):
        yield from _blocks(op, ["qasymm8_signed"], (3, 4, 5, 1), block, margin, ["dense"])
        yield from _blocks(op, ["f32"], (2, 4, 5, 3), block, margin, layouts if wide else ["padded"])
    for block in [(8, 8), (17, 3), (3, 17)]:
        yield from _blocks(op, ELEMENT_SIZES, (2, 8, 7, 3), block, [[9, 1], [2, 18]])
    grids = [
        (0, 2, 2, 3),
        (1, 0, 2, 3),
        (1, 2, 2, 0),
        (1, 1, 1, 1),
        (257, 1, 2, 2),
        (1, 257, 1, 2),
        (1, 28, 28, 32),
    ]
    for grid in grids + [grid for n in INDEX_LIMITS[1::2] for grid in [(1, 1, n, 1), (1, 1, 1, n)]]:
        yield from _blocks(op, ["f16"], grid, (2, 2))
    if op == "depth_to_space":
        yield from _crd_standard(wide)
    margin_name = {"space_to_batch": "paddings", "batch_to_space": "crops"}.get(op)

    def attrs(size: int, margin: int = 0) -> dict[str, Any]:
        return (
            {"block_shape": [size, size], margin_name: [[margin, 0], [0, 0]]}
            if margin_name
            else {"block_size": size}
        )

    yield invalid(op, "indivisible", attrs(2), input=("f32", (3, 3, 4, 6)))
    yield invalid(op, "block-0", attrs(0), input=("f32", (4, 4, 4, 4)))
    yield invalid(op, "rank-3", attrs(2), input=("f32", (4, 4, 4)))
    if margin_name:
        yield invalid(op, "negative-margin", attrs(2, -2), input=("f32", (4, 4, 4, 4)))


def _bench(op: str) -> Iterator[Case]:
    yield from named("large", _blocks(op, ["f32"], (80, 56, 56, 64), (2, 2), data="random"))
    yield from named("layer", _blocks(op, ["f32"], (1, 28, 28, 64), (2, 2), data="random"))
    if op == "depth_to_space":
        yield from named("large", _in_crd_order(["f32"], (80, 56, 56, 64), 2))


for _op in operators_with(family="rearrangements"):
    CATALOGUE[_op] = Suite(partial(_smoke, _op), partial(_standard, _op), partial(_bench, _op), moved_data)
