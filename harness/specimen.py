"""A case with its input values as arrays, and how a worker runs it."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property

import msgspec
from msgspec import structs

from opconform.reference import Problem
from opconform.reference.dtypes import Array
from opconform.reference.operator import Arrays
from opconform.reports.record import Result
from opconform.suites import Case
from opconform.suites.data import input_values
from opconform.suites.files import as_json
from opconform.suites.literals import parse, spell

from .check import LAUNCHES, Check, Context


@dataclass(frozen=True)
class Specimen:
    """`case` has no literals, and leaves its outputs' shapes to be inferred. `values` are those of the first
    launch; an input that has none gets generated ones."""

    case: Case
    values: dict[str, Array] = field(default_factory=dict)
    launches: int = LAUNCHES

    @staticmethod
    def of(case: Case) -> "Specimen":
        problem, broken_rule = case.resolve()
        inputs = {name: structs.replace(t, values=None) for name, t in case.inputs.items()}
        if broken_rule:
            return Specimen(structs.replace(case, inputs=inputs))
        values = {name: parse(t.values, problem[name]) for name, t in case.inputs.items() if t.values}
        outputs = {name: structs.replace(t, values=None, shape=None) for name, t in case.outputs.items()}
        return Specimen(structs.replace(case, inputs=inputs, outputs=outputs), values)

    @cached_property
    def broken_rule(self) -> str:
        return self.case.resolve()[1]

    @property
    def size(self) -> int:
        return sum(tensor.size for tensor in self.case.resolve()[0].inputs.values())

    @property
    def digest(self) -> bytes:
        parts = [msgspec.json.encode(as_json(self.case)), *(v.tobytes() for v in self.values.values())]
        return hashlib.sha256(b"".join(parts)).digest()

    def inputs(self, problem: Problem, seed: int, launch: int) -> dict[str, Array]:
        given = {} if launch else self.values
        if len(given) == len(problem.inputs):
            return {name: given[name] for name in problem.inputs}
        return input_values(self.case, problem, seed, launch) | given

    def written_out(self) -> Case:
        inputs = {
            name: structs.replace(t, values=spell(self.values[name])) if name in self.values else t
            for name, t in self.case.inputs.items()
        }
        return structs.replace(self.case, inputs=inputs)


class _SpecimenCheck(Check):
    def __init__(self, context: Context, specimen: Specimen) -> None:
        super().__init__(context, specimen.case, specimen.launches)
        self._specimen = specimen

    def _values(self, problem: Problem, launch: int) -> Arrays:
        return self._specimen.inputs(problem, self._context.seed, launch)


def check_specimen(context: Context, specimen: Specimen) -> Result:
    return _SpecimenCheck(context, specimen).run()
