"""A run as one row for each device and case: a DataFrame, and `results.csv`."""

from __future__ import annotations

import csv
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from .gate import Verdict, judge
from .record import read_record
from .speed import Speed, speeds
from .text import not_a_formula, printable

if TYPE_CHECKING:
    import pandas as pd

_FROM_RESULT = (
    "time_us",
    "compile_us",
    "transfer_us",
    "launch_us",
    "range_used",
    "kind",
    "wrong",
    "host",
    "tuning",
)
COLUMNS = (
    "device",
    "op",
    "case",
    "status",
    "message",
    *_FROM_RESULT,
    *Speed._fields,
    "dtypes",
    "shape",
    "bytes",
)
_NO_SPEED = Speed()


def _rows(verdict: Verdict) -> Iterator[tuple[object, ...]]:
    figures = speeds(verdict)
    for status, message, result in verdict.rows:
        yield (
            *(result.device, result.op, result.case, status, message),
            *[getattr(result, name) for name in _FROM_RESULT],
            *figures.get((result.device, result.case), _NO_SPEED),
            " ".join(result.dtypes),
            "x".join(map(str, result.shape)),
            sum(result.work[:2]) if result.work else None,
        )


def load_run(run: str | PathLike[str]) -> pd.DataFrame:
    """A run's folder, or its `run.jsonl`, with the columns of `results.csv`."""
    import pandas as pd

    return pd.DataFrame(_rows(judge(read_record(Path(run)))), columns=list(COLUMNS))


def _cell(value: object) -> object:
    if isinstance(value, str):
        return value and not_a_formula(printable(value))
    return f"{value:.6g}" if isinstance(value, float) else value


def write_csv(verdict: Verdict, path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(COLUMNS)
        writer.writerows(map(_cell, row) for row in _rows(verdict))
