import pytest
from records import part, result, saved

from opconform.reference.errors import BadInput
from opconform.reports.analysis.gate import judge
from opconform.reports.record.merge import merge
from opconform.reports.record.record import Rule


def shard(number, status="pass", total=2, **header):
    return part(result(f"neg/{number}", status), shard=(number, total), **header)


@pytest.mark.parametrize(("status", "exit_status"), [("pass", 0), ("crash", 1)])
def test_shards_from_two_hosts_exit_as_the_whole_would(cli, status, exit_status):
    saved(cli.folder / "a", shard(1))
    saved(cli.folder / "b", shard(2, status, host="lab-2"))
    assert cli("report", "a", "b/run.jsonl", "--out", "out").returncode == exit_status
    rows = [(row["device"], row["case"], row["status"]) for row in cli.rows()]
    assert rows == [("board", "neg/1", "pass"), ("board", "neg/2", status)]


def test_every_report_says_that_a_shard_is_missing(cli):
    saved(cli.folder / "a", shard(1))
    done = cli("report", "a", "--out", "out")
    assert done.returncode == 1
    files = [(cli.folder / "out" / name).read_text() for name in ("report.html", "summary.md", "junit.xml")]
    assert all("shard 2/2 of board is missing" in text for text in [done.stdout, *files])


def test_an_unfinished_shard_fails_with_its_cases_listed():
    cut = shard(2, cases=["neg/2", "neg/4"])
    cut.end = None
    verdict = judge(merge([shard(1), cut]), whole=True)
    assert verdict.exit_status == 1
    assert [(row.result.case, row.status) for row in verdict.failures] == [("neg/4", "error")]


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (shard(2, seed=2), "seed is 1 and 2"),
        (shard(2, version="2.0"), "version"),
        (shard(2, command="bench"), "command"),
        (shard(2, details={"driver": "r43"}), "driver of board"),
        (shard(2, selection="other"), "selection"),
        (shard(2, total=3), "count"),
        (shard(1), "ran neg/1 in two of them"),
    ],
)
def test_runs_that_do_not_belong_together_are_refused(other, cause):
    with pytest.raises(BadInput, match=f"do not belong together.*{cause}"):
        merge([shard(1), other])


def test_whole_runs_of_different_selections_join():
    casts = part(result("cast/1"), selection="casts")
    assert judge(merge([shard(1), shard(2), casts]), whole=True).summary == "PASSED: 3 pass"


@pytest.mark.parametrize("pattern", ["board", "b*", "*"])
def test_one_name_on_two_hosts_is_two_devices_that_keep_their_baselines(pattern):
    rules = [Rule("device", pattern), Rule("fail", pattern, "neg/1")]
    parts = [part(result("neg/1", "fail"), result("neg/2"), host=host, baseline=rules) for host in "xy"]
    verdict = judge(merge(parts), whole=True)
    assert list(verdict.devices) == ["x/board", "y/board"]
    assert verdict.summary == "PASSED: 2 pass, 2 xfail"
