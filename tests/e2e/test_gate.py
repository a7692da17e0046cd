"""Baselines, hangs, lost devices, interruption and resuming."""

import os
import signal
import subprocess
import textwrap

import pytest
from conftest import COMMAND
from records import part, result, saved
from waiting import eventually, is_gone

# What it does for each length is read from a file, so that tests can change it without changing the plug-in.
KERNEL = """
    import ctypes, json, os, pathlib, time
    from opconform.harness import Conventions, Plugin, Unsupported

    calls = []

    def moods():
        return json.loads(pathlib.Path("moods.json").read_text())

    if pathlib.Path("unplugged").exists():
        raise OSError("the board is gone")
    plugin = Plugin("mine", conventions=Conventions(flush_subnormals="flush" in moods()))

    @plugin.kernel("neg")
    def neg(input, output):
        mood = moods().get(str(input.size), moods().get("all"))
        output.array[...] = -input.array
        if mood in (1, 2):
            output.array[:mood] = 99
        calls.append(input.size)
        if mood == "seldom" and calls.count(input.size) % 15 == 0:
            output.array[0] = 99
        if mood == "killed":
            os.kill(os.getpid(), 9)
        if mood == "skip":
            raise Unsupported("not today")
        if mood == "unplug":
            pathlib.Path("unplugged").touch()
        if mood in ("crash", "unplug"):
            ctypes.string_at(0)
        if mood == "hang":
            pathlib.Path("hanging").write_text(str(os.getpid()))
            time.sleep(600)
"""
SELECTION = ["--plugin", "mine.py", "--cases", "cases.json", "-j", "1"]


@pytest.fixture
def run(cli):
    cli.write("mine.py", KERNEL)
    inputs = {n: {"input": {"dtype": "f32", "shape": [n]}} for n in range(2, 8)}
    cli.write_cases("cases.json", *({"name": f"n{n}", "op": "neg", "inputs": inputs[n]} for n in inputs))

    def run(moods, *options):
        cli.write("moods.json", moods)
        done = cli("run", *SELECTION, "--out", "out", "--overwrite", *options)
        statuses = (
            " ".join(row["status"] for row in cli.rows()) if (cli.folder / "out/results.csv").exists() else ""
        )
        return done.returncode, statuses, done.stdout + done.stderr

    return run


def test_baseline_expects_exactly_what_it_was_written_from(cli, run):
    known = '{"2": 1, "3": "crash", "4": "skip"}'
    assert run(known)[:2] == (1, "fail crash skip pass pass pass")
    assert cli("baseline", "out", "--out", "known.txt").returncode == 0
    assert "fail mine neg/n2 kind=values wrong<=1" in (cli.folder / "known.txt").read_text()
    assert cli("baseline", "out", "--out", "known.txt").returncode == 2
    gate = ["--baseline", "known.txt"]
    assert run(known, *gate)[:2] == (0, "xfail xfail skip pass pass pass")
    assert cli("report", "out", "--out", "merged").returncode == 0
    assert run('{"2": 2, "5": "skip", "6": 1}', *gate)[:2] == (1, "fail xpass pass fail fail pass")
    assert run('{"2": "crash", "3": "crash"}', *gate)[:2] == (1, "crash xfail pass pass pass pass")
    code, _, said = run(known.replace("{", '{"flush": 0, '), *gate)
    assert code == 1
    assert "allowance flush_subnormals" in said


def test_hand_written_baseline(cli, run):
    (cli.folder / "known.txt").write_bytes(
        b"\xef\xbb\xbfformat 1\r\n\r\nFAIL\tmi* neg/n[23]  # ticket 7\r\ndevice gpu\r\n"
    )
    code, statuses, said = run('{"2": 1, "3": 2}', "--baseline", "known.txt")
    assert (code, statuses) == (1, "xfail xfail pass pass pass pass")
    assert "expects the device gpu, which is missing" in said
    assert cli.rows()[0]["message"] == "ticket 7"
    assert run('{"2": 1, "3": 2}', "--baseline", "known.txt", "-d", "mine")[0] == 0
    cli.write("known.txt", "format 1\ncrush mine neg/*\n")
    assert (
        "known.txt, line 2: unknown status 'crush'; did you mean 'crash'?"
        in run("{}", "--baseline", "known.txt")[2]
    )


def test_hang_costs_one_case_and_endless_hangs_stop_the_operator(run):
    assert run('{"3": "hang"}', "--timeout", "2")[:2] == (1, "pass timeout pass pass pass pass")
    code, statuses, said = run('{"all": "hang"}', "--timeout", "0.5")
    assert (code, statuses) == (1, "timeout timeout timeout skip skip skip")
    assert "neg was stopped after 3 cases" in said


def test_expected_hangs_do_not_hide_the_other_cases(cli, run):
    cli.write("known.txt", "timeout mine neg/n[2346]")
    outcome = run('{"all": "hang", "5": 1, "7": 0}', "--timeout", "0.5", "--baseline", "known.txt")
    assert outcome[:2] == (1, "xfail xfail xfail fail skip pass")


def test_repeat_finds_a_fault_that_seldom_shows(cli, run):
    assert run('{"3": "seldom"}', "--repeat", "20")[:2] == (1, "pass fail pass pass pass pass")
    assert cli.rows()[1]["message"].endswith("(in repetition 8 of 20)")


def test_max_failures_counts_those_that_gate_and_resume_finishes(cli, run):
    cli.write("known.txt", "fail mine neg/n2")
    code, statuses, said = run('{"all": 1}', "--max-failures", "2", "--baseline", "known.txt")
    assert (code, statuses) == (1, "xfail fail fail error error error")
    assert "stopped after 2 failures" in said
    assert run("{}", "--resume", "--baseline", "known.txt")[:2] == (1, "xfail fail fail pass pass pass")


def test_resume_runs_a_case_whose_worker_was_killed_but_not_after_a_change(cli, run):
    (cli.folder / "package").mkdir()
    cli.write("package/part.py", "")
    cli.write("mine.py", KERNEL + "    import package.part\n")
    assert run('{"3": "killed"}')[:2] == (1, "pass error pass pass pass pass")
    cli.write("package/part.py", "# edited")
    cli.write("mine.py", KERNEL + "    import package.part  # edited\n")
    changes = run("{}", "--resume", "--seed", "5", "-k", "n2")[2].partition("these changed: ")[2]
    assert all(words in changes for words in ("the seed", "selection of cases", "plug-in of mine", "part.py"))
    cli.write("mine.py", KERNEL + "    import package.part\n")
    cli.write("package/part.py", "")
    assert run("{}", "--resume")[:2] == (0, "pass pass pass pass pass pass")


def test_lost_device_is_not_blamed_on_later_cases(cli, run):
    code, statuses, said = run('{"4": "unplug"}')
    assert (code, statuses) == (1, "pass pass crash error error error")
    assert "the device was lost after neg/n4" in said
    (cli.folder / "unplugged").unlink()
    assert run("{}", "--resume")[:2] == (1, "pass pass crash pass pass pass")


def test_device_that_runs_nothing_does_not_pass(run):
    assert run('{"all": "skip"}')[0] == 2


def test_finished_run_is_not_overwritten(cli, run):
    saved(cli.folder / "out", part(result("neg/1")))
    done = cli("run", *SELECTION, "--out", "out")
    assert done.returncode == 2
    assert "already holds a run" in done.stderr


RIVAL = """
import pathlib
pathlib.Path("{0}").mkdir(parents=True, exist_ok=True)
pathlib.Path("{0}/run.jsonl").write_text("a rival's record")
"""


@pytest.mark.parametrize(("options", "code"), [([], 0), (["--out", "opconform-out/run-1"], 2)])
def test_run_that_ends_while_this_one_starts_is_kept(cli, run, options, code):
    cli.write("moods.json", "{}")
    cli.write("mine.py", textwrap.dedent(KERNEL) + RIVAL.format("opconform-out/run-1"))
    assert cli("run", *SELECTION, *options).returncode == code
    assert (cli.folder / "opconform-out/run-1/run.jsonl").read_text() == "a rival's record"


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT], ids=["kill", "ctrl-c"])
def test_stopped_run_fails_leaves_no_worker_and_resumes(cli, run, how):
    saved(cli.folder / "out", part(result("neg/1")))  # an earlier pass, whose reports must not survive
    cli.write("moods.json", '{"5": "hang"}')
    process = subprocess.Popen(
        [*COMMAND, "run", *SELECTION, "--out", "out", "--overwrite"],
        cwd=cli.folder,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    marker = cli.folder / "hanging"
    assert eventually(lambda: marker.exists() and marker.read_text())
    os.kill(process.pid, how)
    assert process.wait(60) != 0
    assert eventually(lambda: is_gone(int(marker.read_text())))
    assert not (cli.folder / "out/results.csv").exists() or cli.rows()[-1]["status"] == "error"
    with (cli.folder / "out/run.jsonl").open("a") as record:
        record.write('{"type":"result","dev')  # as a full disk leaves it
    assert cli("report", "out", "--out", "partial").returncode == 1
    assert [row["status"] for row in cli.rows("partial")] == ["pass"] * 3 + ["error"] * 3

    code, statuses, said = run('{"2": 1}', "--resume")  # n2 is not run again
    assert (code, statuses) == (0, "pass pass pass pass pass pass")
    assert "neg/n5 was running when the run stopped" in said


def test_full_disk_is_an_error_and_the_record_still_opens(cli, run):
    cli.write("moods.json", "{}")
    limited = ["bash", "-c", 'ulimit -f 1; exec "$@"', "-", *COMMAND, "run", *SELECTION, "--out", "out"]
    done = subprocess.run(limited, cwd=cli.folder, capture_output=True, text=True)
    assert done.returncode == 2
    assert "Traceback" not in done.stderr
    assert cli("report", "out", "--out", "partial").returncode == 1
    assert run("{}", "--resume")[0] == 0
