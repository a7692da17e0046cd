"""The built-in kernels through their own interface, and on paths that the suite alone does not choose."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opconform.harness.check import Context, check_case
from opconform.impl import open_device
from opconform.impl.neon import compiler
from opconform.impl.neon import device as cpu_module
from opconform.reference import Invalid, Rejected, Tensor, describe
from opconform.reference.operators import OPERATORS
from opconform.suites import matrix
from opconform.suites.catalogue import built_in
from opconform.suites.data import input_values
from opconform.suites.matrices.slicing import subscript


@pytest.fixture(scope="module")
def cpu():
    return open_device("cpu")


@pytest.fixture(scope="module", params=["cpu", "opencl"])
def device(request, cpu, pocl):
    return cpu if request.param == "cpu" else open_device(pocl)


def failures(device, cases):
    results = [check_case(Context(device, 1, 1 << 30), case) for case in cases]
    assert results
    return [f"{result.case}: {result.message}" for result in results if result.status != "pass"]


def test_kernel_on_numpy_arrays(device):
    kernel = device.configure(
        describe("embedding_lookup", input=Tensor("f32", (3, 2)), lookups=Tensor("s32", (2,)))
    )
    table = np.arange(6, dtype="f4").reshape(3, 2)
    with pytest.raises(Rejected):
        kernel(input=table, lookups=np.array([0, 3], "i4"))
    assert kernel(input=table, lookups=np.array([2, 0], "i4"))["output"].tolist() == [[4, 5], [0, 1]]
    with pytest.raises(Invalid, match="must have shape"):
        kernel(input=table[:2], lookups=np.array([2, 0], "i4"))
    with pytest.raises(Invalid, match="needs 24 bytes"):
        kernel.run({name: device.allocate(np.zeros(16, "u1")) for name in ("input", "lookups", "output")})


def test_slice_takes_new_bounds_without_compiling(device):
    kernel = device.configure(
        describe("strided_slice", input=Tensor("u8", (200,)), begin=[0], end=[64], strides=[1])
    )

    def builds():
        return (
            compiler.compiled.cache_info().misses if device.name == "cpu" else len(device.runtime._programs)
        )

    x, before = np.arange(200, dtype="u1"), builds()
    assert kernel(input=x, begin=[3], end=[67])["output"].tolist() == x[3:67].tolist()
    assert kernel(input=x, begin=[199], end=[7], strides=[-3])["output"].tolist() == x[199:7:-3].tolist()
    assert builds() == before
    with pytest.raises(Invalid, match="must have shape"):
        kernel(input=x, end=[65])


@pytest.mark.parametrize(
    "op", [name for name, operator in OPERATORS.items() if operator.outputs == ("output",)]
)
def test_split_windows_give_the_whole_and_write_nothing_else(cpu, op):
    for case in [case for case in built_in("smoke", [op]) if not case.invalid][:4]:
        problem = case.resolve()[0]
        kernel, x = cpu.configure(problem), input_values(case, problem, 1)
        whole = kernel(**x)["output"]
        halves = [(slice(0, extent // 3), slice(extent // 3, None)) for extent in whole.shape]
        for corner in np.ndindex(*[2] * whole.ndim):
            window = tuple(halves[axis][side] for axis, side in enumerate(corner))
            due = np.zeros_like(whole)
            due[window] = whole[window]
            assert kernel(**x, window=window)["output"].tobytes() == due.tobytes(), (case.id, window)


@pytest.mark.parametrize("threads", [1, 3, 7])
def test_any_number_of_threads_with_streaming_stores(monkeypatch, threads):
    for name in ("BYTES_PER_THREAD", "STREAM_BYTES", "STREAM_ROW_BYTES"):
        monkeypatch.setattr(cpu_module, name, 1)
    cases = (
        built_in("smoke", OPERATORS) + built_in("standard", ["strided_slice", "embedding_lookup"])[threads::9]
    )
    assert failures(open_device("cpu", threads=threads), cases) == []


def test_gpu_shaped_kernels_on_pocl(pocl):
    device = open_device(pocl)
    device.is_gpu = True
    movement = ["gather", "hashtable_lookup", "strided_slice"]
    ops = [*movement, "div", "reduce_sum", "arg_max", "top_k", "transpose_conv"]
    assert failures(device, [case for case in built_in("smoke", ops) if "/u8/" not in case.id]) == []


MISNAMED = """
    import ctypes
    import sys

    from opconform.harness.check import Context, check_case
    from opconform.impl import open_device
    from opconform.impl.opencl import pocl, runtime
    from opconform.suites.catalogue import built_in

    name = runtime.visible_devices()["opencl:pocl-embedded"].int_ptr + pocl.LLVM_CPU_OFFSET
    misnamed = sys.argv[1].encode()
    ctypes.c_char_p.from_address(name).value = misnamed
    context = Context(open_device("opencl:pocl-embedded"), 1, 1 << 30)
    print(*{check_case(context, case).status for case in built_in("smoke", ["arg_max"])[:2]})
"""


@pytest.mark.parametrize("name", ["generic", "x86-64"])
def test_embedded_pocl_that_misnames_the_processor(cli, pocl, name):
    """No name at all, as for a Zen 5, and one with narrower vectors than its library's, as for a Zen 4."""
    if pocl != "opencl:pocl-embedded":
        pytest.skip("the embedded PoCL is not installed")
    command = [sys.executable, cli.write("misnamed.py", MISNAMED), name]
    env = os.environ | {"POCL_CACHE_DIR": str(cli.folder / "cache")}
    assert subprocess.check_output(command, env=env, text=True, timeout=120) == "pass\n"


BOUND = st.none() | st.integers(-9, 9)
ENTRY = st.builds(slice, BOUND, BOUND, st.sampled_from([1, 2, 3, -1, -2])) | st.integers(-3, 2) | st.none()


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(ENTRY, max_size=3), st.integers(0, 4))
def test_any_subscript(cpu, entries, ellipsis_at):
    index = (*entries[:ellipsis_at], *[...] * (ellipsis_at <= len(entries)), *entries[ellipsis_at:])
    assert failures(cpu, matrix("strided_slice", ["u16"], [(3, 4, 7)], [subscript(index)], ["padded"])) == []


@pytest.mark.parametrize("turn", [1, 2, 3])
def test_the_suite_sees_a_last_row_lost_in_any_turn_of_a_vector_loop(pocl, turn):
    device = open_device(pocl)
    device.is_gpu, right = True, device.render
    cases = [case for case in built_in("standard", ["instance_norm"]) if "x1x19" in case.id]
    assert failures(device, cases) == []

    def losing(variant):
        guard = f"if (level + {turn} < depth) total = combine{variant.lanes}("
        wrong = guard.replace("<", "+ 1 <") if variant.formula == "deviation" else guard
        return right(variant).replace(guard, wrong)

    device.render = losing
    assert {failure.split("/")[1] for failure in failures(device, cases)} == {"f16", "f32"}
