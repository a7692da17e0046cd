"""One test of one operator, in the form that case files have."""

import hashlib
import re
from typing import Any

from msgspec import Struct

from opconform.reference import Invalid, Problem, Tensor
from opconform.reference.dtypes import QUANTIZED
from opconform.reference.features import features
from opconform.reference.operator import infer_outputs, validate_outputs
from opconform.reference.operators import complete_attrs, find, is_built_in
from opconform.reference.rounding import scale_in_f32

Literal = int | float | bool | str
_NOTHING = Tensor("", ())
_UNSAFE = re.compile(r"[^A-Za-z0-9_.,=+/-]+")


class ArrayFile(Struct, frozen=True, forbid_unknown_fields=True):
    """Values in an .npy file. The hash makes sure that a case's id keeps its data."""

    file: str
    sha256: str


class CaseTensor(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """What is left out of an output is inferred, and the values left out of an input are generated."""

    dtype: str | None = None
    shape: tuple[int, ...] | None = None
    scale: float | tuple[float, ...] | None = None
    zero_point: int | tuple[int, ...] | None = None
    offset: int = 0
    row_padding: int = 0
    values: tuple[Literal, ...] | ArrayFile | None = None
    quantized_axis: int | None = None

    def completed(self, inferred: Tensor) -> Tensor:
        dtype = self.dtype or inferred.dtype
        inherited = inferred if dtype == inferred.dtype and dtype in QUANTIZED else _NOTHING
        return Tensor(
            dtype,
            inferred.shape if self.shape is None else self.shape,
            inherited.scale if self.scale is None else scale_in_f32(self.scale),
            inherited.zero_point if self.zero_point is None else self.zero_point,
            self.offset,
            self.row_padding,
            inherited.quantized_axis if self.quantized_axis is None else self.quantized_axis,
        )


class Case(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    name: str
    op: str
    inputs: dict[str, CaseTensor]
    outputs: dict[str, CaseTensor] = {}
    attrs: dict[str, Any] = {}
    data: str = "random"  # the pattern of generated values
    invalid: bool = False
    source: str = ""
    revision: int = 1  # of the suite that brought it; case files do not have this

    @property
    def id(self) -> str:
        """Safe in a shell and in a glob. A name that had to be changed keeps a hash, so it stays distinct."""
        safe = _UNSAFE.sub("_", self.name)
        if safe != self.name:
            safe += "-" + hashlib.sha256(self.name.encode(errors="replace")).hexdigest()[:6]
        return f"{self.op}/{safe}"

    def features(self) -> frozenset[str]:
        """What a plug-in's kernel must ask for to be given this case."""
        if not is_built_in(self.op):
            return frozenset()
        return features(find(self.op), self.inputs | self.outputs, self.attrs)

    def resolve(self) -> tuple[Problem, str]:
        """The problem, and the rule that its descriptions break, if any."""
        operator = find(self.op)
        inputs = {
            name: self.inputs[name].completed(_NOTHING)
            for name in operator.signature(self.inputs)
            if name in self.inputs
        }
        attrs, broken_rule = complete_attrs(operator, self.attrs), ""
        try:
            inferred = infer_outputs(operator, Problem(self.op, inputs, {}, attrs))
        except Invalid as error:
            inferred, broken_rule = {}, str(error)
        guess = next(iter(inputs.values()), _NOTHING)
        outputs = {
            name: self.outputs.get(name, CaseTensor()).completed(inferred.get(name, guess))
            for name in [*(inferred or operator.outputs), *self.outputs]
        }
        problem = Problem(self.op, inputs, outputs, attrs)
        if broken_rule:
            return problem, broken_rule
        try:
            validate_outputs(operator, problem, inferred)
        except Invalid as error:
            broken_rule = str(error)
        return problem, broken_rule
