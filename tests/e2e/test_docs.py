"""Runs the blocks that the manual marks, and keeps its generated page and its links true."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WHOLE_SUITES = ("commands.md", "selftest.md")  # their examples bench, or run an operator's whole suite
MARKED = re.compile(r"<!-- (?:test|file: (\S+)) -->\n```(\w*)\n(.*?)```", re.DOTALL)


@pytest.mark.system
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.slow] if page.name in WHOLE_SUITES else [], id=page.name)
        for page in PAGES
        if MARKED.search(page.read_text())
    ],
)
def test_marked_blocks_run(page, tmp_path):
    if page.name in ("models.md", "wrong-node.md"):
        pytest.importorskip("onnx")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def run(command, due=0):
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == due, f"{command}\n{done.stdout}{done.stderr}"

    for name, language, text in MARKED.findall(page.read_text()):
        if name:
            (tmp_path / name).write_text(text)
        elif language == "python":
            run([sys.executable, "-c", text])
        else:
            for line, status in re.findall(
                r"^\$ (.*?)(?:# exits (\d))?$", text.replace("\\\n", ""), re.MULTILINE
            ):
                run(["bash", "-c", line], int(status or 0))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_operator_page_is_current():
    written = subprocess.run([sys.executable, ROOT / "docs/operator_page.py"], capture_output=True, text=True)
    assert written.stdout == (ROOT / "docs/operators.md").read_text()
