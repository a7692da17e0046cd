"""LiteRT's reference kernels, which share nothing with our references, give the very codes of a rule."""

from contextlib import suppress

import numpy as np
import pytest

from opconform.harness.run.kept_cases import kept_cases
from opconform.impl import Unsupported, open_device
from opconform.reference import Conventions
from opconform.reference.operator import expect
from opconform.reference.operators import find
from opconform.suites.data import input_values

pytest.importorskip("ai_edge_litert")

# The rule that LiteRT follows, and a near one that it does not.
RULES = {
    **dict.fromkeys(("conv2d", "depthwise_conv2d"), ("two_step", "two_step_half_up")),
    "fully_connected": ("f64_half_away", "two_step"),
    **dict.fromkeys(("add", "sub", "average_pool2d"), ("two_step", "f32")),
    "max_pool2d": ("two_step", None),  # it keeps its quantization, and so never rounds
}


def runs(op, every):
    """The problem, the inputs and LiteRT's codes, for the standard suite's cases that it takes."""
    device = open_device("litert:reference", threads=1)
    cases = [
        case for case in kept_cases("standard", [op]) if case.name.startswith("qasymm8") and not case.invalid
    ]
    for case in cases[::every]:
        problem, _ = case.resolve()
        if sum(tensor.size for tensor in problem.tensors.values()) > 150_000:
            continue
        x = input_values(case, problem, 1)
        with suppress(Unsupported):
            yield problem, x, device.configure(problem)(**x)["output"]


@pytest.mark.parametrize("every", [7, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("op", RULES)
def test_every_code_is_the_same(op, every):
    rule, near_rule = RULES[op]
    compared, tells_apart = 0, False
    for problem, x, codes in runs(op, every):
        wanted = expect(find(op), problem, x, Conventions(requantize=rule))["output"]
        specified = ~np.broadcast_to(False if wanted.unspecified is None else wanted.unspecified, codes.shape)
        assert np.array_equal(wanted.low, wanted.high), problem
        assert np.array_equal(codes[specified], wanted.low[specified]), problem
        compared += specified.sum()
        if near_rule and not tells_apart:
            other = expect(find(op), problem, x, Conventions(requantize=near_rule))["output"]
            tells_apart = not other.accepts(codes).all()
    assert compared > 10_000
    assert tells_apart or not near_rule
