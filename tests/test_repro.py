import json
import shlex
import subprocess
import sys
import textwrap
from types import SimpleNamespace

import numpy as np
import pytest

from opconform.harness import Plugin
from opconform.harness.check import Context
from opconform.harness.plugin_devices import HostPluginDevice
from opconform.harness.shrink import Shrinker
from opconform.reference.operators import OPERATORS
from opconform.suites import matrix
from opconform.suites.catalogue import built_in

HEAD = "import os, time\nimport numpy as np\nfrom opconform.harness import *\nplugin = Plugin('mine')\n"
WIDE = {"dtype": "f32", "shape": [2, 3, 53], "offset": 3, "row_padding": 2}


class InProcess:
    """In place of a worker, for kernels that neither crash nor hang."""

    spec = SimpleNamespace(device="mine", seed=1)

    def __init__(self, plugin):
        self._context = Context(HostPluginDevice(plugin), self.spec.seed, 1 << 28)

    def call(self, timeout, function, *arguments):
        return function(self._context, *arguments)

    stream = call

    def start(self):
        pass

    stop = start


def shrunk(kernel, case):
    plugin = Plugin("mine")
    plugin.kernel(case.op)(kernel)
    shrinker = Shrinker(InProcess(plugin), case, timeout=60, budget=600)
    assert shrinker.reproduces()
    shrinker.reduce()
    assert shrinker.finished
    return shrinker.best.written_out()


@pytest.mark.parametrize("op", list(OPERATORS))
def test_a_kernel_that_always_fails_shrinks_to_single_elements(op):
    cases = [case for case in built_in("smoke", [op]) if not case.invalid]
    for case in (cases[0], cases[-1]):
        problem = shrunk(lambda **everything: 1 / 0, case).resolve()[0]
        assert all(tensor.size <= 1 and tensor.dense for tensor in problem.inputs.values()), problem


def test_a_fault_of_the_vector_body_keeps_one_vector_and_one_value():
    def swaps_lanes(input, output):
        output.array = -input.array
        if input.shape and input.shape[-1] >= 16:
            output.array[..., [4, 5]] = output.array[..., [5, 4]]

    tensor = shrunk(swaps_lanes, *matrix("neg", ["s32"], [(3, 4, 1001)], layouts=["padded"])).inputs["input"]
    assert (tensor.shape, tensor.offset, tensor.row_padding) == ((16,), 0, 0)
    assert sorted(tensor.values) == [0] * 15 + [1]


def test_a_value_shrinks_to_the_threshold():
    def clamps(input, output):
        output.array = -np.minimum(input.array, 1000)

    tensor = shrunk(clamps, *matrix("neg", ["s32"], [(300, 300)])).inputs["input"]
    assert (tensor.shape, tensor.values) == ((), (1001,))


def test_the_layout_that_matters_stays():
    def drops_offset(input, output):
        output.array = -input.array + (output.offset > 0)

    case = shrunk(drops_offset, *matrix("neg", ["s32"], [(5, 9)], layouts=["aligned"]))
    problem = case.resolve()[0]
    assert problem["input"].dense
    assert (problem["output"].offset, problem["output"].row_padding) == (1, 0)


def test_attributes_shrink_with_the_extents_that_they_are_tied_to():
    def third_piece_fails(input, sizes, axis, **outputs):
        assert len(sizes) < 3 or 0 in sizes
        for output, piece in zip(
            outputs.values(), np.split(input.array, np.cumsum(sizes), axis), strict=False
        ):
            output.array = piece

    case = shrunk(
        third_piece_fails, *matrix("split", ["u8"], [(4, 70, 5)], [{"sizes": [9, 40, 21], "axis": 1}])
    )
    assert (case.inputs["input"].shape, case.attrs) == ((3,), {"sizes": [1, 1, 1]})


def test_it_does_not_stray_to_another_fault():
    def two_faults(input, output):
        output.array = -input.array + 1 // (input.size >= 7)

    assert shrunk(two_faults, *matrix("neg", ["s32"], [(50,)])).inputs["input"].shape == (7,)


def last_command(said, start):
    line = next(line for line in reversed(said.splitlines()) if start in line)
    return shlex.split(line[line.index(start) :])[1:]


def run_and_paste(cli, *options, tensor=WIDE):
    """Runs a failing case, then the command that it prints. Returns its output and the reduced input."""
    cli.write_cases("cases.json", {"name": "it's odd", "op": "neg", "inputs": {"input": tensor}})
    failed = cli("run", "--plugin", "my kernels.py", "--cases", "cases.json", "--out", "out", *options)
    assert failed.returncode == 1, failed.stderr
    done = cli(*last_command(failed.stdout, "opconform repro"))
    assert done.returncode == 0, done.stdout + done.stderr
    (case_file,) = (cli.folder / "repro").glob("*.json")
    return done.stdout, json.loads(case_file.read_text())["cases"][0]["inputs"]["input"]


def host_kernel(cli, fault):
    head = "@plugin.kernel('neg')\ndef neg(input, output, calls=[]):\n    output.array = -input.array\n"
    cli.write("my kernels.py", f"{HEAD}{head}    calls.append(0)\n    if input.size >= 5: {fault}\n")


@pytest.mark.parametrize(
    ("fault", "options", "words"),
    [
        ("os.abort()", ["--threads", 1], "SIGABRT"),
        ("time.sleep(600)", ["--timeout", 1], "no answer within 1 s"),
        ("output.array += len(calls) == 2", ["--seed", 7], "second launch"),
    ],
    ids=["crash", "hang", "second launch of a process"],
)
def test_faults_that_need_a_process_of_their_own(cli, fault, options, words):
    host_kernel(cli, fault)
    said, tensor = run_and_paste(cli, *options, tensor={"dtype": "s32", "shape": [6], "values": [0] * 6})
    assert tensor["shape"] == [5]
    again = cli(*last_command(said, "opconform run"))
    assert again.returncode == 1
    assert words in again.stdout


def test_what_cannot_be_reproduced(cli):
    host_kernel(cli, "output.array += 1")
    cli("run", "--plugin", "my kernels.py", "-k", "neg/f32/1", "-k", "neg/f32/9", "--out", "out")
    record = cli.folder / "out/run.jsonl"
    record.write_text(record.read_text().replace('"mine"', '"board-1/mine"'))
    host_kernel(cli, "pass\nopen('imported', 'w')")

    def repro(case, *options):
        done = cli("repro", "out", case, "--out", "repro", *options)
        return done.returncode, done.stdout + done.stderr

    status, said = repro("neg/f32/9")
    assert (status, (cli.folder / "imported").exists()) == (2, False)
    assert "--plugin 'my kernels.py'; options are never taken from a record" in said
    assert repro("neg/f32/1") == (2, "Error: out: neg/f32/1 did not fail, crash or hang in that run\n")
    assert "did you mean 'neg/f32/9'?" in repro("neg/f32/9x")[1]
    fixed = repro("neg/f32/9", "-d", "board-1/mine", "--plugin", "my kernels.py")
    assert fixed == (1, "neg/f32/9 does not fail on mine when it runs alone: pass\n")


def opencl_kernel(cli, statement):
    launcher = """
        @plugin.opencl("neg", "k.cl")
        def neg(input, output):
            return Enqueue("neg", [input, input.offset, output], input.size, 1)
    """
    cli.write("my kernels.py", HEAD + textwrap.dedent(launcher))
    signature = "kernel void neg(global const float *x, int offset, global float *y)"
    cli.write(
        "k.cl", f"{signature} {{\n  int i = get_global_id(0);\n  y[i] = -x[offset + i];\n  {statement}\n}}\n"
    )


def run_clean(script):
    """In an interpreter that cannot import opconform."""
    blocked = "import sys\nsys.modules['opconform'] = None\n"
    (clean := script.with_name("clean.py")).write_text(blocked + script.read_text())
    return subprocess.run([sys.executable, "-I", clean], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("statement", "shape", "words"),
    [
        ("if (i == SPOT) y[i] = 9;", [4], "output, element 3: got 9.0"),
        ("if (i == SPOT) y[-1] = 0;", [4], "output: byte -4 of its buffer changed"),
        ("y[SPOT] = undeclared;", [], "undeclared"),
        ("((volatile global const float *)x)[offset + i + 10 * SPOT + 2];", [], "killed by signal 11"),
    ],
    ids=["values", "guard", "build", "unused read past the end"],
)
def test_the_standalone_script_exits_1_only_while_the_fault_is_there(cli, pocl, statement, shape, words):
    opencl_kernel(cli, statement)
    options = ["-d", pocl.replace("opencl", "mine"), "--cl-options=-DSPOT=3 -w"]
    said, tensor = run_and_paste(cli, *options, tensor={"dtype": "f32", "shape": [40], "offset": 5})
    assert tensor["shape"] == shape
    assert "exits 1 here" in said
    (script,) = (cli.folder / "repro").glob("*.py")
    faulty = run_clean(script)
    assert faulty.returncode == 1
    assert words in faulty.stdout + faulty.stderr
    script.write_text(script.read_text().replace(statement, ""))
    assert run_clean(script).returncode == 0


def test_a_built_in_kernel_gets_a_script_too(cli, pocl):
    """Finite-only mathematics lets the compiler drop the test for NaN."""
    inputs = {"input": {"dtype": "f32", "shape": [3], "values": [1, "nan", 2]}}
    case = {"name": "nan", "op": "reduce_max", "attrs": {"axes": [0]}, "inputs": inputs}
    cli.write_cases("cases.json", case)
    option = "-cl-finite-math-only"
    failed = cli("run", "-d", pocl, "--cases", "cases.json", f"--cl-options={option}", "--out", "out")
    assert "exits 1 here" in cli(*last_command(failed.stdout, "opconform repro")).stdout
    (script,) = (cli.folder / "repro").glob("*.py")
    script.write_text(script.read_text().replace(option, ""))
    assert run_clean(script).returncode == 0
