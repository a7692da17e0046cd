"""The pattern "mixed": several kinds of data in one case, so that a shape need not come once for each."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from opconform.reference.arithmetic import ceil_div
from opconform.reference.dtypes import FLOAT, STORAGE, Array, limits, repeated

from ..draws import Draws
from ..patterns import PATTERNS
from ..sampler import Sampler

# Drawing values takes longer than checking them, so a large tensor repeats its first values or rows. The
# periods are prime, so that no wrong stride or wrapped index fits them.
_PERIOD = 8191
_ROW_PERIODS = (127, 257, 1031, _PERIOD)
_BLOCKS = (16, 32, 64, 128, 256, 1024)
_ROOM_FOR_LONE_VALUES = 1024  # elements
_TURN = "mixed=turn"


@dataclass(frozen=True)
class Rows:
    """Some rows of a tensor, which one kind of data is to fill."""

    draws: Draws
    dtype: str
    count: int
    length: int

    @property
    def size(self) -> int:
        return self.count * self.length

    def shaped(self, values: Array) -> Array:
        return values.reshape(self.count, self.length)

    def of(self, pattern: str) -> Array:
        return self.shaped(PATTERNS[pattern](self.draws, self.size, self.dtype))

    def uniform(self, low: float, high: float) -> Array:
        return self.shaped(self.draws.uniform(self.size, low, high))

    def integers(self, low: int, high: int) -> Array:
        return self.shaped(self.draws.integers(self.size, low, high))

    def constant(self, pattern: str = "random") -> Array:
        """One value for each row."""
        return replace(self, length=1).of(pattern).repeat(self.length, 1)

    def planted(self, values: Array, marks: Array | float, times: int = 1) -> Array:
        """`marks` in each row, mostly at random and else first or last."""
        for _ in range(times):
            reach = self.length // 3 + 1
            places = self.draws.integers(self.count, -reach, self.length + reach)
            places = np.minimum(np.maximum(places, 0), self.length - 1)  # `clip` is slow on so few
            values[np.arange(self.count), places] = marks
        return values

    def ending(self, values: Array, mark: float) -> Array:
        """In the tail that no vector reaches."""
        values[:, -1] = mark
        return values

    @property
    def ends(self) -> tuple[float, float]:
        return (-np.inf, np.inf) if self.dtype in FLOAT else limits(self.dtype)


Kind = Callable[[Rows], Array]


def pattern(name: str) -> Kind:
    return lambda rows: rows.of(name)


def spike_far_from_zero(rows: Rows) -> Array:
    """Where `E[x^2] - E[x]^2` loses the variance of a row so long that its mean may be far off."""
    return rows.planted(np.full((rows.count, rows.length), 1000.0), 1000 + math.sqrt(rows.length) / 16)


def turns(rows: int, kinds: int) -> list[str]:
    """Patterns under which so few rows meet all kinds, in two launches each."""
    return [f"{_TURN}{turn}" for turn in range(math.ceil(kinds / (2 * rows)))]


def _chosen_kinds(sampler: Sampler, rows: int, kinds: int) -> Array:
    if sampler.pattern.startswith(_TURN):
        first = (2 * int(sampler.pattern.removeprefix(_TURN)) + sampler.launch) * rows
        return np.arange(first, first + rows) % kinds
    chosen = sampler.draws.integers(rows, 0, kinds - 1)
    if sampler.launch and sampler.draws.chance(1, 0.25)[0]:  # a short cut may look at the whole tensor
        return chosen[:1].repeat(rows)
    chosen[sampler.launch % 2 :: 2] = 0
    return chosen


def by_rows(sampler: Sampler, name: str, kinds: Sequence[Kind], axes: Sequence[int] = (-1,)) -> Array:
    """Each row along `axes` gets one of the kinds. The first kind is the most telling, and mostly has every
    other row; a lone row gets it in the first launch."""
    tensor, draws = sampler.problem[name], sampler.draws
    values = np.empty(tensor.shape, STORAGE[tensor.dtype])
    moved = np.moveaxis(values, axes, range(-len(axes), 0))
    length = math.prod(tensor.shape[axis] for axis in axes)
    if not values.size:
        return values
    count = values.size // length
    period = next(prime for prime in _ROW_PERIODS if prime * length >= _PERIOD)
    rows = np.empty((min(count, period), length), values.dtype)
    chosen = _chosen_kinds(sampler, len(rows), len(kinds))
    with np.errstate(over="ignore"):
        for kind in np.flatnonzero(np.bincount(chosen)).tolist():
            where = np.flatnonzero(chosen == kind)
            rows[where] = kinds[kind](Rows(draws, tensor.dtype, len(where), length))
    moved[...] = repeated(rows.ravel(), values.size).reshape(moved.shape)
    return values


def runs(sampler: Sampler, size: int, kinds: int) -> Array:
    """A kind for each element, the same throughout a block, since a kernel may choose a path for each block.
    Half of the blocks are of kind 0."""
    draws = sampler.draws
    lengths = [length for length in _BLOCKS if length * kinds * 2 <= size] or _BLOCKS[:1]
    length = draws.choice(1, np.array(lengths[-3:]))[0]
    count = min(ceil_div(size, length), _ROW_PERIODS[0])
    chosen = draws.integers(count, 1, kinds - 1) * draws.chance(count, 0.5)
    chosen[:1] = 0
    return repeated(chosen.astype("u1").repeat(length), size)


def sprinkled(sampler: Sampler, values: Array, pools: Sequence[Array]) -> Array:
    """In later launches, a third of the values come from the pools, but few in some blocks. The first launch
    keeps ordinary values, which a path that looks at the data may need."""
    if not sampler.launch:
        return values
    with np.errstate(over="ignore"):
        pool = np.concatenate([each.astype(values.dtype) for each in pools])
    count = min(values.size, _PERIOD)
    where, picked = sampler.draws.chance(count, 1 / 3), sampler.draws.choice(count, pool)
    if count >= _ROOM_FOR_LONE_VALUES:  # among many, a worse one may send the block down a careful path
        where &= (runs(sampler, count, 2) == 0) | sampler.draws.chance(count, 1 / 32)
    if count < values.size:
        where, picked = repeated(where, values.size), repeated(picked, values.size)
        where[:16] = where[-16:] = True  # the head and the tail have code of their own, and few values
    return np.where(where.reshape(values.shape), picked.reshape(values.shape), values)


def unusual(sampler: Sampler, name: str) -> list[Array]:
    """Pools for `sprinkled`."""
    dtype = sampler.problem[name].dtype
    return [
        sampler.edges(name),
        *(PATTERNS[each](sampler.draws, 40, dtype) for each in ("bits", "few", "tiny")),
    ]


def movable(sampler: Sampler, name: str = "input") -> Array:
    if sampler.problem[name].dtype == "bool":  # only 0 and 1 are both kept by a copy and written as they are
        return sampler.fill(name, lambda count: sampler.draws.integers(count, 0, 1))
    tensor = sampler.problem[name]
    values = PATTERNS["bits"](sampler.draws, min(tensor.size, _PERIOD), tensor.dtype)
    values = sprinkled(sampler, values, [sampler.edges(name)])
    return (repeated(values, tensor.size) if tensor.size > _PERIOD else values).reshape(tensor.shape)


def moved_data(sampler: Sampler) -> dict[str, Array]:
    return {"input": movable(sampler)}
