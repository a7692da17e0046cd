import shutil
import subprocess
from pathlib import Path

import pytest
from judging import results

from opconform.harness.plugins.loading import load_plugins
from opconform.harness.run.kept_cases import kept_cases

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def examples(cli):
    return shutil.copytree(EXAMPLES, cli.folder / "examples")


@pytest.fixture
def run(cli, examples):
    def run(*arguments):
        done = cli("run", "-j", 1, "--out", "out", "--overwrite", *arguments)
        return done.returncode, {row["op"] for row in cli.rows() if row["status"] == "pass"}

    return run


def judged(path, op, old="", new=""):
    """The standard suite's results, in this process, with one edit of the plug-in."""
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    ((_, plugin),) = load_plugins([str(path)]).values()
    cases = [case for case in kept_cases("standard", [op]) if not case.invalid and not case.features()]
    return results(plugin, cases)


def failures(judged_results):
    assert any(result.status != "skip" for result in judged_results)
    assert {result.status for result in judged_results} <= {"pass", "skip", "fail"}
    return {result.case: result.kind for result in judged_results if result.status == "fail"}


def test_numpy_kernels(run):
    ops = {"reduce_mean", "embedding_lookup", "matmul_s8"}
    assert run("--plugin", "examples/numpy_kernel.py", "--suite", "smoke") == (0, ops)


def test_opencl_kernel(run, pocl):
    device = pocl.replace("opencl", "my-opencl")
    outcome = run("--plugin", "examples/opencl_kernel.py", "-d", device, "--suite", "smoke")
    assert outcome == (0, {"multiply_scale_factor"})


@pytest.fixture
def c_kernel(examples):
    subprocess.run(
        ["cc", "-O2", "-shared", "-fPIC", "negate.c", "-o", "libnegate.so"], cwd=examples, check=True
    )
    return examples / "c_kernel.py"


def test_c_kernel_passes(c_kernel):
    assert failures(judged(c_kernel, "neg")) == {}


def test_c_kernel_fails_without_its_border(c_kernel, run, cli):
    c_kernel.write_text(c_kernel.read_text().replace(", border=3", ""))
    assert run("--plugin", c_kernel, "-k", "neg/f32/5")[0] == 1
    assert cli.rows()[0]["message"].startswith("guard:")


def test_new_operator_passes(run):
    assert run("--plugin", "examples/new_operator.py") == (0, {"softsign"})


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_new_operator_fails_in_f16_arithmetic(examples):
    found = failures(
        judged(examples / "new_operator.py", "softsign", "astype(np.float32)", "astype(np.float16)")
    )
    assert found["softsign/f32/3x9"] == "values"


DIVISION = "powers / powers.sum(-1, np.float32, keepdims=True)"


@pytest.mark.parametrize(
    "last_step",
    [
        DIVISION,
        "powers * (1 / powers.sum(-1, keepdims=True))",
        "powers / powers.sum(-1, np.float64, keepdims=True)",
        "powers / powers[..., ::-1].cumsum(-1)[..., -1:]",
    ],
    ids=["as it is", "reciprocal", "f64 sum", "sequential sum"],
)
def test_right_softmax_kernels_pass(examples, last_step):
    assert {result.status for result in judged(examples / "softmax.py", "softmax", DIVISION, last_step)} == {
        "pass"
    }


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("old", "new", "cases"),
    [
        ("np.exp(values - values.max(-1, keepdims=True))", "np.exp(values)", ["f16/large", "f32/large"]),
        ("sum(-1, np.float32,", "sum(-1, np.float16,", ["f16/3x1000", "f32/3x7"]),
    ],
    ids=["exp overflows", "f16 sum"],
)
def test_wrong_softmax_kernels_fail(examples, old, new, cases):
    found = failures(judged(examples / "softmax.py", "softmax", old, new))
    assert [found.get(f"softmax/{case}") for case in cases] == ["values"] * len(cases)


def test_case_file(run):
    outcome = run("--cases", "examples/cases.json", "-d", "cpu")
    assert outcome == (0, {"cast", "reduce_mean", "embedding_lookup"})
