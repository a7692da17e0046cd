"""One kernel of a plug-in: which cases it handles, and what it needs."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import fields
from typing import Any, Literal, TypedDict

from opconform.impl.device import Needs
from opconform.impl.errors import Unsupported
from opconform.reference import Conventions, Operator, Problem
from opconform.reference.errors import unknown
from opconform.suites.files import dtype_named

from .plugin_arguments import Callback

Form = Literal["kernel", "configure", "opencl"]


class Terms(TypedDict, total=False):
    """What a kernel handles, and what it needs; the last four are those of `Needs`."""

    dtypes: Collection[str] | Mapping[str, Collection[str]]
    ranks: int | Collection[int]
    dense: bool
    when: Callable[..., bool]
    conventions: Conventions
    alignment: int
    row_alignment: int
    border: int
    overread: int


def _dtypes_by_tensor(operator: Operator, terms: Terms) -> dict[str, list[str]]:
    given = terms.get("dtypes", {})
    if not isinstance(given, Mapping):
        choosing = [name for name, allowed in operator.inputs.items() if len(allowed) > 1]
        given = dict.fromkeys(choosing + ["output"] * (operator.chosen_output == "type"), given)
    for name in given.keys() - {*operator.inputs, *operator.outputs}:
        raise ValueError(unknown("tensor", name, (*operator.inputs, *operator.outputs)))
    return {name: [*map(dtype_named, [d] if isinstance(d, str) else d)] for name, d in given.items()}


class Registration:
    def __init__(
        self,
        form: Form,
        operator: Operator,
        function: Callable[..., Any],
        terms: Terms,
        source: str = "",
        options: str = "",
    ) -> None:
        for name in terms.keys() - Terms.__annotations__.keys():
            raise ValueError(unknown("option", name, Terms.__annotations__))
        self.form, self.operator, self.source, self.options = form, operator, source, options
        self.function = Callback(function, operator)
        self.conventions = terms.get("conventions", Conventions())
        if not isinstance(self.conventions, Conventions):
            raise TypeError("conventions must be a Conventions, such as Conventions(rounding='half_away')")
        given: Mapping[str, Any] = terms
        self.needs = Needs(**{f.name: given[f.name] for f in fields(Needs) if f.name in given})
        ranks = terms.get("ranks")
        self._ranks = [ranks] if isinstance(ranks, int) else ranks
        self._dtypes, self._dense = _dtypes_by_tensor(operator, terms), terms.get("dense")
        self._when = Callback(terms["when"], operator) if "when" in terms else None
        self._unless = inspect.getdoc(terms["when"]) if "when" in terms else None

    def require_handled(self, problem: Problem) -> None:
        for name, dtypes in self._dtypes.items():
            if problem[name].dtype not in dtypes:
                raise Unsupported(f"the kernel handles only {', '.join(dtypes)} for {name}")
        main = problem.inputs.get("input") or next(iter(problem.inputs.values()))
        if self._ranks is not None and main.rank not in self._ranks:
            raise Unsupported(f"the kernel handles only rank {', '.join(map(str, self._ranks))}")
        if self._dense and not all(tensor.dense for tensor in problem.tensors.values()):
            raise Unsupported("the kernel handles only dense tensors")
        self.function.require_declared(problem)
        self.function.require_every_output(problem)
        if self._when and not self._when.bound(problem)():
            raise Unsupported(self._unless or "the kernel's `when` is false")
