"""The product with weights that are quantized by block. They are reordered once, and stay packed."""

import math

from opconform.reference.arithmetic import ceil_div, round_up

from ..ir.blocks import RUN, STRIP, BlockProducts, InterleavedBlocks
from ..ir.decoding import Decoding
from ..ir.program import Lowering, Program
from ..ir.view import View
from ..transposition import transposing_copy
from .conversions import cast

WORD = 4  # bytes
SOURCE_ALIGNMENT = 16  # bytes, for a GPU's vectors
HEIGHTS = (1, 4, 8)


def _as_rows(view: View) -> View:
    """Only rows are padded, so the outer axes always follow each other evenly."""
    stride = view.strides[-2] if view.rank > 1 else 0
    return view._replace(shape=(math.prod(view.shape[:-1]), view.shape[-1]), strides=(stride, view.itemsize))


def _source(p: Program) -> View:
    """Aligned rows, with zeros up to a whole run. A GPU widens a single one as it goes."""
    rows = _as_rows(p["input"])
    count, depth = rows.shape
    is_aligned = rows.offset % SOURCE_ALIGNMENT == rows.strides[0] % SOURCE_ALIGNMENT == 0
    takes_dtype = rows.dtype == "f32" or (count == 1 and p.device.gpu)
    if takes_dtype and is_aligned and depth % RUN == 0:
        return rows
    staged = p.temporary("f32", (count, round_up(depth, RUN)))
    if depth % RUN:
        p.copy(staged.part(1, depth, -depth % RUN), p.zeros("f32", ()))
    if rows.dtype == "f32":
        p.copy(staged.part(1, 0, depth), rows)
    else:
        p.map(cast, staged.part(1, 0, depth), rows)
    return staged


def _reorder(p: Program, target: View, source: View) -> None:
    if any(place % source.itemsize for place in (source.offset, *source.strides)):  # words, byte by byte
        target, source = (
            view._replace(dtype="u8", shape=(*view.shape, WORD), strides=(*view.strides, 1))
            for view in (target, source)
        )
    transposing_copy(p, target, source)


def _in_strips(p: Program, matrix: View) -> View:
    """The same `[N, entries]`, with each entry of a strip of rows side by side. Zeros fill the last strip."""
    units, entries = matrix.shape
    whole, rest = divmod(units, STRIP)
    strips = p.packed(matrix.dtype, (ceil_div(units, STRIP), entries, STRIP)).permute(0, 2, 1)
    _reorder(p, strips.part(0, 0, whole), matrix.unfold(0, whole, STRIP))
    if rest:
        last = strips.restride(0, whole)
        _reorder(p, last.part(0, 0, rest), matrix.part(0, whole * STRIP, rest))
        p.copy(last.part(0, rest, STRIP - rest), p.zeros(matrix.dtype, ()))
    itemsize = matrix.itemsize
    return strips._replace(shape=matrix.shape, strides=(entries * itemsize, STRIP * itemsize))


def _interleaved(p: Program, matrix: View, parts: int, length: int) -> View:
    """As `_in_strips`, but in the order of `InterleavedBlocks`. A run has `parts` of `length` entries."""
    units, entries = matrix.shape
    whole, rest = divmod(units, STRIP)
    runs = entries // (parts * length)
    strips = p.packed(matrix.dtype, (ceil_div(units, STRIP), runs, length, STRIP // 4, parts, 4))

    def fill(first: int, count: int, rows: View) -> None:
        source = rows.unfold(1, runs, parts, length).unfold(0, count, STRIP // 4, 4)
        _reorder(p, strips.part(0, first, count), source.permute(0, 3, 5, 1, 4, 2))

    fill(0, whole, matrix)
    if rest:
        last = p.packed(matrix.dtype, (STRIP, entries))
        _reorder(p, last.part(0, 0, rest), matrix.part(0, whole * STRIP, rest))
        p.copy(last.part(0, rest, STRIP - rest), p.zeros(matrix.dtype, ()))
        fill(whole, 1, last)
    return strips._replace(shape=matrix.shape, strides=(entries * matrix.itemsize, STRIP * matrix.itemsize))


def _suits_matrix_units(p: Program, decoding: Decoding) -> bool:
    block, depth = p.attrs["block"], p["input"].shape[-1]
    has_runs = block >= InterleavedBlocks.span and depth % InterleavedBlocks.run == 0
    return "u8" in p.device.matrix_dtypes and decoding == Decoding(bits=4, height=1) and has_runs


def _as_words(view: View) -> View:
    units, length = view.shape
    return view._replace(dtype="u32", shape=(units, length // WORD), strides=(view.strides[0], WORD))


def matmul_blocks(p: Program) -> None:
    output = _as_rows(p["output"])
    if not output.size or not p["input"].size:
        p.copy(output, p.zeros(output.dtype, ()))
        return
    rows, units = output.shape
    zero_points = (
        _in_strips(p, p["zero_points"]).insert(0, rows) if "zero_points" in p.problem.inputs else None
    )
    decoding = Decoding(p.attrs["bits"], next((n for n in HEIGHTS if n >= rows), HEIGHTS[-1]))
    words, block = _as_words(p["weights"]), p.attrs["block"]
    primitive = InterleavedBlocks if _suits_matrix_units(p, decoding) else BlockProducts
    if primitive is InterleavedBlocks:
        span, run = InterleavedBlocks.span, InterleavedBlocks.run
        weights = _interleaved(p, words, run // span, span // decoding.per_word)
        scales = _interleaved(p, p["scales"], max(run // block, 1), 1)
    else:
        weights, scales = _in_strips(p, words), _in_strips(p, p["scales"])
    operands = _source(p).insert(1, units), weights.insert(0, rows), scales.insert(0, rows), zero_points
    p.add(primitive(output, *operands, decoding, block))


LOWERINGS: dict[str, Lowering] = {"matmul_blocks": matmul_blocks}
