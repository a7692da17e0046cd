"""The convolutions' references, against worked examples, PyTorch, ONNX Runtime and Winograd's method."""

import numpy as np
import pytest

from opconform.harness.run.kept_cases import kept_cases
from opconform.reference import Conventions, Invalid, Tensor, describe
from opconform.reference.operator import expect, work
from opconform.reference.operators import find
from opconform.suites.data import input_values

OPS = ("conv2d", "depthwise_conv2d")
RANDOM = np.random.default_rng(14)


def expected(op, x, conventions=None, **attrs):
    p = describe(op, **{name: Tensor("f32", values.shape) for name, values in x.items()}, **attrs)
    return expect(find(op), p, x, conventions or Conventions())["output"]


def passes(wanted, got):
    return wanted.accepts(got).all() and not any(check.complaint(got) for check in wanted.later)


def exact(op, x, **attrs):
    wanted = expected(op, {name: np.array(values, "f4") for name, values in x.items()}, **attrs)
    assert np.array_equal(wanted.low, wanted.high)
    return wanted.low.squeeze().tolist()


def test_the_examples_of_the_onnx_specification():
    x = {"input": np.arange(35).reshape(1, 7, 5, 1), "weights": np.ones((1, 3, 3, 1))}
    both = [[12, 27, 24], [63, 108, 81], [123, 198, 141], [112, 177, 124]]
    assert exact("conv2d", x, strides=[2, 2], padding=[[1, 1], [1, 1]]) == both
    assert exact("conv2d", x, strides=[2, 2]) == [[54, 72], [144, 162], [234, 252]]
    only_down = [[21, 33], [99, 117], [189, 207], [171, 183]]
    assert exact("conv2d", x, strides=[2, 2], padding=[[1, 1], [0, 0]]) == only_down


def test_same_puts_the_odd_cell_at_the_end_and_the_window_is_not_mirrored():
    x = {"input": [[[[1], [2], [3]]]], "weights": [[[[1], [10]]]]}
    assert exact("conv2d", x, padding="same") == [21, 32, 3]


def test_filters_read_the_channels_of_their_own_group():
    pixel = [[[[1, 10]]]]
    assert exact("depthwise_conv2d", {"input": pixel, "weights": [[[[1, 2, 3, 4]]]]}) == [1, 2, 30, 40]
    weights = np.reshape([1, 2, 3, 4], (4, 1, 1, 1))
    assert exact("conv2d", {"input": pixel, "weights": weights}, groups=2) == [1, 2, 30, 40]


def test_a_transposed_convolution_is_cropped_at_the_start_and_lengthened_at_the_end():
    x = {"input": [[[[1], [10]]]], "weights": [[[[1], [2], [3]]]], "bias": [100]}
    assert exact("transpose_conv", x, strides=[1, 2]) == [101, 102, 113, 120, 130]
    assert exact("transpose_conv", x, strides=[1, 2], padding=[[0, 0], [2, -1]]) == [113, 120, 130, 100]
    with pytest.raises(Invalid, match="did you mean 'same'"):
        exact("transpose_conv", x, strides=[1, 2], padding="SAME")


def test_only_padding_against_an_infinite_weight_is_unspecified():
    x = {"input": np.ones((1, 1, 3, 1), "f4"), "weights": np.array([[[[np.inf], [1], [1]]]], "f4")}
    wanted = expected("conv2d", x, padding="same")
    assert wanted.unspecified.ravel().tolist() == [True, False, False]
    assert wanted.low.ravel()[1:].tolist() == [np.inf, np.inf]


def test_pixels_that_a_stride_passes_over_are_no_work():
    p = describe(
        "conv2d", input=Tensor("f32", (1, 8, 8, 2)), weights=Tensor("f32", (3, 1, 1, 2)), strides=[2, 2]
    )
    assert work(find("conv2d"), p) == (4 * (16 * 2 + 6), 4 * 16 * 3, 2 * 16 * 6)


def in_onnx_terms(p, x):
    """An NCHW image and OIHW weights, the groups, and the padding: top, left, bottom, right."""
    depthwise = p.op == "depthwise_conv2d"
    weights = x["weights"].transpose((3, 0, 1, 2) if depthwise else (0, 3, 1, 2))
    pads = np.zeros((2, 2), int) if isinstance(p.attrs["padding"], str) else np.array(p.attrs["padding"])
    if p.attrs["padding"] == "same":  # TensorFlow's formula
        extents, strides = np.array(p["input"].shape[1:3]), np.array(p.attrs["strides"])
        spans = (np.array(weights.shape[2:]) - 1) * p.attrs["dilations"] + 1
        total = np.maximum(spans - np.where(extents % strides, extents % strides, strides), 0)
        pads = np.stack([total // 2, total - total // 2], 1)
    groups = p["input"].width if depthwise else p.attrs["groups"]
    return x["input"].transpose(0, 3, 1, 2), weights, groups, pads.T.ravel().tolist()


def by_torch(p, x):
    torch = pytest.importorskip("torch")
    image, weights, groups, (top, left, bottom, right) = in_onnx_terms(p, x)
    image, weights = (torch.tensor(values.astype("f8")) for values in (image, weights))
    bias = torch.tensor(x["bias"].astype("f8")) if "bias" in x else None
    padded = torch.nn.functional.pad(image, (left, right, top, bottom))
    return torch.conv2d(padded, weights, bias, p.attrs["strides"], 0, p.attrs["dilations"], groups).numpy()


def by_onnx_runtime(p, x):
    runtime, helper = pytest.importorskip("onnxruntime"), pytest.importorskip("onnx").helper
    image, weights, groups, pads = in_onnx_terms(p, x)
    attrs = {"group": groups, "strides": p.attrs["strides"], "dilations": p.attrs["dilations"]}
    by_name = p.attrs["padding"] == "same" and p.attrs["dilations"] == [1, 1] and max(p.attrs["strides"]) <= 2
    attrs |= {"auto_pad": "SAME_UPPER"} if by_name else {"pads": pads}
    feeds = {name: values.astype("f4") for name, values in (x | {"input": image, "weights": weights}).items()}
    *inputs, output = (helper.make_tensor_value_info(name, 1, None) for name in (*feeds, "output"))
    graph = helper.make_graph([helper.make_node("Conv", feeds, ["output"], **attrs)], p.op, inputs, [output])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    return runtime.InferenceSession(model.SerializeToString(), options).run(None, feeds)[0]


@pytest.mark.slow
@pytest.mark.parametrize("convolve", [by_torch, by_onnx_runtime])
@pytest.mark.parametrize("op", OPS)
def test_other_runtimes_give_accepted_floats(op, convolve):
    compared = 0
    for case in kept_cases("standard", [op])[::3]:
        p = case.resolve()[0]
        if case.invalid or not all(tensor.size for tensor in p.tensors.values()):
            continue
        if p["input"].scale:  # test_against_litert.py has the codes
            continue
        x = input_values(case, p, 1, launch=compared % 2)
        low, high = {"none": (-np.inf, np.inf), "relu": (0, np.inf), "relu6": (0, 6)}[p.attrs["activation"]]
        with np.errstate(over="ignore"):
            got = convolve(p, x).transpose(0, 2, 3, 1).clip(low, high).astype("f4").astype(x["input"].dtype)
        wanted = expect(find(op), p, x, Conventions())["output"]
        assert got.shape == p["output"].shape, case.id
        assert passes(wanted, got), case.id
        compared += 1
    assert compared > 400


# Lavin and Gray's F(2, 3) and F(4, 3): the transforms of the pixels, of the weights, and back.
WINOGRAD = {
    2: (
        [[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]],
        np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2,
        [[1, 1, 1, 0], [0, 1, -1, -1]],
    ),
    4: (
        [
            *([4, 0, -5, 0, 1, 0], [0, -4, -4, 1, 1, 0], [0, 4, -4, -1, 1, 0]),
            *([0, -2, -1, 2, 1, 0], [0, 2, -1, -2, 1, 0], [0, 4, 0, -5, 0, 1]),
        ],
        np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24,
        [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]],
    ),
}


def by_winograd(image, weights, n):
    """In f32 throughout, of one image without padding."""
    of_pixels, of_weights, back = (np.array(matrix, "f4") for matrix in WINOGRAD[n])
    filters = of_weights @ weights.transpose(0, 3, 1, 2) @ of_weights.T
    output = np.zeros((image.shape[1] - 2, image.shape[2] - 2, len(weights)), "f4")
    for y, x in np.ndindex(output.shape[0] // n, output.shape[1] // n):
        tile = image[0, y * n : y * n + n + 2, x * n : x * n + n + 2].transpose(2, 0, 1)
        sums = (filters * (of_pixels @ tile @ of_pixels.T)).sum(1)
        output[y * n : y * n + n, x * n : x * n + n] = (back @ sums @ back.T).transpose(1, 2, 0)
    return output[None]


@pytest.mark.parametrize("depth", [1, 32])
@pytest.mark.parametrize("n", WINOGRAD)
def test_winograd_needs_its_convention_which_still_sees_a_lost_tap(n, depth):
    # Pixels of very different sizes, whose errors spread over their tiles.
    image = (RANDOM.normal(size=(1, 18, 18, depth)) * 4.0 ** RANDOM.integers(-4, 4, (18, 18, 1))).astype("f4")
    image[:, 6:9] = 0
    x = {"input": image, "weights": RANDOM.normal(size=(8, 3, 3, depth)).astype("f4")}
    got, allowed = by_winograd(*x.values(), n), expected("conv2d", x, Conventions(winograd=n))
    assert passes(allowed, got)
    assert depth > 1 or not passes(expected("conv2d", x), got)  # a long sum's own range is wide enough
    x["weights"][:, 2, 2] = 0
    assert not passes(allowed, by_winograd(*x.values(), n))


@pytest.mark.parametrize("depth", [1, 3, 512])
@pytest.mark.parametrize("n", WINOGRAD)
def test_winograd_raises_no_alarm_where_all_terms_are_alike(n, depth):
    shapes = {"input": (1, 14, 14, depth), "weights": (8, 3, 3, depth)}
    x = {name: RANDOM.uniform(1, 1.01, shape).astype("f4") for name, shape in shapes.items()}
    assert passes(expected("conv2d", x, Conventions(winograd=n)), by_winograd(*x.values(), n))


def test_the_errors_of_many_sums_have_a_limit_together():
    image, weights = RANDOM.normal(size=(1, 8, 8, 256)), RANDOM.normal(size=(32, 3, 3, 256))
    x = {"input": image.astype("f4"), "weights": weights.astype("f4")}
    wanted = expected("conv2d", x)
    (limit,) = wanted.later
    for dtype in ("f4", "f2"):  # f16 has the mantissa of TF32
        pixels, taps = (values.astype(dtype).astype("f4") for values in x.values())
        windows = np.lib.stride_tricks.sliding_window_view(pixels, (3, 3), (1, 2))
        got = np.einsum("nyxcij,oijc->nyxo", windows, taps)
        assert wanted.accepts(got).all()
        assert bool(limit.complaint(got)) == (dtype == "f2")
