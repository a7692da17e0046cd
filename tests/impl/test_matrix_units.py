"""The kernels for NVIDIA's matrix units, as far as a machine without them can tell."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from programs import require

from opconform.impl import open_device
from opconform.impl.lowering import lower
from opconform.impl.lowering.ir.loop import flatten
from opconform.impl.lowering.ir.primitives import LONGEST_ON_UNITS
from opconform.impl.lowering.ir.program import Abilities
from opconform.impl.opencl.matrix_units import MatrixUnits
from opconform.impl.opencl.product_tiling import F32_TILES, NARROW_TILES, ROOMY_TILES, SHALLOW_F32_TILES
from opconform.impl.opencl.tiles import ROOMY_LOCAL_MEMORY, WarpgroupTile, WarpgroupTiling
from opconform.impl.opencl.warpgroups import builds_warpgroups
from opconform.reference import Tensor, describe
from opconform.suites.catalogue import built_in

H100 = MatrixUnits.of("NVIDIA H100 80GB HBM3", 90, 132)
WITH_WARPGROUPS = H100._replace(has_warpgroups=True)


def taken(problem, units=H100):
    steps = lower(problem, Abilities(132 * 2048, matrix_dtypes=H100.dtypes, gpu=True)).steps
    return [tiled for step in steps if (tiled := units.take(flatten(step)))]


def product(dtype, m, n, k):
    return describe("matmul", x=Tensor(dtype, (m, k)), y=Tensor(dtype, (k, n)))


@pytest.mark.parametrize(
    ("name", "capability", "dtypes"),
    [
        ("NVIDIA H200", 90, "f32 f16 bf16 s8 u8"),
        ("NVIDIA H20", 90, "f16 bf16 s8 u8"),
        ("NVIDIA A100", 80, ""),
        ("Mali-G710", 0, ""),
    ],
)
def test_a_device_multiplies_only_what_it_can_quickly_and_in_range(name, capability, dtypes):
    assert MatrixUnits.of(name, capability, 1).dtypes == set(dtypes.split())


@pytest.mark.parametrize(
    ("dtype", "size", "tile"),
    [
        ("f32", (128, 384, 1536), (16, 32)),
        ("f32", (4096, 4096, 4096), (32, 64)),
        ("f16", (512, 1024, 1024), (64, 64)),
        ("f16", (4096, 4096, 4096), (128, 128)),
        ("f16", (4096, 4095, 4096), (64, 64)),
    ],
)
def test_tiles_grow_with_the_product(dtype, size, tile):
    ((_, tiling),) = taken(product(dtype, *size))
    assert (tiling.tile.rows, tiling.tile.columns) == tile


@pytest.mark.parametrize("size", [(1, 4096, 4096), (4, 64, 64), (64, 64, 15)])
def test_few_rows_and_short_sums_take_the_portable_kernels(size):
    assert not taken(product("f16", *size))


@pytest.mark.parametrize("rows", [4, 512])
def test_no_warp_truncates_more_sums_than_the_range_allows(rows):
    steps = taken(product("f16", rows, 4096, 30000))
    assert sum(loop.depth * loop.rows // rows for loop, _ in steps) == 30000
    assert all(loop.depth <= LONGEST_ON_UNITS * tiling.tile.slices for loop, tiling in steps)


@pytest.mark.parametrize(
    ("dtype", "size", "block", "strips"),
    [
        ("f16", (1, 64, 4096), 32, [1]),
        ("f32", (1, 14336, 4096), 128, [4]),
        ("bf16", (1, 128256, 4096), 64, [11]),
        ("f16", (1, 64, 4096), 16, []),
        ("f16", (2, 64, 4096), 32, []),
        ("f32", (1, 64, 576), 32, []),
    ],
)
def test_one_row_takes_packed_weights_to_the_units(dtype, size, block, strips):
    m, n, k = size
    weights, scales = Tensor("u8", (n, k // 2)), Tensor(dtype, (n, k // block))
    problem = describe(
        "matmul_blocks", input=Tensor(dtype, (m, k)), weights=weights, scales=scales, block=block
    )
    assert [tiling.tile.strips for _, tiling in taken(problem)] == strips


@pytest.mark.parametrize(
    ("dtype", "size", "tile"),
    [
        ("f16", (2048, 2048, 2048), WarpgroupTile(256, 128, 16)),
        ("bf16", (512, 11008, 4096), WarpgroupTile(256, 192, 8)),
        ("f32", (2048, 2048, 2048), None),
        ("f16", (2048, 2048, 128), None),
        ("f16", (2048, 2044, 2048), None),
        ("f16", (256, 256, 2048), None),
        ("f16", (256, 1 << 22, 256), None),
    ],
)
def test_warpgroups_take_large_aligned_halves_whose_offsets_fit(dtype, size, tile):
    ((_, tiling),) = taken(product(dtype, *size), WITH_WARPGROUPS)
    assert (tiling.tile if isinstance(tiling, WarpgroupTiling) else None) == tile


@pytest.mark.parametrize(
    ("size", "pieces"),
    [((1024, 1536, 12288), [4]), ((1024, 1536, 4096), [1]), ((4096, 4096, 8192), [1, 1])],
)
def test_a_depth_of_several_steps_goes_at_once_if_the_outputs_are_few(size, pieces):
    assert [loop.rows // size[0] for loop, _ in taken(product("f16", *size), WITH_WARPGROUPS)] == pieces


@pytest.mark.parametrize(("width", "is_taken"), [(16, True), (17, False)])
def test_warpgroups_take_only_windows_whose_taps_fit_their_bits(width, is_taken):
    image, weights = Tensor("f16", (8, 64, 64, 32)), Tensor("f16", (128, 1, width, 32))
    ((_, tiling),) = taken(describe("conv2d", input=image, weights=weights, padding="same"), WITH_WARPGROUPS)
    assert isinstance(tiling, WarpgroupTiling) == is_taken


def test_the_standard_suite_gives_warpgroups_each_layout_of_weights():
    cases = (case for case in built_in("standard", ["matmul", "conv2d"]) if "f16/" in case.id)
    steps = (step for case in cases for step in taken(case.resolve()[0], WITH_WARPGROUPS))
    reached = {loop.step.name for loop, tiling in steps if isinstance(tiling, WarpgroupTiling)}
    assert reached == {"matmul", "outer", "convolve"}


def test_a_driver_that_cannot_build_warpgroups_goes_without(pocl):
    assert not builds_warpgroups(open_device(pocl).runtime, "")


def test_every_ring_fits_local_memory():
    assert not any(tile.is_roomy for tile in (*F32_TILES, *SHALLOW_F32_TILES, *NARROW_TILES))
    rings = [tile.local_bytes for tile in ROOMY_TILES if isinstance(tile, WarpgroupTile)]
    assert max(rings) <= ROOMY_LOCAL_MEMORY


def test_one_token_is_one_launch_that_fills_the_device():
    cache = Tensor("f16", (1, 8, 8192, 128))
    ((loop, _),) = taken(describe("attention", query=Tensor("f16", (1, 32, 1, 128)), key=cache, value=cache))
    assert loop.rows * loop.step.pieces >= H100.compute_units


@pytest.mark.slow
def test_the_kernels_are_right_with_their_instructions_spelled_out():
    require("oclgrind")
    script = Path(__file__).parents[1] / "spelled_ptx.py"
    command = ["oclgrind", "--local-mem-size", str(ROOMY_LOCAL_MEMORY), sys.executable, script]
    assert json.loads(subprocess.check_output(command)) == {}
