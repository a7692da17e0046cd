"""Every check fires on a kernel that is broken in that way, and only then."""

import ctypes

import numpy as np
import pytest
from judging import context_of, results
from msgspec import structs

from opconform.harness import Plugin
from opconform.harness.check.check import check_case
from opconform.harness.check.context import Context
from opconform.harness.plugins.loading import load_plugins
from opconform.impl import open_device
from opconform.reference.dtypes import DTYPES, FLOAT, bits
from opconform.suites import Case, CaseTensor
from opconform.suites.files import parse_case
from opconform.suites.matrix import typed

FAULTS = """
    import ctypes, os, signal, time
    import numpy as np
    from opconform.harness import Plugin, Rejected

    def beyond(tensor, elements):
        "One element, so many from the tensor's first."
        address = tensor.array.ctypes.data + elements * tensor.array.itemsize
        return np.ctypeslib.as_array((ctypes.c_float * 1).from_address(address))

    def span(tensor):
        return (tensor.shape[0] - 1) * tensor.strides[0] + tensor.shape[1]

    def faulty(spoil):
        plugin = Plugin(spoil.__name__)
        launches = []

        @plugin.kernel("neg")
        def neg(input, output):
            before = output.array.copy()
            np.negative(input.array, out=output.array)
            launches.append((input, output))
            spoil(input, output, before, launches)

        globals()["plugin_" + spoil.__name__] = plugin

    @faulty
    def right(x, y, before, launches): pass
    @faulty
    def one_ulp(x, y, before, launches): y.array[2, 4] = np.nextafter(y.array[2, 4], np.float32(9))
    @faulty
    def unwritten(x, y, before, launches): y.array[1, 1] = before[1, 1]
    @faulty
    def unwritten_nan(x, y, before, launches): y.array[0, 1] = before[0, 1]
    @faulty
    def unwritten_zero(x, y, before, launches): y.array[0, 0] = before[0, 0]
    @faulty
    def zero_sign(x, y, before, launches): y.array[...] = 0 - x.array
    @faulty
    def accumulates(x, y, before, launches): y.array[...] += before
    @faulty
    def past_end(x, y, before, launches): beyond(y, span(y))[0] = 0
    @faulty
    def before_start(x, y, before, launches): beyond(y, -1)[0] = 0
    @faulty
    def copies_guard(x, y, before, launches): beyond(y, span(y))[0] = beyond(x, span(x))[0]
    @faulty
    def padding(x, y, before, launches): beyond(y, 5)[0] = 0
    @faulty
    def reads_padding(x, y, before, launches): y.array[0, 4] += 0 * beyond(x, 5)[0]
    @faulty
    def changes_input(x, y, before, launches): x.array[1, 2] = 7
    @faulty
    def stale(x, y, before, launches):
        if len(launches) % 2 == 0: y.array[...] = launches[-2][1].array
    @faulty
    def unused_overread(x, y, before, launches): float(beyond(x, span(x))[0])
    @faulty
    def raises(x, y, before, launches): raise KeyError("oops")
    @faulty
    def rejects(x, y, before, launches): raise Rejected("no")
    @faulty
    def segfault(x, y, before, launches): ctypes.string_at(0)
    @faulty
    def aborts(x, y, before, launches): os.abort()
    @faulty
    def exits(x, y, before, launches): os._exit(0)
    @faulty
    def killed(x, y, before, launches): os.kill(os.getpid(), signal.SIGKILL)
    @faulty
    def first_time(x, y, before, launches): y.array[2, 2] += len(launches) == 1
"""
VALUES = [0, "nan", *range(2, 15)]
CASE = {
    "name": "padded",
    "op": "neg",
    "inputs": {"input": {"dtype": "f32", "shape": [3, 5], "offset": 1, "row_padding": 2, "values": VALUES}},
    "outputs": {"output": {"offset": 3, "row_padding": 1}},
}


IN_A_WORKER = ("unused_overread", "segfault", "aborts", "exits", "killed", "first_time", "one_ulp")


@pytest.fixture(scope="module")
def faults(module_cli):
    """Each faulty plug-in by its name."""
    loaded = load_plugins([str(module_cli.write("faults.py", FAULTS))])
    return {name: plugin for name, (_, plugin) in loaded.items()}


@pytest.fixture(scope="module")
def run_in_workers(module_cli, faults):
    """What the command printed, and each device's row."""
    module_cli.write_cases("case.json", CASE)
    devices = [f"--device={name}" for name in IN_A_WORKER]
    done = module_cli("run", "--plugin", "faults.py", *devices, "--cases", "case.json", "--out", "out")
    assert done.returncode == 1, done.stderr
    return done.stdout, {row["device"]: row for row in module_cli.rows()}


@pytest.mark.parametrize(
    ("device", "status", "kind", "words"),
    [
        ("right", "pass", "", ""),
        ("one_ulp", "fail", "values", "1 of 15 elements"),
        ("unwritten", "fail", "unwritten", "1 of 15 elements"),
        ("unwritten_nan", "fail", "unwritten", "1 of 15 elements"),
        ("unwritten_zero", "fail", "unwritten", "1 of 15 elements"),
        ("zero_sign", "fail", "values", "1 of 15 elements"),
        ("accumulates", "fail", "unwritten", "14 of 15 elements"),
        ("past_end", "fail", "guard", "outside output"),
        ("before_start", "fail", "guard", "outside output"),
        ("copies_guard", "fail", "guard", "outside output"),
        ("padding", "fail", "padding", "row padding of output"),
        ("reads_padding", "fail", "values", "1 of 15 elements"),
        ("changes_input", "fail", "input", "the input input changed"),
        ("stale", "fail", "values", "second launch"),
        ("unused_overread", "crash", "SIGSEGV", "SIGSEGV"),
        ("raises", "fail", "exception", "KeyError: 'oops' (faults.py, line"),
        ("rejects", "fail", "rejected", "valid values were rejected"),
        ("segfault", "crash", "SIGSEGV", "SIGSEGV"),
        ("aborts", "crash", "SIGABRT", "SIGABRT"),
        ("exits", "crash", "exit-status-0", "exit status 0"),
        ("killed", "error", "memory", "out of memory"),
        ("first_time", "flaky", "values", "passed when run again"),
    ],
)
def test_fault_is_named(faults, run_in_workers, device, status, kind, words):
    if device in IN_A_WORKER:
        row = run_in_workers[1][device]
    else:
        row = structs.asdict(*results(faults[device], [parse_case(CASE)]))
    assert (row["status"], row["kind"]) == (status, kind)
    assert words in row["message"]


def test_failure_shows_index_input_result_and_range(run_in_workers):
    assert "output[2, 4]: input 14.0, got -13.999999, accepted -14.0" in run_in_workers[0]


def copying(spoil, dtype):
    """The result of padding with nothing, by a kernel that then calls `spoil` on its arrays."""
    plugin = Plugin("mine")

    @plugin.kernel("pad", dtypes=[dtype])
    def copy(input, output, paddings):
        before = output.array.copy()
        output.array = input.array
        spoil(input.array, output.array, before)

    tensor = structs.replace(typed(dtype, (2, 50)), row_padding=2)
    case = Case("copy", "pad", {"input": tensor}, {"output": tensor}, {"paddings": [[0, 0]] * 2}, "edges")
    (result,) = results(plugin, [case])
    return result


def padding_of(array):
    return np.lib.stride_tricks.as_strided(bits(array), (1, 52))[0, 50:].view(array.dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_poison_and_guards_work_for_every_dtype(dtype):
    assert copying(lambda x, y, before: None, dtype).status == "pass"
    unwritten = copying(lambda x, y, before: np.copyto(y, before), dtype)
    assert (unwritten.kind, unwritten.wrong) == ("unwritten", 100)
    assert copying(lambda x, y, before: np.copyto(padding_of(y), padding_of(x)), dtype).kind == "padding"


@pytest.mark.parametrize(("place", "kind"), [(-1, "guard"), (0, "values"), (50_000, "guard")])
def test_a_large_dense_output_is_guarded_at_both_ends(place, kind):
    plugin = Plugin("mine")

    @plugin.kernel("neg")
    def neg(input, output):
        output.array = -input.array
        ctypes.c_float.from_address(output.array.ctypes.data + 4 * place).value = 1234.5

    (result,) = results(plugin, [Case("large", "neg", {"input": typed("f32", (50_000,))})])
    assert result.kind == kind


@pytest.mark.parametrize("dtype", FLOAT)
def test_a_float_input_lies_between_nans_and_then_between_huge_numbers(dtype):
    seen = []
    copying(lambda x, y, before: seen.append(padding_of(x).astype("f8")), dtype)
    assert np.isnan(seen[0]).all()
    assert (np.abs(seen[1]) > 5e4).all()


def test_an_s64_that_is_off_by_one_is_found_and_shown_exactly():
    def off_by_one(x, y, before):
        y[y == 2**63 - 1] -= 1

    result = copying(off_by_one, "s64")
    assert result.kind == "values"
    assert f"got {2**63 - 2}, accepted {2**63 - 1}" in result.examples[0]


LOOKUP = """
    from opconform.harness import Plugin, Rejected
    clamps, checks, lenient = Plugin("clamps"), Plugin("checks"), Plugin("lenient")

    @clamps.kernel("embedding_lookup")
    @lenient.kernel("embedding_lookup")
    def clamping(input, lookups, output):
        output.array[...] = input.array.take(lookups.array, 0, mode="clip")

    @checks.kernel("embedding_lookup")
    def checking(input, lookups, output):
        if lookups.array.min() < 0 or lookups.array.max() >= input.shape[0]:
            raise Rejected
        clamping(input, lookups, output)

    @lenient.validate("embedding_lookup")
    def anything(input):
        pass
"""


def lookup(name, rank, lookups, **rest):
    tensors = {"input": {"dtype": "u8", "shape": [3, 2][:rank]}}
    tensors["lookups"] = {"dtype": "s32", "shape": [len(lookups)], "values": lookups}
    return {"name": name, "op": "embedding_lookup", "inputs": tensors, **rest}


def test_invalid_cases_must_be_rejected_and_stated_values_must_be_right(cli):
    plugins = load_plugins([str(cli.write("lookup.py", LOOKUP))])
    contexts = {name: context_of(plugin) for name, (_, plugin) in plugins.items()}
    contexts["cpu"] = Context(open_device("cpu", threads=1), seed=1, max_memory=1 << 28)
    cases = [
        lookup("valid", 2, [2, 0]),
        lookup("index", 2, [3], invalid=True),
        lookup("rank", 1, [0], invalid=True),
        lookup("mislabelled", 2, [0], invalid=True),
        lookup("unlabelled", 2, [9]),
    ]
    statuses = {
        name: [check_case(context, parse_case(case)).status for case in cases]
        for name, context in contexts.items()
    }
    assert statuses == {
        "cpu": ["pass", "pass", "pass", "error", "error"],
        "clamps": ["pass", "fail", "skip", "error", "error"],
        "checks": ["pass", "pass", "skip", "error", "error"],
        "lenient": ["pass", "fail", "fail", "error", "error"],
    }
    inputs = {"input": CaseTensor("s32", (2,), values=(1, 2))}
    misstated = check_case(
        contexts["cpu"], Case("bad", "neg", inputs, {"output": CaseTensor(values=(-1, 2))})
    )
    assert misstated.status == "error"
    assert "stated 2, accepted -2" in misstated.message


def test_case_past_the_memory_limit_is_skipped_before_the_device_sees_it(monkeypatch):
    context = Context(open_device("numpy"), seed=1, max_memory=1 << 28)
    assert check_case(context, parse_case(CASE)).status == "pass"
    monkeypatch.setattr(context.device, "configure", None)
    result = check_case(context, Case("huge", "neg", {"input": CaseTensor("f32", (2**20, 2**20))}))
    assert (result.status, "past --max-memory" in result.message) == ("skip", True)


@pytest.mark.parametrize(("spoilt", "index", "kind"), [("output", -1, "guard"), ("input", 50_000, "input")])
def test_a_stray_write_beside_or_into_a_large_dense_tensor(spoilt, index, kind):
    plugin = Plugin("stray")

    @plugin.kernel("neg")
    def neg(input, output):
        np.negative(input.array, out=output.array)
        tensor = {"input": input, "output": output}[spoilt]
        ctypes.c_float.from_address(tensor.array.ctypes.data + 4 * index).value = 0.123

    (result,) = results(plugin, [Case("large", "neg", {"input": CaseTensor("f32", (100_000,))})])
    assert (result.status, result.kind, result.wrong) == ("fail", kind, 1)
