"""Launches for runtimes that are called directly.

An adapter takes the problem and a view of each tensor, does its set-up, and returns the call to time. That
call returns None if it filled the outputs, or else its results in their order, in the runtime's own types.
"""

from collections.abc import Callable
from typing import Any

from ..device import Launch
from .copies import Call


def eager_launch(
    call: Call,
    outputs: list[Any],
    timer: Callable[[Call], Callable[[], float]],
    deliver: Callable[[Any, Any], None],
) -> Launch:
    results: Any = None

    def keep() -> None:
        nonlocal results
        results = call()

    measure = timer(keep)

    def run() -> float:
        nonlocal results
        results = None  # freeing them is no part of the next call's time
        return measure()

    def finish() -> None:
        if results is None:
            return
        listed = results if isinstance(results, tuple) else [results]
        for output, result in zip(outputs, listed, strict=True):
            deliver(output, result)

    return Launch(run, finish)
