"""What must hold for every row of the dtype table, against Python's exact arithmetic."""

import json
import math
from fractions import Fraction

import numpy as np
import pytest

from opconform.reference import Conventions, Expected, Tensor, describe
from opconform.reference.dtypes import (
    DTYPES,
    FLOAT,
    INTEGER,
    QUANTIZED,
    STORAGE,
    bits,
    dtype_named,
    float_info,
    is_float,
    limits,
)
from opconform.reference.operator import expect
from opconform.reference.operators import find
from opconform.suites.catalogue import REVISION
from opconform.suites.draws import Draws
from opconform.suites.later_dtypes import TEMPLATES
from opconform.suites.literals import parse, spell
from opconform.suites.patterns import PATTERNS, edge_values


def cast(values, source, target, conventions=None):
    problem = describe("cast", input=Tensor(source, values.shape), output=Tensor(target, values.shape))
    return expect(find("cast"), problem, {"input": values}, conventions or Conventions())["output"]


def exact_numbers(values):
    with np.errstate(invalid="ignore"):
        return (values.astype("f8") if is_float(values) else values).tolist()


def rounded(number, dtype):
    """To nearest, ties to even."""
    if number == 0 or not math.isfinite(number):
        return number
    info, number = float_info(STORAGE[dtype]), Fraction(number)
    exponent = abs(number.numerator).bit_length() - number.denominator.bit_length()
    step = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    result = round(number / step) * step
    return float(result) if abs(result) <= float(info.max) else math.copysign(math.inf, number)


@pytest.mark.parametrize("name", DTYPES)
def test_dtype_lacks_nothing(name):
    dtype = DTYPES[name]
    assert dtype_named(name.upper()) == name
    assert dtype.revision <= REVISION
    assert (name in TEMPLATES) == (dtype.revision > 1)
    edges = edge_values(name)
    assert edges.dtype == dtype.storage
    assert is_float(edges) == (name in FLOAT)
    literals = json.loads(json.dumps(spell(edges), allow_nan=False))
    assert parse(literals, Tensor(name, edges.shape)).tobytes() == edges.tobytes()
    assert Expected.exactly(edges).accepts(edges).all()
    assert not Expected.moved(edges).accepts((bits(edges) ^ 1).view(edges.dtype)).any()
    for pattern, make in PATTERNS.items():
        made = make(Draws(name, pattern), 50, name)
        assert made.shape == (50,)
        if name in INTEGER + QUANTIZED:
            assert made.astype(dtype.storage).tolist() == made.tolist(), pattern


@pytest.mark.parametrize("source", INTEGER + FLOAT)
@pytest.mark.parametrize("target", INTEGER)
def test_cast_to_an_integer_is_exact(source, target):
    values, (low, high) = edge_values(source, REVISION), limits(target)
    due = [0 if n != n else int(min(max(n, low), high)) for n in exact_numbers(values)]
    wanted = cast(values, source, target)
    assert wanted.low.tolist() == wanted.high.tolist() == due


@pytest.mark.parametrize("source", INTEGER + FLOAT)
@pytest.mark.parametrize("target", FLOAT)
def test_cast_to_a_float_rounds_directly_or_through_f32(source, target):
    values = edge_values(source, REVISION)
    ways = [(rounded(n, target), rounded(rounded(n, "f32"), target)) for n in exact_numbers(values)]
    wanted = cast(values, source, target)
    np.testing.assert_array_equal(exact_numbers(wanted.low), np.min(ways, 1))
    np.testing.assert_array_equal(exact_numbers(wanted.high), np.max(ways, 1))


@pytest.mark.parametrize("dtype", FLOAT)
@pytest.mark.parametrize("number", [1e6, 0.1, -1e-40, 1 + 2**-8 + 2**-40, 1 + 3 * 2**-8 - 2**-40])
def test_around_rounds_to_the_dtype(dtype, number):
    with np.errstate(all="ignore"):
        wanted = Expected.around(np.array([number]), 0, dtype)
    assert wanted.low.dtype == STORAGE[dtype]
    ways = sorted([rounded(number, dtype), rounded(rounded(number, "f32"), dtype)])
    assert exact_numbers(np.append(wanted.low, wanted.high)) == ways


def test_around_names_a_dtype_that_is_no_float():
    with pytest.raises(ValueError, match="unknown float dtype 's32'"):
        Expected.around(np.ones(1), 0, "s32")


@pytest.mark.parametrize(("dtype", "flushes"), [("f32", True), ("bf16", True), ("f16", False)])
def test_only_what_is_subnormal_in_f32_may_be_flushed(dtype, flushes):
    least = np.array([float_info(STORAGE[dtype]).smallest_subnormal])
    wanted = cast(least, dtype, dtype, Conventions(flush_subnormals=True))
    assert wanted.accepts(np.zeros_like(least)).all() == flushes


@pytest.mark.parametrize(("name", "short"), [("bfloat16", "bf16"), ("int64", "s64"), ("I64", "s64")])
def test_long_names(name, short):
    assert dtype_named(name) == short
