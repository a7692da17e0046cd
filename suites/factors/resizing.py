"""Factors of resize."""

from collections.abc import Iterator
from itertools import product

from opconform.reference.arithmetic import ceil_div
from opconform.reference.dtypes import Array

from ..case import Case
from ..matrices.resizing import COORDINATES, ROUNDINGS, way
from ..matrix import matrix
from ..sampler import Sampler
from .codes import with_codes
from .mixing import Kind, Rows, by_rows, movable, pattern
from .networks import IMAGES, with_networks
from .pools import about_a_level, with_specials
from .shapes import MANY_CHANNELS, ONE, SMALL_IMAGE, tensor_shape
from .space import Levels, Point, Region, Space
from .tensors import LAYOUTS, NETWORK_DTYPES, case_at, dtype_levels

_RATIOS = ("doubled", "multiple", "fraction", "larger", "smaller")


def _extents(point: Point, ratio: str, longer: int) -> tuple[int, int]:
    """The input's and the output's, of which one is about `longer`."""
    factor = 2 if ratio == "doubled" else point.one_of([2, 3, 4, 8] if ratio == "fraction" else [3, 4, 8])
    part, any_shorter = ceil_div(longer, factor), point.between(1, longer)
    # Aligned corners make whole steps of one cell less.
    whole = (
        (part - 1) * factor + 1
        if point["coordinates"] == "align_corners" and point.chance(0.5)
        else part * factor
    )
    return {
        "doubled": (part, whole),
        "multiple": (part, whole),
        "fraction": (whole, part),
        "larger": (any_shorter, longer),
        "smaller": (longer, any_shorter),
        "kept": (longer, longer),
    }[ratio]


def _resize(op: str, point: Point) -> Case:
    images, *sides, channels = tensor_shape(point, 4)
    ratios = [
        point["ratio"] if point["ratio"] in _RATIOS else point.one_of([*_RATIOS, "kept", "kept"])
        for _ in sides
    ]
    (height, rows), (width, columns) = (_extents(point, *axis) for axis in zip(ratios, sides, strict=True))
    attrs = {"size": [rows, columns], **way(point["coordinates"], point.member("method"))}
    return case_at(point, op, [point.member("dtype")], [(images, height, width, channels)], attrs)


def _on_path(op: str, point: Point) -> Case:
    (coordinates, method), departure = point["way"], point["departure"]
    up, down = point.member("ratio")
    is_aligned = coordinates == "align_corners" and point.chance(0.5)  # its steps are between the corners
    source, size = [], []
    for axis, side in enumerate(point.member("sides")):
        steps = side if side < 32 else side // down + point.between(0, 9)
        before, after = (steps * part + (is_aligned and side > 1) for part in (down, up))
        if departure == "unrelated" and side > 2:
            before, after = (extent + point.between(1, extent // 8 + 1) for extent in (before, after))
        elif departure in (
            ("more", axis),
            ("more", "both"),
        ):  # so few that a quotient in integers is the same
            before, after = (before, after + 1) if up >= down else (before + 1, after)
        elif departure in (("fewer", axis), ("fewer", "both")):
            before, after = (before, after - 1) if up >= down else (before - 1, after)
        elif departure == ("another ratio", axis):
            after = point.one_of([n for n in (before, 2 * before, 3 * before, before // 2) if n != after])
        source.append(before)
        size.append(after)
    if departure in ("square input", "square output"):
        square = source if departure == "square input" else size
        square[:] = [point.one_of(square)] * 2
    shape = (point.member("batch"), *source, point.member("channels"))
    return case_at(point, op, [point.member("dtype")], [shape], {"size": size, **way(coordinates, method)})


def _pictures(op: str) -> Iterator[Case]:
    """In every dtype: a picture, a map so large that work-items take several rows, and very deep pixels."""
    ways = [{"size": [163, 121], **way("half_pixel", method)} for method in ("bilinear", "floor")]
    yield from matrix(op, NETWORK_DTYPES, [(1, 75, 53, 3)], ways, data=["mixed"])
    enlarged = {"size": [328, 305], **way("half_pixel", "bilinear")}
    yield from matrix(op, NETWORK_DTYPES, [(1, 97, 89, 21)], [enlarged], data=["mixed"])
    yield from matrix(op, NETWORK_DTYPES, [MANY_CHANNELS], [enlarged | {"size": [3, 2]}], data=["mixed"])


_PLANES: list[Kind] = [
    about_a_level,
    with_specials,
    Rows.constant,
    lambda rows: rows.uniform(-60000, 60000),  # whose differences f16 cannot hold
    *map(pattern, ("exact", "wide", "tiny")),
]


def _planes(sampler: Sampler) -> dict[str, Array]:
    if sampler.problem.attrs["mode"] == "nearest":
        return {"input": movable(sampler)}
    return {"input": by_rows(sampler, "input", _PLANES, (1, 2))}


_FACTORS: dict[str, Levels] = {
    "dtype": dtype_levels("resize"),
    "layout": LAYOUTS,
    "method": {("bilinear",): 4, ROUNDINGS[:1]: 1.5, ROUNDINGS[1:]: 1.5},
    "coordinates": dict.fromkeys(COORDINATES, 1),
    "ratio": {
        "doubled": 3,
        "multiple": 1,
        "fraction": 1,
        "larger": 1.5,
        "smaller": 1.5,
        "one for each axis": 1.5,
    },
    **SMALL_IMAGE,
}

# A fast path is written for one way and one ratio, and mostly for some numbers of channels.
_USUAL_WAYS = [
    *product(COORDINATES, ["bilinear"]),
    *product(["asymmetric", "half_pixel"], ["floor"]),
    *product(["half_pixel", "align_corners"], ["half_up"]),
    ("half_pixel", "half_down"),
]
# Classes of ratios, each as the output's part and the input's.
_DOUBLED, _HALVED, _KEPT = ((2, 1),), ((1, 2),), ((1, 1),)
_MULTIPLES = [((3, 1), (3, 1), (5, 1), (6, 1)), ((4, 1), (4, 1), (8, 1))]
_WHOLE_RATIOS = [_DOUBLED, *_MULTIPLES, _KEPT, _HALVED, ((1, 3), (1, 4), (1, 4), (1, 8))]
_ANY_RATIOS = [((3, 2), (4, 3), (5, 2), (7, 3)), ((2, 3), (3, 4), (2, 5), (3, 7))]
_SMALL = ((3, 3), (4, 4), (5, 5), (3, 4), (4, 7), (5, 3), (6, 5), (3, 9), (2, 17))
_MIDDLING = ((8, 8), (9, 9), (16, 16), (8, 17), (13, 10))  # from which a path is worth its border
_LONG = [((1, 700), (2, 1300), (1, 2100)), ((700, 1), (1300, 2), (2100, 1)), ((33, 40), (45, 37), (36, 66))]
_ON_PATH: dict[str, Levels] = {
    "dtype": _FACTORS["dtype"],
    "layout": {"dense": 1},
    "way": dict.fromkeys(_USUAL_WAYS, 1),
    "ratio": dict.fromkeys(_WHOLE_RATIOS, 1),
    "departure": {None: 1},
    "channels": {(1, 1, 2): 1, (3,): 1, (4,): 1, (16, 32): 2, (9, 19, 20, 35): 1},
    "batch": {ONE: 1, (2, 2, 3): 1},
    "sides": {_SMALL: 2, _MIDDLING: 1, ((1, 1), (1, 5), (1, 8), (2, 2), (6, 1)): 1},
}
_EVERY_WAY: dict[str, Levels] = {
    "layout": {"dense": 6, "some dense": 1},
    "way": dict.fromkeys(product(COORDINATES, ROUNDINGS), 1) | dict.fromkeys(_USUAL_WAYS[:3], 3),
    "ratio": dict.fromkeys(_WHOLE_RATIOS + _ANY_RATIOS, 1) | {_DOUBLED: 2},
}
# By so little, or along only one axis, that the test for a path may let it in.
_JUST_OUTSIDE: dict[str, Levels] = {
    "departure": dict.fromkeys(product(("more", "fewer", "another ratio"), (0, 1)), 1)
    | {("more", "both"): 1, ("fewer", "both"): 1},
    "way": dict.fromkeys(_USUAL_WAYS, 1) | dict.fromkeys(_USUAL_WAYS[:3], 2),
    "ratio": dict.fromkeys(_WHOLE_RATIOS, 1) | {_DOUBLED: 3},
    "channels": {(4,): 1, (16, 16, 32): 2, (1, 3): 1},
    "sides": {_SMALL: 1, _MIDDLING: 1},
}
# One table of coordinates serves both axes only if both images are square.
_ONE_SQUARE: dict[str, Levels] = {
    "departure": {"square input": 1, "square output": 1},
    "ratio": {_DOUBLED + _MULTIPLES[0]: 1, _HALVED: 1, _ANY_RATIOS[0] + _ANY_RATIOS[1]: 1},
    "channels": {(1, 3): 1, (4, 16, 32): 1},
    "sides": {((3, 4), (4, 7), (5, 3), (6, 5), (3, 9)): 1, ((33, 45), (48, 36)): 0.3},
}
# Coordinates drift along an axis, and work is split in bands or tiles.
_LONG_AXES: dict[str, Levels] = {
    "ratio": dict.fromkeys([_DOUBLED, _HALVED, *_ANY_RATIOS], 1),
    "departure": {None: 1, "unrelated": 2},
    "channels": {ONE: 1, (3,): 1, (4, 4, 8): 1},
    "batch": {ONE: 3, (2,): 1},
    "sides": dict.fromkeys(_LONG, 1),
}
_PAST_16_BITS: dict[str, Levels] = _LONG_AXES | {
    "ratio": {_DOUBLED: 1, ((1, 2), (2, 3)): 1},
    "channels": {(1, 1, 1, 3): 1},
    "batch": {ONE: 1},
    "sides": {((1, 33000), (1, 66000)): 1, ((33000, 1), (66000, 1)): 1, ((260, 270),): 1},
}
_DEEP: dict[str, Levels] = {"channels": {(64, 72, 136): 1, (259, 528, 1028): 1}, "sides": {_SMALL[:4]: 1}}
_PATHS = [
    Region(_ON_PATH | _EVERY_WAY, _on_path, 3, 800),
    Region(_ON_PATH | _JUST_OUTSIDE, _on_path, 3, 800),
    Region(_ON_PATH | _ONE_SQUARE, _on_path, 3),
    Region(_ON_PATH | _LONG_AXES, _on_path, 3, 400),
    Region(_ON_PATH | _PAST_16_BITS, _on_path, 2),
    Region(_ON_PATH | _DEEP, _on_path, 2, 100),
]
_SPACE = Space("resize", _FACTORS, _resize, _planes, 100, _pictures, regions=_PATHS)
SPACES = (with_codes(with_networks(_SPACE, IMAGES)),)
