"""Cases of cast."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from opconform.reference import Tensor
from opconform.reference.dtypes import ANY, FLOAT, INTEGER, QUANTIZED, STORAGE, Array, bits, limits

from ..case import Case
from ..catalogue import CATALOGUE, Suite
from ..data import Sampler, makes_data
from ..matrix import invalid, matrix
from ..patterns import edge_values
from .sizes import (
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
    named,
    tails,
)

PAIRS = list(product(ANY, ANY))
TYPICAL = [("f32", "u8"), ("u8", "f32"), ("f32", "f16"), ("s32", "f32"), ("f32", "qasymm8"), ("s8", "u8")]
EXHAUSTIVE_BITS = 22  # inputs in each case of an exhaustive sweep


def _real_range(tensor: Tensor) -> tuple[float, float]:
    if tensor.dtype in (*FLOAT, "bool"):
        return (-60000.0, 60000.0) if tensor.dtype == "f16" else (-(2.0**33), 2.0**33)
    (scale, zero_point), (low, high) = tensor.quantization, limits(tensor.dtype)
    return (low - zero_point) * scale, (high - zero_point) * scale


def _stored(real: Array, tensor: Tensor) -> Array:
    if tensor.dtype in FLOAT:
        return real
    scale, zero_point = tensor.quantization
    return np.asarray(np.clip(np.rint(real / scale) + zero_point, *limits(tensor.dtype)))


@makes_data("cast")
def _values(sampler: Sampler) -> dict[str, Array]:
    source, target, draws = sampler.problem["input"], sampler.problem["output"], sampler.draws
    (low, high), (target_low, target_high) = _real_range(source), _real_range(target)
    low, high = max(low, target_low), min(high, target_high)

    def unsaturated(count: int) -> Array:
        # Of every size, so that large ranges have fractions too.
        shrink = draws.integers(count, 0, max(0, np.frexp(high)[1] - 6))
        real = np.ldexp(draws.uniform(count, low, high), -shrink)
        return _stored(real * draws.chance(count, 0.6) if target.dtype == "bool" else real, source)

    def ties(count: int) -> Array:
        if target.dtype == "f16":
            halves = draws.integers(count, 0, 0x7BFE).astype("u2")
            real = (halves.view("f2").astype("f8") + (halves + 1).view("f2")) / 2 * draws.signs(count)
        else:
            real = (draws.integers(count, -140, 260) + 0.5) * target.quantization[0]
        values = _stored(real, source).astype(STORAGE[source.dtype])
        if source.dtype in FLOAT:  # and the values next to ties, and a little further off
            bits(values)[:] += draws.choice(count, np.array([0, 0, 0, 1, -1, 24, -24])).astype(
                bits(values).dtype
            )
        return values

    makers = {"random": unsaturated, "ties": ties}
    if sampler.pattern not in makers or source.dtype == "bool":
        return {}
    return {"input": sampler.fill("input", makers[sampler.pattern])}


def _smoke() -> Iterator[Case]:
    yield from matrix("cast", TYPICAL, [(3, 37)], layouts=UNEVEN, data=["random", "edges"])
    yield from matrix("cast", [("f16", "s32")], [(), (0, 3), (9, 35)], data=["edges"])
    yield from matrix("cast", [("s32", "u8")], [(67,)], [{"overflow": "wrap"}], data=["bits"])
    yield invalid("cast", "other-shape", input=("f32", (2, 3)), output=("u8", (3, 2)))


def _standard(wide: bool) -> Iterator[Case]:
    for source, target in PAIRS:
        pair, edges = [(source, target)], len(edge_values(source))
        yield from matrix("cast", pair, [(edges, 35)], layouts=every_layout(wide), data=["edges"])
        yield from matrix("cast", pair, [(n,) for n in (tails("u8") if wide else TAIL_LENGTHS)])
        yield from matrix("cast", pair, [(5, 131)], layouts=["aligned"], data=["random", "bits", "tiny"])
        yield from matrix("cast", pair, [(3, 1031)], layouts=["offset"])
        yield from matrix("cast", pair, [SHARED_ROWS, *RAGGED_ROWS], layouts=["padded"])
        if wide and STORAGE[source].itemsize <= 2:
            yield from matrix("cast", pair, [(256 ** STORAGE[source].itemsize,)], data=["sweep"])
    yield from matrix("cast", [pair for pair in PAIRS if "f32" in pair], LANDMARKS)
    ties = [(source, "f16") for source in ("f32", "s32", "u16")] + list(product(FLOAT, INTEGER))
    for target in QUANTIZED:
        # Powers of two leave no slack at a tie; the odd zero point shows whether it is added before rounding.
        ties += [(source, f"{target}={scale}") for source in FLOAT for scale in ("0.25,7", "1,0", "0.1,20")]
        ties += [(source, f"{target}=2,5") for source in INTEGER]
        ties += [
            (f"{source}=0.5,100", f"{target}={scale}") for source in QUANTIZED for scale in ("1,3", "0.3,9")
        ]
    yield from matrix("cast", ties, [(23, 35)], layouts=every_layout(wide), data=["ties"])
    for scale in (0.1, 0.001, 1e-8):  # these saturate at both ends, and overflow 16 and 32 bits on the way
        finer = [(f"{a}=0.5,100", f"{b}={scale},9") for a, b in product(QUANTIZED, QUANTIZED)]
        yield from matrix("cast", finer, [(19, 35)], data=["edges", "bits"])
    halves = [
        (f"{a}=0.5,100", f"{b}={s}") for a, b in product(QUANTIZED, QUANTIZED) for s in ("0.5,9", "0.7,100")
    ]
    yield from matrix("cast", halves, [(19, 35)])  # only the scale is shared, or only the zero point
    extremes = ["qasymm8=1e-30,0", "qasymm8=1e30,255", "qasymm8_signed=300,-128", "qasymm8_signed=1e-6,127"]
    others = ["f32", "f16", "s32", "bool", "qasymm8"]
    pairs = [*product(extremes, others), *product(others, extremes)]
    yield from matrix("cast", pairs, [(19, 35)], layouts=["aligned"], data=["random", "edges", "bits"])
    vast = product(("qasymm8=1e30,100", "qasymm8_signed=1e30,-9"), INTEGER)  # past both ends of every integer
    yield from matrix("cast", vast, [(19, 35)], layouts=UNEVEN, data=["bits"])
    wraps = list(product(INTEGER, INTEGER))
    yield from matrix("cast", wraps, [SHARED_ROWS], [{"overflow": "wrap"}], UNEVEN, ["bits"])
    yield from matrix("cast", wraps, RAGGED_ROWS, [{"overflow": "wrap"}], ["padded"], ["bits"])
    yield from matrix(
        "cast", wraps, [(41, 35)], [{"overflow": "wrap"}], every_layout(wide), ["edges", "bits"]
    )
    for pair_ in TYPICAL:
        lengths = tails(min(pair_, key=lambda dtype: STORAGE[dtype].itemsize), wide)
        yield from matrix("cast", [pair_], [(3, n) for n in lengths], layouts=UNEVEN if wide else ["aligned"])
        yield from matrix("cast", [pair_], [(n,) for n in (*range(1, 17), *boundaries(wide))])
    shapes = [
        (),
        (1,),
        (0,),
        (3, 0),
        (0, 5, 2),
        (7, 1),
        (2, 3, 1, 2, 3, 5),
        (257, 3),
        (65537, 2),
        (1, 224, 224, 3),
    ]
    yield from matrix("cast", TYPICAL, shapes, layouts=every_layout(wide))
    yield from matrix("cast", [("u8", "f32")], [(STREAMED,)], layouts=["offset"])
    if wide:
        yield from matrix("cast", [("s8", "u8")], [(HUGE,)], data=["bits"])
    yield invalid("cast", "wrap-from-float", {"overflow": "wrap"}, input=("f32", (4,)), output=("u8", None))
    yield invalid("cast", "wrap-to-bool", {"overflow": "wrap"}, input=("s32", (4,)), output=("bool", None))
    yield invalid("cast", "rank-7", input=("f32", (1,) * 7), output=("u8", None))
    for why, dtype in {"zero-scale": "0,0", "negative-scale": "-1,0", "zero-point-256": "1,256"}.items():
        yield invalid("cast", why, input=("f32", (4,)), output=(f"qasymm8={dtype}", None))


def exhaustive() -> Iterator[Case]:
    """Every input of every cast, in cases small enough for any machine."""
    for source, target in PAIRS:
        inputs = 256 ** STORAGE[source].itemsize
        size = min(inputs, 1 << EXHAUSTIVE_BITS)
        sweeps = [f"sweep={start}" for start in range(0, inputs, size)]
        yield from matrix("cast", [(source, target)], [(size,)], data=sweeps)


def _bench() -> Iterator[Case]:
    yield from named("large", matrix("cast", [*TYPICAL[:5], ("qasymm8", "f32")], [LARGE]))
    yield from named("layer", matrix("cast", [("qasymm8", "f32")], [(1, 224, 224, 3)]))


CATALOGUE["cast"] = Suite(_smoke, _standard, _bench)
