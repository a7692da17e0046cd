"""A run as one row for each device and case, or node: a DataFrame, and `results.csv`."""

from __future__ import annotations

import csv
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec import structs

from ..analysis.coverage import ELSEWHERE, NodeResult
from ..analysis.gate import Verdict, judge
from ..analysis.rows import Row
from ..analysis.speed import Speed, speeds
from ..record.record import Result, read_record
from .text import not_a_formula, printable

if TYPE_CHECKING:
    import pandas as pd

Columns = dict[str, list[Any]]
_MEASURED = ("time_us", "compile_us", "transfer_us", "launch_us", "range_used")


class _Entry(NamedTuple):
    row: Row
    node: str = ""
    model: str = ""


def _node_row(device: str, one: NodeResult) -> Row:
    """That of its worst case, with the figures of all of them."""
    if row := one.deciding_row:
        used = one.range_used if row.status == "pass" else row.result.range_used
        return row._replace(result=structs.replace(row.result, time_us=one.time_us, range_used=used))
    if skipped := [row for row in one.rows if row.status == "skip"]:
        return skipped[0]
    case = next(iter(one.node.cases), "")
    return Row("skip", one.reason, Result(device=device, case=case, status="skip", kind=one.gap))


def _entries(verdict: Verdict) -> Iterator[_Entry]:
    """A model with real values has one for each node and device. Every other case has its own."""
    first_uses: dict[str, tuple[str, str]] = {}
    in_nodes = set()
    for model in verdict.models:
        for node in model.record.graph:
            for case in (*node.cases, *node.extras):
                first_uses.setdefault(case, (node.output, model.record.path))
        if not model.record.inputs:
            continue
        for results in model.by_node():
            for device, one in results.items():
                in_nodes |= {(device, case) for case in (*one.node.cases, *one.node.extras)}
                if one.label != ELSEWHERE:
                    yield _Entry(_node_row(device, one), one.node.output, model.record.path)
    for row in verdict.rows:
        if (row.result.device, row.result.case) not in in_nodes:
            yield _Entry(row, *first_uses.get(row.result.case, ()))


def columns(verdict: Verdict, figures: Mapping[tuple[str, str], Speed]) -> Columns:
    entries = list(_entries(verdict))
    rows = [entry.row for entry in entries]
    results = [row.result for row in rows]
    untimed = Speed()
    found = [figures.get((result.device, result.case), untimed) for result in results]
    shapes = {shape: "x".join(map(str, shape)) for shape in {result.shape for result in results}}

    def fields(objects: Iterable[object], *names: str) -> Columns:
        return {name: list(map(attrgetter(name), objects)) for name in names}

    return {
        **fields(results, "device", "op", "case"),
        **fields(rows, "status", "message"),
        **fields(results, *_MEASURED, "kind", "wrong", "host", "tuning"),
        **fields(found, "gbps", "gflops", "ceiling_fraction", "spread", "speedup", "paired"),
        "dtypes": [" ".join(result.dtypes) for result in results],
        "shape": [shapes[result.shape] for result in results],
        "bytes": [result.work[0] + result.work[1] if result.work else None for result in results],
        **fields(results, "revision"),
        **fields(rows, "gates"),
        "constrained": [result.constrained if result.work else None for result in results],
        **fields(entries, "node", "model"),
        **fields(found, "noise"),
        **fields(results, "unspecified"),
    }


def load_run(run: str | PathLike[str]) -> pd.DataFrame:
    """A run's folder, or its `run.jsonl`, with the columns of `results.csv`. A missing figure is NaN."""
    import pandas as pd

    verdict = judge(read_record(Path(run)))
    frame = pd.DataFrame(columns(verdict, speeds(verdict)))
    figures = [name for name, default in Speed._field_defaults.items() if default is None]
    return frame.astype(dict.fromkeys((*_MEASURED, *figures, "bytes", "constrained"), float))


def converted(column: Sequence[object], convert: Callable[[object], object]) -> list[object]:
    """Values repeat a great deal, so each is converted once."""
    forms = {value: convert(value) for value in set(column)}
    return list(map(forms.get, column))


def _cell(value: object) -> object:
    if isinstance(value, str):
        return not_a_formula(printable(value))
    return f"{value:.6g}" if isinstance(value, float) else value


def write_csv(table: Columns, path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(table)
        writer.writerows(zip(*(converted(column, _cell) for column in table.values()), strict=True))
