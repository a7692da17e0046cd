"""A list of primitive steps, with the scratch memory that they need."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opconform.reference import Problem
from opconform.reference.dtypes import Array

from .view import View

STATUS = "#status"  # a word that a step sets to reject the input values
# Bytes before the program's own tensors, so that a kernel which forgets an offset fails on those too.
LEAD = 64


class Step(NamedTuple):
    """One primitive, applied at each position of `views[0]`, which it writes.

    The other views have that shape too. Some have one more axis at the end, the *depth*:

        copy      output, source
        gather    output, table (depth: its rows), indices; to "reject", the status; to "fill", ints[0]
        search    position, keys (depth), lookups, hits
        map       output, operands of `formula`
        rows      output, input (depth, contiguous), extra operand of `formula`; a reduction
        columns   the same, where the depth is strided and neighbouring outputs read neighbours
        top_k     first value, input (depth), first index; ints: k
        matmul    output, rows (depth), weights (depth), addend; floats: the activation's bounds
        fold      output, products, bias, row taps, column taps; ints: bytes to the next tap on each axis
    """

    primitive: str
    formula: str
    views: tuple[View, ...]
    ints: tuple[int, ...] = ()
    floats: tuple[float, ...] = ()


class Program:
    def __init__(self, problem: Problem, parallelism: int) -> None:
        self.problem, self.attrs, self.parallelism = problem, problem.attrs, parallelism
        self.steps: list[Step] = []
        self.scratch: dict[str, int] = {}  # sizes in bytes
        self.constants: dict[str, Array] = {}
        self.rejection = ""  # what a set status word means

    def __getitem__(self, name: str) -> View:
        return View.of(name, self.problem[name])

    def temporary(self, dtype: str, shape: Sequence[int]) -> View:
        view = View.dense(f"#scratch{len(self.scratch)}", dtype, shape)._replace(offset=LEAD)
        self.scratch[view.buffer] = LEAD + view.size * view.itemsize
        return view

    def constant(self, dtype: str, values: Array) -> View:
        view = View.dense(f"#constant{len(self.constants)}", dtype, values.shape)._replace(offset=LEAD)
        self.constants[view.buffer] = np.frombuffer(b"\xff" * LEAD + values.tobytes(), "u1")
        return view

    def status(self, rejection: str) -> View:
        self.rejection = rejection
        self.constants[STATUS] = np.zeros(4, "u1")
        return View(STATUS, "u32", (), ())

    def add(
        self,
        primitive: str,
        formula: str,
        *views: View,
        ints: Sequence[int] = (),
        floats: Sequence[float] = (),
    ) -> None:
        if views[0].size:
            self.steps.append(Step(primitive, formula, views, tuple(ints), tuple(floats)))

    def copy(self, output: View, source: View) -> View:
        self.add("copy", "", output.raw(), source.raw().broadcast(output.shape))
        return output

    def map(
        self,
        formula: str,
        output: View,
        *operands: View,
        ints: Sequence[int] = (),
        floats: Sequence[float] = (),
    ) -> View:
        self.add(
            "map", formula, output, *(x.broadcast(output.shape) for x in operands), ints=ints, floats=floats
        )
        return output
