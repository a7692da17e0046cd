import shutil
import subprocess
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def run(cli):
    shutil.copytree(EXAMPLES, cli.folder / "examples")

    def run(*arguments):
        done = cli("run", "-j", 1, "--out", "out", "--overwrite", *arguments)
        return done.returncode, {row["op"] for row in cli.rows() if row["status"] == "pass"}

    return run


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_numpy_kernels(run):
    ops = {"reduce_mean", "embedding_lookup", "matmul_s8"}
    assert run("--plugin", "examples/numpy_kernel.py", "--suite", "smoke") == (0, ops)


def test_opencl_kernel(run, pocl):
    device = pocl.replace("opencl", "my-opencl")
    outcome = run("--plugin", "examples/opencl_kernel.py", "-d", device, "--suite", "smoke")
    assert outcome == (0, {"multiply_scale_factor"})


def test_c_kernel_passes_only_with_its_border(run, cli):
    command = "cc -O2 -shared -fPIC examples/negate.c -o examples/libnegate.so"
    subprocess.run(command.split(), cwd=cli.folder, check=True)
    assert run("--plugin", "examples/c_kernel.py") == (0, {"neg"})
    edit(cli.folder / "examples/c_kernel.py", ", border=3", "")
    assert run("--plugin", "examples/c_kernel.py", "-k", "neg/f32/5")[0] == 1
    assert cli.rows()[0]["message"].startswith("guard:")


def test_new_operator_passes_only_in_f32_arithmetic(run, cli):
    assert run("--plugin", "examples/new_operator.py") == (0, {"softsign"})
    edit(cli.folder / "examples/new_operator.py", "astype(np.float32)", "astype(np.float16)")
    assert run("--plugin", "examples/new_operator.py", "-k", "softsign/f32/3x9")[0] == 1


def test_case_file(run):
    assert run("--cases", "examples/cases.json", "-d", "cpu") == (
        0,
        {"cast", "reduce_mean", "embedding_lookup"},
    )
