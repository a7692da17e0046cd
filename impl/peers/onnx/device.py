"""ONNX Runtime's CPU provider as a device. Dense tensors are bound where they lie, between their guards."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidGraph
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

from opconform.reference import Conventions, Problem
from opconform.reference.operator import Arrays

from ...device import Device, Launch
from ...errors import Unsupported
from ...host import HostDevice, has_vnni, processor_name, timed
from .. import attributes
from ..peer import C_CAST, TABLE_LOOKUPS, TRUSTING, Peer, densely
from . import quantized
from .adapters import ADAPTERS
from .graph import Graph, element_type

_FATAL_ONLY = 4  # an error is raised too


class OnnxRuntimePeer(Peer, HostDevice):
    name = "onnxruntime"
    adapters = ADAPTERS
    # Gather counts a negative index from the end, where we reject it.
    declared = dict.fromkeys(TABLE_LOOKUPS, TRUSTING) | {"cast": C_CAST}
    # ONNX does not say what an integer reduction does on overflow.
    declared |= dict.fromkeys(("reduce_sum", "reduce_prod"), Conventions(overflow_unspecified=True))
    # These fold the zero points into f32 constants, which moves results that are near a tie.
    declared |= dict.fromkeys(("add", "mul", "average_pool2d"), Conventions(requantize="any"))
    declared |= {"softmax": Conventions(function_codes=1)}

    def __init__(self, threads: int) -> None:
        self.description = f"ONNX Runtime {onnxruntime.__version__} on {processor_name()}"
        self.details = {"onnxruntime": onnxruntime.__version__, "threads": str(threads)}
        self._threads, self._has_vnni = threads, has_vnni()

    def _options(self, p: Problem) -> onnxruntime.SessionOptions:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self._threads
        options.log_severity_level = _FATAL_ONLY
        # By default, 8-bit products saturate in 16 bits on an x86-64 without VNNI. The cure makes the weights
        # unsigned, and no kernel takes those with signed codes. With VNNI it only slows MatMulInteger.
        is_exact = self._has_vnni and p.op == "matmul_integer"
        if not is_exact and all(tensor.dtype != "qasymm8_signed" for tensor in p.outputs.values()):
            options.add_session_config_entry("session.x64quantprecision", "1")
        return options

    def launch(self, problem: Problem, buffers: Mapping[str, Any]) -> Launch:
        return densely(problem, buffers, partial(self._start, problem))

    def _start(self, p: Problem, arrays: Arrays) -> Launch:
        graph = Graph()
        has_own_node = attributes.is_quantized(p) and p.op in quantized.ADAPTERS
        (quantized.ADAPTERS if has_own_node else self.adapters)[p.op](graph, p, arrays)
        try:
            session = onnxruntime.InferenceSession(
                graph.serialised(), self._options(p), ["CPUExecutionProvider"]
            )
        except (NoKernel, InvalidGraph) as error:
            if isinstance(error, InvalidGraph) and "Type Error" not in str(error):
                raise
            raise Unsupported(f"ONNX Runtime has no kernel for {p.op} on these types") from None
        binding = session.io_binding()
        for bind, side in ((binding.bind_input, graph.inputs), (binding.bind_output, graph.outputs)):
            for name, array in side.items():
                bind(name, "cpu", 0, element_type(array.dtype), array.shape, array.ctypes.data)

        def finish() -> None:
            """Also keeps the graph's arrays alive: the binding holds only their addresses."""
            for target, result in graph.staged:
                target[...] = result

        return Launch(timed(partial(session.run_with_iobinding, binding)), finish)


def open_peer(name: str, threads: int) -> Device:
    return OnnxRuntimePeer(threads)
