"""Keeps the built-in suites on disk, since making their cases takes ten times as long as reading them."""

import contextlib
import hashlib
import pickle
import sys
import zlib
from collections.abc import Iterable
from pathlib import Path

import msgspec
import numpy as np

from opconform import reference, suites
from opconform.impl.sources import cache_folder
from opconform.reference.operators import BUILT_IN, is_built_in
from opconform.suites import Case
from opconform.suites.catalogue import built_in

_KEPT_SUITES = ("standard", "full")  # the others are small


def _makers_hash() -> str:
    """Of all code that has a say in the cases."""
    digest = hashlib.sha256(f"{sys.version} {np.__version__} {msgspec.__version__}".encode())
    for package in (reference, suites):
        for path in sorted(Path(package.__path__[0]).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


_MAKERS_HASH = _makers_hash()  # at once, while the files are those that were imported


def _file(op: str, suite: str) -> Path:
    return cache_folder("cases", _MAKERS_HASH) / f"{op}.{suite}"


def _is_kept(op: str, suite: str) -> bool:
    """What a plug-in declares, or replaces, is not in the hash."""
    return suite in _KEPT_SUITES and all(map(is_built_in, (op, *BUILT_IN)))


def _made_and_kept(op: str, suite: str) -> list[Case]:
    cases = built_in(suite, [op])
    with contextlib.suppress(OSError):
        _file(op, suite).write_bytes(zlib.compress(pickle.dumps(cases), level=1))
    return cases


def make_ahead(op: str, suite: str) -> None:
    """For a caller that would otherwise wait idly."""
    with contextlib.suppress(OSError):
        if _is_kept(op, suite) and not _file(op, suite).exists():
            _made_and_kept(op, suite)


def _cases_of(op: str, suite: str) -> list[Case]:
    if not _is_kept(op, suite):
        return built_in(suite, [op])
    cases: list[Case]
    try:
        # zlib's checksum shows a file that is spoilt, or that another process is still writing.
        cases = pickle.loads(zlib.decompress(_file(op, suite).read_bytes()))
    except (OSError, zlib.error):
        cases = _made_and_kept(op, suite)
    # msgspec leaves a field out only if it holds the very object that is its default, which no pickled string
    # is. Cases must encode alike however they came, or shards and resumed runs would differ in their digest.
    return [msgspec.structs.replace(case, data=sys.intern(case.data)) for case in cases]


def kept_cases(suite: str, ops: Iterable[str]) -> list[Case]:
    """The same cases as `built_in` gives."""
    return [case for op in dict.fromkeys(ops) for case in _cases_of(op, suite)]
