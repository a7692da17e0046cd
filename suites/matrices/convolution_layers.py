"""How a convolution is described, and the layers of real networks."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from opconform.reference.operator import is_default
from opconform.reference.operators import find

from ..matrix import Shape

CONV, DEPTHWISE = "conv2d", "depthwise_conv2d"
Pair = tuple[int, int]


class Layer(NamedTuple):
    """`filters` are those of all groups. A depthwise convolution ignores `groups`."""

    image: Shape
    filters: int
    window: Pair = (3, 3)
    strides: Pair = (1, 1)
    dilations: Pair = (1, 1)
    padding: str | list[list[int]] = "same"
    groups: int = 1
    activation: str = "none"
    has_bias: bool = True

    def shapes(self, op: str) -> list[Shape | None]:
        if op == DEPTHWISE:
            weights = (1, *self.window, self.filters)
        else:
            weights = (self.filters, *self.window, self.image[3] // self.groups)
        return [self.image, weights, (self.filters,) if self.has_bias else None]

    def attrs(self, op: str) -> dict[str, Any]:
        """Those that are not at their defaults."""
        values = self._asdict() | {"strides": list(self.strides), "dilations": list(self.dilations)}
        declared = find(op).attrs
        return {name: values[name] for name in declared if not is_default(declared[name], values[name])}

    def cropped(self, rows: int) -> "Layer":
        """With about so many rows of output. The height keeps its remainder by the stride."""
        batch, height, width, channels = self.image
        fewer = min(height, rows * self.strides[0] + height % self.strides[0])
        return self._replace(image=(batch, fewer, width, channels))


def _square(side: int, depth: int, filters: int, window: int = 1, stride: int = 1, **rest: Any) -> Layer:
    return Layer((1, side, side, depth), filters, (window, window), (stride, stride), **rest)


def _from_torch(side: int, depth: int, filters: int, window: int = 1, stride: int = 1, **rest: Any) -> Layer:
    """PyTorch pads both ends alike, which at stride 2 is not what "same" does."""
    padding = [[window // 2] * 2] * 2 if window > 1 else "valid"
    return _square(side, depth, filters, window, stride, padding=padding, **rest)


def _resnet50() -> Iterator[Layer]:
    yield _from_torch(224, 3, 64, 7, 2, activation="relu")
    yield _from_torch(56, 64, 64, activation="relu")
    for side, narrow in ((56, 64), (28, 128), (14, 256), (7, 512)):
        yield _from_torch(side, narrow, narrow, 3, activation="relu")
        yield _from_torch(side, narrow, 4 * narrow)
        yield _from_torch(side, 4 * narrow, narrow, activation="relu")
        if side < 56:  # the block that halves the image
            yield _from_torch(2 * side, 2 * narrow, narrow, activation="relu")
            yield _from_torch(2 * side, narrow, narrow, 3, 2, activation="relu")
            yield _from_torch(2 * side, 2 * narrow, 4 * narrow, 1, 2)


# The side, the channels, the stride and the output's channels of its distinct blocks, which expand six times.
_MOBILENET_V2_BLOCKS = (
    *((112, 16, 2, 24), (56, 24, 1, 24), (56, 24, 2, 32), (28, 32, 1, 32), (28, 32, 2, 64), (14, 64, 1, 64)),
    *((14, 64, 1, 96), (14, 96, 1, 96), (14, 96, 2, 160), (7, 160, 1, 160), (7, 160, 1, 320)),
)
_MOBILENET_V2 = [
    _from_torch(224, 3, 32, 3, 2, activation="relu6"),
    _square(112, 32, 16),
    *(_square(side, c, 6 * c, activation="relu6") for side, c, _, _ in _MOBILENET_V2_BLOCKS),
    *(_square(side // stride, 6 * c, out) for side, c, stride, out in _MOBILENET_V2_BLOCKS),
    _square(7, 320, 1280, activation="relu6"),
]
_MOBILENET_V2_DEPTHWISE = [
    _from_torch(side, channels, channels, 3, stride, activation="relu6")
    for side, channels, stride in [(112, 32, 1), *((n, 6 * c, s) for n, c, s, _ in _MOBILENET_V2_BLOCKS)]
]
# MLPerf Tiny's ResNet, wake words and keyword spotter: side, depth, filters, window and stride.
_TINY = [
    _square(*numbers, activation="relu")
    for numbers in (
        *((32, 3, 16, 3), (32, 16, 16, 3), (32, 16, 32, 3, 2), (16, 32, 32, 3), (16, 32, 64, 3, 2)),
        *((8, 64, 64, 3), (32, 16, 32, 1, 2), (16, 32, 64, 1, 2), (96, 3, 8, 3, 2), (48, 8, 16)),
        *((24, 16, 32), (24, 32, 32), (12, 32, 64), (12, 64, 64), (6, 64, 128), (3, 128, 256), (3, 256, 256)),
    )
]
_TINY += [
    Layer((1, 49, 10, 1), 64, (10, 4), (2, 2), activation="relu"),
    Layer((1, 25, 5, 64), 64, (1, 1), activation="relu"),
]
_TINY_DEPTHWISE = [
    _square(side, 384 // side * stride, 384 // side * stride, 3, stride, activation="relu")
    for side, stride in ((48, 1), (48, 2), (24, 2), (12, 2), (6, 2))
]
_TINY_DEPTHWISE += [
    *(_square(side, 768 // side, 768 // side, 3, activation="relu") for side in (24, 12, 6, 3)),
    Layer((1, 25, 5, 64), 64, activation="relu"),
]
# MediaPipe's face detector and selfie segmenter.
_MEDIAPIPE = [
    _square(*numbers)
    for numbers in (
        *((128, 3, 24, 5, 2), (64, 24, 28), (32, 28, 32), (32, 36, 42), (16, 42, 48), (16, 72, 80)),
        *((16, 88, 2), (8, 96, 6), (256, 3, 16, 3, 2), (128, 16, 16), (1, 16, 8), (1, 96, 24), (64, 16, 72)),
        *((32, 88, 24), (16, 32, 128)),
    )
]
_MEDIAPIPE_DEPTHWISE = [
    _square(side, channels, channels, window, stride)
    for side, channels, window, stride in (
        *((64, 24, 3, 1), (64, 28, 3, 2), (32, 36, 3, 1), (32, 42, 3, 2), (16, 56, 3, 1), (16, 88, 3, 2)),
        *((128, 16, 3, 1), (128, 16, 3, 2), (64, 72, 3, 2), (32, 96, 5, 2), (16, 128, 5, 1), (16, 96, 5, 1)),
    )
]
VIT_PATCHES = _square(224, 3, 768, 16, 16, padding="valid")
LAYERS = {
    CONV: [*_resnet50(), *_MOBILENET_V2, *_TINY, *_MEDIAPIPE, VIT_PATCHES],
    DEPTHWISE: [*_MOBILENET_V2_DEPTHWISE, *_TINY_DEPTHWISE, *_MEDIAPIPE_DEPTHWISE],
}
# A few of each kind, for benchmarks and to be checked whole.
TYPICAL_LAYERS = {
    CONV: [
        _from_torch(224, 3, 32, 3, 2, activation="relu6"),
        _from_torch(56, 64, 64, 3, activation="relu"),
        _from_torch(14, 256, 256, 3, activation="relu"),
        _from_torch(14, 256, 1024),
        _square(56, 144, 24),
        _square(14, 96, 576, activation="relu6"),
    ],
    DEPTHWISE: [
        _from_torch(56, 144, 144, 3, 2, activation="relu6"),
        _from_torch(28, 192, 192, 3, activation="relu6"),
        _from_torch(14, 576, 576, 3, activation="relu6"),
        _square(16, 128, 128, 5),
    ],
}
