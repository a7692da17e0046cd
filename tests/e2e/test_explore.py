"""`run --explore`, from the record to the replay."""

import json
import re

import pytest

from opconform.harness.run.explore import explore
from opconform.harness.run.selection import Selection, select
from opconform.reports.record.record import DeviceRecord, Header, Part, Result, read_record

PLUGIN = """
    import numpy as np
    from opconform.harness import Plugin
    from opconform.reference import Expected, Operator
    from opconform.suites import matrix

    class Same(Operator):
        name = "same"
        inputs = {"input": ("f32",)}
        def infer(self, p): return p["input"].like(p["input"].shape)
        def golden(self, p, x, conventions): return Expected.exactly(x["input"])

    plugin = Plugin("mine")
    plugin.operator(Same(), matrix("same", ["f32"], [(3,)]))

    @plugin.kernel("same")
    def same(input, output):
        output.array[...] = input.array

    @plugin.kernel("neg", dtypes=["f32"])
    def neg(input, output):
        np.negative(input.array, out=output.array)

    @plugin.kernel("logical_not")
    def wrong(input, output):
        output.array[...] = 7
"""
MINE = ("--plugin", "mine.py", "-j", 1)


@pytest.fixture
def cli(cli):
    cli.write("mine.py", PLUGIN)
    return cli


def test_it_runs_fresh_cases_until_the_time_is_up(cli):
    ops = ("--op", "neg", "--op", "same")
    done = cli("run", *MINE, *ops, "--explore", 3, "--out", "out")
    assert done.returncode == 0, done.stdout
    assert "same is not explored: it has no factors" in done.stdout
    rows, (part,) = cli.rows(), read_record(cli.folder / "out")
    assert part.end.seconds >= 3
    assert [row["case"] for row in rows] == part.header.cases
    assert all(re.fullmatch(r"neg/.*/explore=[0-9a-f]{8}", row["case"]) for row in rows)
    assert {row["revision"] for row in rows} == {str(part.header.revision)}
    assert not any("bf16" in row["dtypes"] for row in rows)
    assert cli("baseline", "out", "--out", "written.txt").returncode == 0
    assert not re.search("^skip", (cli.folder / "written.txt").read_text(), re.M)
    again = cli("run", *MINE, *ops, "--explore", 0.01, "-k", "f16", "--baseline", "written.txt", "--out", "b")
    assert {row["status"] for row in cli.rows("b")} == {"skip"}, again.stdout
    assert not {row["case"] for row in cli.rows("b")} & set(part.header.cases)


def test_a_failure_stops_it_and_then_replays_and_shrinks(cli):
    done = cli("run", *MINE, "--op", "logical_not", "--explore", 600, "--max-failures", 1, "--out", "out")
    assert done.returncode == 1 and "the exploration was cut short" in done.stdout
    (failed,) = [row for row in cli.rows() if row["status"] == "fail"]
    assert "missing" in {row["kind"] for row in cli.rows()}
    assert cli("cases", "-k", failed["case"]).stdout.split() == [failed["case"]]
    assert cli("run", *MINE, "-k", failed["case"], "--out", "again").returncode == 1
    assert [(row["case"], row["message"]) for row in cli.rows("again")] == [
        (failed["case"], failed["message"])
    ]
    assert cli("repro", "out", failed["case"], "--plugin", "mine.py", "--out", "small").returncode == 0
    (case_file,) = (cli.folder / "small").glob("*.json")
    assert json.loads(case_file.read_text())["cases"][0]["op"] == "logical_not"
    refused = cli("run", *MINE, "--op", "logical_not", "--resume", "--out", "out")
    assert refused.returncode == 2 and "--explore" in refused.stderr


def test_every_explored_id_selects_its_own_case():
    for case in select(Selection(explore=1)).cases[:100]:
        assert select(Selection(globs=[case.id])).cases == [case]


def test_a_lost_device_ends_it():
    def run(job, device, cases):
        return [Result(device=device, case=cases[0].id, status="error", kind="lost")]

    header = Header(
        format=2, command="run", version="", started="", host="", seed=1, selection="", shard=(1, 1),
        devices=[DeviceRecord("gone", "", {}, ["neg"])], cases=[],
    )  # fmt: skip
    part = Part(header)
    machine = type(
        "Machine", (), {"jobs": 1, "devices": ["gone"], "run": staticmethod(run), "release": lambda *_: None}
    )
    explore(Selection(explore=600), header, machine(), part.add)
    assert [result.case for result in part.results] == header.cases
    assert "a device was lost" in part.notes[-1].text


@pytest.mark.parametrize(
    "other",
    [
        "--resume",
        "--shard=1/2",
        "--cases=a.json",
        "--model=a.onnx",
        "--exhaustive",
        "--suite=standard",
        "--cluster=",
    ],
)
def test_what_cannot_go_with_it_is_refused(cli, other):
    done = cli("run", "--explore", 1, other)
    assert done.returncode == 2 and f"cannot go with {other.partition('=')[0]}" in done.stderr


def test_only_operators_without_factors_leave_nothing_to_explore(cli):
    done = cli("run", *MINE, "--op", "same", "--explore", 1)
    assert done.returncode == 2 and "same is not explored" in done.stderr
