"""Kernels in C and C++: on the host, on an emulated board, and in firmware."""

import shlex
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from programs import AARCH64, CORTEX_M, require

from opconform.harness.check.check import check_case
from opconform.harness.check.context import Context
from opconform.harness.plugins.c_device import CDevice, open_c_source
from opconform.harness.plugins.c_terms import parse_terms
from opconform.harness.plugins.loading import load_plugins
from opconform.impl.agent.build import SOURCES
from opconform.impl.agent.calls import Call
from opconform.impl.agent.protocol import Kind, words
from opconform.impl.agent.session import AgentError
from opconform.impl.agent.targets import parse_target
from opconform.impl.agent.transports import connect
from opconform.impl.errors import DeviceDied, Unavailable
from opconform.impl.registry import Settings
from opconform.reference import Conventions
from opconform.reference.errors import BadInput
from opconform.reports.record.record import read_record
from opconform.suites.files import parse_case

pytestmark = pytest.mark.system
EXAMPLES = Path(__file__).parents[2] / "examples"
KERNELS = Path(__file__).with_name("c") / "kernels.c"
PLACES = ["host", "qemu:aarch64", "firmware"]
# The kernel for neg does what the length of its input says.
RIGHT, WRONG, OVERREAD, OVERWRITE, PAST_SCRATCH, FAILS, REJECTS, SKIPS, EXITS, PRINTS, NEXT_KERNEL = range(
    1, 12
)


def negation(length, **layout):
    inputs = {"input": {"dtype": "f32", "shape": [length], **layout}}
    return {"op": "neg", "name": f"of{length}", "inputs": inputs}


@pytest.fixture(scope="module")
def firmware(tmp_path_factory):
    require(*CORTEX_M)
    image = tmp_path_factory.mktemp("firmware") / "kernels.elf"
    subprocess.run([EXAMPLES / "cortex_m55/build", "-Wall", "-Werror", "-o", image, KERNELS], check=True)
    return f"exec:{shlex.join(map(str, [EXAMPLES / 'cortex_m55/qemu-m55', image]))}"


@contextmanager
def opened(source=KERNELS, target=None, options=""):
    if target == "qemu:aarch64":
        require(*AARCH64)
    device = open_c_source(
        source, "mine", Settings(target=target and parse_target(target), c_options=options)
    )
    try:
        yield device
    finally:
        device.session.close()


@pytest.fixture(params=PLACES)
def device(request):
    if request.param == "firmware":
        session = connect(parse_target(request.getfixturevalue("firmware")))
        yield CDevice("firmware", session)
        session.close()
    else:
        with opened(target=None if request.param == "host" else request.param) as device:
            yield device


def judge(device, case):
    return check_case(Context(device, seed=1, max_memory=1 << 28), parse_case(case))


def test_each_behaviour_gets_its_verdict(device):
    expected = {
        RIGHT: ("pass", "", ""),
        WRONG: ("fail", "values", "1 of 2 elements"),
        OVERWRITE: ("fail", "guard", "outside output"),
        PAST_SCRATCH: ("fail", "guard", "outside a scratch buffer of 24 bytes"),
        FAILS: ("fail", "exception", "the kernel failed: out of luck"),
        REJECTS: ("fail", "rejected", "not these"),
        SKIPS: ("skip", "unsupported", "only now known"),
        PRINTS: ("pass", "", ""),
        NEXT_KERNEL: ("pass", "", ""),
    }
    for length, (status, kind, phrase) in expected.items():
        result = judge(device, negation(length))
        assert (result.status, result.kind) == (status, kind), result.message
        assert phrase in result.message
    assert judge(device, negation(RIGHT, offset=3)).status == "pass"
    with pytest.raises(DeviceDied, match="at byte 1 past the end of input"):
        judge(device, negation(OVERREAD))


def test_a_kernel_that_exits_is_a_crash(device):
    with pytest.raises(DeviceDied, match="died of exit"):
        judge(device, negation(EXITS))


def test_descriptions_arrive_whole(device):
    """These kernels give what they were told as their reason to skip."""
    codes = {"dtype": "qasymm8_signed", "scale": 0.5, "zero_point": -3}
    weights = {"shape": [2, 1, 1, 3], "scale": [0.25, 4], "zero_point": 1, "quantized_axis": -4}
    convolution = {
        "op": "conv2d",
        "name": "told",
        "inputs": {"input": codes | {"shape": [1, 2, 2, 3], "row_padding": 2}, "weights": codes | weights},
        "attrs": {"padding": [[0, 1], [2, 3]], "activation": "relu"},
        "outputs": {"output": codes},
    }
    told = judge(device, convolution).message.split("|")
    assert told[:3] == [
        "input qasymm8_signed 12 1/20 2/10 2/5 3/1 -1 0.5,-3",
        "weights qasymm8_signed 6 2/3 1/3 1/3 3/1 0 0.25,1 4,1",
        "output qasymm8_signed 42 1/42 3/14 7/2 2/1 -1 0.5,-3",
    ]
    assert {"padding '' 0,0 1,1 2,2 3,3", "activation 'relu'", "groups '' 1,1"} < set(told)
    clamp = {"op": "clamp", "name": "told", "inputs": {"input": {"dtype": "f32", "shape": []}}}
    assert judge(device, clamp | {"attrs": {"low": -1.5}}).message == (
        "input f32 1 -1|output f32 1 -1|low '' 0,-1.5|high '' 0,inf|"
    )


def test_an_index_can_be_rejected(device):
    inputs = {
        "input": {"dtype": "f32", "shape": [3, 1]},
        "lookups": {"dtype": "s32", "shape": [1], "values": [3]},
    }
    case = {"op": "embedding_lookup", "name": "outside", "inputs": inputs, "invalid": True}
    result = judge(device, case)
    assert result.status == "pass", result.message


def test_round_trips_and_a_kernel_in_place():
    case = {"op": "abs", "name": "in-place", "inputs": {"input": {"dtype": "f32", "shape": [9]}}}
    with opened() as device:
        for each, trips in ((case, 2), (negation(RIGHT), 3)):  # the second has a `configure`
            before = device.session.round_trips
            assert judge(device, each).status == "pass"
            assert device.session.round_trips - before == trips


def test_the_agent_refuses_cut_or_garbled_descriptions():
    with opened() as device:
        session = device.session
        call = Call(session, 0, parse_case(negation(RIGHT)).resolve()[0])
        whole = call._buffer.read().tobytes()
        for broken in [
            *(whole[:end] for end in range(len(whole))),
            b"\xff" * 8 + whole[8:],
            whole + bytes(8),
        ]:
            buffer = session.allocate(len(broken))
            buffer.write(broken)
            with pytest.raises(AgentError, match="not descriptions"):
                session.result(session.request(Kind.CONFIGURE_KERNEL, words(0, buffer.handle, 2, 0)))
        with pytest.raises(AgentError, match="not a call"):
            session.result(session.request(Kind.RUN_KERNEL, call.to_run([0], 0, 0)))


@pytest.mark.parametrize("language", [["gcc", "-std=c99", "-xc"], ["g++", "-std=c++11", "-xc++"]])
def test_the_header_stands_alone(language):
    require(language[0])
    checks = ["-pedantic", "-Wall", "-Wextra", "-Werror", "-fsyntax-only"]
    subprocess.run([*language, *checks, SOURCES / "opconform.h"], check=True)


def negating_with(folder, declaration, name="mine.c", op="neg", terms="dtypes=f32 dense"):
    (folder / name).write_text(f"""
        #include <opconform.h>
        {declaration}
        static opconform_status run(opconform_call *call) {{
            *(float *)call->tensors[1].data = SIGN * *(float *)call->tensors[0].data;
            return OPCONFORM_OK;
        }}
        static const opconform_kernel kernels[] = {{{{"{op}", "{terms}", run}}}};
        OPCONFORM_PLUGIN("mine", kernels);
    """)
    return folder / name


def status_of(source, options=""):
    with opened(source, options=options) as device:
        return judge(device, negation(1)).status


def test_an_edited_header_is_built_anew(tmp_path):
    source = negating_with(tmp_path, '#include "sign.h"')
    for sign, status in ((-1, "pass"), (+1, "fail")):
        (tmp_path / "sign.h").write_text(f"#define SIGN {sign}")
        assert status_of(source) == status


def test_a_changed_library_is_linked_anew_and_can_be_the_plugin(tmp_path):
    folder = tmp_path / "with space"
    folder.mkdir()
    source = negating_with(folder, "extern float SIGN;")
    for sign, status in ((-1, "pass"), (+1, "fail")):
        (folder / "sign.c").write_text(f"float SIGN = {sign};")
        subprocess.run(["gcc", "-c", f"-I{SOURCES}", "sign.c", "mine.c"], cwd=folder, check=True)
        subprocess.run(["ar", "rcs", "libsign.a", "sign.o", "mine.o"], cwd=folder, check=True)
        assert status_of(source, shlex.join(["-L", str(folder), "-lsign"])) == status
        assert status_of(folder / "libsign.a") == status


def test_a_shared_library_that_the_target_lacks(tmp_path):
    require(*AARCH64)
    (tmp_path / "sign.c").write_text("float SIGN = -1;")
    subprocess.run(
        ["aarch64-linux-gnu-gcc", "-shared", "sign.c", "-o", "libsign.so"], cwd=tmp_path, check=True
    )
    source, options = negating_with(tmp_path, "extern float SIGN;"), f"-L{tmp_path} -lsign"
    with (
        pytest.raises(Unavailable, match="shared library is missing"),
        opened(source, "qemu:aarch64", options),
    ):
        pass
    with opened(source, "qemu:aarch64", f"{options} -Wl,-rpath,{tmp_path}") as device:
        assert judge(device, negation(1)).status == "pass"


def test_cxx_with_its_library(tmp_path):
    require("g++")
    declaration = "#include <new>\nstatic int *sign = new int(-1);\n#define SIGN *sign"
    assert status_of(negating_with(tmp_path, declaration, "mine.cpp"), "-std=c++17 -Werror") == "pass"


@pytest.mark.parametrize(
    ("mistake", "phrase"),
    [
        ({"declaration": ""}, r"(?s)cannot build mine.c.*mine.c:\d+.*SIGN"),
        ({"op": "nag"}, r"kernel 1 of its table \(nag\).*neg"),
        ({"terms": "dtypes=f23"}, r"kernel 1 of its table \(neg\).*f23"),
        ({"declaration": "#define SIGN 1\n#define opconform_plugin other"}, "must have OPCONFORM_PLUGIN"),
        (
            {"declaration": "#define SIGN 1\n#undef OPCONFORM_VERSION\n#define OPCONFORM_VERSION 9"},
            "version 9",
        ),
    ],
)
def test_a_mistake_in_the_source_is_named(tmp_path, mistake, phrase):
    with pytest.raises(Unavailable, match=phrase):
        status_of(negating_with(tmp_path, **{"declaration": "#define SIGN -1"} | mistake))


def test_a_source_is_never_credited_with_a_commands_own_kernels(firmware):
    with pytest.raises(Unavailable, match="cannot be built into"), opened(target=firmware):
        pass


@pytest.mark.parametrize(
    ("name", "phrase"), [("cpu.c", "reserved; rename"), ("libmine.so", "give its source")]
)
def test_a_file_that_cannot_be_a_plugin(tmp_path, name, phrase):
    (tmp_path / name).touch()
    with pytest.raises(BadInput, match=phrase):
        load_plugins([str(tmp_path / name)])


def test_terms():
    text = "dtypes.input=f32,f16 accepts=bias=None ranks=1,2\ndense border=3 requantize=f32 division_ulps=2.5"
    assert parse_terms(text) == {
        "dtypes": {"input": ["f32", "f16"]},
        "accepts": ["bias=None"],
        "ranks": [1, 2],
        "dense": True,
        "border": 3,
        "conventions": Conventions(requantize="f32", division_ulps=2.5),
    }


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("overead=16", "overread"),
        ("dense=false", "takes no value"),
        ("border = 3", "needs a value"),
        ("border=x", "a whole number"),
        ("border=1 border=2", "twice"),
        ("requantize=two", "two_step"),
        ("dtypes=f32 dtypes.input=f16", "either"),
    ],
)
def test_a_mistake_in_the_terms_is_named(text, phrase):
    with pytest.raises(ValueError, match=phrase):
        parse_terms(text)


@pytest.mark.parametrize("target", [[], ["--target=qemu:aarch64"]], ids=["host", "aarch64"])
def test_the_example(cli, target):
    if target:
        require(*AARCH64)
    plugin = ["--plugin", EXAMPLES / "kernels.c", "--c-options=-Wall -Werror"]
    done = cli("run", *plugin, *target, "--suite=smoke", "-j1", "--out=out")
    assert done.returncode == 0, done.stdout + done.stderr
    assert {row["op"] for row in cli.rows() if row["status"] == "pass"} == {"neg", "softmax"}
    (part,) = read_record(cli.folder / "out")
    assert [device.name for device in part.header.devices] == [
        "kernels@qemu:aarch64" if target else "kernels"
    ]
    assert "--c-options=-Wall -Werror" in part.header.flags


def test_firmware_is_found_and_a_crash_costs_one_case(cli, firmware):
    cases = cli.write_cases("cases.json", *map(negation, (RIGHT, OVERREAD, PRINTS)))
    assert cli("run", "--target", firmware, "--cases", cases, "-j1", "--out=out").returncode == 1
    assert [row["status"] for row in cli.rows()] == ["pass", "crash", "pass"]
    (device,) = read_record(cli.folder / "out")[0].header.devices
    assert (device.name, device.emulated) == ("firmware@exec:qemu-m55", True)


@pytest.mark.slow
def test_bench_times_a_kernel_with_scratch_memory(cli):
    case = {"op": "softmax", "name": "rows", "inputs": {"input": {"dtype": "f32", "shape": [8, 500]}}}
    options = ["--cases", cli.write_cases("cases.json", case), "--seconds=0", "--out=out"]
    assert cli("bench", "--plugin", EXAMPLES / "kernels.c", *options).returncode == 0
    assert float(cli.rows()[0]["time_us"]) > 0
