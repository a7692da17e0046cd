"""A list of primitive steps, with the scratch memory that they need."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from opconform.reference import Problem
from opconform.reference.arithmetic import ceil_div
from opconform.reference.dtypes import STORAGE, Array, limits
from opconform.reference.operators import find

from .elements import Element
from .encodings import GREATEST_FACTOR
from .formula import Formula, Reduction, input_names
from .primitives import Copy, Map, Step
from .view import View

STATUS = "#status"  # a word that a step sets to reject the input values
# Bytes before the program's own tensors, so that a kernel which forgets an offset fails on those too.
LEAD = 64
_BYTES_IN_S32 = 1 << 23  # whose sum cannot overflow


class Abilities(NamedTuple):
    """Of the device that a program is for."""

    parallelism: int  # how many elements it wants to work on at once
    int64: bool = True  # without it, a program avoids 64-bit values where it can
    takes_panels: bool = False  # whether it is given `PanelProducts`, `QuantizeRows` and one-axis `Blend`s
    matrix_dtypes: frozenset[str] = frozenset()  # those that it multiplies on matrix units
    gpu: bool = False  # whether it is given the primitives of `grouped.py`


class Program:
    def __init__(self, problem: Problem, device: Abilities) -> None:
        self.problem = problem
        self.attrs = problem.attrs
        self.device = device
        self.steps: list[Step] = []
        self.scratch: dict[str, int] = {}  # sizes in bytes
        self.packed_buffers: set[str] = set()  # of those, the ones that follow from constant inputs alone
        self.constants: dict[str, Array] = {}
        self.rejection = ""  # what a set status word means

    def __getitem__(self, name: str) -> View:
        return View.of(name, self.problem[name])

    def is_constant(self, name: str) -> bool:
        """Of an input, or of one of the program's own buffers."""
        return name in self.packed_buffers or name in find(self.problem.op).constant_inputs

    def partial_dtype(self, reduction: Reduction, source: Element) -> str:
        """As the reduction asks, but for sums of bytes on a device without s64, where s32 holds them."""
        wanted = reduction.partial_dtype(source)
        is_small = all(tensor.size < _BYTES_IN_S32 for tensor in self.problem.inputs.values())
        return (
            "s32"
            if wanted == "s64" and not self.device.int64 and source.name != "s64" and is_small
            else wanted
        )

    def pieces_to_fill(self, outputs: int, dtype: str) -> int:
        """Into how many pieces to cut a product's sums. Matrix units have tiles for few outputs."""
        if dtype in self.device.matrix_dtypes:
            return max(self.device.parallelism // (8 * outputs), 1)
        return ceil_div(2 * self.device.parallelism, outputs)

    def temporary(self, dtype: str, shape: Sequence[int]) -> View:
        view = View.dense(f"#scratch{len(self.scratch)}", dtype, shape)._replace(offset=LEAD)
        self.scratch[view.buffer] = LEAD + view.size * view.itemsize
        return view

    def packed(self, dtype: str, shape: Sequence[int]) -> View:
        """Room for a form of constant inputs. The steps that write it run first, once, and are not timed."""
        view = self.temporary(dtype, shape)
        self.packed_buffers.add(view.buffer)
        return view

    def room_for_form(self, of: View, dtype: str, shape: Sequence[int]) -> View:
        """For a reordered or converted copy `of` a view: `packed` for a constant, else a `temporary`."""
        return (self.packed if self.is_constant(of.buffer) else self.temporary)(dtype, shape)

    def constant(self, dtype: str, values: Array) -> View:
        view = View.dense(f"#constant{len(self.constants)}", dtype, values.shape)._replace(offset=LEAD)
        self.constants[view.buffer] = np.frombuffer(b"\xff" * LEAD + values.tobytes(), "u1")
        return view

    def status(self, rejection: str) -> View:
        self.rejection = rejection
        return View(STATUS, "u32", (), ())

    def zeros(self, dtype: str, shape: Sequence[int]) -> View:
        return self.constant(dtype, np.zeros(shape, STORAGE[dtype]))

    def add(self, step: Step) -> View:
        if step.output.size:
            self.steps.append(step)
        return step.output

    def copy(self, output: View, source: View) -> View:
        self.add(Copy(output.raw(), source.raw().broadcast(output.shape)))
        return output

    def map(self, formula: Formula, output: View, *inputs: View, **parameters: float) -> View:
        return self.add(Map(output, formula, tuple(x.broadcast(output.shape) for x in inputs), parameters))

    def quantization(self, *inputs: str) -> dict[str, float]:
        """The parameters by which a formula dequantizes these inputs, and quantizes the output."""
        scale, zero_point = self.problem["output"].quantization
        parameters = {"output_inverse_scale": 1 / scale, "output_zero_point": zero_point}
        for operand, name in zip(input_names(len(inputs)), inputs, strict=True):
            scale, zero_point = self.problem[name].quantization
            parameters |= {f"{operand}_scale": scale, f"{operand}_zero_point": zero_point}
        return parameters

    def output_steps(self, bounds: tuple[float, float]) -> tuple[float, float]:
        """An activation's bounds. For codes, they become steps from the zero point, within the dtype."""
        if self["output"].element.kind != "quantized":
            return bounds
        scale, zero_point = self.problem["output"].quantization
        least, most = (code - zero_point for code in limits(self.problem["output"].dtype))
        return max(bounds[0] / scale, least), min(bounds[1] / scale, most)

    def rescaling(self, name: str) -> dict[str, float]:
        """The parameters by which a reduction takes the codes of an input to those of the output."""
        (scale, zero_point), output = self.problem[name].quantization, self.problem["output"].quantization
        factor = min(scale / output[0], GREATEST_FACTOR)
        return {"zero_point": zero_point, "factor": factor, "output_zero_point": output[1]}


Lowering = Callable[[Program], None]  # adds the steps of one operator
