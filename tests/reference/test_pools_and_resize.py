"""The references of the pools and of resize, against published values and PyTorch."""

from contextlib import nullcontext
from itertools import product

import numpy as np
import pytest

from opconform.harness.run.kept_cases import kept_cases
from opconform.reference import Conventions, Invalid, Tensor, describe
from opconform.reference.operator import expect
from opconform.reference.operators import find
from opconform.suites.data import input_values


def expected(op, plane, **attrs):
    image = np.array(plane, "f4")[None, :, :, None]
    p = describe(op, input=Tensor("f32", image.shape), **attrs)
    return expect(find(op), p, {"input": image}, Conventions())["output"].map(lambda array: array[0, :, :, 0])


FOUR, FIVE, TWO = np.arange(1, 17).reshape(4, 4), np.arange(1, 26).reshape(5, 5), [[1, 2], [3, 4]]
BY_TWO = {"window": [3, 3], "strides": [2, 2]}
PADDED = {"window": [5, 5], "strides": [4, 4], "padding": [[2, 2], [2, 2]]}
BILINEAR = {"mode": "bilinear", "coordinates": "half_pixel"}
# The examples of ONNX's MaxPool, AveragePool and Resize. `PADDED` keeps the corners of theirs.
PUBLISHED = [
    ("max_pool2d", FOUR, BY_TWO | {"ceil_mode": True}, [[11, 12], [15, 16]]),
    ("max_pool2d", FOUR, {"window": [2, 2], "dilations": [2, 2]}, [[11, 12], [15, 16]]),
    ("max_pool2d", TWO, {"window": [1, 1], "strides": [2, 2], "ceil_mode": True}, [[1]]),
    ("max_pool2d", FIVE, BY_TWO | {"padding": "same"}, [[7, 9, 10], [17, 19, 20], [22, 24, 25]]),
    ("average_pool2d", FOUR, BY_TWO | {"ceil_mode": True}, [[6, 7.5], [12, 13.5]]),
    ("average_pool2d", FIVE, BY_TWO | {"padding": "same"}, [[4, 5.5, 7], [11.5, 13, 14.5], [19, 20.5, 22]]),
    ("average_pool2d", FIVE, PADDED, [[7, 9], [17, 19]]),
    ("average_pool2d", FIVE, PADDED | {"count_padding": True}, [[2.52, 3.24], [6.12, 6.84]]),
    ("resize", TWO, {"size": [2, 6]}, [[1, 1, 1, 2, 2, 2], [3, 3, 3, 4, 4, 4]]),
    ("resize", [[1, 2, 3, 4]], {"size": [1, 8], "coordinates": "align_corners"}, [[1, 1, 1, 2, 2, 3, 3, 4]]),
    ("resize", [[1, 2, 3, 4]], {"size": [1, 8], "rounding": "half_up"}, [[1, 2, 2, 3, 3, 4, 4, 4]]),
    ("resize", TWO, BILINEAR | {"size": [2, 4]}, [[1, 1.25, 1.75, 2], [3, 3.25, 3.75, 4]]),
]


@pytest.mark.parametrize(("op", "plane", "attrs", "result"), PUBLISHED)
def test_published_results_are_accepted_and_others_are_not(op, plane, attrs, result):
    wanted, result = expected(op, plane, **attrs), np.array(result, "f4")
    assert wanted.low.shape == result.shape
    assert wanted.accepts(result).all()
    assert not wanted.accepts(result * np.float32(1.00001)).any()


def test_only_a_coordinate_that_rounding_can_move_has_two_nearest_cells():
    """In f32, 41 * (2 / 82) is just below 1."""
    wanted = expected("resize", [[0, 1]], size=[1, 82])
    both = wanted.accepts(np.zeros((1, 82), "f4")) & wanted.accepts(np.ones((1, 82), "f4"))
    assert np.flatnonzero(both).tolist() == [41]


def test_a_nan_of_weight_0_may_reach_the_result_and_any_other_must():
    wanted = expected("resize", [[1, np.nan, 3, 4, 5]], size=[1, 10], mode="bilinear")
    takes_nan, takes_one = (wanted.accepts(np.full((1, 10), value, "f4"))[0] for value in (np.nan, 1))
    assert np.flatnonzero(takes_nan).tolist() == [0, 1, 2, 3, 4]
    assert np.flatnonzero(takes_one).tolist() == [0, 4]


def test_long_means_that_are_each_in_range_may_be_too_far_off_together():
    image = np.random.default_rng(1).uniform(0, 1, (1, 16, 16, 1100)).astype("f4")
    p = describe("average_pool2d", input=Tensor("f32", image.shape), window=[16, 16])
    wanted = expect(find(p.op), p, {"input": image}, Conventions())["output"]
    (variance,) = wanted.later
    assert not variance.complaint(image.mean((1, 2), keepdims=True))
    assert "variance" in variance.complaint(wanted.high)


@pytest.mark.parametrize(
    ("op", "cells", "result"),
    [
        ("max_pool2d", [0.25, 0.5], 0.25),  # they compare as equal
        ("average_pool2d", [1.75, -1, 8], 8 / 3),  # the first partial sum is lost
    ],
)
def test_only_a_device_that_flushes_may_overlook_a_subnormal(op, cells, result):
    image, got = (
        np.array(values, "f4").reshape(1, 1, -1, 1) * np.float32(2**-126) for values in (cells, result)
    )
    p = describe(op, input=Tensor("f32", image.shape), window=[1, len(cells)])
    for flushes in (False, True):
        wanted = expect(find(op), p, {"input": image}, Conventions(flush_subnormals=flushes))["output"]
        assert wanted.accepts(got).all() == flushes
        assert not wanted.accepts(got * 8).any()


def test_a_failure_shows_the_cells_of_its_window():
    image = FIVE.astype("f4")[None, :, :, None]
    p = describe("max_pool2d", input=Tensor("f32", image.shape), padding="same", **BY_TWO)
    assert find(p.op).operands(p, {"input": image}, (0, 0, 2, 0))["input"].tolist() == [4, 5, 9, 10]


def pooled_by_torch(functional, p, planes):
    window, strides, dilations, padding = (
        p.attrs[name] for name in ("window", "strides", "dilations", "padding")
    )
    pairs = [[0, 0], [0, 0]] if padding == "valid" else padding
    if padding == "same" or any(a != b or 2 * a > taps for (a, b), taps in zip(pairs, window, strict=True)):
        return None
    margins, ceil_mode = [before for before, _ in pairs], p.attrs["ceil_mode"]
    if p.op == "max_pool2d":
        result = functional.max_pool2d(planes, window, strides, margins, dilations, ceil_mode)
    elif dilations == [1, 1]:
        result = functional.avg_pool2d(planes, window, strides, margins, ceil_mode, p.attrs["count_padding"])
    else:
        return None
    return result if p.attrs["activation"] == "none" else getattr(functional, p.attrs["activation"])(result)


def resized_by_torch(functional, p, planes):
    size, coordinates = p.attrs["size"], p.attrs["coordinates"]
    if p.attrs["mode"] == "nearest":
        modes = {("asymmetric", "floor"): "nearest", ("half_pixel", "half_up"): "nearest-exact"}
        mode = modes.get((coordinates, p.attrs["rounding"]))
        return functional.interpolate(planes.float(), size, mode=mode) if mode else None
    if coordinates == "asymmetric":
        return None
    return functional.interpolate(planes, size, mode="bilinear", align_corners=coordinates == "align_corners")


@pytest.mark.slow
@pytest.mark.parametrize("op", ["max_pool2d", "average_pool2d", "resize"])
def test_pytorch_in_f64_gives_accepted_results(op):
    torch = pytest.importorskip("torch")
    by_torch, compared = resized_by_torch if op == "resize" else pooled_by_torch, 0
    for case in kept_cases("standard", [op]):
        p = case.resolve()[0]
        if case.invalid or p["output"].dtype != "f32" or not p["output"].size:
            continue
        x = input_values(case, p, 1)
        planes = torch.tensor(x["input"]).permute(0, 3, 1, 2).double()
        if (result := by_torch(torch.nn.functional, p, planes)) is not None:
            got = result.permute(0, 2, 3, 1).float().numpy()
            assert got.shape == p["output"].shape, case.id
            wanted = expect(find(op), p, x, Conventions())["output"]
            # The way through f64 quietens signalling NaNs.
            assert (wanted.accepts(got) | (np.isnan(got) & np.isnan(wanted.low))).all(), case.id
            compared += 1
    assert compared > 50


def test_a_pool_is_valid_just_if_every_window_holds_a_cell():
    steps, margins = (1, 2, 4), (0, 1, 4)
    for extent, taps, stride, dilation, before, after in product(*[steps] * 4, margins, margins):
        starts = range(-before, extent + after - (taps - 1) * dilation, stride)
        holds = [any(0 <= start + tap * dilation < extent for tap in range(taps)) for start in starts]
        attrs = {"strides": [stride, 1], "dilations": [dilation, 1], "padding": [[before, after], [0, 0]]}
        with nullcontext() if holds and all(holds) else pytest.raises(Invalid):
            describe("max_pool2d", input=Tensor("f32", (1, extent, 1, 1)), window=[taps, 1], **attrs)


def test_an_empty_image_is_resized_without_its_coordinates():
    p = describe("resize", input=Tensor("f32", (1, 2, 2, 0)), size=[2**40, 1])
    result = expect(find("resize"), p, {"input": np.empty((1, 2, 2, 0), "f4")}, Conventions())
    assert result["output"].low.shape == (1, 2**40, 1, 0)
