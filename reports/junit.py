"""`junit.xml`: a test suite for each device, and one for faults of the run as a whole."""

from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement

from .gate import PASSING, Row, Verdict
from .text import printable, repro_command


def _add_test(suite: Element, verdict: Verdict, folder: Path, row: Row) -> None:
    result = row.result
    test = SubElement(
        suite,
        "testcase",
        name=printable(result.case),
        classname=printable(f"{result.device}.{result.op}"),
        time=f"{(result.time_us or 0) / 1e6:.6f}",
    )
    test.tail = "\n"
    if row.status == "pass":
        return
    tag = "skipped" if row.status in PASSING else "error" if row.status == "error" else "failure"
    outcome = SubElement(test, tag, message=printable(row.message), type=row.status)
    if row.status not in PASSING:
        # Some servers show only the message, and some only this.
        lines = [row.message, *result.examples, repro_command(verdict, folder, result)]
        outcome.text = printable("\n".join(filter(None, lines)))


def _set_totals(element: Element, **tags: str) -> None:
    for attribute, tag in tags.items():
        element.set(attribute, str(sum(1 for _ in element.iter(tag))))
    element.set("time", f"{sum(float(test.get('time', 0)) for test in element.iter('testcase')):.3f}")


def write_junit(verdict: Verdict, path: Path) -> None:
    root, folder = Element("testsuites", name="opconform"), path.parent
    suites = {name: SubElement(root, "testsuite", name=printable(name)) for name in verdict.devices}
    for row in verdict.rows:
        _add_test(suites[row.result.device], verdict, folder, row)
    if verdict.problems:
        gate = SubElement(root, "testsuite", name="the gate")
        for problem in map(printable, dict.fromkeys(verdict.problems)):
            test = SubElement(gate, "testcase", name=problem, classname="gate", time="0")
            SubElement(test, "error", message=problem, type="gate")
    for suite in root:
        _set_totals(suite, tests="testcase", failures="failure", errors="error", skipped="skipped")
    _set_totals(root, tests="testcase", failures="failure", errors="error")
    ElementTree(root).write(path, "utf-8", xml_declaration=True)
