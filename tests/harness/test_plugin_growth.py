"""What opconform gains reaches a plug-in's kernel only if it asks, and a plug-in's operator can use it."""

import numpy as np
import pytest
from judging import context_of, results, statuses

from opconform.harness import Plugin, Rejected
from opconform.harness.plugins.loading import load_plugins
from opconform.harness.run.kept_cases import kept_cases
from opconform.impl import open_device
from opconform.reference import Attribute, Operator
from opconform.reference.errors import BadInput
from opconform.reference.operators import BUILT_IN, OPERATORS
from opconform.suites import Case, CaseTensor, matrix


@pytest.fixture
def plugin():
    return Plugin("mine")


def watched(plugin, op, **terms):
    """Registers a kernel, a `when` and a `validate` that take everything. Returns the list of their calls."""
    calls = []

    def when(**tensors):
        calls.append(tensors)
        return True

    plugin.kernel(op, when=when, **terms)(when)
    plugin.validate(op)(when)
    return calls


def gather(data="f32", indices="s32"):
    return Case("gather", "gather", {"input": CaseTensor(data, (4,)), "indices": CaseTensor(indices, (2,))})


def cast(source, target):
    return next(matrix("cast", [(source, target)], [(3,)]))


def hybrid(bias=True, scale=0.5):
    axis = 0 if isinstance(scale, tuple) else None
    inputs = {
        "input": CaseTensor("f32", (3, 8)),
        "weights": CaseTensor("qasymm8_signed", (2, 8), scale, 0, quantized_axis=axis),
    }
    if bias:
        inputs["bias"] = CaseTensor("f32", (2,))
    return Case("hybrid", "fully_connected_hybrid", inputs)


BY_CHANNEL = (0.5, 0.25)
BAD_AXIS = Case("bad", "reduce_sum", {"input": CaseTensor("bf16", (3,))}, attrs={"axes": [4]}, invalid=True)


@pytest.mark.parametrize(
    ("case", "not_asking", "asking"),
    [
        (*matrix("neg", ["bf16"], [(3,)]), {}, {"dtypes": ["bf16"]}),
        (*matrix("abs", ["bf16"], [(3,)]), {"dtypes": ["f32"]}, {"dtypes": ["f32", "bfloat16"]}),
        (gather(data="s64"), {"dtypes": {"indices": ["s32", "s64"]}}, {"dtypes": ["s64"]}),
        (gather(indices="s64"), {"dtypes": ["f32", "s64"]}, {"dtypes": {"indices": "s64"}}),
        (
            gather("s64", "s64"),
            {"dtypes": {"indices": "s64"}},
            {"dtypes": {"input": "s64", "indices": "s64"}},
        ),
        (cast("f32", "s64"), {"dtypes": {"input": ["f32", "s64"]}}, {"dtypes": {"output": "s64"}}),
        (*matrix("div", ["bf16"], [[(3,), (3,)]]), {}, {"dtypes": {"x": "bf16"}}),
        (hybrid(bias=False), {"accepts": ["per_channel"]}, {"accepts": "bias=None"}),
        (hybrid(scale=BY_CHANNEL), {"accepts": ["bias=None"]}, {"accepts": ["per_channel"]}),
        (BAD_AXIS, {}, {"dtypes": ["bf16"]}),
    ],
)
def test_no_function_sees_what_was_not_asked_for(case, not_asking, asking):
    silent, asker = Plugin("silent"), Plugin("asker")
    unseen, seen = watched(silent, case.op, **not_asking), watched(asker, case.op, **asking)
    assert (statuses(silent, [case]), unseen) == (["skip"], [])
    assert statuses(asker, [case]) == ["fail"]  # since it computes nothing
    assert seen
    assert case.features() <= set(context_of(asker).device.features(case.op))


def test_a_list_of_dtypes_leaves_the_indices_alone(plugin):
    @plugin.kernel("gather", dtypes=["f32"])
    def take(input, indices, output):
        output.array = input.array[indices.array]

    assert statuses(plugin, [gather()]) == ["pass"]


def test_a_default_argument_does_not_ask(plugin):
    plugin.kernel("fully_connected_hybrid")(lambda input, weights, output, bias=None: None)
    (result,) = results(plugin, [hybrid(bias=False)])
    assert (result.status, result.message) == ("skip", "the kernel does not ask for bias=None")
    assert not context_of(plugin).device.features("fully_connected_hybrid")


def test_an_absent_input_is_none_and_scales_come_with_their_axis(plugin):
    calls = watched(plugin, "fully_connected_hybrid", accepts=["per_channel", "bias=None"])
    results(plugin, [hybrid(bias=False, scale=BY_CHANNEL)])
    given = [(call["bias"], call["weights"].scale, call["weights"].quantized_axis) for call in calls]
    assert given == [(None, BY_CHANNEL, 0)] * 3


def test_a_later_attribute_is_in_kwargs_only_where_it_was_asked_for(plugin):
    attrs = [{"block_size": 2}, {"block_size": 2, "order": "crd"}]
    cases = list(matrix("depth_to_space", ["f32"], [(1, 1, 1, 8)], attrs))
    old = watched(plugin, "depth_to_space")
    assert statuses(plugin, cases)[1] == "skip"
    assert {frozenset(call) for call in old} == {frozenset(("input", "output", "block_size"))}
    asking = Plugin("asking")
    new = watched(asking, "depth_to_space", accepts=["order=crd"])
    statuses(asking, cases)
    assert {call.get("order") for call in new} == {None, "crd"}


def test_explicit_padding_must_be_asked_for(plugin):
    attrs = [{"strides": [2, 2], "padding": padding} for padding in ("same", [[1, 0], [0, -1]])]
    cases = list(matrix("transpose_conv", ["f32"], [[(1, 2, 2, 1), (1, 2, 2, 1), (1,)]], attrs))
    old = watched(plugin, "transpose_conv")
    assert statuses(plugin, cases)[1] == "skip"
    assert {call["padding"] for call in old} == {"same"}
    asking = Plugin("asking")
    new = watched(asking, "transpose_conv", accepts=["padding=explicit"])
    statuses(asking, cases)
    assert new[-1]["padding"] == [[1, 0], [0, -1]]


def test_a_later_value_of_an_attribute_must_be_asked_for(monkeypatch):
    mode = BUILT_IN["pad"].attrs["mode"]
    monkeypatch.setitem(BUILT_IN["pad"].attrs, "mode", Attribute(mode.type, mode.default, ("reflect",)))
    cases = list(matrix("pad", ["u8"], [(3,)], [{"paddings": [[1, 1]], "mode": "reflect"}]))
    for accepts, status in (([], "skip"), (["mode=reflect"], "pass")):
        plugin = Plugin("mine")

        @plugin.kernel("pad", accepts=accepts)
        def pad(input, output, paddings, mode):
            output.array = np.pad(input.array, paddings, mode)

        assert statuses(plugin, cases) == [status]


@pytest.mark.parametrize(
    ("op", "word", "message"),
    [
        ("fully_connected_hybrid", "per-channel", "did you mean 'per_channel'"),
        ("fully_connected", "bias=none", "did you mean 'bias=None'"),
        ("neg", "per_channel", "unknown feature of neg 'per_channel'"),
        ("neg", "bf16", "name it in `dtypes`"),
    ],
)
def test_the_words_of_accepts_are_checked(plugin, op, word, message):
    with pytest.raises(ValueError, match=message):
        plugin.kernel(op, accepts=[word])(lambda: None)


def test_a_kernel_that_did_not_ask_gets_neither_cases_nor_skips(cli):
    source = """
        from opconform.harness import Plugin

        plugin = Plugin("mine")

        @plugin.kernel("neg")
        def neg(input, output):
            output.array = -input.array
    """
    cli.write("mine.py", source)
    assert cli("run", "--plugin", "mine.py", "-j", 1, "--out", "out").returncode == 0
    cases = kept_cases("standard", ["neg"])
    assert any(case.features() for case in cases)
    assert {row["case"] for row in cli.rows()} == {case.id for case in cases if not case.features()}


OWN_ABS = """
    import numpy as np
    from opconform.harness import Plugin
    from opconform.reference import Expected, Operator
    from opconform.suites import matrix

    class Distance(Operator):
        name, inputs = "abs", {"x": ("s32",), "y": ("s32",)}
        def infer(self, p): return p["x"].like(p["x"].shape)
        def golden(self, p, x, conventions): return Expected.exactly(np.abs(x["x"] - x["y"]))

    plugin = Plugin("mine")
    plugin.operator(Distance(), matrix("abs", ["s32"], [[(3,), (3,)]]))

    @plugin.kernel("abs")
    def distance(x, y, output):
        output.array = np.abs(x.array - y.array)
"""


def test_a_declaration_wins_over_an_operator_that_was_built_in_later(cli):
    cli.write("mine.py", OWN_ABS)
    done = cli("run", "--plugin", "mine.py", "-j", 1, "--out", "out")
    assert done.returncode == 0, done.stdout + done.stderr
    assert [(row["device"], row["case"], row["status"]) for row in cli.rows()] == [
        ("mine", "abs/s32/3_3", "pass")
    ]


@pytest.mark.parametrize("device", ["numpy", "cpu"])
def test_built_in_devices_do_not_offer_an_operator_that_a_plug_in_has_taken(cli, device):
    assert "abs" in open_device(device).operators()
    load_plugins([str(cli.write("mine.py", OWN_ABS))])
    assert "abs" not in open_device(device).operators()


def test_names_that_cannot_be_declared(cli):
    with pytest.raises(BadInput, match="there already is an operator 'neg'"):
        load_plugins([str(cli.write("first.py", OWN_ABS.replace('"abs"', '"neg"')))])
    files = [cli.write(f"{name}.py", OWN_ABS.replace("mine", name)) for name in ("one", "two")]
    with pytest.raises(BadInput, match=r"two\.py.*there already is an operator 'abs'"):
        load_plugins(map(str, files))


def test_a_kernel_for_the_built_in_meaning_is_not_judged_by_a_later_declaration(cli):
    kernel = "from opconform.harness import Plugin\nold = Plugin('old')\nold.kernel('abs')(lambda input: 0)"
    with pytest.raises(BadInput, match=r"old\.py: it has a kernel for the built-in abs"):
        load_plugins([str(cli.write("old.py", kernel)), str(cli.write("mine.py", OWN_ABS))])


MIX = '''
    import numpy as np
    from opconform.harness import Plugin
    from opconform.reference import Interval, Invalid, Operator, Tensor

    class Mix(Operator):
        """The sum of any floats, times dequantized weights, plus a bias if there is one."""

        name = "mix"
        inputs = {"term": ("f16", "bf16", "f32"), "weights": ("qasymm8_signed",), "bias": ("f32",)}
        variadic_input, optional_inputs, per_channel_inputs = "term", ("bias",), ("weights",)

        def check_dtypes(self, p):
            if p["term0"].dtype != "f32":
                raise Invalid("the first term must be f32")

        def infer(self, p):
            if len({tensor.shape for tensor in p.inputs.values()}) > 1:
                raise Invalid("the shapes must be equal")
            return Tensor("f32", p["term0"].shape)

        def golden(self, p, x, conventions):
            scale, zero_point = p["weights"].channel_quantization
            total = sum((x[name] for name in x if name.startswith("term")), Interval(0))
            return (total * (Interval(x["weights"] - zero_point) * scale) + x.get("bias", 0)).expected("f32")

    plugin = Plugin("mine")
    plugin.operator(Mix())

    @plugin.kernel("mix")
    def mix(term, weights, bias, output):
        total = sum(one.array.astype("f4") for one in term)
        scales = np.float32(weights.scale)
        output.array = total * (weights.array * scales) + (bias.array if bias else 0)
'''


def mix(name, *terms, scale=0.5, bias=False, **rest):
    inputs = {f"term{number}": {"dtype": dtype} for number, dtype in enumerate(terms)}
    inputs["weights"] = {"dtype": "qasymm8_signed", "scale": scale, "zero_point": 0}
    if isinstance(scale, list):
        inputs["weights"]["quantized_axis"] = 1
    if bias:
        inputs["bias"] = {"dtype": "f32"}
    return {
        "name": name,
        "op": "mix",
        "inputs": {n: t | {"shape": [5, 3]} for n, t in inputs.items()},
        **rest,
    }


def test_an_operator_of_a_plug_in_has_optional_and_variadic_inputs_and_scales_by_channel(cli):
    cli.write_cases(
        "cases.json",
        mix("one", "f32"),
        mix("all", "f32", "bf16", "f16", scale=[0.5, 0.3, 7], bias=True),
        mix("rule", "f16", "f32", invalid=True),
    )
    command = ("run", "--plugin", "mine.py", "--cases", "cases.json", "-j", 1, "--out", "out", "--overwrite")
    cli.write("mine.py", MIX)
    done = cli(*command)
    assert [row["status"] for row in cli.rows()] == ["pass", "pass", "skip"], done.stdout + done.stderr

    cli.write("mine.py", MIX.replace("np.float32(weights.scale)", "np.float32(weights.scale).flat[0]"))
    cli(*command)
    assert [row["status"] for row in cli.rows()] == ["pass", "fail", "skip"]
    done = cli("repro", "out", "mix/all", "--plugin", "mine.py", "--out", "repro")
    assert "to term0 [2], weights [2] in" in done.stdout, done.stdout + done.stderr


def test_an_operator_of_a_plug_in_need_not_ask_for_anything(plugin):
    class Own(Operator):
        name, inputs = "own", {"input": ("bf16", "s64")}

        def infer(self, p):
            return p["input"].like(())

    plugin.operator(Own())
    plugin.kernel("own")(lambda: None)

    @plugin.validate("own")
    def refuse():
        raise Rejected

    case = Case("scalar", "own", {"input": CaseTensor("s64", (1,) * 7)}, invalid=True)
    assert statuses(plugin, [case]) == ["pass"]
    assert context_of(plugin).device.features("own") is None
    assert "own" in OPERATORS


def test_a_kernel_without_an_optional_input_gets_only_the_cases_without_it(plugin):
    def rms_norm(input, output, epsilon):
        output.array = input.array / np.sqrt(np.mean(input.array**2) + epsilon)

    with pytest.raises(ValueError, match=r'must take gamma, or .* accepts=\["gamma=None"\]'):
        plugin.kernel("rms_norm")(rms_norm)
    plugin.kernel("rms_norm", accepts=["gamma=None"])(rms_norm)
    without, given = results(plugin, list(matrix("rms_norm", ["f32"], [[(5,), None], [(5,), (5,)]])))
    assert (without.status, given.status) == ("pass", "skip")
    assert given.message == "the function does not take the input gamma"
