"""The models are built here, a node at a time."""

import os
import re
import sys

import numpy as np
import pytest

from opconform.reference import Conventions
from opconform.reference.errors import BadInput
from opconform.reference.operator import expect
from opconform.reference.operators import OPERATORS
from opconform.suites.models import MAX_MODEL_BYTES, read_models

flatbuffers = pytest.importorskip("flatbuffers")
onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
schema = pytest.importorskip("ai_edge_litert.schema_py_generated")


def tensor(dtype, *shape, scale=None, zero_point=0):
    return {"dtype": np.dtype(dtype), "shape": shape, "scale": scale, "zero_point": zero_point}


def f32(*shape):
    return tensor("f4", *shape)


def s32(*shape):
    return tensor("i4", *shape)


def truths(*shape):
    return tensor("?", *shape)


def q8(*shape, scale=0.5, zero_point=3):
    return tensor("i1", *shape, scale=[scale], zero_point=zero_point)


def constant(values, dtype="i4"):
    return tensor(dtype, *np.shape(values)) | {"values": np.array(values, dtype)}


def longs(values):
    return constant(values, "i8")


def write_tflite(path, *nodes):
    """A node is its kind, inputs and outputs, then perhaps the name of its options and their values."""
    model, graph = schema.ModelT(), schema.SubGraphT()
    model.version, model.subgraphs, model.buffers, model.operatorCodes = 3, [graph], [schema.BufferT()], []
    graph.tensors, graph.operators = [], []

    def add(described, name):
        made = schema.TensorT(shape=list(described["shape"]), name=name)
        made.type = getattr(schema.TensorType, described["dtype"].name.upper())
        if scales := described["scale"]:
            zero_points = [described["zero_point"]] * len(scales)
            made.quantization = schema.QuantizationParametersT(scale=scales, zeroPoint=zero_points)
        if "values" in described:
            made.buffer = len(model.buffers)
            model.buffers.append(schema.BufferT(data=np.frombuffer(described["values"].tobytes(), "u1")))
        graph.tensors.append(made)
        return len(graph.tensors) - 1

    for number, (kind, inputs, outputs, *options) in enumerate(nodes):
        model.operatorCodes.append(schema.OperatorCodeT(builtinCode=getattr(schema.BuiltinOperator, kind)))
        operator = schema.OperatorT(opcodeIndex=number)
        operator.inputs = [add(one, "in") if one else -1 for one in inputs]
        operator.outputs = [add(one, f"layer{number};fused") for one in outputs]
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options[0]}Options")
            operator.builtinOptions = getattr(schema, f"{options[0]}OptionsT")(**options[1])
        graph.operators.append(operator)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    return path


def write_onnx(path, kind, inputs, attrs=None, outputs=1, opset=18):
    helper, names = onnx.helper, [f"in{i}" if one else "" for i, one in enumerate(inputs)]
    given = {name: one for name, one in zip(names, inputs, strict=True) if one}
    node = helper.make_node(kind, names, [f"out{i}" for i in range(outputs)], "node", **attrs or {})
    graph = helper.make_graph(
        [node],
        "graph",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(one["dtype"]), one["shape"])
            for name, one in given.items()
            if "values" not in one
        ],
        [onnx.ValueInfoProto(name=name) for name in node.output],
        [onnx.numpy_helper.from_array(one["values"], name) for name, one in given.items() if "values" in one],
    )
    onnx.save(helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", opset)]), path)
    return path


def read(path, **dims):
    return read_models([path], dims)[0]


IMAGE, PAIRS = f32(1, 4, 6, 8), constant([[0, 2], [1, 1]])
HYBRID = ("FULLY_CONNECTED", [f32(2, 3, 8), q8(5, 8, scale=0.25, zero_point=0), f32(5)], [f32(6, 5)])
# A node; the operator of its case; attributes that the case must have.
TFLITE = [
    (("EMBEDDING_LOOKUP", [s32(3), q8(9, 4)], [q8(3, 4)]), "embedding_lookup", {}),
    (("GATHER", [f32(3, 9), tensor("i8", 2)], [f32(3, 2)], "Gather", {"axis": 1}), "gather", {"axis": 1}),
    (("HASHTABLE_LOOKUP", [s32(3), s32(5), f32(5, 2)], [f32(3, 2), tensor("u1", 3)]), "hashtable_lookup", {}),
    (("ONE_HOT", [s32(3), constant(7), f32(), f32()], [f32(7, 3)]), "one_hot", {"depth": 7, "axis": 0}),
    (
        ("STRIDED_SLICE", [f32(4, 9), constant([1, 2]), constant([1, 5]), constant([1, 2])], [f32(3)],
         "StridedSlice", {"shrinkAxisMask": 1, "offset": True}),
        "strided_slice", {"begin": [1, 2], "end": [2, 7], "shrink_axis_mask": 1},
    ),
    (("SLICE", [f32(4, 9), constant([1, 2]), constant([-1, 3])], [f32(3, 3)]), "strided_slice", {}),
    (("PAD", [q8(2, 3), PAIRS], [q8(4, 5)]), "pad", {"paddings": [[0, 2], [1, 1]], "value": 0}),
    (("PADV2", [q8(2, 3), PAIRS, constant(9, "i1") | q8()], [q8(4, 5)]), "pad", {"value": 3}),
    (("PADV2", [f32(2, 3), PAIRS, constant(-np.inf, "f4")], [f32(4, 5)]), "pad", {"value": -np.inf}),
    (("MIRROR_PAD", [f32(2, 3), PAIRS], [f32(4, 5)], "MirrorPad", {"mode": 1}), "pad", {"mode": "symmetric"}),
    (("SPLIT", [constant(-1), f32(2, 6)], [f32(2, 3)] * 2), "split", {"sizes": [3, 3], "axis": -1}),
    (("SPLIT_V", [f32(6), constant([2, -1]), constant(0)], [f32(2), f32(4)]), "split", {"sizes": [2, -1]}),
    (("UNPACK", [f32(2, 6)], [f32(6)] * 2), "split", {"sizes": [1, 1]}),
    (("SPACE_TO_DEPTH", [IMAGE], [f32(1, 2, 3, 32)], "SpaceToDepth", {"blockSize": 2}), "space_to_depth", {}),
    (("DEPTH_TO_SPACE", [IMAGE], [f32(1, 8, 12, 2)], "DepthToSpace", {"blockSize": 2}), "depth_to_space", {}),
    (("SPACE_TO_BATCH_ND", [IMAGE, constant([3, 2]), PAIRS], [f32(6, 2, 4, 8)]), "space_to_batch", {}),
    (("BATCH_TO_SPACE_ND", [f32(6, 2, 4, 8), constant([3, 2]), PAIRS], [IMAGE]), "batch_to_space", {}),
    (("CAST", [q8(5)], [tensor("u2", 5)]), "cast", {"overflow": "wrap"}),
    (("QUANTIZE", [f32(5)], [q8(5)]), "cast", {"overflow": "saturate"}),
    (("DEQUANTIZE", [tensor("f2", 5)], [f32(5)]), "cast", {}),
    (("NEG", [s32(5)], [s32(5)]), "neg", {}),
    (("PRELU", [q8(2, 5), q8(5)], [q8(2, 5, scale=2)]), "prelu", {}),
    (("DIV", [f32(2, 5), f32()], [f32(2, 5)]), "div", {}),
    *(((f"LOGICAL_{n}", [truths(3)] * 2, [truths(3)]), f"logical_{n.lower()}", {})
      for n in ("AND", "OR", "NOT")),
    (
        ("MEAN", [q8(2, 5), constant([1])], [q8(2, 1, scale=2)], "Reducer", {"keepDims": True}),
        "reduce_mean", {"axes": [1], "keep_dims": True},
    ),
    (("SUM", [f32(2, 5), constant(0)], [f32(5)]), "reduce_sum", {"axes": [0]}),
    *(((n, [f32(2, 5), constant(0)], [f32(5)]), n.lower(), {})
      for n in ("REDUCE_PROD", "REDUCE_MIN", "REDUCE_MAX")),
    *(((n, [f32(2, 5), constant(1)], [tensor("i8", 2)]), n.lower(), {"axis": 1})
      for n in ("ARG_MIN", "ARG_MAX")),
    (("TOPK_V2", [f32(2, 5), constant(3)], [f32(2, 3), s32(2, 3)]), "top_k", {"k": 3}),
    (
        ("FULLY_CONNECTED", [f32(2, 3, 8), f32(5, 8), None], [f32(2, 3, 5)],
         "FullyConnected", {"fusedActivationFunction": 3, "keepNumDims": True}),
        "fully_connected", {"activation": "relu6"},
    ),
    *((HYBRID, op, {}) for op in ("fully_connected_hybrid", "quantize_symmetric", "matmul_s8")),
    (HYBRID, "multiply_scale_factor", {"multiplier": 0.25}),
    (("BATCH_MATMUL", [f32(2, 3, 8), f32(8, 5)], [f32(2, 3, 5)]), "fully_connected", {}),
    (
        ("RNN", [f32(2, 3), f32(4, 3), f32(4, 4), f32(4), f32(2, 4)], [f32(2, 4)],
         "RNN", {"fusedActivationFunction": 1}),
        "rnn", {"activation": "relu"},
    ),
    (
        ("TRANSPOSE_CONV", [constant([1, 8, 18, 2]), f32(2, 3, 3, 8), IMAGE], [f32(1, 8, 18, 2)],
         "TransposeConv", {"strideH": 2, "strideW": 3}),
        "transpose_conv", {"strides": [2, 3], "padding": "same"},
    ),
]  # fmt: skip

FILTERS = f32(4, 2, 3, 4)
ONNX = [
    ("gather", "Gather", [f32(3, 9), longs([[2, 8]])], {"axis": -1}),
    ("strided_slice", "Slice", [f32(4, 9), longs([-1]), longs([-(2**63)]), longs([1]), longs([-2])]),
    ("strided_slice", "Slice", [f32(4, 9), longs([-99]), longs([-(2**63)]), longs([1]), longs([-1])]),
    ("strided_slice", "Slice", [f32(4, 9)], {"starts": [1, 2], "ends": [2**63 - 1, -1]}, 1, 9),
    ("pad", "Pad", [f32(2, 3), longs([0, 1, 2, 3]), constant(1.5, "f4")]),
    ("pad", "Pad", [f32(2, 3), longs([2, 1]), None, longs([-1])], {"mode": "reflect"}),
    ("split", "Split", [f32(2, 7)], {"axis": 1, "num_outputs": 3}, 3),
    ("split", "Split", [f32(7), longs([2, 5])], {}, 2),
    ("space_to_depth", "SpaceToDepth", [IMAGE], {"blocksize": 2}),
    ("depth_to_space", "DepthToSpace", [f32(1, 8, 2, 3)], {"blocksize": 2}),
    ("cast", "Cast", [s32(50)], {"to": onnx.TensorProto.UINT8}),
    ("cast", "QuantizeLinear", [f32(50), constant(0.125, "f4"), constant(7, "u1")]),
    ("cast", "DequantizeLinear", [tensor("i1", 50), constant(0.125, "f4"), constant(-7, "i1")]),
    ("neg", "Neg", [f32(5)]),
    ("prelu", "PRelu", [f32(2, 3, 4), f32(3, 1)]),
    ("div", "Div", [f32(2, 1), f32(3)]),
    *((f"logical_{n.lower()}", n, [truths(20)] * (1 + (n != "Not"))) for n in ("And", "Or", "Not")),
    *((f"reduce_{n.lower()}", f"Reduce{n}", [f32(2, 3), longs([1])])
      for n in ("Mean", "Sum", "Prod", "Min", "Max")),
    ("reduce_mean", "ReduceMean", [f32(2, 3)], {"keepdims": 0}, 1, 11),
    ("reduce_sum", "ReduceSum", [f32(2, 3)], {"noop_with_empty_axes": 1}),
    ("reduce_mean", "GlobalAveragePool", [IMAGE]),
    ("reduce_max", "GlobalMaxPool", [IMAGE]),
    *((f"arg_{n.lower()}", f"Arg{n}", [f32(4, 9)], {"axis": 1}) for n in ("Min", "Max")),
    ("top_k", "TopK", [f32(4, 9), longs([3])], {}, 2),
    ("instance_norm", "InstanceNormalization", [IMAGE, f32(4), f32(4)], {"epsilon": 0.5}),
    ("fully_connected", "Gemm", [f32(2, 8), f32(5, 8), f32(5)], {"transB": 1}),
    ("fully_connected", "MatMul", [f32(2, 3, 8), f32(8, 5)]),
    ("matmul_s8", "MatMulInteger", [tensor("i1", 2, 3, 8), tensor("i1", 8, 5)]),
    ("transpose_conv", "ConvTranspose", [IMAGE, FILTERS, f32(2)], {"strides": [2, 3]}),
    ("transpose_conv", "ConvTranspose", [IMAGE, FILTERS], {"strides": [2, 2], "pads": [0, 1, 1, 1]}),
    ("transpose_conv", "ConvTranspose", [IMAGE, FILTERS], {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
    ("transpose_conv", "ConvTranspose", [f32(1, 4, 6), f32(4, 2, 4)], {"strides": [2], "pads": [1, 1]}),
]  # fmt: skip
CHANNELS_FIRST = ("space_to_depth", "depth_to_space", "instance_norm", "transpose_conv")


def test_every_operator_comes_from_some_node():
    assert {op for _, op, _ in TFLITE} | {op for op, *_ in ONNX} == set(OPERATORS)


@pytest.mark.parametrize(("node", "op", "attrs"), TFLITE, ids=[node[0] for node, *_ in TFLITE])
def test_a_tflite_node_becomes_a_case(tmp_path, node, op, attrs):
    model = read(write_tflite(tmp_path / "net.tflite", node))
    assert (model.nodes, model.covered, model.uncovered) == (1, 1, {})
    (case,) = (case for case in model.cases if case.id == f"{op}/net/layer0")
    problem, broken_rule = case.resolve()
    assert not broken_rule and {name: problem.attrs[name] for name in attrs} == attrs


@pytest.mark.parametrize("row", ONNX, ids=[row[1] for row in ONNX])
def test_the_case_of_an_onnx_node_means_what_onnxruntime_computes(tmp_path, row):
    op, kind, inputs, *_ = row
    path, random = write_onnx(tmp_path / "net.onnx", *row[1:]), np.random.default_rng(1)
    (case,) = read(path).cases
    problem = case.resolve()[0]
    assert case.id == f"{op}/net/node"

    def draw(one):
        numbers = random.normal(size=one["shape"])
        scaled = {"b": numbers > 0, "i": (numbers * 300).astype("i4")}.get(one["dtype"].kind, numbers)
        return one.get("values", scaled.astype(one["dtype"]))

    def as_ours(values):
        if op in CHANNELS_FIRST and values.ndim > 1:
            return np.moveaxis(values if values.ndim == 4 else values[:, :, None], 1, -1)
        return values

    drawn = {f"in{i}": draw(one) for i, one in enumerate(inputs) if one}
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    theirs = session.run(None, {fed.name: drawn[fed.name] for fed in session.get_inputs()})
    x = {name: np.zeros(described.shape, "f4") for name, described in problem.inputs.items()}
    x |= dict(zip(problem.inputs, map(as_ours, drawn.values()), strict=False))
    if kind in ("MatMul", "MatMulInteger", "ConvTranspose"):
        x["weights"] = x["weights"].swapaxes(0, -1)
    x = {name: values.reshape(problem[name].shape) for name, values in x.items()}
    ours = expect(OPERATORS[op], problem, x, Conventions())
    for wanted, got in zip(ours.values(), theirs, strict=True):
        np.testing.assert_allclose(wanted.low.ravel(), as_ours(got).ravel(), rtol=1e-4, atol=1e-4)


def test_onnx_nodes_whose_operands_are_rearranged(tmp_path):
    attrs = {"hidden_size": 4, "activations": ["Relu"]}
    (rnn,) = read(
        write_onnx(tmp_path / "a.onnx", "RNN", [f32(7, 2, 3), f32(1, 4, 3), f32(1, 4, 4)], attrs)
    ).cases
    assert [one.shape for one in rnn.inputs.values()] == [(2, 3), (4, 3), (4, 4), (4,), (2, 4)]
    (hot,) = read(write_onnx(tmp_path / "b.onnx", "OneHot", [tensor("i8", 3), longs(7), f32(2)])).cases
    assert (hot.op, hot.resolve()[0]["output"].shape) == ("one_hot", (3, 7))


def test_quantization_is_kept_and_nodes_that_are_alike_share_a_case(tmp_path):
    nodes = [("QUANTIZE", [f32(5)], [q8(5, scale=scale, zero_point=-4)]) for scale in (0.25, 0.25, 2)]
    model = read(write_tflite(tmp_path / "net.tflite", *nodes))
    outputs = {case.name: case.resolve()[0]["output"].quantization for case in model.cases}
    assert model.covered == 3 and outputs == {"net/layer0": (0.25, -4), "net/layer2": (2, -4)}


def test_models_of_one_name_give_distinct_ids(tmp_path):
    (tmp_path / "other").mkdir()
    paths = [write_onnx(tmp_path / name, "Neg", [f32(len(name))]) for name in ("a.onnx", "other/a.onnx")]
    assert [model.cases[0].id for model in read_models(paths, {})] == ["neg/a/node", "neg/a/node-2"]


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        (("ADD", [f32(2), f32(2)], [f32(2)]), "ADD: no operator matches it"),
        (("DIV", [s32(2), s32(2)], [s32(2)]), "x is s32, not f16 or f32"),
        (("DIV", [f32(2)] * 2, [f32(2)], "Div", {"fusedActivationFunction": 1}), "fused_activation_function"),
        (("PAD", [f32(2), s32(1, 2)], [f32(4)]), "must be constant"),
        (("NEG", [f32(2)], [f32(3)]), "output must have shape [2]"),
        (("NEG", [], [f32(3)]), "input 0 is missing"),
        (("SPLIT", [constant(5), f32(2)], [f32(2)]), "malformed"),
        (("DEQUANTIZE", [tensor("i1", 2, scale=[1, 2])], [f32(2)]), "a scale for each channel"),
        (("DepthToSpace", [IMAGE], {"blocksize": 2, "mode": "CRD"}), "mode is not DCR"),
        (("TopK", [f32(4, 9), longs([3])], {"largest": 0}, 2), "largest"),
        (("ConvTranspose", [IMAGE, FILTERS], {"strides": [2, 2], "pads": [1, 1, 0, 1]}), "neither valid nor"),
        (("ConvTranspose", [IMAGE, FILTERS], {"strides": [2, 2], "auto_pad": "SAME_LOWER"}), "neither valid"),
        (("Gemm", [f32(2, 8), f32(8, 5)], {"alpha": 2.0}), "alpha"),
        (("MatMul", [f32(2, 3, 8), f32(2, 8, 5)]), "not a single matrix"),
        (("Cast", [tensor("i8", 3)], {"to": onnx.TensorProto.FLOAT}), "input is s64"),
    ],
)
def test_a_node_that_means_something_else_is_not_covered(tmp_path, node, reason):
    is_tflite = node[0].isupper()
    model = read(
        write_tflite(tmp_path / "a.tflite", node) if is_tflite else write_onnx(tmp_path / "a.onnx", *node)
    )
    ((given, names),) = model.uncovered.items()
    assert reason in given and len(names) == 1 and not model.cases and not model.covered


@pytest.fixture
def attention(tmp_path):
    text = """
        <ir_version: 7, opset_import: ["" : 11]>
        heads (float[batch, tokens, 12] x) => (float[] mean) {
            one = Constant <value = int64 {1}> ()
            rest = Constant <value = int64[2] {-1, 4}> ()
            shape = Shape(x)
            length = Gather(shape, one)
            listed = Unsqueeze <axes = [0]> (length)
            target = Concat <axis = 0> (listed, rest)
            split = Reshape(x, target)
            mean = ReduceMean <axes = [-1]> (split)
        }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "attention.onnx")
    return tmp_path / "attention.onnx"


def test_shapes_are_followed_through_the_graph(attention):
    model = read(attention, batch=2, tokens=5)
    assert (model.nodes, model.covered, model.cases[0].inputs["input"].shape) == (6, 1, (5, 6, 4))


def test_an_unfixed_extent_is_a_reason_that_names_the_flag(attention):
    uncovered = read(attention, batch=2).uncovered
    assert uncovered["ReduceMean: an extent is symbolic; fix it with --dim tokens=N"] == ["mean"]


def test_an_extent_without_a_name_can_be_fixed(tmp_path):
    path = write_onnx(tmp_path / "a.onnx", "Neg", [f32(None, 3)])
    assert read(path, **{"in0:0": 4}).cases[0].inputs["input"].shape == (4, 3)


def test_a_dim_that_no_model_has_is_refused(attention, tmp_path):
    with pytest.raises(BadInput, match=r"attention\.onnx: --dim token: .* did you mean 'tokens'"):
        read(attention, token=5)
    plain = write_tflite(tmp_path / "a.tflite", HYBRID)
    with pytest.raises(BadInput, match="no extent has a name"):
        read(plain, batch=1)
    assert len(read_models([plain, attention], {"batch": 1})) == 2


def test_external_data_is_not_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = write_onnx(tmp_path / "a.onnx", "Pad", [f32(2), longs([1, 1])])
    assert read(path).covered == 1
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="a.data", size_threshold=0)
    assert list(read(path).uncovered) == ["Pad: an operand that must be constant is known only at run time"]


def test_a_truncated_model_is_refused_wherever_it_ends(tmp_path, attention):
    for path in (write_tflite(tmp_path / "a.tflite", TFLITE[4][0]), attention):
        whole = path.read_bytes()
        for length in range(len(whole.rstrip(b"\0"))):
            path.write_bytes(whole[:length])
            with pytest.raises(BadInput, match=re.escape(str(path))):
                read(path)


def test_a_damaged_model_is_refused_or_read(tmp_path, attention):
    refused = 0
    for path in (write_tflite(tmp_path / "a.tflite", TFLITE[4][0]), attention):
        whole = path.read_bytes()
        for place in range(len(whole)):
            path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x85]) + whole[place + 1 :])
            try:
                model = read(path)
            except BadInput:
                refused += 1
            else:
                assert model.covered + sum(map(len, model.uncovered.values())) == model.nodes
    assert refused


def test_files_that_cannot_be_models_are_refused(tmp_path):
    with (tmp_path / "large.onnx").open("wb") as file:
        file.truncate(MAX_MODEL_BYTES + 1)
    for name, words in {
        "large.onnx": "limit of 2 GiB",
        "a.pt": "must end in",
        "no.tflite": "No such",
    }.items():
        with pytest.raises(BadInput, match=words):
            read(tmp_path / name)


def test_a_missing_extra_gives_the_install_command(cli, attention):
    cli.write("sitecustomize.py", "import sys; sys.modules['onnx'] = None")
    done = cli(
        "cases", "--model", attention, env={"PYTHONPATH": os.pathsep.join([str(cli.folder), *sys.path])}
    )
    assert done.returncode == 2 and "pip install '.[onnx]'" in done.stderr


def test_a_run_reports_the_coverage(cli, attention):
    done = cli(
        "run", "-d", "cpu", "--model", attention, "--dim", "batch=2", "--dim", "tokens=5", "--out", "out"
    )
    assert done.returncode == 0 and "1 of 6 nodes are covered" in done.stdout
    assert [(row["case"], row["status"]) for row in cli.rows()] == [("reduce_mean/attention/mean", "pass")]
