"""Times cases and models against the peers, and writes that device's section of docs/measurements.md.

python benchmarks/measure.py cpu --runs runs/cpu --model model.tflite
python benchmarks/measure.py opencl:nvidia-h200 --runs runs/gpu

Other options go to `opconform bench`. A run that --runs already holds is not made again, so give a new folder
after any change.
"""

import argparse
import re
import shlex
import statistics
import subprocess
import sys
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from opconform.reports import load_run
from opconform.reports.analysis.coverage import ModelResults
from opconform.reports.analysis.gate import Verdict, judge
from opconform.reports.record.record import DeviceRecord, read_record

PAGE = Path(__file__).parent.parent / "docs" / "measurements.md"
HOST_PEERS, GPU_PEERS = ["litert", "onnxruntime", "torch:cpu"], ["torch:cuda"]
CORE = ["cast", "embedding_lookup", "multiply_scale_factor", "reduce_mean", "strided_slice"]
MINILM_EXTENTS = ["--dim", "batch_size=1", "--dim", "sequence_length=128"]
EMPTY_CALL = "neg/f32/1"  # a case whose time is all overhead
LOSSES = 12  # that are listed


def bench(folder: Path, devices: list[str], options: list[str]) -> Verdict:
    if not (folder / "results.csv").exists():
        chosen = [word for device in devices for word in ("-d", device)]
        command = [sys.executable, "-m", "opconform.harness.cli", "bench", *chosen, *options]
        # It exits 1 where a peer fails a case, which then has no time.
        subprocess.run([*command, "--out", folder, "--overwrite"], stdout=subprocess.DEVNULL)
    verdict = judge(read_record(folder))
    if verdict.problems or any(row.result.device.startswith(devices[0]) for row in verdict.failures):
        sys.exit(f"the run in {folder} is unfinished, or a built-in kernel failed in it")
    return verdict


def call_overheads(folder: Path, peers: list[str]) -> dict[str, float]:
    """Microseconds of Python in each call of a host peer, which are not held against it."""
    verdict = bench(folder, peers, ["--suite", "standard", "-k", EMPTY_CALL])
    return {row.result.device: row.result.time_us or 0 for row in verdict.rows}


def against_peers(folder: Path, own: str, overheads: dict[str, float]) -> pd.DataFrame:
    """Our cases, each with `ratio`: the fastest peer's time over ours. A peer that fails has no time."""
    rows = load_run(folder).query("status == 'pass'")
    peers = rows[rows.device != own]
    net_us = peers.time_us - peers.device.map(overheads).fillna(0)
    cases = rows[rows.device == own].set_index("case")
    return cases.assign(ratio=net_us.groupby(peers.case).min() / cases.time_us)


def kinds_of_work(cases: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    is_large = cases.index.str.contains("/large/")
    is_f32 = cases["dtypes"].str.startswith("f32") & (cases.op != "fully_connected_hybrid")
    has_products = cases.gflops.notna() & (cases.op != "depthwise_conv2d")
    is_one_row = has_products & cases["shape"].str.fullmatch(r"1x\d+")
    is_dense = is_large & has_products & ~is_one_row & ~cases.op.isin(["attention", "matmul_blocks"])
    yield "Large f32 convolutions and matrix products", cases[is_dense & is_f32]
    yield "Large products of bytes and 16-bit floats", cases[is_dense & ~is_f32]
    yield "Large `attention`", cases[is_large & (cases.op == "attention")]
    yield "One row by weights in blocks", cases[is_large & is_one_row & (cases.op == "matmul_blocks")]
    yield "One row by other weights", cases[is_large & is_one_row & (cases.op != "matmul_blocks")]
    yield "Large cases without products", cases[is_large & ~has_products]
    yield "Those of the five core operators", cases[is_large & cases.op.isin(CORE)]
    yield "Layers of real networks", cases[~is_large]


def mean_and_worst(figures: pd.Series, unit: str = "") -> str:
    known = figures[figures > 0]
    return f"{statistics.geometric_mean(known):.2f}{unit}; {known.min():.2f}{unit}" if len(known) else ""


def table(headings: list[str], rows: list[list[object]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def cases_tables(cases: pd.DataFrame) -> list[str]:
    summary = [
        [work, len(some), mean_and_worst(some.ceiling_fraction), mean_and_worst(some.ratio, "x")]
        for work, some in kinds_of_work(cases)
        if len(some)
    ]
    losses = cases[cases.ratio < 1].nsmallest(LOSSES, "ratio")
    listed = [
        [f"`{row.Index}`", f"{row.ratio:.2f}x", f"{row.ceiling_fraction:.2f}"] for row in losses.itertuples()
    ]
    return [
        table(["Work", "Cases", "Of the ceiling", "Against the peer"], summary),
        table(["Greatest losses", "Against the peer", "Of the ceiling"], listed)
        if listed
        else "No case loses.",
    ]


def whole_model(model: Path, threads: int) -> Callable[[], object]:
    """A call of the model in its own runtime, which fuses nodes."""
    if model.suffix == ".tflite":
        from ai_edge_litert.interpreter import Interpreter

        interpreter = Interpreter(str(model), num_threads=threads)
        interpreter.allocate_tensors()
        for tensor in interpreter.get_input_details():
            interpreter.set_tensor(tensor["index"], np.ones(tensor["shape"], tensor["dtype"]))
        return interpreter.invoke
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    extents = {"batch_size": 1, "sequence_length": 128}
    inputs = {
        one.name: np.ones([extents.get(n, n) for n in one.shape], "i8" if "int64" in one.type else "f4")
        for one in session.get_inputs()
    }
    return lambda: session.run(None, inputs)


def model_row(
    model: Path, results: ModelResults, own: DeviceRecord, overheads: dict[str, float]
) -> list[object]:
    times = {
        name: {node.position: (node.time_us or 0) - overheads.get(name, 0) for node in coverage.timed}
        for name, coverage in results.devices.items()
    }
    ours = times.pop(own.name)
    fastest = pd.DataFrame(times).min(axis=1).clip(lower=0).reindex(list(ours)).dropna()
    compared_us = sum(ours[node] for node in fastest.index)
    row = [
        f"`{model.name}`",
        f"{len(fastest)} of {len(ours)}",
        f"{sum(ours.values()) / 1e3:.3g}",
        f"{fastest.sum() / compared_us:.2f}x" if 2 * len(fastest) > len(ours) else "",
    ]
    if own.name != "cpu":
        return row
    threads = int(re.findall(r"(\d+) threads?", own.description)[0])
    seconds = timeit.repeat(whole_model(model, threads), number=1, repeat=21)
    return [*row, f"{statistics.median(seconds) * 1e3:.3g}"]


def write_section(heading: str, paragraphs: list[str]) -> None:
    introduction, *sections = re.split(r"(?m)^(?=## )", PAGE.read_text())
    others = [section.strip() for section in sections if not section.startswith(f"## {heading}\n")]
    section = "\n\n".join([f"## {heading}", *paragraphs])
    PAGE.write_text("\n\n".join([introduction.strip(), *sorted([*others, section])]) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("device", help="cpu, or an OpenCL GPU")
    parser.add_argument("--runs", type=Path, required=True, help="where the runs are kept")
    parser.add_argument("--model", type=Path, action="append", default=[])
    parser.add_argument("--shard", default="1/1", help="of the built-in cases")
    arguments, options = parser.parse_known_args()
    runs, is_host = arguments.runs, arguments.device == "cpu"
    devices = [arguments.device, *(HOST_PEERS if is_host else GPU_PEERS)]
    overheads = call_overheads(runs / "overheads", HOST_PEERS) if is_host else {}

    verdict = bench(runs / "cases", devices, ["--shard", arguments.shard, *options])
    own, *peers = verdict.devices.values()
    settings = shlex.join(["--shard", arguments.shard, *options])
    paragraphs = [
        f"With `{settings}`, against {', '.join(peer.description.split(' on ')[0] for peer in peers)}.",
        *cases_tables(against_peers(runs / "cases", own.name, overheads)),
    ]
    if models := arguments.model:
        extents = MINILM_EXTENTS if any(model.name.startswith("minilm") for model in models) else []
        verdict = bench(runs / "models", devices, [*(f"--model={m}" for m in models), *extents, *options])
        by_name = {results.name: results for results in verdict.models}
        rows = [model_row(model, by_name[model.name], own, overheads) for model in models]
        headings = ["Model", "Nodes compared", "Sum, ms", "Against the peers", "Its runtime, whole, ms"]
        paragraphs.append(table(headings if is_host else headings[:-1], rows))
    write_section(f"`{own.name}`: {own.description}", paragraphs)


if __name__ == "__main__":
    main()
