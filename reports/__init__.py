"""Run records and their renderings. The names listed here are public; the submodules are not."""

from .render.table import load_run

__all__ = ["load_run"]
