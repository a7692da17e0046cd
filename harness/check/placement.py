"""Puts a kernel's tensors into guarded buffers, as the kernel keeps them."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from opconform.impl.device import Buffer, Device, Kernel
from opconform.reference.dtypes import STORAGE, Array
from opconform.reference.operator import Arrays

from .guards import Guarded


def place(
    device: Device, kernel: Kernel, x: Arrays, poisons: Mapping[str, Array], launch: int
) -> dict[str, Guarded]:
    """By the buffer's name. An output starts as its poison, as zeros, or as the input that it replaces."""
    placed = {}
    for name, tensor in kernel.problem.tensors.items():
        if name in kernel.in_place.values():
            continue
        storage, is_output = STORAGE[tensor.dtype], name not in x
        values = poisons.get(name, np.zeros((), storage)) if is_output else x[name]
        in_place = name in kernel.in_place
        if in_place:
            values = x[kernel.in_place[name]].view(storage)
            is_output = launch > 0  # so that it lies among traps once, and among noise once
        packing = kernel.packings.get(name)
        if not packing:
            needs = replace(kernel.needs, writes_input_border=True) if in_place else kernel.needs
            placed[name] = Guarded(device, tensor, needs, values, is_output, launch)
            continue
        is_zero = packing.padding == "zero" and (name in x or in_place)
        for buffer, stored in packing.pack(values, x).items():
            part = packing.parts[buffer]
            holes = None if is_zero else part.unused
            placed[buffer] = Guarded(
                device, part.tensor, part.needs, stored, is_output, launch, holes=holes, spare=part.spare
            )
    return placed


def place_unchecked(device: Device, kernel: Kernel, x: Arrays) -> dict[str, Buffer]:
    """For timing. Where the tensors are just their elements they get no guards, which saves a copy."""
    tensors = kernel.problem.tensors
    is_bare = all(0 < tensor.nbytes == kernel.needs.reach(tensor) for tensor in tensors.values())
    if kernel.packings or kernel.in_place or not is_bare:
        return {name: guarded.buffer for name, guarded in place(device, kernel, x, {}, launch=0).items()}
    return {
        name: device.allocate(x[name].ravel().view("u1") if name in x else np.zeros(tensor.nbytes, "u1"))
        for name, tensor in tensors.items()
    }
