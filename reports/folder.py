"""The files of a run's folder that are derived from its record."""

from pathlib import Path

from .gate import Verdict
from .junit import write_junit
from .run_page import write_run_page
from .summary import write_summary
from .table import write_csv

WRITERS = {
    "results.csv": write_csv,
    "junit.xml": write_junit,
    "summary.md": write_summary,
    "report.html": write_run_page,
}


def write_reports(verdict: Verdict, folder: Path) -> None:
    for name, write in WRITERS.items():
        write(verdict, folder / name)


def remove_reports(folder: Path) -> None:
    """So that an earlier run's pass is never taken for this run's."""
    for name in WRITERS:
        (folder / name).unlink(missing_ok=True)
