import importlib.metadata
import subprocess
import sys

import pytest

MODULE = "opconform.harness.pytest_plugin"
INSTALLED = any(entry.module == MODULE for entry in importlib.metadata.entry_points(group="pytest11"))
KERNELS = """
    import os
    from opconform.harness import Plugin, Unsupported

    plugin = Plugin("mine")

    @plugin.kernel("neg")
    def neg(input, output):
        if input.size == 2:
            os.abort()
        if input.size == 3:
            raise Unsupported("three is a crowd")
        output.array[...] = input.array if input.size == 4 else -input.array
"""
TEST = """
    import pytest

    @pytest.mark.opconform(plugin="kernels.py", cases="cases.json")
    def test_kernels(opconform_case):
        pass
"""


@pytest.fixture
def run_pytest(cli):
    (cli.folder / "project").mkdir()
    cli.write("project/kernels.py", KERNELS)
    inputs = {n: {"input": {"dtype": "s32", "shape": [n], "values": [7] * n}} for n in range(1, 6)}
    cli.write_cases(
        "project/cases.json", *({"name": f"n{n}", "op": "neg", "inputs": inputs[n]} for n in inputs)
    )

    def run(test, *arguments):
        cli.write("project/test_it.py", test)
        command = [sys.executable, "-m", "pytest", "--strict-markers"]
        if not INSTALLED:
            command += ["-p", MODULE]
        return subprocess.run([*command, *arguments], cwd=cli.folder, capture_output=True, text=True).stdout

    return run


@pytest.mark.parametrize("processes", ["0", "2"])
def test_each_case_is_a_test_and_a_crash_costs_one(run_pytest, processes):
    said = run_pytest(TEST, "-rs", "-n", processes)
    assert "2 failed, 2 passed, 1 skipped" in said
    assert "CRASH mine neg/n2\n    the worker died of SIGABRT" in said
    assert "FAIL mine neg/n4\n    values: 4 of 4 elements of output are wrong" in said
    assert "output[0]: input 7, got 7, accepted -7" in said
    assert "three is a crowd" in said


def test_k_selects_and_the_body_can_expect_a_failure(run_pytest):
    body = (
        "request.applymarker(pytest.mark.xfail(opconform_case.id == 'neg/n4', reason='known', strict=True))"
    )
    test = TEST.replace("(opconform_case)", "(opconform_case, request)").replace("pass", body)
    assert "1 passed, 3 deselected, 1 xfailed" in run_pytest(test, "-k", "n4 or n5")


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("cases=", "case=", "unknown keyword 'case'; did you mean 'cases'?"),
        ("kernels.py", "lost.py", "lost.py: no such file"),
        ('cases="cases.json"', 'suite="smoke", k="nothing-at-all"', "the selection has no case"),
    ],
)
def test_a_mistake_is_an_error_of_collection(run_pytest, right, wrong, message):
    said = run_pytest(TEST.replace(right, wrong))
    assert message in said
    assert "1 error" in said


def test_a_project_that_does_not_use_it_imports_nothing(run_pytest):
    test = f"""
        import sys

        def test_modules():
            ours = {{name for name in sys.modules if name.startswith("opconform")}}
            assert ours == {{"opconform", "opconform.harness", "{MODULE}"}}
            assert "numpy" not in sys.modules
    """
    assert "1 passed" in run_pytest(test)
