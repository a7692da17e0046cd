"""Tuning belongs to one device and one state of the kernel sources."""

import sys
from pathlib import Path

import pytest

from opconform.impl.opencl import tuning
from opconform.impl.opencl.device import OpenCLDevice
from opconform.impl.sources import kernel_sources

CHOICES = {"map-neg-f32-f32": tuning.Choice(64, 4, 1)}


def test_only_stale_entries_of_this_device_get_a_note(pocl, tmp_path):
    path = tmp_path / "tuning.json"

    def reopened_with(key):
        tuning.save(path, key, CHOICES)
        return OpenCLDevice(pocl, tuning_file=str(path))

    device = reopened_with(tuning.key("another device", "1.0", "", "0123"))
    assert not device.choices and not device.notes
    device = reopened_with(device.tuning_key.replace(device.details["kernels"], "0123"))
    assert not device.choices
    assert device.notes == [f"the tuning in {path} is unused: it was made for other kernel sources"]
    device = reopened_with(device.tuning_key)
    assert device.choices == CHOICES and not device.notes


@pytest.mark.parametrize("backend", ["neon", "opencl"])
def test_the_kernel_hash_covers_the_dtypes_the_formulas_and_the_backend(backend):
    hashed = set(kernel_sources(backend))
    for module in ("reference.dtypes", "impl.lowering.ops.elementwise", "impl.lowering.ir.encodings"):
        assert Path(sys.modules[f"opconform.{module}"].__file__) in hashed
    folder = Path(tuning.__file__).parents[1] / backend
    assert {*folder.rglob("*.py"), *folder.rglob("*.cl")} <= hashed
