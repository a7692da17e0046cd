"""A write outside scratch memory fails the case, whoever's kernel it is."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from opconform.harness import Enqueue, Plugin, Scratch
from opconform.harness.check.check import check_case
from opconform.harness.check.concrete_case import ConcreteCase
from opconform.harness.check.context import Context
from opconform.harness.plugins.opencl import OpenCLPluginDevice
from opconform.harness.repro.standalone import standalone_script
from opconform.impl import open_device
from opconform.impl.lowering import kernel as lowered
from opconform.impl.lowering.ir.program import Program
from opconform.suites import Case, CaseTensor

CASE = Case("nine", "neg", {"input": CaseTensor("f32", (9,))})
SOURCE = """
    kernel void neg(global const float *x, global float *y, global float *aside, int shift, float sign) {
        int i = get_global_id(0);
        aside[i + shift] = x[i];
        y[i] = sign < 0 ? -aside[i + shift] : aside[i + shift];
    }
"""
SHIFTS = [(0, None), (1, "scratch0: 1 past its end"), (-1, "scratch0: 4 before its start")]


def context_on(device):
    return Context(device, seed=1, max_memory=1 << 28)


def assert_verdict(result, place):
    if place is None:
        assert (result.status, result.revision) == ("pass", 1)
    else:
        assert (result.status, result.kind, result.revision) == ("fail", "guard", 2)
        assert result.message == "guard: 4 bytes outside a scratch buffer of 36 bytes were written"
        assert result.examples[0] == place


@pytest.mark.parametrize("name", ["cpu", "opencl"])
def test_the_built_in_kernels_scratch_is_guarded(name, pocl, monkeypatch):
    context = context_on(open_device(pocl if name == "opencl" else name))
    for shift, place in SHIFTS:

        def through_scratch(problem, abilities, shift=shift):
            program = Program(problem, abilities)
            aside = program.temporary("f32", [9])
            aside = program.copy(aside._replace(offset=aside.offset + 4 * shift), program["input"])
            program.copy(program["output"], aside)
            return program

        monkeypatch.setattr(lowered, "lower", through_scratch)
        copy = Case("nine", "cast", {"input": CaseTensor("f32", (9,))})
        assert_verdict(check_case(context, copy), place)


@pytest.fixture
def plugin_context(cli, pocl):
    def make(shift, sign=-1.0, size=36):
        plugin = Plugin("mine")

        @plugin.opencl("neg", cli.write("k.cl", SOURCE))
        def neg(input, output):
            return Enqueue("neg", [input, output, Scratch(size), shift, sign], input.size, 1)

        return context_on(OpenCLPluginDevice(plugin, pocl.partition(":")[2], ""))

    return make


@pytest.mark.parametrize(("shift", "place"), SHIFTS)
def test_a_plug_ins_scratch_is_guarded(plugin_context, shift, place):
    assert_verdict(check_case(plugin_context(shift), CASE), place)


def test_it_does_not_hide_an_older_fault(plugin_context):
    result = check_case(plugin_context(shift=1, sign=1.0), CASE)
    assert (result.kind, result.revision) == ("values", 1)


def test_a_negative_size_is_the_kernels_fault(plugin_context):
    result = check_case(plugin_context(0, size=-4), CASE)
    assert result.status == "fail" and "a Scratch cannot have -4 bytes" in result.message


@pytest.mark.parametrize(("shift", "words"), [(0, "No fault"), (1, "#scratch0: byte 36")])
def test_the_standalone_script_guards_it_too(cli, plugin_context, shift, words):
    context = plugin_context(shift)
    worker = SimpleNamespace(call=lambda timeout, function, *arguments: function(context, *arguments))
    script = standalone_script(worker, ConcreteCase.of(CASE), check_case(context, CASE), 60)
    done = subprocess.run([sys.executable, cli.write("alone.py", script)], capture_output=True, text=True)
    assert done.returncode == shift and words in done.stdout, done.stdout + done.stderr
