"""Ids, revisions and data of the built-in cases."""

import re
from pathlib import Path

import pytest

from opconform.harness.run.kept_cases import kept_cases
from opconform.reference.operators import OPERATORS
from opconform.reports.record.baseline import parse_baseline
from opconform.suites.catalogue import CATALOGUE, REVISION, built_in
from opconform.suites.data import input_values
from opconform.suites.draws import Draws
from opconform.suites.matrix import matrix
from opconform.suites.patterns import PATTERNS


@pytest.mark.parametrize("op", OPERATORS)
def test_ids_are_safe_readable_and_name_one_case_each(op):
    by_id = {}
    for case in CATALOGUE[op].cases("standard"):
        assert by_id.setdefault(case.id, case) == case
    cases = kept_cases("standard", [op])
    assert len({case.id for case in cases}) == len(cases)
    for case in cases:
        assert case.id == f"{op}/{case.name}"
        assert re.fullmatch(r"[\w.,=+/-]+", case.id)
        assert case.revision <= REVISION
        assert case.revision > 1 or not case.features()


def test_core_suite_is_wide_enough():
    core = ["embedding_lookup", "cast", "strided_slice", "multiply_scale_factor", "reduce_mean"]
    assert sum(not case.invalid for case in kept_cases("standard", core)) >= 3000


def test_data_depends_on_id_seed_and_launch_only():
    (case,) = [case for case in kept_cases("standard", ["neg"]) if case.id == "neg/s16/3"]
    problem = case.resolve()[0]
    values = [input_values(case, problem, *key)["input"].tolist() for key in [(1, 0), (1, 1), (2, 0)]]
    assert values[0] == [-9360, 10659, -26881]
    assert values[0] != values[1] != values[2] != values[0]
    assert Draws("key").uniform(1).tolist() == [0.9811678254443179]


@pytest.mark.parametrize("op", OPERATORS)
def test_smoke_has_a_dense_ordinary_case(op):
    case = next(case for case in built_in("smoke", [op]) if case.id.endswith("/ordinary"))
    problem, broken_rule = case.resolve()
    assert not broken_rule and not case.features()
    assert all(tensor.dense and tensor.size for tensor in problem.tensors.values())
    assert (case.data, case.revision) == ("random", 2)


def test_the_projects_own_gates_hold_every_case():
    baseline = Path(__file__).parents[2] / ".ci/baseline.txt"
    assert parse_baseline(baseline.read_text(), baseline.name).revision == REVISION


@pytest.mark.parametrize(
    ("op", "dtypes", "shapes"),
    [
        ("reduce_sum", ("s32",), [(5, 16)]),
        ("top_k", ("qasymm8=0.5,3",), [(5, 16)]),
        ("cast", ("u8", "f32"), [(5, 7)]),
        ("matmul_s8", ("s8",), [(7, 16), (5, 16)]),
    ],
)
def test_a_pattern_that_means_nothing_for_a_dtype_still_fills_it(op, dtypes, shapes):
    attrs = {"reduce_sum": {"axes": [1]}, "top_k": {"k": 2}}.get(op, {})
    for case in matrix(op, [dtypes], [shapes], [attrs], data=list(PATTERNS)):
        problem, broken_rule = case.resolve()
        assert not broken_rule
        assert [values.shape for values in input_values(case, problem, 0).values()] == shapes
