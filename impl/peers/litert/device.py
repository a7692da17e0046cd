"""LiteRT as a device, with its default XNNPACK delegate. It works in its own, unguarded memory."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from typing import Any

from ai_edge_litert.interpreter import Interpreter, OpResolverType
from msgspec import structs

from opconform.reference import Conventions, Problem, Rejected
from opconform.reference.operator import Arrays

from ...device import Device, Launch
from ...errors import Unsupported
from ...host import HostDevice, processor_name, timed
from ..peer import C_CAST, TRUSTING, Peer, densely, only_if
from .adapters import ADAPTERS
from .graph import Graph

# LiteRT raises RuntimeError for everything, so only its words tell a limit from a fault.
_BAD_INDEX = re.compile("index out of bounds|indices_has_only_positive_elements")
_LIMIT = re.compile("support|failed to prepare|requires float", re.IGNORECASE)


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        words = str(error).partition("Node number")[0].strip() or str(error)
        if _BAD_INDEX.search(words):
            raise Rejected(words) from None
        if _LIMIT.search(str(error)):
            raise Unsupported(f"LiteRT refuses it: {words}") from None
        raise


class LiteRtPeer(Peer, HostDevice):
    name = "litert"
    adapters = ADAPTERS
    declared = {
        "cast": C_CAST,
        "hashtable_lookup": TRUSTING,
        # The bounds of XNNPACK's own tests. It counts in f32's epsilon, which is up to two ulps.
        "exp": Conventions(function_ulps=12),
        "sqrt": Conventions(function_ulps=5),
        "log": Conventions(function_ulps=12, function_absolute=2**-22),
        **dict.fromkeys(("sin", "cos"), Conventions(function_absolute=1e-6)),
    }

    def conventions(self, op: str) -> Conventions:
        # The interpreter turns subnormals off for the length of a call.
        return structs.replace(super().conventions(op), flush_subnormals=True)

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self.details = {"ai-edge-litert": version("ai-edge-litert"), "threads": str(threads)}
        self.description = f"LiteRT {self.details['ai-edge-litert']} on {processor_name()}"

    def launch(self, problem: Problem, buffers: Mapping[str, Any]) -> Launch:
        only_if(all(t.size for t in problem.tensors.values()), "empty tensors are not put to LiteRT")
        return densely(problem, buffers, partial(self._start, problem))

    def _start(self, p: Problem, arrays: Arrays) -> Launch:
        graph = Graph()
        self.adapters[p.op](graph, p, arrays)
        resolver = (
            OpResolverType.AUTO if graph.delegated else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        )
        with _translated():
            interpreter = Interpreter(
                model_content=graph.serialised(),
                num_threads=self._threads,
                experimental_op_resolver_type=resolver,
            )
            interpreter.allocate_tensors()
        for number, values in graph.inputs.items():
            interpreter.set_tensor(number, values)
        invoke = timed(interpreter.invoke)

        def run() -> float:
            with _translated():
                return invoke()

        def finish() -> None:
            for number, target in graph.outputs.items():
                result = interpreter.get_tensor(number)
                if result.shape != target.shape:
                    raise ValueError(f"LiteRT gives shape {list(result.shape)}, not {list(target.shape)}")
                target[...] = result

        return Launch(run, finish)


def open_peer(name: str, threads: int) -> Device:
    return LiteRtPeer(threads)
