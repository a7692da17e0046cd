"""What cases are judged with."""

from dataclasses import dataclass

from opconform.impl.device import Device


@dataclass
class Context:
    device: Device
    seed: int
    max_memory: int
