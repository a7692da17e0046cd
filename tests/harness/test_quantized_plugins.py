"""Quantized kernels as their authors meet the harness: plug-ins, case files, failures and reproducers."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from judging import results, statuses

from opconform.harness import Plugin
from opconform.harness.selftest.kernels.requantizing import rescaled
from opconform.reference import Conventions
from opconform.reference.conventions import EXACT_RULES
from opconform.suites import Case, CaseTensor
from opconform.suites.catalogue import built_in
from opconform.suites.files import parse_case

EXAMPLES = Path(__file__).parents[2] / "examples"
INT8 = "qasymm8_signed"
# The first channel's sums are -1 and 5, which its multiplier of 1/2 puts at ties.
LAYER = {
    "name": "layer",
    "op": "fully_connected",
    "inputs": {
        "input": {"dtype": INT8, "shape": [2, 2], "scale": 0.5, "zero_point": -3, "values": [-2, -1, 1, 2]},
        "weights": {
            "dtype": INT8,
            "shape": [3, 2],
            "scale": [1, 0.26, 0],
            "zero_point": 0,
            "quantized_axis": 0,
            "values": [1, 1, 127, -128, 5, 5],
        },
        "bias": {"dtype": "s32", "shape": [3], "values": [-4, 100, 2**30]},
    },
    "outputs": {"output": {"scale": 1, "zero_point": 10}},
}


def layer_plugin(followed, declared, seen=None, **terms):
    def kernel(input, weights, bias, output):
        rows = input.array.reshape(-1, weights.shape[1]).astype("i8") - input.zero_point
        sums = rows @ (weights.array.T.astype("i8") - np.array(weights.zero_point)) + bias.array
        steps = rescaled(sums, input.scale * np.array(weights.scale) / output.scale, followed)
        output.array = np.clip(steps + output.zero_point, -128, 127)
        if seen is not None:
            seen.append((weights.scale, weights.quantized_axis, bias.dtype, output.array.tolist()))

    plugin = Plugin("mine", conventions=Conventions(requantize=declared))
    plugin.kernel("fully_connected", **{"dtypes": [INT8], "accepts": ["per_channel"]} | terms)(kernel)
    return plugin


def test_a_kernel_gets_the_axis_of_the_scales_counted_from_the_start():
    inputs, seen = LAYER["inputs"], []
    case = parse_case(LAYER | {"inputs": inputs | {"weights": inputs["weights"] | {"quantized_axis": -2}}})
    assert statuses(layer_plugin("two_step", "two_step", seen), [case]) == ["pass"]
    assert {axis for _, axis, _, _ in seen} == {0}


def test_a_host_kernel_gets_the_scales_and_the_bias_of_a_case_file():
    seen = []
    assert statuses(layer_plugin("two_step", "two_step", seen), [parse_case(LAYER)]) == ["pass"]
    assert seen[0] == ((1, np.float32(0.26), 0), 0, "s32", [[10, 6, 10], [13, 6, 10]])


@pytest.mark.parametrize("terms", [{"accepts": []}, {"dtypes": ["f32"]}, {"dtypes": {}}])
def test_a_host_kernel_that_did_not_ask_is_not_called(terms):
    seen = []
    assert statuses(layer_plugin("f32", "f32", seen, **terms), [parse_case(LAYER)]) == ["skip"]
    assert seen == []


def test_a_float_kernel_from_before_gets_neither_quantized_cases_nor_skips(cli):
    source = """
        import numpy as np
        from opconform.harness import Plugin

        plugin = Plugin("mine")

        @plugin.kernel("fully_connected")
        def layer(input, weights, bias, output, activation):
            sums = input.array.reshape(-1, weights.shape[1]).astype("f8") @ weights.array.T + bias.array
            output.array = sums.clip(*{"none": [-np.inf], "relu": [0], "relu6": [0, 6]}[activation])

        plugin.validate("fully_connected")(lambda: None)
    """
    cli.write("mine.py", source)
    done = cli("run", "--plugin", "mine.py", "--suite", "smoke", "-j", 1, "--out", "out")
    assert any("qasymm8" in case.id for case in built_in("smoke", ["fully_connected"]))
    assert [row["case"] for row in cli.rows() if row["status"] == "skip" or "qasymm8" in row["case"]] == []
    assert any(row["status"] == "pass" for row in cli.rows()), done.stdout


@pytest.mark.parametrize("followed", EXACT_RULES)
def test_a_failure_names_the_rule_that_the_kernel_follows(followed):
    cases = [case for case in built_in("smoke", ["fully_connected"]) if "dyadic" in case.id]
    declared = "f32" if followed != "f32" else "two_step"
    failed = [
        result for result in results(layer_plugin(followed, declared), cases) if result.status == "fail"
    ]
    assert failed
    assert all(f"requantize={followed}" in result.message.split() for result in failed)
    assert set(statuses(layer_plugin(followed, followed), cases)) == {"pass", "skip"}


def test_the_rule_holds_for_the_first_quantized_operators_too():
    def cast(input, output):
        output.array = rescaled(input.array, np.array(input.scale / output.scale), "two_step_half_up")

    def judged(rule):
        plugin = Plugin("mine", conventions=Conventions(requantize=rule))
        plugin.kernel("cast")(cast)
        source = CaseTensor(INT8, (3,), 1.0, 0, values=(1, -2, -6))
        case = Case("quarter", "cast", {"input": source}, {"output": CaseTensor(INT8, None, 4.0, 0)})
        return results(plugin, [case])[0]

    assert judged("two_step_half_up").status == "pass"
    assert judged("nearest").message.endswith("under the convention requantize=two_step_half_up")


@pytest.mark.parametrize(
    ("error", "declared", "ending"),
    [(1, 1, ""), (1, 0, "function_codes=1"), (2, 1, "function_codes=2"), (3, 2, "are wrong")],
)
def test_a_table_declares_its_error_in_codes(error, declared, ending):
    def tanh(input, output):
        exact = np.rint(np.tanh(input.array * input.scale) / output.scale)
        output.array = np.clip(exact + error, -128, 127)

    plugin = Plugin("mine")
    plugin.kernel("tanh", dtypes=[INT8], conventions=Conventions(function_codes=declared))(tanh)
    tensors = {"input": CaseTensor(INT8, (200,), 0.02, 0)}, {"output": CaseTensor(INT8, None, 2**-7, 0)}
    (result,) = results(plugin, [Case("table", "tanh", *tensors)])
    assert result.status == ("fail" if ending else "pass")
    assert result.message.endswith(ending)


@pytest.fixture
def example(cli, pocl):
    """The options that run the OpenCL example."""
    shutil.copytree(EXAMPLES, cli.folder / "examples")
    return (
        "--plugin",
        "examples/int8_kernel.py",
        "-d",
        pocl.replace("opencl", "my-int8"),
        "-j",
        1,
        "--out",
        "out",
    )


def test_the_opencl_example_passes(cli, example):
    done = cli("run", *example, "-k", "*per-channel*every-shift*", "-k", "*dyadic*")
    assert done.returncode == 0, done.stdout + done.stderr
    assert sum(row["status"] == "pass" for row in cli.rows()) > 10
    assert "requantize=two_step" in (cli.folder / "out/report.html").read_text()


def test_an_opencl_fault_shrinks_to_two_channels_and_a_script(cli, example):
    source = cli.folder / "examples/int8.cl"
    source.write_text(source.read_text().replace("multipliers[channel]", "multipliers[0]"))
    cli.write_cases("layer.json", LAYER)
    failed = cli("run", *example, "--cases", "layer.json")
    assert failed.returncode == 1, failed.stdout + failed.stderr

    command = next(line for line in failed.stdout.splitlines() if "opconform repro" in line)
    done = cli(*shlex.split(command.partition("opconform ")[2]))
    (case_file,), (script,) = ((cli.folder / "repro").glob(pattern) for pattern in ("*.json", "*.py"))
    weights = json.loads(case_file.read_text())["cases"][0]["inputs"]["weights"]
    assert (weights["shape"], len(set(weights["scale"]))) == ([2, 1], 2), done.stdout
    alone = subprocess.run([sys.executable, "-I", script], capture_output=True, text=True)
    assert (alone.returncode, "output, element 1" in alone.stdout) == (1, True), alone.stdout
