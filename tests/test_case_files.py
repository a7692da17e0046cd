import json
import math
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opconform.reference import Tensor
from opconform.reference.dtypes import STORAGE
from opconform.reference.errors import BadInput
from opconform.reference.operators import OPERATORS
from opconform.suites import Case, CaseTensor
from opconform.suites.catalogue import built_in
from opconform.suites.files import MAX_FILE_BYTES, as_json, parse_case, read_cases, write_cases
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
