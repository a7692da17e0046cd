"""The built-in kernels through their own interface, and on paths that the suite alone does not choose."""

import importlib
import os
import subprocess
import sys
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opconform.harness.check.check import check_case
from opconform.harness.check.context import Context
from opconform.harness.run.kept_cases import kept_cases
from opconform.impl import open_device
from opconform.impl.lowering import lower
from opconform.impl.lowering.ir.loop import flatten
from opconform.impl.lowering.ir.primitives import MatMul
from opconform.impl.neon import device as cpu_module
from opconform.impl.neon import local as host_cpu
from opconform.impl.opencl import adaptation
from opconform.impl.opencl.source import render
from opconform.reference import Invalid, Operator, Rejected, Tensor, describe
from opconform.reference.dtypes import bits, is_float
from opconform.reference.operator import FAMILIES
from opconform.reference.operators import OPERATORS, find, operators_with
from opconform.suites import matrix
from opconform.suites.catalogue import built_in
from opconform.suites.data import input_values
from opconform.suites.matrices.slicing import subscript


@pytest.fixture(scope="module")
def cpu():
    return open_device("cpu")


@pytest.fixture(scope="module")
def opencl(pocl):
    return open_device(pocl)


@pytest.fixture(scope="module")
def gpu_shaped(pocl):
    device = open_device(pocl)
    device.is_gpu = True
    return device


@pytest.fixture(params=["cpu", "opencl"])
def device(request):
    return request.getfixturevalue(request.param)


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
        if device.name == "cpu":
            return host_cpu._loaded.cache_info().misses
        return len(device.runtime._programs)

    x, before = np.arange(200, dtype="u1"), builds()
    assert kernel(input=x, begin=[3], end=[67])["output"].tolist() == x[3:67].tolist()
    assert kernel(input=x, begin=[199], end=[7], strides=[-3])["output"].tolist() == x[199:7:-3].tolist()
    assert builds() == before
    with pytest.raises(Invalid, match="must have shape"):
        kernel(input=x, end=[65])


@pytest.mark.parametrize(("bind", "result"), [("bind", 70), ("bind_with_constants", 20)])
def test_a_launch_has_its_own_weights_and_sees_them_change_unless_they_are_constants(cpu, bind, result):
    p = describe("conv2d", input=Tensor("f32", (1, 1, 3, 1)), weights=Tensor("f32", (1, 1, 2, 1)))
    kernel = cpu.configure(p)
    sets = [
        {name: cpu.allocate(np.full(p[name].size, value, "f4").view("u1")) for name in p.tensors}
        for value in (2, 3)
    ]
    launches = [getattr(kernel, bind)(buffers) for buffers in sets]
    for launch in launches:
        launch.run()
    p["input"].view(sets[0]["input"].bytes)[...] = 5
    p["weights"].view(sets[0]["weights"].bytes)[...] = 7
    launches[0].run()
    assert [buffers["output"].read().view("f4").tolist() for buffers in sets] == [[result] * 2, [18, 18]]


def with_one_nan(values):
    """Arithmetic may give any NaN, and a tail another one than the body."""
    return np.where(np.isnan(values), np.nan, values).astype(values.dtype) if is_float(values) else values


def whole_numbers(values):
    """A window may add in another order, and sums of small whole numbers are exact."""
    return (bits(values) % 7 + 1).astype(values.dtype) if is_float(values) else values


def assert_windows_give_the_whole_and_write_nothing_else(device, cases, prepare):
    assert cases
    for case in cases:
        problem = case.resolve()[0]
        kernel = device.configure(problem)
        x = {name: prepare(values) for name, values in input_values(case, problem, 1).items()}
        whole = kernel(**x)["output"]
        pieces = [(slice(0, extent // 3), slice(extent // 3, None)) for extent in whole.shape]
        for window in product(*pieces):
            due = np.zeros_like(whole)
            due[window] = whole[window]
            got = kernel(**x, window=window)["output"]
            if not find(case.op).moves_data:
                got, due = with_one_nan(got), with_one_nan(due)
            assert got.tobytes() == due.tobytes(), (case.id, window)


def valid_smoke_cases(op):
    return [case for case in built_in("smoke", [op]) if not case.invalid]


@pytest.mark.parametrize("op", operators_with(outputs=("output",)))
def test_windows_on_cpu(cpu, op):
    adds = find(op).family in ("products", "batched_products", "convolutions", "pools", "blocks")
    prepare = whole_numbers if adds else np.asarray
    assert_windows_give_the_whole_and_write_nothing_else(cpu, valid_smoke_cases(op)[:4], prepare)


@pytest.mark.parametrize(
    "op",
    [
        "div",
        "gather",
        "pad",
        "reduce_sum",
        "neg",
        "softmax",
        *(pytest.param(op, marks=pytest.mark.slow) for op in ("fully_connected", "transpose_conv")),
    ],
)
def test_windows_on_opencl(opencl, op):
    assert_windows_give_the_whole_and_write_nothing_else(opencl, valid_smoke_cases(op)[:2], whole_numbers)


@pytest.mark.parametrize("depth", [768, 3072])
def test_large_f32_products_all_work_from_packed_panels(depth):
    def kernels(op, **arguments):
        steps = lower(describe(op, **arguments), cpu_module.ABILITIES).steps
        return {cpu_module.variant_for(flatten(step)).kernel for step in steps if isinstance(step, MatMul)}

    rows, weights = Tensor("f32", (2, 100, depth)), Tensor("f32", (512, depth))
    assert kernels("fully_connected", input=rows, weights=weights) == {"panel_products"}
    assert kernels("matmul", x=rows, y=weights, transpose_y=True) == {"panels"}
    assert kernels("matmul", x=rows, y=Tensor("f32", (depth, 512))) == {"outer"}


def test_each_lowering_is_in_the_module_of_its_family():
    for family in FAMILIES:
        module = importlib.import_module(f"opconform.impl.lowering.ops.{family}")
        assert set(module.LOWERINGS) == set(operators_with(family=family))


def test_a_plugins_own_meaning_of_a_name_is_not_lowered(device):
    assert "sigmoid" in device.operators()
    OPERATORS["sigmoid"] = Operator()
    assert "sigmoid" not in device.operators()


@pytest.fixture
def eager(monkeypatch):
    """Makes `cpu` use every thread and streaming stores on the smallest cases."""
    for name in ("BYTES_PER_THREAD", "STREAM_BYTES", "STREAM_ROW_BYTES"):
        monkeypatch.setattr(cpu_module, name, 1)
    monkeypatch.setattr(host_cpu, "BYTES_TO_WAKE_FOR", 0)


@pytest.mark.parametrize("threads", [1, 3, 7])
def test_any_number_of_threads_with_streaming_stores(eager, threads):
    cases = built_in("smoke", ["embedding_lookup", "pad", "div", "reduce_sum", "fully_connected"])
    assert failures(open_device("cpu", threads=threads), [case for case in cases if case.revision == 1]) == []


@pytest.mark.slow
@pytest.mark.parametrize("threads", [1, 3, 7])
def test_any_number_of_threads_on_every_operator(eager, threads):
    copies = kept_cases("standard", ["strided_slice", "embedding_lookup"])[threads::9]
    assert failures(open_device("cpu", threads=threads), built_in("smoke", OPERATORS) + copies) == []


QUICK_TO_BUILD = ("strided_slice", "div", "top_k")


@pytest.mark.parametrize(
    "op", [op if op in QUICK_TO_BUILD else pytest.param(op, marks=pytest.mark.slow) for op in OPERATORS]
)
def test_gpu_shaped_kernels_on_pocl(gpu_shaped, op):
    cases = built_in("smoke", [op])
    if op in QUICK_TO_BUILD:
        cases = [case for case in cases if case.name.startswith("f32/")]
    assert failures(gpu_shaped, cases) == []


@pytest.mark.parametrize("dtype", ["qasymm8=0.03,140", "qasymm8_signed=0.03,5"])
def test_a_gpu_maps_many_codes_by_table(gpu_shaped, monkeypatch, dtype):
    monkeypatch.setattr(adaptation, "LONGEST_DENSE_ROW", 100)
    cases = list(matrix("hard_swish", [dtype], [(1027,)], data=["sweep"]))
    assert gpu_shaped.configure(cases[0].resolve()[0]).variants[0].by_table
    assert failures(gpu_shaped, cases) == []


MISNAMED = """
    import ctypes
    import sys

    from opconform.harness.check.check import check_case
    from opconform.harness.check.context import Context
    from opconform.impl import open_device
    from opconform.impl.opencl import local, pocl
    from opconform.suites.catalogue import built_in

    name = local.visible_devices()["opencl:pocl-embedded"].int_ptr + pocl.LLVM_CPU_OFFSET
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
    index = tuple(entries)
    if ellipsis_at <= len(entries):
        index = (*entries[:ellipsis_at], ..., *entries[ellipsis_at:])
    assert failures(cpu, matrix("strided_slice", ["u16"], [(3, 4, 7)], [subscript(index)], ["padded"])) == []


@pytest.mark.slow
@pytest.mark.parametrize("k", [9, 10, 11])
def test_the_suite_sees_a_last_row_lost_at_any_place_in_an_unrolled_loop(gpu_shaped, monkeypatch, k):
    cases = [case for case in kept_cases("standard", ["instance_norm"]) if "x1x19" in case.id]
    cases = [case for case in cases if case.revision == 1]
    assert failures(gpu_shaped, cases) == []

    def losing(variant):
        guard = f"if (x + {k} * step < last) part_sum +="
        return render(variant).replace(guard, guard.replace("<", "+ 1 <"))

    monkeypatch.setattr(gpu_shaped, "render", losing)
    assert {failure.split("/")[1] for failure in failures(gpu_shaped, cases)} == {"f16", "f32"}


@pytest.mark.parametrize(
    ("pixels", "padding", "steps"), [(4096, 0, 2), (4097, 0, 1), (4096, 1, 1), (64, 0, 1)]
)
def test_an_operand_for_a_few_channels_is_repeated_where_many_pixels_can_join(pixels, padding, steps):
    problem = describe("sub", x=Tensor("f32", (pixels, 3), row_padding=padding), y=Tensor("f32", (3,)))
    x, y = np.arange(3 * pixels, dtype="f4").reshape(-1, 3), np.array([0.5, 2, 7], "f4")
    assert len(lower(problem, cpu_module.ABILITIES).steps) == steps
    assert np.array_equal(open_device("cpu").configure(problem)(x=x, y=y)["output"], x - y)
