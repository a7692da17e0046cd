"""The references of the arithmetic operators and of the functions, against values from elsewhere."""

import math

import numpy as np
import pytest

from opconform.harness.run.kept_cases import kept_cases
from opconform.reference import Conventions, Tensor, describe
from opconform.reference.dtypes import FLOAT, STORAGE
from opconform.reference.operator import expect
from opconform.reference.operators import find, operators_with
from opconform.suites.data import input_values
from opconform.suites.matrices.functions import exhaustive

ARITHMETIC, FUNCTIONS = operators_with(family="arithmetic"), operators_with(family="functions")
STRICT = Conventions()
INF, NAN = math.inf, math.nan


def accepts(op, operands, result, dtype="f32", conventions=STRICT, **attrs):
    x = {
        name: np.array([value], STORAGE[dtype]) for name, value in zip(find(op).inputs, operands, strict=True)
    }
    p = describe(op, **dict.fromkeys(x, Tensor(dtype, (1,))), **attrs)
    got = np.array([result], STORAGE[p["output"].dtype])
    return expect(find(op), p, x, conventions)["output"].accepts(got).all()


@pytest.mark.parametrize(
    ("x", "y", "result"),
    [
        (NAN, 0, 1),
        (1, NAN, 1),
        (-1, INF, 1),
        (-1, NAN, NAN),
        (-0.0, -3, -INF),
        (-0.0, -2, INF),
        (-8, 0.5, NAN),
        (-2, 3, -8),
        (-2, 2**24 - 1, -INF),
        (-2, 2**24, INF),
        (0.5, -INF, INF),
        (-2, INF, INF),
        (-INF, 3, -INF),
        (-INF, 0.5, INF),
        (-INF, -0.5, 0),
    ],
)
def test_pow_has_the_special_cases_of_c(x, y, result):
    others = {1, 0, INF, -INF, NAN} - {result}
    assert accepts("pow", (x, y), result)
    assert not any(accepts("pow", (x, y), other) for other in others)


def test_pow_may_pass_on_a_signalling_nan_as_glibc_does():
    signalling = np.uint32(0x7F800001).view("f4")
    assert accepts("pow", (signalling, 0), 1)
    assert accepts("pow", (signalling, 0), NAN)


@pytest.mark.parametrize(("dtype", "top"), [("s32", 2**31 - 1), ("s64", 2**63 - 1)])
def test_integers_wrap_before_the_activation_unless_a_kernel_declares_otherwise(dtype, top):
    assert accepts("add", (top, 1), -top - 1, dtype)
    assert accepts("mul", (top, 2), 0, dtype, activation="relu6")
    assert not accepts("add", (top, 1), top, dtype)
    lenient = Conventions(overflow_unspecified=True)
    assert accepts("add", (top, 1), top, dtype, lenient)
    assert not accepts("add", (top - 2, 1), top, dtype, lenient)


def test_a_bound_has_a_relative_and_an_absolute_part_and_a_kernel_can_widen_each():
    assert accepts("gelu", (-5,), -1.5e-6)  # 5% from the true -1.433e-6
    assert not accepts("gelu", (-5,), -1e-5)
    assert accepts("gelu", (-5,), -1e-5, conventions=Conventions(function_absolute=1e-5))
    assert not accepts("gelu", (-1e30,), -1e-4)
    off_by_ten = math.e + 10 * 2**-22
    assert not accepts("exp", (1,), off_by_ten)
    assert accepts("exp", (1,), off_by_ten, conventions=Conventions(function_ulps=11))


@pytest.mark.parametrize("op", FUNCTIONS)
def test_standard_has_every_input_of_16_bits(op):
    swept = set()
    for case in kept_cases("standard", [op]):
        if case.data == "sweep" and (p := case.resolve()[0])["input"].dtype in ("f16", "bf16"):
            assert len(np.unique(input_values(case, p, 1)["input"].view("u2"))) == 2**16
            swept.add(p["input"].dtype)
    assert swept == {"f16", "bf16"}


def test_exhaustive_has_every_f32_once():
    cases = [case for case in exhaustive() if case.id.startswith("exp/f32/")]
    assert [case.data for case in cases] == [f"sweep={start}" for start in range(0, 2**32, 2**22)]
    last = input_values(cases[-1], cases[-1].resolve()[0], 1)["input"].view("u4")
    assert np.array_equal(last, np.arange(2**32 - 2**22, 2**32))


def rejected_cases(op, dtypes, compute):
    """Of the standard suite, those in which the reference rejects what `compute` gives."""
    cases = [case for case in kept_cases("standard", [op]) if not case.invalid and case.data != "mixed"]
    problems = [(case, case.resolve()[0]) for case in cases]
    chosen = [(case, p) for case, p in problems if p[find(op).main_input].dtype in dtypes]
    assert len(chosen) > 50
    rejected = []
    for case, p in chosen:
        x = input_values(case, p, 1)
        with np.errstate(all="ignore"):
            got = compute(p, x).astype(STORAGE[p["output"].dtype])
        assert got.shape == p["output"].shape, case.id
        if not expect(find(op), p, x, STRICT)["output"].accepts(got).all():
            rejected.append(case.id)
    return rejected


def by_torch(torch, p, *operands):
    functional, attrs = torch.nn.functional, p.attrs
    match p.op:
        case "add" | "sub" | "mul":
            result = getattr(torch, p.op)(*operands)
            if attrs["activation"] == "none":
                return result
            return result.clamp(0, 6 if attrs["activation"] == "relu6" else None)
        case "squared_difference":
            return torch.sub(*operands).square()
        case "compare":
            return getattr(torch, attrs["relation"])(*operands)
        case "select":
            return torch.where(operands[0] != 0, *operands[1:])
        case "clamp":
            return torch.clamp(*operands, *(float(np.float32(attrs[end])) for end in ("low", "high")))
        case "leaky_relu":
            return functional.leaky_relu(*operands, float(np.float32(attrs["alpha"])))
        case "gelu":
            return functional.gelu(*operands, approximate="tanh" if attrs["approximate"] else "none")
        case "silu" | "hard_swish":
            return getattr(functional, p.op.replace("_", ""))(*operands)
    return getattr(torch, p.op)(*operands)


@pytest.mark.slow
@pytest.mark.parametrize("op", [*ARITHMETIC, *FUNCTIONS])
def test_pytorch_in_f64_gives_accepted_results(op):
    torch = pytest.importorskip("torch")

    def compute(p, x):
        is_real = op != "select" and p[find(op).main_input].dtype in FLOAT
        operands = (torch.tensor(values.astype("f8") if is_real else values) for values in x.values())
        return by_torch(torch, p, *operands).numpy()

    dtypes = ("f32", "s32", "s64") if op == "select" else (*FLOAT, "s32", "s64")
    assert rejected_cases(op, dtypes, compute) == []
