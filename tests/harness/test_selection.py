"""Which device gets which cases."""

import pytest
from msgspec import structs

from opconform.harness.run.selection import Selection, select
from opconform.reference.errors import BadInput
from opconform.reports.record.record import DeviceRecord

OLD = DeviceRecord("old", "", {}, ["pad"], features={"pad": []})
NEW = DeviceRecord("new", "", {}, ["pad"])
OVERRIDE = """
    from opconform.harness import Plugin
    from opconform.reference import Expected, Operator
    from opconform.suites import matrix

    plugin = Plugin("mine")

    for op in ("same", "sigmoid"):
        class Same(Operator):
            name = op
            inputs = {"input": ("f32",)}
            def infer(self, p):
                return p["input"].like(p["input"].shape)
            def golden(self, p, x, conventions):
                return Expected.moved(x["input"])

        plugin.operator(Same(), matrix(op, ["f32"], [(3,)]))

        @plugin.kernel(op)
        def same(input, output):
            output.array[...] = input.array
"""
NEG = """
    from opconform.harness import Plugin
    old, new = Plugin("old"), Plugin("new")

    @old.kernel("neg")
    @new.kernel("neg", dtypes=["f32", "bf16"])
    def neg(input, output):
        output.array[...] = -input.array
"""


def neg(dtype):
    return {"name": dtype, "op": "neg", "inputs": {"input": {"dtype": dtype, "shape": [3]}}}


@pytest.mark.parametrize("shard", [(1, 1), (1, 3), (3, 3)])
def test_later_cases_move_no_older_case_to_another_shard(shard):
    alone, mixed = (select(Selection(shard=shard), devices) for devices in ([OLD], [OLD, NEW]))
    assert alone.cases and not any(case.features() for case in alone.cases)
    assert any(case.features() for case in mixed.cases)
    assert [case for case in mixed.cases if not case.features() and case.revision == 1] == [
        case for case in alone.cases if case.revision == 1
    ]
    assert not alone.notes


def test_a_note_says_that_a_kernel_for_attention_never_runs_without_a_mask():
    device = structs.replace(OLD, ops=["attention"], features={"attention": ["bf16"]})
    (note,) = select(Selection(suite="smoke"), [device]).notes
    assert "do not ask for attention with mask=None." in note.text


def test_an_operator_that_is_named_must_be_on_some_device():
    with pytest.raises(BadInput, match="--op neg: no device"):
        select(Selection(ops=["pad", "neg"]), [OLD])


def test_a_device_gets_only_the_features_that_it_asks_for(cli):
    cli.write("neg.py", NEG)
    cli.write_cases("cases.json", neg("f32"), neg("bf16"))
    selection = ("--plugin", "neg.py", "--cases", "cases.json")
    done = cli("run", *selection, "--out", "out")
    assert done.returncode == 0, done.stdout
    rows = [(row["device"], row["case"]) for row in cli.rows()]
    assert rows == [("old", "neg/f32"), ("new", "neg/f32"), ("new", "neg/bf16")]
    note = "old: 1 of the cases were left out, as its kernels do not ask for neg with bf16"
    assert done.stdout.count("were left out") == done.stdout.count(note) == 1
    listed = cli("cases", *selection, "-d", "old")
    assert (listed.stdout, note in listed.stderr) == ("neg/f32\n", True)

    record = cli.folder / "out/run.jsonl"
    lines = record.read_text().splitlines(keepends=True)
    record.write_text("".join(line for line in lines if '"case":"neg/bf16"' not in line))
    assert cli("report", "out", "--out", "out").returncode == 1
    assert [row["kind"] for row in cli.rows()] == ["", "", "missing"]


def test_a_declaration_replaces_a_built_in_operator_with_a_note(cli):
    cli.write("mine.py", OVERRIDE)
    ops = ("--op", "sigmoid", "--op", "same", "--op", "logical_not", "--suite", "smoke")
    done = cli("run", "--plugin", "mine.py", "-d", "mine", "-d", "numpy", *ops, "--out", "out")
    assert done.returncode == 0, done.stdout
    assert "mine.py declares its own sigmoid, which replaces the built-in one" in done.stdout
    planned = list(dict.fromkeys((row["device"], row["op"]) for row in cli.rows()))
    assert planned == [("mine", "same"), ("mine", "sigmoid"), ("numpy", "logical_not")]
