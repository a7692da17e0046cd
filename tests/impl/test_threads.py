"""How `cpu` hands the parts of a step to its helper threads."""

import ctypes
import os
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from opconform.impl import open_device
from opconform.impl.neon.emit.tile import COLUMN_AXIS, FRAME
from opconform.impl.neon.scheduler import HELPERS

TILE = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 8)


@pytest.fixture(autouse=True)
def three_threads():
    open_device("cpu", threads=3)


def launch(parts, on_part, repays_waking=True):
    """Of a step whose tile kernel calls `on_part` with the number of its part."""
    frames = np.zeros(1, FRAME)
    tile = TILE(lambda frame, rows, columns, first_address, *others: on_part(first_address))
    frames["function"] = ctypes.cast(tile, ctypes.c_void_p).value
    frames["parts"], frames["split_axis"], frames["granule"], frames["shape"] = parts, COLUMN_AXIS, 1, 1
    frames["shape"][0, COLUMN_AXIS], frames["strides"][0, COLUMN_AXIS] = parts, 1
    run = HELPERS.launch(frames, repays_waking)
    run.keeps_alive = frames, tile
    return run


def test_parts_run_at_once_whether_the_helpers_slept_or_not():
    meeting, met = threading.Barrier(3, timeout=30), []
    run = launch(3, lambda part: met.append(meeting.wait()))
    for pause in (0.05, 0, 0, 0.05):
        time.sleep(pause)
        run()
    assert Counter(met) == {0: 4, 1: 4, 2: 4}


@pytest.mark.parametrize("parts", [2, 3, 200])
@pytest.mark.parametrize("repays_waking", [False, True])
def test_each_part_has_run_once_when_a_launch_returns_though_callers_compete(parts, repays_waking):
    def runs_each_once(_):
        done = []
        run = launch(parts, done.append, repays_waking)
        for _ in range(100):
            done.clear()
            run()
            if sorted(done) != list(range(parts)):
                return False
        return True

    with ThreadPoolExecutor(3) as callers:
        assert all(callers.map(runs_each_once, range(3)))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_does_every_part_without_its_parents_helpers():
    done = []
    run = launch(3, done.append)
    if not (child := os.fork()):
        run()
        os._exit(sum(done))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0 + 1 + 2
