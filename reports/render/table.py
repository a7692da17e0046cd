"""A run as one row for each device and case: a DataFrame, and `results.csv`."""

from __future__ import annotations

import csv
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import attrgetter
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..analysis.gate import Verdict, judge
from ..analysis.speed import Speed, speeds
from ..record.record import read_record
from .text import not_a_formula, printable

if TYPE_CHECKING:
    import pandas as pd

Columns = dict[str, list[Any]]
_MEASURED = ("time_us", "compile_us", "transfer_us", "launch_us", "range_used")


def columns(verdict: Verdict, figures: Mapping[tuple[str, str], Speed]) -> Columns:
    results = [row.result for row in verdict.rows]
    untimed = Speed()
    found = [figures.get((result.device, result.case), untimed) for result in results]
    shapes = {shape: "x".join(map(str, shape)) for shape in {result.shape for result in results}}

    def fields(objects: Iterable[object], *names: str) -> Columns:
        return {name: list(map(attrgetter(name), objects)) for name in names}

    return {
        **fields(results, "device", "op", "case"),
        **fields(verdict.rows, "status", "message"),
        **fields(results, *_MEASURED, "kind", "wrong", "host", "tuning"),
        **fields(found, *Speed._fields),
        "dtypes": [" ".join(result.dtypes) for result in results],
        "shape": [shapes[result.shape] for result in results],
        "bytes": [result.work[0] + result.work[1] if result.work else None for result in results],
        **fields(results, "revision"),
        **fields(verdict.rows, "gates"),
        "constrained": [result.constrained if result.work else None for result in results],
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
