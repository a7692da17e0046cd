"""The tile kernels by name, and the cache of what numba compiles."""

import pickletools
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numba

from ..sources import cache_folder, source_hash
from .emit.tile import Tile
from .kernels import (
    attention,
    block_digits,
    block_panels,
    blocks,
    byte_products,
    dense_convolution,
    depthwise,
    elementwise,
    movement,
    normalization,
    panels,
    pixels,
    probes,
    products,
    reductions,
    rotation,
    transposition,
)

# One for each primitive, under its name, and some that only this backend has.
TILE_KERNELS: dict[str, Callable[[Tile], None]] = {
    "copy": movement.copy,
    "transpose": transposition.transpose,
    "gather": movement.gather,
    "search": movement.search,
    "map": elementwise.map_rows,
    "rows": reductions.rows,
    "columns": reductions.columns,
    "top_k": reductions.top_k,
    "convolve": dense_convolution.convolve,
    "depthwise": depthwise.depthwise,
    **{f"depthwise{width}": partial(depthwise.depthwise, width=width) for width in depthwise.UNROLLED_WIDTHS},
    "convolve_bytes": byte_products.convolve_bytes,
    "depthwise_bytes": depthwise.depthwise,
    "matmul": products.matmul,
    "matvec": products.matvec,
    "streams": products.matvec_by_streams,
    "column": products.matrix_by_column,
    "panels": panels.matmul_by_panels,
    "outer": panels.outer_by_panels,
    "panel_products": panels.panel_products,
    "vecmat": products.vecmat,
    "few_rows": products.few_rows_by_matrix,
    "blocks": blocks.block_products,
    "block_panels": block_panels.blocks_by_panels,
    "digits16": partial(block_digits.row_by_digits, span=16),
    "digits32": partial(block_digits.row_by_digits, span=32),
    "fold": products.fold,
    "normalize_rows": normalization.normalize_rows,
    "normalize_columns": normalization.normalize_columns,
    "rotate_pairs": rotation.rotate_pairs,
    "attend": attention.attend,
    "attend_few": attention.attend_few,
    "attend_one": attention.attend_one,
    "pool": pixels.pool,
    "blend": pixels.blend,
    **probes.PROBES,
}
SOURCE_HASH = source_hash("neon")
Function = TypeVar("Function", bound=Callable[..., Any])


def _is_intact(file: Path) -> bool:
    """numba's index files hold two pickles, and its data files one. Nothing in them is run here."""
    pickles = 2 if file.suffix == ".nbi" else 1
    try:
        with file.open("rb") as stream:
            for _ in range(pickles):
                list(pickletools.genops(stream))
    except (OSError, ValueError):
        return False
    return True


def cached(decorator: Callable[..., Any], *arguments: Any, **options: Any) -> Callable[[Function], Any]:
    """A numba decorator whose cache is named by all kernel sources: numba itself looks only at one file."""
    compile_now = decorator(*arguments, cache=True, error_model="numpy", **options)

    def decorate(function: Function) -> Any:
        folder, usual = cache_folder("numba", SOURCE_HASH), numba.config.CACHE_DIR
        numba.config.CACHE_DIR = str(folder)
        try:
            return compile_now(function)
        except Exception:
            # A power cut or a full disk may have spoilt the cache. A real error is raised again.
            for file in folder.rglob("*.nb[ic]"):
                if not _is_intact(file):
                    file.unlink(missing_ok=True)
            return compile_now(function)
        finally:
            numba.config.CACHE_DIR = usual

    return decorate
