"""A stronger suite does not fail a run that has an older baseline."""

import io
from xml.etree import ElementTree

import pytest
from records import part, result, saved
from rich.console import Console

from opconform.reference.errors import BadInput
from opconform.reports import load_run
from opconform.reports.analysis.comparison import compare_runs
from opconform.reports.analysis.expectations import expectations
from opconform.reports.analysis.gate import judge
from opconform.reports.record.baseline import format_baseline, parse_baseline
from opconform.reports.record.merge import merge
from opconform.reports.record.record import read_record
from opconform.reports.render.terminal import print_verdict


def run(*results, baseline="device board", **header):
    if baseline is not None:
        parsed = parse_baseline(baseline, "baseline.txt")
        header |= {"baseline": parsed.rules, "baseline_revision": parsed.revision}
    return part(result("neg/old"), *results, revision=2, **header)


def later(status, case="neg/later", **fields):
    return result(case, status, revision=2, **fields)


def status(*parts):
    return judge(parts).exit_status


@pytest.mark.parametrize("outcome", ["fail", "crash", "timeout", "error", "skip"])
def test_a_later_result_gates_only_once_the_baseline_has_its_revision(outcome):
    assert status(run(later(outcome))) == 0
    assert status(run(later(outcome), baseline="suite 2\ndevice board")) == 1
    assert status(run(result("neg/older", outcome))) == 1


def test_an_empty_baseline_is_of_revision_1_and_without_one_everything_gates():
    assert status(run(later("fail"), baseline="")) == 0
    assert status(run(later("fail"), baseline=None)) == 1


def test_an_old_pattern_makes_no_later_case_an_xpass():
    verdict = judge([run(result("cast/1", "fail"), later("pass", "cast/2"), baseline="fail board cast/*")])
    assert verdict.summary == "PASSED: 2 pass, 1 xfail"


def test_a_later_case_that_was_never_run_gates():
    assert status(run(cases=["neg/old", "neg/later"])) == 1
    assert status(run(later("error", kind="lost"))) == 1


def test_a_later_crash_is_not_a_valid_case():
    assert status(part(result("neg/old", "skip"), later("crash"), baseline_revision=1)) == 2


@pytest.mark.parametrize(
    ("allowances", "lines", "exit_status"),
    [
        (["sigmoid:loose"], "", 0),
        (["sigmoid:loose"], "suite 2", 1),
        (["neg:loose"], "", 1),
        (["loose"], "", 1),
        (["neg:loose"], "allow board loose", 0),  # it was common to all operators when that was written
    ],
)
def test_allowances_of_a_later_operator_do_not_gate(allowances, lines, exit_status):
    made = run(later("pass", "sigmoid/1"), baseline=f"device board\n{lines}", allowances=allowances)
    made.header.devices[0].revisions = {"sigmoid": 2}
    assert status(made) == exit_status


def test_each_merged_run_keeps_the_revision_of_its_own_baseline():
    other = part(later("fail", "cast/1", device="other"), revision=2)
    verdict = judge(merge([run(later("fail")), other]), whole=True)
    assert verdict.summary == "FAILED: 1 pass, 1 ungated, 1 fail"


def test_a_baseline_written_again_expects_the_later_failures_and_gates_the_rest():
    text = format_baseline(expectations(judge([run(later("fail"), later("pass", "neg/fine"))])))
    assert parse_baseline(text, "").revision == 2
    assert status(run(later("fail"), later("pass", "neg/fine"), baseline=text)) == 0
    assert status(run(later("fail"), later("fail", "neg/fine"), baseline=text)) == 1


@pytest.mark.parametrize("line", ["suite", "suite 0", "suite two", "suite 1 2"])
def test_a_wrong_revision_is_refused(line):
    with pytest.raises(BadInput, match="line 1: expected: suite REVISION"):
        parse_baseline(line, "baseline.txt")


def test_every_report_shows_the_failure_and_how_to_make_it_gate(tmp_path):
    made = run(later("crash", message="it died of SIGSEGV"))
    saved(tmp_path, made)
    screen = io.StringIO()
    print_verdict(Console(file=screen, width=1000), judge([made]), tmp_path)
    files = [(tmp_path / name).read_text("utf-8") for name in ("summary.md", "report.html", "junit.xml")]
    for text in (screen.getvalue(), *files):
        assert all(words in text for words in ("neg/later", "SIGSEGV", "not gate", "opconform baseline"))
    suites = ElementTree.parse(tmp_path / "junit.xml").getroot()
    assert (suites.get("failures"), suites.get("errors"), suites[0].get("skipped")) == ("0", "0", "1")
    row = load_run(tmp_path).iloc[1]
    assert (row.status, row.revision, row.gates) == ("crash", 2, False)
    assert "until the baseline is written again" in row.message


def test_compare_does_not_blame_a_device_for_a_stronger_suite():
    def compared(old, new):
        comparison = compare_runs(judge([old]), judge([new]), 15)
        return comparison.exit_status, len(comparison.changes)

    assert compared(part(result("neg/old")), run(later("fail"), baseline=None)) == (0, 1)
    assert compared(run(later("pass")), run(later("fail"))) == (1, 1)


def test_a_later_format_is_refused_wherever_it_is_in_a_merged_record(tmp_path):
    saved(tmp_path, run(), part(result("cast/1"), format=3))
    with pytest.raises(BadInput, match="format 3 needs a newer opconform"):
        read_record(tmp_path)
