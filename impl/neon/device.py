"""The `cpu` device: chooses a compiled variant and a number of threads for each step."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import llvmlite
import numba
import numpy as np

from opconform.reference import Problem

from ..device import Probe
from ..host import HostBuffer, HostDevice, aligned_bytes, processor_name, timed
from ..lowering import LOWERINGS
from ..lowering.kernel import LoweredKernel
from ..lowering.loop import Loop, flatten
from ..lowering.program import Step
from ..lowering.view import View
from . import target
from .compiler import SOURCE_HASH, compiled
from .panels import DEEPEST_PANEL
from .probes import OPERATIONS_PER_COLUMN
from .scheduler import execute, frame
from .tile import FRAME, Variant

BYTES_PER_THREAD = 64 * 1024  # less than this is done before another thread has woken
STREAM_BYTES = 8 << 20  # an output so large would only push other data out of the cache
STREAM_ROW_BYTES = 256  # shorter rows are mostly partial lines, which cannot be streamed
SHORT_TILE = 8  # rows; fewer do not repay the call
PANEL_EXTENT = 24  # rows and columns; fewer do not repay packing the weights
PARALLELISM = 256  # columns that keep the vector units busy
Compiled = tuple[Loop, bytes]


def link(steps: list[Compiled], buffers: dict[str, HostBuffer]) -> Callable[[], float]:
    frames = np.frombuffer(bytearray().join(packed for _, packed in steps), FRAME)
    for addresses, (loop, _) in zip(frames["addresses"], steps, strict=True):
        views = loop.step.views
        addresses[: len(views)] = [buffers[view.buffer].address + view.offset for view in views]
    launch = partial(execute, frames)
    launch.keeps_alive = buffers  # type: ignore[attr-defined]
    return timed(launch)


def variant_for(loop: Loop) -> Variant:
    primitive, output = loop.step.primitive, loop.step.views[0]
    if primitive == "matmul" and loop.dtypes[1] == "f32" and loop.depth <= DEEPEST_PANEL:
        primitive = "panels" if min(loop.shape) >= PANEL_EXTENT else primitive
    option = "row" if primitive == "matmul" and loop.rows == 1 else ""
    if primitive in ("copy", "gather", "map"):
        large = output.size * output.itemsize >= STREAM_BYTES
        option = "stream" if large and loop.columns * output.itemsize >= STREAM_ROW_BYTES else ""
    return Variant(primitive, loop.step.formula, option, loop.dtypes)


def _with_long_tiles(loop: Loop) -> Loop:
    if len(loop.shape) < 3 or not loop.shape[-2] < min(SHORT_TILE, loop.shape[-3]):
        return loop
    shape, strides = loop.shape, loop.strides
    return loop._replace(
        shape=(*shape[:-3], shape[-2], shape[-3], shape[-1]),
        strides=(*strides[:-3], strides[-2], strides[-3], strides[-1]),
    )


class CpuKernel(LoweredKernel[Compiled]):
    _device: "CpuDevice"

    def __init__(self, device: "CpuDevice", problem: Problem) -> None:
        self._products: dict[object, Variant] = {}
        super().__init__(device, problem, PARALLELISM)

    def _variant(self, loop: Loop) -> Variant:
        """A window of a product takes the method of the whole, so that it rounds alike."""
        if loop.step.primitive != "matmul":
            return variant_for(loop)
        return self._products.setdefault(
            (loop.step.views[2].buffer, loop.depth, loop.dtypes), variant_for(loop)
        )

    def _compile(self, loop: Loop) -> Compiled:
        primitive, (output, source, *_) = loop.step.primitive, loop.step.views
        # A gather or a search touches little of its depth, and a product reuses what it reads.
        depth = {"gather": 1, "search": 64, "matmul": loop.depth // min(loop.rows, 8)}.get(
            primitive, loop.depth
        )
        work = output.size * (output.itemsize + source.itemsize * max(depth, 1))
        parts = max(1, min(self._device.threads, work // BYTES_PER_THREAD))
        by_columns = primitive == "matmul" and loop.columns >= loop.rows
        return loop, frame(_with_long_tiles(loop), compiled(self._variant(loop)).address, parts, by_columns)

    def _link(self, steps: list[Compiled], buffers: dict[str, Any]) -> Callable[[], float]:
        return link(steps, buffers)

    def _scratch(self, size: int) -> HostBuffer:
        return HostBuffer(aligned_bytes(size), 0)


class CpuDevice(HostDevice):
    name = "cpu"

    def __init__(self, threads: int) -> None:
        self.threads = threads
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
        self.description = f"{processor_name()}, {target.INSTRUCTION_SET}, {threads} threads"
        self.details = {
            "target": target.CPU_NAME,
            "numba": numba.__version__,
            "llvmlite": llvmlite.__version__,
            "threading layer": numba.threading_layer(),
            "kernels": SOURCE_HASH,
        }

    def operators(self) -> Collection[str]:
        return LOWERINGS.keys()

    def configure(self, problem: Problem) -> CpuKernel:
        return CpuKernel(self, problem)

    def probes(self) -> list[Probe]:
        large, small, rounds = (
            self.threads * 4096 * (size // 4096 // self.threads) for size in (256 << 20, 1 << 19, 1 << 22)
        )
        buffers = {name: self.allocate(np.zeros(large, "u1")) for name in ("output", "source")}

        def run(
            formula: str, columns: int, option: str = "", parts: int = self.threads
        ) -> Callable[[], float]:
            loop = flatten(
                Step("probe", formula, tuple(View.dense(name, "u8", [columns]) for name in buffers))
            )
            function = compiled(Variant("probe", formula, option, loop.dtypes)).address
            return link([(loop, frame(loop, function, parts))], buffers)

        probes = [Probe("latency", 1, run("copy1", 64, parts=1))]
        probes.append(Probe("cached", 2 * small, run("copy1", small)))
        probes.append(Probe("flops", rounds * OPERATIONS_PER_COLUMN, run("flops", rounds)))
        for streams in (1, 4):
            probes.append(Probe("read", large, run(f"read{streams}", large)))
            for option in ("", "stream"):
                probes.append(Probe("write", large, run(f"write{streams}", large, option)))
                probes.append(Probe("copy", 2 * large, run(f"copy{streams}", large, option)))
        return probes
