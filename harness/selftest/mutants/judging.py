"""Runs the standard suite on mutants of the built-in OpenCL kernels."""

import math
import signal
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from opconform.impl.errors import BuildError, Unavailable
from opconform.impl.opencl.device import OpenCLDevice
from opconform.impl.opencl.source import render
from opconform.suites.draws import Draws

from ...check.check import Check
from ...check.context import Context
from ...workers.worker import Worker, WorkerDied
from ..judging import Entry, Verdict, allclose_fails, entries, few_shapes
from .mutation import drawn, shuffled

T = TypeVar("T")
HANG = "SIGPROF"
PER_KERNEL = 4  # mutants, which share the cost of building the original
WALL_SECONDS = 900.0
NOT_CACHED = "\ntypedef int Unused;"  # added to a source, it makes the driver compile that again
LARGE_CASE = 50_000  # elements; such cases are tried last


class Target(NamedTuple):
    """A kernel variant, in the shape that it has on a GPU or on a CPU."""

    name: str
    gpu: bool


class Build(NamedTuple):
    """`source` runs in place of `original`. A case that takes more processor time than `seconds` hangs."""

    gpu: bool
    original: str = ""
    source: str = ""
    seconds: float = WALL_SECONDS


class Attempt(NamedTuple):
    failure: str  # empty if there is none
    digest: int = 0  # of the last launch's outputs


@contextmanager
def _running(context: Context, build: Build) -> Iterator[OpenCLDevice]:
    device = context.device
    assert isinstance(device, OpenCLDevice)
    device.is_gpu = build.gpu
    device.choices = {}
    device.render = lambda variant: build.source if render(variant) == build.original else render(variant)
    # The signal ends the process. Unlike the wall clock, it cannot take a busy machine for a hang.
    signal.setitimer(signal.ITIMER_PROF, build.seconds)
    try:
        yield device
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def survey(context: Context, op: str) -> dict[Target, list[int]]:
    """Which of the operator's entries use each kernel."""
    users = defaultdict(list)
    for gpu in (False, True):
        with _running(context, Build(gpu)) as device:
            for i, entry in enumerate(entries(op)):
                for name in device.choices_for(entry.problem):
                    users[Target(name, gpu)].append(i)
    return users


def choose(targets: Sequence[Target], mutants: int, seed: int) -> list[Target]:
    """A family's chance grows with the square root of its size, or casts would crowd out the rest."""
    families = [_family(target.name) for target in targets]
    weights = [families.count(family) ** -0.5 for family in families]
    return shuffled(targets, weights, Draws("kernels", seed))[: math.ceil(mutants / PER_KERNEL)]


def _family(name: str) -> list[str]:
    """A kernel's name without its dtypes."""
    return [word for word in name.split("-") if word != "bool" and not any(map(str.isdigit, word))]


def _original(context: Context, target: Target, entry: Entry) -> Build:
    """The unchanged kernel, with a time limit that leaves room for a mutant to be compiled."""
    with _running(context, Build(target.gpu)) as device:
        source = next(render(v) for v in device.configure(entry.problem).variants if v.name == target.name)
    start = time.process_time()
    with _running(context, Build(target.gpu, source, source + NOT_CACHED)):
        Check(context, entry.case).run()
    return Build(target.gpu, source, source, 6 + 4 * (time.process_time() - start))


def _compiles(context: Context, build: Build, entry: Entry) -> bool:
    try:
        with _running(context, build._replace(seconds=WALL_SECONDS)) as device:
            device.configure(entry.problem)
    except BuildError:
        return False
    return True


def _check(context: Context, build: Build, entry: Entry) -> Attempt:
    with _running(context, build):
        check = Check(context, entry.case)
        result = check.run()
    if result.status == "error":
        raise Unavailable(f"{result.case}: {result.message}")
    if result.status == "fail":
        return Attempt(result.message)
    if result.status != "pass" or entry.case.invalid:
        return Attempt("")
    buffers = (check.launches[-1].tensors[name].buffer for name in entry.problem.outputs)
    return Attempt("", zlib.crc32(b"".join(buffer.read().tobytes() for buffer in buffers)))


def _allclose(context: Context, build: Build, shapes: Sequence[Entry]) -> bool:
    with _running(context, build) as device:
        return any(allclose_fails(device, entry, context.seed) for entry in shapes)


def _call(worker: Worker, function: Callable[..., T], *arguments: object) -> T:
    """A crash counts only in a fresh process, since an earlier mutant may have damaged this one."""
    try:
        return worker.call(WALL_SECONDS, function, *arguments)
    except (WorkerDied, Unavailable) as error:
        if isinstance(error, WorkerDied) and error.kind == HANG:
            raise
        worker.stop()
        return worker.call(WALL_SECONDS, function, *arguments)


def _attempt(worker: Worker, build: Build, entry: Entry) -> Attempt:
    try:
        return _call(worker, _check, build, entry)
    except WorkerDied as death:
        return Attempt("it hangs" if death.kind == HANG else death.message)


def _judge(worker: Worker, build: Build, cases: Sequence[Entry], digests: dict[str, int]) -> tuple[bool, str]:
    """Whether a case fails that the original passes, and a note. `digests` keeps the original's outputs."""

    def original(entry: Entry) -> int:
        unchanged = build._replace(source=build.original, seconds=WALL_SECONDS)
        attempt = _attempt(worker, unchanged, entry)
        if attempt.failure:
            worker.stop()  # a mutant may have damaged it
            attempt = _attempt(worker, unchanged, entry)
        if attempt.failure:
            raise Unavailable(f"{entry.case.id} fails without any mutation: {attempt.failure}")
        return attempt.digest

    differing = 0
    for entry in cases:
        # The original goes first, so that compiling the case's other kernels cannot pass for a hang.
        if entry.case.id not in digests:
            digests[entry.case.id] = original(entry)
        attempt = _attempt(worker, build, entry)
        if attempt.failure:
            return True, f"{entry.case.id}: {attempt.failure}"
        if attempt.digest != digests[entry.case.id]:
            differing += 1
    if differing:
        return False, f"other bits on {differing} of its {len(cases)} cases, all within the accepted range"
    return False, f"the original's bits on all its {len(cases)} cases"


def judge_mutants(worker: Worker, target: Target, users: Mapping[str, Sequence[int]]) -> list[Verdict]:
    draws = Draws(target, worker.spec.seed)
    cases = [entries(op)[i] for op, indices in users.items() for i in indices]
    cases = [cases[i] for i in draws.permutation(len(cases))]
    cases.sort(key=lambda entry: entry.size > LARGE_CASE)
    original = _call(worker, _original, target, cases[0])
    verdicts: list[Verdict] = []
    digests: dict[str, int] = {}
    for mutation in drawn(original.source, draws):
        build = original._replace(source=mutation.apply(original.source))
        if not _call(worker, _compiles, build, cases[0]):
            continue
        caught, note = _judge(worker, build, cases, digests)
        try:
            by_allclose = worker.call(WALL_SECONDS, _allclose, build, few_shapes(cases, draws))
        except WorkerDied:
            by_allclose = True
        if "guard: " in note or "input: " in note:
            worker.stop()  # it may have written beyond the guards too
        name = f"{target.name} for a {'GPU' if target.gpu else 'CPU'}, {mutation.describe(original.source)}"
        verdicts.append(Verdict(mutation.kind, name, caught, by_allclose, note))
        if len(verdicts) == PER_KERNEL:
            break
    return verdicts
