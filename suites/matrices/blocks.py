"""Cases of matmul_blocks."""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from opconform.reference.arithmetic import ceil_div
from opconform.reference.dtypes import FLOAT, Array, float_info

from ..case import Case
from ..matrix import Shape, invalid, matrix
from ..sampler import Sampler
from ..suite import CATALOGUE, Suite
from .sizes import LANDMARKS, LONG_ROW, TAIL_LENGTHS, cancelling, every_layout, named

OP = "matmul_blocks"
BITS = (4, 8)
BLOCK_SIZES = (16, 32, 64, 128, 256)
Size = tuple[int | Shape, int, int]  # M or the input's outer axes, then N and K


class Format(NamedTuple):
    bits: int = 4
    block: int = 32
    zero_points: bool = False

    def operands(self, size: Size) -> tuple[list[Shape | None], dict[str, int]]:
        """The inputs' shapes, and the attributes."""
        m, n, k = size
        blocks = ceil_div(k, self.block)
        shapes = [
            (m, k) if isinstance(m, int) else (*m, k),
            (n, blocks * self.block * self.bits // 8),
            (n, blocks),
            (n, ceil_div(blocks * self.bits, 8)) if self.zero_points else None,
        ]
        return shapes, {"bits": self.bits, "block": self.block}


def _formats(bits: Iterable[int] = BITS, blocks: Iterable[int] = (32,)) -> list[Format]:
    """A plug-in's kernel may get only the cases with zero points, or only those without."""
    return [Format(*each) for each in product(bits, blocks, (False, True))]


_USUAL = _formats(bits=[4])


def _products(
    dtypes: Iterable[str],
    sizes: Iterable[Size],
    formats: Iterable[Format] = _USUAL,
    layouts: Iterable[str] = ("dense",),
    data: Iterable[str] = ("exact",),
) -> Iterator[Case]:
    for size, each in product(sizes, formats):
        shapes, attrs = each.operands(size)
        yield from matrix(OP, dtypes, [shapes], [attrs], layouts, data)


_METHODS = ((1, 35, 96), (13, 19, 160))  # kernels have one for a single row, and another for more
# N and K of SmolLM2-135M's layers, and of the widest in Llama 3 with 8 and with 70 billion weights.
_SMOLLM2 = ((192, 576), (576, 576), (1536, 576), (576, 1536))
_LLAMA_8B = ((14336, 4096), (4096, 14336))
_LLAMA_70B = ((28672, 8192), (8192, 28672))


def _smoke() -> Iterator[Case]:
    yield from _products(["f32"], [(1, 64, 128), (9, 40, 96)], _USUAL[::-1], data=["random"])
    yield from _products(["f32"], [(1, 3, 2080)], [Format()], data=["random"])  # a GPU's loop repeats
    yield from _products(["f32"], [(3, 35, 75)], [Format(4, 16, True)], ["padded"], ["random"])
    yield from _products(["f16"], [(1, 19, 150)], _formats([8], [64]), ["padded"], ["random"])


def _extents(wide: bool) -> Iterator[Case]:
    for n in TAIL_LENGTHS:
        # The columns have a tail with whole blocks, which some kernels require; then the depth has one.
        yield from _products(FLOAT, [(1 + n % 3, n, 64)], _formats() if wide else _USUAL)
        yield from _products(FLOAT, [(1 + n % 2, 8, 64 + n - n % 2 * 16)], _formats() if wide else _USUAL[:1])
        yield from _products(["f32"], [(2 - n % 2, 8, 64 + n)], _formats()[1:])
    # Repacking interleaves 4, 8, 16 or 32 rows of the weights, and of the input too.
    yield from _products(["f32"], [(m, n, 64) for m in (1, 4, 16) for n in (2, 3, 4, 6, 8, 12, 40, 48)])
    yield from _products(["f32"], [(m, 16, 64) for m in range(2, 18)])
    yield from _products(FLOAT, [(m, n, 32) for m, n in LANDMARKS])
    yield from _products(["f32"], [(1, 65537, 32), (65537, 1, 32), (1, 3, 65536 + 96), (2, 2, 32768 + 32)])
    outer = [(), (1, 1), (2, 3), (2, 1, 3), (2, 1, 2, 1, 2)]
    yield from _products(["f32"], [(m, 5, 64) for m in outer], layouts=["dense", "padded"])
    yield from _products(["f32"], [(0, 3, 32), (3, 0, 32), (1, 3, 0), (5, 35, 0)])


def _blocks(wide: bool) -> Iterator[Case]:
    for each in _formats(blocks=(*BLOCK_SIZES, 512, 1024) if wide else BLOCK_SIZES):
        # An odd count leaves half of a row's last byte of zero points spare.
        whole = [count * each.block for count in (range(1, 18) if wide else (1, 2, 3))]
        ragged = [1, 2 * each.block + 1, 2 * each.block - 1]
        yield from _products(["f32"], [(1 + k % 3, 9, k) for k in whole + ragged], [each])
    yield from _products(["f32"], [(1, 8, 32 * count) for count in range(4, 18)])  # every unrolled iteration
    yield from _products(["f32"], [(2, 5, 1100)], _formats(blocks=[512]))
    yield from _products(["f32"], [(1, 5, 8192), (5, 3, 4000)], _formats([4], [8192]))  # a scale for each row


def _values(wide: bool) -> Iterator[Case]:
    yield from _products(FLOAT, _METHODS[1:], layouts=every_layout(wide), data=["random"])
    patterns = ["specials", "tiny", "high", "few", "sparse", "binades"]
    yield from _products(FLOAT, _METHODS, _formats() if wide else _USUAL[:1], data=patterns)
    yield from _products(FLOAT, _METHODS[1:], _formats()[1:], data=["specials", "tiny", "few"])
    # A single long row repays being turned into integers.
    yield from _products(FLOAT if wide else ["f32"], [(1, 35, 560)], _formats([4], (16, 32)), data=patterns)
    # On matrix units, in several rounds of a small work-group and of a large one.
    long_rows = [(1, 35, 1184), (1, 19, 4256)]
    yield from _products(["f16", "bf16"], long_rows, _formats([4], (32, 128)), data=[*patterns, "random"])
    yield from _products(["f32"], [(1, 67, 513)], _formats([4], BLOCK_SIZES), ["padded"], ["random"])
    yield from _products(FLOAT, [(3, 19, LONG_ROW + 12)], data=["random", "cancelling", "sparse"])
    yield from _products(["f32"], [(17, 8, 2080)], _formats())
    yield from _products(FLOAT, [(263, 75, 1056)], _USUAL[1:])  # several slabs each way
    # So wide that each work-group of a large GPU takes several strips.
    yield from _products(["f32"], [(1, 8500, 1408)], [Format(4, 64, True)], data=["random"])
    yield from _products(["f32"], [(1, 2, 2**18)], data=["tenths"])
    # Enough long sums for the limit on their errors together.
    yield from _products(["f32"], [(32, 40, 768), (1, 1100, 576)], _formats(), data=["random"])


def _invalid() -> Iterator[Case]:
    valid = {"input": ("f32", (2, 96)), "weights": ("u8", (4, 48)), "scales": ("f32", (4, 3))}

    def broken(why: str, attrs: dict[str, int] | None = None, **tensors: tuple[str, Shape]) -> Case:
        return invalid(OP, why, attrs, **(valid | tensors))

    # Each is right but for its one rule.
    yield broken("bits-2", {"bits": 2}, weights=("u8", (4, 24)))
    yield broken("block-8", {"block": 8}, scales=("f32", (4, 12)))
    yield broken("block-48", {"block": 48}, scales=("f32", (4, 2)))
    yield broken("block-0", {"block": 0})
    yield broken("rank-0", input=("f32", ()))
    yield broken("weights-unpacked", weights=("u8", (4, 96)))
    yield broken("weights-rank-3", weights=("u8", (4, 3, 16)))
    yield broken("weights-signed", weights=("s8", (4, 48)))
    yield broken("last-block-cut-short", input=("f32", (2, 70)), weights=("u8", (4, 35)))
    yield broken("scales-transposed", scales=("f32", (3, 4)))
    yield broken("dtypes-differ", scales=("f16", (4, 3)))
    yield broken("zero-points-unpacked", zero_points=("u8", (4, 3)))
    yield broken("zero-points-rounded-down", zero_points=("u8", (4, 1)))


def _standard(wide: bool) -> Iterator[Case]:
    yield from _extents(wide)
    yield from _blocks(wide)
    yield from _values(wide)
    layers = [((1, m), *layer) for m in ((1, 128) if wide else (1,)) for layer in _SMOLLM2]
    yield from _products(FLOAT if wide else ["f32"], [*layers, ((1, 128), *_SMOLLM2[0])], data=["random"])
    yield from _invalid()


def _bench() -> Iterator[Case]:
    def timed(kind: str, dtype: str, sizes: Iterable[Size], formats: Iterable[Format]) -> Iterator[Case]:
        return named(kind, _products([dtype], sizes, formats, data=["random"]))

    plain, step = [Format()], (1, *_LLAMA_70B[0])
    yield from timed("large", "f32", [(1, *layer) for layer in _LLAMA_70B] + [(128, 4096, 4096)], plain)
    yield from timed("large", "f16", [step], [Format(4, 128, True)])
    yield from timed("large", "f32", [(1, *_LLAMA_8B[0])], [Format(bits=8)])
    yield from timed("layer", "f32", [(1, *layer) for layer in _LLAMA_8B], plain)
    yield from timed("layer", "f32", [(m, *layer) for m in (1, 128) for layer in _SMOLLM2[2:]], plain)


def _scales(sampler: Sampler) -> Array:
    """Finite, of both signs as in ggml, and so small that results fit f16."""
    draws, pattern = sampler.draws, sampler.pattern
    unit: float = 2.0 ** (-2 - sampler.problem.attrs["bits"])

    def make(count: int) -> Array:
        if pattern in ("cancelling", "tenths"):
            return np.full(count, unit)
        if pattern == "exact":
            return np.asarray(draws.integers(count, 1, 4) * draws.signs(count) * unit)
        if pattern == "sparse":  # of 13 bits; the sum of so few terms is still exact, so a narrower one shows
            return np.asarray(draws.integers(count, 2**12, 2**13) * unit / 2**12)
        scales = draws.uniform(count, 0.5, 2) * draws.signs(count) * unit
        if pattern == "binades":  # down to the subnormals of f16, and to the zero of a dead block
            return np.asarray(np.ldexp(scales, draws.integers(count, -14, 4)) * draws.chance(count, 0.9))
        return np.asarray(scales * {"tiny": 2**12, "high": 2**-4}.get(pattern, 1))

    scales = sampler.fill("scales", make)
    if pattern == "binades":  # a whole row, or larger ones would hide them
        scales[:1] = float(float_info(scales.dtype).tiny) * 0.75
    return scales


def _input(sampler: Sampler) -> Array:
    draws, depth = sampler.draws, sampler.problem["input"].width
    if sampler.pattern == "cancelling":
        return cancelling(sampler, "input", -1)
    if sampler.pattern == "sparse":
        return sampler.fill("input", lambda count: draws.signs(count) * draws.chance(count, 3 / depth))
    rows = sampler.generic("input")
    if sampler.pattern == "specials" and len(rows) > 6:  # at both ends of the depth, where a kernel pads it
        rows[0, -1], rows[1, 1], rows[3, -1], rows[-1, 0] = np.nan, np.nan, -np.inf, np.inf
    elif sampler.pattern == "specials" and sampler.launch:  # it hides all other results
        rows[0, -1] = np.nan
    elif sampler.pattern == "binades" and len(rows) > 1:  # so large that subnormal scales give normal results
        rows[-1] = 64 * draws.signs(depth)
    return rows


def _codes(sampler: Sampler, name: str) -> Array:
    if sampler.pattern in ("cancelling", "tenths"):
        return sampler.fill(name, lambda count: np.full(count, 0xEE if name == "weights" else 0x33))
    if sampler.pattern == "few":  # the ends of the range in each nibble, and the middle
        ends = np.array([0x00, 0x0F, 0xF0, 0xFF, 0x80, 0x88, 0x7F])
        return sampler.fill(name, lambda count: sampler.draws.choice(count, ends))
    return sampler.generic(name, "random")


def _data(sampler: Sampler) -> dict[str, Array]:
    codes: dict[str, Array] = {
        name: _codes(sampler, name) for name in ("weights", "zero_points") if name in sampler.problem.inputs
    }
    return {"input": _input(sampler), "scales": _scales(sampler), **codes}


CATALOGUE[OP] = Suite(_smoke, _standard, _bench, _data)
