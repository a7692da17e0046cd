"""Which cases a command is about."""

import hashlib
import random
import re
import secrets
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import cycle, islice
from pathlib import Path

from opconform.reference.errors import BadInput, unknown
from opconform.reference.operators import OPERATORS, find
from opconform.reports.record.record import DeviceRecord, ModelCoverage, Note
from opconform.suites import Case, files
from opconform.suites.catalogue import explored, has_factors
from opconform.suites.matrices import conversions, functions
from opconform.suites.models import read_models

from .kept_cases import kept_cases
from .model_record import model_record
from .traced import TracedModels

DRAWS = 1000  # random cases in one selection, before -k and the devices narrow it
_TOKEN = re.compile(r"\bexplore=([0-9a-f]+)$")


@dataclass(frozen=True)
class Selection:
    suite: str = "standard"
    ops: Sequence[str] = ()
    globs: Sequence[str] = ()
    case_files: Sequence[Path] = ()
    models: Sequence[Path] = ()
    dims: dict[str, int] = field(default_factory=dict)
    inputs: str = ""  # of the models: a path, or "random"
    seed: int = 0  # of random ones
    all_nodes: bool = False
    shard: tuple[int, int] = (1, 1)
    exhaustive: bool = False
    explore: float | None = None  # seconds; each `select` then gives other cases

    def __post_init__(self) -> None:
        for flag, value in {
            "--dim": self.dims,
            "--inputs": self.inputs,
            "--all-nodes": self.all_nodes,
        }.items():
            if value and not self.models:
                raise BadInput(f"{flag} needs a --model")
        if self.exhaustive and self.is_from_files:
            raise BadInput(
                "--exhaustive has its own cases; choose among them with -k, such as 'cast/f32-u8/*'"
            )

    @property
    def is_from_files(self) -> bool:
        return bool(self.case_files or self.models)

    @property
    def is_a_suite(self) -> bool:
        return not (self.is_from_files or self.exhaustive or self.explore)

    @property
    def as_options(self) -> str:
        listed = {
            "--model": self.models,
            "--dim": [f"{name}={extent}" for name, extent in self.dims.items()],
            "--inputs": [self.inputs] if self.inputs else [],
            "--cases": self.case_files,
            "--op": self.ops,
            "-k": self.globs,
        }
        words = [word for flag, values in listed.items() for value in values for word in (flag, str(value))]
        if self.exhaustive:
            words.insert(0, "--exhaustive")
        elif self.explore:
            words = ["--explore", f"{self.explore:g}", *words]
        elif self.is_a_suite and self.suite != "bench":  # which has no option
            words = ["--suite", self.suite, *words]
        return shlex.join(words)


@dataclass
class Selected:
    cases: list[Case]  # of this shard
    total: int  # of all shards
    digest: str  # of all shards
    features: dict[str, list[str]]  # by id, for the cases that have any
    coverage: list[ModelCoverage]
    notes: list[Note]
    traced: TracedModels | None = None


def matches(case_id: str, glob: str) -> bool:
    """A pattern may match the whole id, or the part after the operator.

    A word without wildcards may be anywhere in the id. If it starts as an id does, it selects only that id.
    """
    op, _, name = case_id.partition("/")
    if not set(glob) & set("*?[") and not glob.startswith(f"{op}/"):
        return glob in case_id and glob.partition("/")[0] not in OPERATORS.keys() - {op}
    if glob.endswith("/") and case_id.startswith(glob):
        return True
    return fnmatchcase(case_id, glob) or fnmatchcase(name, glob)


def _distinct(sourced: Iterable[tuple[Path, Case]]) -> list[Case]:
    seen: dict[str, tuple[Path, str, Case]] = {}
    for path, case in sourced:
        try:
            digest = files.digest([case])
        except UnicodeEncodeError as error:
            raise BadInput(
                f"{path}: the case {case.id} has text that is not Unicode: {error.reason}"
            ) from None
        first_path, first_digest, _ = seen.setdefault(case.id, (path, digest, case))
        if digest != first_digest:
            raise BadInput(f"{path}: another case of {case.op}, in {first_path}, is also named {case.name!r}")
    return [case for _, _, case in seen.values()]


def _from_files(selection: Selection, traced: TracedModels | None) -> tuple[list[Case], list[ModelCoverage]]:
    sourced = [(path, case) for path in selection.case_files for case in files.read_cases(path)]
    models = traced.models if traced else read_models(selection.models, selection.dims)
    sourced += [(model.path, case) for model in models for case in model.cases]
    return _distinct(sourced), [model_record(model, selection.inputs) for model in models]


def _drawn(ops: Sequence[str]) -> list[Case]:
    """The operators take turns, in an order that is fresh too: a short run reaches only the first."""
    shuffled = random.sample(ops, len(ops))
    return [explored(op, secrets.token_hex(4)) for op in islice(cycle(shuffled), DRAWS)]


def _from_catalogue(selection: Selection, ops: Sequence[str]) -> list[Case]:
    """The suite, and the explored cases whose tokens -k names."""
    named = [match[1] for glob in selection.globs if (match := _TOKEN.search(glob))]
    replayed = [explored(op, token) for op in filter(has_factors, ops) for token in dict.fromkeys(named)]
    if named and len(named) == len(selection.globs):
        return replayed
    return kept_cases(selection.suite, ops) + replayed


def _shard(cases: Iterable[Case], number: int, total: int) -> list[Case]:
    """Each revision's cases are dealt out on their own, so that later ones move no case to another shard."""
    dealt: Counter[int] = Counter()
    chosen = []
    for case in cases:
        if dealt[case.revision] % total == number - 1:
            chosen.append(case)
        dealt[case.revision] += 1
    return chosen


def _withheld(device: DeviceRecord, featured: Iterable[tuple[Case, list[str]]]) -> list[Note]:
    """One note on the cases that the device does not get although it has their operator, if there are any."""
    missed = [(case.op, needed) for case, needed in featured if not device.asks_for(case.op, needed)]
    if not missed:
        return []
    lacking = {
        f"{op} with {name}" for op, needed in missed for name in needed if name not in device.features[op]
    }
    text = (
        f"{len(missed)} of the cases were left out, as its kernels do not ask for "
        f"{', '.join(sorted(lacking))}. "
        "A kernel asks for a dtype with `dtypes=`, and for the rest with `accepts=`"
    )
    return [Note(device=device.name, text=text)]


def select(
    selection: Selection, devices: Sequence[DeviceRecord] | None = None, declared: Sequence[str] = ()
) -> Selected:
    """With `devices`, only the cases that at least one of them takes.

    The operators that plug-ins have `declared` come last, whether or not their names are also built in.
    """
    if unknown_ops := [op for op in selection.ops if op not in OPERATORS]:
        raise BadInput(unknown("operator", unknown_ops[0], OPERATORS))
    ops = set(selection.ops or OPERATORS)
    if devices is not None:
        ops &= {op for device in devices for op in device.ops}
        if lacking := [op for op in selection.ops if op not in ops]:
            raise BadInput(f"--op {lacking[0]}: no device of this run has that operator")
    coverage: list[ModelCoverage] = []
    notes, traced = [], None
    if selection.inputs:
        traced = TracedModels(selection.models, selection.dims, selection.inputs, selection.seed)
        notes = traced.notes()
    in_order = [op for op in [*(op for op in OPERATORS if op not in declared), *declared] if op in ops]
    if selection.is_from_files:
        cases, coverage = _from_files(selection, traced)
    elif selection.exhaustive:
        cases = [*conversions.exhaustive(), *functions.exhaustive()]
    elif selection.explore:
        cases = _drawn([op for op in in_order if has_factors(op)])
        notes = [
            Note(text=f"{op} is not explored: it has no factors") for op in in_order if not has_factors(op)
        ]
    else:
        cases = _from_catalogue(selection, in_order)
    cases = [case for case in cases if case.op in ops]
    if selection.globs:
        cases = [case for case in cases if any(matches(case.id, glob) for glob in selection.globs)]
    featured = [(case, sorted(needed)) for case in cases if (needed := case.features())]
    if devices is not None:
        # Kernels of the first operators could not know of these features, so the suite's are no news.
        told = [each for each in featured if selection.is_from_files or find(each[0].op).revision > 1]
        notes += [note for device in devices for note in _withheld(device, told)]
        unwanted = {
            id(case)
            for case, needed in featured
            if not any(case.op in device.ops and device.asks_for(case.op, needed) for device in devices)
        }
        cases = [case for case in cases if id(case) not in unwanted]
    if coverage:
        chosen = {case.id for case in cases}
        for model in coverage:
            model.unselected = sorted({case for node in model.graph for case in node.cases} - chosen)
    features = {case.id: needed for case, needed in featured}
    digest = files.digest(cases)
    if traced:
        digest = hashlib.sha256(f"{digest} {traced.digest()}".encode()).hexdigest()[: len(digest)]
    return Selected(_shard(cases, *selection.shard), len(cases), digest, features, coverage, notes, traced)
