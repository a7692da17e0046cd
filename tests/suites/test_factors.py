"""The covering arrays, and the cases that are made from them."""

import math
from itertools import combinations

import numpy as np
import pytest

from opconform.harness.run.kept_cases import kept_cases
from opconform.reference import Conventions, Rejected
from opconform.reference.dtypes import STORAGE
from opconform.reference.operator import expect
from opconform.reference.operators import find
from opconform.suites import Case
from opconform.suites.data import input_values
from opconform.suites.draws import Draws
from opconform.suites.factors import SPACES
from opconform.suites.factors.covering import covering_array
from opconform.suites.factors.paths import extents, path_regions
from opconform.suites.factors.space import Region, Space


@pytest.mark.parametrize(("strength", "least_rows"), [(2, 0), (3, 0), (3, 200), (4, 50)])
def test_every_combination_is_covered(strength, least_rows):
    weights = [[5, 1, 1], [1, 1], [9, 1, 1, 1, 0.1], [1] * 4, [1], [3, 1, 1], [1, 20]]
    rows = covering_array(weights, strength, least_rows, Draws("test"))
    assert least_rows <= len(rows) < math.prod(map(len, weights))
    for factors in combinations(range(len(weights)), strength):
        assert len(np.unique(rows[:, factors], axis=0)) == math.prod(len(weights[f]) for f in factors)


@pytest.mark.parametrize("op", SPACES)
def test_any_point_gives_a_sound_case_that_its_token_replays(op):
    for token in map(str, range(12)):
        case = SPACES[op].explored(token)
        assert case == SPACES[op].explored(token)
        problem, broken_rule = case.resolve()
        assert broken_rule == ""
        if sum(tensor.size for tensor in problem.tensors.values()) > 50_000:
            continue
        x = input_values(case, problem, 1, int(token) % 2)
        assert {n: (v.dtype, v.shape) for n, v in x.items()} == {
            n: (STORAGE[t.dtype], t.shape) for n, t in problem.inputs.items()
        }
        if case.invalid:
            with pytest.raises(Rejected):
                expect(find(op), problem, x, Conventions())
        else:
            expect(find(op), problem, x, Conventions())


@pytest.mark.parametrize("op", ["prelu", "logical_and"])
def test_every_pair_of_codes_meets_in_both_launches(op):
    case = next(case for case in kept_cases("standard", [op]) if case.data == "mixed=pairs")
    for launch in (0, 1):
        x, y = input_values(case, case.resolve()[0], 1, launch).values()
        assert len(set(zip(x.ravel().tolist(), y.ravel().tolist(), strict=True))) == 256 * 256


def test_exploring_and_the_full_suite_draw_from_every_region():
    def build(op, point):
        return Case(op=op, name=f"{point['place']}/{point.between(0, 10**9)}", inputs={})

    regions = [Region({"place": {name: 1}}, build, 1, name=name) for name in ("first", "second")]
    space = Space("neg", {"place": {"general": 1}}, build, lambda sampler: {}, 1, regions=regions)
    standard = {case.name for case in space.standard()}
    fresh = {case.name for case in space.full()} - standard
    explored = {space.explored(str(token)).name for token in range(40)}
    for names in (standard, fresh, explored):
        assert {name.split("/")[0] for name in names} == {"general", "first", "second"}


def test_each_extent_of_a_path_is_ragged_alone_in_every_dtype():
    def build(op, point):
        return point["dtype"], *(extent % 32 > 0 for extent in extents(point, lambda pick: map(pick, "mnk")))

    factors = {"dtype": {"f32": 1, "f16": 1}, **{name: {(32, 64): 1} for name in "mnk"}}
    dense, _ = path_regions("tiles", 2, factors, build, "mnk")
    alone = [(True, False, False), (False, True, False), (False, False, True)]
    assert set(dense.cases("matmul", False)) >= {
        (dtype, *ragged) for dtype in ("f32", "f16") for ragged in alone
    }


def first_launches(op, wanted):
    for case in filter(wanted, kept_cases("standard", [op])):
        yield input_values(case, case.resolve()[0], 1)


def test_a_scalar_with_a_short_cut_meets_unusual_values():
    halving = list(first_launches("mul", lambda case: case.name.endswith("unusual/y=0.5")))
    assert {x["x"].dtype.name for x in halving if x["y"].item() == 0.5} == {"float32", "float16", "bfloat16"}
    for x in (x["x"] for x in halving if x["x"].dtype == "f4"):
        assert ((x != 0) & (np.abs(x) < np.finfo("f4").tiny)).any()


def test_conditions_have_whole_blocks_of_each_value():
    def is_long(case):
        return case.data == "mixed" and 2048 <= math.prod(case.inputs["condition"].shape) <= 4096

    conditions = [x["condition"].ravel()[:2048].reshape(-1, 64) for x in first_launches("select", is_long)]
    assert {0, 64} <= {count for blocks in conditions for count in np.count_nonzero(blocks, 1).tolist()}
