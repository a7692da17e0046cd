import csv
import json
import os
import subprocess
import sys
import textwrap

import pytest

COMMAND = [sys.executable, "-P", "-m", "opconform.harness.cli"]


class Shell:
    """Runs opconform as a user would, in an empty folder."""

    def __init__(self, folder):
        self.folder = folder

    def __call__(self, *arguments, env=None):
        return subprocess.run(
            [*COMMAND, *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | {"COLUMNS": "200"} | (env or {}),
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


@pytest.fixture
def cli(tmp_path):
    return Shell(tmp_path)


@pytest.fixture(scope="session")
def pocl(tmp_path_factory):
    """The name of a working PoCL device."""
    listed = json.loads(Shell(tmp_path_factory.mktemp("devices"))("devices", "--json").stdout)
    return max(
        device["name"] for device in listed if device["usable"] and device["name"].startswith("opencl:pocl")
    )


@pytest.fixture(scope="module")
def module_cli(tmp_path_factory):
    return Shell(tmp_path_factory.mktemp("module"))
