"""The standard suite's quantized cases have the multipliers and the data on which kernels go wrong."""

from functools import cache

import numpy as np
import pytest

from opconform.harness.run.kept_cases import kept_cases
from opconform.reference import Conventions
from opconform.reference.dtypes import QUANTIZED, limits
from opconform.reference.operator import expect
from opconform.reference.operators import find
from opconform.suites.data import input_values

PRODUCTS = ("conv2d", "depthwise_conv2d", "fully_connected", "matmul")


@cache
def quantized(op):
    cases = (case for case in kept_cases("standard", [op]) if not case.invalid and "qasymm8" in case.name)
    return [(case, p) for case in cases if (p := case.resolve()[0])["output"].size]


def weights_of(p):
    return p[find(p.op).weights_input]


def multipliers(p):
    return find(p.op).scale_products(p).ravel() / p["output"].scale


def launches(op, word):
    return [(p, input_values(case, p, 1)) for case, p in quantized(op) if word in case.name.split("/")]


def accumulators(op, word, monkeypatch):
    """With their problem, as the reference meets them."""
    seen = []
    monkeypatch.setattr(
        type(find(op)),
        "codes",
        lambda self, p, x, sums, conventions: seen.append(
            (p, sums.reshape(p["output"].shape) + x.get("bias", 0))
        ),
    )
    for p, x in launches(op, word):
        find(op).golden(p, x, None)
    return seen


@pytest.mark.parametrize("op", PRODUCTS)
@pytest.mark.parametrize("by_channel", [False, True])
def test_every_shift_and_multipliers_above_1_and_below_any_shift(op, by_channel):
    found = np.concatenate(
        [multipliers(p) for _, p in quantized(op) if weights_of(p).per_channel == by_channel]
    )
    assert set(-np.frexp(found[found > 0])[1]) >= set(range(-3, 34))
    assert (found == 0).any() == by_channel  # a dead channel


@pytest.mark.parametrize("op", PRODUCTS)
def test_each_tensor_has_zero_points_at_both_ends(op):
    found = {(name, t.dtype, t.zero_point) for _, p in quantized(op) for name, t in p.tensors.items()}
    names = find(op).main_input, find(op).weights_input, "output"
    assert found >= {(name, dtype, end) for name in names for dtype in QUANTIZED for end in limits(dtype)}


@pytest.mark.parametrize("op", PRODUCTS)
def test_unsaturated_ties_of_both_signs(op, monkeypatch):
    signs = set()
    for p, sums in accumulators(op, "dyadic", monkeypatch):
        steps = sums * multipliers(p)
        low, high = np.subtract(limits(p["output"].dtype), p["output"].zero_point)
        signs.update(np.sign(steps[(steps % 1 == 0.5) & (low < steps) & (steps < high)]))
    assert signs == {-1, 1}


@pytest.mark.parametrize("op", ["conv2d", "fully_connected", "matmul"])
def test_sums_come_near_both_ends_of_s32(op, monkeypatch):
    sums = np.concatenate([sums.ravel() for _, sums in accumulators(op, "peaks", monkeypatch)]) / 2**31
    assert -1 <= sums.min() < -0.9 and 0.9 < sums.max() < 1


def test_a_bias_takes_depthwise_sums_near_both_ends_of_s32(monkeypatch):
    found = accumulators("depthwise_conv2d", "every-shift", monkeypatch)
    sums = np.concatenate([sums.ravel() for _, sums in found]) / 2**31
    assert -1 <= sums.min() < -0.9 and 0.9 < sums.max() < 1


@pytest.mark.parametrize("op", PRODUCTS)
def test_both_operands_have_minus_128(op):
    names = find(op).main_input, find(op).weights_input
    assert any(all(x[name].min() == -128 for name in names) for _, x in launches(op, "few"))


def test_neighbouring_products_saturate_s16():
    pairs = [
        (x["input"][0].astype("i4") * x["weights"])[:, :34].reshape(-1, 2).sum(1)
        for p, x in launches("fully_connected", "few")
        if (p["input"].dtype, p["weights"].dtype) == ("qasymm8", "qasymm8_signed")
    ]
    assert np.concatenate(pairs).min() < -(2**15) and np.concatenate(pairs).max() >= 2**15


OTHERS = "add sub mul clamp leaky_relu hard_swish tanh softmax max_pool2d average_pool2d resize concat"


@pytest.mark.parametrize("op", [*PRODUCTS, *OTHERS.split()])
def test_most_outputs_are_unsaturated(op):
    small = [(case, p) for case, p in quantized(op) if sum(t.size for t in p.tensors.values()) < 20_000]
    shares = []
    for case, p in small[:: len(small) // 40 + 1]:
        codes = expect(find(op), p, input_values(case, p, 1), Conventions())["output"].low
        shares.append(np.mean(~np.isin(codes, limits(p["output"].dtype))))
    assert np.mean(shares) > 0.6
