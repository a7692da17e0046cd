"""Regions for element-wise operators, whose kernels see any tensor as one long row or as strided rows."""

from itertools import product

from .networks import without_shape
from .space import Levels, Region, Space

# Past the size from which kernels bypass the cache. The first is one more than any usual number of threads
# shares out in whole cache lines, and the second has the longest tail.
_STREAMS: Levels = {((3 * 840 * 128 + 1,),): 1, ((1, 57, 65, 71),): 1}
# Threads share out whole rows if there are many, and parts of rows if there are few.
_LARGE_ROWS: Levels = {((2, 40009), (3, 24576), (1, 5, 16411)): 1, ((523, 131), (2, 33, 1030)): 1}
_UNEVEN: Levels = {"none dense": 2, "some dense": 1}
_OUTER_AND_WIDTHS = [
    ([(1,), (1, 1), (2,), (1, 4)], [2048, 3072, 4096, 11008]),  # a decoding step
    ([(1,), (2,), (1, 3)], [1027, 2055, 4109]),
    ([(4,), (8,), (2, 5), (1, 2, 3)], [64, 128, 256, 384]),
    ([(4,), (7,), (2, 5), (1, 2, 3)], [67, 100, 141, 255]),
    ([(64,), (2, 37), (1, 8, 8), (2, 5, 7)], [8, 16, 32]),
    ([(64,), (2, 37), (1, 8, 8), (2, 5, 7)], [12, 19, 24, 31]),
    ([(3, 1), (2, 1, 1), (5, 1, 1)], [10, 32, 67, 96]),  # pooled features
    ([(256,), (2, 141), (1, 16, 17)], [1, 2, 3, 3, 4]),
]
_ROWS: Levels = {
    tuple((*outer, width) for outer, width in product(outers, widths)): 1
    for outers, widths in _OUTER_AND_WIDTHS
}


def with_streams(space: Space, **replaced: Levels) -> Space:
    factors = without_shape(space) | replaced
    return space.with_regions(
        Region(factors | {"shape": _STREAMS, "layout": {"dense": 1}}, space.build, 2),
        Region(factors | {"shape": _LARGE_ROWS, "layout": _UNEVEN}, space.build, 2),
    )


def with_rows(space: Space, **replaced: Levels) -> Space:
    """The number and the length of rows are one factor, so it meets the dtype, the layout and one more."""
    factors = without_shape(space) | replaced | {"shape": _ROWS, "layout": {"dense": 1, "padded": 1}}
    return space.with_regions(Region(factors, space.build, 4, name="rows"))
