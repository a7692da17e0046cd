"""The product with weights that are quantized block by block, as in language models."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..arithmetic import ceil_div
from ..conventions import Conventions
from ..dtypes import F32_TINY, FLOAT, Array
from ..errors import require
from ..expected import BLOCK, Expected
from ..operator import Arrays, Attribute, Operator, Problem
from ..precision import Precision, precision
from ..rounding import CODE_SLACK, gamma
from ..sums import dot_error, finest_granule, finite_absolute
from ..tensor import Tensor
from ..variance import Sums
from .axes import require_rank, require_shape

SMALLEST_BLOCK = 16


def _unpacked(packed: Array, bits: int) -> Array:
    """The codes along the last axis."""
    if bits == 8:
        return packed
    codes = np.empty((*packed.shape[:-1], 2 * packed.shape[-1]), "u1")
    codes[..., ::2], codes[..., 1::2] = packed & 15, packed >> 4
    return codes


@dataclass(frozen=True)
class _Weights:
    """They stay packed, since a real layer's would not fit in memory as f64."""

    packed: Array
    scales: Array  # `[N, blocks]`, in f64
    zero_points: Array  # `[N, blocks]`
    bits: int
    block: int

    @staticmethod
    def of(p: Problem, x: Arrays) -> "_Weights":
        bits, scales = p.attrs["bits"], x["scales"].astype("f8")
        if "zero_points" in x:
            zero_points = _unpacked(x["zero_points"], bits)[:, : scales.shape[1]].astype("i2")
        else:
            zero_points = np.broadcast_to(np.int16(2 ** (bits - 1)), scales.shape)
        return _Weights(x["weights"], scales, zero_points, bits, p.attrs["block"])

    def real(self, units: slice) -> Array:
        """Some rows, exactly, with their last block whole."""
        scales = self.scales[units, :, None]
        codes = _unpacked(self.packed[units], self.bits).reshape(*scales.shape[:2], self.block)
        values = (codes - self.zero_points[units, :, None]).astype("f8")
        values *= scales
        return values.reshape(len(values), -1)

    def pieces(self, depth: int) -> Iterator[tuple[slice, Array]]:
        step = max(BLOCK // max(depth, 1), 1)
        for start in range(0, len(self.packed), step):
            units = slice(start, start + step)
            yield units, self.real(units)[:, :depth]

    @property
    def uncentered(self) -> Array:
        """For each block, a bound on a code and its zero point together, unsigned or made signed, scaled."""
        return np.asarray(finite_absolute(self.scales) * (2**self.bits + self.zero_points))


def _in_blocks(rows: Array, block: int) -> Array:
    """Zeros fill the last one."""
    count = ceil_div(rows.shape[1], block)
    return np.pad(rows, [(0, 0), (0, count * block - rows.shape[1])]).reshape(len(rows), count, block)


class _Product(NamedTuple):
    """Each is `[M, N]`."""

    exact: Array
    error: Array
    unspecified: Array


def _dots(rows: Array, spread: Array, weights: _Weights) -> tuple[Array, Array]:
    """`rows` times the weights, and `spread` times their absolute values."""
    total, magnitude = (np.empty((len(each), len(weights.packed))) for each in (rows, spread))
    for units, values in weights.pieces(rows.shape[1]):
        total[:, units] = rows @ values.T
        magnitude[:, units] = spread @ np.abs(values, out=values).T
    return total, magnitude


def _product(rows: Array, weights: _Weights, conventions: Conventions) -> _Product:
    depth, blocks, held = rows.shape[1], weights.scales.shape[1], precision()
    absolute, uncentered = finite_absolute(rows), weights.uncentered
    total, magnitude = _dots(rows, absolute, weights)
    finest_input = finest_granule(absolute, 1)
    finest = finest_input * finest_granule(finite_absolute(weights.scales), 1).T
    error = dot_error(depth + 2, magnitude, finest)  # a weight, or a block's sum, is rounded when scaled

    # A kernel may multiply by the bare codes, and take off the zero point times each block's sum of inputs.
    # Those terms are larger, but each passes only through one block's sum and the sum of the blocks.
    block_sums = _in_blocks(absolute, weights.block).sum(2)
    bare = block_sums @ uncentered.T
    is_exact = bare <= finest * 2.0**held.bits
    error += np.where(is_exact, 0, gamma(min(weights.block, depth) + 2 * blocks + 2) * bare)
    most_codes = 2 * 2**weights.bits
    if conventions.flush_subnormals:  # what is flushed may still have to meet a code or a scale
        lost = F32_TINY * weights.block * (uncentered + most_codes).sum(1)
        error += np.where(np.minimum(finest, finest_input) < F32_TINY, lost, 0)

    unscaled_overflows = block_sums.max(1, keepdims=True, initial=0) * most_codes > held.largest
    weights_overflow = (
        ~np.isfinite(weights.scales) | (uncentered > min(held.largest, held.largest_product))
    ).any(1)
    return _Product(total, error, (bare + error > held.largest) | unscaled_overflows | weights_overflow)


def _from_8_bits(rows: Array, weights: _Weights, conventions: Conventions, scale_type: str) -> _Product:
    """The codes come from the f32 scale, which is then stored as `scale_type`."""
    blocks = _in_blocks(rows, weights.block)
    scales = (np.abs(blocks).max(2, keepdims=True) / 127).astype("f4")
    stored = scales.astype(scale_type).astype("f8")
    spoilt = ~np.isfinite(stored) | ((scales < F32_TINY) & blocks.any(2, keepdims=True))
    steps = np.where(spoilt | (scales == 0), 0, blocks / scales)
    low, high = (np.rint(steps + slack) * np.where(spoilt, 0, stored) for slack in (-CODE_SLACK, CODE_SLACK))
    middle = (low + high) / 2
    # Either code near a tie, and the roundings of the scale and of the product of two scales.
    doubt = (high - low) / 2 + gamma(4) * np.abs(middle)
    middle, doubt = (each.reshape(len(rows), -1)[:, : rows.shape[1]] for each in (middle, doubt))
    total, error, unspecified = _product(middle, weights, conventions)
    error += _dots(doubt[:0], doubt, weights)[1]
    error += gamma(4) * _in_blocks(np.abs(middle), weights.block).sum(2) @ weights.uncentered.T
    return _Product(total, error, unspecified | spoilt.any(1))


def _accepted(product: _Product, dtype: str) -> Expected:
    return Expected.around(product.exact, product.error, dtype).unless(product.unspecified)


class MatmulBlocks(Operator):
    """`input` `[..., K]` times the transposed weights `[N, K]`, as ONNX Runtime's `MatMulNBits`. A weight is
    `(code - zero_point) * scale`, and each `block` of a row has a scale and a zero point of its own. `bits`
    is 4 or 8, `block` is a power of two from 16, and `blocks` is `K / block`, rounded up.

    `weights` `[N, blocks * block * bits / 8]` holds the codes, the low nibble first; those past K are
    ignored. `scales` is `[N, blocks]`. `zero_points` `[N, ceil(blocks * bits / 8)]` is packed like the codes,
    and without it each is `2^(bits - 1)`. An infinite input may give NaN, and the outputs of a row with a
    scale that is not finite are unspecified."""

    name = "matmul_blocks"
    family = "blocks"
    revision = 2
    inputs = {"input": FLOAT, "weights": ("u8",), "scales": FLOAT, "zero_points": ("u8",)}
    optional_inputs = ("zero_points",)
    constant_inputs = ("weights", "scales", "zero_points")
    attrs = {"bits": Attribute(int, 4), "block": Attribute(int, 32)}

    def derived_shapes(self, p: Problem) -> dict[str, tuple[int, ...]]:
        bits, block = p.attrs["bits"], p.attrs["block"]
        require(bits in (4, 8), "bits must be 4 or 8")
        require(block >= SMALLEST_BLOCK and block.bit_count() == 1, "block must be a power of two from 16")
        require(p["input"].rank >= 1, "input must have rank 1 or more")
        require_rank("weights", p["weights"], 2)
        units, blocks = p["weights"].shape[0], ceil_div(p["input"].width, block)
        widths = {
            "weights": blocks * block * bits // 8,
            "scales": blocks,
            "zero_points": ceil_div(blocks * bits, 8),
        }
        return {name: (units, width) for name, width in widths.items() if name in p.inputs}

    def infer(self, p: Problem) -> Tensor:
        for name, shape in self.derived_shapes(p).items():
            require_shape(name, p[name], *shape)
        return p["input"].like((*p["input"].shape[:-1], p["weights"].shape[0]))

    def golden(self, p: Problem, x: Arrays, conventions: Conventions) -> Expected:
        output, depth = p["output"], p["input"].width
        if not output.size or not depth:
            return Expected.around(np.zeros(output.shape), 0, output.dtype)
        rows, weights = x["input"].astype("f8").reshape(-1, depth), _Weights.of(p, x)
        product = _product(rows, weights, conventions)
        expected = _accepted(product, output.dtype)
        if (infinite := np.isinf(product.exact)).any():  # less the zero point's infinite share
            as_nan = np.where(infinite, np.nan, product.exact)
            expected = replace(expected, also=(Expected.around(as_nan, 0, output.dtype),))
        if conventions.input_in_8_bits:
            in_f32, in_f16 = (_from_8_bits(rows, weights, conventions, each) for each in ("f4", "f2"))
            # A scale that overflows f16 is no excuse, or large inputs would never be checked.
            exact, error, _ = np.where(in_f16.unspecified, in_f32, in_f16)
            in_f16 = _Product(exact, error, in_f32.unspecified)
            rounded = [_accepted(each, output.dtype) for each in (in_f32, in_f16)]
            return replace(expected, also=(*expected.also, *rounded)).unless(in_f32.unspecified)

        if precision() != Precision():  # the limit for narrow types needs the terms themselves
            return expected

        def scaled_inputs(positions: Array) -> Array:
            """These stand for the terms, since equal inputs round alike in a block's sum of inputs."""
            row, unit = np.divmod(positions, output.width)
            return np.asarray(rows[row] * weights.scales[unit].repeat(weights.block, 1)[:, :depth])

        return Sums(product.exact, product.error * ~product.unspecified, depth, scaled_inputs).limit(expected)

    def operands(self, p: Problem, x: Arrays, index: tuple[int, ...]) -> dict[str, Array]:
        *row, unit = index
        return {name: values[tuple(row) if name == "input" else unit] for name, values in x.items()}

    def reference_bytes(self, p: Problem) -> int:
        return 48 * (p["input"].size + p["scales"].size + p["output"].size + BLOCK)

    def operations(self, p: Problem) -> int:
        return 2 * p["output"].size * p["input"].width


OPERATORS = (MatmulBlocks(),)
