"""The HTML pages, as a browser shows them."""

import random
import shutil
import subprocess

import pytest
from browser import Browser
from records import HOSTILE, RATES, hostile_part, model, node, part, result, sampled, saved

from opconform.reports.analysis.comparison import compare_runs
from opconform.reports.analysis.gate import judge
from opconform.reports.record.record import Ceilings, Note, Rule
from opconform.reports.render.comparison_page import write_comparison_page
from opconform.reports.render.folder import write_reports
from opconform.reports.render.text import printable

pytestmark = pytest.mark.system
LONG = "a long message, " * 100 + "and its end"
# The elements that are cut off, or that only scrolling sideways would show.
CUT_OFF = (
    """all("html, .scroll, pre").filter((e) => e.scrollWidth > e.clientWidth + 1).map((e) => e.innerText)"""
)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    chromium = shutil.which("chromium") or pytest.skip("chromium is not on the PATH")
    running = Browser(chromium, tmp_path_factory.mktemp("profile"))
    yield running
    running.close()


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    def timed(device, case, time_us, **fields):
        return result(case, device=device, time_us=time_us, samples_us=(time_us,) * 8, **fields)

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


def test_all_but_charts_and_the_long_table_can_be_read_without_scripts(browser, page):
    selectors = ["h1", "#devices", "#matrix td", "#failures", "#notes", "#skip", "#accuracy td", "#speed td"]
    selectors += [
        "#types details[open] .scroll:last-child :is(td.pass, td.fail, tr:has(td.pass, td.fail) th)",
        ".picture path",
    ]
    body = f"return {selectors}.map((s) => all(s).map((e) => e.textContent.trim().replace(/\\s+/g, ' ')))"
    verdict, devices, matrix, failures, notes, skips, ranges, speed, casts, picture = browser.open(
        page, scripts=False
    ).run(body)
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


def test_results_sort_filter_and_are_charted(browser, page):
    body = """
        const cases = () => all("#results td.id").map((cell) => cell.firstChild.data);
        const seen = { count: texts(".pager output") };
        all("#results button[name=time_us]")[0].click();
        seen.slowest = texts("#results tbody tr:first-child td").slice(0, 4);
        all(".pager button")[1].click();
        seen.second = texts(".pager output");
        set("#results input", "BOARD div/*7");
        seen.found = cases();
        await followLink(all("#matrix a.fail")[0]);
        seen.failed = cases();
        seen.charts = all("[data-charts=board] .plot").map((plot) => [
          plot.querySelectorAll(".roof[d*=H]").length,
          /M\\d/.test(plot.querySelector(".dots:not(.faint)").outerHTML),
        ]);
        seen.broken = all(".plot").some((plot) => /NaN|Infinity/.test(plot.outerHTML));
        return seen;
    """
    assert browser.open(page).run(body) == {
        "count": ["1 to 50 of 126"],
        "slowest": ["✓ pass", "peer", "div/60", "240 µs"],
        "second": ["51 to 100 of 126"],
        "found": [f"div/{n}" for n in (57, 47, 37, 27, 17, 7)],
        "failed": ["cast/f16-u8"],
        "charts": [[2, True], [2, True]],
        "broken": False,
    }


@pytest.fixture(scope="module")
def failing(tmp_path_factory):
    """Five groups of failures, of which the first has thirty."""

    def failure(case, **fields):
        wide = f"output[3]: input {'0.123456789, ' * 20}got 7, accepted {case}"
        return result(
            case, "fail", message=LONG, examples=(wide,), picture=("09",), definition={"op": 1}, **fields
        )

    results = [failure(f"neg/{n}", shape=(n,)) for n in range(30)]
    results += [failure(f"{op}/1") for op in ("abs", "cos", "exp", "sin", "log")]
    results += [result(f"{op}/f16", "skip", message=LONG, dtypes=("f16",)) for op in ("abs", "cos")]
    results += [result("fully_connected_hybrid/1", device=f"opencl:a-long-name-{n}") for n in range(3)]
    run = part(
        *results,
        baseline=[Rule("fail", "board", "log/1")],
        chosen="--suite smoke -k '*'",
        dtypes={"neg": ("f32", "f16")},
    )
    return saved(tmp_path_factory.mktemp("failing"), run) / "report.html"


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    nodes = [
        node("stem", "conv2d/stem", multiply_adds=300, kind="CONV_2D", inputs=["f32[1,9,9,3]"]),
        node("odd", reason="no operator matches it", multiply_adds=100),
        *(node(name, f"neg/{name}") for name in ("early", "late")),
    ]
    wrong = {"message": "one channel is wrong", "examples": ("output[3]: got 7, accepted 8",)}
    results = [result(f"neg/{name}", "fail", **wrong) for name in ("late", "early")]
    results += [sampled("conv2d/stem", 30.0, range_used=0.25), sampled("neg/early", 2.0, "npu")]
    results.append(result("neg/late", "skip", "npu", message="too late"))
    run = part(*results, command="bench", models=[model(*nodes, inputs="random")])
    run.ceilings.append(Ceilings(device="board", rates=RATES))
    return saved(tmp_path_factory.mktemp("graph"), run) / "report.html"


@pytest.fixture(scope="module")
def race(tmp_path_factory):
    results = [sampled("neg/won", 1.0), sampled("neg/won", 400.0, "peer", waited=0.5)]
    results += [sampled("abs/level", 100.0), sampled("abs/level", 98.0, "peer")]
    return saved(tmp_path_factory.mktemp("race"), part(*results, command="bench")) / "report.html"


def compared(folder, old, new):
    runs = [(folder / "before", judge([old])), (folder / "after", judge([new]))]
    write_comparison_page(compare_runs(runs[0][1], runs[1][1], 5), runs, folder / "page.html")
    return folder / "page.html"


@pytest.fixture(scope="module")
def comparison(tmp_path_factory):
    def run(mended, broken, slow_us, **header):
        timed = [sampled("neg/slow", slow_us), result("neg/noisy", time_us=10.0, samples_us=(10.0,))]
        outcomes = [result("abs/mended", mended), result("abs/broken", broken, message=LONG)]
        return part(*timed, *outcomes, models=[model(node("a", "neg/slow"), node("b", "neg/slow"))], **header)

    old, new = run("fail", "pass", 10.0, host="lab-0"), run("pass", "fail", 40.0, chosen="--op neg")
    return compared(tmp_path_factory.mktemp("comparison"), old, new)


def test_the_address_keeps_filters_order_and_page(browser, page):
    view = """[...texts("#results :is(output, tbody, [aria-sort])"),
        ...all("#results .filters *").map((e) => e.value)]"""
    fragment, left = browser.open(page).run(f"""
        set("#results input", "div/?");
        set("#results select[name=device]", "peer");
        all("#results button[name=time_us]")[0].click();
        all(".pager button")[1].click();
        await followLink(all("nav a[href='#record']")[0]);
        return [location.hash, {view}];
    """)
    assert "51 to 60 of 60" in left
    assert browser.open(page, fragment).run(f"return {view}") == left


def test_going_back_undoes_a_link_that_filtered(browser, page):
    assert browser.open(page).run("""
        await followLink(all("#matrix a.skip")[0]);
        const filtered = texts(".pager output");
        await new Promise((resume) => { onhashchange = resume; history.back() });
        return [...filtered, ...texts(".pager output")];
    """) == ["1 to 3 of 3", "1 to 50 of 126"]


def test_a_mangled_address_still_shows_the_table(browser, page):
    fragment = "#no'such?results.page=99&results.sort=constructor&results.open=x"
    assert browser.open(page, fragment).run("return texts('.pager output')") == ["101 to 126 of 126"]


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("cast/f??-u8", 4),
        ("peer div/[1-3]0", 3),
        ("peer div/5[!0-7]", 2),
        ("div/[9-0]", 0),
        ("div/[", 0),
        ("(.", 0),
    ],
)
def test_search_takes_globs(browser, page, query, found):
    body = f"set('#results input', {query!r}); return all('#results tbody tr').length"
    assert browser.open(page).run(body) == found


def test_a_link_to_a_failure_opens_its_group(browser, failing):
    body = "const group = all('#failure-5')[0]; return [group.open, group.getBoundingClientRect().top < 100]"
    assert browser.open(failing).run(body) == [False, False]
    assert browser.open(failing, "#failure-5").run(body) == [True, True]


def test_every_failure_of_a_group_has_its_values_and_command(browser, failing):
    samples = browser.open(failing).run("""
        const more = all("#failure-1 .more")[0], samples = () => all("#failure-1 .sample");
        while (!more.hidden) {
          const before = samples().length;
          more.click();
          await until(() => samples().length > before);
        }
        return samples().map((sample) => sample.querySelector(".picture *") && sample.innerText);
    """)
    assert len(samples) == 30
    for case in (f"neg/{n}" for n in range(30)):
        (text,) = [text for text in samples if f"accepted {case}\n" in text]
        assert f"opconform repro {failing.parent} {case} -d board" in text and LONG in text


def test_a_long_message_opens_with_its_evidence_and_can_be_linked(browser, failing):
    heights, fragment = browser.open(failing).run("""
        set("#results input", "neg/17");
        const heights = all("#results summary, #skip summary").map((summary) => {
          const closed = summary.offsetHeight;
          summary.click();
          return [closed, summary.offsetHeight, summary.scrollWidth - summary.clientWidth];
        });
        return [heights, location.hash];
    """)
    assert len(heights) == 2 and all(opened > 2 * closed and not cut for closed, opened, cut in heights)
    body = "await until(() => all('#results .sample').length); return texts('#results details')[0]"
    text = browser.open(failing, fragment).run(body)
    assert all(words in text for words in (LONG, "accepted neg/17", "opconform repro"))


@pytest.mark.parametrize("setup", ["", "Object.defineProperty(navigator, 'clipboard', {})"])
def test_the_command_is_copied(browser, failing, setup):
    browser.call("Browser.grantPermissions", permissions=["clipboardReadWrite", "clipboardSanitizedWrite"])
    command, copied = browser.open(failing).run(f"""
        const clipboard = navigator.clipboard, button = all(".copy")[0];
        await clipboard.writeText("");
        {setup};
        button.click();
        await until(() => button.textContent === "Copied");
        return [texts(".command")[0], await clipboard.readText()];
    """)
    assert command == copied == f"opconform repro {failing.parent} neg/0 -d board --out repro"


def test_the_selection_operators_and_absent_types_are_named(browser, failing):
    selection, skips, known, types = browser.open(failing).run("""
        const negs = all(".grid tr").find((row) => row.cells[0].textContent.startsWith("neg"));
        const types = [...negs.cells].map((cell, i) => [texts(".grid thead th")[i], cell.innerText]);
        return [...[".when", "#skip a", "#xfail a"].map(texts), Object.fromEntries(types)];
    """)
    assert "opconform run --suite smoke -k '*'" in selection[0]
    assert (skips, known) == (["abs", "cos"], ["log"])
    assert (types["f32"], types["f16"], types["bool"]) == ("✕", "○", "")


@pytest.mark.parametrize("name", ["page", "failing", "graph", "comparison", "race"])
def test_nothing_is_off_a_phone_or_a_sheet_or_outside_the_page(browser, request, name):
    browser.open(request.getfixturevalue(name), width=390)
    body = f"""all("details").forEach((fold) => (fold.open = true)); return [
        ...{CUT_OFF},
        ...all("[src], [href]:not([href^='#'], [href^='data:'])"),
        ...all("[href^='#']").filter((link) => !all(link.getAttribute("href")).length),
    ]"""
    assert browser.run(body) == []
    assert browser.open(request.getfixturevalue(name)).run(body) == []
    browser.open(request.getfixturevalue(name), width=740).call("Emulation.setEmulatedMedia", media="print")
    assert browser.run(f"dispatchEvent(new Event('beforeprint')); return {CUT_OFF}") == []


def test_printing_shows_closed_groups_and_leaves_them_closed(browser, failing):
    count = "all('details.card:not([open])').length"
    closed = browser.open(failing).run(
        f"onbeforeprint = () => (window.closedOnPaper = {count}); return {count}"
    )
    sheets = browser.pdf()
    assert closed and browser.run(f"return [closedOnPaper, {count}]") == [0, closed]
    if pdftotext := shutil.which("pdftotext"):
        text = subprocess.run([pdftotext, "-", "-"], input=sheets, capture_output=True).stdout.decode()
        assert "accepted sin/1" in " ".join(text.split())


def test_hostile_text_stays_text(browser, tmp_path):
    selectors = [".devices h3", ".message", "#results td:nth-child(2)", ".first-wrong h3 code", ".graph code"]
    body = f"""
        all("details").forEach((fold) => (fold.open = true));
        await until(() => all(".evidence .sample").length === 2);
        return [all(".injected").length, ...{selectors}.map((s) => all(s)[0].textContent)];
    """
    page = saved(tmp_path, hostile_part()) / "report.html"
    assert browser.open(page).run(body) == [0, *[printable(HOSTILE)] * len(selectors)]
    page = compared(tmp_path, hostile_part(), hostile_part())
    assert browser.open(page).run("return [all('.injected').length, all('#models tbody tr').length]") == [
        0,
        1,
    ]


def test_a_model_leads_with_coverage_and_the_first_wrong_node_without_scripts(browser, graph):
    selectors = [".coverage li", "#verdict + * h3", ".graph tbody tr", ".lacking", ".model-time h3"]
    body = f"return {selectors}.map((s) => texts(s).map((text) => text.replace(/\\s+/g, ' ')))"
    coverage, first, nodes, untested, times = browser.open(graph, scripts=False).run(body)
    assert coverage == [
        "board: 3 of 4 nodes judged, 75% of the multiply-adds; 2 wrong; 1 untested",
        "npu: 1 of 4 nodes judged, 0% of the multiply-adds; 3 untested",
    ]
    assert first == ["First wrong node on board: early"]
    assert nodes[0] == (
        "1 ✓ pass 25% of range · 30 µs ? untested CONV_2D stem stem-op the device has no conv2d "
        "f32[1,9,9,3] → f32[1,8] 300"
    )
    assert [text.split()[2] for text in nodes] == ["pass", "untested", "fail", "fail"]
    assert [text.split()[-1] for text in untested] == ["odd", "stem", "late"]
    assert times[0].startswith("board: 30 µs for only 1 of 4 nodes")


def test_the_graph_filters_and_shows_a_wrong_node_s_values(browser, graph):
    shown = "all('.graph tbody tr:not([hidden]) code').map((name) => name.textContent)"
    fragment = browser.open(graph).run("set('.graph select', 'fail'); return location.hash")
    assert browser.open(graph, fragment).run(f"return {shown}") == ["early", "late"]
    assert browser.open(graph).run(f"set('.graph input', 'f32[1,9'); return {shown}") == ["stem"]
    body = """all(".graph summary")[1].click();
        await until(() => all(".graph .sample").length);
        return texts(".graph .sample");"""
    assert browser.open(graph).run(body) == ["output[3]: got 7, accepted 8"]


def test_untested_nodes_take_the_green_from_a_pass(browser, tmp_path):
    nodes = [node("a", "neg/a"), node("b", reason="no operator matches it")]
    seen = []
    for graph in (nodes[:1], nodes):
        page = saved(tmp_path, part(result("neg/a"), models=[model(*graph)])) / "report.html"
        seen.append(browser.open(page).run("return [texts('h1')[0], getComputedStyle(all('h1')[0]).color]"))
    assert [words for words, _ in seen] == ["✓\nPASSED", "◐\nPASSED IN PART"] and seen[0][1] != seen[1][1]


def test_a_benchmark_leads_with_who_wins_and_colours_only_sure_differences(browser, race):
    first, rows, shares, coloured, notice, axes = browser.open(race).run("""
        const ticks = (panel) => [...panel.querySelectorAll(".rule")].map((rule) => rule.getAttribute("d"));
        return [
          all("#verdict + *")[0].id,
          texts("#contests tbody tr").map((text) => text.replace(/\\s+/g, " ")),
          all("#contests .bar").map((bar) => +bar.style.getPropertyValue("--share")),
          all(".better, .worse, .won").map((e) => e.closest("tr").cells[0].innerText),
          texts(".notice"),
          all("[data-charts]").map(ticks),
        ];
    """)
    assert first == "contests"
    assert rows == [
        "neg/won board 400× over peer 1 µs 400 µs busy",  # noqa: RUF001
        "abs/level same: peer, board 100 µs 98 µs",
    ]
    assert shares == [1, 0.003, 0.98, 1]
    assert coloured == ["neg/won", "neg/won", "neg", "neg"]
    assert notice[0].startswith('1 of 4 times are marked "busy"')
    assert axes[0] and axes[0] == axes[1]


def test_a_long_name_takes_one_line_until_it_is_clicked_or_printed(browser, tmp_path):
    run = part(result("neg/a"), models=[model(node("fused/name;" * 30, "neg/a"))])
    height = "all('.graph code')[0].offsetHeight"
    cut, clicked = browser.open(saved(tmp_path, run) / "report.html").run(f"""
        const cut = {height}, name = all(".graph code")[0];
        name.focus();
        const clicked = {height};
        name.blur();
        return [cut, clicked];
    """)
    browser.call("Emulation.setEmulatedMedia", media="print")
    assert min(clicked, browser.run(f"return {height}")) > 2 * cut


def test_a_comparison_names_its_runs_and_what_changed(browser, comparison):
    selectors = ["#runs article", ".total", ".aside", "#models td", "#regressions code", "#slower .worse"]
    runs, totals, aside, models, regressions, slower = browser.open(comparison).run(
        f"return {selectors}.map(texts)"
    )
    assert all(words in runs[0] for words in ("Old: ", "before", "lab-0"))
    assert all(words in runs[1] for words in ("New: ", "after", "--op neg"))
    assert totals == ["1\nregressed", "1\nfixed", "0\nchanged otherwise", "1\nslower", "1\ncannot tell"]
    assert "the samples spread too widely" in aside[0]
    assert models == ["slower", "+300.0%", "net.tflite", "board", "20 µs", "80 µs", "all 2"]
    assert (regressions, slower) == (["abs/broken"], ["+300.0%"])
    fixed = browser.open(comparison, "#changes?changes.kind=fixed").run("return texts('td.id')")
    assert fixed == ["abs/mended", "neg/slow", "neg/noisy"]


@pytest.mark.slow
def test_a_hundred_thousand_results_take_under_10_mb_and_are_all_there(browser, tmp_path):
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
    assert browser.open(page).run("return texts('.pager output')") == ["1 to 50 of 100,000"]
