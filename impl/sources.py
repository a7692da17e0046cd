"""Fingerprints of kernel sources, and the folders that are named by them."""

import hashlib
from functools import cache
from pathlib import Path

import platformdirs


@cache
def source_hash(*folders: str) -> str:
    """Changes with any edit to the kernels in these folders of `impl`."""
    digest = hashlib.sha256()
    for folder in folders:
        for path in sorted((Path(__file__).parent / folder).rglob("*")):
            if path.suffix in (".py", ".cl"):
                digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def cache_folder(*parts: str) -> Path:
    folder = platformdirs.user_cache_path("opconform").joinpath(*parts)
    folder.mkdir(parents=True, exist_ok=True)
    return folder
