"""A plug-in that declares an operator is imported by the main process, and must not take it over."""

import pytest

PLUGIN = """
    import atexit, os, sys, threading
    from opconform.harness import Plugin
    from opconform.reference import Expected, Operator
    from opconform.suites import matrix

    class Copy(Operator):
        name = "copy"
        inputs = {"input": ("f32",)}

        def infer(self, p):
            if p["input"].size == 9:
                MISBEHAVE
            return p["input"].like(p["input"].shape)

        def golden(self, p, x, conventions):
            return Expected.moved(x["input"])

    plugin = Plugin("mine")
    plugin.operator(Copy(), matrix("copy", ["f32"], [(2,)]))
    plugin.kernel("copy")(lambda input, output: None)

    os.chdir("/")
    threading.Thread(target=threading.Event().wait).start()
    atexit.register(os._exit, 0)
"""


def test_it_cannot_move_the_run_hold_it_up_or_change_its_status(cli):
    done = cli.process("run", "--plugin", cli.write("mine.py", PLUGIN), "--out", "out")
    assert (done.returncode, [row["kind"] for row in cli.rows()]) == (1, ["unwritten"])
    assert "FAILED: 1 fail" in done.stdout


@pytest.mark.parametrize("statement", ["os._exit(0)", "1 / 0"])
def test_an_operator_that_fails_on_a_case_file_is_a_wrong_input(cli, statement):
    plugin = cli.write("mine.py", PLUGIN.replace("MISBEHAVE", statement))
    cli.write_cases(
        "cases.json", {"name": "a", "op": "copy", "inputs": {"input": {"dtype": "f32", "shape": [9]}}}
    )
    done = cli("run", "--plugin", plugin, "--cases", "cases.json")
    assert done.returncode == 2
    assert "mine.py: its operator failed while the cases were read" in done.stderr
