"""Cases as the product of dtypes, shapes, attributes, layouts and data patterns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from msgspec import structs

from opconform.reference import Operator, Tensor
from opconform.reference.operators import find

from .case import Case, CaseTensor

Shape = tuple[int, ...]
DEFAULT_QUANTIZATION = {"qasymm8": (0.05, 117), "qasymm8_signed": (0.03, -9)}
ALIGNED_ELEMENTS = 16
# A padded tensor ends on a multiple of this. OpenCL buffers are aligned to 128 bytes, so only then does a
# protected page follow its last element at once.
FLUSH_ELEMENTS = 128


def typed(dtype: str, shape: Shape | None) -> CaseTensor:
    """`dtype` may carry its quantization, as in "qasymm8=0.5,3"."""
    name, _, quantization = dtype.partition("=")
    if not quantization:
        return CaseTensor(name, shape, *DEFAULT_QUANTIZATION.get(name, (None, None)))
    scale, zero_point = quantization.split(",")
    return CaseTensor(name, shape, float(scale), int(zero_point))


def _laid_out(tensor: CaseTensor, dense: Tensor, layout: str, place: int) -> CaseTensor:
    """Every tensor of a case gets another offset and padding, so that no kernel can mix them up unseen."""
    if layout == "dense":
        return tensor
    if layout == "offset":
        return structs.replace(tensor, offset=2 * place + 1)
    if layout == "aligned":  # rows keep the alignment of wide loads, yet have tails
        padding = -dense.width % ALIGNED_ELEMENTS + ALIGNED_ELEMENTS * place
        return structs.replace(tensor, offset=ALIGNED_ELEMENTS * (place + 1), row_padding=padding)
    padding = 3 * place + 2
    length = structs.replace(dense, row_padding=padding).span // dense.itemsize
    offset = FLUSH_ELEMENTS * (place + 1) - length % FLUSH_ELEMENTS
    return structs.replace(tensor, offset=offset, row_padding=padding)


def with_layout(case: Case, layout: str) -> Case:
    """`layout` may be a list with commas: one for each tensor, and the last for any further ones."""
    if layout == "dense":
        return case
    problem = case.resolve()[0]
    given, layouts = case.inputs | case.outputs, layout.split(",")
    tensors = {
        name: _laid_out(given.get(name, CaseTensor()), tensor, layouts[min(place, len(layouts) - 1)], place)
        for place, (name, tensor) in enumerate(problem.tensors.items())
    }
    inputs = {name: tensors.pop(name) for name in case.inputs}
    return structs.replace(case, inputs=inputs, outputs=tensors)


def _word(value: Any) -> str:
    if not isinstance(value, list | tuple):
        return str(value).lower()
    nested = value and isinstance(value[0], list | tuple)
    return ("_" if nested else ",").join(map(_word, value)) or "none"


def _name(
    types: list[str], shapes: list[Shape | None], attrs: Mapping[str, Any], layout: str, data: str
) -> str:
    """What is at its default is left out."""
    extents = ("none" if shape is None else "x".join(map(str, shape)) or "scalar" for shape in shapes)
    words = ["-".join(types), "_".join(extents), *(f"{name}={_word(value)}" for name, value in attrs.items())]
    if layout != "dense":
        words.append(layout)
    if data != "random":
        words.append(data)
    return "/".join(filter(None, words))


def _input_shapes(operator: Operator, shapes: list[Shape | None]) -> dict[str, Shape]:
    names: list[str] = []
    for name in operator.inputs:
        if name == operator.variadic_input:
            names += [f"{name}{number}" for number in range(len(shapes) - len(operator.inputs) + 1)]
        else:
            names.append(name)
    return {name: shape for name, shape in zip(names, shapes, strict=True) if shape is not None}


def matrix(
    op: str,
    dtypes: Iterable[str | Sequence[str]],
    shapes: Iterable[Shape | Sequence[Shape | None]],
    attrs: Iterable[Mapping[str, Any]] = ({},),
    layouts: Iterable[str] = ("dense",),
    data: Iterable[str] = ("random",),
) -> Iterator[Case]:
    """One case for each combination, named after it.

    A dtype goes to every input that has a choice; a tuple gives one for each such input, then the output's.
    A shape is the only input's; a list gives one for each input, with None for an optional one left out.
    """
    operator = find(op)
    for dtype, shape, attributes, layout, pattern in product(dtypes, shapes, attrs, layouts, data):
        types = [dtype] if isinstance(dtype, str) else list(dtype)
        chosen = {name: allowed[0] for name, allowed in operator.inputs.items()}
        chosen |= dict.fromkeys(operator.typed_inputs, types[0])
        chosen |= zip([*operator.typed_inputs, "output"], types, strict=False)
        all_shapes: list[Any] = shape if isinstance(shape, list) else [shape]
        inputs = {
            name: typed(chosen[operator.declared_name(name)], one)
            for name, one in _input_shapes(operator, all_shapes).items()
        }
        has_output = "output" in chosen and operator.typed_inputs
        outputs = {"output": typed(chosen["output"], None)} if has_output else {}
        name = _name(types, all_shapes, attributes, layout, pattern)
        yield with_layout(Case(name, op, inputs, outputs, dict(attributes), pattern), layout)


def invalid(op: str, why: str, attrs: Mapping[str, Any] | None = None, **tensors: tuple[Any, ...]) -> Case:
    """A case that must be rejected. A tensor is (dtype, shape), or (dtype, shape, values)."""
    described = {
        name: structs.replace(typed(dtype, shape), values=tuple(values[0]) if values else None)
        for name, (dtype, shape, *values) in tensors.items()
    }
    inputs = {name: described.pop(name) for name in find(op).signature(described)}
    return Case(f"invalid/{why}", op, inputs, described, dict(attrs or {}), invalid=True)
