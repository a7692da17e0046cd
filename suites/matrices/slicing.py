"""Cases of strided_slice, pad and split."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from msgspec import structs

from ..case import Case
from ..later_dtypes import FIRST_ANY
from ..matrix import Shape, invalid, matrix
from ..suite import CATALOGUE, Suite, since
from .sizes import (
    ELEMENT_SIZES,
    HUGE,
    LANDMARKS,
    LARGE,
    RAGGED_ROWS,
    SHARED_ROWS,
    STREAMED,
    TAIL_LENGTHS,
    UNEVEN,
    boundaries,
    every_layout,
    moved_data,
    named,
    tails,
)

SLICE, MAX, MIN = "strided_slice", 2**31 - 1, -(2**31)
at = np.s_
MODES = ("constant", "reflect", "symmetric")


def subscript(index: Any) -> dict[str, Any]:
    """The attributes that stand for a Python subscript. Masked bounds hold values that must be ignored."""
    attrs: dict[str, Any] = {"begin": [], "end": [], "strides": []}
    for i, entry in enumerate(index if isinstance(index, tuple) else (index,)):
        if isinstance(entry, slice):
            ends = {"begin_mask": entry.start, "end_mask": entry.stop}
            masks = [mask for mask, end in ends.items() if end is None]
            bounds = (*(1 if n is None else n for n in (entry.start, entry.stop)), entry.step or 1)
        elif isinstance(entry, int):
            masks, bounds = ["shrink_axis_mask"], (entry, 0, 1)
        else:
            masks, bounds = ["new_axis_mask" if entry is None else "ellipsis_mask"], (1, 1, 1)
        for name, value in zip(("begin", "end", "strides"), bounds, strict=True):
            attrs[name].append(value)
        for mask in masks:
            attrs[mask] = attrs.get(mask, 0) | 1 << i
    return attrs


def _slices(
    dtypes: Any, shape: Shape, indices: list[Any], layouts: tuple[str, ...] = ("dense",), data: str = "bits"
) -> Iterator[Case]:
    return matrix(SLICE, dtypes, [shape], map(subscript, indices), layouts, [data])


def _slice_smoke() -> Iterator[Case]:
    yield from _slices(
        ["f32", "u8"], (4, 150), [at[1:, 16:147], at[::-1, ::2], at[2, ::-1], at[..., None, 3:3]], UNEVEN
    )
    yield invalid(SLICE, "zero-stride", {"begin": [0], "end": [4], "strides": [0]}, input=("f32", (4,)))


def _slice_standard(wide: bool) -> Iterator[Case]:
    layouts = every_layout(wide)
    for dtype in ELEMENT_SIZES:
        for n in tails(dtype, wide):
            yield from _slices(
                [dtype], (3, n + 16), [at[1:3, 16 : n + 16]], layouts if wide else ("aligned",)
            )
            yield from _slices([dtype], (2, n), [at[:, ::-1]])
            yield from _slices([dtype], (2, 2 * n - 1), [at[0:2, 0 : 2 * n : 2]])
    for rows, n in [*LANDMARKS, *((2, n) for n in TAIL_LENGTHS)]:
        yield from _slices(FIRST_ANY, (rows + 1, n + 3), [at[1 : rows + 1, 2 : n + 2]])
    for shape in (SHARED_ROWS, *RAGGED_ROWS):
        yield from _slices(ELEMENT_SIZES, shape, [at[:]], ("padded",))
    ends = [None, 0, 2, 4, 5, -1, -4, -5, MAX, MIN]
    if wide:
        ends += [1, 3, -2, -6]
    steps = (1, -1, 2, -3, 10**9, MIN) if wide else (1, -1, -3)
    yield from _slices(["s32"], (4,), [slice(*bounds) for bounds in product(ends, ends, steps)])
    giant = [at[1:4:step] for step in (10**9, MAX, 2**16, 2**30)] + [at[3:0:step] for step in (-(10**9), MIN)]
    yield from _slices(ELEMENT_SIZES, (5, 19), giant + [at[0:5, step] for step in giant], ("dense", "padded"))
    mixed = [
        at[()],
        at[...],
        at[1],
        at[-1, -2, -3],
        at[..., 2],
        at[1, ...],
        at[None],
        at[..., None],
        at[1, ..., None, ::-2],
    ]
    mixed += [
        at[None, 1:, None, ..., 4],
        at[:, :, :, ...],
        at[::-1, ::-1, ::-1],
        at[1:3, 1:4, 2:30],
        at[:, 1::2, ::3],
    ]
    mixed += [at[2:2], at[:, 3:1], at[:, :, 36:], at[:, -1, 30:2:-4]]
    yield from _slices(ELEMENT_SIZES, (3, 4, 37), mixed, layouts)
    yield from _slices(
        FIRST_ANY, (9, 70), [at[1:8, 0:67], at[::2, ::-1], at[8:0:-3, 1:70:2]], layouts, "edges"
    )
    yield from _slices(["f32"], (), [at[()], at[None], at[...], at[None, ..., None]], ("dense", "offset"))
    yield from _slices(["f32"], (0, 3), [at[:], at[::-1, 1], at[0:1, 1:2]])
    deep = [at[::-1, 1:, ::2, ::-1, :2, 1::2], at[1, ..., 0, :], at[0:2, 0:2, 1:3, 0:2, 1:3, 1:4]]
    yield from _slices(ELEMENT_SIZES, (2, 3, 3, 2, 3, 5), deep, layouts)
    # One entry with several mask bits: the ellipsis wins, then the new axis, then the shrink.
    names = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
    for chosen, entry in product(product((0, 1), repeat=5), (0, 1)):
        masks = {name: 1 << entry for name, bit in zip(names, chosen, strict=True) if bit}
        yield from matrix(
            SLICE, ["f32"], [(4, 5, 6)], [{"begin": [-2, 1], "end": [3, 4], "strides": [1, 2]} | masks]
        )
    for n in boundaries(wide):
        yield from _slices(["f32"], (2, n + 1), [at[0:2, 1 : n + 1], at[0:2, n:0:-1]])
        yield from _slices(["u8"], (n + 3, 2), [at[n : n + 2, 0:2], at[1 : n + 1, 1:2], at[-n]])
    yield from _slices(["f32"], (1, 112, 112, 32), [at[0:1, 1:111, 1:111, 0:32]])
    yield from _slices(["qasymm8"], (2, 256, 256, 3), [at[0:2, 16:240, 16:240, 0:3]])
    yield from _slices(["f32"], (STREAMED,), [at[::-1]], ("offset",))
    if wide:
        yield from _slices(["u8"], (HUGE,), [at[-99:], at[5 :: 2**28]])
    for why, attrs in {
        "two-ellipses": subscript(at[..., 1:2, ...]),
        "too-many-entries": subscript(at[0:1, 0:1, 0:1]),
        "shrink-past-end": subscript(4),
        "shrink-before-start": subscript(-5),
        "shrink-backwards": subscript(1) | {"strides": [-1]},
        "uneven-lists": {"begin": [0, 0], "end": [1], "strides": [1]},
    }.items():
        yield invalid(SLICE, why, attrs, input=("f32", (4, 3)))
    yield invalid(SLICE, "other-shape", subscript(at[1:3]), input=("f32", (4, 3)), output=("f32", (3, 3)))


def _slice_bench() -> Iterator[Case]:
    yield from named(
        "large", _slices(["f32"], LARGE, [at[:, ::2], at[:, ::-1], at[:, 3:4004]], data="random")
    )
    yield from named(
        "large", _slices(["qasymm8"], (890, 256, 256, 3), [at[:, 16:240, 16:240]], data="random")
    )
    yield from named("layer", _slices(["f32"], (1, 112, 112, 32), [at[:, 1:111, 1:111]], data="random"))


PAD_VALUES = (-2.7, 0.125, 1.7, -0.0, 1e-40, 1e6, 2**24 + 1, 3e9, -3e9, "inf", "-inf", "nan")


def _pads(paddings: list[list[list[int]]], modes: tuple[str, ...] = MODES) -> list[dict[str, Any]]:
    return [
        {"paddings": p} | ({"value": 1.5} if mode == "constant" else {"mode": mode})
        for p in paddings
        for mode in modes
    ]


def _pad_smoke() -> Iterator[Case]:
    yield from matrix("pad", ["f32"], [(3, 37)], _pads([[[1, 2], [16, 3]]]), UNEVEN, ["bits"])


def _pad_standard(wide: bool) -> Iterator[Case]:
    layouts = every_layout(wide)
    for dtype in ELEMENT_SIZES:
        for n in tails(dtype if wide else "f32", wide):
            yield from matrix("pad", [dtype], [(2, n + 1)], _pads([[[0, 1], [n, n // 2]]]), data=["bits"])
    for rows, n in LANDMARKS:
        yield from matrix(
            "pad", FIRST_ANY, [(rows, n - n // 9)], _pads([[[1, 0], [0, n // 9]]], MODES[:1]), data=["bits"]
        )
    values = [{"paddings": [[1, 0], [2, 19]]} | value for value in [{}, *({"value": v} for v in PAD_VALUES)]]
    yield from matrix("pad", [*FIRST_ANY, "qasymm8=0.25,3"], [(2, 21)], values, data=["edges"])
    yield from matrix("pad", FIRST_ANY, [(4, 3, 70)], _pads([[[3, 1], [0, 2], [16, 69]]]), layouts, ["edges"])
    yield from matrix(
        "pad", ["f32"], [(3, 4)], _pads([[[3, 3], [4, 4]]], MODES[::2]) + _pads([[[0, 0], [0, 0]]]), layouts
    )
    yield from matrix(
        "pad",
        ["f16"],
        [(2, 3, 2, 2, 3, 4)],
        _pads([[[1, 0], [2, 1], [0, 1], [1, 1], [0, 2], [3, 1]]]),
        layouts,
    )
    yield from matrix("pad", ["f32"], [()], _pads([[]]))
    yield from matrix(
        "pad", ["f32"], [(0, 3), (2, 0)], _pads([[[1, 2], [1, 0]], [[0, 0], [0, 0]]], MODES[:1])
    )
    for n in boundaries(wide)[:: 1 if wide else 3]:
        yield from matrix("pad", ["u8"], [(2, n + 1)], _pads([[[1, 0], [n, 2]]]), data=["bits"])
    yield from matrix("pad", ["f32"], [(1, 56, 56, 24)], _pads([[[0, 0], [1, 1], [1, 1], [0, 0]]]))
    past_f64 = [{"paddings": [[1, 0], [2, 19]], "value": v} for v in (2**53 + 1, 2**63 - 1, -(2**63), -1e19)]
    yield from since(2, matrix("pad", ["s64"], [(2, 21)], past_f64, data=["edges"]))
    broken: dict[str, dict[str, Any]] = {
        "negative": {"paddings": [[0, 0], [-1, 1]]},
        "pair-count": {"paddings": [[1, 1]]},
        "reflect-too-wide": {"paddings": [[0, 0], [0, 3]], "mode": "reflect"},
        "symmetric-too-wide": {"paddings": [[3, 0], [0, 0]], "mode": "symmetric"},
    }
    for why, attrs in broken.items():
        yield invalid("pad", why, attrs, input=("f32", (2, 3)))


def _pad_bench() -> Iterator[Case]:
    border = [[[0, 0], [1, 1], [1, 1], [0, 0]]]
    yield from named("large", matrix("pad", ["f32"], [(80, 112, 112, 64)], _pads(border, MODES[:2])))
    yield from named("layer", matrix("pad", ["f32"], [(1, 112, 112, 32)], _pads(border, MODES[:1])))


def _split_smoke() -> Iterator[Case]:
    yield from matrix(
        "split", ["f32"], [(5, 53)], [{"sizes": [16, -1, 2], "axis": 1}, {"sizes": [2, 3]}], UNEVEN
    )


def _split_standard(wide: bool) -> Iterator[Case]:
    for dtype in ELEMENT_SIZES:
        for n in tails(dtype if wide else "f32", wide):
            yield from matrix(
                "split", [dtype], [(3, 3 * n + 64)], [{"sizes": [n, -1, n], "axis": 1}], data=["bits"]
            )
    for rows, n in LANDMARKS:
        yield from matrix("split", FIRST_ANY, [(rows, 2 * n)], [{"sizes": [n, n], "axis": 1}], data=["bits"])
    cuts = [{"sizes": [1, -1, 2], "axis": axis} for axis in (0, 1, -1)]
    yield from matrix("split", FIRST_ANY, [(4, 5, 37)], cuts, every_layout(wide), ["edges"])
    sizes = [[12], [-1], [0, 12, 0], [12, -1], [1] * 12, [4, 4, 4]]
    shapes = [(12,), (12, 0), (12, 1, 2, 2, 3, 5)]
    yield from matrix("split", ["f32"], shapes, [{"sizes": one} for one in sizes], every_layout(wide))
    for pieces, axis in [(70, 0), (70, 1), (260, 1)]:
        cut = matrix("split", ["u8"], [(2 * pieces,) * 2], [{"sizes": [2] * pieces, "axis": axis}])
        yield structs.replace(next(cut), name=f"u8/{pieces}-pieces/axis={axis}")
    for n in boundaries(wide):
        yield from matrix("split", ["u8"], [(2, n + 40)], [{"sizes": [n, 40], "axis": 1}], data=["bits"])
    broken: dict[str, dict[str, Any]] = {
        "wrong-total": {"sizes": [1, 2]},
        "two-open-sizes": {"sizes": [-1, -1]},
        "nothing-left": {"sizes": [5, -1]},
        "axis": {"sizes": [4], "axis": -3},
    }
    for why, attrs in broken.items():
        yield invalid("split", why, attrs, input=("f32", (4, 3)))


def _split_bench() -> Iterator[Case]:
    yield from named("large", matrix("split", ["f32"], [(28672, 2304)], [{"sizes": [768] * 3, "axis": 1}]))
    yield from named("layer", matrix("split", ["f32"], [(128, 2304)], [{"sizes": [768] * 3, "axis": 1}]))


CATALOGUE[SLICE] = Suite(_slice_smoke, _slice_standard, _slice_bench, moved_data)
CATALOGUE["pad"] = Suite(_pad_smoke, _pad_standard, _pad_bench, moved_data)
CATALOGUE["split"] = Suite(_split_smoke, _split_standard, _split_bench, moved_data)
