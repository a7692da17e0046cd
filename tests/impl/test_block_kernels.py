"""The kernels of `matmul_blocks`, where their methods have limits of their own."""

import numpy as np
import pytest

from opconform.impl import open_device
from opconform.impl.lowering import lower
from opconform.impl.lowering.ir.program import Abilities
from opconform.impl.neon.kernels.block_digits import DEEPEST, SHALLOWEST
from opconform.reference import Conventions, Tensor, describe
from opconform.reference.operator import expect
from opconform.reference.operators import find
from opconform.suites.matrices.blocks import Format

RANDOM = np.random.default_rng(0)


def problem_of(size, chosen):
    shapes, attrs = chosen.operands(size)
    described = zip(find("matmul_blocks").inputs, ("f32", "u8", "f32", "u8"), shapes, strict=True)
    return describe("matmul_blocks", **{name: Tensor(*rest) for name, *rest in described if rest[1]}, **attrs)


def is_right_on_cpu(row, chosen, scale=1, code=None):
    problem = problem_of((1, 19, len(row)), chosen)
    x = {name: RANDOM.integers(0, 256, tensor.shape, "u1") for name, tensor in problem.inputs.items()}
    x |= {"input": np.array([row], "f4"), "scales": np.full(problem["scales"].shape, scale, "f4")}
    if code is not None:
        x["weights"][...] = code
    expected = expect(find(problem.op), problem, x, Conventions())["output"]
    assert not np.any(expected.unspecified)
    return expected.accepts(open_device("cpu").configure(problem)(**x)["output"]).all()


@pytest.mark.parametrize("rows", [1, 4, 128])
def test_weights_are_never_expanded(rows):
    problem = problem_of((rows, 1024, 4096), Format(zero_points=True))
    constants = sum(tensor.nbytes for name, tensor in problem.inputs.items() if name != "input")
    assert sum(lower(problem, Abilities(256)).scratch.values()) < 1.01 * constants


@pytest.mark.parametrize("block", [16, 32, 128])
@pytest.mark.parametrize("exponent", [-149, -140, -126, -128, -127, -125, -104, 0, 110])
def test_one_row_of_any_magnitude(exponent, block):
    row = np.ldexp(RANDOM.uniform(-2, 2, SHALLOWEST + 16), exponent)
    assert is_right_on_cpu(row, Format(4, block, True), scale=2.0 ** -(exponent // 2))


@pytest.mark.parametrize("depth", [2, 3, 32])
def test_an_outlier_does_not_hide_its_neighbours(depth):
    for ratio in range(0, 40, 3):
        row = np.pad([2.0**ratio, *RANDOM.uniform(-2, 2, depth - 1)], (0, SHALLOWEST - depth))
        assert is_right_on_cpu(row, Format(zero_points=True))


@pytest.mark.parametrize("largest", [0x7F7F7E, 0x7F7F7F, 0x7F7F7F + 0.5, 0x7F7F80, 2**23 - 0.5])
def test_the_largest_digits_and_codes_do_not_saturate(largest):
    least_digits = -0x7E8080
    for others in (largest, least_digits):
        assert is_right_on_cpu([largest, *[others] * (SHALLOWEST - 1)], Format(4, 256, True), code=0xFF)


def test_inputs_that_all_round_the_same_way():
    row = np.pad([2**22, *[0.5] * 31], (0, SHALLOWEST - 32))
    assert is_right_on_cpu(row, Format(zero_points=True), code=0xFF)


@pytest.mark.parametrize("depth", [DEEPEST, DEEPEST + 16])
def test_the_deepest_row_of_digits(depth):
    assert is_right_on_cpu(RANDOM.integers(-1, 2, depth), Format(4, 16, True))
