import json
from pathlib import Path

import msgspec
import numpy as np
import pytest

from opconform.harness.check import Check, Context, check_case
from opconform.impl import open_device
from opconform.reference import Conventions, Tensor, describe
from opconform.reference.operator import expect
from opconform.reference.operators import OPERATORS, find
from opconform.suites import Case
from opconform.suites.case import CaseTensor
from opconform.suites.catalogue import built_in

FINDINGS = Path(__file__).parent.parent / "docs" / "findings"
BUILT_IN = list(OPERATORS)
MODULES = {"numpy": "numpy", "torch:cpu": "torch", "litert": "ai_edge_litert", "onnxruntime": "onnxruntime"}


@pytest.fixture(scope="module", params=list(MODULES))
def peer(request):
    pytest.importorskip(MODULES[request.param])
    return Context(open_device(request.param, threads=1), seed=1, max_memory=1 << 30)


def shrunk(case):
    """A benchmark case with its long axes cut. Equal extents stay equal."""

    def smaller(tensor):
        shape = [n // 64 if n > 2304 or n in (512, 890, 1024, 1069) else n for n in tensor.shape]
        if len(shape) == 4 and shape[0] in (64, 80, 320) and case.op != "transpose_conv":
            shape[0] = 4
        return msgspec.structs.replace(tensor, shape=tuple(shape))

    inputs = {name: smaller(tensor) for name, tensor in case.inputs.items()}
    outputs = {name: msgspec.structs.replace(tensor, shape=None) for name, tensor in case.outputs.items()}
    return msgspec.structs.replace(case, inputs=inputs, outputs=outputs)


def test_every_operator_has_a_row(peer):
    assert sorted(peer.device.operators()) == sorted(BUILT_IN)


def test_smoke_suite_passes_on_every_operator(peer):
    results = [check_case(peer, case) for case in built_in("smoke", BUILT_IN)]
    found = ["neg/f32/3x70/padded/edges", "neg/f32/3x70/aligned/edges"] * (peer.device.name == "litert")
    assert [r.case for r in results if r.status not in ("pass", "skip")] == found  # see docs/findings.md
    assert {r.case.partition("/")[0] for r in results if r.status == "pass"} == set(BUILT_IN)


def test_no_benchmark_is_skipped(peer):
    cases = [shrunk(case) for case in built_in("bench", BUILT_IN) if "/large/" in case.id]
    results = [Check(peer, case, launches=1).run() for case in cases]
    assert [(r.case, r.message) for r in results if r.status != "pass"] == []


def test_a_repeated_launch_gives_the_same_results(peer):
    for op in BUILT_IN:
        checks = (Check(peer, case, launches=1) for case in built_in("smoke", [op]) if not case.invalid)
        trial = next(check for check in checks if check.run().status == "pass").trials[0]
        assert min(trial.launch.run() for _ in range(3)) > 0
        trial.launch.finish()
        for name, wanted in trial.expected.items():
            guarded = trial.tensors[name]
            assert wanted.accepts(guarded.view(guarded.buffer.read())).all(), op


def test_invalid_descriptions_are_skipped_not_passed(peer):
    case = Case("bad", "reduce_mean", {"input": CaseTensor("f32", (3,))}, attrs={"axes": [1]}, invalid=True)
    result = check_case(peer, case)
    assert (result.status, "invalid descriptions" in result.message) == ("skip", True)


@pytest.mark.parametrize("index", [-1, 3])
def test_a_bad_index_is_rejected_by_the_runtime_or_never_passed(peer, index):
    inputs = {"input": CaseTensor("f32", (3, 2)), "indices": CaseTensor("s32", (1,), values=(index,))}
    result = check_case(peer, Case("bad", "gather", inputs, invalid=True))
    assert result.status == ("pass" if peer.device.name in ("torch:cpu", "litert") else "skip")


def test_a_wrong_row_fails(peer, monkeypatch):
    monkeypatch.setitem(peer.device.table, "reduce_min", peer.device.table["reduce_max"])
    case = Case("swapped", "reduce_min", {"input": CaseTensor("f32", (3, 9))}, attrs={"axes": [1]})
    assert check_case(peer, case).status == "fail"


def test_cuda_without_a_gpu_names_the_cause(cli):
    pytest.importorskip("torch")
    done = cli("run", "-d", "torch:cuda", "--op", "neg", env={"CUDA_VISIBLE_DEVICES": ""})
    assert done.returncode == 2
    assert "CUDA" in done.stderr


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
