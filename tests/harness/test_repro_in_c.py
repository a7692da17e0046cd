"""Reproducers in C, built and run: each exits 1 while its fault is there, and 0 once that is mended."""

import dataclasses
import subprocess
from pathlib import Path

import numpy as np
import pyopencl as cl
import pytest
from programs import require
from test_repro import InProcess

from opconform.harness import NC4HW4_IMAGE, Enqueue, Image, Plugin
from opconform.harness.check.check import check_case
from opconform.harness.check.concrete_case import ConcreteCase
from opconform.harness.check.context import Context
from opconform.harness.plugins.c_device import open_c_source
from opconform.harness.plugins.opencl import OpenCLPluginDevice
from opconform.harness.repro import c_text
from opconform.harness.repro.c_file import c_file
from opconform.harness.workers.state import WorkerSpec
from opconform.harness.workers.worker import Worker
from opconform.impl import open_device
from opconform.impl.agent.build import ARCHITECTURES
from opconform.impl.agent.targets import parse_target
from opconform.impl.registry import Settings
from opconform.reports.record.record import Result
from opconform.suites import Case, CaseTensor, matrix

pytestmark = pytest.mark.system
ROWS = Case("rows", "neg", {"input": CaseTensor("f32", (2, 32), offset=3, row_padding=2)})
(PACKED,) = matrix("conv2d", ["f32"], [[(1, 4, 4, 3), (5, 2, 2, 3), (5,)]])
BAD_INDEX = Case(
    "bad",
    "gather",
    {"input": CaseTensor("f32", (4, 3)), "indices": CaseTensor("s32", (2,), values=(1, 4))},
    attrs={"axis": 0},
)
C_KERNEL = """
    #include <opconform.h>
    #include <stdlib.h>
    #include "rows.h"
    static opconform_status run(opconform_call *call) {
        const opconform_tensor *input = &call->tensors[0], *output = &call->tensors[1];
        for (size_t i = 0; i < input->size; i++) *at(output, i) = -*at(input, i);
        size_t last = input->size - 1;
        %s
        return OPCONFORM_OK;
    }
    static const opconform_kernel KERNELS[] = {{"neg", "dtypes=f32", run}};
    OPCONFORM_PLUGIN("mine", KERNELS);
"""
ROWS_HEADER = """
    static volatile float *at(const opconform_tensor *t, size_t i) {
        size_t width = t->rank ? t->shape[t->rank - 1] : 1;
        return (float *)t->data + i / width * (t->rank > 1 ? t->strides[t->rank - 2] : 0) + i % width;
    }
"""


def written(device, case, launches=2):
    """The file does not depend on whether the case has failed."""
    concrete = dataclasses.replace(ConcreteCase.of(case), launches=launches)
    worker = device if isinstance(device, Worker) else InProcess(Context(device, 1, 1 << 28))
    return c_file(
        worker, concrete, Result(case=case.id, device="any", status="fail", message='"*/ é'), 300
    ).text


@pytest.fixture
def outcome(tmp_path):
    def build_and_run(text, *arguments, compiler="cc", emulator=()):
        source, program = tmp_path / "alone" / "repro.c", tmp_path / "alone" / "repro"
        source.parent.mkdir(exist_ok=True)
        source.write_text(text, "utf-8")
        options = ["-Wall", "-Wno-unused-variable", "-Werror", "-pthread", "-lm", "-ldl"]
        subprocess.run([compiler, source, *options, "-o", program], check=True)
        ran = subprocess.run([*emulator, program, *arguments], capture_output=True, text=True)
        return ran.returncode, ran.stdout

    return build_and_run


def replaced(text, old, new):
    assert old in text
    return text.replace(old, new)


@pytest.fixture(scope="module")
def c_kernel_file(module_cli):
    module_cli.write("rows.h", ROWS_HEADER)
    source = module_cli.write("mine.c", C_KERNEL % "/* the fault */")
    return written(open_c_source(source, "mine", Settings()), ROWS)


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("*at(output, last) = 1e30f;", "output, element 63: got 1.00000002e+30, accepted"),
        ("*at(output, 0) = NAN;", "output, element 0: got nan"),
        ("at(output, 0)[-1] = 0;", "output: byte -4 of its buffer changed"),
        ("at(input, 31)[1] = 0;", "input: byte 142 of its buffer changed"),
        ("*at(input, 0) += 100;", "input: byte 15 of its buffer changed"),
        ("at(input, last)[1];", "launch 2\nFAULT: killed by signal 11"),
        ("for (;;) pause();", "FAULT: no end within 1 s"),
        ("exit(0);", "called exit"),
        ("return OPCONFORM_REJECTED;", "valid values were rejected"),
        ('return opconform_because(call, OPCONFORM_FAILED, "no luck");', "status 3: no luck"),
    ],
)
def test_each_kind_of_fault_shows(outcome, c_kernel_file, statement, words):
    text = replaced(c_kernel_file, "/* the fault */", statement)
    if "pause" in statement:
        text = replaced(text, "REPRO_TIMEOUT 300", "REPRO_TIMEOUT 1")
    status, said = outcome(text)
    assert (status, words in said) == (1, True), said


def test_a_right_c_kernel_passes_and_gets_its_attributes_and_scratch(outcome, c_kernel_file):
    assert outcome(c_kernel_file)[0] == 0
    device = open_c_source(Path(__file__).parents[2] / "examples" / "kernels.c", "kernels", Settings())
    text = written(device, Case("one", "softmax", {"input": CaseTensor("f32", (2, 5))}, attrs={"beta": 0.3}))
    assert outcome(text)[0] == 0
    assert outcome(replaced(text, "{0.3}", "{0.4}"))[0] == 1


def test_the_command_writes_and_tries_the_file(cli, outcome):
    fault = "if (last > 6) *at(output, 7) = 5;"
    cli.write("rows.h", ROWS_HEADER)
    plugin = ["--plugin", cli.write("mine.c", C_KERNEL % fault)]
    case = {"op": "neg", "name": "row", "inputs": {"input": {"dtype": "f32", "shape": [20]}}}
    assert cli("run", *plugin, "--cases", cli.write_cases("cases.json", case), "--out=out").returncode == 1
    done = cli("repro", "out", cli.rows()[0]["case"], *plugin, "--out=reduced")
    assert ".c (exits 1 here)" in done.stdout, done.stdout + done.stderr
    (path,) = (cli.folder / "reduced").glob("*.c")
    assert outcome(replaced(path.read_text(), fault, ""))[0] == 0


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        ("f16", (6e-8, -65504, "inf")),
        ("bf16", (1.5, "nan", -0.0)),
        ("s64", (-(2**63), 2**53 + 1, 7)),
        ("s8", (-128, 5, 127)),
    ],
)
def test_values_of_each_kind_are_exact(outcome, dtype, values):
    case = Case("one", "reshape", {"input": CaseTensor(dtype, (3,), values=values)}, attrs={"shape": [3, 1]})
    text = written(open_device("cpu"), case, launches=1)
    assert outcome(text)[0] == 0
    status, said = outcome(replaced(text, "        run_current();", "        if (0) run_current();"))
    assert status == 1
    accepted = [line.rpartition("accepted ")[2] for line in said.splitlines() if "accepted" in line]
    if dtype.startswith("s"):
        assert tuple(map(int, accepted)) == values
    else:
        np.testing.assert_allclose(np.array(accepted, float), np.array(values, float), rtol=0.01)


@pytest.mark.parametrize("device", ["cpu", "opencl"])
def test_built_in_kernels_pack_their_weights_and_reject_bad_values(outcome, device, pocl, pocl_library):
    device, arguments = (
        (open_device(pocl), ["", pocl_library]) if device == "opencl" else (open_device("cpu"), [])
    )
    assert outcome(written(device, PACKED), *arguments)[0] == 0
    text = written(device, BAD_INDEX, launches=1)
    assert outcome(text, *arguments)[0] == 0
    status, said = outcome(replaced(text, ".role = REPRO_FLAG", ".role = REPRO_SCRATCH"), *arguments)
    assert (status, "bad values were accepted" in said) == (1, True)


@pytest.mark.parametrize(
    ("name", "emulator"),
    [("aarch64", "qemu-aarch64"), pytest.param("armv7", "qemu-arm", marks=pytest.mark.slow)],
)
def test_a_targets_machine_code_runs_there(outcome, name, emulator):
    settings, gnu = Settings(target=parse_target(f"qemu:{name}"), target_threads=3), ARCHITECTURES[name].gnu
    require(emulator, f"{gnu}-gcc")
    with Worker(WorkerSpec("cpu@there", settings=settings, max_memory=1 << 28)) as worker:
        text = written(worker, Case("long", "neg", {"input": CaseTensor("f32", (100_000,))}), launches=1)
    there = {"compiler": f"{gnu}-gcc", "emulator": [emulator, "-L", f"/usr/{gnu}"]}
    assert ".step.parts = 3" in text
    assert outcome(text, **there)[0] == 0
    status, said = outcome(replaced(text, "1, 100000}", "1, 99999}"), **there)
    assert (status, "output, element 99999: got nan" in said) == (1, True), said


IMAGES = """
kernel void neg(read_only image2d_t x, write_only image2d_t y) {
    int2 at = (int2)(get_global_id(0), get_global_id(1));
    write_imagef(y, at, -read_imagef(x, at) /* "??)\\ */ + 1);
}
kernel void neg1(read_only image1d_buffer_t x, write_only image1d_buffer_t y, local int *spare, float sign) {
    int i = get_global_id(0);
    write_imagef(y, i, sign * read_imagef(x, i) /* "??)\\ */ + 1);
}"""


def test_a_plugin_with_images_and_a_layout(cli, outcome, pocl, pocl_library):
    plugin = Plugin("mine")

    @plugin.opencl("neg", cli.write("images.cl", IMAGES), layouts=NC4HW4_IMAGE)
    def neg(input, output):
        height, width, _ = output.packed_shape
        return Enqueue("neg", [Image(input), Image(output)], (width, height), (1, 1))

    device = OpenCLPluginDevice(plugin, pocl.partition(":")[2], "")
    (case,) = matrix("neg", ["f32"], [(2, 3, 2, 5)])
    assert check_case(Context(device, 1, 1 << 28), case).status == "fail"
    text = written(device, case)
    assert outcome(text, "", pocl_library)[0] == 1
    assert outcome(replaced(text, " + 1);\\n", ");\\n"), "", pocl_library)[0] == 0
    status, said = outcome(replaced(text, " + 1);\\n", " + missing);\\n"), "", pocl_library)
    assert (status, "undeclared identifier 'missing'" in said) == (1, True)
    status, said = outcome(text, "no such device", pocl_library)
    assert (status, "PoCL" in said) == (2, True)


def test_images_over_buffers_local_memory_and_values(cli, outcome, pocl, pocl_library):
    plugin = Plugin("mine")

    @plugin.opencl("neg", cli.write("images.cl", IMAGES))
    def neg(input, output):
        return Enqueue("neg1", [Image(input, (2, 4)), Image(output, (2, 4)), cl.LocalMemory(4), -1], 2, 1)

    device = OpenCLPluginDevice(plugin, pocl.partition(":")[2], "")
    text = written(device, next(matrix("neg", ["f32"], [(8,)])))
    status, said = outcome(text, "", pocl_library)
    assert (status, "output, element 0: got" in said) == (1, True), said
    assert outcome(replaced(text, " + 1);\\n", ");\\n"), "", pocl_library)[0] == 0


def test_any_text_survives_as_a_string_and_stays_within_a_comment(outcome):
    text = 'a "quote", \\n, ??/ ???) \t\x01' + "7 é */ /*\n\\"
    program = f"#include <stdio.h>\n/* {c_text.comment(text)} */\n"
    program += f"int main(void) {{ fputs({c_text.string(text)}, stdout); }}"
    assert outcome(program) == (0, text)
