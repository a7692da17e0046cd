"""A copy between views that may be contiguous along different axes."""

from .ir.loop import merge
from .ir.primitives import Transpose
from .ir.program import Program
from .ir.view import View

SMALLEST_MATRIX = 256  # elements; a smaller one stays in the cache however it is walked


def transposing_copy(p: Program, output: View, source: View) -> View:
    """In tiles, where a plain copy would use only one element of each cache line that it reads."""
    pairs = zip(output.strides, source.strides, strict=True)
    axes = merge(sorted(zip(output.shape, pairs, strict=True), key=lambda axis: -axis[1][0]))
    shape = tuple(extent for extent, _ in axes)
    target, origin = (
        view.raw()._replace(shape=shape, strides=tuple(strides[i] for _, strides in axes))
        for i, view in enumerate((output, source))
    )
    if target.strides[-1:] != (output.itemsize,) or source.itemsize not in origin.strides[:-1]:
        return p.copy(output, source)
    rows, columns = origin.strides.index(source.itemsize), len(shape) - 1
    if shape[rows] * shape[columns] < SMALLEST_MATRIX:
        return p.copy(output, source)
    order = (*(axis for axis in range(columns) if axis != rows), rows, columns)
    p.add(Transpose(target.permute(*order), origin.permute(*order)))
    return output
