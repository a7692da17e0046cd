"""A run that checks less than before does not pass, in the gate or in a comparison."""

import pytest
from records import part, result, saved

from opconform.reports.analysis.comparison import compare_runs
from opconform.reports.analysis.expectations import expectations
from opconform.reports.analysis.gate import judge
from opconform.reports.record.baseline import format_baseline, parse_baseline
from opconform.reports.record.record import read_record


def test_a_baseline_notices_a_lost_operator_or_feature():
    whole = part(result("neg/1"), result("neg/bf16"), result("cast/1"), features={"neg/bf16": ["bf16"]})
    rules = parse_baseline(format_baseline(expectations(judge([whole]))), "").rules
    less = part(result("neg/1"), baseline=rules)
    assert judge([less]).problems == ["the baseline expects board to have cast, which it lacks"]
    less.header.devices[0].ops.append("cast")
    assert judge([less]).exit_status == 0  # a narrower selection loses nothing
    less.header.devices[0].features = {"neg": []}
    assert judge([less]).problems == ["the baseline expects board to have neg with bf16, which it lacks"]


def test_a_device_that_the_run_should_have_had_fails_it():
    verdict = judge([part(result("neg/1"), unusable=["cpu"])])
    assert (verdict.exit_status, "cpu is not usable" in verdict.problems[0]) == (1, True)


def unfinished():
    made = part(result("neg/1"))
    made.end = None
    return made


def failing(wrong, kind="values"):
    return part(result("neg/1", "fail", wrong=wrong, kind=kind))


@pytest.mark.parametrize(
    ("old", "new", "exit_status"),
    [
        (unfinished(), part(result("neg/1")), 1),
        (part(result("neg/1", "error", kind="lost")), part(result("neg/1")), 1),
        (part(result("neg/1"), shard=(1, 2)), part(result("neg/1"), shard=(1, 2)), 1),
        (part(result("neg/1", "error", kind="case")), failing(1), 1),
        (failing(5), failing(6), 1),
        (failing(5), failing(1, "guard"), 1),
        (failing(5), failing(5), 0),
        (failing(5), failing(4), 0),
    ],
)
def test_compare_fails_on_a_gap_or_a_worse_failure(old, new, exit_status):
    assert compare_runs(judge([old]), judge([new]), 15).exit_status == exit_status


def test_a_path_that_is_not_unicode_is_recorded(tmp_path):
    saved(tmp_path, part(result("neg/1"), flags=["--plugin", "caf\udce9.py"]))
    assert read_record(tmp_path)[0].header.flags == ["--plugin", "caf?.py"]
