"""What a plug-in's functions are given, and what its OpenCL ones give back."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from typing import Any

import numpy as np

from opconform.impl.device import Packing
from opconform.impl.errors import Unsupported
from opconform.reference import Operator, Problem, Tensor
from opconform.reference.dtypes import Array
from opconform.reference.errors import unknown
from opconform.reference.operator import is_default
from opconform.reference.operators import complete_attrs


@dataclass(eq=False)
class PluginTensor:
    """A tensor as a plug-in's function gets it. `offset` and `strides` count elements."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    size: int
    scale: float | tuple[float, ...] | None
    zero_point: int | tuple[int, ...] | None
    offset: int
    strides: tuple[int, ...]
    _array: Array | None = field(default=None, repr=False)
    quantized_axis: int | None = None  # along which a tuple of scales runs
    packed_shape: tuple[int, ...] | None = None  # with a layout, which `strides` and `array` then follow
    parts: dict[str, "PluginTensor"] = field(default_factory=dict)  # if the layout makes several arrays

    @property
    def array(self) -> Array:
        """A writable view into guarded storage; u8 for bool."""
        if self.parts:
            raise AttributeError(f"{self.name} is packed in parts, so each of its `parts` has an `array`")
        if self._array is None:
            raise AttributeError("`array` is only for host kernels, not for `validate`, `when` or `opencl`")
        return self._array

    @array.setter
    def array(self, values: Array) -> None:
        if values is not self.array:  # as it is after `tensor.array += 1`
            self.array[...] = values


@dataclass(frozen=True, eq=False)
class Scratch:
    """Device memory of `size` bytes, shared by the launches that are given this very object.

    With `rejects` it starts as zeros, and a kernel rejects its values by leaving anything else there.
    """

    size: int
    rejects: bool = False
    _contents: Array | None = field(default=None, repr=False)

    @staticmethod
    def holding(values: Array) -> "Scratch":
        """Memory that starts with the bytes of a numpy array, such as a tensor's scales."""
        contents = np.frombuffer(values.tobytes(), "u1")
        return Scratch(contents.size, _contents=contents)


@dataclass(frozen=True)
class Image:
    """A tensor or a `Scratch`, passed as an OpenCL image.

    `shape` is `(height, width, channels)`, or has one axis more for 3D, or one less for `image1d_buffer_t`.
    It and `dtype` default to what the tensor is packed as. `margin` is the unused texels beside and below.
    """

    memory: PluginTensor | Scratch
    shape: Sequence[int] | None = None
    dtype: str | None = None
    margin: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.memory, PluginTensor | Scratch):
            raise TypeError(f"an Image is made of a tensor or a Scratch, not of {self.memory!r}")
        if self.margin is not None and not 0 <= self.margin <= 4096:
            raise ValueError("an image's margin must be within 0 .. 4096 texels")


@dataclass(frozen=True)
class Enqueue:
    """One OpenCL launch, with its arguments in order or by name. An argument is a tensor, a `Scratch`, an
    `Image`, a `pyopencl.LocalMemory`, numbers, a numpy value, or None for a null pointer. `options` are for
    the compiler. `source` is one of the decorator's files, by default the first."""

    kernel: str
    arguments: Sequence[Any] | Mapping[str, Any]
    global_size: int | Sequence[int]
    local_size: int | Sequence[int] | None = None
    options: str = ""
    source: str | PathLike[str] | None = None


def _plugin_tensor(name: str, tensor: Tensor, array: Array | None) -> PluginTensor:
    return PluginTensor(
        name=name,
        dtype=tensor.dtype,
        shape=tensor.shape,
        size=tensor.size,
        scale=tensor.scale,
        zero_point=tensor.zero_point,
        offset=tensor.offset,
        strides=tuple(stride // tensor.itemsize for stride in tensor.strides),
        _array=array,
        quantized_axis=tensor.channel_axis,
    )


def _packed(logical: PluginTensor, packing: Packing, arrays: Mapping[str, Array]) -> PluginTensor:
    parts = {}
    for buffer, part in packing.parts.items():
        stored = _plugin_tensor(buffer, part.tensor, arrays.get(buffer))
        if buffer == logical.name:
            return replace(logical, strides=stored.strides, _array=stored._array, packed_shape=stored.shape)
        parts[buffer.partition(".")[2]] = replace(stored, packed_shape=stored.shape)
    return replace(logical, parts=parts)


class Callback:
    """A user's function, which gets by keyword the tensors, attributes and settings that it declares."""

    def __init__(
        self, function: Callable[..., Any], operator: Operator, settings: Collection[str] = ()
    ) -> None:
        self._function = function
        self._operator = operator
        parameters = inspect.signature(function).parameters.values()
        named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        self._takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self._names = {p.name for p in named}
        known = {*operator.inputs, *operator.attrs, *operator.outputs, *settings}
        # Where the attributes decide the outputs, as in split, their names are not known yet.
        self._further_outputs = {p.name for p in named if p.default is p.empty} - known
        for name in sorted(self._further_outputs):
            if operator.outputs or not name.startswith("output"):
                raise ValueError(f"{operator.name}: {unknown('parameter', name, known)}")

    def bound(
        self,
        problem: Problem,
        arrays: Mapping[str, Array] | None = None,
        packings: Mapping[str, Packing] | None = None,
    ) -> Callable[..., Any]:
        """`arrays` go by buffer. An absent input is passed as None, and a variadic one as a list."""
        operator, arrays = self._operator, arrays or {}
        arguments = complete_attrs(operator, problem.attrs) | dict.fromkeys(operator.optional_inputs)
        variadic = []
        for name, tensor in problem.tensors.items():
            argument = _plugin_tensor(name, tensor, arrays.get(name))
            if packings and name in packings:
                argument = _packed(argument, packings[name], arrays)
            if name in problem.inputs and operator.declared_name(name) == operator.variadic_input:
                variadic.append(argument)
            else:
                arguments[name] = argument
        if variadic:
            arguments[operator.variadic_input] = variadic
        for name, attribute in operator.attrs.items():
            # `**kwargs` may be passed on to a function that was written before the attribute existed.
            if attribute.is_later and name not in self._names and is_default(attribute, arguments[name]):
                del arguments[name]
        taken = {name: value for name, value in arguments.items() if self.takes(name)}
        return partial(self._function, **taken)

    def takes(self, name: str) -> bool:
        return self._takes_all or name in self._names

    def require_declared(self, problem: Problem) -> None:
        """Raise `Unsupported` if the case sets an attribute that the function cannot see."""
        for name, attribute in self._operator.attrs.items():
            if not (self.takes(name) or is_default(attribute, problem.attrs[name])):
                raise Unsupported(f"the function does not take the attribute {name}")
        if self._further_outputs - problem.outputs.keys():
            raise Unsupported("the function takes more outputs than the case has")

    def require_every_output(self, problem: Problem) -> None:
        if not self._takes_all and not self._operator.outputs and problem.outputs.keys() - self._names:
            raise Unsupported("the function takes fewer outputs than the case has")
