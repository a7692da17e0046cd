"""Which cases a command is about."""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec

from opconform.reference.errors import BadInput, unknown
from opconform.reference.operators import OPERATORS
from opconform.reports.record import ModelCoverage
from opconform.suites import Case
from opconform.suites.catalogue import built_in
from opconform.suites.files import read_cases
from opconform.suites.matrices.casts import exhaustive


@dataclass(frozen=True)
class Selection:
    suite: str = "standard"
    ops: Sequence[str] = ()
    globs: Sequence[str] = ()
    case_files: Sequence[Path] = ()
    models: Sequence[Path] = ()
    dims: dict[str, int] = field(default_factory=dict)
    shard: tuple[int, int] = (1, 1)
    exhaustive: bool = False


@dataclass
class Selected:
    cases: list[Case]  # of this shard
    digest: str  # of all shards
    coverage: list[ModelCoverage]


def _distinct(sourced: Iterable[tuple[Path, Case]]) -> list[Case]:
    seen: dict[str, tuple[Path, Case]] = {}
    for path, case in sourced:
        first_path, first = seen.setdefault(case.id, (path, case))
        if first is not case and msgspec.json.encode(first) != msgspec.json.encode(case):
            raise BadInput(f"{path}: another case of {case.op}, in {first_path}, is also named {case.name!r}")
    return [case for _, case in seen.values()]


def matches(case_id: str, glob: str) -> bool:
    """A pattern may match the whole id, or the part after the operator. A plain word may be anywhere,
    unless it is written as an id is, so that an id selects only itself."""
    op, _, name = case_id.partition("/")
    if not set(glob) & set("*?[") and not glob.startswith(f"{op}/"):
        return glob in case_id and glob.partition("/")[0] not in OPERATORS.keys() - {op}
    return (
        fnmatchcase(case_id, glob)
        or fnmatchcase(name, glob)
        or (glob.endswith("/") and case_id.startswith(glob))
    )


def select(selection: Selection, offered: Collection[str] | None = None) -> Selected:
    """`offered` names the operators that some device has, which spares building the cases of the others."""
    for op in set(selection.ops) - OPERATORS.keys():
        raise BadInput(unknown("operator", op, OPERATORS))
    ops = [
        op for op in OPERATORS if op in (selection.ops or OPERATORS) and (offered is None or op in offered)
    ]
    sourced, coverage = [(path, case) for path in selection.case_files for case in read_cases(path)], []
    if selection.models:
        from opconform.suites.models import read_models

        for model in read_models(selection.models, selection.dims):
            sourced += [(model.path, case) for case in model.cases]
            coverage.append(ModelCoverage(str(model.path), model.nodes, model.covered, model.uncovered))
    if selection.case_files or selection.models:
        cases = _distinct(sourced)
    else:
        cases = list(exhaustive()) if selection.exhaustive else built_in(selection.suite, ops)
    chosen = set(ops)
    cases = [case for case in cases if case.op in chosen]
    if selection.globs:
        cases = [case for case in cases if any(matches(case.id, glob) for glob in selection.globs)]
    number, total = selection.shard
    return Selected(
        cases[number - 1 :: total], hashlib.sha256(msgspec.json.encode(cases)).hexdigest()[:16], coverage
    )
