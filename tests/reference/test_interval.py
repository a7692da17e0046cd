"""Ranges composed of intervals hold what right f32 arithmetic gives, and little else."""

import numpy as np
import pytest

from opconform.reference import Interval

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.normal(0, 3, (40, 97)).astype("f4")
WEIGHTS = RANDOM.normal(0, 1, (97, 11)).astype("f4")
INF, NAN = np.inf, np.nan


@pytest.fixture(autouse=True)
def _as_in_golden():
    with np.errstate(all="ignore"):
        yield


def accepted(interval, got):
    return interval.expected("f32").accepts(np.asarray(got, "f4"))


def chained(terms, dtype="f4"):
    return terms.astype(dtype).cumsum(-1)[..., -1:].astype("f4")


def softmax_range(x):
    powers = (Interval(x) - x.max(-1, keepdims=True)).exp()
    return powers * (1 / powers.sum())


def test_softmax():
    powers = np.exp(ROWS - ROWS.max(-1, keepdims=True))
    wanted = softmax_range(ROWS)
    assert accepted(wanted, powers / chained(powers)).all()
    assert accepted(wanted, powers * (1 / chained(powers[:, ::-1]))).all()
    wide = np.exp(ROWS.astype("f8"))
    assert accepted(wanted, wide / wide.sum(-1, keepdims=True)).all()
    assert accepted(wanted, powers / chained(powers, "f2")).mean() < 0.1
    assert accepted(wanted, powers / chained(powers) * np.float32(1.00002)).mean() == 0


def test_layer_norm():
    centred = ROWS - Interval(ROWS).sum() / 97
    wanted = centred / (centred.square().sum() / 97 + 1e-5).sqrt()
    got = ROWS - chained(ROWS) / 97
    assert accepted(wanted, got / np.sqrt(chained(got * got) / 97 + np.float32(1e-5))).all()
    assert accepted(wanted, got / np.sqrt(chained(got * got) / 96 + np.float32(1e-5))).mean() < 0.02


def test_attention_composes_from_two_products():
    query, key, value = (
        ROWS[:8, :16].reshape(2, 4, 16) / 4,
        ROWS[8:34, :16].reshape(2, 13, 16),
        ROWS[:13, 20:25],
    )
    scores = Interval(query).dot(key.mT)
    powers = (scores - scores.high.max(-1, keepdims=True).astype("f4")).exp()
    wanted = (powers / powers.sum()).dot(value)

    def attention(query):
        powers = np.exp(query @ key.mT - (query @ key.mT).max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True) @ value

    assert accepted(wanted, attention(query)).all()
    assert not accepted(wanted, attention(query.astype("f2").astype("f4"))).all()


def test_product_in_any_order_but_with_every_term():
    wanted = Interval(ROWS).dot(WEIGHTS)
    assert accepted(wanted, ROWS @ WEIGHTS).all()
    assert accepted(wanted, chained(ROWS[:, None] * WEIGHTS.T)[..., 0]).all()
    assert accepted(wanted, ROWS[:, 1:] @ WEIGHTS[1:]).mean() < 0.02


def test_fused_and_unfused_are_both_right():
    a, b = np.float32(1 + 2**-12), np.float32(-(1 + 2**-11))
    wanted = Interval(a) * a + b
    assert (wanted.low, wanted.high) == (0, 2**-24)


def test_exact_terms_have_an_exact_sum():
    total = Interval(np.full((2, 1000), 0.25)).sum()
    assert total.low.tolist() == total.high.tolist() == [[250], [250]]


def test_more_ulps_widen_a_quotient():
    near = ((np.float32(1) / np.float32(3)).view("i4") + np.arange(-4, 5, dtype="i4")).view("f4")
    assert accepted(Interval(np.ones(9)) / 3, near).sum() == 1
    assert accepted(Interval(np.ones(9)).divide(3, ulps=2.5), near).sum() == 5


@pytest.mark.parametrize(
    ("interval", "right", "wrong"),
    [
        (lambda: Interval([NAN]) + 1, NAN, 1),
        (lambda: Interval([INF]) - INF, NAN, INF),
        (lambda: Interval([-INF]).exp(), 0, 1e-30),
        (lambda: Interval([100]).exp(), INF, 1e38),
        (lambda: 1 / Interval([0]), INF, NAN),
        (lambda: Interval([[1, INF]]).sum(), INF, NAN),
        (lambda: Interval([[1, INF]]).dot([[1], [0]]), NAN, 1),
    ],
)
def test_special_values(interval, right, wrong):
    assert accepted(interval(), [right]).all()
    assert not accepted(interval(), [wrong]).any()


@pytest.mark.parametrize(
    "interval",
    [
        lambda: 1 / Interval([-1], [1]),
        lambda: Interval([-1], [1]).sqrt() + 1,
        lambda: (Interval([0], [1]) * INF).exp(),
        lambda: Interval([[3e38, -3e38, 3e38]]).sum(),
        lambda: (1 / Interval([[-1]], [[1]])).sum(),
        lambda: (1 / Interval([[-1]], [[1]])).dot([[2]]),
    ],
)
def test_what_cannot_be_bounded_is_unspecified(interval):
    assert all(accepted(interval(), [got]).all() for got in (NAN, -INF, 42))


def test_a_tiny_addend_decides_the_tie_of_a_fused_product():
    wanted = (Interval(np.float32([1e10])) * 1.5 - 1e-20).expected("f32")  # the product lies on a tie
    assert (wanted.low.item(), wanted.high.item()) == (1.5e10 - 512, 1.5e10 + 512)
