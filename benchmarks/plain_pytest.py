"""What the harness's own speed is held against: a plain test that runs each kernel once.

pytest -q -n0 benchmarks/plain_pytest.py
"""

import numpy as np
import pytest

from opconform.impl import open_device
from opconform.reference import Conventions
from opconform.reference.operator import expect
from opconform.reference.operators import find
from opconform.suites.catalogue import built_in
from opconform.suites.data import input_values

CORE = ["embedding_lookup", "cast", "strided_slice", "multiply_scale_factor", "reduce_mean"]
CASES = [case for case in built_in("standard", CORE) if case.revision == 1 and not case.invalid]
CPU = open_device("cpu")


@pytest.mark.parametrize("case", CASES)
def test_once_with_allclose(case):
    problem = case.resolve()[0]
    x = input_values(case, problem, seed=1)
    got = CPU.configure(problem)(**x)["output"]
    wanted = expect(find(case.op), problem, x, Conventions())["output"]
    np.testing.assert_allclose(got, wanted.low, rtol=1e-2, atol=1)
