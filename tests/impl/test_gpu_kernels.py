"""The kernels that only a GPU takes, on PoCL."""

import numpy as np
import pytest
from small_device import not_passed, small_device

from opconform.impl.lowering import lower
from opconform.impl.opencl import adaptation, depthwise, short_rows, specialized
from opconform.impl.opencl.plan import is_aligned
from opconform.reference import Tensor, describe
from opconform.reference.dtypes import STORAGE
from opconform.reference.operators import find
from opconform.suites import matrix

BORDER = [[0, 0], [1, 2], [2, 1], [0, 0]]


@pytest.fixture(scope="module")
def gpu(pocl):
    return small_device(pocl, has_fma=True)


@pytest.mark.parametrize(
    ("op", "shapes", "attrs", "kernels"),
    [
        ("pad", (1, 5, 6, 8), {"paddings": BORDER}, ["copies"]),
        ("pad", (1, 5, 6, 8), {"paddings": BORDER, "mode": "reflect"}, ["copies"]),
        ("concat", [(3, width) for width in range(1, 12)], {"axis": 1}, ["copies", "copies"]),
        ("instance_norm", [(1, 29, 27, 12), (12,), (12,)], {}, ["standardize"]),
        ("instance_norm", [(2, 67, 71, 12), (12,), (12,)], {}, ["moments", "standardize"]),
        ("quantize_symmetric", (5, 300), {}, ["quantize_rows"]),
        ("quantize_dynamic", (3, 4001), {}, ["quantize_whole", "quantize_whole"]),
        ("rnn", [(1, 50), (24, 50), (24, 24), (24,), (1, 24)], {}, ["matvec"]),
        ("rnn", [(3, 8), (37, 8), (37, 37), (37,), (3, 37)], {"activation": "relu"}, ["matvec"]),
        ("average_pool2d", (1, 14, 14, 24), {"window": [14, 14], "strides": [1, 1]}, ["shared_columns"]),
    ],
)
def test_a_small_layer_takes_few_launches(gpu, op, shapes, attrs, kernels):
    (case,) = matrix(op, ["f32"], [shapes], [attrs])
    assert [variant.entry for variant in gpu.configure(case.resolve()[0]).variants] == kernels
    assert not_passed(gpu, [case]) == {}


@pytest.mark.parametrize(
    ("op", "shapes", "attrs"),
    [
        ("depthwise_conv2d", [(2, 5, 14, 8), (1, 3, 3, 8), (8,)], {"padding": "same"}),
        ("depthwise_conv2d", [(1, 20, 1, 8), (1, 3, 3, 8), (8,)], {"padding": "same"}),
        ("depthwise_conv2d", [(2, 7, 10, 4), (1, 5, 5, 4), (4,)], {"padding": [[6, 1], [0, 7]]}),
        ("depthwise_conv2d", [(1, 7, 19, 8), (1, 2, 3, 8), (8,)], {"padding": [[1, 0], [4, 4]]}),
        ("resize", (2, 5, 7, 8), {"size": [12, 9], "mode": "bilinear", "coordinates": "half_pixel"}),
        ("resize", (2, 19, 7, 7), {"size": [8, 9], "mode": "bilinear"}),
        ("rms_norm", [(3, 640), (640,)], {}),
        ("softmax", (37, 21), {}),
        ("resize", (2, 5, 7, 3), {"size": [12, 9]}),
        ("pad", (3, 6, 8, 3), {"paddings": [[0, 0], [1, 1], [0, 0], [0, 1]]}),
        ("space_to_depth", (1, 8, 6, 3), {"block_size": 2}),
    ],
)
def test_the_variants_for_large_tensors_on_small_ones(gpu, monkeypatch, op, shapes, attrs):
    monkeypatch.setattr(adaptation, "LARGE", 0)
    monkeypatch.setattr(depthwise, "LARGE", 0)
    monkeypatch.setattr(short_rows, "RESIDENT_ITEMS", 0)
    monkeypatch.setattr(specialized, "BLENDED_ELEMENTS", 1)
    assert not_passed(gpu, matrix(op, ["f32"], [shapes], [attrs])) == {}


@pytest.mark.parametrize(
    ("channels", "attrs", "kernel"),
    [
        (8, {"strides": [2, 2]}, "depthwise_tiles"),
        (6, {}, "depthwise"),
        (8, {"dilations": [2, 2]}, "depthwise"),
    ],
)
def test_only_usual_windows_on_whole_vectors_go_in_tiles(gpu, channels, attrs, kernel):
    shapes = [(2, 9, 7, channels), (1, 3, 3, channels), (channels,)]
    (case,) = matrix("depthwise_conv2d", ["f32"], [shapes], [attrs])
    assert gpu.configure(case.resolve()[0]).variants[-1].entry == kernel
    assert not_passed(gpu, [case]) == {}


def test_a_small_work_group_still_holds_a_short_row(pocl):
    device = small_device(pocl, work_group_size=64)
    (case,) = matrix("softmax", ["f32"], [(4, 1024)])
    assert [variant.entry for variant in device.configure(case.resolve()[0]).variants] == ["normalize_short"]
    assert not_passed(device, [case]) == {}


@pytest.mark.parametrize(
    ("largest_group", "depth", "kernel"),
    [
        (1024, 21, "normalize_short_columns"),
        (64, 256, "normalize_short_columns"),
        (64, 257, "normalize_shared_columns"),
        (2, 4096, "normalize_shared_columns"),
        (2, 4100, "normalize_columns"),
    ],
)
def test_a_column_is_held_or_shared_as_far_as_the_work_group_allows(pocl, largest_group, depth, kernel):
    device = small_device(pocl, work_group_size=largest_group)
    (case,) = matrix("softmax", ["f32"], [(depth, 12)], [{"axis": 0}])
    assert [variant.entry for variant in device.configure(case.resolve()[0]).variants] == [kernel]
    assert not_passed(device, [case]) == {}


@pytest.mark.parametrize(("shape", "columns"), [((8192, 59), 59), ((8190, 35), 35), ((8192, 35), 8)])
def test_a_copy_takes_rows_together_only_if_that_gives_more_loads(gpu, shape, columns):
    problem = describe("reshape", input=Tensor("f32", shape, row_padding=2), shape=list(shape))
    ((loop,),) = gpu.launches(lower(problem, gpu.abilities).steps, problem)
    assert loop.columns == columns


def test_a_blend_takes_no_vectors_from_unaligned_pixels(gpu):
    image, output = Tensor("f32", (1, 3, 3, 7)), Tensor("f32", (1, 4, 4, 7), row_padding=1)
    problem = describe("resize", input=image, output=output, size=[4, 4], mode="bilinear")
    ((loop,),) = gpu.launches(lower(problem, gpu.abilities).steps, problem)
    assert not is_aligned(loop, 4)


def assert_accepted(device, op, dtype, **inputs):
    problem = describe(op, **{name: Tensor(dtype, values.shape) for name, values in inputs.items()})
    kernel = device.configure(problem)
    assert "built_in" in device.render(kernel.variants[0])
    with np.errstate(all="ignore"):
        assert find(op).golden(problem, inputs, kernel.conventions).accepts(kernel(**inputs)["output"]).all()


def every_value(dtype):
    return np.arange(2**16, dtype="u2").view(STORAGE[dtype])


@pytest.mark.parametrize(("op", "dtype"), [("sin", "f16"), ("cos", "bf16")])
def test_a_narrow_function_of_every_value(gpu, op, dtype):
    assert_accepted(gpu, op, dtype, input=every_value(dtype))


def test_powers_in_f32_from_underflow_to_overflow(gpu):
    draws = np.random.default_rng(1)
    x = np.exp2(draws.uniform(-1, 1, 2**19) * draws.choice([0.01, 0.6, 5, 127], 2**19)).astype("f4")
    y = draws.uniform(-33, 33, x.size).astype("f4")
    x[::2], y[::2] = -x[::2], np.rint(y[::2])
    y[:4096] = draws.uniform(2, 30, 4096)
    x[:4096] = np.exp2(draws.uniform(127.99999, 128.00001, 4096) / y[:4096])  # at the brink of overflow
    assert_accepted(gpu, "pow", "f32", x=x, y=y)


@pytest.mark.parametrize(("dtype", "reach"), [("f16", 26), ("bf16", 135)])
def test_narrow_powers_from_underflow_to_overflow(gpu, dtype, reach):
    x, draws = np.tile(every_value(dtype), 8), np.random.default_rng(1)
    with np.errstate(all="ignore"):
        y = draws.uniform(-reach, reach, x.size) / np.log2(np.abs(x.astype("f8")))
        y[::2] = np.rint(y[::2])  # so that a negative base has a power
        y = y.astype(x.dtype)
    assert_accepted(gpu, "pow", dtype, x=x, y=y)
