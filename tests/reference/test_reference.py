"""The references against values worked out by hand, and their ranges against right and wrong arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opconform.reference import Conventions, Invalid, Tensor, describe, expected
from opconform.reference.dtypes import STORAGE
from opconform.reference.operator import expect
from opconform.reference.operators import find
from opconform.reference.sums import finest_granule

NAN, INF = np.nan, np.inf


def accepted(op, conventions=None, **arguments):
    """Arrays are inputs, as (array, Tensor) if quantized; the rest goes to `describe`."""
    names = {storage: name for name, storage in reversed(STORAGE.items()) if name != "bool"}
    x = {}
    for name in find(op).inputs:
        value = arguments[name]
        x[name], arguments[name] = (
            value if isinstance(value, tuple) else (value, Tensor(names[value.dtype], value.shape))
        )
    return expect(find(op), describe(op, **arguments), x, conventions or Conventions())["output"]


def f32(*values):
    return np.array(values, "f4")


@pytest.mark.parametrize(
    ("values", "output", "due"),
    [
        (f32(NAN, INF, -INF, -1.9, 2**31), Tensor("s32", (5,)), [0, 2**31 - 1, -(2**31), -1, 2**31 - 1]),
        (f32(-0.9, 255.9, 256, NAN), Tensor("u8", (4,)), [0, 255, 255, 0]),
        (f32(NAN, -0.0, 1e-45), Tensor("bool", (3,)), [1, 0, 1]),
        (f32(65519.996, 65520, 2049, 2051), Tensor("f16", (4,)), [65504, INF, 2048, 2052]),
        (f32(2.5, 3.5, NAN, -INF), Tensor("qasymm8", (4,), 1.0, 7), [9, 11, 7, 0]),
        (np.array([2**32 - 1], "u4"), Tensor("s16", (1,)), [32767]),
    ],
)
def test_cast_has_one_right_answer(values, output, due):
    wanted = accepted("cast", input=values, output=output)
    assert wanted.low.tolist() == wanted.high.tolist() == due


def test_tie_slack_only_where_a_scale_is_no_power_of_two():
    wanted = accepted("cast", input=f32(0.25, 0.2501), output=Tensor("qasymm8", (2,), 0.1, 0))
    assert (wanted.low.tolist(), wanted.high.tolist()) == ([2, 3], [3, 3])


@pytest.mark.parametrize(("rounding", "due"), [("half_away", [3, -3, 3]), ("truncate", [2, -2, 2])])
def test_a_convention_is_as_strict_as_the_default(rounding, due):
    output = Tensor("qasymm8_signed", (3,), 1.0, 0)
    wanted = accepted("cast", Conventions(rounding=rounding), input=f32(2.5, -2.5, 2.9), output=output)
    assert wanted.low.tolist() == wanted.high.tolist() == due


def test_flushing_allows_zero_and_nothing_between():
    x = f32(1e-40, 1e-40, 1e-40)
    got = f32(-1e-40, 0, -5e-41)
    assert accepted("neg", input=x).accepts(got).tolist() == [True, False, False]
    assert accepted("neg", Conventions(flush_subnormals=True), input=x).accepts(got).tolist() == [
        True,
        True,
        False,
    ]


def test_a_subnormal_may_be_flushed_however_late_it_comes():
    x = np.ones(2 * expected.STREAMED_BLOCK + 3, "f4")
    x[-1] = 1e-40
    got = np.where(x == 1, -x, 0)
    assert accepted("neg", Conventions(flush_subnormals=True), input=x).accepts(got).all()
    assert not accepted("neg", input=x).accepts(got)[-1]


def test_flushing_frees_the_sign_of_flushed_results_only():
    wanted = accepted("neg", Conventions(flush_subnormals=True), input=f32(1e-40, 1e-40, 0, 0))
    assert wanted.accepts(f32(0, -0.0, 0, -0.0)).tolist() == [True, True, False, True]


def test_a_result_may_be_flushed_before_it_rounds_up_to_a_normal_value():
    """As Armv7 does. The second product is the least normal value exactly."""
    operands = {"input": f32(2**-24 - 1, -1), "alpha": f32(2**-126, 2**-126)}
    flushing = accepted("prelu", Conventions(flush_subnormals=True), **operands)
    assert flushing.accepts(f32(-0.0, -0.0)).tolist() == [True, False]
    assert flushing.accepts(-operands["alpha"]).all()
    assert not accepted("prelu", Conventions(), **operands).accepts(f32(-0.0, -0.0)).any()


@pytest.mark.parametrize(("op", "count"), [("reduce_sum", 1), ("reduce_mean", 4)])
def test_a_partial_sum_may_be_flushed(op, count):
    """In the first row, the first two terms leave a subnormal. In the second, nothing can."""
    x = f32(1.5, -1, 64, 0, 2, -1, 64, 0).reshape(2, 4) * np.float32(2**-126)
    got = np.full(2, 64 * 2**-126 / count, "f4")
    for flushes in (False, True):
        problem = describe(op, input=Tensor("f32", x.shape), axes=[1])
        wanted = expect(find(op), problem, {"input": x}, Conventions(flush_subnormals=flushes))["output"]
        assert wanted.accepts(got).tolist() == [flushes, False]


def test_each_input_may_be_flushed_or_kept_by_itself():
    """bf16 dot products flush their factors, and then an f32 addition keeps the bias."""
    tiny = 2.0**-126
    x = {"input": f32(1, 0.5)[None] * tiny, "weights": f32(64, 64)[None], "bias": f32(0.25) * tiny}
    wanted = accepted("fully_connected", Conventions(flush_subnormals=True), **x)
    sums = [96.25, 96, 64.25, 64, 80, 32.25, 0]
    assert [each for each in sums if wanted.accepts(f32(each)[None] * tiny).item()] == [96.25, 96, 64.25, 64]


def test_either_operand_of_a_quotient_may_be_flushed():
    operands = {"x": np.full(5, 2.0**-130, "f4"), "y": np.full(5, 2.0**-131, "f4")}
    got = f32(2, NAN, 0, INF, 1)
    assert accepted("div", **operands).accepts(got).tolist() == [True, False, False, False, False]
    flushing = accepted("div", Conventions(flush_subnormals=True), **operands)
    assert flushing.accepts(got).tolist() == [True, True, True, True, False]


@pytest.mark.parametrize(("op", "alpha"), [("leaky_relu", 64.0), ("prelu", f32(64))])
def test_a_device_that_flushes_may_pass_on_a_negative_subnormal_whatever_the_slope(op, alpha):
    x = f32(-(2.0**-127), -(2.0**-127), -(2.0**-127), -(2.0**-126))
    got = x * f32(64, 1, 8, 1)
    assert accepted(op, input=x, alpha=alpha).accepts(got).tolist() == [True, False, False, False]
    flushing = accepted(op, Conventions(flush_subnormals=True), input=x, alpha=alpha)
    assert flushing.accepts(got).tolist() == [True, True, False, False]


def test_division_ulps():
    near = (f32(1) / f32(3)).view("i4") + np.arange(-4, 5, dtype="i4")
    operands = {"x": np.ones(9, "f4"), "y": np.full(9, 3, "f4")}
    assert accepted("div", **operands).accepts(near.view("f4")).sum() == 1
    assert accepted("div", Conventions(division_ulps=2.5), **operands).accepts(near.view("f4")).sum() == 5


def test_exact_sum_may_not_be_off_at_all():
    wanted = accepted("reduce_sum", input=np.full(2**20, 0.25, "f4"), axes=[0])
    assert wanted.low == wanted.high == 2**18


def test_long_sum_must_be_blocked():
    tenths = np.full(2**20, 0.1, "f4")
    wanted = accepted("reduce_sum", input=tenths, axes=[0])
    assert wanted.accepts(np.array(tenths.reshape(1024, -1).cumsum(1)[:, -1].cumsum()[-1]))
    assert not wanted.accepts(np.array(tenths.cumsum()[-1]))


def test_sum_that_some_order_overflows_is_unspecified():
    assert accepted("reduce_sum", input=f32(3e38, -3e38, 3e38), axes=[0]).accepts(np.array(INF, "f4"))
    assert not accepted("reduce_sum", input=f32(3e38, -3e38, 1), axes=[0]).accepts(np.array(INF, "f4"))


SIZES = st.floats(2**-20, 2**20, width=32)
TERMS = st.lists(SIZES | SIZES.map(lambda x: -x), min_size=1, max_size=40)


@settings(derandomize=True, deadline=None, database=None)
@given(TERMS, st.randoms())
def test_mean_accepts_any_order_and_either_way_of_dividing(terms, random):
    wanted = accepted("reduce_mean", input=f32(*terms), axes=[0])
    total, count = f32(*random.sample(terms, len(terms))).cumsum()[-1], np.float32(len(terms))
    assert wanted.accepts(np.array(total / count))
    assert wanted.accepts(np.array(total * (1 / count)))


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(-(2**31), 2**31 - 1), SIZES, SIZES)
def test_scaling_accepts_every_order_and_little_else(whole, scale, multiplier):
    wanted = accepted(
        "multiply_scale_factor", input=np.array([whole], "i4"), scale_factor=f32(scale), multiplier=multiplier
    )
    x, s, m = f32(whole), f32(scale), f32(multiplier)
    assert all(
        wanted.accepts(got) for got in (x * s * m, x * m * s, s * m * x, f32(whole * scale * multiplier))
    )
    assert abs(int(wanted.high.view("i4")[0]) - int(wanted.low.view("i4")[0])) <= 5


def test_instance_norm_tells_two_passes_and_welford_from_the_naive_variance():
    x = np.random.default_rng(0).uniform(999.9, 1000.1, (1, 8, 8, 16)).astype("f4")
    wanted = accepted("instance_norm", input=x, gamma=np.ones(16, "f4"), beta=np.zeros(16, "f4"))
    pixels = x.reshape(64, 16)
    mean = pixels.cumsum(0)[-1] / 64
    running, squares = np.zeros(16, "f4"), np.zeros(16, "f4")
    for count, pixel in enumerate(pixels, 1):
        step = pixel - running
        running += step / count
        squares += step * (pixel - running)

    def right(mean, variance):
        return wanted.accepts((x - mean) / np.sqrt(np.abs(variance) + np.float32(1e-5))).all()

    assert right(mean, ((pixels - mean) ** 2).mean(0))
    assert right(running, squares / 64)
    assert not right(mean, (pixels**2).mean(0) - mean**2)


def test_blocks_give_what_the_whole_does(monkeypatch):
    x = np.random.default_rng(1).normal(0, 200, (37, 19)).astype("f4")
    arguments = {"input": x, "output": Tensor("qasymm8", x.shape, 0.3, 9)}
    whole = accepted("cast", Conventions(overflow_unspecified=True), **arguments)
    monkeypatch.setattr(expected, "BLOCK", 16)
    monkeypatch.setattr(expected, "STREAMED_BLOCK", 16)
    blocked = accepted("cast", Conventions(overflow_unspecified=True), **arguments)
    for name in ("low", "high", "unspecified"):
        assert np.array_equal(getattr(whole, name), getattr(blocked, name))


def test_alternative_results_survive_blocks():
    """A flushing `prelu` may pass a negative subnormal as it is, but may not give 0 for an ordinary value."""
    x = np.full(expected.BLOCK + 5, -1, "f4")
    x[-1] = -1e-40
    wanted = accepted("prelu", Conventions(flush_subnormals=True), input=x, alpha=f32(2))
    assert wanted.accepts(x).tolist() == [False] * (x.size - 1) + [True]
    assert not wanted.accepts(np.zeros_like(x))[:-1].any()


def test_sigmoid_takes_the_usual_forms_but_no_overflow_or_half_arithmetic():
    x = np.append(np.linspace(-20, 20, 4001), [-200, -90, 90, 200, -INF, INF, NAN]).astype("f4")
    wanted = accepted("sigmoid", input=x)
    with np.errstate(all="ignore"):
        assert wanted.accepts(1 / (1 + np.exp(-x))).all()
        assert wanted.accepts(0.5 + 0.5 * np.tanh(x / 2)).all()
        assert x[~wanted.accepts(np.exp(x) / (1 + np.exp(x)))].tolist() == [90, 200, INF]
        half = (1 / (1 + np.exp(-x))).astype("f2").astype("f4")
    assert not wanted.accepts(half).all()
    assert accepted("sigmoid", Conventions(function_absolute=2**-12), input=x).accepts(half).all()


@pytest.mark.parametrize(
    ("steps", "low", "high"), [(0, [0, 128, 187], [0, 128, 187]), (1, [0, 127, 186], [1, 129, 188])]
)
def test_quantized_sigmoid_and_a_declared_error_in_codes(steps, low, high):
    codes = np.array([0, 100, 110], "u1"), Tensor("qasymm8", (3,), 0.1, 100)
    output = Tensor("qasymm8", (3,), 1 / 256, 0)
    wanted = accepted("sigmoid", Conventions(function_codes=steps), input=codes, output=output)
    assert (wanted.low.tolist(), wanted.high.tolist()) == (low, high)


def test_s64_is_padded_with_any_of_its_values():
    wanted = accepted("pad", input=np.array([-(2**63)], "i8"), paddings=[[1, 0]], value=2**53 + 1)
    assert wanted.low.tolist() == [2**53 + 1, -(2**63)]


def test_invalid_description_names_the_rule():
    with pytest.raises(Invalid, match="stride must not be zero"):
        describe("strided_slice", input=Tensor("f32", (4,)), begin=[0], end=[4], strides=[0])


@pytest.mark.parametrize(
    ("op", "attrs", "output"),
    [
        ("reduce_max", {"axes": [0]}, "output"),
        ("reduce_min", {"axes": [0]}, "output"),
        ("top_k", {"k": 1}, "values"),
    ],
)
def test_only_a_device_that_flushes_may_choose_any_subnormal(op, attrs, output):
    values = np.array([0.25, 0.5, 0.125], "f4") * np.float32(2**-126)
    p = describe(op, input=Tensor("f32", (3,)), **attrs)
    first = values[0].reshape(p[output].shape)
    for flushes in (False, True):
        wanted = expect(find(op), p, {"input": values}, Conventions(flush_subnormals=flushes))[output]
        assert wanted.accepts(first).all() == flushes
        assert not wanted.accepts(first * 8).any()


@settings(derandomize=True, max_examples=200)
@given(st.lists(st.floats(0, allow_infinity=False) | st.sampled_from([0.0, 5e-324, 1.0, 96.0]), max_size=5))
def test_the_finest_granule_is_the_largest_power_of_two_that_divides_every_value(values):
    ratios = [value.as_integer_ratio() for value in values if value]
    granules = [Fraction(top & -top, bottom) for top, bottom in ratios]
    assert finest_granule(np.array(values, "f8"), 0).tolist() == [min(granules, default=INF)]
