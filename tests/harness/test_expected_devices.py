"""Which devices a run must have."""

import pytest

from opconform.harness.run.expected_devices import missed, within_reach
from opconform.harness.run.request import DeviceOptions, DeviceRequest
from opconform.harness.workers.discovery import FoundDevice
from opconform.harness.workers.state import WorkerSpec
from opconform.reports.record.baseline import Baseline
from opconform.reports.record.record import Rule

BROKEN = [
    FoundDevice("cpu", WorkerSpec(), problem="no compiler"),
    FoundDevice("opencl:gpu", WorkerSpec(driver="gpu.so"), problem="nothing builds"),
    FoundDevice("opencl:stale.so", WorkerSpec(driver="stale.so"), problem="does not load", exists=False),
]


@pytest.mark.parametrize(
    ("selector", "pattern", "kept"),
    [
        ("opencl", "opencl:mali", True),
        ("opencl", "*:mali", True),
        ("opencl", "*present*", True),
        ("opencl", "cpu", False),
        ("opencl:present", "*:mali", False),
        ("cpu", "*:mali", False),
    ],
)
def test_naming_devices_drops_only_the_lines_about_others(selector, pattern, kept):
    request = DeviceRequest(DeviceOptions(devices=[selector]))
    found = [FoundDevice("cpu" if selector == "cpu" else "opencl:present", WorkerSpec())]
    assert bool(within_reach(Baseline([Rule("device", pattern)]), request, found).rules) == kept


@pytest.mark.parametrize(
    ("options", "rules", "names"),
    [
        (DeviceOptions(), [], ["cpu", "opencl:gpu"]),
        (DeviceOptions(), [Rule("device", "opencl:pocl")], []),
        (DeviceOptions(devices=["opencl"]), [], []),
        (DeviceOptions(devices=["opencl"], libraries=["gpu.so"]), [], ["opencl:gpu"]),
    ],
)
def test_an_unusable_device_is_missed_unless_the_user_chose_others(options, rules, names):
    assert missed(DeviceRequest(options), BROKEN, Baseline(rules)) == names
