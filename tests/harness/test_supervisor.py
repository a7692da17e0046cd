"""When an operator is stopped."""

from msgspec import structs

from opconform.harness.workers.supervisor import DeviceHealth
from opconform.reports.record.baseline import Baseline
from opconform.reports.record.record import Result
from opconform.suites import matrix

OLD = next(iter(matrix("neg", ["f32"], [(3,)])))
LATER = structs.replace(OLD, revision=2)


def after_three_hangs(case, baseline):
    health = DeviceHealth(baseline)
    for _ in range(3):
        health.observe(case, Result(device="board", case=case.id, status="timeout"), expected=False)
    return bool(health.reason_to_skip("board", OLD)), bool(health.reason_to_skip("board", LATER))


def test_cases_newer_than_the_baseline_stop_only_each_other():
    assert after_three_hangs(LATER, Baseline(revision=1)) == (False, True)
    assert after_three_hangs(LATER, Baseline(revision=2)) == (True, True)
    assert after_three_hangs(LATER, Baseline()) == (True, True)
