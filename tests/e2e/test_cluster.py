"""A real scheduler and plain `dask worker` processes, all on loopback.

Those that start further machines are slow. tests/harness/test_scheduler.py loses machines quickly.
"""

import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import threading

import psutil
import pytest
from waiting import eventually

from opconform.harness.cluster import connection
from opconform.harness.run.scheduler import MachineLost

pytestmark = pytest.mark.system
distributed = pytest.importorskip("distributed")

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]

# A machine's environment stands for its hardware: it can be wrong there, or take the whole machine down.
PLUGIN = """
    import os, time
    from pathlib import Path

    import psutil
    from helper import negated
    from opconform.harness import Plugin

    plugin = Plugin("mine")

    @plugin.kernel("neg")
    def neg(input, output):
        signs = Path(os.environ.get("SIGNS", "."))
        is_doomed = os.environ.get("ROLE") == "doomed" and (signs / "started").exists() and input.size > 32
        if is_doomed or input.size == 777:
            (signs / "killed").touch()
            next(p for p in psutil.Process().parents() if p.cmdline()[2:4] == ["dask", "worker"]).kill()
            time.sleep(60)
        if os.environ.get("ROLE") == "doomed":
            (signs / "started").touch()
        while os.environ.get("ROLE") == "survivor" and not (signs / "killed").exists():
            time.sleep(0.05)
        output.array[...] = input.array if input.size == 1000 else negated(input.array)
"""


def until(condition):
    assert eventually(condition)


class Cluster:
    def __init__(self, folder):
        self.folder, self.workers, file = folder, {}, folder / "scheduler.json"
        self.scheduler = self.dask("scheduler", "--port", "0", "--scheduler-file", file)
        until(lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]
        self.client = distributed.Client(self.address, set_as_default=False)

    def dask(self, *arguments, **environment):
        command = [sys.executable, "-m", "dask", *map(str, arguments), *LOOPBACK]
        environment = os.environ | {"TMPDIR": str(self.folder)} | environment
        return subprocess.Popen(command, cwd=self.folder, env=environment, stderr=subprocess.DEVNULL)

    def only(self, **machines):
        """Leaves these machines in the cluster, each with its own environment."""
        for name in self.workers.keys() - machines.keys():
            self.workers[name].kill()
            self.workers.pop(name).wait()
        for name in machines.keys() - self.workers.keys():
            options = ("--name", name, "--nthreads", 1, "--no-nanny")
            self.workers[name] = self.dask("worker", self.address, *options, **machines[name])
        until(lambda: {w["name"] for w in self.client.scheduler_info()["workers"].values()} == set(machines))

    def close(self):
        self.client.close()
        for process in (*self.workers.values(), self.scheduler):
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    yield cluster
    cluster.close()


@pytest.fixture
def run(cli, cluster):
    cli.write("mine.py", PLUGIN)
    cli.write("helper.py", "def negated(values): return -values")

    def run(sizes, *arguments, plugin="mine.py"):
        inputs = {f"n{n}": {"input": {"dtype": "f32", "shape": [n]}} for n in sizes}
        cli.write_cases("cases.json", *({"name": k, "op": "neg", "inputs": v} for k, v in inputs.items()))
        selection = ("--plugin", plugin, "--cases", "cases.json")
        return cli.process("run", "--cluster", cluster.address, *selection, "--out", "out", *arguments)

    return run


def hosts(cli):
    lines = map(json.loads, (cli.folder / "out" / "run.jsonl").read_text().splitlines())
    return [(line["case"], line["host"]) for line in lines if line["type"] == "result"]


def test_a_cluster_without_machines_is_refused(cluster, run):
    cluster.only()
    done = run([1])
    assert done.returncode == 2 and "dask worker" in done.stderr


def test_identical_devices_share_the_cases_and_nothing_is_left_behind(cli, cluster, run):
    cluster.only(a={}, b={})
    done = run(range(1, 129))
    assert done.returncode == 0, done.stdout + done.stderr
    assert [(row["device"], row["status"]) for row in cli.rows()] == [("a/mine", "pass")] * 128
    assert len(hosts(cli)) == 128 and {host for _, host in hosts(cli)} == {"a", "b"}
    until(lambda: not any(psutil.Process(worker.pid).children() for worker in cluster.workers.values()))
    until(lambda: not list(cluster.folder.glob("opconform-*")))


def test_a_baseline_may_name_a_device_with_any_of_its_machines_or_none(cli, cluster, run):
    cluster.only(a={}, b={})
    cli.write("baseline.txt", "device mine\nfail b/mine neg/n1000\ndevice c/mine")
    done = run([5, 1000], "--baseline", "baseline.txt")
    assert [row["status"] for row in cli.rows()] == ["pass", "xfail"]
    assert done.returncode == 1 and done.stdout.count("which is missing") == 1
    assert "c/mine, which is missing" in done.stdout


@pytest.mark.slow
def test_an_opencl_plugin_travels_with_its_source(cli, cluster, run, pocl):
    cluster.only(a={}, b={})
    (cli.folder / "kernels").mkdir()
    source = (
        "kernel void neg(global float *x, global float *y) { int i = get_global_id(0); y[i] = SIGN x[i]; }"
    )
    cli.write("kernels/neg.cl", f'#include "sign.h"\n{source}')
    cli.write("kernels/sign.h", "#define SIGN -")
    cli.write(
        "gpu.py",
        """
        from opconform.harness import Enqueue, Plugin
        plugin = Plugin("gpu")

        @plugin.opencl("neg", "kernels/neg.cl", dense=True)
        def neg(input, output):
            return Enqueue("neg", [input, output], input.size)
        """,
    )
    device = pocl.replace("opencl:", "b/gpu:")
    done = run([7], "-d", device, plugin="gpu.py")
    assert done.returncode == 0, done.stdout + done.stderr
    assert [(row["device"], row["status"]) for row in cli.rows()] == [(device, "pass")]


@pytest.mark.parametrize(
    ("device", "words"), [("c/mine", "unknown machine 'c'"), ("yours", "no device 'yours'")]
)
def test_a_missing_device_is_refused(cluster, run, device, words):
    cluster.only(a={}, b={})
    done = run([1], "-d", device)
    assert done.returncode == 2 and words in done.stderr


@pytest.mark.slow
def test_distinct_devices_each_get_every_case(cli, cluster, run, tmp_path_factory):
    other = tmp_path_factory.mktemp("other")
    (other / "sitecustomize.py").write_text("import numpy; numpy.__version__ += '+vendor'")
    cluster.only(a={}, odd={"PYTHONPATH": os.pathsep.join([str(other), *sys.path[1:]])})
    done = run([1, 1000])
    assert done.returncode == 1
    assert {(row["device"], row["case"], row["status"]) for row in cli.rows()} == {
        (f"{machine}/mine", case, status)
        for machine in ("a", "odd")
        for case, status in (("neg/n1", "pass"), ("neg/n1000", "fail"))
    }
    command = next(line for line in done.stdout.splitlines() if "opconform repro" in line and "odd/" in line)
    again = cli(*shlex.split(command)[1:])
    assert again.returncode == 0 and list((cli.folder / "repro").glob("neg-*.json")), again.stderr


@pytest.mark.slow
def test_another_version_is_refused(cli, cluster, run, tmp_path_factory):
    metadata = tmp_path_factory.mktemp("old") / "opconform-0.0.1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: opconform\nVersion: 0.0.1\n")
    cluster.only(a={}, old={"PYTHONPATH": str(metadata.parent)})
    done = run([1])
    assert done.returncode == 2 and "but the machine old has version 0.0.1;" in done.stderr
    assert not (cli.folder / "out").exists()


@pytest.mark.slow
def test_the_cases_of_a_killed_machine_move_to_an_identical_one(cli, cluster, run):
    signs = {"SIGNS": str(cli.folder)}
    cluster.only(doomed=signs | {"ROLE": "doomed"}, survivor=signs | {"ROLE": "survivor"})
    done = run(range(1, 129))
    assert done.returncode == 0, done.stdout + done.stderr
    assert cluster.workers["doomed"].wait() == -signal.SIGKILL
    assert "the machine doomed was lost" in done.stdout
    assert sorted(case for case, _ in hosts(cli)) == sorted(f"neg/n{n}" for n in range(1, 129))


@pytest.mark.slow
def test_without_an_identical_machine_the_gate_lists_the_cases_and_resume_runs_them(cli, cluster, run):
    cluster.only(alone={"SIGNS": str(cli.folder), "ROLE": "doomed"})
    done = run(range(1, 65))
    assert done.returncode == 1 and "32 cases were not run" in done.stdout
    assert [row["status"] for row in cli.rows()] == ["pass"] * 32 + ["error"] * 32
    cluster.only(spare={})
    done = run(range(1, 65), "--resume")
    assert done.returncode == 0, done.stdout + done.stderr
    assert [host for _, host in hosts(cli)] == ["alone"] * 32 + ["spare"] * 32
    assert {row["device"] for row in cli.rows()} == {"alone/mine"}


@pytest.mark.slow
def test_a_case_that_resets_machines_is_blamed_after_two(cli, cluster, run):
    cluster.only(x={}, y={}, z={})
    done = run([*range(1, 10), 777, *range(10, 50)])
    assert done.returncode == 1
    assert [(row["case"], row["kind"]) for row in cli.rows() if row["status"] != "pass"] == [
        ("neg/n777", "reset")
    ]
    assert sum(worker.poll() is None for worker in cluster.workers.values()) == 1


def test_a_silent_scheduler_counts_as_a_lost_machine(monkeypatch):
    class Silent:
        woken = threading.Event()
        nthreads = woken.wait

        def submit(self, *arguments, **options):
            return None

    monkeypatch.setattr(connection, "SILENCE", 0.05)
    machine = connection.DaskWorker(Silent(), "a", "address", 1)
    machine._service = None
    with pytest.raises(MachineLost, match="has not answered"):
        machine.run(0, None, [])
    Silent.woken.set()


def test_an_address_without_a_scheduler_is_refused(cli):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        for address in ("", f"nonsense://127.0.0.1:{ours.getsockname()[1]}"):
            done = cli.process("run", "--cluster", address)
            assert done.returncode == 2 and done.stderr.startswith("Error: --cluster"), done.stderr
            assert "Traceback" not in done.stderr
