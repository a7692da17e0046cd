"""The product with packed weights, whose codes are decoded in registers."""

from typing import ClassVar

from .decoding import Decoding
from .primitives import Tiled
from .view import View

STRIP = 32  # columns whose words lie side by side
RUN = 16  # levels of the depth; every block is a multiple, and so is the depth


class BlockProducts(Tiled, frozen=True):
    """The sum over the blocks of a scale times the dot product of `source` and centered codes.

    `source` is f32, but for a single row on a GPU.

    `weights` (in words), `scales` and `zero_points` (in bytes) are `[strips, entries, STRIP]`, with the
    entries as their depth, so their stride from column to column holds only for whole strips.
    """

    source: View
    weights: View
    scales: View
    zero_points: View | None
    decoding: Decoding
    block: int

    name = "blocks"
    parameter_types = Tiled.parameter_types | {"block": "s64"}
    starts_anywhere = False

    @property
    def arithmetic(self) -> Decoding:
        return self.decoding


class InterleavedBlocks(BlockProducts, frozen=True):
    """One row of whole runs by 4-bit weights, in the order in which a warp feeds matrix units.

    Within a strip, `weights` are `[runs, words of a span, fours of columns, spans of a run, 4]`, and `scales`
    are `[runs, fours of columns, blocks of a run, 4]`. A longer block counts as a run of `scales`.
    """

    span: ClassVar[int] = 32  # levels, which lie in one block
    run: ClassVar[int] = 128
