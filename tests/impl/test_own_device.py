"""A device can be written from public names alone."""

import numpy as np
import pytest

from opconform.harness.check.check import check_case
from opconform.harness.check.context import Context
from opconform.impl import Buffer, Device, HostDevice, Kernel, Launch, Needs, Probe, Unsupported, timed
from opconform.reference import Conventions, Tensor, describe
from opconform.suites import matrix


class ArrayBuffer(Buffer):
    def __init__(self, image, origin):
        self.whole = image.copy()
        self.bytes = self.whole[origin:]
        self.size = self.bytes.size

    def read(self):
        return self.whole


class Negate(Kernel):
    """Overwrites two elements past the end of each row."""

    def bind(self, buffers, **options):
        source, target = (self.problem[name].view(buffers[name].bytes) for name in ("input", "output"))
        widened = np.lib.stride_tricks.as_strided(target, (len(target), target.shape[1] + 2))

        def negate():
            widened[...] = 0
            np.negative(source, out=target)

        return Launch(timed(negate))


class Mine(Device):
    name = description = "mine"
    details = {}

    def __init__(self, **own):
        self.own = own

    def operators(self):
        return ["neg"]

    def allocate(self, image, origin=0, fenced=False):
        return ArrayBuffer(image, origin)

    def configure(self, problem):
        self.validate(problem)
        if problem["input"].rank != 2:
            raise Unsupported("only matrices")
        return Negate(self, problem, **self.own)

    def probes(self):
        return [Probe("latency", 1, timed(lambda: None))]


class MineOnHost(HostDevice, Mine):
    def needs(self, problem):
        return Needs(border=2)

    def conventions(self, op):
        return Conventions(flush_subnormals=True)


def statuses(device):
    context = Context(device, seed=1, max_memory=1 << 28)
    return [check_case(context, case).status for case in matrix("neg", ["f32"], [(3, 5), (5,)])]


def test_the_harness_meets_the_needs_of_a_kernel_or_else_of_its_device():
    assert statuses(Mine()) == ["fail", "skip"]
    assert statuses(Mine(needs=Needs(border=2))) == ["pass", "skip"]
    assert statuses(MineOnHost()) == ["pass", "skip"]


def test_a_kernels_own_conventions_replace_those_of_its_device():
    problem = describe("neg", input=Tensor("f32", (3, 5)))
    assert MineOnHost().configure(problem).conventions.flush_subnormals
    assert not MineOnHost(conventions=Conventions()).configure(problem).conventions.flush_subnormals
    assert MineOnHost().allowances("neg") == ["flush_subnormals"]


@pytest.mark.parametrize("device", [Mine(needs=Needs(border=2)), MineOnHost()])
def test_a_kernel_with_needs_can_be_called_with_arrays(device):
    values = np.arange(15, dtype="f4").reshape(3, 5)
    kernel = device.configure(describe("neg", input=Tensor("f32", (3, 5))))
    assert kernel.problem["output"].row_padding == 2
    assert np.array_equal(kernel(input=values)["output"], -values)
