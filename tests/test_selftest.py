import numpy as np
import pytest

from opconform.harness.check import Context
from opconform.harness.selftest import judging, summary
from opconform.harness.selftest.families import MOVEMENT
from opconform.harness.selftest.kernels import KERNELS
from opconform.harness.selftest.mutation import drawn, mutations
from opconform.harness.selftest.planting import Planted, correct, mapping
from opconform.reference import Conventions
from opconform.reference.dtypes import QUANTIZED, limits
from opconform.reference.operator import expect
from opconform.reference.operators import OPERATORS, find
from opconform.suites.data import input_values
from opconform.suites.draws import Draws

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
    return judging.judge_fault(CONTEXT, "neg", fault, judging.entries("neg")[:60])


def test_every_operator_has_a_kernel():
    assert KERNELS.keys() == OPERATORS.keys()


@pytest.mark.parametrize("op", OPERATORS)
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
        (summary.CORRECT, 0, 9, True, True),
        (summary.CORRECT, 1, 9, True, False),
    ],
)
def test_targets(part, failed, count, sampled, met):
    verdicts = [judging.Verdict("", "", i < failed, False, "") for i in range(count)]
    assert summary.meets_target(part, verdicts, sampled) == met


@pytest.mark.parametrize("op", OPERATORS)
def test_built_in_data_is_not_degenerate(op):
    """On ordinary data, outputs vary, and most are specified, finite and unsaturated."""
    patterns, first = ("random", "exact", "peaks", "bits" * (op in MOVEMENT)), next(iter(find(op).inputs))
    ordinary = [
        e
        for e in judging.entries(op)
        if e.case.data in patterns
        and not e.case.invalid
        and 50 < e.size < 20_000
        and e.problem[first].size > 8
    ]
    shares = {}
    for entry in ordinary[:: len(ordinary) // 60 + 1]:
        x = input_values(entry.case, entry.problem, 1)
        name, wanted = next(iter(expect(find(op), entry.problem, x, Conventions()).items()))
        values, dtype = wanted.low, entry.problem[name].dtype
        if values.size < 8:
            continue
        telling = np.isfinite(values)
        if wanted.unspecified is not None:
            telling &= ~wanted.unspecified
        if dtype in QUANTIZED and entry.dtype != "bool":
            telling &= ~np.isin(values, limits(dtype))
        varied = len(np.unique(values)) > 1 and np.mean(values != 0) > 0.05
        shares.setdefault(entry.dtype, []).append(telling.mean() > 0.5 and varied)
    assert shares
    assert {dtype: np.mean(good) for dtype, good in shares.items() if np.mean(good) < 0.7} == {}


def test_command_prints_the_figures(cli):
    done = cli("selftest", "--op", "logical_not", "--part", "faults", "--part", "correct", "-j", 1, "-v")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "caught: logical_not bool: true is 255 (tail)\n    logical_not/bool/" in done.stdout
    assert "the target, no false alarm, is met" in done.stdout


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
