"""Ways to make a specimen simpler, boldest first. They know no operator.

Each proposes freely, and the operator's own rules then weed out what is not a valid case.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, product
from typing import Any

import numpy as np
from msgspec import NODEFAULT, structs

from opconform.reference import Invalid
from opconform.reference.dtypes import Array, bits
from opconform.reference.operator import infer_outputs, is_default
from opconform.reference.operators import find
from opconform.suites import CaseTensor

from .specimen import Specimen

Move = Callable[[Specimen], Iterator[Specimen]]
Attrs = dict[str, Any]
Axes = Sequence[tuple[str, int]]  # each an input's name and one of its axes
EVERY_NUMBER_TO = 17  # faults come and go with the length of a tail, so no small number is passed over
MOST_TIED_AXES = 6
MOST_PIECES = 64


def _smaller(n: int, least: int) -> list[int]:
    """Among them, those that keep n's remainder by a vector's width."""
    powers = [1 << k for k in range(n.bit_length())]
    near = [m for power in powers for m in (power, power + 1, n % power, n - power)]
    return sorted(m for m in {*range(EVERY_NUMBER_TO + 1), *near, -(-n // 2)} if least <= m < n)


def _changed(s: Specimen, values: Mapping[str, Array] | None = None, **fields: Any) -> Specimen:
    """Without outputs that the attributes no longer ask for, and without attributes at their defaults."""
    case, operator = structs.replace(s.case, **fields), find(s.case.op)
    attrs = {name: value for name, value in case.attrs.items() if not is_default(operator.attrs[name], value)}
    outputs = {name: tensor for name, tensor in case.outputs.items() if tensor != CaseTensor()}
    if not operator.outputs:
        try:
            due = infer_outputs(operator, case.resolve()[0])
            outputs = {name: tensor for name, tensor in outputs.items() if name in due}
        except Invalid:
            pass
    case = structs.replace(case, attrs=attrs, outputs=outputs)
    return replace(s, case=case, values={**s.values, **(values or {})})


def _shape(s: Specimen, name: str) -> tuple[int, ...]:
    return s.case.inputs[name].shape or ()


def _cut(s: Specimen, axes: Axes, keep: slice | int, attrs: Attrs) -> Specimen:
    """`keep` indexes each of the axes, so a number removes them."""
    inputs, values = dict(s.case.inputs), {}
    for name in {name for name, _ in axes}:
        shape = _shape(s, name)
        index = [keep if (name, axis) in axes else slice(None) for axis in range(len(shape))]
        left = [len(range(n)[i]) for n, i in zip(shape, index, strict=True) if isinstance(i, slice)]
        inputs[name] = structs.replace(inputs[name], shape=tuple(left))
        if name in s.values:
            values[name] = s.values[name][(*index, ...)]
    return _changed(s, values, inputs=inputs, attrs=attrs)


def _tied_axes(s: Specimen) -> Iterator[tuple[int, Axes]]:
    """Axes of one extent may have to change together, so: every set of them, the longest first."""
    by_extent = defaultdict(list)
    for name in s.case.inputs:
        for axis, extent in enumerate(_shape(s, name)):
            by_extent[extent].append((name, axis))
    for extent, axes in sorted(by_extent.items(), reverse=True):
        yield extent, axes
        for count in range(1, len(axes) if len(axes) <= MOST_TIED_AXES else 4):
            yield from ((extent, some) for some in combinations(axes, count))


def _leaves(value: Any) -> Iterator[tuple[Any, Callable[[Any], Any]]]:
    """Every number within nested attributes, each with what rebuilds the whole around another."""
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            for leaf, rebuild in _leaves(item):

                def whole(new: Any, key: Any = key, rebuild: Any = rebuild) -> Any:
                    copy: Any = dict(value) if isinstance(value, dict) else list(value)
                    copy[key] = rebuild(new)
                    return copy

                yield leaf, whole
    elif type(value) in (int, float):
        yield value, lambda new: new


def extents(s: Specimen) -> Iterator[Specimen]:
    """Keeps an axis's start or its end. Never nothing: an empty tensor would be another fault."""
    for extent, axes in _tied_axes(s):
        for kept in _smaller(extent, 1):
            for part in (slice(kept), slice(-kept, None))[: 2 if s.values else 1]:
                yield _cut(s, axes, part, s.case.attrs)


def extents_with_attributes(s: Specimen) -> Iterator[Specimen]:
    """For an attribute that is a part or a factor of an extent, or a position along it."""
    for (extent, axes), (number, rebuild) in product(list(_tied_axes(s)), list(_leaves(s.case.attrs))):
        for new in _smaller(number, 0) if type(number) is int and 0 < number <= extent else ():
            for kept in sorted({extent - (number - new), extent * new // number} - {0}):
                for part in (slice(kept), slice(-kept, None)):
                    yield _cut(s, axes, part, rebuild(new))


def _without_entry(attrs: Attrs, entry: int) -> Iterator[Attrs]:
    """Of lists that run in parallel; plain numbers may be masks with a bit for each entry."""
    lists = {k: [*v[:entry], *v[entry + 1 :]] for k, v in attrs.items() if isinstance(v, list | tuple)}
    masks = {k: v >> (entry + 1) << entry | v % (1 << entry) for k, v in attrs.items() if type(v) is int}
    yield from (attrs | lists, attrs | lists | masks)


def _renumbered(attrs: Attrs, gone: int, rank: int) -> Iterator[Attrs]:
    """Each attribute in turn, as if it named axes."""

    def moved(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [moved(item) for item in value if item not in (gone, gone - rank)]
        return value - (value > gone) + (value < gone - rank) if type(value) is int else value

    return (attrs | {name: moved(value)} for name, value in attrs.items())


def ranks(s: Specimen) -> Iterator[Specimen]:
    for axes in (axes for extent, axes in _tied_axes(s) if extent == 1):
        (name, axis), attrs = axes[0], s.case.attrs
        for fitted in (attrs, *_renumbered(attrs, axis, len(_shape(s, name))), *_without_entry(attrs, axis)):
            yield _cut(s, axes, 0, fitted)


def _simpler_numbers(number: float) -> Sequence[float]:
    """Each is nearer to zero, or shorter to write."""
    if isinstance(number, int):
        return [n if number > 0 else -n for n in _smaller(abs(number), 0)] + [-number] * (number < 0)
    rounded = [float(f"{number:.{digits}g}") for digits in range(1, 6)] if math.isfinite(number) else []
    ladder = [0.0, 1.0, *rounded]
    return ladder[: ladder.index(number)] if number in ladder else ladder


def attributes(s: Specimen) -> Iterator[Specimen]:
    attrs, declared = s.case.attrs, find(s.case.op).attrs
    simpler = [attrs | {k: declared[k].default} for k in attrs if declared[k].default is not NODEFAULT]
    longest = max((len(value) for value in attrs.values() if isinstance(value, list | tuple)), default=0)
    simpler += [fewer for entry in range(longest) for fewer in _without_entry(attrs, entry)]
    simpler += [rebuild(new) for number, rebuild in _leaves(attrs) for new in _simpler_numbers(number)]
    return (_changed(s, attrs=one) for one in simpler)


def descriptions(s: Specimen) -> Iterator[Specimen]:
    """Layout and quantization: of all tensors at once, then of each."""
    tensors = s.case.inputs | s.case.outputs

    def having(names: Sequence[str], **fields: float) -> Specimen:
        new = tensors | {name: structs.replace(tensors[name], **fields) for name in names}
        inputs, outputs = ({name: new[name] for name in side} for side in (s.case.inputs, s.case.outputs))
        return _changed(s, inputs=inputs, outputs=outputs)

    yield having(list(tensors), offset=0, row_padding=0)
    for field, plain in (("row_padding", 0), ("offset", 0), ("scale", 1.0), ("zero_point", 0)):
        others = {name: now for name, t in tensors.items() if (now := getattr(t, field)) not in (None, plain)}
        yield having(list(others), **{field: plain})
        for name, now in others.items():
            yield from (having([name], **{field: new}) for new in _simpler_numbers(now))


def _with_elements(s: Specimen, name: str, positions: Array | int, value: float) -> Specimen:
    array = s.values[name].copy()
    with np.errstate(over="ignore"):
        array.flat[positions] = np.array(value).astype(array.dtype)
    return replace(s, values=s.values | {name: array})


def plain_values(s: Specimen) -> Iterator[Specimen]:
    """Ever smaller runs of values become 0, or else 1."""
    for halvings, (name, array), plain in product(range(MOST_PIECES.bit_length()), s.values.items(), (0, 1)):
        others = np.flatnonzero((bits(array) != 0) & ((array != 1) | (plain == 0)))
        if others.size > 2**halvings // 2:
            for positions in np.array_split(others, 2**halvings):
                yield _with_elements(s, name, positions, plain)


def single_values(s: Specimen) -> Iterator[Specimen]:
    for name, array in s.values.items():
        for position in np.flatnonzero((array != 0) & (array != 1))[:MOST_PIECES]:
            value = array.flat[position]
            number = float(str(value)) if array.dtype.kind == "f" else int(value)
            yield from (_with_elements(s, name, position, new) for new in _simpler_numbers(number))


STRUCTURE: tuple[Move, ...] = (extents, descriptions, ranks, attributes, extents_with_attributes)
EVERYTHING: tuple[Move, ...] = (*STRUCTURE, plain_values, single_values)
