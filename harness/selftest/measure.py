"""Shares the three measurements among workers."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from queue import SimpleQueue
from typing import Any, TypeVar
from unittest.mock import patch

from ..workers.state import WorkerSpec
from ..workers.worker import Worker
from .judging import Verdict, judge_correct, judge_faults
from .mutants.judging import WALL_SECONDS, Target, choose, judge_mutants, survey

T = TypeVar("T")
# For all of an operator's numpy kernels, which cannot hang but may take a slow machine hours.
OPERATOR_SECONDS = 86_400.0
Share = Callable[[Callable[[Worker, Any], Any], Sequence[Any]], list[Any]]


@contextmanager
def _workers(spec: WorkerSpec, jobs: int) -> Iterator[Share]:
    """Yields a `map` whose function also gets an idle worker."""
    idle: SimpleQueue[Worker] = SimpleQueue()

    def with_worker(function: Callable[[Worker, T], Any], item: T) -> Any:
        worker = idle.get()
        try:
            return function(worker, item)
        finally:
            idle.put(worker)

    with ExitStack() as stack:
        workers = [stack.enter_context(Worker(spec)) for _ in range(jobs)]
        pool = stack.enter_context(ThreadPoolExecutor(jobs))
        for worker in workers:
            stack.callback(worker.abort)
            idle.put(worker)
        yield lambda function, items: list(pool.map(lambda item: with_worker(function, item), items))


def measure_numpy(right: bool, spec: WorkerSpec, jobs: int, ops: Sequence[str], every: int) -> list[Verdict]:
    """Every so many planted faults; or the `right` kernels, on every so many cases."""
    judge = judge_correct if right else judge_faults
    with _workers(spec, jobs) as share:
        by_op = share(lambda worker, op: worker.call(OPERATOR_SECONDS, judge, op, every), ops)
    return [verdict for verdicts in by_op for verdict in verdicts]


def measure_mutants(spec: WorkerSpec, jobs: int, ops: Sequence[str], count: int) -> list[Verdict]:
    with (
        tempfile.TemporaryDirectory(prefix="opconform-", ignore_cleanup_errors=True) as caches,
        patch.dict(os.environ, POCL_CACHE_DIR=caches, XDG_CACHE_HOME=caches),
        _workers(spec, jobs) as share,
    ):
        users: dict[Target, dict[str, list[int]]] = defaultdict(dict)
        surveys = share(lambda worker, op: worker.call(WALL_SECONDS, survey, op), ops)
        for op, found in zip(ops, surveys, strict=True):
            for target, indices in found.items():
                users[target][op] = indices
        targets = choose(sorted(users), count, spec.seed)
        by_target = share(lambda worker, target: judge_mutants(worker, target, users[target]), targets)
    return [verdict for verdicts in by_target for verdict in verdicts]
