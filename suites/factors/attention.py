"""Factors of attention and rope."""

import math
from collections.abc import Iterator

import numpy as np

from opconform.reference.dtypes import STORAGE, Array, float_info

from ..case import Case
from ..matrices.attention import MIXED, heads, showing_first_key, with_bool_mask
from ..matrix import Shape, matrix
from ..sampler import Sampler
from .mixing import Kind, Rows, by_rows, pattern, sprinkled, unusual
from .paths import extents, path_regions
from .row_norms import padded_with
from .shapes import ONE, RAGGED, SHORT, TINY, Pick
from .space import Levels, Point, Region, Space
from .tensors import LAYOUTS, case_at, dtype_levels

_TOKENS: Levels = {ONE: 2, TINY + SHORT: 3, (16, 32, 48, 64, 128): 1.5, (*RAGGED, 129, 197): 1.5}
_HEAD_SIZES: Levels = {
    (2, 4, 6, 8, 10): 1,
    (16, 32, 64, 64): 3,
    (20, 36, 40, 66, 72, 80): 1.5,
    (96, 128, 160, 256): 1,
}
_SHARED_ELEMENT = 8  # the first of every key


def _rotations(sampler: Sampler) -> dict[str, Array]:
    """Sines and cosines of the same angles, some of them 0, as at the first position."""
    table, draws = sampler.problem["cos"], sampler.draws
    tangents = (draws.uniform(table.size, -3, 3) * draws.chance(table.size, 0.9)).reshape(table.shape)
    # By the tangent of the half angle, since the last bit of numpy's sine depends on the machine.
    cos, sin = (1 - tangents**2) / (1 + tangents**2), 2 * tangents / (1 + tangents**2)
    values = sprinkled(sampler, sampler.generic("input", "random"), unusual(sampler, "input"))
    return {"input": values, "cos": cos.astype(values.dtype), "sin": sin.astype(values.dtype)}


def _rope(op: str, point: Point) -> Case:
    width = point.member("head size")
    shape = extents(
        point,
        lambda pick: (pick("batch"), pick("heads"), pick("tokens")),
        lambda shape: width * math.prod(shape),
    )
    batch, _, tokens = shape
    pairs = width // 2 if point["rotated"] == "all" else max(width // point.one_of([3, 4, 4, 8]), 1)
    table = {"shared": (), "one batch": (1,), "each batch": (batch,)}[point["tables"]] + (tokens, pairs)
    attrs = {"interleaved": point["interleaved"]}
    return case_at(point, op, [point.member("dtype")], [(*shape, width), table, table], attrs)


_USUAL_SIZES: Levels = {(64,): 1, (128,): 1, (32, 80, 96, 256): 1}
# The strength, then the batch, the heads, the tokens and the head sizes.
_ROPE_PATHS: dict[str, tuple[int, Shape, Shape, Shape, Levels]] = {
    "one step": (3, (1, 2, 2, 3, 4), (1, 2, 3, 4, 6, 8, 9, 16, 32), ONE, _USUAL_SIZES),
    "one step of many sequences": (2, (8, 16, 32, 64), (1, 2, 5, 8), ONE, _USUAL_SIZES),
    "a few steps": (3, (1, 2, 2, 3), (2, 3, 4, 5, 8, 12), (2, 3, 4, 5, 8), _USUAL_SIZES),
    "groups of heads": (3, (1, 2, 2), (4, 5, 6, 7, 8, 9, 14), (16, 32), {(8, 16, 24): 1, (32, 64): 1}),
    "a prompt": (3, (1, 2, 2), (1, 2, 3), (16, 32, 64), _USUAL_SIZES),
    "a prompt of many heads": (2, (1, 2), (8, 12, 16, 32), (16, 32, 64), {(32, 64): 1}),
    "blocks of tokens": (3, (2,), (1, 2), (128, 256, 512, 1024), {(4, 8, 12, 16): 1}),
    "blocks of whole heads": (2, (1, 2, 2), (1, 2), (128, 256, 512), {(64, 64, 128): 1}),
    "a long context": (2, (1, 2, 2), (1, 2), (2048, 4096, 8192), {(4, 8): 1}),
    "tables past 16 bits": (1, ONE, ONE, (2048, 4096), {(128,): 1}),
}


def _rope_paths() -> Iterator[Region]:
    for path, (strength, batch, count, tokens, sizes) in _ROPE_PATHS.items():
        factors = {"batch": {batch: 1}, "heads": {count: 1}, "tokens": {tokens: 1}, "head size": sizes}
        yield from path_regions(
            path, strength, _FACTORS | _ROPE | factors, _rope, ("batch", "heads", "tokens")
        )


def _rope_layers(op: str) -> Iterator[Case]:
    """SmolLM2's queries and keys, for a prompt and for the next step."""
    for dtype, many, steps in (("bf16", 9, 128), ("f32", 3, 128), ("f32", 9, 1), ("f16", 3, 1)):
        table = (1, steps, 32)
        yield from matrix(op, [dtype], [[(1, many, steps, 64), table, table]], data=MIXED)


def _shifted(rows: Rows, first: float) -> Array:
    """Queries whose scores all move by the same amount, since every key starts alike."""
    queries = rows.uniform(-1, 1)
    queries[:, 0] = first
    return queries


def _ranking(rows: Rows, low: float, high: float) -> Array:
    """Queries that see only the keys' second element, which ascends."""
    return np.where(np.arange(rows.length) == 1, rows.uniform(low, high), 0)


_QUERIES: list[Kind] = [
    lambda rows: rows.uniform(-1, 1),
    lambda rows: rows.uniform(-6, 6),  # which attend to a few keys
    lambda rows: rows.uniform(-100, 100),  # and to one, beside which exp is 0
    lambda rows: _shifted(rows, 16 * math.sqrt(rows.length)),  # exp overflows
    lambda rows: _shifted(rows, -16 * math.sqrt(rows.length)),  # exp is 0
    lambda rows: _shifted(rows, 2**17 if rows.dtype == "bf16" else 2**14),  # past the range of f16
    lambda rows: _ranking(rows, 1, 8),  # each key is a new maximum
    lambda rows: _ranking(rows, 40, 80) * math.sqrt(rows.length),  # the last block dwarfs the first
    lambda rows: _ranking(rows, -80, -40) * math.sqrt(rows.length),  # and the first the last
    lambda rows: rows.integers(0, 0),
    lambda rows: rows.planted(rows.uniform(-1, 1), np.nan),
]
_KEPT: list[Kind] = [
    pattern("random"),
    lambda rows: padded_with(rows, rows.integers(1, 1), 0),
    lambda rows: padded_with(rows, rows.integers(1, 255), 0),
    lambda rows: rows.planted(rows.integers(0, 0), 1),
]
_ADDED: list[Kind] = [
    lambda rows: np.where(rows.uniform(0, 1) < 0.2, -np.inf, rows.of("random")),
    lambda rows: padded_with(rows, rows.integers(0, 0), -np.inf),
    lambda rows: padded_with(rows, rows.integers(0, 0), float(float_info(STORAGE[rows.dtype]).min)),
    lambda rows: padded_with(rows, rows.integers(0, 0), -10000),  # BERT's
    lambda rows: rows.uniform(90, 96),
]


def _regions(sampler: Sampler) -> Array:
    """Which keys a model's mask keeps. Unlike a mask by rows, it keeps and hides whole tiles."""
    shape, draws = sampler.problem["mask"].shape, sampler.draws
    *outer, queries, keys = (1, 1, *shape)
    key, own = np.arange(keys), np.arange(keys - queries, keys)[:, None]
    start, span = (draws.integers(math.prod(outer), 1, max(keys - 1, 1)).reshape(*outer, 1, 1) for _ in "ab")
    regions = [
        key < span,  # padded after the sentence
        key >= start,  # and before it
        key >= np.maximum(start, span),
        (key < start // 2) | (key > start // 2 + span),  # a cache with freed cells
        (key <= own) & (key > own - span),  # a sliding window
        np.abs(key - own) <= span // 4,
        key // span == own // span,  # packed documents
        (key <= own) | (key < start // 2),  # causal after a prefix
    ]
    kept = np.broadcast_to(regions[draws.integers(1, 0, len(regions) - 1)[0]], (*outer, queries, keys))
    # A few exceptions, for a kernel that judges a tile by some of its elements.
    exceptions = draws.chance(kept.size, 0.003) & draws.chance(1, 0.3)
    return np.asarray(kept.ravel() ^ exceptions).reshape(shape)


def _mask(sampler: Sampler) -> Array:
    dtype, draws = sampler.problem["mask"].dtype, sampler.draws
    if not draws.chance(1, 0.8 if sampler.launch else 0.3)[0]:
        return by_rows(sampler, "mask", _KEPT if dtype == "bool" else _ADDED)
    if dtype == "bool":
        return _regions(sampler).astype(STORAGE[dtype])
    hidden = draws.choice(
        1, np.array([-np.inf, -np.inf, -np.inf, float_info(STORAGE[dtype]).min, -10000], "f8")
    )
    bias = sampler.generic("mask", "random") * draws.chance(1, 0.5)
    return np.where(_regions(sampler), bias, hidden).astype(STORAGE[dtype])


def _tokens(sampler: Sampler) -> dict[str, Array]:
    problem, key = sampler.problem, sampler.generic("key", "random")
    if problem["key"].width > 2:
        key[..., 0] = _SHARED_ELEMENT
        key[..., 1] = np.linspace(-2, 2, key.shape[2])
    value = sampler.generic("value", "random")
    value[..., 2::5] *= 2**12 if problem["value"].dtype == "f16" else 2**20  # sums that f16 cannot hold
    made = {"query": by_rows(sampler, "query", _QUERIES), "key": key, "value": value}
    if "mask" in problem.inputs and problem["mask"].rank:
        made["mask"] = showing_first_key(sampler, _mask(sampler))
    return made


def _mask_shape(point: Point, scores: Shape) -> Shape | None:
    if point["mask"] == "none":
        return None
    # Each letter is an axis along which the mask varies.
    axes = point.member("mask axes")
    shape = tuple(extent if axis in axes else 1 for axis, extent in zip("bhqk", scores, strict=True))
    return shape["bhqk".index(axes[0]) :] if point.chance(0.4) else shape


def _attention(op: str, point: Point) -> Case:
    (count, key_heads), depth = point.member("heads"), point.member("head size")

    def draw_scores(pick: Pick) -> Shape:
        queries, other = pick("tokens"), pick("other keys")
        keys = {"as many": queries, "more": queries + other, "fewer": point.between(1, queries), "own": other}
        return pick("batch"), count, queries, keys[point["keys"]]

    scores = extents(point, draw_scores)
    width = point.member("value size") or depth
    shapes = heads((*scores[:3], depth), scores[3], key_heads, width, _mask_shape(point, scores))
    dtype, scale = point.member("dtype"), point.member("scale")
    dtypes = with_bool_mask(dtype)[0] if point["mask"] == "bool" else [dtype]
    attrs = {"causal": point["causal"]} | ({"scale": scale} if scale else {})
    return case_at(point, op, dtypes, shapes, attrs)


_GROUPS: Levels = {  # of query heads and key heads
    ((1, 1), (2, 2), (3, 3), (4, 4)): 2,
    ((4, 2), (4, 2), (6, 2), (6, 3), (8, 2)): 2,
    ((2, 1), (3, 1), (4, 1)): 1,
}
_MODELS: Levels = {
    ((2, 2), (4, 4), (8, 8), (9, 9)): 1,
    ((4, 2), (8, 2), (8, 2), (9, 3), (12, 2), (14, 2), (16, 2), (16, 4)): 2,
    ((4, 1), (5, 1), (8, 1), (16, 1)): 1,
}
_FEW_HEADS: Levels = {((1, 1), (2, 2)): 1, ((2, 1), (4, 2), (4, 1)): 1}
_FEWEST_HEADS: Levels = {((1, 1), (1, 1), (2, 2), (2, 1)): 1}
_ALL_SIZES: Levels = {
    (8, 16, 19, 32, 32): 1,
    (64,): 1.5,
    (128,): 1.5,
    (40, 72, 80, 80, 96, 96, 112): 1,
    (20, 36, 50, 66, 100): 1,  # which a kernel pads to whole vectors
    (160, 192, 256, 256, 256): 1,
}
_MAIN_SIZES: Levels = {(8, 16, 32): 2, (64, 64, 128): 1}
_NARROW: Levels = {(4, 8, 16): 1}
_SPECULATED = (2, 3, 4, 4, 5, 8)
# The strength, then the batch, the heads, the queries, how many keys by which others, and the head sizes.
_PATHS: dict[str, tuple[int, Shape, Levels, Shape, str, Shape, Levels]] = {
    "one step": (3, (1, 2, 2, 3), _MODELS, ONE, "own", (7, 16, 32, 64, 128), _ALL_SIZES),
    "split keys": (3, (1, 2), _FEW_HEADS, ONE, "own", (256, 512, 1024, 1024), _MAIN_SIZES),
    "split keys of many heads": (2, (1, 2), _MODELS, ONE, "own", (256, 512, 1024), _MAIN_SIZES),
    "a long cache": (2, (1, 2), _FEW_HEADS, ONE, "own", (2048, 4096, 8192), _NARROW),
    "speculated steps": (3, (1, 2), _GROUPS, _SPECULATED, "own", (16, 32, 64, 128), _ALL_SIZES),
    "speculated, split keys": (2, (1, 2), _FEW_HEADS, _SPECULATED, "own", (512, 1024, 2048), _MAIN_SIZES),
    "one tile": (3, (1, 2), _FEW_HEADS, (16, 32, 32), "as many", ONE, _ALL_SIZES),
    "a prompt": (3, (1, 1, 2), _FEWEST_HEADS, (64, 64, 128), "as many", ONE, _ALL_SIZES),
    "a prompt of grouped heads": (2, (1, 2), _GROUPS, (64,), "as many", ONE, _MAIN_SIZES),
    "a long prompt": (2, ONE, _FEWEST_HEADS, (192, 256), "as many", ONE, _MAIN_SIZES),
    "a very long prompt": (1, ONE, {((1, 1),): 1}, (512,), "as many", ONE, _MAIN_SIZES),
    "a chunk after a cache": (
        3,
        (1, 1, 2),
        _FEWEST_HEADS,
        (16, 32, 64),
        "more",
        (16, 32, 64, 128),
        _ALL_SIZES,
    ),
    "a long chunk": (2, (1, 1, 2), _FEWEST_HEADS, (128,), "more", (5, 32, 64, 128), _MAIN_SIZES),
    "a chunk, split keys": (2, ONE, _FEWEST_HEADS, (16, 32), "own", (512, 1024), _MAIN_SIZES),
    "cross attention": (2, (1, 2), _FEW_HEADS, (64, 128, 256), "own", (1, 4, 8, 16, 32, 64), _ALL_SIZES),
    "many queries": (2, (1, 2), _FEWEST_HEADS, (512, 1024, 2048), "own", (2, 4, 7, 12), _NARROW),
    "many windows": (2, (8, 16, 32), _GROUPS, (1, 4, 8, 9), "own", (4, 8, 9, 16), _MAIN_SIZES),
}


def _attention_paths() -> Iterator[Region]:
    for path, (strength, batch, groups, queries, keys, others, sizes) in _PATHS.items():
        factors: dict[str, Levels] = {
            "batch": {batch: 1},
            "heads": groups,
            "tokens": {queries: 1},
            "keys": {keys: 1},
            "other keys": {others: 1},
            "head size": sizes,
        }
        if max(queries) < 16 <= max(others):  # "first" would hide nearly all of the cache
            factors["causal"] = {"none": 1, "last": 1}
        if max(others) > 1024:
            factors["value size"] = {(0, 0, 8, 24): 1}
        factors = _FACTORS | _ATTENTION | factors
        yield from path_regions(path, strength, factors, _attention, ("batch", "tokens", "other keys"))


def _attention_layers(op: str) -> Iterator[Case]:
    """With fewer heads where there are many scores."""
    minilm = heads((1, 4, 128, 32), 128, mask=(1, 1, 1, 128))
    yield from matrix(op, ["f32"], [minilm], data=MIXED)
    yield from matrix(op, ["f16"], [heads((1, 2, 197, 64), 197)], data=MIXED)  # ViT-base
    prompt, step = heads((1, 9, 128, 64), 128, 3), heads((1, 9, 1, 64), 129, 3)  # SmolLM2
    yield from matrix(op, ["bf16"], [prompt], [{"causal": "first"}], data=MIXED)
    yield from matrix(op, ["f32", "f16", "bf16"], [step], [{"causal": "last"}], data=MIXED)


_FACTORS: dict[str, Levels] = {
    "dtype": dtype_levels("attention"),
    "layout": LAYOUTS,
    "batch": {ONE: 3, (2, 2, 3): 2},
    "heads": {ONE: 1, (2, 3, 4): 3},
    "tokens": _TOKENS,
    "head size": _HEAD_SIZES,
}
_ROPE: dict[str, Levels] = {
    "interleaved": {False: 3, True: 2},
    "rotated": {"all": 3, "some": 1},
    "tables": {"shared": 2, "one batch": 1, "each batch": 2},
}
_ATTENTION: dict[str, Levels] = {
    "keys": {"as many": 3, "more": 3, "fewer": 1},
    "other keys": {(1, 2, 3, 7, 15, 16, 30, 63, 64, 127, 200, 300): 1},
    "heads": _GROUPS,
    "value size": {(0,): 4, (1, 5, 16, 24, 32, 64, 65, 128, 144, 192, 272): 1},  # 0 is the head size
    "causal": {"none": 2, "first": 1, "last": 1},
    "mask": {"none": 1, "bool": 1, "float": 1},
    "mask axes": {("bhqk", "hqk"): 1, ("qk", "bqk"): 2, ("k", "bk", "bk", "bk", "hk", "bhk", "bq"): 2},
    "scale": {(0,): 3, (1.0, 0.25, 0.3, 0.04): 1},  # 0 leaves it out
}
_ANY_ROPE = Space("rope", _FACTORS | _ROPE, _rope, _rotations, 30, _rope_layers)
_ANY_ATTENTION = Space("attention", _FACTORS | _ATTENTION, _attention, _tokens, 160, _attention_layers, 2)
SPACES = (_ANY_ROPE.with_regions(*_rope_paths()), _ANY_ATTENTION.with_regions(*_attention_paths()))
