"""Cases as the product of dtypes, shapes, attributes, layouts and data patterns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from msgspec import structs

from opconform.reference import Tensor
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
    if layout == "dense":
        return case
    problem = case.resolve()[0]
    tensors = {
        name: _laid_out((case.inputs | case.outputs).get(name, CaseTensor()), tensor, layout, place)
        for place, (name, tensor) in enumerate(problem.tensors.items())
    }
    inputs = {name: tensors.pop(name) for name in case.inputs}
    return structs.replace(case, inputs=inputs, outputs=tensors)


def _word(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ("_" if value and isinstance(value[0], list | tuple) else ",").join(
            map(_word, value)
        ) or "none"
    return str(value).lower()


def matrix(
    op: str,
    dtypes: Iterable[str | Sequence[str]],
    shapes: Iterable[Shape | Sequence[Shape]],
    attrs: Iterable[Mapping[str, Any]] = ({},),
    layouts: Iterable[str] = ("dense",),
    data: Iterable[str] = ("random",),
) -> Iterator[Case]:
    """One case for each combination, named after it.

    A dtype goes to every input that has a choice; a tuple gives one for each such input, then the output's.
    A shape is the only input's; a list gives one for each input.
    """
    inputs = find(op).inputs
    open_inputs = [name for name, allowed in inputs.items() if len(allowed) > 1]
    for dtype, shape, attributes, layout, pattern in product(dtypes, shapes, attrs, layouts, data):
        types = [dtype] if isinstance(dtype, str) else list(dtype)
        chosen = dict.fromkeys(open_inputs, types[0]) | dict(
            zip([*open_inputs, "output"], types, strict=False)
        )
        all_shapes: list[Any] = shape if isinstance(shape, list) else [shape]
        words = [
            "-".join(types),
            "_".join("x".join(map(str, one)) or "scalar" for one in all_shapes),
            *(f"{name}={_word(value)}" for name, value in attributes.items()),
            layout * (layout != "dense"),
            pattern * (pattern != "random"),
        ]
        case = Case(
            "/".join(filter(None, words)),
            op,
            {
                name: typed(chosen.get(name, allowed[0]), one)
                for (name, allowed), one in zip(inputs.items(), all_shapes, strict=True)
            },
            {"output": typed(chosen["output"], None)} if "output" in chosen and open_inputs else {},
            dict(attributes),
            pattern,
        )
        yield with_layout(case, layout)


def invalid(op: str, why: str, attrs: Mapping[str, Any] | None = None, **tensors: tuple[Any, ...]) -> Case:
    """A case that must be rejected. A tensor is (dtype, shape), or (dtype, shape, values)."""
    described = {
        name: structs.replace(typed(dtype, shape), values=tuple(values[0]) if values else None)
        for name, (dtype, shape, *values) in tensors.items()
    }
    inputs = {name: described.pop(name) for name in find(op).inputs}
    return Case(f"invalid/{why}", op, inputs, described, dict(attrs or {}), invalid=True)
