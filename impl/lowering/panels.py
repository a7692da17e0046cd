"""Float weights, packed in the order in which a product reads them."""

from opconform.reference.arithmetic import ceil_div

from .ir.program import Program
from .ir.sliding import PANEL
from .ir.view import View
from .transposition import transposing_copy


def in_panels(p: Program, weights: View, axis: int) -> View:
    """`[..., filters, *terms]` as `[..., panels, *terms, PANEL]`. Zeros fill the last panel.

    The view is `[..., filters]`, and its stride from filter to filter holds only for whole panels.
    """
    outer, filters, terms = weights.shape[:axis], weights.shape[axis], weights.shape[axis + 1 :]
    packed = p.room_for_form(weights, weights.dtype, (*outer, ceil_div(filters, PANEL), *terms, PANEL))
    whole, rest = divmod(filters, PANEL)
    if rest:
        p.copy(packed.part(axis, whole, 1), p.zeros(weights.dtype, [1]))
    for first, panels, lanes in ((0, whole, PANEL), (whole, 1, rest)):
        source = weights.restride(axis, first * PANEL, (panels, PANEL), (lanes, 1)).to_end(axis + 1)
        transposing_copy(p, packed.part(axis, first, panels).part(packed.rank - 1, 0, lanes), source)
    strides = (*packed.strides[:axis], packed.strides[axis] // PANEL)
    return packed._replace(shape=(*outer, filters), strides=strides)
