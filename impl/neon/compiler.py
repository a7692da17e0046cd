"""Compiles tile kernels with numba, and keeps them on disk."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import numba
from numba import types
from numba.extending import intrinsic

from ..lowering.loop import MAX_OPERANDS
from ..sources import cache_folder, source_hash
from . import elementwise, movement, panels, probes, products, reductions
from .tile import Tile, Variant
from .vector import BUILDER, Value

PRIMITIVES: dict[str, Callable[[Tile], None]] = {
    "copy": movement.copy,
    "gather": movement.gather,
    "search": movement.search,
    "map": elementwise.map_rows,
    "rows": reductions.rows,
    "columns": reductions.columns,
    "top_k": reductions.top_k,
    "matmul": products.matmul,
    "panels": panels.matmul_by_panels,
    "fold": products.fold,
    "probe": probes.probe,
}
SOURCE_HASH = source_hash("neon", "lowering")
_SIGNATURE = types.void(*[types.int64] * (3 + MAX_OPERANDS))  # frame, rows, columns, addresses
Function = TypeVar("Function", bound=Callable[..., Any])


def cached(decorator: Callable[..., Any], *arguments: Any, **options: Any) -> Callable[[Function], Any]:
    """A numba decorator whose cache is named by all kernel sources: numba itself looks only at one file."""

    def decorate(function: Function) -> Any:
        usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(cache_folder("numba", SOURCE_HASH))
        try:
            return decorator(*arguments, cache=True, error_model="numpy", **options)(function)
        finally:
            numba.config.CACHE_DIR = usual

    return decorate


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def _emit(typing_context: Any, name: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        BUILDER.set(builder)
        variant = Variant.named(name.literal_value)
        unpacked = [Value(builder.extract_value(values[1], i), "s64") for i in range(len(arguments))]
        PRIMITIVES[variant.primitive](Tile(variant, *unpacked))
        return context.get_dummy_value()

    return types.void(name, arguments), generate


def tile_function(variant: Variant) -> Callable[..., None]:
    # numba can cache a closure only if it holds plain data, and tells closures apart by name.
    name = variant.name

    def tile(frame: int, rows: int, columns: int, a: int, b: int, c: int, d: int, e: int) -> None:
        _emit(name, (frame, rows, columns, a, b, c, d, e))

    tile.__qualname__ = name.replace("-", "_")
    return tile


@cache
def compiled(variant: Variant) -> Any:
    return cached(numba.cfunc, _SIGNATURE)(tile_function(variant))
