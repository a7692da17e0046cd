"""results.csv, junit.xml, summary.md, the terminal and `load_run`."""

import csv
import io
import shlex
from xml.etree import ElementTree

import pandas as pd
import pytest
from markdown_it import MarkdownIt
from records import HOSTILE, hostile_part, part, result, saved
from rich.console import Console

from opconform.reference.errors import BadInput
from opconform.reports import load_run
from opconform.reports.analysis.gate import judge
from opconform.reports.record.record import Rule
from opconform.reports.render.terminal import print_verdict
from opconform.reports.render.text import printable, repro_command


@pytest.fixture
def every_status(tmp_path):
    outcomes = [
        result(f"neg/{s}", s, message=s) for s in ("pass", "skip", "fail", "crash", "timeout", "error")
    ]
    outcomes += [result("neg/xfail", "fail"), result("neg/xpass")]
    outcomes += [result("neg/flaky", "fail"), result("neg/flaky", attempt=2)]
    return saved(tmp_path, part(*outcomes, baseline=[Rule("fail", "board", "neg/x*")]))


def test_junit_gives_each_status_its_outcome_and_counts_them(every_status):
    root = ElementTree.parse(every_status / "junit.xml").getroot()
    outcomes = {test.get("name")[4:]: [child.tag for child in test] for test in root.iter("testcase")}
    assert outcomes == {
        "pass": [],
        "error": ["error"],
        **{status: ["skipped"] for status in ("skip", "xfail")},
        **{status: ["failure"] for status in ("fail", "crash", "timeout", "flaky", "xpass")},
    }
    (suite,) = root
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["9", "5", "1", "2"]
    assert [root.get(name) for name in ("tests", "failures", "errors")] == ["9", "5", "1"]
    assert suite[0].get("time") == "0.000002"


def test_load_run_has_the_rows_and_columns_of_the_csv(every_status):
    frame, written = load_run(str(every_status)), pd.read_csv(every_status / "results.csv")
    assert list(frame.columns) == list(written.columns)
    assert list(frame.status) == list(written.status) == [case[4:] for case in frame.case]
    assert frame.gbps[0] == written.gbps[0] == 4
    assert frame.ceiling_fraction.dtype == float
    assert frame.equals(load_run(every_status / "run.jsonl"))


def test_load_run_names_a_missing_record(tmp_path):
    with pytest.raises(BadInput, match=r"run\.jsonl"):
        load_run(tmp_path)


def test_hostile_text_stays_text_in_junit(tmp_path):
    root = ElementTree.parse(saved(tmp_path, hostile_part()) / "junit.xml").getroot()
    assert {element.tag for element in root.iter()} == {
        "testsuites",
        "testsuite",
        "testcase",
        "failure",
        "skipped",
    }
    assert root[0].get("name") == root.find(".//failure").get("message") == printable(HOSTILE)


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(
    "text", ["=1+1", "+1+1", "-1+1", "@SUM(1)", " \t=1", "\r=1", "a;=1", "a\n=1", HOSTILE]
)
def test_no_cell_of_the_csv_is_a_formula(tmp_path, text, delimiter):
    saved(tmp_path, part(result("neg/1", "fail", device=text, message=text, host=text, kind=text)))
    with (tmp_path / "results.csv").open(newline="", encoding="utf-8") as file:
        cells = [cell for row in csv.reader(file, delimiter=delimiter) for cell in row]
    assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]
    assert load_run(tmp_path).message[0] == text


def test_hostile_text_is_only_ever_code_in_the_summary(tmp_path):
    text = (saved(tmp_path, hostile_part()) / "summary.md").read_text("utf-8")
    blocks = MarkdownIt("commonmark").enable("table").parse(text)
    tokens = [token for block in blocks for token in block.children or [block]]
    assert {token.type for token in tokens if "injected" in token.content} == {"code_inline", "code_block"}
    assert "\x1b" not in text


def test_the_summary_fits_a_comment(tmp_path):
    failures = [
        result(f"op{op}/1", "fail", f"board{device}", message="long " * 80)
        for op in range(34)
        for device in range(200)
    ]
    text = (saved(tmp_path, part(*failures)) / "summary.md").read_text("utf-8")
    assert text.startswith("## ❌ opconform FAILED: 6,800 fail")
    assert len(text) < 65_536


def test_hostile_text_does_not_steer_the_terminal(tmp_path):
    screen = io.StringIO()
    print_verdict(Console(file=screen, width=1000), judge([hostile_part()]), tmp_path)
    assert not set(screen.getvalue()) & set("\x00\x07\x1b\r\x9b\u202e")
    assert "[bold]" in screen.getvalue()


def test_hostile_text_is_one_word_of_the_repro_command(tmp_path):
    verdict = judge([hostile_part()])
    words = shlex.split(repro_command(verdict, tmp_path, verdict.failures[0].result))
    assert words[words.index("-d") + 1] == HOSTILE


def test_an_empty_shard_has_every_report(tmp_path):
    saved(tmp_path, part(shard=(2, 2), devices=part(result("neg/1")).header.devices))
    assert load_run(tmp_path).empty
    assert all(
        "PASSED: no cases" in (tmp_path / name).read_text("utf-8") for name in ("report.html", "summary.md")
    )


def test_many_devices_get_a_row_each_in_the_terminal(tmp_path):
    screen = io.StringIO()
    parts = [part(result("neg/1", device=f"board{number}")) for number in range(20)]
    print_verdict(Console(file=screen, width=80), judge(parts), tmp_path)
    assert ["board19", "1", "pass"] in [line.split() for line in screen.getvalue().splitlines()]
