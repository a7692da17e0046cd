"""Cases of matmul. Those of matmul_integer have a module of their own."""

from collections.abc import Iterable, Iterator
from itertools import product

import numpy as np

from opconform.reference.dtypes import FLOAT, Array

from ..case import Case
from ..matrix import Shape, invalid, matrix
from ..sampler import Sampler
from ..suite import CATALOGUE, Suite
from . import integer_products
from .quantized_products import with_quantized
from .sizes import LANDMARKS, LONG_ROW, TAIL_LENGTHS, boundaries, cancelling, every_layout, named

Size = tuple[int, int, int]  # M, N, K
Batches = tuple[Shape, Shape]  # of x and y
NO_BATCH: Batches = ((), ())
TRANSPOSITIONS = ("", "y", "x", "xy")  # the operands that are given transposed


def operands(size: Size, batches: Batches, transposed: str) -> tuple[list[Shape], dict[str, bool]]:
    """The inputs' shapes, and the attributes."""
    m, n, k = size
    x, y = (k, m) if "x" in transposed else (m, k), (n, k) if "y" in transposed else (k, n)
    return [batches[0] + x, batches[1] + y], {f"transpose_{name}": True for name in transposed}


def _products(
    dtypes: Iterable[str],
    sizes: Iterable[Size],
    batches: Iterable[Batches] = (NO_BATCH,),
    transpositions: Iterable[str] = TRANSPOSITIONS[:2],
    layouts: Iterable[str] = ("dense",),
    data: Iterable[str] = ("random",),
) -> Iterator[Case]:
    for use in product(sizes, batches, transpositions):
        shapes, attrs = operands(*use)
        yield from matrix("matmul", dtypes, [shapes], [attrs], layouts, data)


# Kernels have a method for one row, one for a few, and one for a product that is large in every direction.
_METHODS = ((1, 35, 70), (7, 19, 35), (33, 67, 35))
# In MiniLM, ViT and SmolLM2: scores, their weighted sums, projections, and the same for one token.
_LAYERS: list[tuple[Size, Batches]] = [
    ((128, 128, 32), ((1, 12), (1, 12))),
    ((128, 32, 128), ((1, 12), (1, 12))),
    ((128, 384, 384), ((1,), ())),
    ((1, 129, 64), ((1, 9), (1, 9))),
    ((1, 64, 129), ((1, 3, 3), (1, 3, 1))),
    ((1, 192, 576), ((1,), ())),
]
_LARGER_LAYERS: list[tuple[Size, Batches]] = [
    ((128, 384, 1536), ((1,), ())),
    ((197, 197, 64), ((1, 12), (1, 12))),
    ((197, 64, 197), ((1, 12), (1, 12))),
    ((197, 768, 3072), ((1,), ())),
    ((1, 1536, 576), ((1,), ())),
]


def _smoke() -> Iterator[Case]:
    yield from _products(["f32"], [(5, 19, 35), (1, 35, 33)], [((1,), (2,))], layouts=["padded"])
    yield from _products(["f32"], [(5, 20, 36), (1, 36, 40)])
    yield from _products(["f32"], [(25, 27, 11)], [((2,), (1,))], ["xy"], ["padded"])


def _batches(wide: bool) -> Iterator[Case]:
    # Every pattern. With equal extents, an operand's size does not tell which axes it has.
    patterns = [shape for rank in range(4 if wide else 3) for shape in product((1, 2), repeat=rank)]
    yield from _products(["f32"], [(5, 3, 4)], product(patterns, patterns), [""])
    deep = [((2, 1, 3, 1), (1, 2, 3, 2)), ((3,), ()), ((), (3,))]
    yield from _products(["f32"], _METHODS, deep, layouts=["dense", "padded"])
    yield from _products(
        ["f32"], [(2, 2, 2), (5, 2, 1)], [((n,), (n,)) for n in (257, 65537 if wide else 1025)]
    )
    yield from _products(["f32"], [(1, 1, 2)], [((65537,), (65537,))])
    vectors: list[list[Shape]] = [
        [(19,), (19,)],
        [(19,), (19, 5)],
        [(5, 19), (19,)],
        [(19,), (2, 19, 5)],
        [(2, 5, 19), (19,)],
    ]
    yield from matrix("matmul", ["f32"], vectors, layouts=["dense", "padded"])
    yield from matrix("matmul", ["f32"], [[(19,), (2, 5, 19)]], [{"transpose_y": True}])
    yield from matrix("matmul", ["f32"], [[(2, 19, 5), (19,)]], [{"transpose_x": True}])
    yield from _products(
        ["f32"], [(0, 3, 4), (3, 0, 4), (5, 3, 0), (1, 3, 0)], [((2,), (2,))], TRANSPOSITIONS
    )
    yield from _products(["f32"], [(2, 3, 4)], [((0,), (1,))])


def _deep_and_large(wide: bool) -> Iterator[Case]:
    """Enough work for a GPU's longest pipelines, which take 16-bit floats only."""
    least = [(1090, 1112, 264)]
    if not wide:
        yield from _products(["f16"], least, transpositions=[""], data=["exact"])
        yield from _products(["bf16"], least, transpositions=["y"], data=["specials"])
        return
    yield from _products(["f16", "bf16"], least, data=["exact", "specials", "tiny", "high"])
    yield from _products(["f16"], [(1500, 1528, 328), (2000, 2040, 264), (2500, 2424, 264)], data=["exact"])


def _extents(wide: bool) -> Iterator[Case]:
    for n in TAIL_LENGTHS:
        # In one case each for the dtypes, the columns and the depth have the same tail.
        yield from _products(
            FLOAT, [(3, n, n)], transpositions=TRANSPOSITIONS[: 2 if wide else 1], data=["exact"]
        )
        yield from _products(["f32"], [(1, n, n), (n + 8, n + 48, n)], data=["exact"])
    # Whole vectors, which fill neither the last tile nor the last slab of the depth.
    yield from _products(FLOAT, [(69, 68, 76), (2, 44, 300)], layouts=every_layout(wide), data=["exact"])
    # So few outputs that a GPU cuts the depth into pieces.
    deep = [(61, 63, 320), (33, 1, 256), (1, 35, 2112)]
    yield from _products(FLOAT, deep, layouts=["dense", "padded"], data=["exact"])
    # So many that a GPU takes its largest tiles, and few rows by so many weights that it takes tiles at all.
    yield from _products(["f16"], [(1410, 1512, 104)], data=["exact"])
    yield from _products(["bf16"], [(1000, 1016, 136)], transpositions=["y"], data=["exact"])
    yield from _products(["f32"], [(500, 1020, 260), (4, 1400, 2000)], transpositions=[""], data=["exact"])
    yield from _deep_and_large(wide)
    sizes = [size for rows, n in LANDMARKS for size in [(rows, n, 3), (rows, 3, n)]]
    yield from _products(FLOAT, sizes, data=["exact"])
    # Few rows with weights that outgrow a cache, and one column.
    yield from _products(FLOAT, [(5, 403, 331), (19, 1, 70)], layouts=["padded"])
    yield from _products(["f32"], [(16, 2203, 35)], data=["exact"])
    for n in boundaries(wide) if wide else (2048, 2049, 4097, 8193, 65537):
        yield from _products(["f32"], [(2, 3, n), (1, n, 3), (n, 2, 3)], data=["exact"])


def _values(wide: bool) -> Iterator[Case]:
    # Square matrices, whose shapes do not betray an ignored transposition.
    yield from _products(FLOAT, [(19, 19, 19)], [((2,), (2,))], TRANSPOSITIONS, every_layout(wide))
    yield from _products(FLOAT, _METHODS, data=["specials", "tiny", "high"])
    yield from _products(FLOAT, [(7, 19, LONG_ROW)], data=["random", "cancelling"])
    yield from _products(["f32", "f16"], [(25, 24, LONG_ROW)])  # deeper than a packed panel
    yield from _products(["f32"], [(1, 2, 2**18)], data=["tenths"])
    # Enough long sums for the limit on their errors together.
    yield from _products(["f32"], [(40, 40, 1536)])


def _standard(wide: bool) -> Iterator[Case]:
    yield from _batches(wide)
    yield from _extents(wide)
    yield from _values(wide)
    for size, batches in _LAYERS + _LARGER_LAYERS if wide else _LAYERS:
        yield from _products(
            FLOAT if wide else ["f32"], [size], [batches], TRANSPOSITIONS[: 2 if wide else 1]
        )
    x = ("f32", (2, 3, 4))
    yield invalid("matmul", "depths-differ", x=x, y=("f32", (5, 4)))
    yield invalid("matmul", "transposed-depths-differ", {"transpose_y": True}, x=x, y=("f32", (4, 5)))
    yield invalid("matmul", "depth-does-not-broadcast", x=x, y=("f32", (1, 5)))
    yield invalid("matmul", "batches-differ", x=x, y=("f32", (4, 4, 5)))
    yield invalid("matmul", "rank-0", x=x, y=("f32", ()))
    yield invalid("matmul", "transposed-vector", {"transpose_y": True}, x=x, y=("f32", (4,)))
    yield invalid("matmul", "dtypes-differ", x=x, y=("f16", (4, 5)))


def _bench() -> Iterator[Case]:
    yield from named("large", _products(["f32"], [(512, 1024, 1024), (1, 4096, 4096)]))
    yield from named("large", _products(["f32"], [(197, 197, 64)], [((8, 12), (8, 12))]))
    yield from named("large", _products(["f16"], [(2048, 2048, 2048)]))
    for size, batches in (_LAYERS[0], _LARGER_LAYERS[0]):
        yield from named("layer", _products(["f32"], [size], [batches], [""]))


def depth_axis(sampler: Sampler, name: str) -> int:
    is_last = sampler.problem.attrs[f"transpose_{name}"] == (name == "y")
    return -1 if is_last or sampler.problem[name].rank == 1 else -2


def _add_specials(rows: Array, columns: Array) -> None:
    """Infinities at both ends of the depth, where a kernel pads it, and against zeros, which it may skip."""
    columns[..., 0, -1], columns[..., -1, 0], columns[..., 2, 1] = -np.inf, np.inf, np.nan
    rows[..., 0, 0] = 0
    if rows.shape[-2] > 6:  # else they would hide all other results
        rows[..., 1, -1], rows[..., 2, 1], rows[..., -1, 0] = np.nan, np.nan, np.inf


def _data(sampler: Sampler) -> dict[str, Array]:
    if sampler.pattern == "cancelling":
        return {"x": cancelling(sampler, "x", depth_axis(sampler, "x")), "y": sampler.fill("y", np.ones)}
    if sampler.pattern == "tiny":  # so that the products are not tiny
        return {"y": sampler.generic("y", "random") * 4096}
    if sampler.pattern != "specials":
        return {}
    made = {name: sampler.generic(name) for name in ("x", "y")}
    _add_specials(*(np.moveaxis(values, depth_axis(sampler, name), -1) for name, values in made.items()))
    return made


def _sized(m: int, n: int, k: int, **unused: object) -> Case:
    return next(_products(["f32"], [(m, n, k)]))


CATALOGUE["matmul"] = with_quantized("matmul", Suite(_smoke, _standard, _bench, _data), _sized)
CATALOGUE[integer_products.OP] = integer_products.SUITE
