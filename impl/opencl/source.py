"""Renders the OpenCL C of one kernel variant."""

import math
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jinja2

from ..errors import Unsupported
from ..lowering.ir.blocks import RUN, STRIP
from ..lowering.ir.decoding import Decoding
from ..lowering.ir.elements import RAW, Element
from ..lowering.ir.encodings import CODECS, REQUANTIZED, key_position, nearest, ordering, ordering_key
from ..lowering.ir.expression import Variable
from ..lowering.ir.formula import Formula, Reduction
from ..lowering.ir.fused import Attend, Normalize, finite_shift, masked
from ..lowering.ir.loop import MAX_AXES
from ..lowering.ir.normalization import Normalization, greater, weight
from ..lowering.ir.primitives import TopK
from ..lowering.ir.signature import Signature
from ..lowering.ir.sliding import BIAS, MULTIPLIER, PANEL, ZERO_POINT, SlidingBytes
from .depthwise import Stencil
from .printer import C_TYPES, Function, literal
from .profile import NO_INT64, Dialect, with_narrow_indices
from .tiles import Tiling

KERNELS = Path(__file__).parent / "kernels"
COLUMN_SLOTS = 256  # vectors of accumulators that a work-item of a CPU keeps
USUAL_GROUP = 256  # work-items, which most GPUs allow any kernel
SMALLEST_SQUARES = 4  # work-items, in a work-group of four squares
_TABLES = ("windows", "row_taps", "column_taps")  # operands whose 64-bit words are indices
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(KERNELS),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
    extensions=["jinja2.ext.do"],
)


class Operand(NamedTuple):
    """As the templates see it, with the C names of its types."""

    dtype: str
    itemsize: int
    stored: str
    register: str
    bits: str  # an integer of its width
    is_written: bool
    decode: Function | None  # of `bits`, for a float that has a `Codec`


class AttentionBlock(NamedTuple):
    """How a work-group of attention is laid out."""

    across: int  # work-items that share a query
    queries: int


ByteDot = Literal["portable", "dp4a", "khr", "arm"]  # the ways to multiply four bytes at once


class Variant(NamedTuple):
    """All that is fixed when a kernel is built.

    On a GPU, neighbouring work-items take neighbouring aligned vectors, `batch` of them in flight each.
    On a CPU, each takes a long run of unaligned ones. `width` is at most 8: on some CPUs the 16-wide
    built-ins of PoCL 3.0 hang.
    """

    signature: Signature
    gpu: bool
    group: int
    width: int
    batch: int
    byte_dot: ByteDot = "portable"
    dialect: Dialect = Dialect()
    tiling: Tiling | None = None  # of a kernel for matrix units
    rows_each: int = 1  # that a work-item takes
    flat: bool = False  # whether it is only for loops with one outer axis or none
    dense: bool = False  # whether it is only for one row of whole vectors, at the start of each buffer
    broadcasts: bool = True  # whether an input of a map may be one value along a row
    by_table: bool = False  # whether each work-group first works a formula out for every code
    row_items: int | None = None  # that share each row, where the plan is not asked
    stencil: Stencil | None = None  # of a depthwise convolution in tiles

    @property
    def name(self) -> str:
        return self.signature.name

    @property
    def entry(self) -> str:
        """The name of the kernel function, and of its template."""
        return self.tiling.entry if self.tiling else self.signature.primitive.name

    @property
    def lanes(self) -> int:
        """Elements in a vector. Data movement takes as many as fill `width` words, or one 16-byte load."""
        if not self.signature.primitive.moves_data:
            return self.width
        vector_bytes = 16 if self.gpu else 4 * self.width
        return vector_bytes // self.signature.elements["output"].itemsize

    @property
    def declares_group(self) -> bool:
        """NVIDIA's driver reports 256 as the limit of every kernel, but builds for a declared size."""
        is_norm = issubclass(self.signature.primitive, Normalize)
        return is_norm and bool(self.dialect.ptx) and self.group > USUAL_GROUP

    @property
    def tail_batch(self) -> int:
        """Scalars in flight, which stand in for the vectors where rows are strided or unaligned."""
        return min(4 * self.batch, 16) if self.gpu else 1

    @property
    def side(self) -> int:
        """A matrix product's work-group is four squares with this side: a power of two, at most 8."""
        square = min(max(self.group // 4, 1), 64)
        return power_of_two_at_most(math.isqrt(square))

    @property
    def tile_items(self) -> int:
        """Of such a work-group, or one alone where four are too many."""
        return 4 * self.side**2 if self.group >= SMALLEST_SQUARES else 1

    @property
    def transposed_side(self) -> int:
        """Of the square that such a work-group transposes."""
        itemsize = self.signature.elements["output"].itemsize
        return min((16 if itemsize == 1 and self.gpu else 8) * self.side, 256 // itemsize)

    @property
    def interleaved_rows(self) -> int:
        """That such a work-group interleaves: four for each work-item."""
        return 16 * self.side**2

    @property
    def vecmat_columns(self) -> int:
        """That a work-group multiplies one row by: four for each of `width` work-items."""
        return 4 * min(self.width, self.group)

    @property
    def packed_columns(self) -> int:
        """That a work-group takes of packed weights: four for each work-item, up to a strip."""
        return min(4 * self.group, STRIP)

    @property
    def attention_block(self) -> AttentionBlock:
        """Up to four queries for each work-item."""
        across = min(self.group, 16)
        down = self.group // across
        return AttentionBlock(across, max(min(4 * down, 32), down))


def power_of_two_at_most(limit: int) -> int:
    return 1 << (limit.bit_length() - 1)


def power_of_two_at_least(limit: int) -> int:
    return 1 << max(limit - 1, 0).bit_length()


def _operand(element: Element, is_written: bool) -> Operand:
    codec = CODECS.get(element.name)
    return Operand(
        element.name,
        element.itemsize,
        C_TYPES[element.stored],
        C_TYPES[element.register],
        C_TYPES[RAW[element.itemsize]],
        is_written,
        Function("decode", codec.decode(Variable("bits", "u32"))) if codec else None,
    )


def _encoder(signature: Signature) -> Function | None:
    codec = CODECS.get(signature.elements["output"].name)
    if not codec:
        return None
    encode = codec.encode if signature.rounds else codec.encode_exact
    return Function("encode", encode(Variable("value", "f32")))


def _arithmetic(signature: Signature) -> dict[str, Any]:
    """The functions that the primitive's template defines and calls, with what it must know of them."""
    if isinstance(signature.arithmetic, Formula):
        return {"formula": Function("formula", signature.formula), "traits": signature.arithmetic}
    if isinstance(signature.arithmetic, Reduction):
        identity, term, combine, finish = signature.reduction
        return {
            "total_type": C_TYPES[identity.type],
            "identity": literal(identity.value, identity.type),
            "term": Function("term", term),
            "combine": Function("combine", combine),
            "finish": Function("finish", finish),
            "code": Function("code", nearest(Variable("x", "f32") / Variable("scale", "f32"))),
            "traits": signature.arithmetic,
        }
    if isinstance(signature.arithmetic, Normalization):
        steps = signature.normalization._asdict()
        functions = {name: Function(name, expression) for name, expression in steps.items()}
        start = literal(signature.arithmetic.identity, "f32")
        return {**functions, "identity": start, "traits": signature.arithmetic}
    if isinstance(signature.arithmetic, Decoding):
        return {"decoding": signature.arithmetic, "strip": STRIP, "run": RUN}
    if issubclass(signature.primitive, Attend):
        a, b = Variable("a", "f32"), Variable("b", "f32")
        mask = Variable("mask", signature.elements["mask"].register)
        return {
            "masked": Function("masked", masked(Variable("score", "f32"), mask)),
            "greater": Function("greater", greater(a, b)),
            "finite_shift": Function("finite_shift", finite_shift(a)),
            "weight": Function("weight", weight(a)),
        }
    if issubclass(signature.primitive, SlidingBytes):
        fields = {"bias": BIAS, "multiplier": MULTIPLIER, "zero_point": ZERO_POINT}
        return {"requantize": Function("requantize", REQUANTIZED), "filter_fields": fields}
    if signature.primitive is TopK:
        x = Variable("x", signature.elements["source"].register)
        return {
            "order": Function("order", ordering(x)),
            "key": Function("key", ordering_key(x, Variable("position", "u32"))),
            "key_position": Function("key_position", key_position(Variable("key", "s64"))),
        }
    if issubclass(signature.primitive, TopK):
        return {"order": Function("order", ordering(Variable("x", signature.elements["source"].register)))}
    return {}


def _needs_int64(signature: Signature, arithmetic: dict[str, Any]) -> bool:
    is_wide = (element.itemsize == 8 for name, element in signature.elements.items() if name not in _TABLES)
    return any(is_wide) or any(isinstance(f, Function) and f.needs_int64 for f in arithmetic.values())


@cache
def render(variant: Variant) -> str:
    arithmetic = _arithmetic(variant.signature)
    if not variant.dialect.rounds_to_nearest:
        arithmetic |= {
            name: f.in_any_rounding_mode() for name, f in arithmetic.items() if isinstance(f, Function)
        }
    if variant.dialect.int64:
        return _filled_template(variant, arithmetic)
    if _needs_int64(variant.signature, arithmetic):
        raise Unsupported(f"{NO_INT64}, which the kernel {variant.signature.family} needs")
    return with_narrow_indices(_filled_template(variant, arithmetic))


def _filled_template(variant: Variant, arithmetic: dict[str, Any]) -> str:
    signature = variant.signature
    written = ("output", *signature.primitive.other_outputs)
    return _TEMPLATES.get_template(f"{variant.entry}.cl").render(
        arithmetic,
        entry=variant.entry,
        primitive=signature.primitive,
        operands={name: _operand(element, name in written) for name, element in signature.elements.items()},
        parameters={name: C_TYPES[type] for name, type, _ in signature.parameters},
        parameters_are_padded=signature.parameter_padding > 0 and variant.dialect.int64,
        rounds=signature.rounds,
        encode=_encoder(signature),
        gpu=variant.gpu,
        flat=variant.flat,
        dense=variant.dense,
        broadcasts=variant.broadcasts,
        by_table=variant.by_table,
        row_items=variant.row_items,
        stencil=variant.stencil,
        byte_dot=variant.byte_dot,
        dialect=variant.dialect,
        group=variant.group,
        declares_group=variant.declares_group,
        tile_items=variant.tile_items,
        lanes=variant.lanes,
        batch=variant.batch if variant.gpu else 1,
        tail_batch=variant.tail_batch,
        # A GPU gives a row so many work-items that none needs a loop, unless they must join their results.
        single_iteration=variant.gpu and not signature.primitive.along_depth,
        panel=PANEL,
        pixels_each=variant.rows_each,
        side=variant.side,
        transposed_side=variant.transposed_side,
        interleaved_rows=variant.interleaved_rows,
        vecmat_columns=variant.vecmat_columns,
        packed_columns=variant.packed_columns,
        attention_block=variant.attention_block,
        tiling=variant.tiling,
        slots=COLUMN_SLOTS,
        max_axes=MAX_AXES,
    )
