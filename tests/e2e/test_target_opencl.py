"""`--target` with an OpenCL driver. test_plugin_opencl.py also runs each of its plug-ins through an agent."""

import shutil

import numpy as np
import pytest
from programs import AARCH64, require

from opconform.harness.check.check import check_case
from opconform.harness.check.context import Context
from opconform.impl.agent.build import ARCHITECTURES, compilers, plain_agent
from opconform.impl.agent.link import Link
from opconform.impl.agent.session import Session
from opconform.impl.agent.targets import parse_target
from opconform.impl.agent.transports import connect
from opconform.impl.errors import BuildError, Unavailable
from opconform.impl.opencl.device import OpenCLDevice
from opconform.impl.opencl.local import LocalRuntime
from opconform.impl.opencl.remote import open_on_target, target_devices
from opconform.impl.opencl.runtime import Call
from opconform.reference.errors import BadInput
from opconform.reports.record.record import read_record
from opconform.suites.files import parse_case

pytestmark = pytest.mark.system
HERE = "exec:{agent}"
COUNT = "kernel void count(global uint *x) { x[get_global_id(0)] += get_global_id(0); }"
OVERREADING = """
    from opconform.harness import Enqueue, Plugin

    plugin = Plugin("mine")


    @plugin.opencl("neg", "neg.cl", dtypes=["f32"])
    def neg(input, output):
        return Enqueue("neg", [input, output, int(input.size == 64)], input.size)
"""
NEGATE = """kernel void neg(volatile global float *x, global float *y, int ahead) {
    size_t i = get_global_id(0);
    x[i + ahead];
    y[i] = -x[i];
}"""


def case(op, name="one", attrs=None, **shapes):
    inputs = {
        tensor: {"dtype": "s32" if tensor == "indices" else "f32", "shape": shape}
        for tensor, shape in shapes.items()
    }
    return {"op": op, "name": name, "inputs": inputs, "attrs": attrs or {}}


@pytest.fixture(scope="module")
def runtime(pocl, pocl_library):
    return open_on_target(pocl, connect(parse_target(HERE)), [pocl_library])


@pytest.mark.parametrize(
    "definition",
    [
        case("neg", input=[5]),
        case("conv2d", input=[1, 9, 9, 5], weights=[7, 3, 3, 5], bias=[7]),  # packs its weights
        case("gather", attrs={"axis": 0}, input=[4, 3], indices=[2]),  # may reject its values
    ],
    ids=lambda definition: definition["op"],
)
def test_a_built_case_costs_two_round_trips(runtime, definition):
    context = Context(OpenCLDevice(runtime.name, runtime=runtime), 1, 1 << 30)
    assert check_case(context, parse_case(definition)).status == "pass"
    before = runtime.session.round_trips
    assert check_case(context, parse_case(definition)).status == "pass"
    assert runtime.session.round_trips - before == 2


def test_the_driver_answers_the_agent_as_it_does_pyopencl(runtime, pocl):
    local = LocalRuntime(pocl)
    assert runtime.device == local.device
    assert runtime.capabilities == local.capabilities


def test_a_build_error_has_the_compilers_words(runtime):
    with pytest.raises(BuildError, match="undeclared identifier 'missing'"):
        runtime.kernel("kernel void k(global int *x) { *x = missing; }", "", "k")
    with pytest.raises(BuildError, match="no kernel 'other', only count"):
        runtime.kernel(COUNT, "", "other")


def test_a_refused_launch_is_named_and_the_next_runs_behind_a_busy_kernel(pocl, pocl_library):
    runtime = open_on_target(pocl, connect(parse_target(HERE)), [pocl_library])
    buffers = {"x": runtime.zeros(32)}
    with pytest.raises(RuntimeError, match="clEnqueueNDRangeKernel failed: INVALID_WORK_GROUP_SIZE"):
        runtime.link([Call(COUNT, "", "count", ("x",), (8,), (3,))], buffers)()
    runtime.begin_benchmark()
    runtime.queue_behind_a_busy_kernel()
    run = runtime.link(2 * [Call(COUNT, "", "count", ("x",), (8,), None)], buffers)
    for launches in (1, 2):
        assert run() > 0
        assert buffers["x"].read().view("u4").tolist() == [2 * launches * i for i in range(8)]


def test_buffers_that_nothing_refers_to_are_released(runtime):
    slots = {runtime.allocate(np.zeros(1024, "u1"), origin=256).memory for _ in range(50)}
    assert len(slots) <= 4


@pytest.mark.parametrize(
    ("library", "cause"), [("/no/libOpenCL.so", "No such file"), ("libm.so.6", "no library of OpenCL")]
)
def test_a_named_library_must_be_a_driver(library, cause):
    with pytest.raises(BadInput, match=f"--icd {library}, on the target: .*{cause}"):
        target_devices(connect(parse_target(HERE)), [library])


def test_a_static_agent_says_why_it_has_no_driver():
    require(*AARCH64)
    agent = plain_agent(next(one for one in compilers(ARCHITECTURES["aarch64"]) if "-static" in one))
    with pytest.raises(Unavailable, match="linked statically"):
        target_devices(Session(Link([shutil.which("qemu-aarch64"), str(agent)])), [])


def test_a_plugins_overread_costs_one_case_and_names_the_tensor(cli, pocl, pocl_library):
    cli.write("neg.cl", NEGATE)
    cases = cli.write_cases("cases.json", *(case("neg", f"of{n}", input=[n]) for n in (64, 32)))
    options = ["--plugin", cli.write("mine.py", OVERREADING), "--target", HERE, "--icd", pocl_library]
    done = cli("run", "--cases", cases, *options, "-j1", "--out", "out")
    assert done.returncode == 1, done.stdout + done.stderr
    crash, passed = cli.rows()
    assert (crash["status"], passed["status"]) == ("crash", "pass")
    assert crash["device"] == f"mine{pocl.removeprefix('opencl')}@exec:agent"
    assert "at byte 1 past the end of input" in crash["message"]


@pytest.mark.slow
def test_bench_takes_the_devices_times(cli, pocl_library):
    cases = cli.write_cases("cases.json", case("neg", input=[1000]))
    options = ["--target", HERE, "--icd", pocl_library, "-d", "opencl", "--seconds=0"]
    assert cli("bench", "--cases", cases, *options, "--out", "out").returncode == 0
    (part,) = read_record(cli.folder / "out")
    assert part.header.devices[0].details["timer"] == "device events"
    assert len(part.results[0].samples_us) >= 5
    assert part.ceilings
