"""The product with packed weights, whose codes are decoded in registers."""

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
