"""`--target ssh:` and `adb:` against real servers. `.ci/full links` unpacks them and runs this, as root."""

import os
import platform
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from board import Board
from conftest import COMMAND
from networks import int8_network
from test_cluster import Cluster, hosts
from waiting import eventually

from opconform.impl.agent import link, transports
from opconform.impl.agent.protocol import Kind, words
from opconform.impl.agent.targets import parse_target
from opconform.impl.errors import DeviceDied, Unavailable
from opconform.impl.neon.emit.tile import FRAME
from opconform.reports.record.record import read_record

TOOLS = os.environ.get("BOARD_TOOLS")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not TOOLS, reason="`.ci/full links` runs these")]
ENDLESS_LOOP = {"x86_64": "ebfe", "aarch64": "00000014"}
on_every_server = pytest.mark.parametrize("board", ["sshd", "dropbear", "adbd"], indirect=True)
on_ssh_and_adb = pytest.mark.parametrize("board", ["dropbear", "adbd"], indirect=True)


@pytest.fixture
def board(request, tmp_path_factory, monkeypatch):
    server = getattr(request, "param", "dropbear")
    with closing(Board(server, Path(TOOLS), tmp_path_factory.mktemp("board"))) as board:
        board.boot()
        monkeypatch.setenv("PATH", f"{board.bin}{os.pathsep}{os.environ['PATH']}")
        yield board


def connect(board):
    return transports.connect(parse_target(board.target))


def hang(session):
    """Returns the buffer of the endless loop that the agent is to run."""
    code = session.allocate(4)
    code.write(bytes.fromhex(ENDLESS_LOOP[platform.machine()]))
    session.result(session.request(Kind.SEAL, words(code.handle)))
    step = np.zeros((), FRAME)
    step["function"], step["parts"], step["granule"], step["shape"] = code.address, 1, 1, 1
    session.request(Kind.RUN_STEP, step.tobytes())
    return code


def negations(cli, lengths):
    inputs = {f"n{n}": {"input": {"dtype": "f32", "shape": [n]}} for n in lengths}
    cases = cli.write_cases("cases.json", *({"name": k, "op": "neg", "inputs": v} for k, v in inputs.items()))
    return ["--cases", cases, "-d", "cpu", "--threads=1", "--out", "out"]


def under_way(cli, *arguments):
    """A run that has its first result."""
    record = cli.folder / "out" / "run.jsonl"
    process = subprocess.Popen([*COMMAND, *arguments], cwd=cli.folder)
    assert eventually(lambda: record.exists() and '"type":"result"' in record.read_text())
    return process


def notes(cli):
    return "\n".join(note.text for note in read_record(cli.folder / "out")[0].notes)


@pytest.mark.parametrize("board", ["adbd"], indirect=True)
def test_adbd_has_no_vsock_whatever_it_logs(board):
    (adbd,) = [process for process in board.processes() if process.name() == "adbd"]
    sockets = [fd for fd in Path(f"/proc/{adbd.pid}/fd").iterdir() if os.readlink(fd).startswith("socket:")]
    protocols = {os.getxattr(fd, "system.sockprotoname")[:3] for fd in sockets}
    assert b"TCP" in protocols and protocols <= {b"TCP", b"UNI"}


@on_every_server
def test_bytes_pass_unchanged_after_a_noisy_login_and_nothing_is_left(board):
    with closing(connect(board)) as session:
        data = np.random.default_rng(1).bytes(1 << 20) + b"\r\n~.\r~.\x03\x04"
        buffer = session.allocate(len(data))
        buffer.write(data)
        assert buffer.read().tobytes() == data
        (agent,) = board.agents()
        program = Path(agent.cmdline()[0])
        assert not program.exists()
        assert board.server == "adbd" or program.parent == board.uploads
    assert eventually(lambda: not board.agents(), 60)


@on_ssh_and_adb
@pytest.mark.parametrize("device", ["cpu", "opencl"])
def test_smoke_passes(cli, board, device, pocl_library):
    choice = ["--target", board.target, "-d", device, *(["--icd", pocl_library] if device != "cpu" else [])]
    done = cli("run", *choice, "--suite=smoke", "-j1", "--out=out", "--timeout=600")
    assert done.returncode == 0, done.stdout + done.stderr
    statuses = [row["status"] for row in cli.rows()]
    assert statuses.count("pass") > 0.9 * len(statuses)


@on_ssh_and_adb
def test_a_plugin_in_c_is_built_for_the_board(cli, board):
    plugin = Path(__file__).parents[2] / "examples" / "kernels.c"
    done = cli("run", "--plugin", plugin, "--target", board.target, "--suite=smoke", "-j1", "--out=out")
    assert done.returncode == 0, done.stdout + done.stderr
    passed = {(row["device"], row["op"]) for row in cli.rows() if row["status"] == "pass"}
    assert passed == {(f"kernels@{parse_target(board.target).name}", op) for op in ("neg", "softmax")}


@pytest.mark.parametrize(
    ("board", "target", "cause"),
    [
        ("sshd", "ssh:nobody@board", "Permission denied"),
        ("sshd", "ssh:tester@127.0.0.1", "Connection refused"),
        ("sshd", "ssh:board.invalid", "Could not resolve hostname"),
        ("adbd", "adb:it's;$(absent)", "device 'it's;$(absent)' not found"),
    ],
    indirect=["board"],
)
def test_an_unknown_target_is_refused_in_the_transports_words(cli, board, target, cause):
    done = cli("run", "--target", target)
    assert done.returncode == 2
    assert cause in done.stderr


def test_an_upload_that_is_cut_short_is_removed(board, monkeypatch):
    def cut_short(self, data):
        os.write(self._input, data[:100])
        assert eventually(lambda: any(file.stat().st_size for file in board.uploads.iterdir()), 60)
        self.close()
        raise link.Dropped

    monkeypatch.setattr(link.Link, "send", cut_short)
    with pytest.raises(Unavailable):
        connect(board)
    assert eventually(lambda: not list(board.uploads.iterdir()), 60)


@on_every_server
def test_a_pulled_cable_is_told_from_a_hang_and_ends_the_stuck_agent(board, monkeypatch):
    monkeypatch.setattr(link, "SILENCE", 5)
    session = connect(board)
    _code = hang(session)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(session.wait)
        has_ended_early = eventually(waiting.done, 7)
        board.set_cable("down")
        with pytest.raises(DeviceDied, match="silent") as death:
            waiting.result()
    assert not has_ended_early and death.value.kind == "link"
    assert eventually(lambda: not board.agents(), 120)


@on_every_server
def test_a_stuck_agent_ends_when_the_client_is_killed(board):
    session = connect(board)
    _code = hang(session)
    session._send()
    (agent,) = board.agents()
    assert eventually(lambda: agent.cpu_times().user > 0.2, 60)
    session.close()
    assert eventually(lambda: not board.agents(), 60)


@on_ssh_and_adb
def test_a_killed_run_leaves_no_agent_and_is_resumed(cli, board):
    command = ["run", "--target", board.target, *negations(cli, range(1, 601)), "-j1"]
    with under_way(cli, *command) as run:
        run.kill()
    assert eventually(lambda: not board.agents(), 60)
    assert cli(*command, "--resume").returncode == 0
    assert [row["status"] for row in cli.rows()] == ["pass"] * 600


@on_ssh_and_adb
def test_a_run_outlasts_a_reboot(cli, board):
    with under_way(cli, "run", "--target", board.target, *negations(cli, range(1, 1201)), "-j2") as run:
        board.power_off()
        board.boot()
    assert run.returncode == 0
    assert [row["status"] for row in cli.rows()] == ["pass"] * 1200
    assert "is tried again, as the link to the target was lost" in notes(cli)


def test_a_board_that_stays_off_fails_the_run_until_it_is_resumed(cli, board):
    command = ["run", "--target", board.target, *negations(cli, range(1, 601)), "-j1"]
    with under_way(cli, *command, "--timeout=5") as run:
        board.power_off()
    assert run.returncode == 1
    assert {(row["status"], row["kind"]) for row in cli.rows()} == {("pass", ""), ("error", "lost")}
    assert sum(result.suspect for result in read_record(cli.folder / "out")[0].results) == 1
    board.boot()
    assert cli(*command, "--resume").returncode == 0
    assert [row["status"] for row in cli.rows()] == ["pass"] * 600


def test_bench_keeps_to_its_cores_reads_the_sensors_and_outlasts_a_reboot(cli, board):
    command = [*COMMAND, "bench", "--target", board.target, *negations(cli, [1000]), "--cores=0"]
    with subprocess.Popen(command, cwd=cli.folder, stderr=subprocess.PIPE, text=True) as bench:
        assert any("pass 2" in line for line in bench.stderr)
        assert [agent.cpu_affinity() for agent in board.agents()] == [[0]]
        board.power_off()
        board.boot()
        bench.communicate()
    assert bench.returncode == 0
    (part,) = read_record(cli.folder / "out")
    assert "(cores 0)" in part.header.devices[0].description
    assert (part.results[0].cpu_mhz, part.results[0].celsius) == ((1800,) * 3, (61.5,) * 3)
    assert "its timing was interrupted" in notes(cli) and "clock was 1800 MHz" in notes(cli)


def test_a_model_on_two_targets_is_held_to_a_baseline(cli, board):
    int8_network(cli.folder)
    (model,) = cli.folder.glob("*.tflite")
    command = ["run", "--model", model, "--inputs=random", "--all-nodes", "-d", "cpu", "-j1", "--overwrite"]
    both = ["--target", board.target, "--target", "exec:{agent}"]
    done = cli(*command, *both, "--out=out")
    assert done.returncode == 0, done.stdout + done.stderr
    assert {row["device"] for row in cli.rows()} == {f"cpu@{board.target}", "cpu@exec:agent"}
    assert cli("baseline", "out", "--out=baseline.txt").returncode == 0
    assert cli(*command, *both, "--baseline=baseline.txt").returncode == 0
    done = cli(*command, *both[2:], "--baseline=baseline.txt")
    assert done.returncode == 1 and "which is missing" in done.stdout


@pytest.mark.parametrize("board", ["adbd"], indirect=True)
def test_the_machines_of_a_cluster_share_identical_targets(cli, board, tmp_path_factory):
    with closing(Cluster(tmp_path_factory.mktemp("cluster"))) as cluster:
        cluster.only(a={}, b={})
        done = cli.process(
            "run", "--cluster", cluster.address, "--target=adb:", *negations(cli, range(1, 201))
        )
    assert done.returncode == 0, done.stdout + done.stderr
    assert [(row["device"], row["status"]) for row in cli.rows()] == [("a/cpu@adb", "pass")] * 200
    assert {host for _, host in hosts(cli)} == {"a", "b"}
