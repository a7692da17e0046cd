"""The primitives that each backend implements. A step is one use of a primitive."""

from collections.abc import Callable, Mapping
from typing import ClassVar, Self

from msgspec import Struct, structs

from .decoding import Decoding
from .formula import Formula, Reduction, input_names
from .normalization import Normalization
from .view import View

LONGEST_CHAIN = 2048  # half of the additions that a float sum may be deep
# Matrix units truncate, by up to twelve roundings' worth for 16 terms. Sums of these lengths stay in range.
SHORTEST_ON_UNITS, LONGEST_ON_UNITS = 16, 5376
# Rows and columns from which a product repays packing its weights. Each of its sums is then one chain.
PANEL_EXTENT = 24
FEW_ROWS = 4  # a product of no more is not worth tiles, and each of its dot products is shared among lanes
# The kernels for a few rows read the weights again for each. From so many weights read again, tiles win.
REREAD_WEIGHTS = 1 << 23
Arithmetic = Formula | Reduction | Normalization | Decoding | None


class Step(Struct, frozen=True):
    """A primitive, applied at each position of `output`.

    Its views are its operands. All have the output's shape, and some have one more axis, the *depth*.
    """

    output: View

    name: ClassVar[str]
    other_outputs: ClassVar[tuple[str, ...]] = ()  # the operands that it writes besides `output`
    parameter_types: ClassVar[dict[str, str]] = {}  # the attributes that its kernel is given
    moves_data: ClassVar[bool] = False  # it copies bits, from a source of any stride
    along_depth: ClassVar[bool] = False  # its vectors run along the depth, and give one output together
    keeps_axes: ClassVar[bool] = False  # its kernel needs the last two axes as they are; others are a batch
    writes_depth: ClassVar[bool] = False  # the output has the depth too, and a position is all of it
    starts_anywhere: ClassVar[bool] = True  # its views may be cropped to any box of the output

    @property
    def operands(self) -> dict[str, View]:
        """With the output first."""
        return {name: value for name, value in structs.asdict(self).items() if isinstance(value, View)}

    @property
    def arithmetic(self) -> Arithmetic:
        return None

    def parameter(self, name: str) -> float:
        value: float = getattr(self, name)
        return value

    def with_views(self, change: Callable[[View], View]) -> Self:
        return structs.replace(self, **{name: change(view) for name, view in self.operands.items()})

    def can_be_columns(self, strides: Mapping[str, int]) -> bool:
        """Whether vectors can run along an axis with these strides, counted in elements."""
        if self.along_depth or strides["output"] != 1:
            return False
        return self.moves_data or all(stride in (0, 1) for stride in strides.values())


class Copy(Step, frozen=True):
    source: View

    name = "copy"
    moves_data = True


class Tiled(Step, frozen=True):
    """A primitive whose kernel works on matrices."""

    parameter_types = {"rows": "s64", "columns": "s64"}
    keeps_axes = True

    @property
    def rows(self) -> int:
        return self.output.shape[-2]

    @property
    def columns(self) -> int:
        return self.output.shape[-1]


class Transpose(Tiled, frozen=True):
    """A copy from a source that is contiguous along the output's columns, from one row to the next."""

    source: View

    name = "transpose"
    moves_data = True


class Gather(Step, frozen=True):
    """`source[index]` along the depth. An index outside it gives `fill`, and sets any `status`."""

    source: View
    indices: View
    status: View | None = None
    fill: int = 0

    name = "gather"
    other_outputs = ("status",)
    parameter_types = {"fill": "s32"}
    moves_data = True


class Search(Step, frozen=True):
    """The position of each lookup among the keys, which ascend along the depth, or else -1."""

    keys: View
    lookups: View
    hits: View

    name = "search"
    other_outputs = ("hits",)

    def can_be_columns(self, strides: Mapping[str, int]) -> bool:
        return False


class Map(Step, frozen=True):
    """A formula of one element of each input. `parameters` may hold more than the formula reads."""

    formula: Formula
    inputs: tuple[View, ...]
    parameters: Mapping[str, float]

    name = "map"

    @property
    def is_of_one_code(self) -> bool:
        """To one code, so that a table of 256 can stand for the formula."""
        return [view.element.kind for view in (self.output, *self.inputs)] == ["quantized", "quantized"]

    @property
    def operands(self) -> dict[str, View]:
        return {"output": self.output} | dict(zip(input_names(len(self.inputs)), self.inputs, strict=True))

    @property
    def arithmetic(self) -> Formula:
        return self.formula

    def parameter(self, name: str) -> float:
        return self.parameters[name]

    def with_views(self, change: Callable[[View], View]) -> Self:
        return structs.replace(self, output=change(self.output), inputs=tuple(map(change, self.inputs)))


class Reduce(Step, frozen=True):
    """A reduction of `source` along the depth. `extra` has no depth."""

    reduction: Reduction
    source: View
    extra: View | None
    parameters: Mapping[str, float]

    @property
    def arithmetic(self) -> Reduction:
        return self.reduction

    def parameter(self, name: str) -> float:
        return self.parameters[name]


class ReduceRows(Reduce, frozen=True):
    """The depth is contiguous."""

    name = "rows"
    along_depth = True


class ReduceColumns(Reduce, frozen=True):
    """The depth is strided, and neighbouring outputs read neighbouring elements."""

    name = "columns"

    def can_be_columns(self, strides: Mapping[str, int]) -> bool:
        extra_follows = self.reduction.uses_positions or strides.get("extra", 1) == 1
        return strides["source"] == 1 and extra_follows and super().can_be_columns(strides)


class TopK(Step, frozen=True):
    """The `k` greatest along the depth. `output` and `indices` are the first of `k` contiguous elements."""

    source: View
    indices: View
    k: int

    name = "top_k"
    other_outputs = ("indices",)
    parameter_types = {"k": "s64"}
    along_depth = True


class MatMul(Tiled, frozen=True):
    """Dot products along a contiguous depth. In floats, `addend` is added and the sum is clamped."""

    source: View
    weights: View
    addend: View | None = None
    low: float = float("-inf")
    high: float = float("inf")

    name = "matmul"
    parameter_types = Tiled.parameter_types | {"low": "f32", "high": "f32"}


class OuterProducts(MatMul, frozen=True):
    """The same in floats, with weights that are contiguous along the columns instead.

    Each sum is then one chain of additions, so the depth is at most `LONGEST_CHAIN`.
    """

    name = "outer"


class PanelProducts(MatMul, frozen=True):
    """The same with f32 `weights` `[panels, depth, PANEL]`, whose stride from column to column holds only for
    whole panels."""

    name = "panel_products"
    starts_anywhere = False


class Fold(Step, frozen=True):
    """The bias, plus the products that reach a pixel of a transposed convolution.

    An element of `row_taps` or `column_taps` is the first of a pair: the bytes to the first such product,
    and how many there are. `row_step` and `column_step` are the bytes from one to the next.
    """

    products: View
    bias: View
    row_taps: View
    column_taps: View
    row_step: int
    column_step: int

    name = "fold"
    parameter_types = {"row_step": "s64", "column_step": "s64"}

    def can_be_columns(self, strides: Mapping[str, int]) -> bool:
        """Only the filters, although with one pixel and one filter the batch is contiguous too."""
        contiguous = strides["output"] == strides["products"] == strides["bias"] == 1
        return contiguous and strides["row_taps"] == strides["column_taps"] == 0
