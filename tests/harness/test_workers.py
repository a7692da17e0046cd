"""A worker's process: what it leaves behind, and what it is known to have imported."""

import os
import subprocess
import sys

import psutil
import pytest
from waiting import eventually, is_gone

from opconform.harness.workers import imports
from opconform.harness.workers.process import KEPT_OUTPUT, ChildProcess

PARENT = """
import os, time
from opconform.harness.workers.process import ChildProcess
child = ChildProcess(["/bin/sh", "-c", "sleep 600 & echo $!; wait"], os.environ, 0)
while not child.output.endswith(b"\\n"):
    time.sleep(0.01)
print(int(child.output), flush=True)
time.sleep(600)
"""


def test_a_grandchild_ends_when_the_parent_is_killed():
    with subprocess.Popen([sys.executable, "-c", PARENT], stdout=subprocess.PIPE) as parent:
        grandchild = int(parent.stdout.readline())
        assert psutil.Process(grandchild).is_running()
        parent.kill()
    assert eventually(lambda: is_gone(grandchild))


def test_only_the_end_of_the_output_is_kept():
    child = ChildProcess(["/bin/sh", "-c", "head -c 5000000 /dev/zero; echo last >&2"], os.environ, 0)
    assert eventually(lambda: child.wait() == 0)
    child.kill()
    assert len(child.output) == KEPT_OUTPUT
    assert child.output.endswith(b"last\n")


@pytest.mark.parametrize("edited", ["late.py", "deep_package/inner/code.py"])
def test_code_that_a_kernel_imports_only_when_it_runs_is_hashed(cli, monkeypatch, edited):
    (cli.folder / "deep_package/inner").mkdir(parents=True)
    main = cli.write("main.py", "def kernel():\n    import late\n")
    cli.write("late.py", "from deep_package.inner import code\n")
    for name in ("deep_package/inner/code.py", "unrelated.py"):
        cli.write(name, "")
    monkeypatch.syspath_prepend(cli.folder)
    before = imports.hashes([main])
    for name in (edited, "unrelated.py"):
        with (cli.folder / name).open("a") as file:
            file.write("# edited\n")
    assert [path for path, now in imports.hashes([main]).items() if before[path] != now] == [
        str(cli.folder / edited)
    ]
