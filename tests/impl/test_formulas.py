"""The expression language means the same through both printers."""

from functools import cache

import ml_dtypes
import numpy as np
import pytest

from opconform.impl import open_device
from opconform.impl.lowering import LOWERINGS
from opconform.impl.lowering.ir.expression import Parameter, Variable, exp, exp2, is_nan, log, where
from opconform.impl.lowering.ir.formula import formula
from opconform.impl.lowering.ops import elementwise
from opconform.impl.neon import compiler
from opconform.impl.neon import local as cpu_module
from opconform.impl.neon.emit import conversions
from opconform.reference import Attribute, Tensor, describe
from opconform.reference.operators import BUILT_IN, OPERATORS
from opconform.reference.operators.bases import Unary

SPECIAL = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 3e38, -3e38, 1e-45], "f4")


@pytest.fixture(autouse=True)
def _compile_afresh(monkeypatch):
    """The cache on disk is named by the kernel sources, which these tests are no part of."""

    def object_file(variant):
        return compiler.target_machine().emit_object(compiler.optimized(variant))

    monkeypatch.setattr(cpu_module, "object_file", object_file)
    monkeypatch.setattr(cpu_module, "_loaded", cache(cpu_module._loaded.__wrapped__))


@pytest.fixture(scope="module", params=["cpu", "opencl"])
def device(request, pocl):
    return open_device("cpu" if request.param == "cpu" else pocl)


def cast(device, x, source, target):
    problem = describe("cast", input=Tensor(source, x.shape), output=Tensor(target, x.shape))
    return device.configure(problem)(input=x)["output"]


@pytest.fixture
def evaluate(device, monkeypatch):
    """Runs a formula of one input, in place of a cast."""

    def run(formula, x, source, target, **parameters):
        monkeypatch.setitem(
            LOWERINGS, "cast", lambda p: p.map(formula, p["output"], p["input"], **parameters)
        )
        return cast(device, x, source, target)

    return run


@formula
def exponential(x):
    return exp(x)


def test_exp_is_accurate_from_the_subnormals_to_infinity(evaluate):
    x = np.concatenate([SPECIAL, np.linspace(-110, 95, 1_000_003, dtype="f4"), SPECIAL])
    result = evaluate(exponential, x, "f32", "f32")
    with np.errstate(over="ignore"):
        exact = np.exp(x.astype("f8"))
        rounded = exact.astype("f4")
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(result[~finite], rounded[~finite])
    assert np.max(np.abs(result[finite] - exact[finite]) / np.spacing(rounded[finite])) <= 1.5


@formula
def power_of_two(x):
    return exp2(x)


def test_exp2_is_accurate_and_falls_to_zero(evaluate):
    x = np.concatenate([[-np.inf, -3e38, -160, np.nan], np.linspace(-126, 127, 1_000_003)]).astype("f4")
    result, exact = evaluate(power_of_two, x, "f32", "f32"), np.exp2(x[4:].astype("f8"))
    np.testing.assert_array_equal(result[:4], [0, 0, 0, np.nan])
    assert np.max(np.abs(result[4:] - exact) / np.spacing(exact.astype("f4"))) <= 3


@pytest.mark.parametrize("op", ["tanh", "erf"])
def test_saturating_functions_reach_one_and_never_pass_it(device, op):
    x = np.concatenate([np.linspace(3, 10, 100_003), [3e38, np.inf]]).astype("f4")
    result = device.configure(describe(op, input=Tensor("f32", (2, x.size))))(input=[x, -x])["output"]
    assert np.abs(result).max() == 1
    assert result[:, -3:].tolist() == [[1] * 3, [-1] * 3]


@formula
def logarithm(x):
    return log(x)


def test_log_is_accurate_from_the_subnormals_to_infinity(evaluate):
    x = np.concatenate([SPECIAL, np.arange(0, 0x7F800000, 2039, dtype="u4").view("f4"), SPECIAL])
    result = evaluate(logarithm, x, "f32", "f32")
    with np.errstate(all="ignore"):
        exact = np.log(x.astype("f8"))
    finite = np.isfinite(exact)
    np.testing.assert_array_equal(result[~finite], exact[~finite])
    assert np.max(np.abs(result[finite] - exact[finite]) / np.spacing(np.abs(result[finite]))) <= 1.5


@formula
def mixture(x):
    """Masks of both widths, uniform operands, and a parameter of each type."""
    low = x.to("s32")
    real = low.to("f32") * Parameter("factor")
    chosen = ((x > Parameter("limit", "s64")) & ~(real <= 1)) ^ ((low < 0) | is_nan(real))
    step = Parameter("step", "s32")
    return where(chosen, -x, where(x.equals(0), step, 7 - step).to("s64")) + (x >= 2**40).to("s64")


def test_mixed_types(evaluate):
    x = np.resize(np.array([0, 1, 9, -9, 2**40, 2**40 + 9, 2**40 - 9, -(2**62), 2**33 + 2], "i8"), 45)
    low = x.astype("i4")
    chosen = ((x > 2**33) & (low * 0.5 > 1)) ^ (low < 0)
    due = np.where(chosen, -x, np.where(x == 0, 3, 4)) + (x >= 2**40)
    assert evaluate(mixture, x, "s64", "s64", factor=0.5, limit=2**33, step=3).tolist() == due.tolist()


@formula
def gain(x):
    return x * Parameter("factor")


def test_a_formula_is_all_that_a_unary_operator_needs(device, monkeypatch):
    class Gain(Unary):
        name = "gain"
        inputs = {"input": ("qasymm8",)}
        attrs = {"factor": Attribute(float)}

    for table, entry in ((BUILT_IN, Gain()), (OPERATORS, Gain()), (LOWERINGS, elementwise.by_formula)):
        monkeypatch.setitem(table, "gain", entry)
    kernel = device.configure(describe("gain", input=Tensor("qasymm8", (4,), 0.5, 100), factor=-3.0))
    assert kernel(input=np.array([100, 110, 140, 0], "u1"))["output"].tolist() == [100, 70, 0, 255]


def assert_same_floats(result, due):
    missing = np.isnan(due.astype("f4"))
    np.testing.assert_array_equal(np.isnan(result.astype("f4")), missing)
    assert result[~missing].tobytes() == due[~missing].tobytes()


def assert_converts_every_value(device, dtype, storage, dropped_bits):
    """Both ways, and from just below, on and just above each tie."""
    every = np.arange(2**16, dtype="u2").view(storage)
    with np.errstate(all="ignore"):
        assert_same_floats(cast(device, every, dtype, "f32"), every.astype("f4"))
        tie = 1 << (dropped_bits - 1)
        nudges = np.array([0, 1, tie - 1, tie, tie + 1], "u4")
        singles = (every.astype("f4").view("u4")[:, None] + nudges).view("f4")
        assert_same_floats(cast(device, singles, "f32", dtype), singles.astype(storage))


def test_bf16_converts_every_value(device):
    assert_converts_every_value(device, "bf16", ml_dtypes.bfloat16, 16)


def test_f16_converts_every_value_without_the_processors_help(monkeypatch):
    monkeypatch.setattr(conversions, "CONVERTS_HALF", False)
    assert_converts_every_value(open_device("cpu"), "f16", np.float16, 13)


def test_what_the_printers_would_disagree_on_is_refused():
    real, integer = Variable("x", "f32"), Variable("i", "s32")
    with pytest.raises(TypeError, match="one type"):
        real + integer
    with pytest.raises(TypeError, match="saturate"):
        real.to("s32")
    with pytest.raises(TypeError, match="use `where`"):
        max(real, real)
    with pytest.raises(ValueError, match="two formulas are named gain"):

        @formula
        def gain(x):
            return x
