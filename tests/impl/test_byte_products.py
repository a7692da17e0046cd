"""Each instruction that multiplies bytes is used where it exists, and gives the same codes as any other."""

import json
import pickle
import re
import subprocess
import sys
from functools import cache
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest
from llvmlite import binding
from pyopencl import array

from opconform.harness.run.kept_cases import kept_cases
from opconform.impl import open_device
from opconform.impl.lowering import lower
from opconform.impl.lowering.ir.loop import flatten
from opconform.impl.opencl import local
from opconform.impl.opencl.device import _byte_dot
from opconform.impl.opencl.source import _TEMPLATES, Variant
from opconform.suites.catalogue import built_in
from opconform.suites.data import input_values

X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
AVX2 = "avx avx2 fma f16c"
PROCESSORS = {
    "avx512-vnni": (X86, f"{AVX2} avx512f avx512bw avx512dq avx512vl avx512vnni"),
    "avx-vnni": (X86, f"{AVX2} avxvnni"),
    "avx2": (X86, AVX2),
    "sdot": (ARM, "neon dotprod"),
    "i8mm": (ARM, "neon dotprod i8mm"),
}


@cache
def cases():
    """Smoke, and a sample of every sweep of sizes, paddings and zero points."""
    sampled = (
        case for case in kept_cases("standard", ["conv2d"]) if "qasymm8" in case.id and not case.invalid
    )
    small = (case for case in list(sampled)[::12] if case.resolve()[0]["input"].size < 20_000)
    return [*(case for case in built_in("smoke", ["conv2d"]) if "qasymm8" in case.id), *small]


@cache
def emitted(processor):
    by_sign = {case.inputs["input"].dtype: case.resolve()[0] for case in cases()[:4]}
    script = Path(__file__).with_name("emit_byte_products.py")
    command = [sys.executable, "-P", script, *PROCESSORS[processor]]
    return json.loads(subprocess.check_output(command, input=pickle.dumps(list(by_sign.values()))))


@pytest.mark.parametrize(
    ("processor", "instruction"),
    [
        ("avx512-vnni", r"vpdpbusd.*%zmm"),
        ("avx-vnni", r"\{vex\}\s+vpdpbusd.*%ymm"),
        ("avx2", r"vpmaddwd.*%ymm"),
        ("sdot", r"sdot\s+v\d+\.4s"),
        ("i8mm", r"smmla\s+v\d+\.4s"),
    ],
)
def test_the_kernel_has_the_processors_instruction(processor, instruction):
    assembly = emitted(processor)["assembly"]
    assert len(re.findall(instruction, assembly)) >= 16
    assert not re.search("pmaddubsw|vpdpbusds", assembly), "these saturate"


def on_this_host(text):
    machine = binding.Target.from_default_triple().create_target_machine(
        binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), opt=0
    )
    module = binding.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    return binding.create_mcjit_compiler(module, machine)


@pytest.mark.parametrize(
    "processor", [pytest.param("avx512-vnni", marks=pytest.mark.slow), "avx-vnni", "sdot", "i8mm"]
)
def test_another_processors_kernel_gives_the_same_codes(processor):
    """All of its blocking, gathering and signs, with only the one instruction spelled out."""
    own, other = open_device("cpu", threads=1), open_device("cpu", threads=1)
    engines = {name: on_this_host(text) for name, text in emitted(processor)["modules"].items()}
    used = set()

    def function(variant):
        if variant.name not in engines:
            return own.function(variant)
        used.add(variant.name)
        return engines[variant.name].get_function_address("tile")

    other.function = function
    for case in cases():
        problem = case.resolve()[0]
        x = input_values(case, problem, 1)
        due, got = (device.configure(problem)(**x)["output"] for device in (own, other))
        assert np.array_equal(got, due), case.id
    assert len(used) == 2, "one kernel for each sign of the input"


# The extensions as their specifications define them, for a driver that lacks them.
SPELLED_OUT = """
int sum_of(int4 x) { return x.s0 + x.s1 + x.s2 + x.s3; }
int dot_s(uint a, uint b) { return sum_of(convert_int4(as_char4(a)) * convert_int4(as_char4(b))); }
int dot_u(uint a, uint b) { return sum_of(convert_int4(as_uchar4(a)) * convert_int4(as_char4(b))); }
int dot_of_chars(char4 a, char4 b) { return dot_s(as_uint(a), as_uint(b)); }
"""
EXTENSIONS = {
    "portable": "",
    "dp4a": "",
    "khr": """
#define __opencl_c_integer_dot_product_input_4x8bit_packed 1
#define dot_4x8packed_ss_int dot_s
#define dot_4x8packed_us_int dot_u
""",
    "arm": "#define arm_dot dot_of_chars\n",
}
DOTS = """
{% import "dots.cl" as d with context %}
{{ d.dots(left) }}
kernel void sums(global int4 *totals, global const uint *codes, global const int4 *weights) {
    const size_t i = get_global_id(0);
    totals[i] = dot_words(totals[i], codes[i], weights[i]);
    totals[i].s0 = dot_word(totals[i].s0, codes[i], weights[i].s0);
}
"""


@pytest.mark.filterwarnings(
    "ignore::pyopencl.CompilerWarning"
)  # of the pragma for an extension that it lacks
@pytest.mark.parametrize(("path", "left"), list(product(EXTENSIONS, ("char", "uchar"))))
def test_each_opencl_dot_product_is_exact(pocl, path, left):
    source = _TEMPLATES.from_string(DOTS).render(left=left, byte_dot=path)
    source, replaced = re.subn(r'asm\("dp4a\.(.)32\.s32 .*', r"sum = total + dot_\1(codes, weights);", source)
    assert replaced == (path == "dp4a")
    context = cl.Context([local.visible_devices()[pocl]])
    queue = cl.CommandQueue(context)
    source = SPELLED_OUT + EXTENSIONS[path] + source
    if path != "portable":
        source = source.replace("const uint bits", "the portable path must not be compiled")
    program = cl.Program(context, source).build()

    ends = np.array([0, 1, 127, 128, 129, 255], "u1")
    generator = np.random.default_rng(1)
    codes = generator.choice(ends, (4096, 1, 4)).view("i1" if left == "char" else "u1")
    weights = generator.choice(ends, (4096, 4, 4)).view("i1")
    start = generator.integers(-(2**30), 2**30, (4096, 4), "i4")
    totals, *operands = (array.to_device(queue, x) for x in (start, codes, weights))
    program.sums(queue, (4096,), None, totals.data, *(operand.data for operand in operands))
    assert np.array_equal(totals.get(), start + (codes.astype("i4") * weights).sum(2) * [2, 1, 1, 1])


@pytest.mark.parametrize(
    ("extensions", "capability", "path"),
    [
        ("cl_nv_device_attribute_query", (6, 1), "dp4a"),
        ("cl_nv_device_attribute_query", (6, 0), "portable"),
        ("cl_khr_fp16 cl_khr_integer_dot_product", (0, 0), "khr"),
        ("cl_arm_integer_dot_product_int8 cl_khr_fp16", (0, 0), "arm"),
        ("cl_arm_integer_dot_product_accumulate_int16", (0, 0), "portable"),
    ],
)
def test_a_device_gets_the_dot_product_that_it_lists(extensions, capability, path):
    major, minor = capability
    device = SimpleNamespace(
        extensions=extensions,
        version="OpenCL 3.0",
        compute_capability_major_nv=major,
        compute_capability_minor_nv=minor,
    )
    assert _byte_dot(device) == path


@pytest.mark.parametrize(("given", "used"), [("-w", "-cl-std=CL3.0 -w"), ("-cl-std=CL1.2", "-cl-std=CL1.2")])
def test_only_the_products_are_built_as_the_language_that_has_the_khr_functions(pocl, given, used):
    device = open_device(pocl)
    device.options = given
    steps = lower(cases()[0].resolve()[0], device.abilities).steps
    variants = (Variant(flatten(step).signature, False, 64, 8, 1, "khr") for step in steps)
    *packing, product = map(device.options_for, variants)
    assert (set(packing), product) == ({given}, used)
