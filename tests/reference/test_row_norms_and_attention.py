"""The references of softmax, the norms of transformers, rope and attention, against outside truth."""

import numpy as np
import pytest

from opconform.harness.run.kept_cases import kept_cases
from opconform.reference import Conventions, Tensor, describe
from opconform.reference.dtypes import STORAGE
from opconform.reference.flushing import flushed
from opconform.reference.operator import expect
from opconform.reference.operators import find
from opconform.suites.data import input_values

OPS = ("softmax", "log_softmax", "layer_norm", "rms_norm", "rope", "attention")
DTYPES = {np.dtype("f4"): "f32", np.dtype("f2"): "f16", np.dtype("u1"): "bool"}


def wanted(op, x, **attrs):
    tensors = {name: Tensor(DTYPES[values.dtype], values.shape) for name, values in x.items()}
    return expect(find(op), describe(op, **tensors, **attrs), x, Conventions())["output"]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("f4")


def softmax(x):
    terms = np.exp(x - x.max(-1, keepdims=True))
    return terms / terms.sum(-1, keepdims=True)


def test_the_large_example_of_onnxs_softmax():
    x = np.float32([[0, 1, 2, 3], [10000, 10001, 10002, 10003]])
    published = np.float32([[0.032058604, 0.08714432, 0.23688284, 0.6439143]] * 2)
    accepted = wanted("softmax", {"input": x})
    assert accepted.accepts(published).all()
    assert not accepted.accepts(published * np.float32(1 + 1e-5)).any()


@pytest.mark.parametrize("offset", [100, -110])
def test_exp_without_the_maximum_taken_off_fails(offset):
    x = normal(4, 30) + offset
    accepted = wanted("softmax", {"input": x})
    assert accepted.accepts(softmax(x)).all()
    with np.errstate(all="ignore"):
        assert not accepted.accepts(np.exp(x) / np.exp(x).sum(-1, keepdims=True)).any()


def test_a_flushing_exp_may_lose_its_correction_just_above_the_subnormals():
    """The usual `2^n + (2^n * r) * p(r)`, whose first product is subnormal there."""
    x = np.float32([[0, -80], [0, -86], [0, -86.5]])
    whole = np.rint(x / np.log(2))
    power, rest = np.exp2(whole).astype("f4"), x - whole * np.log(2)
    factor = np.expm1(rest) / np.where(rest == 0, 1, rest)
    got = (power + flushed((power * rest).astype("f4")) * factor).astype("f4")
    problem = describe("softmax", input=Tensor("f32", x.shape))
    flushing = expect(find("softmax"), problem, {"input": x}, Conventions(flush_subnormals=True))["output"]
    assert flushing.accepts(got).all()
    assert not flushing.accepts(got * np.float32(1.01))[0].any()
    assert wanted("softmax", {"input": x}).accepts(got)[:, 1].tolist() == [True, False, False]


def test_softmax_of_special_values():
    x = np.float32([[0, -np.inf, 0], [1, np.nan, 2], [-np.inf] * 3])
    accepted = wanted("softmax", {"input": x})
    assert accepted.low[0, 1] == accepted.high[0, 1] == 0
    assert np.isnan(accepted.low[1]).all()
    assert accepted.unspecified.tolist() == [[False] * 3, [False] * 3, [True] * 3]


def test_a_probability_that_underflows_is_not_negative():
    assert wanted("softmax", {"input": np.float32([0, -200])}).low[1] == 0


def test_a_one_pass_variance_fails_at_a_large_mean():
    x = normal(8, 64) / 8 + 1000
    accepted, mean = wanted("layer_norm", {"input": x}, epsilon=0.0), x.mean(-1, keepdims=True)
    assert accepted.accepts((x - mean) / x.std(-1, keepdims=True)).all()
    with np.errstate(all="ignore"):
        one_pass = (x - mean) / np.sqrt((x * x).mean(-1, keepdims=True) - mean * mean)
    assert not accepted.accepts(one_pass).all(-1).any()


@pytest.mark.parametrize("size", [1, 100], ids=["stalls", "overflows"])
def test_a_sum_of_squares_in_f16_fails(size):
    x = (normal(4, 2048) * size).astype("f2")
    accepted = wanted("rms_norm", {"input": x}, epsilon=0.0)

    def summed_in(dtype):
        with np.errstate(over="ignore"):
            total = np.cumsum(np.square(x, dtype=dtype), -1)[:, -1:]
        return (x / np.sqrt(total.astype("f4") / 2048)).astype("f2")

    assert accepted.accepts(summed_in("f4")).all()
    assert accepted.accepts(summed_in("f2")).mean() < 0.05


def test_rope_by_a_quarter_turn():
    x = {"input": np.float32([[[[1, 2, 3, 4, 5]]]]), "cos": np.float32([[0, 1]]), "sin": np.float32([[1, 0]])}
    for interleaved, due in ((False, [-3, 2, 1, 4, 5]), (True, [-2, 1, 3, 4, 5])):
        accepted = wanted("rope", x, interleaved=interleaved)
        assert accepted.low.ravel().tolist() == accepted.high.ravel().tolist() == due


@pytest.mark.parametrize(("causal", "diagonal"), [("first", 0), ("last", 24)])
def test_a_causal_mask_that_neighbouring_queries_share_fails(causal, diagonal):
    x = {
        "query": normal(1, 1, 16, 8),
        "key": normal(1, 1, 40, 8, seed=1),
        "value": normal(1, 1, 40, 8, seed=2),
    }
    accepted, seen = wanted("attention", x, causal=causal, scale=0.25), np.tri(16, 40, diagonal, bool)

    def right_queries(seen):
        results = softmax(np.where(seen, x["query"] @ x["key"].mT / 4, -np.inf)) @ x["value"]
        return accepted.accepts(results).all(-1).ravel().tolist()

    assert right_queries(seen) == [True] * 16
    assert right_queries(seen[np.arange(16) | 1]) == [False, True] * 8


def test_a_query_that_sees_no_key_is_unspecified():
    x = dict.fromkeys(("query", "key", "value"), normal(1, 1, 2, 4)) | {"mask": np.uint8([[0, 0], [0, 1]])}
    accepted = wanted("attention", x)
    assert accepted.unspecified[0, 0].tolist() == [[True] * 4, [False] * 4]
    assert accepted.accepts(x["value"]).all()


def added_mask(p, x):
    """The mask and `causal` together. Runtimes differ in whether they take both."""
    queries, keys = p["query"].shape[2], p["key"].shape[2]
    diagonal = {"none": keys, "first": 0, "last": keys - queries}[p.attrs["causal"]]
    mask = x.get("mask", np.zeros((), "f4"))
    mask = np.where(mask, 0, -np.inf) if mask.dtype == "u1" else mask
    hidden = np.where(np.tri(queries, keys, diagonal, bool), 0, -np.inf)
    return np.broadcast_to(mask.astype("f8") + hidden, (*p["query"].shape[:3], keys))


def rope_by_complex_numbers(torch, p, t):
    pairs, x = p["cos"].width, t["input"].clone()
    first, second = slice(pairs), slice(pairs, 2 * pairs)
    if p.attrs["interleaved"]:
        first, second = slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2)
    turned = torch.complex(x[..., first], x[..., second]) * torch.complex(t["cos"], t["sin"]).unsqueeze(-3)
    x[..., first], x[..., second] = turned.real, turned.imag
    return x


def by_pytorch_in_f64(p, x):
    torch = pytest.importorskip("torch")
    functions = torch.nn.functional
    t = {name: torch.tensor(values.astype("f8")) for name, values in x.items()}
    attrs = {name: float(np.float32(n)) if type(n) is float else n for name, n in p.attrs.items()}
    match p.op:
        case "softmax" | "log_softmax":
            return getattr(functions, p.op)(t["input"] * attrs["beta"], attrs["axis"]).numpy()
        case "layer_norm" | "rms_norm":
            parameters = [t.get(name) for name in find(p.op).optional_inputs]
            shape = t["input"].shape[attrs["axis"] :]
            return getattr(functions, p.op)(t["input"], shape, *parameters, eps=attrs["epsilon"]).numpy()
        case "rope":
            return rope_by_complex_numbers(torch, p, t).numpy()
    if "mask" in x or attrs["causal"] == "last":
        masking = {"attn_mask": torch.tensor(added_mask(p, x))}
    else:
        masking = {"is_causal": attrs["causal"] == "first"}
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return functions.scaled_dot_product_attention(
            t["query"], t["key"], t["value"], scale=attrs["scale"], enable_gqa=True, **masking
        ).numpy()


def onnx_node(p, x):
    """Its type, inputs and attributes, or None where ONNX cannot say the same."""
    attrs = p.attrs
    match p.op:
        case "softmax" | "log_softmax" if attrs["beta"] == 1:
            return p.op.title().replace("_", ""), [x["input"]], {"axis": attrs["axis"]}
        case "layer_norm" | "rms_norm" if "gamma" in x:
            return {"layer_norm": "LayerNormalization"}.get(p.op, "RMSNormalization"), [*x.values()], attrs
        case "rope" if p["cos"].width and p["input"].width % 2 == 0:
            shape = (p["input"].shape[0], *p["cos"].shape[-2:])
            tables = [np.broadcast_to(x[name], shape) for name in ("cos", "sin")]
            rotated = {"interleaved": int(attrs["interleaved"]), "rotary_embedding_dim": 2 * shape[-1]}
            return "RotaryEmbedding", [x["input"], *tables], rotated
        case "attention" if attrs["scale"] is None or attrs["scale"] > 0:
            inputs = [x["query"], x["key"], x["value"], added_mask(p, x).astype("f4")]
            return "Attention", inputs, {"scale": attrs["scale"]}
    return None


def by_onnx_runtime(p, x):
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    if p["output"].dtype != "f32" or not (node := onnx_node(p, x)):
        return None
    kind, inputs, attrs = node
    feeds = {f"x{number}": np.ascontiguousarray(values) for number, values in enumerate(inputs)}
    *given, result = (
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in (*feeds, "y")
    )
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(kind, feeds, ["y"], **attrs)], kind, given, [result]
    )
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 23)], ir_version=10)
    return runtime.InferenceSession(model.SerializeToString()).run(None, feeds)[0]


@pytest.mark.slow
@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("runtime", [by_pytorch_in_f64, by_onnx_runtime])
def test_other_runtimes_give_accepted_results(runtime, op):
    right = {}
    for case in kept_cases("standard", [op]):
        p = case.resolve()[0]
        if case.invalid or not p["output"].size or p["output"].scale:  # they are given floats
            continue
        x = input_values(case, p, 1)
        with np.errstate(over="ignore", invalid="ignore"):
            if (got := runtime(p, x)) is not None:
                accepted = expect(find(op), p, x, Conventions())["output"]
                right[case.id] = accepted.accepts(got.astype(STORAGE[p["output"].dtype])).all()
    assert [name for name in right if not right[name]] == []
    assert len(right) > 40


def test_gamma_may_be_folded_into_a_factor_that_underflows():
    x, gamma = np.float32([4e-25, 1.4322558e13, 0]), np.float32([-9.293403e-29] * 3)
    folded = (x - x.mean()) * (gamma / np.sqrt(x.var() + np.float32(1e-5)))
    accepted = wanted("layer_norm", {"input": x, "gamma": gamma})
    assert accepted.accepts(folded).all()
    assert not accepted.accepts(folded * np.float32(1.01)).any()
