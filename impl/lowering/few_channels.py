"""Maps with an operand for each of a few channels, such as the mean of an RGB picture."""

import math

from .ir.formula import Formula
from .ir.loop import merge
from .ir.program import Program
from .ir.view import View

FEW_CHANNELS = 15  # which fill no vector
FEWEST_PIXELS, MOST_PIXELS = 16, 256  # that are joined into one row
ELEMENTS_PER_LANE = 16  # of the device, which repay a step more


def map_by_channel(p: Program, formula: Formula, output: View, *inputs: View, **parameters: float) -> View:
    """As `Program.map`. Such an operand is repeated first, so that many pixels make one row."""
    if output.size < ELEMENTS_PER_LANE * p.device.parallelism:
        return p.map(formula, output, *inputs, **parameters)
    views = [output, *(view.broadcast(output.shape) for view in inputs)]
    axes = merge(zip(output.shape, zip(*(view.strides for view in views), strict=True), strict=True))
    if len(axes) != 2:
        return p.map(formula, output, *inputs, **parameters)
    (pixels, pixel_strides), (channels, channel_strides) = axes
    run = math.gcd(pixels, MOST_PIXELS)
    strides = list(zip(pixel_strides, channel_strides, strict=True))
    can_join = all(pixel in (0, channels * channel) for pixel, channel in strides)
    if channels > FEW_CHANNELS or run < FEWEST_PIXELS or not can_join:
        return p.map(formula, output, *inputs, **parameters)

    def in_runs(view: View, pixel: int, channel: int) -> View:
        view = view._replace(shape=(pixels // run, run, channels), strides=(run * pixel, pixel, channel))
        if channel and not pixel:
            return p.copy(p.temporary(view.dtype, (run, channels)), view.first(0))
        return view

    joined, *operands = (in_runs(view, *own) for view, own in zip(views, strides, strict=True))
    p.map(formula, joined, *operands, **parameters)
    return output
