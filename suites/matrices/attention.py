"""Cases of attention and rope."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from opconform.reference.dtypes import FLOAT, Array

from ..case import Case
from ..matrix import Shape, invalid, matrix
from ..sampler import Sampler
from ..suite import CATALOGUE, Suite
from .sizes import LANDMARKS, TAIL_LENGTHS, UNEVEN, every_layout, named, tail_layouts, tails

MIXED = ["mixed"]  # each query is of its own kind, such as one whose scores overflow `exp`
PAIRINGS: tuple[dict[str, bool], ...] = ({}, {"interleaved": True})
CAUSAL = ({"causal": "first"}, {"causal": "last"})


def _tables(*shapes: Shape) -> list[list[Shape | None]]:
    """Each input with tables that rotate as much of it as they can."""
    return [[shape, *[(shape[2], shape[3] // 2)] * 2] for shape in shapes]


def _rope_smoke() -> Iterator[Case]:
    yield from matrix("rope", ["f32"], _tables((2, 3, 5, 38)), PAIRINGS, UNEVEN)
    yield from matrix("rope", ["f16", "bf16"], _tables((1, 2, 3, 64)), PAIRINGS)


def _rope_standard(wide: bool) -> Iterator[Case]:
    for n in tails("f16", wide) if wide else TAIL_LENGTHS:
        yield from matrix("rope", FLOAT, _tables((1, 2, 3, n)), layouts=tail_layouts(n, wide))
        yield from matrix("rope", FLOAT if wide else ["f32"], _tables((1, 2, 3, 2 * n)), PAIRINGS)
    yield from matrix("rope", FLOAT, _tables(*((1, 1, rows, n) for rows, n in LANDMARKS)))
    yield from matrix("rope", FLOAT, _tables((1, 2, 261, 6)), PAIRINGS)
    patterns = ["random", "edges", "tiny", "high"]
    yield from matrix("rope", FLOAT, _tables((2, 2, 7, 70)), PAIRINGS, every_layout(wide)[-1:], patterns)
    yield from matrix("rope", FLOAT, _tables((2, 2, 7, 70)), data=patterns)
    empty = _tables((0, 2, 3, 4), (1, 0, 3, 4), (1, 2, 0, 4), (1, 2, 3, 0))
    yield from matrix("rope", ["f32"], empty, layouts=["dense", "padded"])
    if wide:
        yield from matrix("rope", FLOAT, _tables((1, 1, 65537, 4), (1, 32, 1030, 128)), PAIRINGS)

    def broken(why: str, input: Shape, cos: Shape, sin: Shape | None = None, dtype: str = "f32") -> Case:
        return invalid("rope", why, input=("f32", input), cos=(dtype, cos), sin=(dtype, sin or cos))

    yield broken("rank-3", (2, 3, 4), (3, 2))
    yield broken("tables-too-wide", (1, 2, 3, 4), (3, 4))
    yield broken("other-positions", (1, 2, 3, 4), (2, 2))
    yield broken("other-batch", (3, 2, 3, 4), (2, 3, 2))
    yield broken("unequal-tables", (1, 2, 3, 4), (3, 2), (3, 1))
    yield broken("mixed-types", (1, 2, 3, 4), (3, 2), dtype="f16")


def _rope_bench() -> Iterator[Case]:
    yield from named("large", matrix("rope", ["f32", "f16"], _tables((4, 32, 2048, 128)), PAIRINGS))
    yield from named("layer", matrix("rope", ["f32"], _tables((1, 9, 128, 64))))


def heads(
    query: Shape, keys: int, key_heads: int = 0, width: int | None = None, mask: Shape | None = None
) -> list[Shape | None]:
    """The shape of each input of attention. By default, keys and values have the query's heads and width."""
    outer = (query[0], key_heads or query[1], keys)
    return [query, (*outer, query[3]), (*outer, query[3] if width is None else width), mask]


def with_bool_mask(*dtypes: str) -> list[tuple[str, ...]]:
    return [(dtype, dtype, dtype, "bool") for dtype in dtypes]


def showing_first_key(sampler: Sampler, mask: Array) -> Array:
    """In the first launch, so that no mask leaves a whole case unspecified."""
    if not sampler.launch and mask.size:
        np.atleast_1d(mask)[..., 0] = 1
    return mask


def _ordinary_data(sampler: Sampler) -> dict[str, Array]:
    """Centred queries, so that no key has nearly all the weight."""
    made = {"query": sampler.fill("query", lambda count: sampler.draws.uniform(count, -1, 1))}
    made |= {"key": sampler.generic("key", "random")}
    if "mask" in sampler.problem.inputs:
        made["mask"] = showing_first_key(sampler, sampler.generic("mask", "random"))
    return made


def _attention_smoke() -> Iterator[Case]:
    masked = [heads((2, 4, 5, 19), 7, 2, mask=(2, 1, 5, 7))]
    yield from matrix("attention", ["f32", *with_bool_mask("f32")], masked, layouts=["padded"], data=MIXED)
    yield from matrix("attention", FLOAT, [heads((1, 2, 3, 16), 70, 1)], CAUSAL[1:], ["aligned"])
    yield from matrix("attention", ["f32"], [heads((1, 1, 50, 4), 50)], CAUSAL[:1])


def _attention_standard(wide: bool) -> Iterator[Case]:
    for n in tails("f16", wide) if wide else TAIL_LENGTHS:
        # Queries, keys and the elements of each all have this tail.
        yield from matrix("attention", FLOAT, [heads((1, 1, n, n), n)], layouts=tail_layouts(n, wide))
    yield from matrix("attention", FLOAT, [heads((1, 1, rows, 3), 5, width=n) for rows, n in LANDMARKS])
    long = [heads((1, 2, 2, 8), 768), heads((1, 2, 2, 8), 1100), heads((1, 1, 3, 576), 9, width=130)]
    yield from matrix("attention", FLOAT, long, data=["random", "mixed"])
    # Several blocks of queries, of keys, of a head and of the values, for few queries and for many.
    blocks = [
        heads((1, 1, 200, 8), 300),
        heads((1, 1, 9, 520), 70, width=260),
        heads((1, 1, 9, 2100), 5, width=3),
    ]
    blocks += [heads((1, 7, 1, 72), 100, 1), heads((1, 2, 1, 72), 100)]
    yield from matrix("attention", FLOAT if wide else ["f32"], blocks, [{}, CAUSAL[1]])
    # So many queries that a GPU gives each warp more, and so many keys that it shares them among work-groups.
    crowded = [heads((1, 66, 130, 32), 70, 2), heads((1, 33, 260, 72), 40, 3), heads((1, 2, 1, 128), 2100, 1)]
    yield from matrix("attention", FLOAT if wide else ["f16"], crowded, [{}, CAUSAL[1]])
    yield from matrix(
        "attention", FLOAT if wide else ["f32"], [heads((1, 1, 1, 2), 2**16 + 37)], data=["few"]
    )
    yield from matrix("attention", FLOAT, [heads((1, 2, 48, 20), 37)], layouts=every_layout(wide), data=MIXED)
    yield from matrix("attention", FLOAT, [heads((1, 1, 4, 8), 40)], [{"scale": 0.0}, {"scale": -0.5}])
    yield from matrix("attention", FLOAT, [heads((1, 1, 4, 8), 40)], data=["high", "tiny"])
    # Some queries have every score far below the -10000 that kernels have taken for -inf.
    steep = {"scale": 2.0**19}
    plain, masked = ([heads((1, 8, 8, 2), 4, mask=mask)] for mask in (None, (8, 4)))
    yield from matrix("attention", FLOAT, plain, [steep, steep | CAUSAL[0]])
    yield from matrix("attention", with_bool_mask(*FLOAT), masked, [steep])
    uneven = [heads((1, 1, 70, 8), 70), heads((1, 2, 9, 8), 75), heads((1, 1, 20, 8), 6)]
    step = heads((1, 4, 1, 8), 9, 2)  # of decoding, where "first" leaves one key
    yield from matrix("attention", FLOAT, [*uneven, step], CAUSAL)
    # Every way to broadcast, with extents so alike that a mask's size does not tell which it is.
    masks = [tuple(3 if way >> axis & 1 else 1 for axis in range(4)) for way in range(16)]
    masks += [(), (3,), (3, 3), (3, 1), (3, 1, 3)]
    types: list[Any] = [*FLOAT, *with_bool_mask(*FLOAT)] if wide else ["f32", *with_bool_mask("f16")]
    yield from matrix("attention", types, [heads((3, 3, 3, 4), 3, mask=mask) for mask in masks])
    padded = [heads((1, 1, 40, 8), 150, mask=(40, 150))]  # some rows start with whole blocks of hidden keys
    yield from matrix("attention", [*FLOAT, *with_bool_mask(*FLOAT)], padded, data=MIXED)
    empty = [heads((0, 2, 3, 4), 5), heads((1, 2, 0, 4), 5), heads((1, 2, 3, 4), 5, width=0)]
    yield from matrix("attention", ["f32"], empty, layouts=["dense", "padded"])
    yield from _invalid_attention()


def _invalid_attention() -> Iterator[Case]:
    def broken(why: str, **changes: tuple[str, Shape]) -> Case:
        sound = {"query": ("f32", (2, 4, 3, 8)), "key": ("f32", (2, 2, 5, 8)), "value": ("f32", (2, 2, 5, 8))}
        return invalid("attention", why, None, **sound | changes)

    yield broken("rank-3", query=("f32", (4, 3, 8)))
    yield broken("other-batch", query=("f32", (1, 4, 3, 8)))
    yield broken("heads-do-not-divide", query=("f32", (2, 3, 3, 8)))
    yield broken("other-depth", key=("f32", (2, 2, 5, 7)))
    yield broken("no-depth", query=("f32", (2, 4, 3, 0)), key=("f32", (2, 2, 5, 0)))
    yield broken("fewer-values", value=("f32", (2, 2, 4, 8)))
    yield broken("mixed-types", value=("f16", (2, 2, 5, 8)))
    yield broken("mask-of-another-float", mask=("f16", (3, 5)))
    yield broken("transposed-mask", mask=("bool", (5, 3)))
    yield broken("mask-by-key-heads", mask=("bool", (2, 3, 5)))


def _attention_bench() -> Iterator[Case]:
    yield from named("large", matrix("attention", ["f32", "f16"], [heads((1, 16, 1024, 64), 1024)]))
    yield from named("large", matrix("attention", ["f32", "f16"], [heads((8, 32, 1, 128), 4096, 8)]))
    yield from named("layer", matrix("attention", ["f32"], [heads((1, 12, 197, 64), 197)]))  # ViT-base
    smollm = [heads((1, 9, 128, 64), 128, 3), heads((1, 9, 1, 64), 129, 3)]  # a prompt, and the next step
    yield from named("layer", matrix("attention", ["f32"], smollm, CAUSAL[1:]))


CATALOGUE["rope"] = Suite(_rope_smoke, _rope_standard, _rope_bench)
CATALOGUE["attention"] = Suite(_attention_smoke, _attention_standard, _attention_bench, _ordinary_data)
