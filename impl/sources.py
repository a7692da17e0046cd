"""Fingerprints of kernel sources, and the folders that are named by them."""

import hashlib
from functools import cache
from pathlib import Path

import platformdirs

from opconform.reference import arithmetic, dtypes


def kernel_sources(backend: str) -> list[Path]:
    """Every file that has a say in the code of the backend in this folder of `impl`."""
    here = Path(__file__).parent
    own = [path for folder in (backend, "lowering") for path in sorted((here / folder).rglob("*"))]
    shared = [Path(dtypes.__file__), Path(arithmetic.__file__)]
    return [path for path in own if path.suffix in (".py", ".cl")] + shared


@cache
def source_hash(backend: str) -> str:
    digest = hashlib.sha256()
    for path in kernel_sources(backend):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def cache_folder(*parts: str) -> Path:
    folder = platformdirs.user_cache_path("opconform").joinpath(*parts)
    folder.mkdir(parents=True, exist_ok=True)
    return folder
