"""The HTML pages, as a browser shows them."""

import json
import os
import random
import re
import shutil
import subprocess
import tempfile
from urllib.parse import unquote

import pytest
from records import HOSTILE, RATES, hostile_part, part, result, saved

from opconform.reports.analysis.comparison import Change, Comparison, Timing
from opconform.reports.analysis.gate import judge
from opconform.reports.record.record import Ceilings, Note
from opconform.reports.render.comparison_page import write_comparison_page
from opconform.reports.render.folder import write_reports
from opconform.reports.render.text import printable

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    " --disable-component-update --disable-sync --virtual-time-budget=60000 --dump-dom"
)
# The page is loaded into a frame, which can be as narrow as a phone, and can be denied scripts.
PROBE = """<!doctype html><meta charset="utf-8"><body><script>
const frame = Object.assign(document.createElement("iframe"), %(frame)s);
frame.onload = async () => {
  const all = (selector) => [...frame.contentDocument.querySelectorAll(selector)];
  const texts = (selector) => all(selector).map((element) => element.innerText.trim());
  const set = (selector, value, event) => {
    Object.assign(all(selector)[0], { value }).dispatchEvent(new Event(event));
  };
  while (frame.sandbox.contains("allow-scripts") && texts(".pager output").includes("")) {
    await new Promise((resume) => setTimeout(resume, 10));
  }
  let answer;
  try { answer = (() => { %(body)s })(); } catch (error) { answer = String(error); }
  document.body.textContent = `ANSWER:${encodeURIComponent(JSON.stringify(answer))}:`;
};
document.body.append(frame);
</script>"""


def probe(page, body, width=1280, scripts=True):
    """What `body`, a function's body in JavaScript, returns once the page is ready."""
    chromium = shutil.which("chromium") or pytest.skip("chromium is not on the PATH")
    sandbox = "allow-same-origin" + " allow-scripts" * scripts
    frame = {"sandbox": sandbox, "width": width, "height": 800, "srcdoc": page.read_text("utf-8")}
    holder = page.with_name("probe.html")
    holder.write_text(PROBE % {"frame": json.dumps(frame).replace("<", r"\u003c"), "body": body})
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        flags = [*FLAGS.split(), f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]
        done = subprocess.run(
            [chromium, *flags, holder.as_uri()], capture_output=True, text=True, timeout=180
        )
    return json.loads(unquote(re.search("<body>ANSWER:(.*):", done.stdout)[1]))


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    def timed(device, case, time_us, **fields):
        return result(case, device=device, time_us=time_us, samples_us=(time_us,) * 3, **fields)

    results = [
        timed(device, f"div/{n}", n * slowness, work=(n * 800, n * 400, n * 100), range_used=n / 240)
        for device, slowness in (("board", 1.0), ("peer", 4.0))
        for n in range(1, 61)
    ]
    wrong = {
        "examples": ("output[3]: got 7, accepted 8",),
        "picture": ("0009",),
        "definition": {"op": "cast"},
    }
    results += [
        timed("board", "cast/f32-u8", 1.0, dtypes=("f32", "u8")),
        result("cast/f16-u8", "fail", dtypes=("f16", "u8"), message="1 of 4 is wrong", host="lab-2", **wrong),
        result("cast/invalid", dtypes=("s8", "s8"), invalid=True, time_us=None),
        *(
            result(f"cast/{n}", "skip", "peer", message="no casts yet")
            for n in ("f32-u8", "f16-u8", "invalid")
        ),
    ]
    run = part(*results, command="bench", allowances=["flush_subnormals"])
    run.ceilings.append(Ceilings(device="board", rates=RATES))
    run.notes.append(Note(device="board", text="the compiler's log:\nline 3: warning"))
    return saved(tmp_path_factory.mktemp("run"), run) / "report.html"


def test_all_but_charts_and_the_long_table_can_be_read_without_scripts(page):
    selectors = ["h1", "#devices", "#matrix td", "#failures", "#notes", "#skip", "#accuracy td", "#speed td"]
    selectors += [
        "#types details[open] .scroll:last-child :is(td[class], tr:has(td[class]) th)",
        ".picture path",
    ]
    body = f"return {selectors}.map((s) => all(s).map((e) => e.textContent.trim().replace(/\\s+/g, ' ')))"
    verdict, devices, matrix, failures, notes, skips, ranges, speed, casts, picture = probe(
        page, body, scripts=False
    )
    assert verdict == ["✕ FAILED"]
    assert all(fact in devices[0] for fact in ("a test board", "driver r42", "flush_subnormals"))
    assert matrix == ["✓ 2 ✕ 1 fail", "⊘ 3 skip", "✓ 60", "✓ 60"]
    assert all(words in failures[0] for words in ("got 7, accepted 8", "ran on lab-2", "opconform repro"))
    assert len(picture) == 1
    assert "line 3: warning" in notes[0]
    assert "no casts yet" in skips[0]
    assert ranges == ["25%", "25%"]
    assert {"4.00×", "0.25×"} < set(speed)  # noqa: RUF001
    assert casts == ["f16", "✕", "f32", "✓"]


def test_results_sort_filter_and_are_charted(page):
    body = """
        const cases = () => texts("#results td.id"), seen = { count: texts(".pager output") };
        all("#results button[name=time_us]")[0].click();
        seen.slowest = texts("#results tbody tr:first-child td").slice(0, 4);
        all(".pager button")[1].click();
        seen.second = texts(".pager output");
        set("#results input", "BOARD div/*7", "input");
        seen.found = cases();
        all("#matrix .fail")[0].click();
        seen.failed = cases();
        seen.charts = all("[data-charts=board] .plot").map((plot) => [
          plot.querySelectorAll(".roof[d*=H]").length,
          /M\\d/.test(plot.querySelector(".dots:not(.faint)").outerHTML),
        ]);
        seen.broken = all(".plot").some((plot) => /NaN|Infinity/.test(plot.outerHTML));
        return seen;
    """
    assert probe(page, body) == {
        "count": ["1 to 50 of 126"],
        "slowest": ["peer", "div/60", "✓ pass", "240 µs"],
        "second": ["51 to 100 of 126"],
        "found": [f"div/{n}" for n in (57, 47, 37, 27, 17, 7)],
        "failed": ["cast/f16-u8"],
        "charts": [[2, True], [2, True]],
        "broken": False,
    }


def test_the_page_fits_a_phone_and_refers_to_nothing_outside(page):
    body = """return [
        all("html")[0].scrollWidth <= 360,
        all("[src], [href]:not([href^='#'], [href^='data:'])").length,
        all("[href^='#']").filter((link) => !all(link.getAttribute("href")).length).length,
    ]"""
    assert probe(page, body, width=360) == [True, 0, 0]


def test_hostile_text_stays_text(tmp_path):
    body = """return [
        all(".injected").length,
        ...[".devices h3", ".message", "#results td"].map((s) => all(s)[0].textContent)
    ]"""
    assert probe(saved(tmp_path, hostile_part()) / "report.html", body) == [0, *[printable(HOSTILE)] * 3]


def test_a_comparison_lists_what_got_worse(tmp_path):
    changes = [
        Change("board", "neg/mended", "fail", "pass", "", False),
        Change(HOSTILE, "neg/broken", "pass", "missing", HOSTILE, True),
    ]
    timings = [Timing("board", "neg/same", 8, 8, 1, "same"), Timing("board", "neg/slow", 10, 40, 4, "slower")]
    write_comparison_page(Comparison(5, [HOSTILE], [HOSTILE], changes, timings), tmp_path / "page.html")
    selectors = ["h1", ".injected", "#regressions code", "#slower .worse", "#trends td.n", "td.id"]
    assert probe(tmp_path / "page.html", f"return {selectors}.map(texts)") == [
        ["✕\nFAILED"],
        [],
        ["neg/broken"],
        ["+300.0%"],
        ["+100.0%", "1", "", "1", ""],
        ["neg/broken", "neg/mended", "neg/slow", "neg/same"],
    ]


@pytest.mark.slow
def test_a_hundred_thousand_results_take_under_10_mb_and_are_all_there(tmp_path):
    """Half fail, each in its own words, and no two have a figure in common."""
    chance, picture = random.Random(1), ("1234567890123456" * 3,) * 12

    def outcome(n):
        case = f"op{n % 34}/f32/{n}x{chance.getrandbits(20)}/axes=0,3/padded/exact"
        if n // 34 % 2:
            return result(case, time_us=chance.uniform(1, 1e4), work=(n, n, n), range_used=chance.random())
        message = f"values: {chance.getrandbits(20)} of {n} elements are wrong, by up to {chance.random()}"
        return result(
            case, "fail", kind=f"kind{n % 9}", message=message, examples=(message,) * 5, picture=picture
        )

    write_reports(judge([part(*map(outcome, range(100_000)))]), tmp_path)
    page = tmp_path / "report.html"
    assert page.stat().st_size < 10_000_000
    assert probe(page, "return texts('.pager output')") == ["1 to 50 of 100,000"]
