import json
import os
import re
import textwrap

import numpy as np
import pytest
from judging import context_of, results, statuses

from opconform.harness import Conventions, Enqueue, Plugin, Rejected, Scratch, Unsupported
from opconform.harness.check.check import check_case
from opconform.harness.check.context import Context
from opconform.harness.plugins.includes import with_includes
from opconform.harness.plugins.loading import load_plugins
from opconform.harness.plugins.opencl import OpenCLPluginDevice
from opconform.reference.errors import BadInput
from opconform.suites import Case, CaseTensor, matrix

HEAD = "from opconform.harness import *\nplugin = Plugin('mine')\n"
NEG = HEAD + "@plugin.kernel('neg')\ndef neg(input, output):\n    output.array[...] = -input.array\n"
MEAN = """
    from opconform.harness import Plugin, Rejected, Unsupported

    plugin = Plugin("mine")

    @plugin.kernel("reduce_mean")
    def mean(input, output, axes, keep_dims):
        output.array[...] = input.array.mean(tuple(axes), keepdims=keep_dims)
"""


@pytest.fixture
def plugin():
    return Plugin("mine")


def negate(input, output):
    output.array[...] = -input.array


def vectors(op, *lengths, **attrs):
    return [
        {"name": str(n), "op": op, "inputs": {"input": {"dtype": "f32", "shape": [n]}}, "attrs": attrs}
        for n in lengths
    ]


def test_a_plug_in_is_the_default_device_and_is_timed(cli):
    cli.write("mine.py", MEAN)
    cli.write_cases("cases.json", *vectors("reduce_mean", 5, 40, axes=[0]), *vectors("neg", 3))
    assert cli("run", "--plugin", "mine.py", "--cases", "cases.json", "--out", "out").returncode == 0
    assert [(row["device"], row["status"]) for row in cli.rows()] == [("mine", "pass")] * 2
    assert all(float(row["time_us"]) > 0 for row in cli.rows())


def test_an_installed_plug_in_is_found_by_its_entry_point(cli):
    (cli.folder / "site/mine-1.dist-info").mkdir(parents=True)
    cli.write("site/mine-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: mine\nVersion: 1\n")
    cli.write("site/mine-1.dist-info/entry_points.txt", "[opconform.plugins]\nmine = my_kernels\n")
    cli.write("site/my_kernels.py", NEG)
    env = {"PYTHONPATH": os.pathsep.join(["site", *filter(None, [os.environ.get("PYTHONPATH")])])}
    assert cli("run", "-d", "mine", "--suite", "smoke", "--out", "out", env=env).returncode == 0
    assert {(row["device"], row["op"]) for row in cli.rows()} == {("mine", "neg")}


@pytest.mark.parametrize(
    ("terms", "reason"),
    [
        ({"dtypes": ["float16"]}, "only f16 for input"),
        ({"dtypes": {"output": "s32"}}, "only s32 for output"),
        ({"ranks": 1}, "only rank 1"),
        ({"dense": True}, "only dense tensors"),
        ({"when": lambda input: input.shape[-1] % 4 == 0}, "`when` is false"),
    ],
)
def test_cases_outside_the_terms_are_skipped_with_the_reason(plugin, terms, reason):
    plugin.kernel("neg", **terms)(negate)
    (skipped,) = results(plugin, matrix("neg", ["f32"], [(2, 5)], layouts=["padded"]))
    assert skipped.status == "skip"
    assert reason in skipped.message


def test_the_first_kernel_that_handles_a_case_runs_it(plugin):
    plugin.kernel("neg", dtypes=["f16"])(lambda: None)
    plugin.kernel("neg")(negate)
    assert statuses(plugin, matrix("neg", ["f16", "f32"], [(5,)])) == ["fail", "pass"]


def test_a_case_that_sets_an_undeclared_attribute_is_skipped(plugin):
    @plugin.kernel("reduce_max")
    def largest(input, output, axes):
        output.array = input.array.max(tuple(axes))

    attrs = [{"axes": [0]}, {"axes": [0], "keep_dims": True}]
    assert statuses(plugin, matrix("reduce_max", ["f32"], [(2, 5)], attrs)) == ["pass", "skip"]


def test_kwargs_get_every_attribute_with_its_default(plugin):
    seen = {}
    plugin.kernel("reduce_max")(lambda input, output, **attrs: seen.update(attrs))
    results(plugin, matrix("reduce_max", ["f32"], [(2, 5)], [{"axes": [0]}]))
    assert seen == {"axes": [0], "keep_dims": False}


def test_a_split_runs_only_with_as_many_outputs_as_it_takes(plugin):
    @plugin.kernel("split")
    def split(input, sizes, output0, output1):
        output0.array, output1.array = np.split(input.array, sizes[:1])

    attrs = [{"sizes": sizes} for sizes in ([6], [2, 4], [1, 2, 3])]
    assert statuses(plugin, matrix("split", ["u8"], [(6,)], attrs)) == ["skip", "pass", "skip"]


def test_in_place_arithmetic_on_the_array_works(plugin):
    @plugin.kernel("neg")
    def neg(input, output):
        output.array = input.array
        output.array *= -1

    assert statuses(plugin, matrix("neg", ["s32"], [(2, 5), ()], layouts=["padded"])) == ["pass"] * 2


def test_needs_are_met_at_every_launch(plugin):
    addresses = []

    @plugin.kernel("neg", alignment=128, row_alignment=32, border=2, overread=64)
    def neg(input, output):
        addresses.extend((t.array.ctypes.data % 128, t.array.strides[0] % 32) for t in (input, output))
        np.lib.stride_tricks.as_strided(output.array, (3, 7))[...] = 0
        negate(input, output)

    assert statuses(plugin, matrix("neg", ["f32"], [(3, 5)], layouts=["dense", "padded"])) == ["pass"] * 2
    assert addresses == [(0, 0)] * 8


@pytest.mark.parametrize(
    ("error", "status", "words"),
    [
        (Unsupported("not today"), "skip", "not today"),
        (Rejected("no"), "fail", "valid values were rejected"),
        (KeyError("oops"), "fail", "KeyError: 'oops' (test_plugins.py, line"),
    ],
)
def test_what_a_kernel_raises(plugin, error, status, words):
    @plugin.kernel("neg")
    def neg():
        raise error

    (result,) = results(plugin, matrix("neg", ["f32"], [(5,)]))
    assert result.status == status
    assert words in result.message


def test_invalid_descriptions_go_to_validate_and_never_to_the_kernel(plugin):
    plugin.kernel("neg")(lambda: 1 / 0)
    cases = [Case(dtype, "neg", {"input": CaseTensor(dtype, (3,))}, invalid=True) for dtype in ("u8", "u16")]
    assert statuses(plugin, cases) == ["skip", "skip"]

    @plugin.validate("neg")
    def validate(input):
        if input.dtype in ("u8", "f16"):
            raise Rejected("not that type")

    kinds = [result.kind for result in results(plugin, [*cases, *matrix("neg", ["f16"], [(3,)])])]
    assert kinds == ["", "accepted", "rejected"]


def test_configure_returns_what_is_run(plugin):
    plugin.configure("neg", ranks=1)(lambda input, output: lambda: negate(input, output))
    plugin.configure("neg", ranks=2)(negate)
    good, bad = results(plugin, matrix("neg", ["f32"], [(3,), (3, 3)]))
    assert good.status == "pass"
    assert "must return the callable" in bad.message


@pytest.mark.parametrize(
    ("declared", "ending"),
    [
        ("half_away", ""),
        ("half_even", "all would be right under the convention rounding=half_away"),
        ("truncate", "all would be right under the convention rounding=half_away"),
    ],
)
def test_a_kernel_is_held_to_its_convention_and_told_of_one_that_fits(declared, ending):
    plugin = Plugin("mine", conventions=Conventions(rounding=declared))

    @plugin.kernel("cast")
    def quantize(input, output):
        output.array = np.clip(np.floor(input.array.astype("f8") + 0.5), 0, 255)

    inputs = {"input": CaseTensor("f32", (3,), values=(0.5, 2.5, 3.75))}
    (result,) = results(plugin, [Case("ties", "cast", inputs, {"output": CaseTensor("qasymm8", None, 1, 0)})])
    assert result.status == ("fail" if ending else "pass")
    assert result.message.endswith(ending)


def test_kernels_of_one_operator_may_differ_in_conventions(plugin):
    def away(input, output):
        output.array = np.clip(np.floor(input.array.astype("f8") + 0.5), 0, 255)

    plugin.kernel("cast", ranks=1, conventions=Conventions(rounding="half_away"))(away)
    plugin.kernel("cast", ranks=2, conventions=Conventions(rounding="truncate"))(away)
    outputs = {"output": CaseTensor("qasymm8", None, 1, 0)}
    inputs = [{"input": CaseTensor("f32", shape, values=(0.5, 2.5))} for shape in [(2,), (1, 2)]]
    assert statuses(plugin, [Case("ties", "cast", one, outputs) for one in inputs]) == ["pass", "fail"]
    assert context_of(plugin).device.allowances("cast") == ["rounding=half_away", "rounding=truncate"]


def test_a_kernel_is_chosen_before_its_needs_pad_the_rows(plugin):
    plugin.kernel("neg", dense=True, border=3)(negate)
    assert statuses(plugin, matrix("neg", ["f32"], [(3, 5)])) == ["pass"]


def test_padding_can_put_a_case_past_the_memory_limit_before_it_is_validated(plugin):
    plugin.kernel("neg", row_alignment=4096)(negate)
    plugin.validate("neg")(lambda: 1 / 0)
    small, large = results(plugin, matrix("neg", ["f32"], [(2, 1), (1000, 1)]), max_memory=1 << 20)
    assert (small.status, large.status) == ("fail", "skip")
    assert "past --max-memory" in large.message


def test_bad_indices_must_be_rejected_unless_they_are_trusted():
    inputs = {"input": CaseTensor("u8", (4, 2)), "lookups": CaseTensor("s32", (1,), values=(-1,))}
    for trusted, status in ((False, "fail"), (True, "skip")):
        plugin = Plugin("mine", conventions=Conventions(trusted_indices=trusted))
        plugin.kernel("embedding_lookup")(lambda: None)
        assert statuses(plugin, [Case("bad", "embedding_lookup", inputs, invalid=True)]) == [status]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = (\n", "line 1: SyntaxError: '(' was never closed"),
        ("\nimport no_such_module\n", "line 2: ModuleNotFoundError"),
        ("raise SystemExit(0)\n", "line 1: SystemExit"),
        ("x = 1\n", "no Plugin is bound to a module-level name"),
        (HEAD, "'mine' has no kernel"),
        (NEG.replace("'mine'", "'cpu'"), "line 2: ValueError: the device name 'cpu' is reserved"),
        (NEG.replace("'neg'", "'nag'"), "line 3: Invalid: unknown operator 'nag'; did you mean 'neg'?"),
        (NEG.replace("(input,", "(inptu,"), "unknown parameter 'inptu'; did you mean 'input'?"),
        (NEG.replace("'neg'", "'neg', dtype='f32'"), "unknown option 'dtype'; did you mean 'dtypes'?"),
        (NEG.replace("'neg'", "'neg', alignment=3"), "must be a power of two"),
        (HEAD + "plugin.opencl('neg', 'lost.cl')", "lost.cl: No such file"),
    ],
)
def test_a_broken_plug_in_is_named_with_place_and_cause(cli, source, message):
    with pytest.raises(BadInput, match=rf"mine\.py.*{re.escape(message)}"):
        load_plugins([str(cli.write("mine.py", source))])


def test_a_plug_in_that_crashes_on_import_exits_2(cli):
    cli.write("mine.py", "import os\nos.abort()\n")
    done = cli("run", "--plugin", "mine.py")
    assert done.returncode == 2
    assert "mine.py: while it was being imported, the worker died of SIGABRT" in done.stderr


def test_a_reference_of_the_wrong_type_is_an_error_and_not_a_verdict(cli):
    source = """
        from opconform.reference import Expected, Operator
        from opconform.suites import matrix

        class Same(Operator):
            name, inputs = "same", {"input": ("f32",)}
            def infer(self, p): return p["input"].like(p["input"].shape)
            def golden(self, p, x, conventions): return Expected.exactly(x["input"].astype("f8"))

        plugin.operator(Same(), matrix("same", ["f32"], [(3,)]))
        plugin.kernel("same")(lambda: None)
    """
    cli.write("mine.py", HEAD + textwrap.dedent(source))
    assert cli("run", "--plugin", "mine.py", "--out", "out").returncode == 1
    (row,) = cli.rows()
    assert row["status"] == "error"
    assert "an Expected of float32 arrays" in row["message"]


def test_includes_are_inlined_except_in_comments_and_cycles(cli):
    cli.write("a.h", '#pragma once\n#include "a.h"\nint from_a;\n')
    cli.write("b.h", "int from_b;\n")
    text = with_includes(cli.write("k.cl", '/*\n#include "b.h"\n*/\n#include "a.h"\n#include <system.h>\n'))
    assert text.count("int from_a;") == 1
    assert "from_b" not in text
    assert "#include <system.h>" in text


KERNELS = """
    #include "sign.h"
    #include "sign.h"
    kernel void copy(global const T *x, global T *y) { y[get_global_id(0)] = x[get_global_id(0)]; }
    kernel void flip(global const T *x, global T *y) { y[get_global_id(0)] = flipped(x[get_global_id(0)]); }
    kernel void take(global const int *x, int n, global const int *at, global int *y, global int *bad) {
        int i = get_global_id(0);
        if (at[i] < 0 || at[i] >= n) *bad = 1; else y[i] = x[at[i]];
    }
"""
LAUNCHER = """
@plugin.opencl("neg", "k.cl", options="-DT=float")
def neg(input, output):
    between = Scratch(4 * input.size)
    first = Enqueue("copy", [input, between], input.size, 1)
    return [first, Enqueue("flip", [between, output], input.size, 1)]

@plugin.opencl("gather", "k.cl")
def gather(input, indices, output):
    arguments = [input, input.size, indices, output, Scratch(4, rejects=True)]
    return Enqueue("take", arguments, indices.size, 1, options="-DT=int")
"""


@pytest.fixture
def run_opencl(cli, pocl):
    (cli.folder / "sub").mkdir()
    cli.write("sub/mine.py", HEAD + LAUNCHER)
    cli.write("sub/k.cl", KERNELS)

    def run(header, *cases, device=None):
        cli.write("sub/sign.h", header)
        cli.write_cases("cases.json", *cases)
        selection = [
            "--plugin",
            "sub/mine.py",
            "--cases",
            "cases.json",
            "-d",
            device or pocl.replace("opencl", "mine"),
        ]
        return cli("run", *selection, "-j", 1, "--out", "out", "--overwrite")

    return run


def test_opencl_kernels_with_a_header_scratch_and_a_flag(cli, run_opencl):
    def gather(index):
        indices = {"dtype": "s32", "shape": [2], "values": [0, index]}
        inputs = {"input": {"dtype": "s32", "shape": [4]}, "indices": indices}
        return {"name": str(index), "op": "gather", "inputs": inputs, "invalid": index > 3}

    done = run_opencl(
        "#pragma once\nT flipped(T x) { return -x; }", *vectors("neg", 0, 9), gather(3), gather(4)
    )
    assert done.returncode == 0, done.stdout
    assert [row["status"] for row in cli.rows()] == ["pass"] * 4


HYBRID = """
    kernel void scale(global const float *x, global const char *w, global const float *scales,
                      global const float *bias, global float *y) {
        int unit = get_global_id(0);
        y[unit] = x[0] * w[unit] * scales[unit] + (bias ? bias[unit] : 0);
    }
"""


def test_an_opencl_kernel_gets_a_null_pointer_for_an_absent_input_and_scales_in_memory(cli, plugin, pocl):
    source = cli.write("k.cl", HYBRID)

    @plugin.opencl("fully_connected_hybrid", source, accepts=["per_channel", "bias=None"])
    def launch(input, weights, bias, output):
        scales = Scratch.holding(np.float32(weights.scale))
        return Enqueue("scale", [input, weights, scales, bias, output], output.size, 1)

    weights = CaseTensor("qasymm8_signed", (3, 1), (0.5, 0.25, 4.0), 0, quantized_axis=0)
    inputs = {"input": CaseTensor("f32", (1, 1)), "weights": weights}
    context = Context(OpenCLPluginDevice(plugin, pocl.partition(":")[2], ""), seed=1, max_memory=1 << 28)
    for given in (inputs, inputs | {"bias": CaseTensor("f32", (3,))}):
        result = check_case(context, Case("one", "fully_connected_hybrid", given))
        assert result.status == "pass", result


def test_naming_an_opencl_device_also_runs_the_plug_in_on_it(cli, run_opencl, pocl):
    assert run_opencl("#define flipped(x) (x)", *vectors("neg", 9), device=pocl).returncode == 1
    verdicts = {row["device"]: row["status"] for row in cli.rows()}
    assert verdicts == {pocl: "pass", pocl.replace("opencl", "mine"): "fail"}


def test_a_build_log_is_shown_once_with_the_users_file_and_line(cli, run_opencl):
    done = run_opencl("#pragma once\nT flipped(T x) { return -y; }", *vectors("neg", 1, 2, 3))
    assert done.returncode == 1
    assert done.stdout.count("undeclared identifier 'y'") == 1
    assert "sign.h:2:" in done.stdout
    assert [row["status"] for row in cli.rows()] == ["fail"] * 3


def test_the_recorded_hash_follows_a_helper_module(cli):
    cli.write("mine.py", "import helper\n" + NEG)
    hashes = set()
    for text in ("x = 1", "x = 22"):
        cli.write("helper.py", text)
        cli("run", "--plugin", "mine.py", "--suite", "smoke", "--out", "out", "--overwrite")
        hashes.add(
            json.loads((cli.folder / "out/run.jsonl").read_text().splitlines()[0])["plugins"]["mine.py"]
        )
    assert len(hashes) == 2
