"""`junit.xml`: a test suite for each device, and one for faults of the run as a whole."""

from pathlib import Path

from junitparser import Error, Failure, JUnitXml, Skipped, TestCase, TestSuite

from .gate import PASSING, Row, Verdict
from .text import printable, repro_command


def _test(verdict: Verdict, folder: Path, row: Row) -> TestCase:
    result = row.result
    test = TestCase(
        printable(result.case), printable(f"{result.device}.{result.op}"), (result.time_us or 0) / 1e6
    )
    if row.status != "pass":
        kind = Skipped if row.status in PASSING else Error if row.status == "error" else Failure
        outcome = kind(printable(row.message), row.status)
        if row.status not in PASSING:
            outcome.text = printable("\n".join([*result.examples, repro_command(verdict, folder, result)]))
        test.result = [outcome]
    return test


def write_junit(verdict: Verdict, path: Path) -> None:
    tests: dict[str, list[TestCase]] = {name: [] for name in verdict.devices}
    for row in verdict.rows:
        tests[row.result.device].append(_test(verdict, path.parent, row))
    for problem in map(printable, verdict.problems):
        test = TestCase(problem, "gate", 0)
        test.result = [Error(problem, "gate")]
        tests.setdefault("the gate", []).append(test)
    document = JUnitXml("opconform")
    for name, cases in tests.items():
        suite = TestSuite(printable(name))
        suite.add_testcases(cases)
        document.append(suite)
    document.update_statistics()
    document.write(str(path))
