"""Keeps on disk what numba compiles, which is the scheduler."""

import pickletools
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba

from ..sources import cache_folder
from .compiler import SOURCE_HASH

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


def inner(function: Function) -> Function:
    """For what only cached functions call. It is kept as a part of them, and needs no entry from Python."""
    decorate = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
    compiled: Function = decorate(function)
    return compiled
