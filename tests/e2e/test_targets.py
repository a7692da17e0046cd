"""`--target`, on emulators and on an agent of this machine."""

import os
import shlex
import sys
from pathlib import Path

import pytest
from programs import AARCH64, ARMV7, require

from opconform.harness.check.check import check_case
from opconform.harness.check.context import Context
from opconform.harness.workers.discovery import selects
from opconform.harness.workers.state import WorkerSpec
from opconform.harness.workers.worker import Worker
from opconform.impl.agent.build import ARCHITECTURES, compilers, plain_agent
from opconform.impl.agent.targets import parse_target, parse_targets
from opconform.impl.agent.transports import connect
from opconform.impl.cpuinfo import arm_cores
from opconform.impl.errors import Unavailable
from opconform.impl.registry import Settings, open_device
from opconform.reference.errors import BadInput
from opconform.reports.record.record import read_record
from opconform.suites.files import parse_case

pytestmark = pytest.mark.system
HERE = "exec:{agent}"


def negation(length):
    return {"op": "neg", "name": f"of{length}", "inputs": {"input": {"dtype": "f32", "shape": [length]}}}


SMALL_LARGE_SMALL = [negation(5), negation(40_000), negation(7)]
CONVOLUTION = {
    "op": "conv2d",
    "name": "packed",
    "inputs": {
        "input": {"dtype": "f32", "shape": [1, 9, 9, 5]},
        "weights": {"dtype": "f32", "shape": [7, 3, 3, 5]},
        "bias": {"dtype": "f32", "shape": [7]},
    },
}
BYTE_PRODUCT = {
    "op": "matmul_s8",
    "name": "dots",
    "inputs": {"input": {"dtype": "s8", "shape": [9, 70]}, "weights": {"dtype": "s8", "shape": [11, 70]}},
}
SUMS_WAIT_ON_THE_STACK = {
    "op": "matmul_blocks",
    "name": "deep",
    "inputs": {
        "input": {"dtype": "f32", "shape": [48, 1056]},
        "weights": {"dtype": "u8", "shape": [12, 528]},
        "scales": {"dtype": "f32", "shape": [12, 33]},
    },
}
SUBNORMAL_HALVES = {
    "op": "cast",
    "name": "subnormal",
    "inputs": {"input": {"dtype": "f16", "shape": [3], "values": [6e-8, -3e-5, 1.5]}},
    "outputs": {"output": {"dtype": "f32"}},
}


def faulty(fault):
    script = Path(__file__).with_name("faulty_link.py")
    return f"exec:{shlex.join([sys.executable, str(script), fault])} {{agent}}"


def run(cli, cases, *options):
    return cli(
        "run", "--cases", cli.write_cases("cases.json", *cases), "-dcpu", "-j1", "--out", "out", *options
    )


def outcomes(cli):
    return [(row["status"], row["kind"]) for row in cli.rows()]


def test_several_emulated_processors_pass_in_one_run(cli):
    require(*AARCH64, *ARMV7)
    features = {
        "qemu:aarch64": "dotprod fullfp16 i8mm neon",
        "qemu:aarch64,cpu=cortex-a53": "neon",
        "qemu:armv7,cpu=cortex-a9": "neon",
    }
    cases = [negation(40_000), CONVOLUTION, BYTE_PRODUCT, SUBNORMAL_HALVES]
    done = run(cli, cases, "--threads=3", *(f"--target={target}" for target in features))
    assert done.returncode == 0, done.stdout + done.stderr
    assert outcomes(cli) == [("pass", "")] * 12
    devices = read_record(cli.folder / "out")[0].header.devices
    assert {d.name: d.details["features"] for d in devices} == {f"cpu@{t}": f for t, f in features.items()}
    assert all(device.emulated for device in devices)
    assert devices[1].description == "Cortex-A53, NEON, 3 threads, emulated: its times are meaningless"


def test_armv7_keeps_its_offsets_into_the_stack(cli):
    require(*ARMV7)
    done = run(cli, [SUMS_WAIT_ON_THE_STACK], "--threads=1", "--target=qemu:armv7")
    assert outcomes(cli) == [("pass", "")], done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("static", [False, True], ids=["dynamic", "static"])
@pytest.mark.parametrize("compiler", ["clang", "ziglang"])
@pytest.mark.parametrize(("name", "programs"), [("aarch64", AARCH64), ("armv7", ARMV7)])
def test_other_compilers_build_an_agent_that_runs_kernels(cli, name, programs, compiler, static):
    require(*programs)
    architecture = ARCHITECTURES[name]
    commands = [one for one in compilers(architecture) if compiler in one and ("-static" in one) == static]
    if not commands:
        pytest.skip(f"{compiler} is not installed")
    emulated = shlex.join([programs[0], "-L", f"/usr/{architecture.gnu}", str(plain_agent(commands[0]))])
    cases = [*SMALL_LARGE_SMALL, CONVOLUTION, BYTE_PRODUCT]
    done = run(cli, cases, "--target", f"exec:{emulated}", "--timeout=600")
    assert outcomes(cli) == [("pass", "")] * len(cases), done.stdout + done.stderr


def round_trips_of(state, case):
    before = state.device.session.round_trips
    return check_case(state, case).status, state.device.session.round_trips - before


def test_a_case_costs_one_round_trip_a_launch(monkeypatch):
    """Even the first, which loads code, and one that packs its weights or may reject its values."""
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, Path(__file__).parents[:2])))
    inputs = {"input": {"dtype": "f32", "shape": [4, 3]}, "indices": {"dtype": "s32", "shape": [2]}}
    gather = {"op": "gather", "name": "checked", "inputs": inputs, "attrs": {"axis": 0}}
    spec = WorkerSpec("cpu@here", settings=Settings(target=parse_target(HERE)), max_memory=1 << 30)
    with Worker(spec) as worker:
        for case in (negation(5), CONVOLUTION, gather):
            assert worker.call(300, round_trips_of, parse_case(case)) == ("pass", 2)


def test_a_crash_costs_one_case_names_the_tensor_and_can_be_reduced(cli):
    assert run(cli, SMALL_LARGE_SMALL, "--target", faulty("overread")).returncode == 1
    assert outcomes(cli) == [("pass", ""), ("crash", "SIGSEGV"), ("pass", "")]
    crash = cli.rows()[1]
    assert "at byte 1 past the end of input" in crash["message"]

    repro = ["repro", "out", crash["case"], "--budget=0", "--out=reduced"]
    refused = cli(*repro)
    assert refused.returncode == 2
    assert "--target must name" in refused.stderr
    assert cli(*repro, "--target", faulty("overread")).returncode == 0
    assert list((cli.folder / "reduced").glob("neg-*.json"))


@pytest.mark.slow
def test_a_hang_costs_one_case(cli):
    assert run(cli, SMALL_LARGE_SMALL, "--target", faulty("hang"), "--timeout=10").returncode == 1
    assert outcomes(cli) == [("pass", ""), ("timeout", "timeout"), ("pass", "")]


@pytest.mark.parametrize("fault", ["drop", pytest.param("garble", marks=pytest.mark.slow)])
def test_a_broken_link_is_no_pass(cli, fault):
    assert run(cli, SMALL_LARGE_SMALL, "--target", faulty(fault)).returncode != 0
    assert outcomes(cli) == [("pass", ""), ("error", "link"), ("pass", "")]


def test_a_case_that_the_target_has_no_room_for_is_skipped(cli):
    cases = [negation(5), negation(3 << 20), negation(7)]
    assert (
        run(cli, cases, "--target", f"exec:prlimit --data={32 << 20} {{agent}}", "--threads=1").returncode
        == 0
    )
    assert outcomes(cli) == [("pass", ""), ("skip", "unsupported"), ("pass", "")]
    assert "too large for the target" in cli.rows()[1]["message"]


def test_a_case_beyond_the_free_memory_is_not_even_sent():
    """Linux would grant the memory, and kill something once it is used."""
    device = open_device("numpy")
    device.memory = 512 << 10
    small, large = (check_case(Context(device, 1, 1 << 30), parse_case(negation(n))) for n in (5, 40_000))
    assert (small.status, large.status) == ("pass", "skip")
    assert large.message == "it is too large for the target: its tensors take 625 KiB, and 512 KiB are free"


@pytest.mark.slow
def test_bench_samples_on_the_target(cli):
    cases = cli.write_cases("cases.json", negation(1000))
    assert (
        cli("bench", "--cases", cases, "--target", HERE, "-dcpu", "--seconds=0", "--out", "out").returncode
        == 0
    )
    (part,) = read_record(cli.folder / "out")
    assert len(part.results[0].samples_us) >= 5
    assert [ceilings.device for ceilings in part.ceilings] == ["cpu@exec:agent"]


@pytest.mark.parametrize(
    ("target", "arguments"),
    [("ssh:me@$(board)", ["-T", "--", "me@$(board)"]), ("adb:a;b", ["-s", "a;b", "shell", "-T"])],
)
def test_the_upload_leaves_nothing_and_no_shell_sees_the_users_text(tmp_path, monkeypatch, target, arguments):
    """The stand-in for ssh or adb gives its last argument to a shell, as their servers do."""
    program, remote = tmp_path / target[:3], tmp_path / "remote folder"
    program.write_text(
        '#!/bin/sh\nprintf "%s\\n" "$@" > "$0.arguments"; printf Welcome\n'
        'for last; do :; done; exec sh -c "$last"'
    )
    program.chmod(0o755)
    remote.mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("TMPDIR", str(remote))
    session = connect(parse_target(target))
    assert session.read_files(["/proc/self/cmdline"])[0].startswith(f"{remote}/opconform-agent")
    assert not list(remote.iterdir())
    session.close()
    *given, command = Path(f"{program}.arguments").read_text().splitlines()
    assert given == arguments
    assert target[4:] not in command


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("exec:no-such-program", "cannot run no-such-program"),
        ("exec:sh -c 'echo no power >&2; exit 3'", "sh ended with status 3; no power"),
    ],
)
def test_a_target_that_does_not_start_is_bad_input(cli, target, cause):
    done = run(cli, [negation(5)], "--target", target)
    assert done.returncode == 2
    assert cause in done.stderr


@pytest.mark.parametrize("status", [0, 127])
def test_an_upload_that_writes_nothing_is_named_and_removed(tmp_path, monkeypatch, status):
    """A shell would run the empty file with success."""
    for name, script in {"ssh": 'for last; do :; done; exec sh -c "$last"', "dd": f"exit {status}"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with pytest.raises(Unavailable, match="dd is missing, or cannot write"):
        connect(parse_target("ssh:board"))
    assert not list(tmp_path.glob("opconform-agent*"))


@pytest.mark.parametrize("target", ["ssh:board", "adb:"])
def test_a_missing_client_is_named(monkeypatch, target):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(Unavailable, match=f"there is no {target[:3]}; install"):
        connect(parse_target(target))


@pytest.mark.parametrize(
    "text", ["", "board", "adb", "ssh:", "ssh:-oProxyCommand=x", "ssh:a b", "qemu:mips", "exec: ", "exec:'a"]
)
def test_what_is_no_target_is_refused(text):
    with pytest.raises(BadInput, match="--target"):
        parse_target(text)


def test_targets_have_names_of_one_word_that_tell_them_apart():
    texts = ["adb:", "ssh:pi@[::1]", "exec:/opt/run a", "exec:run b", "exec:run b"]
    assert [target.name for target in parse_targets(texts)] == [
        "adb",
        "ssh:pi@_::1_",
        "exec:run",
        "exec:run~2",
    ]


def test_a_selector_may_name_the_target():
    names = ["cpu@ssh:pi@a", "cpu@ssh:pi@ab", "opencl:mali@ssh:pi@a"]

    def selected(selector):
        return [name for name in names if selects(selector, name)]

    assert selected("cpu") == names[:2]
    assert selected("cpu@ssh:pi@a") == names[:1]
    assert selected("opencl") == selected("opencl:mali") == selected("opencl@ssh:pi@a") == names[2:]


def test_each_kind_of_core_is_named():
    core = "processor\t: 0\nCPU implementer\t: {}\nCPU variant\t: 0x2\nCPU part\t: {}\n\n".format
    cpuinfo = 4 * core("0x41", "0xd05") + 2 * core("0x41", "0xd0b") + core("0x51", "0x804")
    assert arm_cores(cpuinfo) == "4 x Cortex-A55 + 2 x Cortex-A76 + 1 x Qualcomm part 0x804"
