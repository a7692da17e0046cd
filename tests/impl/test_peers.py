import json
import re
from pathlib import Path

import msgspec
import numpy as np
import pytest

from opconform.harness.check.check import Check, check_case
from opconform.harness.check.context import Context
from opconform.impl import open_device
from opconform.reference import Conventions, Tensor, describe
from opconform.reference.operator import expect
from opconform.reference.operators import BUILT_IN, find, operators_with
from opconform.reports.record.baseline import parse_baseline
from opconform.suites import Case
from opconform.suites.case import CaseTensor
from opconform.suites.catalogue import built_in

FINDINGS = Path(__file__).parents[2] / "docs" / "findings"
MODULES = {"numpy": "numpy", "torch:cpu": "torch", "litert": "ai_edge_litert", "onnxruntime": "onnxruntime"}

BASELINE = parse_baseline((FINDINGS / "peers.baseline").read_text(), "peers.baseline")

# The benchmarks, by operator and type, that a runtime cannot run.
ARITHMETIC_ON_CODES = {
    f"{op}/qasymm8_signed"
    for op in (
        *("conv2d", "depthwise_conv2d", "fully_connected", "matmul", "average_pool2d", "max_pool2d"),
        *("add", "sub", "mul", "clamp", "leaky_relu", "hard_swish", "tanh"),
    )
}
LACKING = {
    "numpy": ARITHMETIC_ON_CODES,
    "torch:cpu": ARITHMETIC_ON_CODES,
    "litert": {
        *("pow/f16", "silu/f16", "softmax/bf16", "log_softmax/f16", "log_softmax/bf16"),
        *("matmul/qasymm8_signed", "matmul_integer/u8"),  # by channel; with zero points
        *("max_pool2d/f16", "resize/f16", "average_pool2d/f32"),  # the last with padding that is not "same"
    },
    "onnxruntime": {"softmax/bf16", "log_softmax/bf16", "rms_norm/bf16"},
}


@pytest.fixture(scope="module", params=list(MODULES))
def peer(request):
    pytest.importorskip(MODULES[request.param])
    return Context(open_device(request.param, threads=1), seed=1, max_memory=1 << 30)


def shrunk(case):
    """A benchmark case with its long axes cut. Equal extents stay equal."""

    def cut(shape):
        return [n // 64 if n > 2304 or n in (512, 890, 1024, 1069, 2048) else n for n in shape]

    def smaller(name, tensor):
        shape = cut(tensor.shape)
        if case.op == "matmul_blocks":  # the packed extents follow from the depth, so that stays
            shape[-1] = tensor.shape[-1]
        if len(shape) == 4 and name != "weights":
            shape[0] = min(shape[0], 4 if case.op == "batch_to_space" else 2)
        by_channel = {
            field: entries[: shape[tensor.quantized_axis]]
            for field in ("scale", "zero_point")
            if isinstance(entries := getattr(tensor, field), tuple)
        }
        return msgspec.structs.replace(tensor, shape=tuple(shape), **by_channel)

    inputs = {name: smaller(name, tensor) for name, tensor in case.inputs.items()}
    outputs = {name: msgspec.structs.replace(tensor, shape=None) for name, tensor in case.outputs.items()}
    attrs = {name: cut(value) if name == "shape" else value for name, value in case.attrs.items()}
    return msgspec.structs.replace(case, inputs=inputs, outputs=outputs, attrs=attrs)


@pytest.fixture(params=[False, pytest.param(True, marks=pytest.mark.slow)], ids=["anywhere", "as-found"])
def strictly(request):
    """The findings in the later operators are of one processor, and of one version of each runtime."""
    return request.param


def is_held(result, strictly):
    return strictly or find(result.case.partition("/")[0]).revision == 1 or result.kind == "exception"


def unexplained(results, strictly):
    """The failures that docs/findings.md does not account for."""
    failures = [r for r in results if r.status not in ("pass", "skip") and is_held(r, strictly)]
    return [r.case for r in failures if not BASELINE.excuse(r)]


def test_no_released_adapter_is_lost_and_each_is_of_an_operator(peer):
    assert set(operators_with(revision=1)) <= peer.device.adapters.keys() <= BUILT_IN.keys()


def test_an_operator_without_an_adapter_is_not_offered(peer, monkeypatch):
    monkeypatch.delitem(peer.device.adapters, "neg")
    assert "neg" not in peer.device.operators()
    assert check_case(peer, Case("any", "neg", {"input": CaseTensor("f32", (3,))})).status == "skip"


def test_smoke_suite_passes_on_every_operator(peer, strictly):
    results = [check_case(peer, case) for case in built_in("smoke", peer.device.operators())]
    assert unexplained(results, strictly) == []
    assert {r.case.partition("/")[0] for r in results if r.status == "pass"} == set(peer.device.operators())


def test_no_benchmark_is_skipped_but_what_the_runtime_lacks(peer, strictly):
    cases = [shrunk(case) for case in built_in("bench", peer.device.operators()) if "/large/" in case.id]
    results = [Check(peer, case, launches=1).run() for case in cases]
    # The baseline is for the standard suite, whose ids have no size.
    results = [msgspec.structs.replace(r, case=r.case.replace("/large/", "/")) for r in results]
    assert unexplained(results, strictly) == []
    skips = [r for r in results if r.status == "skip" and is_held(r, strictly)]
    skipped = {re.match(r"\w+/\w+", r.case)[0] for r in skips}
    lacking = LACKING[peer.device.name]
    assert skipped == {one for one in lacking if strictly or find(one.partition("/")[0]).revision == 1}


def test_a_repeated_launch_gives_the_same_results(peer):
    for op in peer.device.operators():
        checks = (Check(peer, case, launches=1) for case in built_in("smoke", [op]) if not case.invalid)
        guarded_launch = next(check for check in checks if check.run().status == "pass").launches[0]
        assert min(guarded_launch.launch.run() for _ in range(3)) > 0
        guarded_launch.launch.finish()
        for name, wanted in guarded_launch.expected.items():
            guarded = guarded_launch.tensors[name]
            assert wanted.accepts(guarded.view(guarded.buffer.read())).all(), op


def litert(kernels):
    pytest.importorskip("ai_edge_litert")
    return Context(open_device(f"litert:{kernels}", threads=1), seed=1, max_memory=1 << 30)


def quantized_smoke(*ops):
    return [case for case in built_in("smoke", ops) if "qasymm8" in case.id and not case.invalid]


@pytest.mark.parametrize("kernels", ["reference", "optimized", "xnnpack"])
def test_each_set_of_litert_kernels_keeps_to_what_it_declares(kernels):
    ops = {"conv2d", "depthwise_conv2d", "fully_connected", "add", "mul", "reduce_mean", "cast"}
    context = litert(kernels)
    results = [check_case(context, case) for case in quantized_smoke(*sorted(ops))]
    assert [result.case for result in results if result.status not in ("pass", "skip")] == []
    assert {result.case.partition("/")[0] for result in results if result.status == "pass"} == ops


def quarters(context, codes):
    """The two-step rules halve twice, and round each time."""

    def tensor(shape, scale, values=None):
        return CaseTensor("qasymm8_signed", shape, scale, 0, values=values)

    inputs = {"input": tensor((1, 1, len(codes), 1), 1.0, codes), "weights": tensor((1, 1, 1, 1), 1.0, (1,))}
    check = Check(context, Case("quarters", "conv2d", inputs, {"output": tensor(None, 4.0)}), launches=1)
    assert check.run().status == "pass"
    output = check.launches[0].tensors["output"]
    return output.view(output.buffer.read()).ravel().tolist()


@pytest.mark.parametrize(
    ("kernels", "wanted"), [("reference", [1, 1, -1]), ("optimized", [1, 1, 0]), ("xnnpack", [0, 0, -1])]
)
def test_the_sets_of_litert_kernels_round_differently(kernels, wanted):
    assert quarters(litert(kernels), (1, 2, -3)) == wanted


def test_xnnpack_skips_what_it_would_leave_to_the_other_kernels():
    case = Case("any", "logical_not", {"input": CaseTensor("bool", (3,))})
    assert [check_case(litert(kernels), case).status for kernels in ("xnnpack", "optimized")] == [
        "skip",
        "pass",
    ]


def test_prelu_broadcasts_its_input_in_pytorch_without_a_warning(capfd, recwarn):
    pytest.importorskip("torch")
    context = Context(open_device("torch:cpu", threads=1), seed=1, max_memory=1 << 30)
    case = Case("any", "prelu", {"input": CaseTensor("f32", (5,)), "alpha": CaseTensor("f32", (3, 5))})
    assert check_case(context, case).status == "pass"
    assert "resized" not in capfd.readouterr().err + "".join(str(each.message) for each in recwarn)


def test_invalid_descriptions_are_skipped_not_passed(peer):
    case = Case("bad", "reduce_mean", {"input": CaseTensor("f32", (3,))}, attrs={"axes": [1]}, invalid=True)
    result = check_case(peer, case)
    assert (result.status, "invalid descriptions" in result.message) == ("skip", True)


@pytest.mark.parametrize("index", [-1, 3])
def test_a_bad_index_is_rejected_by_the_runtime_or_never_passed(peer, index):
    inputs = {"input": CaseTensor("f32", (3, 2)), "indices": CaseTensor("s32", (1,), values=(index,))}
    result = check_case(peer, Case("bad", "gather", inputs, invalid=True))
    assert result.status == ("pass" if peer.device.name in ("torch:cpu", "litert") else "skip")


def test_a_wrong_adapter_fails(peer, monkeypatch):
    monkeypatch.setitem(peer.device.adapters, "reduce_min", peer.device.adapters["reduce_max"])
    case = Case("swapped", "reduce_min", {"input": CaseTensor("f32", (3, 9))}, attrs={"axes": [1]})
    assert check_case(peer, case).status == "fail"


def test_cuda_without_a_gpu_names_the_cause(cli):
    pytest.importorskip("torch")
    done = cli("run", "-d", "torch:cuda", "--op", "neg", env={"CUDA_VISIBLE_DEVICES": ""})
    assert done.returncode == 2
    assert "CUDA" in done.stderr


@pytest.mark.slow  # it compiles a kernel for each, and the standard suite holds cases like them all
def test_the_findings_are_cases_that_our_own_kernels_pass(cli):
    files = sorted(FINDINGS.glob("*.json"))
    done = cli("run", "-d", "cpu", "-j", 1, "--out", "out", *(f"--cases={file}" for file in files))
    assert done.returncode == 0, done.stdout + done.stderr
    count = sum(len(json.loads(file.read_text())["cases"]) for file in files)
    assert [row["status"] for row in cli.rows()] == ["pass"] * count


def accepted(problem, x, got, name="output", **conventions):
    x = {key: np.array(values, "f4") for key, values in x.items()}
    wanted = expect(find(problem.op), problem, x, Conventions(**conventions))[name]
    return wanted.accepts(np.array(got, wanted.low.dtype)).tolist()


def test_unspecified_tie_order_frees_only_the_tied_places():
    problem, x = describe("top_k", input=Tensor("f32", (6,)), k=4), {"input": [np.nan, np.nan, 7, 1, 5, 5]}
    assert accepted(problem, x, [1, 0, 2, 5], "indices") == [False, False, True, False]
    assert accepted(problem, x, [1, 0, 2, 5], "indices", tie_order_unspecified=True) == [True] * 4
    assert accepted(problem, x, [2, 3, 1, 3], "indices", tie_order_unspecified=True) == [False] * 4


def test_zero_point_first_moves_ties_and_is_as_strict():
    problem = describe("cast", input=Tensor("f32", (2,)), output=Tensor("qasymm8", (2,), 1.0, 1))
    x = {"input": [0.5, 0.5]}
    assert accepted(problem, x, [1, 2]) == [True, False]
    assert accepted(problem, x, [1, 2], zero_point_first=True) == [False, True]


def test_a_flushing_prelu_may_select_a_subnormal_but_no_other_negative():
    problem = describe("prelu", input=Tensor("f32", (2,)), alpha=Tensor("f32", ()))
    x = {"input": [-1e-40, -1e-30], "alpha": 0}
    assert accepted(problem, x, x["input"]) == [False, False]
    assert accepted(problem, x, x["input"], flush_subnormals=True) == [True, False]


def test_unspecified_overflow_frees_only_the_sums_that_overflow():
    problem = describe("reduce_sum", input=Tensor("s32", (2, 2)), axes=[1])
    x = {"input": np.array([[2**31 - 1, 1], [2**31 - 2, 1]], "i4")}
    for declared in (False, True):
        wanted = expect(find(problem.op), problem, x, Conventions(overflow_unspecified=declared))["output"]
        assert wanted.accepts(np.zeros(2, "i4")).tolist() == [declared, False]
