"""Special cases of the primitives, which have kernels of their own in OpenCL, and when a step is one."""

from collections.abc import Mapping
from typing import ClassVar

from msgspec import structs

from ..lowering.ir.fused import Attend, NormalizeColumns, NormalizeRows
from ..lowering.ir.loop import Loop, flatten, recast
from ..lowering.ir.pixels import Blend
from ..lowering.ir.primitives import (
    FEW_ROWS,
    Copy,
    Gather,
    MatMul,
    OuterProducts,
    ReduceColumns,
    Step,
    TopK,
    Transpose,
)
from ..lowering.ir.sliding import Convolve, ConvolveBytes
from ..lowering.ir.view import View
from .depthwise import in_tiles
from .short_rows import in_batches

THINNEST_SQUARE = 8  # a transposition of fewer rows or columns would leave most of each square empty
FEWEST_INTERLEAVED = 128  # rows; with fewer, most of a work-group would be idle
FEW_COLUMNS = 1 << 19  # which do not fill a GPU with one work-item each
SHALLOW = 8  # levels, which one work-item reduces as fast as several
MOST_BLENDED_ROWS = 8  # for one work-item
BLENDED_ELEMENTS = 1 << 20  # that the work-items of a blend should take at once


class MatVec(MatMul, frozen=True):
    """A product of so few rows that tiles would be mostly empty."""

    name = "matvec"
    parameter_types = {"low": "f32", "high": "f32"}
    along_depth = True
    keeps_axes = False


class VecMat(OuterProducts, frozen=True):
    """As `MatVec`, for weights that are contiguous along the columns."""

    name = "vecmat"


class MatVecBytes(ConvolveBytes, frozen=True):
    """As `MatVec`, for a convolution of bytes."""

    name = "matvec_bytes"


class ConvolveAlone(Convolve, frozen=True):
    """For a device with too few work-items, or too little local memory, for any tile."""

    name = "convolve_alone"


class ConvolveBytesAlone(ConvolveBytes, frozen=True):
    name = "convolve_bytes_alone"


class TopKNarrow(TopK, frozen=True):
    """Without 64-bit keys."""

    name = "top_k_narrow"


class Interleave(Transpose, frozen=True):
    """A transposition into so few columns that squares would be mostly empty."""

    name = "interleave"


class NormalizeShort(NormalizeRows, frozen=True):
    """Rows that are short enough to stay in the registers of a GPU's work-group."""

    name = "normalize_short"
    longest: ClassVar[int] = 32768


class SharedColumns(ReduceColumns, frozen=True):
    """Columns so few that a GPU has several work-items for each."""

    name = "shared_columns"


class NormalizeSharedColumns(NormalizeColumns, frozen=True):
    """As `SharedColumns`, for a norm. Each sharer's sum is one chain of additions."""

    name = "normalize_shared_columns"
    holds: ClassVar[bool] = False


class NormalizeShortColumns(NormalizeSharedColumns, frozen=True):
    """Columns that are short enough to stay in the registers of their sharers."""

    name = "normalize_short_columns"
    holds = True
    longest: ClassVar[int] = 4096


class Copies(Copy, frozen=True):
    """One of several that share a launch."""

    name = "copies"
    most: ClassVar[int] = 9


class BlendDown(Blend, frozen=True):
    """The depth is a run of the output's rows."""

    writes_depth = True


class AttendInPieces(Attend, frozen=True):
    """For matrix units. `pieces` work-groups share the keys, and meet in two buffers of the kernel's own."""

    partials: View
    arrivals: View
    pieces: int
    own_bytes: Mapping[str, int]  # by buffer; they start as zeros

    other_outputs = ("partials", "arrivals")
    parameter_types = Attend.parameter_types | {"pieces": "s32"}


def _in_runs_of_rows(step: Blend) -> Loop:
    """A work-item takes several rows of a large image, if their number divides the height."""
    height = step.output.shape[1]
    most = min(max(step.output.size // BLENDED_ELEMENTS, 1), MOST_BLENDED_ROWS)
    run = max(rows for rows in range(1, most + 1) if height % rows == 0)
    runs = step.with_views(lambda view: view.unfold(1, height // run, run).to_end(2))
    # The source keeps its pixels as the depth, since their stride decides whether vectors are aligned.
    return flatten(BlendDown(*structs.astuple(structs.replace(runs, source=runs.source.first(5)))))


def _for_work_groups(loop: Loop) -> type[Step] | None:
    """A GPU's own kernel for the step, if it has one."""
    match loop.step:
        case NormalizeRows() if loop.depth <= NormalizeShort.longest:
            return NormalizeShort
        case NormalizeColumns() if loop.depth <= NormalizeShortColumns.longest:
            return NormalizeShortColumns
        case NormalizeColumns():
            return NormalizeSharedColumns
        case ReduceColumns() if loop.depth > SHALLOW and loop.step.output.size < FEW_COLUMNS:
            return SharedColumns
    return None


def specialized(loop: Loop, gpu: bool) -> Loop:
    """As the primitive that suits its shape, which may be its own."""
    if gpu and (primitive := _for_work_groups(loop)):
        return recast(loop, primitive)
    if gpu and (tiled := in_tiles(loop)):
        return tiled
    if gpu and isinstance(loop.step, Copy | Gather):
        return in_batches(loop)
    if isinstance(loop.step, Blend):
        return _in_runs_of_rows(loop.step)
    if isinstance(loop.step, MatMul) and loop.step.rows <= FEW_ROWS:
        return recast(loop, VecMat if isinstance(loop.step, OuterProducts) else MatVec)
    if isinstance(loop.step, ConvolveBytes) and loop.step.rows <= FEW_ROWS:
        return recast(loop, MatVecBytes)
    if isinstance(loop.step, Transpose) and min(loop.step.rows, loop.step.columns) < THINNEST_SQUARE:
        return recast(loop, Interleave if loop.step.rows >= FEWEST_INTERLEAVED else Copy)
    return loop
