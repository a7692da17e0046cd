from dataclasses import replace

import numpy as np
import pytest

from opconform.harness.check.check import check_case
from opconform.harness.check.context import Context
from opconform.harness.selftest import judging, summary
from opconform.harness.selftest.faults import faults
from opconform.harness.selftest.faults.planting import Planted, correct, dtypes_of, first_output, mapping
from opconform.harness.selftest.kernels import narrow
from opconform.harness.selftest.kernels.device import FunctionDevice, using
from opconform.harness.selftest.kernels.elementwise import kernel_of
from opconform.harness.selftest.kernels.methods import PLAIN
from opconform.harness.selftest.kernels.operators import KERNELS, right_methods
from opconform.harness.selftest.mutants.mutation import drawn, mutations
from opconform.reference import Conventions
from opconform.reference.dtypes import QUANTIZED, comparable, limits
from opconform.reference.operator import expect
from opconform.reference.operators import OPERATORS, find
from opconform.reference.operators.bases import Function
from opconform.suites.catalogue import CATALOGUE
from opconform.suites.data import input_values
from opconform.suites.draws import Draws
from opconform.suites.matrix import matrix

CONTEXT = Context(None, 1, 1 << 30)
SOURCE = """
// a + b
int unused(int a) { return a * 2; }
int used(int a) { return convert_int_sat_rtz(a); }
kernel void k(global int *x, const Plan p) {
    #pragma unroll 1 + 1
    for (int i = 0; i < 4; i++) x[p.offset[0]] = used(i);
    barrier(CLK_LOCAL_MEM_FENCE);
}
"""


def judge(fault):
    return judging.judge_fault(CONTEXT, "neg", fault, judging.entries("neg")[:200])


@pytest.mark.parametrize("op", ["neg", "gather", "reduce_mean"])  # `.ci/run` samples every operator
def test_a_sample_of_faults_is_caught_and_of_correct_kernels_passes(op):
    caught = judging.judge_faults(CONTEXT, op, every=30)
    assert caught
    assert [verdict for verdict in caught if not verdict.failed] == []
    assert [verdict for verdict in judging.judge_correct(CONTEXT, op, every=60) if verdict.failed] == []


def test_only_a_wrong_result_counts_as_caught():
    assert judge(Planted("zeros", "", mapping(np.zeros_like))).failed
    assert not judge(Planted("harmless", "", correct)).failed
    assert not judge(Planted("raises", "", lambda call: 1 / 0)).failed
    assert not judge(Planted("dormant", "", mapping(np.zeros_like), when=lambda p: False)).failed


def test_kernels_that_share_a_case_are_each_judged_under_their_own_conventions(monkeypatch):
    in_f16 = narrow.PRODUCT_METHODS["f16 products"]
    methods = {"plain": PLAIN, "declared": in_f16, "undeclared": replace(in_f16, arithmetic="f32")}
    (case,) = matrix("matmul", ["f32"], [[(8, 16), (16, 8)]])
    monkeypatch.setattr(judging, "right_methods", lambda op: methods)
    monkeypatch.setattr(
        judging, "entries", lambda op: [judging.Entry(case, case.resolve()[0], "f32", True, 320)]
    )
    assert [verdict.failed for verdict in judging.judge_correct(CONTEXT, "matmul", 1)] == [False, False, True]


def test_allclose_sees_gross_errors_and_not_slight_ones():
    gross, slight = (
        judge(Planted("scaled", "", mapping(lambda v, f=f: v * f), dtype="f32")) for f in (2, 1.00001)
    )
    assert (gross.failed, gross.allclose_failed) == (True, True)
    assert (slight.failed, slight.allclose_failed) == (True, False)


def test_mutations_touch_only_reachable_code():
    found = {(m.kind, SOURCE[m.start : m.end], m.text) for m in mutations(SOURCE)}
    assert found == {
        ("swapped operator", " < ", " > "),
        ("bound off by one", " < ", " <= "),
        ("bound off by one", " < ", " + 1 < "),
        ("dropped offset", "p.offset[0]", "0"),
        ("dropped _sat", "_sat", ""),
        ("rounding mode", "_rtz", "_rte"),
        ("dropped barrier", "barrier(CLK_LOCAL_MEM_FENCE)", ""),
    }


def test_the_seed_decides_the_mutants():
    assert drawn(SOURCE, Draws(1)) == drawn(SOURCE, Draws(1)) != drawn(SOURCE, Draws(2))


@pytest.mark.parametrize(
    ("part", "failed", "count", "sampled", "met"),
    [
        (summary.MUTANTS, 190, 200, False, True),
        (summary.MUTANTS, 189, 200, False, False),
        (summary.MUTANTS, 14, 16, True, True),
        (summary.MUTANTS, 12, 16, True, False),
        (summary.MUTANTS, 0, 0, True, False),
        (summary.FAULTS, 499, 500, True, False),
        (summary.FAULTS, 1500, 1500, True, True),
        (summary.MUTANTS, 1890, 2000, True, True),
        (summary.MUTANTS, 1850, 2000, True, False),
        (summary.CORRECT, 0, 9, True, True),
        (summary.CORRECT, 1, 9, True, False),
    ],
)
def test_targets(part, failed, count, sampled, met):
    verdicts = [judging.Verdict("", "", i < failed, False, "") for i in range(count)]
    assert summary.meets_target(part, verdicts, sampled) == met


def ordinary_cases(op, dtype):
    operator = find(op)
    patterns = {"random", "exact", "peaks"}
    if operator.moves_data:
        patterns.add("bits")
    return [
        entry
        for entry in judging.entries(op)
        if entry.dtype == dtype
        and entry.case.data in patterns
        and not entry.case.invalid
        and 50 < entry.size < 20_000
        and next(iter(entry.problem.inputs.values())).size > 8
        and first_output(entry.problem).size >= 8
    ]


def has_telling_results(entry):
    x = input_values(entry.case, entry.problem, 1)
    wanted = next(iter(expect(find(entry.case.op), entry.problem, x, Conventions()).values()))
    values, dtype = comparable(wanted.low), first_output(entry.problem).dtype
    with np.errstate(invalid="ignore"):  # moved bits may be signalling NaNs
        telling = np.isfinite(values)
        varied = len(np.unique(values)) > 1 and np.mean(values != 0) > 0.05
    if wanted.unspecified is not None:
        telling &= ~wanted.unspecified
    if dtype in QUANTIZED and entry.dtype != "bool":
        telling &= ~np.isin(values, limits(dtype))
    return varied and telling.mean() > 0.5


@pytest.mark.parametrize("op", OPERATORS)
def test_built_in_data_is_not_degenerate(op):
    """On ordinary data, outputs vary, and most are specified, finite and unsaturated."""
    shares = {}
    for dtype in dtypes_of(op):
        if cases := ordinary_cases(op, dtype):
            sample = cases[:: len(cases) // 30 + 1]
            shares[dtype] = np.mean([has_telling_results(entry) for entry in sample])
    assert shares
    assert {dtype: share for dtype, share in shares.items() if share < 0.7} == {}


@pytest.mark.parametrize("op", OPERATORS)
def test_the_tensors_that_are_declared_flat_are_those_without_rows(op):
    """No fault of row padding is planted in them."""
    ranks = {}
    for entry in judging.entries(op):
        for name, tensor in entry.problem.tensors.items():
            ranks[name] = max(ranks.get(name, 0), tensor.rank)
    declared = (*find(op).inputs, *find(op).outputs)
    assert {name for name in declared if ranks.get(name, 2) < 2} == set(find(op).flat_tensors)


@pytest.mark.parametrize("op", OPERATORS)
def test_each_fault_has_its_own_name_and_a_dtype_of_its_operator(op):
    names = [(fault.dtype, fault.kind, fault.detail) for fault in faults(op)]
    assert len(set(names)) == len(names)
    assert {dtype for dtype, *_ in names} <= {"", *dtypes_of(op)}


class Arctan(Function):
    name = "arctan"
    ulps = 5
    domain = (-6.0, 6.0)

    def exact(self, values):
        return np.arctan(values)


def test_a_new_function_needs_only_its_formula(monkeypatch):
    monkeypatch.setitem(OPERATORS, "arctan", Arctan())
    monkeypatch.setitem(CATALOGUE, "arctan", CATALOGUE["sigmoid"])  # for its data
    monkeypatch.setitem(KERNELS, "arctan", kernel_of(lambda method, x: np.arctan(x)))
    (case,) = matrix("arctan", ["f16"], [(2**16,)], data=["sweep"])
    sweep = [judging.Entry(case, case.resolve()[0], "f16", True, 2**17)]

    for kind, method in right_methods("arctan").items():
        context = replace(CONTEXT, device=FunctionDevice(using(method), method.conventions))
        assert check_case(context, case).status == "pass", kind
    from_base = ("exp overflows", "early clamp", "crude approximation", "one table entry")
    planted = [
        f for f in faults("arctan") if f.dtype == "f16" and f.kind in from_base and "tail" not in f.detail
    ]
    assert {fault.kind for fault in planted} == set(from_base)
    assert all(judging.judge_fault(CONTEXT, "arctan", fault, sweep).failed for fault in planted)


def test_command_prints_the_figures(cli):
    done = cli("selftest", "--op", "logical_not", "--part", "faults", "--part", "correct", "-j", 1, "-v")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "caught: logical_not bool: true is 255 (tail)\n    logical_not/bool/" in done.stdout
    assert "the target, no false alarm, is met" in done.stdout


@pytest.mark.slow
def test_mutants_run_on_opencl(cli, pocl):
    done = cli(
        "selftest", "--op", "logical_not", "--part", "mutants", "--mutants", 4, "-d", pocl, "-j", 1, "-v"
    )
    listed = [line for line in done.stdout.splitlines() if line.startswith(("caught: ", "survivor: "))]
    assert len(listed) == 4, done.stdout + done.stderr
    assert any(line.startswith("caught: map-logical_not") for line in listed)
    assert done.returncode == ("survivor: " in done.stdout)


@pytest.mark.parametrize("arguments", [("--op", "nge"), ("-d", "cpu")])
def test_bad_input(cli, arguments):
    done = cli("selftest", *arguments)
    assert done.returncode == 2
    assert arguments[1] in done.stderr
