"""The built-in OpenCL kernels on devices with small limits, or with the embedded profile."""

import json
import platform
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from programs import require
from small_device import EMBEDDED, not_passed, small_device, without_int64

from opconform.impl.errors import BuildError, Unsupported
from opconform.impl.lowering import lower
from opconform.impl.lowering.ir.loop import flatten
from opconform.impl.opencl.local_memory import local_bytes
from opconform.impl.opencl.profile import NO_INT64, conventions_of
from opconform.impl.opencl.source import render
from opconform.reference import Tensor, describe
from opconform.suites.catalogue import built_in

TOWARD_ZERO = "__builtin_ia32_ldmxcsr(0x7F80);"


def first_case(op, dtype):
    return next(case for case in built_in("smoke", [op]) if case.name.startswith(dtype))


def last_kernel(device, case):
    return device.fitted(flatten(lower(case.resolve()[0], device.abilities).steps[-1]))[1]


@pytest.mark.parametrize(
    ("op", "limits", "kernel", "group"),
    [
        ("conv2d", {"local_memory": 4096}, "convolve", 8),
        ("conv2d", {"work_group_size": 3}, "convolve_alone", 2),
        ("conv2d", {"local_memory": 1024}, "convolve_alone", 128),
        ("attention", {"local_memory": 4096, "work_group_size": 48}, "attend", 4),
    ],
)
def test_a_kernel_shrinks_to_fit_and_stays_right(pocl, op, limits, kernel, group):
    device, case = small_device(pocl, **limits), first_case(op, "f32/")
    variant = last_kernel(device, case)
    assert (variant.entry, variant.group) == (kernel, group)
    assert not_passed(device, [case]) == {}


def test_local_memory_is_counted_as_the_driver_counts_it(pocl):
    device = small_device(pocl, local_memory=4096)
    variant = last_kernel(device, first_case("attention", "f32/"))
    kernel = device.runtime.kernel(render(variant), "", variant.entry)
    assert local_bytes(render(variant)) == kernel.local_memory > 0


def test_a_kernel_that_cannot_fit_is_skipped_with_the_reason(pocl):
    device = small_device(pocl, local_memory=16)
    (reason,) = not_passed(device, [first_case("attention", "f32/")]).values()
    assert reason == "skip: the kernel attend needs more than 16 bytes of local memory"


def test_without_int64_only_such_tensors_are_skipped(pocl):
    cases = [first_case("top_k", "f32/"), first_case("max_pool2d", "f32/"), first_case("pad", "s64/")]
    skipped = {cases[-1].id: f"skip: {NO_INT64}, which the kernel copies needs"}
    assert not_passed(small_device(pocl, **EMBEDDED), cases) == skipped


def test_a_usual_kernel_does_not_build_without_int64(pocl):
    device = small_device(pocl)
    device.render = lambda variant: without_int64(render(variant))
    with pytest.raises(BuildError, match="poisoned"):
        device.configure(describe("neg", input=Tensor("f32", (4,))))


def test_a_buffer_past_the_reach_of_narrow_indices_is_refused(pocl):
    with pytest.raises(Unsupported, match="a buffer of 2147483648 bytes"):
        small_device(pocl, **EMBEDDED).configure(describe("neg", input=Tensor("f32", (1 << 29,))))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it sets the rounding mode of SSE")
@pytest.mark.parametrize("is_told", [True, False])
def test_quantizing_while_floats_round_toward_zero(pocl, is_told):
    device = small_device(pocl, rounds_to_nearest=not is_told)
    device.render = lambda variant: render(variant).replace("Plan p) {", f"Plan p) {{ {TOWARD_ZERO}")
    values = np.arange(-100, 100, 0.25, "f4")
    codes = Tensor("qasymm8_signed", values.shape, scale=1.0, zero_point=0)
    kernel = device.configure(describe("cast", input=Tensor("f32", values.shape), output=codes))
    assert np.array_equal(kernel(input=values)["output"], np.rint(values)) == is_told


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it sets the rounding mode of SSE")
def test_a_kernel_that_rounds_toward_zero_passes_only_with_that_allowance(pocl):
    device = small_device(pocl, **EMBEDDED)
    device.render = lambda variant: re.sub(r"(?s)(kernel .*?\) \{)", rf"\1 {TOWARD_ZERO}", render(variant))
    cases = [case for case in built_in("smoke", ["add"]) if case.name.startswith("f32/")]
    assert not_passed(device, cases)
    device.conventions = lambda op: conventions_of(device.runtime.capabilities, False)
    assert not not_passed(device, cases)


def test_the_embedded_profile_has_its_allowances(pocl):
    full = small_device(pocl).runtime.capabilities
    embedded = full._replace(**EMBEDDED, has_infinities=False)
    assert conventions_of(full, False).allowances() == ["division_ulps=2.5", "sqrt_ulps=3"]
    assert conventions_of(embedded, False).allowances() == [
        "division_ulps=3",
        "sqrt_ulps=4",
        "function_ulps=4",
        "rounds_toward_zero",
        "finite_only",
    ]
    assert not embedded.has_int64
    assert embedded._replace(extensions=("cles_khr_int64",)).has_int64


@pytest.mark.slow
@pytest.mark.parametrize("group", [1, 64])
def test_smoke_on_the_least_embedded_device(group):
    require("oclgrind")
    limits = ["--local-mem-size", "1024", "--max-wgsize", str(group)]
    script = Path(__file__).parents[1] / "small_device.py"
    left = json.loads(subprocess.check_output(["oclgrind", *limits, sys.executable, script]))
    assert left
    assert {case: why for case, why in left.items() if not ("s64" in case and NO_INT64 in why)} == {}
