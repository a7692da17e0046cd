"""What a program must keep to, for its steps to run out of order or only once."""

import numpy as np
import pytest

from opconform.impl.lowering import lower
from opconform.impl.lowering.ir.program import Abilities
from opconform.impl.opencl.copies import in_launches
from opconform.reference.operators import OPERATORS
from opconform.suites.catalogue import built_in

GPU = Abilities(132 * 2048, gpu=True)


@pytest.fixture(scope="module")
def programs():
    resolved = {case.id: case.resolve() for case in built_in("smoke", OPERATORS)}
    return {name: lower(problem, GPU) for name, (problem, broken_rule) in resolved.items() if not broken_rule}


def addresses(view):
    return view.offset + np.array(view.strides, int) @ np.indices(view.shape).reshape(view.rank, view.size)


def test_copies_that_share_a_launch_write_different_elements(programs):
    joined = [
        (name, steps)
        for name, program in programs.items()
        for steps in in_launches(program.steps, program.problem.outputs)
        if len(steps) > 1
    ]
    assert joined
    for name, steps in joined:
        written = [(step.output.buffer, at) for step in steps for at in addresses(step.output)]
        assert len(set(written)) == len(written), name


def test_steps_that_run_once_read_only_constants(programs):
    packing = [
        (name, program, step)
        for name, program in programs.items()
        for step in program.steps
        if step.output.buffer in program.packed_buffers
    ]
    assert packing
    for name, program, step in packing:
        read = {view.buffer for operand, view in step.operands.items() if operand not in step.other_outputs}
        assert all(buffer in program.constants or program.is_constant(buffer) for buffer in read), name
