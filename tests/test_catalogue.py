"""What every operator must have, and what must never change about ids and data."""

import re

import pytest

from opconform.impl.lowering import LOWERINGS
from opconform.reference.operators import OPERATORS
from opconform.suites.catalogue import CATALOGUE, built_in
from opconform.suites.data import input_values
from opconform.suites.draws import Draws


@pytest.mark.parametrize("op", OPERATORS)
def test_operator_lacks_nothing(op):
    operator, standard = OPERATORS[op], built_in("standard", [op]) if op in CATALOGUE else []
    used = {
        (name, tensor.dtype) for case in standard for name, tensor in case.inputs.items() if not case.invalid
    }
    has = {
        "a docstring": type(operator).__doc__,
        "a lowering": op in LOWERINGS,
        "smoke cases": standard and built_in("smoke", [op]),
        "large benchmarks": standard and any("/large/" in case.id for case in built_in("bench", [op])),
        "invalid cases": any(case.invalid for case in standard),
        "padded cases": any(tensor.row_padding for case in standard for tensor in case.inputs.values()),
        "empty cases": any(0 in tensor.shape for case in standard for tensor in case.inputs.values()),
    }
    has |= {
        f"cases with {d} {name}": (name, d) in used
        for name, dtypes in operator.inputs.items()
        for d in dtypes
    }
    assert [what for what, present in has.items() if not present] == []


def test_ids_are_safe_readable_and_name_one_case_each():
    seen = {}
    for op in OPERATORS:
        for case in CATALOGUE[op].cases("standard"):
            assert case.id == f"{op}/{case.name}"
            assert re.fullmatch(r"[\w.,=+/-]+", case.id)
            assert seen.setdefault(case.id, case) == case


def test_core_suite_is_wide_enough():
    core = ["embedding_lookup", "cast", "strided_slice", "multiply_scale_factor", "reduce_mean"]
    assert sum(not case.invalid for case in built_in("standard", core)) >= 3000


def test_data_depends_on_id_seed_and_launch_only():
    (case,) = [case for case in built_in("standard", ["neg"]) if case.id == "neg/s16/3"]
    problem = case.resolve()[0]
    values = [input_values(case, problem, *key)["input"].tolist() for key in [(1, 0), (1, 1), (2, 0)]]
    assert values[0] == [-9360, 10659, -26881]
    assert values[0] != values[1] != values[2] != values[0]
    assert Draws("key").uniform(1).tolist() == [0.9811678254443179]
