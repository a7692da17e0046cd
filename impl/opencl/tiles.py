"""How a GPU's work-items go together, and how the kernels for NVIDIA's matrix units lay them out."""

from typing import NamedTuple

from opconform.reference.arithmetic import round_up

WARP = 32
ITEMS_PER_LINE = 8  # work-items whose 16-byte loads fill a cache line together
LARGE = 1 << 19  # elements. Fewer are bound by latency, and do not repay a kernel of their own
# Bytes that a work-group may take on NVIDIA's GPUs, and with the features that only 9.0 has.
USUAL_LOCAL_MEMORY, ROOMY_LOCAL_MEMORY = 48 << 10, 226 << 10


class Tile(NamedTuple):
    """The outputs of one work-group of a product, and how its warps share them."""

    rows: int
    columns: int
    down: int  # warps
    across: int
    slices: int  # warps that share the depth
    slab: int  # bytes of the depth in each stage of local memory
    stages: int

    @property
    def items(self) -> int:
        return WARP * self.down * self.across * self.slices

    @property
    def is_roomy(self) -> bool:
        return self.stages * (self.rows + self.columns) * self.slab > USUAL_LOCAL_MEMORY


class ProductTiling(NamedTuple):
    tile: Tile
    unit: int  # bytes that a work-item copies at once
    stores_vectors: bool
    gathers: bool  # its rows are the windows of an image
    adds_rows: bool  # the addend differs from row to row
    sums_codes: bool  # for weights that have zero points

    @property
    def entry(self) -> str:
        return "multiply_mma"


class WarpgroupTile(NamedTuple):
    """The outputs of one work-group of a product whose warps work in fours, each warp on whole rows."""

    rows: int
    columns: int
    warps: int
    stages: int = 4  # one is multiplied, one raised, and the rest copied. Results then pass through them

    @property
    def items(self) -> int:
        return WARP * self.warps

    @property
    def lines_at_once(self) -> int:
        """Of 128 bytes, that its work-items copy."""
        return self.items // ITEMS_PER_LINE

    @property
    def weight_lines(self) -> int:
        """In each stage. Copying some zeros costs less than a branch."""
        return round_up(self.columns, self.lines_at_once)

    @property
    def stage_bytes(self) -> int:
        return 128 * (self.rows + self.weight_lines)

    @property
    def local_bytes(self) -> int:
        """The ring, then each column's addend."""
        return self.stages * self.stage_bytes + 4 * self.columns

    @property
    def is_roomy(self) -> bool:
        return True


class WarpgroupTiling(NamedTuple):
    tile: WarpgroupTile
    gathers: bool
    adds_rows: bool
    clamps: bool

    @property
    def entry(self) -> str:
        return "multiply_wgmma"


class QueryTile(NamedTuple):
    """The queries of one work-group of attention, and how its warps share them."""

    queries: int
    down: int  # warps
    slices: int  # warps that share the keys
    keys: int  # that a warp takes at once

    @property
    def items(self) -> int:
        return WARP * self.down * self.slices


class TeamTile(NamedTuple):
    """The few queries of one work-group of attention, whose teams of work-items share the keys."""

    queries: int
    members: int  # of a team
    keys: int = 4  # that a team takes at once
    items: int = 4 * WARP

    @property
    def slices(self) -> int:
        return self.items // self.members


class AttentionTiling(NamedTuple):
    tile: QueryTile | TeamTile
    head_size: int
    width: int
    has_mask: bool

    @property
    def entry(self) -> str:
        return "attend_teams" if isinstance(self.tile, TeamTile) else "attend_mma"


class StripTile(NamedTuple):
    """The strips of packed weights that one work-group takes."""

    strips: int
    warps: int = 16

    @property
    def items(self) -> int:
        return WARP * self.warps


class BlockTiling(NamedTuple):
    tile: StripTile

    @property
    def entry(self) -> str:
        return "blocks_mma"


Tiling = ProductTiling | WarpgroupTiling | AttentionTiling | BlockTiling
