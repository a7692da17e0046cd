"""Hands the parts of each step to helper threads. numba's own take longer to start than a small layer runs.

A helper watches one word, its mailbox. The caller puts the address of a frame there, and does a part itself.
Then it takes back whatever no helper has begun, so a helper that has no core holds nothing up.
"""

import contextlib
import os
import threading
from collections.abc import Callable
from functools import partial

import numba
import numpy as np

from opconform.reference.dtypes import Array

from ..host import aligned_bytes
from .emit.tile import FRAME
from .intrinsics import load, nanoseconds, read, replace, sched_yield, write
from .numba_cache import cached, inner
from .walk import frame_at, run_part

MOST_THREADS = 256  # each helper takes two file descriptors
# How long a helper waits for more work before it sleeps, in nanoseconds.
_PATIENCE, _BENCHMARK_PATIENCE = 20_000, 5_000_000
_YIELDS_AFTER = 20_000  # nanoseconds, in case the thread that is waited for needs this core

_IDLE, _ASLEEP = 0, -1  # what a mailbox holds, if not an address
_BEGUN = 1  # is added to the address
_MAILBOX_BYTES = 128  # two cache lines, which processors fetch together
_BELL, _WAITS = 8, 16  # where a mailbox has the pipe that wakes its helper, and the helper's patience
_FRAME_BYTES = FRAME.itemsize


@inner
def _changes(mailbox: int, held: int, patience: int) -> bool:
    """Waits until the mailbox holds something else, or patience runs out."""
    start = nanoseconds()
    while load(mailbox) == held:
        waited = nanoseconds() - start
        if waited > patience:
            return False
        if waited > _YIELDS_AFTER:
            sched_yield()
    return True


@cached(numba.njit, "void(int64, int64, int64)", nogil=True)
def _serve(mailbox: int, part: int, pipe: int) -> None:
    ring = np.empty(1, np.uint8)
    while True:
        frame = load(mailbox)
        if frame == _ASLEEP:
            read(pipe, ring.ctypes.data, 1)
        elif frame == _IDLE:
            if not _changes(mailbox, _IDLE, load(mailbox + _WAITS)):
                replace(mailbox, _IDLE, _ASLEEP)
        elif replace(mailbox, frame, frame + _BEGUN):
            run_part(frame, part)
            replace(mailbox, frame + _BEGUN, _IDLE)


@inner
def _post(mailbox: int, frame: int, part: int, wakes: bool) -> None:
    if replace(mailbox, _IDLE, frame):
        return
    if wakes and replace(mailbox, _ASLEEP, frame):
        write(load(mailbox + _BELL), mailbox + _BELL, 1)
    else:  # the helper sleeps on, or works for another caller
        run_part(frame, part)


@inner
def _collect(mailbox: int, frame: int, part: int) -> None:
    if load(mailbox) == frame and replace(mailbox, frame, _IDLE):
        run_part(frame, part)
    else:
        _changes(mailbox, frame + _BEGUN, np.iinfo(np.int64).max)


@cached(numba.njit, "void(int64, int64, int64, boolean)", nogil=True)
def _execute(mailboxes: int, frames: int, count: int, wakes: bool) -> None:
    for frame in range(frames, frames + count * _FRAME_BYTES, _FRAME_BYTES):
        parts = frame_at(frame).parts
        for part in range(1, parts):
            _post(mailboxes + part * _MAILBOX_BYTES, frame, part, wakes)
        run_part(frame, numba.int64(0))
        for part in range(1, parts):
            _collect(mailboxes + part * _MAILBOX_BYTES, frame, part)


_EXECUTE = _execute.get_overload(_execute.signatures[0])  # so that no call has to choose a signature


def _help(mailbox: Array, part: int, pipe: int) -> None:
    """The argument keeps the mailbox alive."""
    _serve(mailbox.ctypes.data, part, pipe)


class _Helpers:
    """They last as long as the process."""

    def __init__(self) -> None:
        self._words = aligned_bytes(MOST_THREADS * _MAILBOX_BYTES).view("i8").reshape(MOST_THREADS, -1)
        self._mailboxes: int = self._words.ctypes.data
        self._begin_without_any()
        os.register_at_fork(after_in_child=self._begin_without_any)

    def _begin_without_any(self) -> None:
        self._words[:] = _IDLE
        self._words[:, _WAITS // 8] = _PATIENCE
        self._threads = 1
        self._starting = threading.Lock()
        self._stay_awake = False

    def stay_awake(self) -> None:
        """Between the launches of a benchmark."""
        self._words[:, _WAITS // 8] = _BENCHMARK_PATIENCE
        self._stay_awake = True

    def start(self, threads: int) -> None:
        """If the system refuses so many, callers do the other parts themselves."""
        with self._starting, contextlib.suppress(OSError, RuntimeError):
            for part in range(self._threads, threads):
                pipe, self._words[part, _BELL // 8] = os.pipe()
                threading.Thread(target=_help, args=(self._words[part], part, pipe), daemon=True).start()
                self._threads += 1

    def launch(self, frames: Array, repays_waking: bool) -> Callable[[], None]:
        """What runs the frames. The caller keeps them alive."""
        wakes = repays_waking or self._stay_awake
        return partial(_EXECUTE, self._mailboxes, frames.ctypes.data, len(frames), wakes)


HELPERS = _Helpers()
