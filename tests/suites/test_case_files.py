import hashlib
import json
import math
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opconform.reference import Tensor
from opconform.reference.dtypes import STORAGE
from opconform.reference.errors import BadInput
from opconform.reference.operators import OPERATORS
from opconform.suites import Case, CaseTensor
from opconform.suites.catalogue import built_in
from opconform.suites.data import input_values
from opconform.suites.files import (
    MAX_FILE_BYTES,
    as_json,
    digest,
    inlined,
    parse_case,
    read_cases,
    write_cases,
)
from opconform.suites.literals import parse, spell

CLEAN = """{"format": 1, "cases": [
  {"name": "ties", "op": "cast", "attrs": {},
   "inputs":  {"input":  {"dtype": "f32", "shape": [3], "values": [2.5, "nan", "-inf"]}},
   "outputs": {"output": {"dtype": "qasymm8", "scale": 1, "zero_point": 7, "values": [9, 7, 0]}}}
]}
"""
NEG = {"name": "n", "op": "neg", "inputs": {"input": {"dtype": "f32", "shape": [2], "values": [1, 2]}}}
PLUGIN = """
    from opconform.harness import Plugin
    plugin = Plugin("mine")

    @plugin.kernel("neg")
    def neg(input, output):
        output.array = -input.array
"""


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "cases.json").write_bytes(text.encode(encoding))
        return read_cases(tmp_path / "cases.json")

    return read


def meaning(case):
    problem = case.resolve()[0]
    tensors = (case.inputs | case.outputs).items()
    return case.id, problem, [parse(tensor.values, problem[name]).tobytes() for name, tensor in tensors]


@pytest.mark.parametrize(
    ("clean", "saved"),
    [
        ('{"format"', '\ufeff{"format"'),
        ("\n", "\r\n"),
        ('"f32"', '"F32"'),
        ('"f32"', '"float32"'),
        ('"qasymm8"', '"QASYMM8"'),
        ('"nan"', "NaN"),
        ('"nan"', '"NaN"'),
        ('"-inf"', "-Infinity"),
        ('"ties"', '" ties "'),
        ("[3]", "[3.0]"),
        ("2.5", '"2.5"'),
        ('"scale": 1', '"scale": "1e0"'),
        ('"format": 1', '"format": "1"'),
        ('"attrs": {}', '"attrs": null'),
    ],
)
def test_a_file_as_people_save_it_means_the_same(read, clean, saved):
    assert clean in CLEAN
    assert meaning(*read(CLEAN.replace(clean, saved))) == meaning(*read(CLEAN))


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ('"cast"', '"csat"', "case 1 (ties): unknown operator 'csat'; did you mean 'cast'?"),
        ('"f32"', '"f33"', "case 1 (ties): inputs.input: unknown dtype 'f33'; did you mean 'f32'?"),
        ('"shape"', '"shap"', "inputs.input: unknown field 'shap'; did you mean 'shape'?"),
        ('{"input"', '{"inptu"', "inputs: unknown input 'inptu'; did you mean 'input'?"),
        ("{},", '{"overflo": "wrap"},', "unknown attribute 'overflo'; did you mean 'overflow'?"),
        ("{},", '{"overflow": "warp"},', "unknown overflow 'warp'; did you mean 'wrap'?"),
        ("{},", '{"overflow": "wrap"},', "wrap is valid only from integer to integer"),
        ("[3]", "[4]", "input: shape [4] needs 4 values, not 3"),
        ("[3]", f"[{2**50}]", "past the limit of 2^40"),
        ("2.5", '"two"', "value 0 is 'two', which is not a number"),
        ("[9,", "[256,", "value 0 is 256, which qasymm8 cannot hold"),
        ("[9,", "[8.5,", "value 0 is 8.5, which qasymm8 cannot hold"),
        ('"scale": 1,', '"scale": 1, "scale": 2,', "the key 'scale' appears twice"),
        ('"format": 1', '"format": 2', 'this version reads "format": 1, not 2'),
        ("]}\n", "", "line 5, column 1: not JSON"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_place(read, right, wrong, message):
    with pytest.raises(BadInput, match=rf"cases\.json: .*{re.escape(message)}"):
        read(CLEAN.replace(right, wrong))


def test_other_encodings_are_refused_with_the_cure(read):
    with pytest.raises(BadInput, match="save it as UTF-8"):
        read(CLEAN, "utf-16")


def test_a_file_past_the_limit_is_refused(tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(BadInput, match="larger than the limit of 64 MiB"):
        read_cases(tmp_path / "huge.json")


def test_minus_zero_keeps_its_sign(read):
    (case,) = read(CLEAN.replace("2.5", "-0"))
    assert np.signbit(parse(case.inputs["input"].values, Tensor("f32", (3,)))[0])


@settings(derandomize=True, deadline=None, database=None)
@given(st.sampled_from(list(STORAGE)), st.binary(min_size=32, max_size=32))
def test_literals_keep_every_bit(dtype, raw):
    values = np.frombuffer(raw, STORAGE[dtype])
    literals = json.loads(json.dumps(spell(values), allow_nan=False))
    assert parse(literals, Tensor(dtype, values.shape)).tobytes() == raw


def test_built_in_cases_survive_a_file(tmp_path):
    cases = built_in("smoke", OPERATORS)
    write_cases(tmp_path / "smoke.json", cases)
    again = read_cases(tmp_path / "smoke.json")
    assert [(case.id, case.resolve()) for case in again] == [(case.id, case.resolve()) for case in cases]


def test_an_infinite_attribute_survives_strict_json():
    attrs = {"paddings": [[1, 1]], "value": -math.inf}
    case = Case("p", "pad", {"input": CaseTensor("f32", (2,))}, attrs=attrs)
    assert parse_case(json.loads(json.dumps(as_json(case), allow_nan=False))).resolve() == case.resolve()


def with_array_file(folder, array, dtype, shape, **source):
    folder.mkdir(exist_ok=True)
    np.save(folder / "x.npy", array)
    values = {"file": "x.npy", "sha256": hashlib.sha256((folder / "x.npy").read_bytes()).hexdigest()} | source
    case = NEG | {"op": "cast", "inputs": {"input": {"dtype": dtype, "shape": shape, "values": values}}}
    (folder / "cases.json").write_text(json.dumps({"format": 1, "cases": [case]}))
    return read_cases(folder / "cases.json")


@pytest.mark.parametrize("dtype", ["f32", "bf16", "s64", "bool"])
@pytest.mark.parametrize("order", "CF")
def test_values_in_an_array_file_beside_the_case_file(tmp_path, dtype, order):
    array = np.arange(6).reshape(2, 3).astype(STORAGE[dtype], order)
    here, there = (with_array_file(tmp_path / name, array, dtype, [2, 3]) for name in ("here", "there"))
    for case in (*here, inlined(*here), parse_case(as_json(*here))):
        assert input_values(case, case.resolve()[0], 1)["input"].tobytes() == array.tobytes()
    assert digest(here) == digest(there) != digest(with_array_file(tmp_path, array[::-1], dtype, [2, 3]))


@pytest.mark.parametrize(
    ("array", "source", "message"),
    [
        (np.ones(2, "f4"), {"sha256": "0" * 64}, "x.npy: its sha256 is "),
        (np.ones(2, "f4"), {"file": "y.npy"}, "y.npy: No such file"),
        (np.ones(2, "f4"), {"file": "cases.json"}, "cases.json: the magic string is not correct"),
        (np.ones(2, "f8"), {}, "it holds float64, but f32 needs float32"),
        (np.ones(3, "f4"), {}, "it has shape [3], not [2]"),
        (np.ones(10**5, "f4"), {}, "it is too large for f32 of shape [2]"),
        (np.array([{}, {}]), {}, "Python objects"),
    ],
)
def test_a_wrong_array_file_is_named_with_the_cause(tmp_path, array, source, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        with_array_file(tmp_path, array, "f32", [2], **source)


def test_a_mistake_exits_2_with_one_message(cli):
    cli.write_cases("cases.json", NEG | {"op": "nag"})
    done = cli("cases", "--cases", "cases.json")
    assert done.returncode == 2
    assert done.stderr == "Error: cases.json: case 1 (n): unknown operator 'nag'; did you mean 'neg'?\n"


def test_stated_outputs_and_memory_are_checked_before_the_kernel_is_blamed(cli):
    cli.write("mine.py", PLUGIN)
    cli.write_cases(
        "cases.json",
        NEG | {"name": "right", "outputs": {"output": {"values": [-1, -2]}}},
        NEG | {"name": "wrong", "outputs": {"output": {"values": [-1, 5]}}},
        NEG | {"name": "vast", "inputs": {"input": {"dtype": "f32", "shape": [10**6, 10**6]}}},
    )
    assert cli("run", "--plugin", "mine.py", "--cases", "cases.json", "--out", "out").returncode == 1
    right, wrong, vast = cli.rows()
    assert [row["status"] for row in (right, wrong, vast)] == ["pass", "error", "skip"]
    assert "stated 5.0, accepted -2.0" in wrong["message"]
    assert "--max-memory" in vast["message"]


def image_case(op, attrs, input=(1, 5, 6, 1), **others):
    inputs = {name: {"dtype": "f32", "shape": shape} for name, shape in {"input": input, **others}.items()}
    return parse_case({"name": "huge", "op": op, "attrs": attrs, "inputs": inputs})


@pytest.mark.parametrize(
    ("op", "attrs", "message"),
    [
        ("max_pool2d", {"window": [2, 2], "strides": [2**63, 1]}, "a step must be at most 2^24"),
        ("max_pool2d", {"window": [2, 2], "padding": [[2**40, 0], [0, 0]]}, "padding must be at most 2^24"),
        ("average_pool2d", {"window": [2**70, 1], "padding": "same"}, "must be at most 2^24"),
        ("resize", {"size": [10**400, 1]}, "output would have an extent past the limit of 2^40"),
        ("broadcast_to", {"shape": [0, 2**63, 5, 6, 1]}, "output would have an extent past"),
    ],
)
def test_a_huge_attribute_is_refused(op, attrs, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        image_case(op, attrs)


@pytest.mark.parametrize(
    ("op", "attrs", "shapes"),
    [
        ("max_pool2d", {"window": [2, 2]}, {"input": (1, 2**40, 2, 1)}),
        ("conv2d", {}, {"input": (1, 1, 2**18, 1), "weights": (1, 1, 2**17, 1)}),
        (
            "transpose_conv",
            {"strides": [2**36, 1], "padding": [[2**36, 0], [0, 0]]},
            {"input": (1, 2, 1, 1), "weights": (1, 1, 1, 1)},
        ),
    ],
)
def test_a_huge_reference_is_foreseen_without_being_allocated(op, attrs, shapes):
    problem, _ = image_case(op, attrs, **shapes).resolve()
    assert OPERATORS[op].reference_bytes(problem) > 2**37
