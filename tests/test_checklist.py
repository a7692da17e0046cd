"""Everything that a built-in operator must have. A failure lists what is missing."""

import importlib

import pytest

from opconform.harness.check.check import check_case
from opconform.harness.check.context import Context
from opconform.harness.run.kept_cases import kept_cases
from opconform.harness.selftest.faults import faults
from opconform.harness.selftest.kernels.operators import KERNELS
from opconform.impl import open_device
from opconform.impl.lowering import LOWERINGS
from opconform.reference.features import optional_features
from opconform.reference.operator import FAMILIES
from opconform.reference.operators import BUILT_IN
from opconform.suites.catalogue import CATALOGUE, built_in
from opconform.suites.factors import SPACES

BY_FAMILY = (
    "reference.operators",
    "suites.matrices",
    "suites.factors",
    "impl.lowering.ops",
    "harness.selftest.kernels",
    "harness.selftest.faults",
)


@pytest.fixture(scope="module")
def devices(pocl):
    return open_device("cpu"), open_device(pocl)


def of_declaration(operator):
    yield "a docstring", type(operator).__doc__
    yield "a place in its family's module", type(operator).__module__.endswith(f".{operator.family}")


def of_cases(operator):
    standard = kept_cases("standard", [operator.name])
    valid = [case for case in standard if not case.invalid]
    tensors = [(operator.declared_name(name), t) for case in valid for name, t in case.inputs.items()]
    yield "large benchmarks", any("/large/" in case.id for case in built_in("bench", [operator.name]))
    yield "invalid cases", len(valid) < len(standard)
    yield "padded cases", any(tensor.row_padding for _, tensor in tensors)
    yield "empty cases", any(0 in tensor.shape for _, tensor in tensors)
    used = {(name, tensor.dtype) for name, tensor in tensors}
    for name, dtypes in operator.inputs.items():
        yield from ((f"cases with {dtype} {name}", (name, dtype) in used) for dtype in dtypes)
    features = {feature for case in valid for feature in case.features()}
    yield from ((f"cases with {feature}", feature in features) for feature in optional_features(operator))


def of_kernels(op, cpu, opencl):
    """The gates run every case on both; one is enough to show that the kernels are there."""
    case = next(case for case in built_in("smoke", [op]) if not case.invalid)
    result = check_case(Context(cpu, 1, 1 << 30), case)
    yield f"a right kernel on cpu: {result.message}", result.status == "pass"
    yield "an OpenCL kernel that builds", opencl.configure(case.resolve()[0]).variants


def checklist(op, devices):
    operator = BUILT_IN[op]
    yield from of_declaration(operator)
    yield "a suite in suites/matrices", op in CATALOGUE
    yield "factors in suites/factors", op in SPACES
    yield "a formula or a lowering in impl/lowering/ops", op in LOWERINGS
    yield "a numpy kernel in harness/selftest/kernels", op in KERNELS
    if op in CATALOGUE and op in SPACES:
        yield from of_cases(operator)
        yield from of_kernels(op, *devices) if op in LOWERINGS else ()
    if op in KERNELS:
        yield "planted faults", faults(op)


def missing(op, devices):
    return [what for what, present in checklist(op, devices) if not present]


@pytest.mark.parametrize("op", BUILT_IN)
def test_operator_lacks_nothing(op, devices):
    assert missing(op, devices) == []


def test_an_operator_without_a_kernel_is_found_out(devices, monkeypatch):
    monkeypatch.setitem(LOWERINGS, "abs", lambda program: None)
    without_kernel, without_opencl = missing("abs", devices)
    assert without_kernel.startswith("a right kernel on cpu: unwritten")
    assert without_opencl == "an OpenCL kernel that builds"
    monkeypatch.delitem(LOWERINGS, "abs")
    assert missing("abs", devices) == ["a formula or a lowering in impl/lowering/ops"]


@pytest.mark.parametrize("package", BY_FAMILY)
def test_every_family_has_a_module(package):
    for family in FAMILIES:
        importlib.import_module(f"opconform.{package}.{family}")
