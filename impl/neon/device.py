"""The `cpu` device: chooses a compiled variant and a number of threads for each step."""

from abc import abstractmethod
from collections.abc import Callable, Collection
from typing import Any

from opconform.reference import Problem
from opconform.reference.arithmetic import ceil_div, round_up

from ..device import Buffer, Device, Probe
from ..lowering import lowered_operators
from ..lowering.ir.blocks import STRIP, BlockProducts
from ..lowering.ir.fused import Attend, Normalize, NormalizeRows, Rotate
from ..lowering.ir.loop import Loop, flatten
from ..lowering.ir.pixels import Blend, Pool
from ..lowering.ir.primitives import (
    PANEL_EXTENT,
    Copy,
    Gather,
    Map,
    MatMul,
    OuterProducts,
    PanelProducts,
    Search,
    Step,
    Tiled,
    Transpose,
)
from ..lowering.ir.program import Abilities
from ..lowering.ir.sliding import PANEL, Convolve, Depthwise, DepthwiseBytes, Sliding
from ..lowering.ir.view import View
from ..lowering.kernel import LoweredKernel
from .emit.tables import HAS_TABLES
from .emit.tile import Variant
from .frames import COLUMN_GRANULE, Compiled, frame
from .kernels import block_digits
from .kernels.attention import FEW_QUERIES
from .kernels.depthwise import UNROLLED_WIDTHS
from .kernels.depthwise_bytes import UNROLLED_SIDE
from .kernels.outer import HEIGHT
from .kernels.panels import DEEPEST_PANEL
from .kernels.probes import BYTE_PRODUCTS, OPERATIONS_PER_COLUMN, SECTIONS
from .kernels.products import FEW_ROWS, WEIGHT_BYTES

BYTES_PER_THREAD = 16 * 1024  # less than this is done before another core has heard of it
STREAM_BYTES = 8 << 20  # an output so large would only push other data out of the cache
STREAM_ROW_BYTES = 256  # shorter rows are mostly partial lines, which cannot be streamed
LONGEST_FETCHED_ROW = 512  # bytes of a product's row; the processor foresees longer ones itself
SHORTEST_STREAMED_ROW = 128  # terms; fewer do not repay storing each sum by itself
SHORTEST_BY_TABLE = 1024  # codes in a row
SHORT_TILE = 8  # rows; fewer do not repay the call
ABILITIES = Abilities(parallelism=256, takes_panels=True)  # so many columns keep the vector units busy
# These can write past the cache.
STREAMING = (Copy, Transpose, Gather, Map, NormalizeRows, Rotate, Pool, Blend, Depthwise)
BY_PANELS = ("panels", "outer", "panel_products")


def _product_kernel(step: MatMul, depth: int) -> str:
    if isinstance(step, PanelProducts):
        return step.name
    is_large = depth * step.columns * step.weights.itemsize > WEIGHT_BYTES
    if isinstance(step, OuterProducts):
        if step.rows == 1:
            return "vecmat"
        return "few_rows" if is_large and step.rows <= FEW_ROWS else "outer"
    is_float = step.source.element.kind == "float"
    if is_float and depth <= DEEPEST_PANEL and min(step.rows, step.columns) >= PANEL_EXTENT:
        return "panels"
    if is_float and step.columns == 1 < step.rows:
        return "column"
    if step.rows == 1:
        return "streams" if is_large and depth >= SHORTEST_STREAMED_ROW else "matvec"
    return "matmul"


def _has_many_short_rows(loop: Loop) -> bool:
    output, source = loop.views[:2]
    row_bytes = loop.depth * source.itemsize
    all_bytes = loop.rows * row_bytes + output.size * output.itemsize
    return row_bytes <= LONGEST_FETCHED_ROW and all_bytes >= STREAM_BYTES


def _attention_kernel(step: Attend) -> str:
    if step.queries == 1:
        return "attend_one"
    return "attend_few" if step.queries <= FEW_QUERIES or step.head_size > DEEPEST_PANEL else "attend"


def _rows_touch(loop: Loop) -> bool:
    return len(loop.shape) > 1 and loop.strides[-2][0] == loop.columns * loop.step.output.itemsize


def _written_run(loop: Loop) -> int:
    """Elements that are written one after another."""
    if isinstance(loop.step, Rotate):
        return 2 * loop.columns
    if isinstance(loop.step, (Copy, Transpose, Gather)) and _rows_touch(loop):
        return loop.shape[-2] * loop.columns
    return loop.depth if loop.step.writes_depth else loop.columns


def _repays_a_table(loop: Loop) -> bool:
    is_long = HAS_TABLES and loop.columns >= SHORTEST_BY_TABLE
    return is_long and isinstance(loop.step, Map) and loop.step.is_of_one_code


def variant_for(loop: Loop) -> Variant:
    step, output = loop.step, loop.step.output
    if isinstance(step, MatMul):
        kernel = _product_kernel(step, loop.depth)
        return Variant(kernel, loop.signature, kernel in BY_PANELS and _has_many_short_rows(loop))
    if isinstance(step, BlockProducts) and block_digits.suits(step, loop.depth):
        return Variant(f"digits{min(step.block, block_digits.LONGEST_SPAN)}", loop.signature)
    if isinstance(step, BlockProducts) and step.rows > step.decoding.height:
        return Variant("block_panels", loop.signature)
    if isinstance(step, Attend):
        return Variant(_attention_kernel(step), loop.signature)
    if isinstance(step, DepthwiseBytes) and step.window_height == step.window_width == UNROLLED_SIDE:
        return Variant("unrolled_bytes", loop.signature)
    stream = (
        isinstance(step, STREAMING)
        and output.size * output.itemsize >= STREAM_BYTES
        and _written_run(loop) * output.itemsize >= STREAM_ROW_BYTES
    )
    if isinstance(step, Depthwise) and step.window_width in UNROLLED_WIDTHS:
        return Variant(f"depthwise{step.window_width}", loop.signature, stream)
    return Variant("table" if _repays_a_table(loop) else step.name, loop.signature, stream)


def bytes_touched(loop: Loop) -> int:
    """Roughly. A gather or a search touches little of its depth, and a product reuses what it reads."""
    match loop.step:
        case Gather():
            reads = 1
        case Pool() | Blend():
            reads = loop.step.cells
        case Sliding():
            reads = loop.step.terms // 4
        case Search():
            reads = 64
        case MatMul():
            reads = loop.depth // min(loop.step.rows, 8)
        case BlockProducts():
            reads = loop.depth // 8
        case Normalize() | Rotate():
            reads = 3
        case Attend():
            reads = loop.depth * (loop.step.head_size + loop.step.width) // min(loop.columns, 8)
        case _:
            reads = loop.depth
    output, first_input = loop.views[:2]
    return output.size * (output.itemsize + first_input.itemsize * max(reads, 1))


def _shares_columns(step: Tiled, parts: int) -> bool:
    """Whether threads should divide the columns, so that each reads only a share of the weights."""
    if not isinstance(step, Sliding):
        return step.columns >= step.rows
    # Late layers have few pixels and few granules of filters, so either way can leave threads idle.
    by_columns = round_up(ceil_div(step.columns, parts), _granule(step)) * round_up(step.rows, HEIGHT)
    by_rows = round_up(ceil_div(step.rows, parts), HEIGHT) * step.columns
    return step.columns >= step.rows and by_columns <= by_rows


def _granule(step: Step) -> int:
    """Of the columns that threads divide. A layer may have few, so products go by their least unit."""
    if isinstance(step, BlockProducts):
        return STRIP
    return PANEL if isinstance(step, (MatMul, Convolve)) else COLUMN_GRANULE


def _with_long_tiles(loop: Loop) -> Loop:
    """Swaps the rows with the axis before them, if they are few and that axis is longer."""
    shape, strides = loop.shape, loop.strides
    if loop.step.keeps_axes or len(shape) < 3 or shape[-2] >= min(SHORT_TILE, shape[-3]):
        return loop
    return loop._replace(
        shape=(*shape[:-3], shape[-2], shape[-3], shape[-1]),
        strides=(*strides[:-3], strides[-2], strides[-3], strides[-1]),
    )


def _in_the_order_of_reading(loop: Loop) -> Loop:
    """A large copy's tiles follow its source, whose lines would otherwise be fetched in several passes."""
    *outer, rows, columns = zip(loop.shape, loop.strides, strict=True)
    axes = [*sorted(outer, key=lambda axis: -abs(axis[1][1])), rows, columns]
    return loop._replace(shape=tuple(extent for extent, _ in axes), strides=tuple(by for _, by in axes))


class CpuKernel(LoweredKernel[Compiled]):
    _device: "TileDevice"

    def __init__(self, device: "TileDevice", problem: Problem) -> None:
        self._products: dict[object, Variant] = {}
        super().__init__(device, problem, ABILITIES)

    def _variant(self, loop: Loop) -> Variant:
        """A window of a product takes the method of the whole, so that it rounds alike."""
        variant = variant_for(loop)
        if isinstance(loop.step, MatMul):
            return self._products.setdefault((loop.step.weights.buffer, loop.depth, loop.signature), variant)
        return variant

    def _compile(self, loop: Loop) -> Compiled:
        variant, walked = self._variant(loop), _with_long_tiles(loop)
        if variant.stream and isinstance(loop.step, Copy) and len(loop.shape) > 3:
            walked = _in_the_order_of_reading(walked)
        touched = bytes_touched(loop)
        parts = max(1, min(self._device.threads, touched // BYTES_PER_THREAD))
        by_columns = isinstance(loop.step, Tiled) and _shares_columns(loop.step, parts)
        packed = frame(walked, self._device.function(variant), parts, by_columns, _granule(loop.step))
        return Compiled(loop, packed, touched)

    def _link(self, steps: list[Compiled], buffers: dict[str, Any]) -> Callable[[], float]:
        return self._device.link(steps, buffers)

    def _link_packing(self, steps: list[Compiled], buffers: dict[str, Any]) -> Callable[[], object]:
        return self._device.link_packing(steps, buffers)

    def _scratch(self, size: int) -> Buffer:
        return self._device.scratch(size)


class TileDevice(Device):
    """Runs tile kernels, on the host or on a target. Its buffers have an `address`."""

    name = "cpu"
    threads: int
    _probed_bytes = 256 << 20

    @abstractmethod
    def function(self, variant: Variant) -> int:
        """The address of its compiled code."""

    @abstractmethod
    def link(self, steps: list[Compiled], buffers: dict[str, Any]) -> Callable[[], float]:
        """What runs the steps on these buffers and returns their seconds."""

    def link_packing(self, steps: list[Compiled], buffers: dict[str, Any]) -> Callable[[], object]:
        return self.link(steps, buffers)

    @abstractmethod
    def scratch(self, size: int) -> Buffer: ...

    @abstractmethod
    def zeros(self, size: int) -> Buffer:
        """Written, so that each page is one of its own."""

    def operators(self) -> Collection[str]:
        return lowered_operators()

    def configure(self, problem: Problem) -> CpuKernel:
        return CpuKernel(self, problem)

    def probes(self) -> list[Probe]:
        def in_whole_pages(size: int) -> int:
            """For each thread."""
            return size - size % (4096 * self.threads)

        large, small, rounds = map(in_whole_pages, (self._probed_bytes, 1 << 19, 1 << 22))
        source, spare = self.zeros(large), self.zeros(large)

        def run(
            kernel: str, columns: int, stream: bool = False, parts: int = self.threads, output: Buffer = spare
        ) -> Callable[[], float]:
            buffers = {"output": output, "source": source}
            loop = flatten(Copy(*(View.dense(name, "u8", [columns]) for name in buffers)))
            function = self.function(Variant(kernel, loop.signature, stream))
            return self.link([Compiled(loop, frame(loop, function, parts), bytes_touched(loop))], buffers)

        run("write1", large, output=source)()  # a Zen 5 copies zeros a fifth faster than other data
        probes = [
            Probe("latency", 1, run("copy1", 64, parts=1)),
            Probe("cached", 2 * small, run("copy1", small)),
            Probe("flops", rounds * OPERATIONS_PER_COLUMN, run("flops", rounds)),
            Probe("byte_ops", rounds * OPERATIONS_PER_COLUMN * BYTE_PRODUCTS, run("byte_ops", rounds)),
        ]
        for sections in SECTIONS:
            probes.append(Probe("read", large, run(f"read{sections}", large)))
            for stream in (False, True):
                probes.append(Probe("write", large, run(f"write{sections}", large, stream)))
                probes.append(Probe("copy", 2 * large, run(f"copy{sections}", large, stream)))
        return probes
