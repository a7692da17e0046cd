import compileall
import csv
import importlib
import json
import os
import subprocess
import sys
import tempfile
import textwrap
import warnings

import pytest
from fork_server import forked_workers, then_exit

from opconform.harness.cli import main
from opconform.impl.opencl.drivers import installed_libraries
from opconform.reference.operators import OPERATORS
from opconform.suites.catalogue import CATALOGUE

COMMAND = [sys.executable, "-P", "-m", "opconform.harness.cli"]
WIDE_TERMINAL = {"COLUMNS": "200"}


def pytest_configure(config):
    """Where Python is told not to write bytecode, each of hundreds of workers would compile us again."""
    if not hasattr(config, "workerinput"):
        for package in ("harness", "impl", "reference", "reports", "suites"):
            compileall.compile_dir(importlib.import_module(f"opconform.{package}").__path__[0], quiet=2)


def _main_then_exit(arguments, folder, stdout, stderr):
    with then_exit():
        sys.stdout, sys.stderr = stdout, stderr
        os.chdir(folder)
        os.environ.update(WIDE_TERMINAL)
        main(arguments, prog_name="opconform")


class Shell:
    """Runs opconform in an empty folder. Both ways of doing so return a `CompletedProcess`."""

    def __init__(self, folder):
        self.folder = folder

    def __call__(self, *arguments, env=None):
        """Calls `main` in a fork of this process, or with `env` in a new one.

        A fork need not start Python or import anything, and what a plug-in changes (the tables of
        operators, `sys.path`, `sys.modules`) ends with it. Workers are real processes either way.
        """
        if env is not None:
            return self.process(*arguments, env=env)
        importlib.import_module("opconform.harness.run.run")  # once, and not in every fork
        arguments = list(map(str, arguments))
        with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
            # Python warns of the threads that drivers have started here. The fork uses no driver.
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                child = os.fork()
            if child == 0:
                _main_then_exit(arguments, self.folder, stdout, stderr)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            stdout.seek(0)
            stderr.seek(0)
            return subprocess.CompletedProcess(arguments, status, stdout.read(), stderr.read())

    def process(self, *arguments, env=None):
        """As a user would run it."""
        return subprocess.run(
            [*COMMAND, *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | WIDE_TERMINAL | (env or {}),
            capture_output=True,
            text=True,
            timeout=900,
        )

    def write(self, name, text):
        path = self.folder / name
        path.write_text(textwrap.dedent(text), "utf-8")
        return path

    def write_cases(self, name, *cases):
        return self.write(name, json.dumps({"format": 1, "cases": cases}))

    def rows(self, run="out"):
        with (self.folder / run / "results.csv").open(newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))


@pytest.fixture(scope="session", autouse=True)
def _forked_workers():
    with forked_workers():
        yield


@pytest.fixture
def cli(tmp_path):
    return Shell(tmp_path)


@pytest.fixture(scope="module")
def module_cli(tmp_path_factory):
    return Shell(tmp_path_factory.mktemp("module"))


@pytest.fixture(autouse=True)
def _forget_declared_operators():
    """A plug-in that a test loads in this process may add operators, or replace built-in ones."""
    saved = [(table, dict(table)) for table in (OPERATORS, CATALOGUE)]
    yield
    for table, entries in saved:
        table.clear()
        table.update(entries)


@pytest.fixture(scope="session")
def pocl():
    """The name of a PoCL device: the one that is installed with pyopencl, or else the system's."""
    embedded = any("pyopencl" in library for library in installed_libraries())
    return "opencl:pocl-embedded" if embedded else "opencl:pocl"


@pytest.fixture(scope="session")
def pocl_library(pocl):
    """That device's driver, for `--icd`."""
    is_embedded = pocl.endswith("embedded")
    return next(one for one in installed_libraries() if "pocl" in one and ("pyopencl" in one) == is_embedded)
