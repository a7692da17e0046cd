"""Checks each roomy tile on all the standard cases that it can take, though most are too small to choose it.

It needs a GPU of compute capability 9.0: python tests/every_tile.py opencl:nvidia-h200
"""

import sys
from multiprocessing import Pool
from unittest import mock

from small_device import not_passed

from opconform.impl import open_device
from opconform.impl.lowering import lower
from opconform.impl.lowering.ir.loop import flatten
from opconform.impl.opencl import product_tiling
from opconform.suites.catalogue import built_in


def only(tile):
    """Meanwhile it is chosen wherever it can be, however shallow the product."""
    return mock.patch.multiple(product_tiling, ROOMY_TILES={tile: 0.0}, SHALLOW=0)


def takes(device, case, tile):
    steps = lower(case.resolve()[0], device.abilities).steps
    return any(tiled[1].tile == tile for step in steps if (tiled := device.matrix_units.take(flatten(step))))


def has_no_failure(tile):
    device = open_device(sys.argv[1])
    halves = (
        case for case in built_in("standard", ["matmul", "fully_connected", "conv2d"]) if "f16/" in case.id
    )
    with only(tile):
        cases = [case for case in halves if takes(device, case, tile)]
        failures = not_passed(device, cases)
    print(f"{tile}: {len(cases)} cases, {len(failures)} not passed", *failures.items(), sep="\n", flush=True)
    return not failures


if __name__ == "__main__":
    with Pool() as pool:
        sys.exit(not all(pool.map(has_no_failure, product_tiling.ROOMY_TILES, chunksize=1)))
