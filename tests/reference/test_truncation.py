"""The conventions `truncates_f16`, `rounds_toward_zero` and `finite_only`."""

import numpy as np
import pytest
from judging import statuses

from opconform.harness import Conventions, Plugin
from opconform.reference import Tensor, describe
from opconform.reference.dtypes import F32_MAX
from opconform.reference.operator import expect
from opconform.reference.operators import find
from opconform.suites import matrix


def toward_zero(values, storage="f2"):
    nearest = values.astype(storage)
    return np.where(abs(nearest) > abs(values), np.nextafter(nearest, 0), nearest)


STORES = {
    "nearest": lambda values: values.astype("f2"),
    "toward zero": toward_zero,
    "a step further": lambda values: np.nextafter(toward_zero(values), np.float16(0)),
    "a step away": lambda values: np.nextafter(values.astype("f2"), (values * np.inf).astype("f2")),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("store", "declared", "status"),
    [
        ("toward zero", False, "fail"),
        ("toward zero", True, "pass"),
        ("nearest", True, "pass"),
        ("a step further", True, "fail"),
        ("a step away", True, "fail"),
    ],
)
def test_it_allows_rounding_toward_zero_and_no_more(store, declared, status):
    plugin = Plugin("mine", conventions=Conventions(truncates_f16=declared))

    @plugin.kernel("reduce_sum")
    def total(input, output, axes):
        output.array[...] = STORES[store](input.array.astype("f4").sum(1))

    cases = matrix("reduce_sum", ["f16"], [(3000, 40)], [{"axes": [1]}], data=["random", "negative", "wide"])
    assert set(statuses(plugin, cases)) == {status}


@pytest.mark.parametrize(("dtype", "storage"), [("f32", "f4"), ("f16", "f2")])
@pytest.mark.parametrize(
    ("declared", "terms", "status"), [(False, 40, "fail"), (True, 40, "pass"), (True, 39, "fail")]
)
def test_a_sum_that_truncates_at_every_step(dtype, storage, declared, terms, status):
    plugin = Plugin("mine", conventions=Conventions(arithmetic=dtype, rounds_toward_zero=declared))

    @plugin.kernel("reduce_sum")
    def total(input, output, axes):
        sums = np.zeros(output.shape)
        for column in input.array.T[:terms]:
            sums = toward_zero(sums + column, storage).astype("f8")
        output.array[...] = sums

    cases = matrix("reduce_sum", [dtype], [(3000, 40)], [{"axes": [1]}], data=["positive"])
    assert statuses(plugin, cases) == [status]


@pytest.mark.parametrize(
    ("op", "x", "y", "accepted"),
    [
        ("add", 1.0, -1e-30, [1 - 2.0**-24, 1.0]),
        ("add", 1.0, 1e-30, [1.0, 1.0]),
        ("mul", 3.0, 0.5, [1.5, 1.5]),
        ("mul", -1e30, 1e30, [-np.inf, -F32_MAX]),
    ],
)
def test_only_an_inexact_result_may_be_a_step_nearer_to_zero(op, x, y, accepted):
    p = describe(op, x=Tensor("f32", (1,)), y=Tensor("f32", (1,)))
    operands = {"x": np.float32([x]), "y": np.float32([y])}
    result = expect(find(op), p, operands, Conventions(rounds_toward_zero=True))["output"]
    assert [result.low[0], result.high[0]] == accepted


@pytest.mark.parametrize(
    ("op", "x", "free"),
    [
        ("exp", [0, 100], [False, True]),
        ("exp", [0, np.nan], [True, True]),
        ("reshape", [0, np.nan], [False, False]),
    ],
)
def test_without_infinities_only_finite_arithmetic_is_judged(op, x, free):
    p = describe(op, input=Tensor("f32", (2,)), **({"shape": [2]} if op == "reshape" else {}))
    result = expect(find(op), p, {"input": np.float32(x)}, Conventions(finite_only=True))["output"]
    assert result.accepts(np.float32([42, 42])).tolist() == free
