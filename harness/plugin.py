"""What a plug-in's author writes against."""

import inspect
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypedDict, TypeVar, Unpack

from opconform.impl.device import Needs
from opconform.impl.errors import Unsupported
from opconform.impl.registry import is_reserved
from opconform.reference import Conventions, Operator, Problem
from opconform.reference.dtypes import Array
from opconform.reference.errors import unknown
from opconform.reference.operators import OPERATORS, complete_attrs, find
from opconform.suites import Case
from opconform.suites.catalogue import CATALOGUE, Suite
from opconform.suites.files import dtype_named, read_text

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class PluginTensor:
    """A tensor as a plug-in's function gets it. `offset` and `strides` count elements."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    size: int
    scale: float | None
    zero_point: int | None
    offset: int
    strides: tuple[int, ...]
    _array: Array | None = None

    @property
    def array(self) -> Array:
        """A writable view into guarded storage; u8 for bool."""
        if self._array is None:
            raise AttributeError(
                "`array` is there only for host kernels: not in `validate`, `when` or `opencl`"
            )
        return self._array


@dataclass(frozen=True)
class Enqueue:
    """One OpenCL launch. An argument is a tensor, a numpy scalar, a `pyopencl.LocalMemory`, or a plain
    int or float, which is passed as `int` or `float`."""

    kernel: str
    arguments: Sequence[Any]
    global_size: int | Sequence[int]
    local_size: int | Sequence[int] | None = None


class Terms(TypedDict, total=False):
    """What a kernel handles, and what it needs; the last four are those of `Needs`."""

    dtypes: Collection[str] | Mapping[str, str | Collection[str]]
    ranks: Collection[int]
    dense: bool
    when: Callable[..., bool]
    conventions: Conventions
    alignment: int
    row_alignment: int
    border: int
    overread: int


class _Callback:
    """A user's function, which gets by keyword the tensors and attributes that it declares."""

    def __init__(self, function: Callable[..., Any], operator: Operator) -> None:
        self._function, parameters = function, inspect.signature(function).parameters.values()
        self._takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self._names = {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
        self._operator = operator
        known = {*operator.inputs, *operator.attrs}
        for p in parameters if operator.outputs else ():
            if p.name in self._names - known - set(operator.outputs) and p.default is p.empty:
                raise ValueError(
                    f"{function.__name__}: {unknown('parameter', p.name, known | set(operator.outputs))}"
                )

    def bound(self, problem: Problem, arrays: Mapping[str, Array] | None = None) -> Callable[[], Any]:
        arguments = complete_attrs(self._operator, problem.attrs)
        for name, t in problem.tensors.items():
            strides = tuple(stride // t.itemsize for stride in t.strides)
            array = arrays[name] if arrays else None
            arguments[name] = PluginTensor(
                name, t.dtype, t.shape, t.size, t.scale, t.zero_point, t.offset, strides, array
            )
        chosen = {name: value for name, value in arguments.items() if self._takes_all or name in self._names}
        return lambda: self._function(**chosen)

    def require_declared(self, problem: Problem) -> None:
        for name, attribute in self._operator.attrs.items() if not self._takes_all else ():
            if name not in self._names and problem.attrs[name] != attribute.default:
                raise Unsupported(f"the kernel does not take the attribute {name}")
        if not self._takes_all and not self._operator.outputs and problem.outputs.keys() - self._names:
            raise Unsupported(f"the kernel does not take {len(problem.outputs)} outputs")


@dataclass
class _Registration:
    form: Literal["kernel", "configure", "opencl"]
    operator: Operator
    function: _Callback
    terms: Terms
    source: str = ""
    options: str = ""
    dtypes: dict[str, list[str]] = field(init=False)

    def __post_init__(self) -> None:
        terms, operator = self.terms, self.operator
        for name in terms.keys() - Terms.__annotations__.keys():
            raise ValueError(unknown("option", name, Terms.__annotations__))
        self.needs = Needs(**{name: value for name, value in terms.items() if hasattr(Needs, name)})  # type: ignore[arg-type]
        self._when = _Callback(terms["when"], operator) if "when" in terms else None
        given = terms.get("dtypes", {})
        if not isinstance(given, Mapping):
            choosing = [name for name, allowed in operator.inputs.items() if len(allowed) > 1]
            given = dict.fromkeys(choosing + ["output"] * (operator.chosen_output == "type"), given)
        for name in given.keys() - {*operator.inputs, *operator.outputs}:
            raise ValueError(unknown("tensor", name, (*operator.inputs, *operator.outputs)))
        self.dtypes = {
            name: [*map(dtype_named, [d] if isinstance(d, str) else d)] for name, d in given.items()
        }

    def require_handled(self, problem: Problem) -> None:
        for name, dtypes in self.dtypes.items():
            if problem[name].dtype not in dtypes:
                raise Unsupported(f"the kernel handles only {', '.join(dtypes)} for {name}")
        main = problem.inputs.get("input") or next(iter(problem.inputs.values()))
        if main.rank not in self.terms.get("ranks", [main.rank]):
            raise Unsupported(f"the kernel handles only rank {', '.join(map(str, self.terms['ranks']))}")
        if self.terms.get("dense") and not all(tensor.dense for tensor in problem.tensors.values()):
            raise Unsupported("the kernel handles only dense tensors")
        self.function.require_declared(problem)
        if self._when and not self._when.bound(problem)():
            raise Unsupported(inspect.getdoc(self.terms["when"]) or "the kernel's `when` is false")


class Plugin:
    """A set of kernels that is tested as a device. Of an operator's kernels, the first to handle a case runs it."""

    def __init__(self, name: str, *, conventions: Conventions | None = None) -> None:
        if not re.fullmatch(r"\w[\w.+-]*", name):
            raise ValueError(f"a plug-in's name has only letters, digits and _ . + -, not {name!r}")
        if is_reserved(name):
            raise ValueError(f"the device name {name!r} is reserved")
        self.name, self._conventions = name, conventions
        self._kernels: list[_Registration] = []
        self._validators: dict[str, _Callback] = {}
        self._operators: list[str] = []
        self._fingerprint = ""

    def _register(self, form: Any, op: str, terms: Terms, *source: str) -> Callable[[Function], Function]:
        operator = find(op)

        def register(function: Function) -> Function:
            self._kernels.append(_Registration(form, operator, _Callback(function, operator), terms, *source))
            return function

        return register

    def kernel(self, op: str, **terms: Unpack[Terms]) -> Callable[[Function], Function]:
        """The function computes the outputs, and is timed."""
        return self._register("kernel", op, terms)

    def configure(self, op: str, **terms: Unpack[Terms]) -> Callable[[Function], Function]:
        """The function prepares, untimed, for one set of tensors, and returns the callable to time."""
        return self._register("configure", op, terms)

    def opencl(
        self, op: str, source: str | PathLike[str], *, options: str = "", **terms: Unpack[Terms]
    ) -> Callable[[Function], Function]:
        """The function returns an `Enqueue`, or a list of them. `source` is a path from the plug-in's file."""
        path = Path(inspect.stack(0)[1].filename).parent / source
        return self._register("opencl", op, terms, read_text(path), options)

    def validate(self, op: str) -> Callable[[Function], Function]:
        """The function gets descriptions only, and raises `Rejected` if they are invalid."""

        def register(function: Function) -> Function:
            self._validators[op] = _Callback(function, find(op))
            return function

        return register

    def operator(self, operator: Operator, *cases: Iterable[Case]) -> None:
        """Declare a new operator. Its cases, usually made by `matrix`, join every suite."""
        if not re.fullmatch(r"[a-z]\w*", operator.name, re.ASCII):
            raise ValueError(f"an operator's name is an identifier in lower case, not {operator.name!r}")
        if operator.name in OPERATORS:
            raise ValueError(f"there already is an operator {operator.name!r}")
        OPERATORS[operator.name] = operator
        listed = [case for group in cases for case in group]
        CATALOGUE[operator.name] = Suite(lambda: listed, lambda wide: (), lambda: listed)
        self._operators.append(operator.name)
