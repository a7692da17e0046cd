"""PyTorch as a device, on the host or on a CUDA GPU. It works on the guarded buffers themselves."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from msgspec import structs

from opconform.reference import Conventions, Problem, Tensor
from opconform.reference.dtypes import STORAGE, Array

from ...device import Buffer, Device, Launch, Probe
from ...errors import Unavailable
from ...host import HostDevice, processor_name, timed
from ..copies import Call
from ..eager import eager_launch
from ..peer import C_CAST, TABLE_LOOKUPS, TRUSTING, Peer, holds_truth, without_quantized_arithmetic
from .adapters import ADAPTERS

_SIGNED = {"u16": "s16", "u32": "s32"}
_SLEEP_CYCLES = (500_000, 5_000_000, 50_000_000)  # the first is about 0.3 ms


def _view(p: Problem, name: str, storage: Any) -> Any:
    tensor: Tensor = p[name]
    # Few kernels exist for u16 and u32, and only a cast can tell them from the signed types.
    stand_in = tensor.dtype if p.op == "cast" else _SIGNED.get(tensor.dtype, tensor.dtype)
    dtype = getattr(torch, STORAGE[stand_in].name)
    if tensor.size:
        elements = storage[tensor.offset * tensor.itemsize : tensor.span].view(dtype)
        view = elements.as_strided(tensor.shape, [step // tensor.itemsize for step in tensor.strides])
    else:
        view = storage.new_empty(tensor.shape, dtype=dtype)
    if holds_truth(p, name):
        return view != 0 if name in p.inputs else view.view(torch.bool)
    return view


def _deliver(output: Any, result: Any) -> None:
    if result.data_ptr() != output.data_ptr():
        output.copy_((result.int_repr() if result.is_quantized else result).reshape(output.shape))


class _TorchPeer(Peer):
    adapters = ADAPTERS
    declared = {
        "cast": C_CAST,
        "top_k": Conventions(tie_order_unspecified=True),
        "hashtable_lookup": TRUSTING,
    }

    def _launch(
        self, p: Problem, storage: Mapping[str, Any], timer: Callable[[Call], Callable[[], float]]
    ) -> Launch:
        without_quantized_arithmetic(p, "PyTorch's quantized form has rules of its own, or does not exist")
        views = {name: _view(p, name, storage[name]) for name in p.tensors}
        return eager_launch(
            self.adapters[p.op](p, views), [views[name] for name in p.outputs], timer, _deliver
        )


class TorchCpuPeer(_TorchPeer, HostDevice):
    name = "torch:cpu"
    declared = _TorchPeer.declared | {"cast": structs.replace(C_CAST, zero_point_first=True)}

    def __init__(self, threads: int) -> None:
        self.description = f"PyTorch {torch.__version__} on {processor_name()}"
        self.details = {"torch": str(torch.__version__), "threads": str(threads)}

    def launch(self, problem: Problem, buffers: Mapping[str, Any]) -> Launch:
        return self._launch(problem, {name: torch.from_numpy(b.bytes) for name, b in buffers.items()}, timed)


class CudaBuffer(Buffer):
    def __init__(self, image: Array, origin: int) -> None:
        self._whole = torch.from_numpy(image).cuda()
        self.bytes = self._whole[origin:]
        self.size = image.size - origin

    def read(self) -> Array:
        image: Array = self._whole.cpu().numpy()
        return image


def _event_timed(call: Call) -> Callable[[], float]:
    """The GPU sleeps while Python queues the work, so the events enclose only the GPU's own time."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)

    def run() -> float:
        for cycles in _SLEEP_CYCLES:
            torch.cuda._sleep(cycles)
            start.record()
            call()
            end.record()
            queued_in_time = not start.query()
            end.synchronize()
            if queued_in_time:
                break
        return float(start.elapsed_time(end)) / 1000

    return run


class TorchCudaPeer(_TorchPeer):
    name = "torch:cuda"
    # A bad index trips an assertion on the GPU, after which the process cannot use it.
    declared = _TorchPeer.declared | dict.fromkeys(TABLE_LOOKUPS, TRUSTING)

    def __init__(self) -> None:
        if not torch.version.cuda:
            raise Unavailable(
                f"PyTorch {torch.__version__} was built without CUDA. Install a CUDA build of it"
            )
        if not torch.cuda.is_available():
            raise Unavailable("PyTorch finds no CUDA GPU. Check the NVIDIA driver and CUDA_VISIBLE_DEVICES")
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
        torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
        torch.backends.cudnn.benchmark = True
        self.description = f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}"
        self.details = {"torch": str(torch.__version__), "cuda": str(torch.version.cuda)}

    def allocate(self, image: Array, origin: int = 0, fenced: bool = False) -> Buffer:
        return CudaBuffer(image, origin)

    def launch(self, problem: Problem, buffers: Mapping[str, Any]) -> Launch:
        return self._launch(problem, {name: buffer.bytes for name, buffer in buffers.items()}, _event_timed)

    def probes(self) -> list[Probe]:
        source, target = torch.rand(2, 128 << 20, device="cuda")  # 512 MiB each, far past any cache
        cached = torch.cuda.get_device_properties(source.device).L2_cache_size // 4 // source.itemsize
        side = 4096
        a, b, product = torch.rand(3, side, side, device="cuda")
        halves, codes = a.half(), (a * 127).to(torch.int8)
        work: list[tuple[str, int, Call]] = [
            ("latency", 1, partial(torch.neg, source[:1], out=target[:1])),
            ("cached", 2 * source[:cached].nbytes, partial(torch.neg, source[:cached], out=target[:cached])),
            ("flops", 2 * side**3, partial(torch.mm, a, b, out=product)),
            ("half_flops", 2 * side**3, partial(torch.mm, halves, halves.t())),
            ("byte_ops", 2 * side**3, partial(torch._int_mm, codes, codes.t())),
            ("read", source.nbytes, source.sum),
            ("read", source.nbytes, partial(source.view(-1, side).sum, 1)),
            ("write", target.nbytes, partial(target.fill_, 1)),
            ("copy", 2 * source.nbytes, partial(target.copy_, source)),
            ("copy", 2 * source.nbytes, partial(torch.neg, source, out=target)),
        ]
        return [Probe(ceiling, amount, _event_timed(call)) for ceiling, amount, call in work]


def open_peer(name: str, threads: int) -> Device:
    torch.set_num_threads(threads)
    return TorchCudaPeer() if name == "torch:cuda" else TorchCpuPeer(threads)
