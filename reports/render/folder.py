"""The files of a run's folder that are derived from its record."""

from pathlib import Path

from ..analysis.gate import Verdict
from ..analysis.speed import speeds
from .junit import write_junit
from .run_page import write_run_page
from .summary import write_summary
from .table import columns, write_csv

CSV, JUNIT, SUMMARY, PAGE = REPORTS = ("results.csv", "junit.xml", "summary.md", "report.html")


def write_reports(verdict: Verdict, folder: Path) -> None:
    figures = speeds(verdict)
    table = columns(verdict, figures)
    write_csv(table, folder / CSV)
    write_junit(verdict, folder / JUNIT)
    write_summary(verdict, folder / SUMMARY)
    write_run_page(verdict, figures, table, folder / PAGE)


def remove_reports(folder: Path) -> None:
    """So that an earlier run's pass is never taken for this run's."""
    for name in REPORTS:
        (folder / name).unlink(missing_ok=True)
