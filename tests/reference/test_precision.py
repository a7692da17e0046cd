"""`Conventions(arithmetic=...)`: what each accepts, what it still refuses, and the hints that name it."""

import numpy as np
import pytest

from opconform.harness.check.hints import hint
from opconform.harness.check.mismatches import is_right, unspecified_count
from opconform.harness.run.kept_cases import kept_cases
from opconform.harness.selftest.kernels import narrow
from opconform.reference import Conventions, Tensor, describe
from opconform.reference.dtypes import STORAGE, bits
from opconform.reference.operator import expect
from opconform.reference.operators import find
from opconform.suites.catalogue import built_in
from opconform.suites.data import input_values

RANDOM = np.random.default_rng(0)
X = {
    "input": RANDOM.normal(size=(32, 24)).astype("f4"),
    "weights": RANDOM.normal(size=(48, 24)).astype("f4"),
}
PRODUCT = describe("fully_connected", **{name: Tensor("f32", v.shape) for name, v in X.items()})


def holds(problem, x, got, arithmetic):
    expected = expect(find(problem.op), problem, x, Conventions(arithmetic=arithmetic))
    return is_right(expected, {"output": got})


def product(narrow, accumulator="f4", terms=24):
    rows, weights = (narrow(values).astype(accumulator) for values in X.values())
    return sum(rows[:, k, None] * weights[:, k] for k in range(terms)).astype("f4")


KERNELS = {
    "f16": (lambda values: values, "f2"),
    "f16_products": (lambda values: values.astype("f2"),),
    "bf16_products": (lambda values: values.astype(STORAGE["bf16"]),),
    "tf32_products": (lambda values: (bits(values) & 0xFFFFE000).view("f4"),),
}


@pytest.mark.parametrize("arithmetic", KERNELS)
def test_a_narrow_product_passes_only_as_declared_and_the_hint_names_it(arithmetic):
    got = product(*KERNELS[arithmetic])
    assert holds(PRODUCT, X, got, arithmetic)
    assert not holds(PRODUCT, X, got, "f32")
    assert f"arithmetic={arithmetic}" in hint(PRODUCT, X, Conventions(), {"output": got}).split(" or ")


@pytest.mark.parametrize("arithmetic", KERNELS)
def test_a_lost_term_neither_passes_nor_gets_a_hint(arithmetic):
    got = product(*KERNELS[arithmetic], terms=23)
    assert not holds(PRODUCT, X, got, arithmetic)
    assert hint(PRODUCT, X, Conventions(), {"output": got}) == ""


@pytest.mark.parametrize(
    ("arithmetic", "step"),
    [("f16_products", 2.0**-24), ("bf16_products", 2.0**-133), ("tf32_products", 2.0**-136)],
)
def test_a_subnormal_factor_may_be_rounded_or_truncated_but_no_more(arithmetic, step):
    x = {"input": np.full((1, 1), 5.75 * step, "f4"), "weights": np.full((1, 1), 2.0**15, "f4")}
    problem = describe("fully_connected", **{name: Tensor("f32", (1, 1)) for name in x})
    results = (np.full((1, 1), steps * step * 2.0**15, "f4") for steps in (4, 5, 5.75, 6, 7))
    assert [holds(problem, x, got, arithmetic) for got in results] == [False, True, True, True, False]


@pytest.mark.parametrize(("factor", "results"), [(4.5, (4, 5)), (5.75, (5, 6))])
def test_a_subnormal_tie_may_go_either_way_and_a_bias_may_stay_in_f32(factor, results):
    step = 2.0**-24
    x = {"input": [[factor * step]], "weights": [[8]], "bias": [5.75 * step]}
    x = {name: np.array(values, "f4") for name, values in x.items()}
    problem = describe("fully_connected", **{name: Tensor("f32", values.shape) for name, values in x.items()})
    for steps in results:
        assert holds(problem, x, np.full((1, 1), (8 * steps + 5.75) * step, "f4"), "f16_products")


def test_a_small_fault_in_one_channel_is_not_put_down_to_arithmetic():
    got = X["input"] @ X["weights"].T
    got[:, 5] *= 1.0005
    assert holds(PRODUCT, X, got, "bf16_products")
    assert hint(PRODUCT, X, Conventions(), {"output": got}) == ""


def test_a_mean_of_seven_halves():
    x = {"input": RANDOM.normal(size=(200, 7)).astype("f2")}
    problem = describe("reduce_mean", input=Tensor("f16", (200, 7)), axes=[1])
    got = sum(x["input"].T) / np.float16(7)
    assert holds(problem, x, got, "f16")
    assert not holds(problem, x, got, "f32")
    assert not holds(problem, x, got, "f16_products")
    assert not holds(problem, x, sum(x["input"].T) / np.float16(8), "f16")


def test_a_sum_that_may_overflow_in_half_is_unconstrained():
    x = {"input": np.array([[40000, 40000, -40000], [1, 2, 3]], "f2")}
    problem = describe("reduce_sum", input=Tensor("f16", (2, 3)), axes=[1])
    assert holds(problem, x, np.array([np.inf, 6], "f2"), "f16")
    assert not holds(problem, x, np.array([np.inf, 6], "f2"), "f32")
    assert not holds(problem, x, np.array([40000, 6.01], "f2"), "f16")
    expected = expect(find("reduce_sum"), problem, x, Conventions(arithmetic="f16"))["output"]
    assert unspecified_count(expected) == 1


def sums(values, got, **declared):
    problem = describe("reduce_sum", input=Tensor("f16", values.shape), axes=[1])
    conventions = Conventions(arithmetic="f16", **declared)
    expected = expect(find("reduce_sum"), problem, {"input": values}, conventions)["output"]
    return expected.accepts(got).all(), any(check.complaint(got) for check in expected.later)


def one_chain(values):
    return np.add.accumulate(values, 1)[:, -1]


def test_a_declared_chain_holds_a_kernel_to_it():
    values = RANDOM.uniform(1, 2, (4, 8192)).astype("f2")
    in_blocks = narrow.blocked(np.add, values).astype("f2")
    assert sums(values, in_blocks, chain=25) == (True, False)
    assert not sums(values, one_chain(values), chain=25)[0]
    assert sums(values, one_chain(values))[0]


def test_a_chain_needs_half_arithmetic():
    with pytest.raises(ValueError, match="chain needs arithmetic='f16'"):
        Conventions(chain=8)


def test_the_variance_of_half_sums_shows_what_their_ranges_do_not():
    values = RANDOM.uniform(-1, 1, (3000, 256)).astype("f2")
    assert sums(values, one_chain(values)) == (True, False)
    assert sums(values, one_chain(values[:, :-8])) == (True, True)


@pytest.mark.parametrize("chain", [0, 25])
@pytest.mark.parametrize("count", [8, 200, 1000])
@pytest.mark.parametrize("kind", ["equal", "nearly equal", "positive", "mostly tiny", "sorted"])
def test_half_roundings_that_go_one_way_raise_no_alarm(kind, count, chain):
    level, noise = RANDOM.uniform(1, 2, (1200, 1)), RANDOM.uniform(0, 1, (1200, count))
    values = {
        "equal": level + 0 * noise,
        "nearly equal": level + noise / 64,
        "positive": noise,
        "mostly tiny": noise**12,
        "sorted": np.sort(noise - 0.5) * level,
    }[kind].astype("f2")
    got = narrow.blocked(np.add, values).astype("f2") if chain else one_chain(values)
    assert sums(values, got, chain=chain) == (True, False)


def test_narrow_products_of_small_whole_numbers_are_exact():
    x = {name: RANDOM.integers(-4, 5, (4, 2000)).astype("f4") for name in ("input", "weights")}
    problem = describe("fully_connected", **{name: Tensor("f32", v.shape) for name, v in x.items()})
    got = x["input"] @ x["weights"].T
    assert holds(problem, x, got, "bf16_products")
    assert not holds(problem, x, got + 1, "bf16_products")


@pytest.mark.parametrize("op", ["reduce_sum", "rnn", "transpose_conv", "matmul_blocks"])
def test_half_exact_cases_accept_one_value(op):
    cases = [case for case in kept_cases("standard", [op]) if case.data == "half-exact"]
    cases = [case for case in cases if case.attrs.get("bits", 4) == 4]
    assert cases
    for case in cases[::4]:
        problem, _ = case.resolve()
        x = input_values(case, problem, seed=0)
        expected = expect(find(op), problem, x, Conventions(arithmetic="f16"))["output"]
        assert expected.unspecified is None
        assert (expected.low == expected.high).all(), case.id


@pytest.mark.parametrize("op", ["conv2d", "depthwise_conv2d", "matmul", "fully_connected", "softmax", "add"])
def test_smoke_has_an_ordinary_f16_case(op):
    assert any(case.name.startswith("f16") and "ordinary" in case.name for case in built_in("smoke", [op]))


def test_a_running_mean_in_half_may_hide_a_deviation_of_its_last_place():
    x = {"input": np.array([[1000.5] + [1000] * 7], "f2")}
    problem = describe("layer_norm", input=Tensor("f16", (1, 8)))
    without_variance = ((x["input"] - 1000) / np.sqrt(np.float16(1e-5))).astype("f2")
    assert holds(problem, x, without_variance, "f16")
    assert not holds(problem, x, without_variance, "f32")


def test_a_kernel_with_a_declared_chain_can_get_a_hint():
    got = product(lambda values: (bits(values) & 0xFFFF0000).view("f4"))
    assert "arithmetic=bf16_products" in hint(
        PRODUCT, X, Conventions(arithmetic="f16", chain=1), {"output": got}
    )


def test_a_half_resize_has_the_coordinates_of_f32():
    x = {"input": np.arange(64, dtype="f2").reshape(1, 1, 64, 1)}
    problem = describe(
        "resize", input=Tensor("f16", (1, 1, 64, 1)), size=[1, 28], coordinates="align_corners"
    )
    cells = np.floor(np.arange(28, dtype="f4") * (np.float32(63) / np.float32(27))).astype(int)
    assert cells[-1] == 62
    assert holds(problem, x, x["input"][:, :, cells], "f16")

    wide = describe("resize", input=Tensor("f16", (1, 1, 5000, 1)), size=[1, 5000])
    x = {"input": (np.arange(5000) % 7).astype("f2").reshape(1, 1, 5000, 1)}
    cells_in_half = np.minimum(np.arange(5000).astype("f2").astype(int), 4999)
    assert holds(wide, x, x["input"], "f16")
    assert not holds(wide, x, x["input"][:, :, cells_in_half], "f16")


def test_winograd_is_no_excuse_for_a_half_kernel():
    assert Conventions(winograd=2) in Conventions().neighbours()
    assert not any(one.winograd for one in Conventions(arithmetic="f16").neighbours())
