"""Benchmarks and comparisons. Times come from made-up samples wherever a verdict depends on them."""

import json
import os
import random
import threading
import weakref
from dataclasses import replace
from functools import partial
from itertools import repeat
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from opconform.harness.bench import affinity, rounds, sampling, stopping, tuner
from opconform.harness.bench.rounds import PASSES, Bench, typical_rate
from opconform.harness.workers.state import WorkerSpec, WorkerState
from opconform.harness.workers.worker import Worker
from opconform.impl import host, open_device
from opconform.impl.device import Launch
from opconform.impl.opencl.tuning import Choice
from opconform.impl.registry import Settings
from opconform.reports.analysis.comparison import (
    LEAST_SAMPLES,
    compare_runs,
    verdict_across_runs,
    verdict_in_pairs,
)
from opconform.reports.analysis.gate import judge
from opconform.reports.analysis.noise import noise
from opconform.reports.analysis.speed import least_seconds, paired_verdict, speeds
from opconform.reports.record.record import Ceilings, DeviceRecord, End, Header, Part, Result
from opconform.suites import matrix
from opconform.suites.data import input_values

CASE = {"name": "small", "op": "neg", "inputs": {"input": {"dtype": "f32", "shape": [64, 100]}}}
PLUGINS = """
    import numpy as np
    from opconform.harness import Plugin
    right, wrong, tires = Plugin("right"), Plugin("wrong"), Plugin("tires")
    right.kernel("neg")(lambda input, output: np.negative(input.array, out=output.array))
    wrong.kernel("neg")(lambda input, output: np.positive(input.array, out=output.array))
    lives = iter(range(5))
    tires.kernel("neg")(lambda input, output: (next(lives), np.negative(input.array, out=output.array)))
"""


def test_bench_times_only_what_passes(cli, pocl):
    cli.write("plugins.py", PLUGINS)
    cli.write_cases("cases.json", CASE)
    devices = [word for name in (pocl, "right", "wrong", "tires") for word in ("-d", name)]
    done = cli(
        "bench", "--plugin", "plugins.py", *devices, "--cases", "cases.json", "--seconds", "0", "--out", "out"
    )
    assert done.returncode == 1, done.stderr
    rows = {row["device"]: row for row in cli.rows()}
    for name in (pocl, "right"):
        assert float(rows[name]["gbps"]) == pytest.approx(
            51200 / float(rows[name]["time_us"]) / 1e3, rel=1e-4
        )
        assert float(rows[name]["ceiling_fraction"]) > 0
        assert float(rows[name]["speedup"]) > 0
    assert [(rows[name]["status"], rows[name]["time_us"]) for name in ("wrong", "tires")] == [
        ("fail", "")
    ] * 2
    assert "geometric mean" in done.stdout
    assert cli("compare", "out", "out", "--out", "compared").returncode == 0
    assert (cli.folder / "compared/report.html").exists()


def test_bench_resumes(cli):
    cli.write("plugins.py", PLUGINS)
    cli.write_cases("cases.json", CASE, CASE | {"name": "second"})
    command = ("bench", "--plugin", "plugins.py", "-d", "wrong", "--cases", "cases.json", "--out", "out")
    cli(*command)
    record = cli.folder / "out/run.jsonl"
    lines = record.read_text().splitlines(keepends=True)
    record.write_text("".join(lines[:3]).replace('"message":"', '"message":"kept: '))
    assert cli(*command, "--resume").returncode == 1
    rows = [(row["status"], row["message"].startswith("kept")) for row in cli.rows()]
    assert rows == [("fail", True), ("fail", False)]


def test_a_round_starts_every_device_on_one_core_and_pins_none(monkeypatch):
    asked, allowed = [], os.sched_getaffinity(0)
    context = WorkerState(SimpleNamespace(on_host=True), 1, 0)
    context.kept(sampling._Held).runs = repeat(lambda: float(os.sched_getaffinity(0) == allowed))
    monkeypatch.setattr(os, "sched_setaffinity", partial(noting, asked, os.sched_setaffinity))
    monkeypatch.setattr(psutil.Process, "cpu_num", lambda _: min(allowed))
    monkeypatch.setattr(sampling, "THREADED", float("inf"))  # other tests may have left threads spinning
    bench = Bench([], timeout=1, seconds_per_case=1)
    monkeypatch.setattr(bench, "_call", lambda name, timeout, function, core: function(context, core))
    results = [Result(device=name, case="neg/a", status="pass") for name in "abc"]
    bench._round(results)
    assert asked == [{min(allowed)}, allowed] * 2
    assert [result.time_us for result in results] == [1e6] * 3


def noting(asked, set_affinity, pid, cores):
    asked.append(cores)
    set_affinity(pid, cores)


@pytest.mark.parametrize(
    ("running", "moves"), [({7: 0, 8: 0}, [(1, 8)]), ({7: 1, 8: 0}, []), ({7: 0, 8: 1, 9: 1}, [])]
)
def test_threads_that_share_a_core_get_an_idle_one(monkeypatch, running, moves):
    assert threading.get_native_id() in affinity._running_threads()
    made = []
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    monkeypatch.setattr(affinity, "_running_threads", lambda: running)
    monkeypatch.setattr(affinity, "move", lambda *move: made.append(move))
    assert (affinity.unstack(), made) == (bool(moves), moves)


def test_disturbed_passes_do_not_lower_a_ceiling():
    assert (typical_rate([17, 18, 16]), typical_rate([9, 18, 0.2])) == (17, 18)


def test_a_lucky_probe_among_many_does_not_raise_a_ceiling():
    assert typical_rate([54, 98, 55, 30, 56]) == 55.5


@pytest.mark.parametrize(("slowest", "notes"), [(90, []), (53, ["it read 53 to 95 GB/s"])])
def test_ceilings_that_move_are_pointed_out(slowest, notes):
    bench = Bench([], timeout=1, seconds_per_case=0)
    bench._measured_by = {"cpu": "cpu", "numpy": "cpu"}
    bench._rates["cpu"] = [{"read": rate * 1e9} for rate in (93, slowest, 95)]
    texts = [line.text for line in bench._ceilings() if not isinstance(line, Ceilings)]
    assert texts == [f"its ceilings are rough: {note} at different times" for note in notes]


def test_a_long_benchmark_probes_between_its_cases(monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(rounds, "time", SimpleNamespace(monotonic=lambda: clock.now))
    bench, probed = Bench([], timeout=1, seconds_per_case=0), []
    bench._measured_by = {"cpu": "cpu"}
    bench._call = lambda *_: probed.append(clock.now)
    bench._sample = lambda *_: setattr(clock, "now", clock.now + 40)
    list(bench.run([(None, [])] * 3, tell=lambda text: None))
    assert probed == [0, 80, 120, 200, 240]


def noisy(median, seed, count=30):
    generator = random.Random(seed)
    return [median * generator.lognormvariate(0, 0.04) for _ in range(count)]


@pytest.mark.parametrize(
    ("factor", "verdict"), [(1, "same"), (1.3, "slower"), (0.7, "faster"), (1.13, "cannot tell")]
)
def test_verdict_across_runs(factor, verdict):
    assert verdict_across_runs(noisy(100, 1), noisy(100 * factor, 2), 15) == verdict


def test_a_run_that_was_disturbed_for_most_of_its_time_is_no_slowdown():
    quiet, disturbed = noisy(100, 1), noisy(135, 2) + noisy(100, 3, count=5)
    assert verdict_across_runs(quiet, disturbed, 15) == "cannot tell"
    assert verdict_across_runs(disturbed, quiet, 15) == "cannot tell"


def test_pairs_see_through_drift_that_separate_runs_cannot():
    drift = [1 + i / 20 for i in range(30)]
    old, new = ([d * x for d, x in zip(drift, noisy(m, m), strict=True)] for m in (100, 110))
    assert verdict_in_pairs(old, new, 5) == "slower"
    assert verdict_across_runs(old, new, 5) == "cannot tell"
    assert verdict_in_pairs(old[:3], new[:3], 5) == "cannot tell"


def recorded(statuses, driver="1", device="gpu", time_us=100.0, extra=()):
    header = Header(
        format=1,
        command="bench",
        version="0",
        started="",
        host="h",
        seed=1,
        selection="",
        shard=(1, 1),
        devices=[DeviceRecord(device, "", {"driver": driver}, ["neg"])],
        cases=[f"neg/{name}" for name in statuses],
    )
    part = Part(header, end=End(seconds=1))
    timing = {"time_us": time_us, "samples_us": tuple(noisy(time_us, 3)), "work": (30_000_000, 10_000_000, 0)}
    for name, status in statuses.items():
        part.add(
            Result(device=device, case=f"neg/{name}", status=status, **(timing if status == "pass" else {}))
        )
    for line in extra:
        part.add(line)
    return judge([part])


@pytest.mark.parametrize(
    ("new", "exit_status"),
    [
        (recorded({"a": "pass", "b": "pass", "c": "fail"}), 0),
        (recorded({"a": "pass", "b": "pass", "c": "pass", "d": "pass"}), 0),
        (recorded({"a": "pass", "b": "fail", "c": "fail"}), 1),
        (recorded({"a": "pass", "b": "skip", "c": "fail"}), 1),
        (recorded({"a": "pass", "c": "fail"}), 1),
        (recorded({"a": "pass", "b": "pass", "c": "crash"}), 1),
        (recorded({"a": "pass", "b": "pass", "c": "fail", "d": "fail"}), 1),
        (recorded({"a": "pass", "b": "pass", "c": "fail"}, device="other"), 1),
        (recorded({"a": "pass", "b": "pass", "c": "fail"}, time_us=130.0), 1),
    ],
)
def test_compare_fails_on_regressions_only(new, exit_status):
    assert compare_runs(recorded({"a": "pass", "b": "pass", "c": "fail"}), new, 15).exit_status == exit_status


def test_compare_says_what_differs():
    assert compare_runs(recorded({"a": "pass"}), recorded({"a": "pass"}, driver="2"), 15).differences == [
        "gpu, driver: 1 -> 2"
    ]


@pytest.mark.parametrize(("time_us", "fraction"), [(6000.0, 0.5), (1500.0, 2.0)])
def test_ceiling_fraction_mixes_copying_and_reading(time_us, fraction):
    rates = {"copy": 1e10, "read": 2e10, "write": 1e9, "cached": 1e11, "flops": 1e12, "latency": 1e6}
    (speed,) = speeds(
        recorded({"a": "pass"}, time_us=time_us, extra=[Ceilings(device="gpu", rates=rates)])
    ).values()
    assert speed.ceiling_fraction == pytest.approx(fraction)
    assert speed.suspect == (fraction > 1)


@pytest.mark.parametrize(
    ("op", "dtype", "seconds"),
    [
        ("conv2d", "f32", 4),
        ("conv2d", "qasymm8_signed", 1),
        ("matmul", "qasymm8", 1),
        ("matmul_integer", "u8", 1),
        ("matmul_s8", "s8", 1),
        ("fully_connected_hybrid", "f32", 1),
        ("matmul_blocks", "f16", 4),
    ],
)
def test_products_of_bytes_have_a_higher_ceiling(op, dtype, seconds):
    rates = dict.fromkeys(("copy", "read", "write", "cached", "flops", "latency"), 1e9)
    result = Result(device="cpu", case=f"{op}/a", status="pass", dtypes=(dtype,), work=(1, 1, 4 * 10**9))
    assert least_seconds(result, rates) == seconds


@pytest.mark.slow
def test_tuning_stores_right_winners_refuses_wrong_ones_and_is_recorded(cli, pocl, monkeypatch):
    path = cli.folder / "tuning.json"
    spec = WorkerSpec(pocl, settings=Settings(tuning_file=str(path)), max_memory=1 << 30)
    cases = list(matrix("logical_not", ["bool"], [(64, 100)]))
    with Worker(spec) as worker:  # the real search runs, though what it finds depends on the machine
        assert tuner._search(worker, 300, "map-logical_not-bool-bool", Choice(16, 8, 1), cases)[1] > 0
    monkeypatch.setattr(tuner, "_search", lambda *_: (Choice(4, 4, 1), 2.0))
    broken = replace(spec, settings=replace(spec.settings, cl_options="-DPlan="))
    assert "refused" in next(tuner.tune(broken, cases, 300)).text
    assert not path.exists()
    assert "2.00x faster" in next(tuner.tune(spec, cases, 300)).text
    assert json.loads(path.read_text())["format"] == 1
    cli("run", "-d", pocl, "--suite", "smoke", "--op", "logical_not", "--tuning", path, "--out", "out")
    assert {row["tuning"] for row in cli.rows()} == {"map-logical_not-bool-bool:group=4,width=4,batch=1"}


def test_sampling_keeps_what_a_launch_owns():
    class Staging:
        def bind_with_constants(self, buffers):
            staged = np.zeros(1)
            alive = weakref.ref(staged)
            return Launch(run=lambda: float(alive() is not None), finish=staged.sum)

    assert next(sampling.warmed_up(Staging(), [{}]))() == 1


def sampled_in_passes(medians, spread, seed, has_time=True):
    """What `Bench` records of devices that take these times, with an outlier in every twenty samples."""
    chance = random.Random(seed)

    def sample(name, timeout, function, core):
        outlier = 1 + chance.random() * (chance.random() < 0.05)
        return sampling.Sample(
            medians[name] * chance.lognormvariate(0, spread) * outlier / 1e6, 0.008, 0, 0.25
        )

    bench = Bench([], timeout=1, seconds_per_case=float(has_time))
    bench._call = sample
    results = [Result(device=name, case="neg/a", status="pass") for name in medians]
    for _ in range(PASSES):
        bench._take_turns(SimpleNamespace(id="neg/a"), results)
    return results


def test_samples_go_to_the_devices_that_are_close():
    first, second, far = sampled_in_passes({"first": 100, "second": 104, "far": 900}, 0.06, seed=1)
    assert first.rounds == second.rounds and set(far.rounds) < set(first.rounds)
    assert LEAST_SAMPLES <= len(far.samples_us) < len(first.samples_us) / 2
    assert paired_verdict(first, far) == "slower"
    assert noise(far) == "busy"


@pytest.mark.parametrize(("factors", "going_on"), [([1.1] * 12, set()), ([1.1, 0.9] * 6, {"a", "b"})])
def test_close_devices_stop_once_they_have_a_verdict(factors, going_on):
    drifting = [100 + 2 * turn for turn in range(12)]
    samples = {"a": drifting, "b": [time * factor for time, factor in zip(drifting, factors, strict=True)]}
    assert stopping.next_round(samples, with_time_left={"a", "b"}) == going_on


@pytest.mark.parametrize("has_time", [True, False])
@pytest.mark.parametrize(("factor", "alarms"), [(1, range(1)), (1.1, range(47, 51)), (1.5, range(47, 51))])
def test_stopping_early_keeps_the_verdicts(factor, alarms, has_time):
    runs = [sampled_in_passes({"a": 100, "b": 100 * factor}, 0.02, seed, has_time) for seed in range(50)]
    verdicts = [paired_verdict(*pair) for pair in runs]
    assert verdicts.count("slower") in alarms and "faster" not in verdicts


def test_a_sample_says_how_long_its_threads_waited(monkeypatch):
    assert str(threading.get_native_id()) in affinity.seconds_waited()
    context = WorkerState(SimpleNamespace(on_host=True), 1, 0)
    context.kept(sampling._Held).runs = repeat(lambda: 1.0)
    monkeypatch.setattr(affinity, "seconds_waited", iter([{"1": 5, "2": 9}, {"1": 5.5, "2": 9.25}]).__next__)
    monkeypatch.setattr(sampling, "burst", lambda runs: 1.0)
    clocks = SimpleNamespace(perf_counter=iter([10, 12]).__next__, process_time=lambda: 0)
    monkeypatch.setattr(sampling, "time", clocks)
    assert sampling.sample(context, None).waited == 0.25


def test_timed_buffers_hold_their_own_inputs_in_memory_that_is_used_again(monkeypatch):
    monkeypatch.setattr(host, "_RECYCLED_BYTES", 1)
    monkeypatch.setattr(sampling, "_count_of_buffer_sets", lambda *_: 2)
    state, seen = WorkerState(open_device("numpy"), 1, 1 << 30), []
    for case in matrix("neg", ["f32"], [(64, 100), (64, 99)]):
        kernel, sets = sampling.prepare(state, case)
        wanted = input_values(case, kernel.problem, 1)["input"]
        assert all((kernel.problem["input"].view(one["input"].bytes) == wanted).all() for one in sets)
        seen.append({buffer.address for one in sets for buffer in one.values()})
        del sets
    assert len(seen[0]) == 4 and seen[0] == seen[-1]
